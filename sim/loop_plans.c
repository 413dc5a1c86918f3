// Finds the loops that can run as a cycle of maps. They have one of two forms:
//
//   top: loop r, a, b, done       top: maps
//          maps                        load r, guard
//        next top                      beq r, 0, done
//                                      maps
//                                      jump top
//
// The first may also have `mad`s that turn its count into the maps' index operands.
#include "base/util.h"
#include "sim/decode.h"

// So that an index cannot overflow while its count has 32 bits.
enum { LARGEST_INDEX_TERM = 1 << 24 };

// So that the rounds of one turn cannot overflow the clock.
#define LONGEST_ROUND_PS (INT64_C(1) << 40)

typedef struct {
  bool is_known;
  int64_t scale;
  int64_t base;
} AffineIndex;

typedef struct {
  const Machine *machine;
  const LoadedRoutine *code;
  int counter;  // Its register, or 0.
  AffineIndex registers[REGISTER_COUNT];
  LoopPlan plan;
} LoopPlanner;

static bool is_modest(int64_t term) {
  return term > -LARGEST_INDEX_TERM && term < LARGEST_INDEX_TERM;
}

static AffineIndex affine_value(const LoopPlanner *planner, Scalar scalar) {
  AffineIndex value = planner->registers[scalar.reg];
  value.is_known &= is_modest(scalar.constant);
  if (value.is_known) value.base += scalar.constant;
  return value;
}

static bool add_time(LoopPlanner *planner, int64_t time_ps) {
  planner->plan.round_ps += time_ps;
  return planner->plan.round_ps < LONGEST_ROUND_PS;
}

static bool add_mad(LoopPlanner *planner, const Scalar *arguments) {
  AffineIndex a = affine_value(planner, arguments[1]), b = affine_value(planner, arguments[2]),
              c = affine_value(planner, arguments[3]);
  if (!a.is_known || !b.is_known || !c.is_known || b.scale || arguments[0].reg == planner->counter)
    return false;
  AffineIndex result = {true, a.scale * b.base + c.scale, a.base * b.base + c.base};
  planner->registers[arguments[0].reg] = result;
  return is_modest(result.scale) && is_modest(result.base) &&
         add_time(planner, planner->machine->cycle_ps);
}

// Returns the number of the cell, which it adds if it is new, or -1.
static int find_cell(LoopPlan *plan, CycleCell cell, PlannedCell source) {
  MapCycle *cycle = &plan->cycle;
  int i = 0;
  while (i < cycle->cell_count &&
         (cell.is_index || cycle->cells[i].is_index || plan->cells[i].slot != source.slot))
    i++;
  if (i == MOST_CYCLE_CELLS) return -1;
  if (i == cycle->cell_count) {
    cycle->cells[cycle->cell_count++] = cell;
    plan->cells[i] = source;
  }
  cycle->cells[i].is_written |= cell.is_written;
  return i;
}

// The cell for an operand of a map, or -1.
static int operand_cell(LoopPlanner *planner, const Decoded *decoded, int index) {
  const SmallMap *map = decoded->plan->map;
  const PlannedOperand *operand = &decoded->plan->operands[index];
  const BufferInfo *info = decoded->operands[index].info;
  const RowOperand *layout = &map->operands[index];
  if (!info) {
    AffineIndex value = affine_value(planner, operand->offset);
    if (!value.is_known || map->layouts[index] != LAYOUT_UNIFORM) return -1;
    return find_cell(&planner->plan, (CycleCell){1, layout->bytes, .is_index = true},
                     (PlannedCell){.scale = value.scale, .base = value.base});
  }
  bool is_output = index < decoded->plan->instruction->output_count;
  bool is_in_order =
      info->elements == map->counts.columns * map->counts.rows &&
      (info->elements == 1 || layout->strides[0] == layout->bytes) &&
      (map->counts.rows == 1 || layout->strides[1] == map->counts.columns * layout->bytes);
  if (operand->offset.reg || operand->offset.constant || operand->constant ||
      !(is_in_order || (info->elements == 1 && !is_output)))
    return -1;
  return find_cell(&planner->plan,
                   (CycleCell){(int)info->elements, layout->bytes, false, is_output},
                   (PlannedCell){.slot = operand->slot, .core_stride = operand->core_stride});
}

