// Plans the instructions that are run often and compute little. Issuing one, and finding its
// operands and the way through them, would take several times as long as its arithmetic.
#include "base/util.h"
#include "sim/decode.h"

enum { MOST_PLANNED_POINTS = 32768, MOST_TINY_POINTS = 256, MOST_PLANNED_OPERANDS = 32 };

static bool is_plannable(const Instruction *instruction, const Decoded *decoded) {
  Opcode opcode = instruction->opcode;
  return (opcode == ISA_MAP || opcode == ISA_REDUCE || opcode == ISA_MATMUL ||
          opcode == ISA_LOAD) &&
         decoded->walk && !decoded->has_forward &&
         operand_count(instruction) <= MOST_PLANNED_OPERANDS;
}

bool plan_operand(const Instruction *instruction, const Decoded *decoded, int index,
                  PlannedOperand *out) {
  const Operand *operand = &instruction->operands[index];
  const BufferInfo *info = decoded->operands[index].info;
  const StridedRegion *reach = &decoded->walk->reaches[index];
  if (operand->slot.reg) return false;
  *out = (PlannedOperand){.offset = operand->offset};
  if (info) {
    out->slot = info->first_slot + (int)operand->slot.constant;
    out->core_stride = info->core_stride;
    out->element_bytes = info->element_bytes;
    out->is_last = operand->flags & OPERAND_LAST;
    out->constant = (char *)info->buffer->constant;
  }
  int64_t least = info ? 0 : INT32_MIN, most = info ? info->elements - 1 : INT32_MAX;
  return (!info || (info->element_bytes && operand->slot.constant >= 0 &&
                    operand->slot.constant < info->buffer->slots)) &&
         !__builtin_sub_overflow(least, reach->low, &out->least_offset) &&
         !__builtin_sub_overflow(most, reach->high, &out->most_offset);
}

static const View *plan_views(const Machine *machine, const Instruction *instruction,
                              const Decoded *decoded) {
  View *views = ARENA_ARRAY(machine->arena, View, operand_count(instruction));
  for (int i = 0; i < operand_count(instruction); i++) {
    const BufferInfo *info = decoded->operands[i].info;
    views[i].strides = instruction->operands[i].strides;
    views[i].type = info ? info->buffer->shape.dtype : index_operand_type(machine, instruction, i);
    views[i].data = info ? views : NULL;  // Any address will do to plan a map.
  }
  return views;
}

static void plan_map(const Machine *machine, InstructionPlan *plan) {
  const Instruction *instruction = plan->instruction;
  const Micro *micro = machine->micros[instruction->arguments[0].constant];
  IterationSpace iteration = {instruction->rank, plan->extents, instruction->output_count,
                              instruction->input_count, plan->views};
  SmallMap small;
  if (small_map_plan(&iteration, micro, &small))
    plan->map = ARENA_COPY(machine->arena, SmallMap, &small, 1);
  BlockedSpace space;
  FlatMap flat;
  if (!instruction->output_count || !space_create(&space, &iteration, 0, 0, 0)) return;
  bool is_flat = flat_map_plan(&space, micro, &flat) && flat_map_suffices(&flat, &space);
  space_destroy(&space);
  if (is_flat) plan->flat = ARENA_COPY(machine->arena, FlatMap, &flat, 1);
}

static const InstructionPlan *plan_instruction(Machine *machine, const Instruction *instruction,
                                               const Decoded *decoded) {
  if (!is_plannable(instruction, decoded)) return NULL;
  int64_t points = 1;
  for (int axis = 0; axis < instruction->rank; axis++) points *= decoded->walk->extents[axis];
  if (points > MOST_PLANNED_POINTS && !decoded->is_move) return NULL;
  size_t count = (size_t)operand_count(instruction);
  InstructionPlan *plan =
      arena_alloc(machine->arena, 1, sizeof *plan + count * sizeof(PlannedOperand));
  for (size_t i = 0; i < count; i++) {
    if (!plan_operand(instruction, decoded, (int)i, &plan->operands[i])) return NULL;
  }
  plan->instruction = instruction;
  plan->extents = decoded->walk->extents;
  plan->is_tiny = points <= MOST_TINY_POINTS;
  plan->is_move = decoded->is_move;
  plan->views = plan_views(machine, instruction, decoded);
  if (instruction->opcode == ISA_MAP) plan_map(machine, plan);
  return plan;
}

void plan_instructions(Machine *machine, LoadedRoutine *code) {
  const Instruction *instructions = code->routine->code.items;
  int loop_start = code->routine->code.count;
  for (int pc = loop_start - 1; pc >= 0; pc--) {
    int target = instruction_target(&instructions[pc]);
    if (target >= 0) loop_start = MIN(loop_start, target);
    Decoded *decoded = code->decoded[pc];
    if (decoded && pc >= loop_start)
      decoded->plan = plan_instruction(machine, &instructions[pc], decoded);
  }
}