static bool add_map(LoopPlanner *planner, int pc) {
  LoopPlan *plan = &planner->plan;
  const Decoded *decoded = planner->code->decoded[pc];
  const Instruction *instruction = &planner->code->routine->code.items[pc];
  if (!decoded->plan || !decoded->plan->map || plan->cycle.map_count == MOST_CYCLE_MAPS ||
      instruction->flags & (INSTRUCTION_CHAINED | INSTRUCTION_BUNDLED))
    return false;
  const SmallMap *small = decoded->plan->map;
  int number = plan->cycle.map_count++, outputs = instruction->output_count;
  CycleMap *map = &plan->cycle.maps[number];
  map->micro = small->micro;
  map->count = small->counts.columns * small->counts.rows;
  for (int i = 0; i < operand_count(instruction); i++) {
    int cell = operand_cell(planner, decoded, i);
    if (cell < 0) return false;
    map->cells[i < outputs ? instruction->input_count + i : i - outputs] = cell;
  }
  plan->map_pcs[number] = pc;
  plan->map_starts_ps[number] = plan->round_ps;
  plan->flops += decoded->walk->timing.flops;
  plan->is_tiny &= decoded->plan->is_tiny;
  return add_time(planner, MAX(decoded->walk->timing.busy_ps, planner->machine->cycle_ps));
}

static bool add_instructions(LoopPlanner *planner, int first, int end) {
  for (int pc = first; pc < end; pc++) {
    const Instruction *instruction = &planner->code->routine->code.items[pc];
    bool counts = instruction->opcode == ISA_MAD && planner->counter;
    if (counts ? !add_mad(planner, instruction->arguments)
               : instruction->opcode != ISA_MAP || !add_map(planner, pc))
      return false;
  }
  return true;
}

// These two return the instruction that decides to go on, or -1.
static int plan_counted_loop(LoopPlanner *planner, int top, int next) {
  const Scalar *arguments = planner->code->routine->code.items[top].arguments;
  planner->counter = arguments[0].reg;
  planner->registers[planner->counter] = (AffineIndex){true, 1, 0};
  if (!add_instructions(planner, top + 1, next) || !add_time(planner, planner->machine->cycle_ps))
    return -1;
  bool end_moves = arguments[2].reg && planner->registers[arguments[2].reg].is_known;
  return end_moves ? -1 : next;
}

static int plan_guarded_loop(LoopPlanner *planner, int top, int jump) {
  const Instruction *code = planner->code->routine->code.items;
  int load = top;
  while (code[load].opcode == ISA_MAP) load++;
  if (load + 1 >= jump || code[load].opcode != ISA_LOAD || code[load + 1].opcode != ISA_BEQ)
    return -1;
  const Decoded *decoded = planner->code->decoded[load];
  const Scalar *test = code[load + 1].arguments;
  if (!decoded->plan || test[0].reg != code[load].arguments[0].reg || test[0].constant ||
      test[1].reg || test[1].constant)
    return -1;
  int64_t cycle_ps = planner->machine->cycle_ps;
  if (!add_time(planner, cycle_ps) || !add_instructions(planner, load + 2, jump) ||
      !add_time(planner, cycle_ps) || !add_instructions(planner, top, load) ||
      !add_time(planner, decoded->walk->timing.busy_ps))
    return -1;
  LoopPlan *plan = &planner->plan;
  const PlannedOperand *guard = decoded->plan->operands;
  const BufferInfo *info = decoded->operands[0].info;
  for (int i = 0; i < plan->cycle.cell_count; i++) {
    if (plan->cycle.cells[i].is_written && plan->cells[i].slot == guard->slot)
      plan->cycle.guard = i;
  }
  bool is_boolean = info->elements == 1 && info->buffer->shape.dtype == DTYPE_I1;
  return is_boolean && !guard->offset.reg && plan->cycle.guard >= 0 ? load + 1 : -1;
}

static void plan_loop(Machine *machine, LoadedRoutine *code, int top, int end) {
  LoopPlanner planner = {machine, code, .registers[0].is_known = true,
                         .plan = {.cycle.guard = -1, .is_tiny = true}};
  bool is_counted = code->routine->code.items[end].opcode == ISA_NEXT;
  int decider = (is_counted ? plan_counted_loop : plan_guarded_loop)(&planner, top, end);
  if (decider < 0 || !planner.plan.cycle.map_count || !map_cycle_fits(&planner.plan.cycle)) return;
  if (!code->loop_plans)
    code->loop_plans = ARENA_ARRAY(machine->arena, const LoopPlan *, code->routine->code.count);
  code->loop_plans[decider] = ARENA_COPY(machine->arena, LoopPlan, &planner.plan, 1);
}

void plan_loops(Machine *machine, LoadedRoutine *code) {
  for (int pc = 1; pc < code->routine->code.count; pc++) {
    const Instruction *instruction = &code->routine->code.items[pc];
    if (instruction->opcode != ISA_NEXT && instruction->opcode != ISA_JUMP) continue;
    int top = instruction_target(instruction);
    const Decoded *before = code->decoded[pc - 1];
    if (top < pc && before && before->plan) plan_loop(machine, code, top, pc);
  }
}
