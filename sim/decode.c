#include "sim/decode.h"

#include <inttypes.h>

#include "base/util.h"

enum {
  SMALL_BLOCK_BYTES = 32 << 10,
  MAX_DEVICE_SLOTS = 1 << 26,
  FORWARD_BYTES = 2 << 10,  // A smaller tile is cheaper to copy.
  FORWARD_DISTANCE = 64,
};

static Error *check_capacity(Machine *machine, const Buffer *buffer) {
  static const char *const names[] = {"HBM", "VMEM", "SMEM", "CMEM"};
  const Chip *chip = &machine->target.chip;
  const int64_t capacities[] = {chip->hbm_usable_bytes, chip->vmem_bytes, chip->smem_bytes,
                                chip->cmem_bytes};
  if (buffer->space == SPACE_HOST || buffer->in_registers) return NULL;
  double end = (double)buffer->address +
               buffer->slots * (double)layout_padded_bytes(&buffer->layout, &buffer->shape);
  // The runtime reports a lack of HBM, since it knows what else the device holds.
  if (end > (buffer->space == SPACE_HBM ? 0x1p62 : (double)capacities[buffer->space])) {
    return FAIL(ERR_EXHAUSTED,
                "the program needs %.0f bytes of %s, for a buffer %s, but a %s device has %" PRId64,
                end, names[buffer->space], shape_text(&buffer->shape).text, chip->name,
                capacities[buffer->space]);
  }
  if (buffer->space == SPACE_HBM) {
    machine->hbm_peak_bytes = MAX(machine->hbm_peak_bytes, (int64_t)end);
  }
  return NULL;
}

static Error *decode_buffers(Machine *machine, LoadedRoutine *code) {
  const Routine *routine = code->routine;
  code->buffers = ARENA_ARRAY(machine->arena, BufferInfo, routine->buffers.count);
  Table first_of_size = {0};
  for (int i = 0; i < routine->buffers.count; i++) {
    const Buffer *buffer = &routine->buffers.items[i];
    TRY(check_capacity(machine, buffer));
    if (buffer->slots > (MAX_DEVICE_SLOTS - code->slot_count) / 2) {
      return FAIL(ERR_EXHAUSTED, "the program has more than %d buffer slots", MAX_DEVICE_SLOTS / 2);
    }
    bool per_core = machine->target.chip.cores_per_device > 1 && !buffer->constant &&
                    (buffer->space == SPACE_VMEM || buffer->space == SPACE_SMEM);
    BufferInfo *info = &code->buffers[i];
    *info = (BufferInfo){.buffer = buffer,
                         .elements = shape_elements(&buffer->shape),
                         .bytes = shape_bytes(&buffer->shape),
                         .padded_bytes = layout_padded_bytes(&buffer->layout, &buffer->shape),
                         .element_bytes = dtype_bytes(buffer->shape.dtype),
                         .size_class = -1,
                         .first_slot = code->slot_count,
                         .core_stride = per_core ? buffer->slots : 0};
    fixed_walks_note_buffer(machine, code, info);
    code->slot_count += buffer->slots + info->core_stride;
    if (info->bytes >= SMALL_BLOCK_BYTES) continue;
    void **first = table_slot(machine->arena, &first_of_size, &info->bytes, sizeof info->bytes);
    info->size_class = *first ? ((const BufferInfo *)*first)->size_class : code->class_count++;
    *first = info;
  }
  return NULL;
}

static bool names_buffer(const Instruction *instruction, int first, int end, int buffer) {
  for (int i = first; i < end; i++) {
    if (instruction->operands[i].buffer == buffer) return true;
  }
  return false;
}

static bool touches(const Instruction *instruction, int buffer) {
  return names_buffer(instruction, 0, operand_count(instruction), buffer);
}

static bool access_reads_register(const Instruction *instruction, int reg) {
  for (int axis = 0; axis < instruction->rank; axis++) {
    if (instruction->extents[axis].reg == reg) return true;
  }
  for (int i = 0; i < operand_count(instruction); i++) {
    const Operand *operand = &instruction->operands[i];
    if (operand->slot.reg == reg || operand->offset.reg == reg) return true;
  }
  return false;
}

// Whether the sequencer goes straight on, with no other sequencer's work to wait for.
static bool flows_on(const Instruction *instruction) {
  Unit unit = isa_table[instruction->opcode].unit;
  if (unit == UNIT_SCALAR) {
    return instruction->opcode == ISA_FREE || instruction->opcode == ISA_CHECK ||
           instruction->opcode == ISA_GRID_STEP ||
           (written_register(instruction) && instruction->opcode != ISA_LOOP);
  }
  return unit != UNIT_CHANNEL && unit != UNIT_HOST;
}

// Whether nothing from `writer` up to `dma` can tell that the DMA's destination was written early.
static bool may_write_early(const Instruction *writer, const Operand *output,
                            const Instruction *dma) {
  bool fresh = output->flags & OPERAND_FRESH;
  if (!fresh && !(dma->operands[1].flags & OPERAND_LAST)) return false;
  for (const Instruction *between = writer; between < dma; between++) {
    int reg = written_register(between);
    if (touches(between, dma->operands[0].buffer) || (reg && access_reads_register(dma, reg))) {
      return false;
    }
    if (between == writer) continue;
    int end = fresh && between->opcode != ISA_FREE ? between->output_count : operand_count(between);
    if (names_buffer(between, 0, end, output->buffer)) return false;
  }
  return true;
}

static const Instruction *find_forward(const LoadedRoutine *code, const Instruction *writer,
                                       const Operand *output) {
  Opcode opcode = writer->opcode;
  if (opcode != ISA_MATMUL && opcode != ISA_MAP) return NULL;
  if (code->buffers[output->buffer].bytes < FORWARD_BYTES) return NULL;
  const Instruction *end = code->routine->code.items + code->routine->code.count;
  for (const Instruction *next = writer + 1;
       next < end && next - writer < FORWARD_DISTANCE && flows_on(next); next++) {
    if (is_local_copy(next->opcode) && next->operands[1].buffer == output->buffer) {
      return may_write_early(writer, output, next) ? next : NULL;
    }
  }
  return NULL;
}

static bool is_move(const Machine *machine, const Instruction *instruction,
                    const Decoded *decoded) {
  if (instruction->opcode != ISA_MAP || !decoded->walk || !decoded->has_last ||
      !micro_only_copies(machine->micros[instruction->arguments[0].constant]))
    return false;
  const DecodedOperand *to = &decoded->operands[0], *from = &decoded->operands[1];
  const StridedRegion *reaches = decoded->walk->reaches;
  return from->info != to->info && !from->info->buffer->constant &&
         from->info->bytes == to->info->bytes && reaches[0].count == to->info->elements &&
         region_is_contiguous(&reaches[0]) && region_same_order(&reaches[0], &reaches[1]);
}

static Decoded *decode_instruction(Machine *machine, LoadedRoutine *code,
                                   const Instruction *instruction) {
  int count = operand_count(instruction);
  Decoded *decoded =
      arena_alloc(machine->arena, 1, sizeof *decoded + (size_t)count * sizeof(DecodedOperand));
  bool is_strided = isa_table[instruction->opcode].operands == OPERANDS_STRIDED;
  for (int i = 0; i < count; i++) {
    const Operand *operand = &instruction->operands[i];
    DecodedOperand *known = &decoded->operands[i];
    if (operand->buffer == BUFFER_INDEX) continue;
    known->info = &code->buffers[operand->buffer];
    decoded->touches_control |= known->info->feeds_control;
    decoded->touches_kernel_buffer |= known->info->is_kernel_managed;
    if (i >= instruction->output_count) {
      decoded->has_last |= (operand->flags & OPERAND_LAST) != 0;
    } else if (is_strided) {
      known->forward = find_forward(code, instruction, operand);
      decoded->has_forward |= known->forward != NULL;
      known->is_also_input =
          names_buffer(instruction, instruction->output_count, count, operand->buffer);
    }
  }
  if (is_strided || instruction->opcode == ISA_SCALAR)
    decoded->walk = fixed_walks_find(machine, code, instruction);
  decoded->is_move = is_move(machine, instruction, decoded);
  code->max_operands = MAX(code->max_operands, count);
  return decoded;
}

static int highest_register(const Instruction *instruction) {
  int highest = 0;
  for (int i = 0; i < MAX_ARGUMENTS; i++) highest = MAX(highest, instruction->arguments[i].reg);
  for (int axis = 0; axis < instruction->rank; axis++) {
    highest = MAX(highest, instruction->extents[axis].reg);
  }
  for (int i = 0; i < operand_count(instruction); i++) {
    const Operand *operand = &instruction->operands[i];
    highest = MAX(highest, MAX(operand->slot.reg, operand->offset.reg));
  }
  return highest;
}

static Error *note_needs(const Machine *machine, LoadedRoutine *code,
                         const Instruction *instruction) {
  const Scalar *arguments = instruction->arguments;
  code->register_count = MAX(code->register_count, highest_register(instruction) + 1);
  code->holds_device_id[written_register(instruction)] |= instruction->opcode == ISA_DEVICE_ID;
  code->has_channels |= isa_table[instruction->opcode].unit == UNIT_CHANNEL;
  code->signals_peers |= signals_peer(instruction->opcode);
  code->counts_amounts |= code->signals_peers || instruction->opcode == ISA_DMA_COUNTED;
  const Chip *chip = &machine->target.chip;
  if (instruction->opcode == ISA_FORK && arguments[0].constant == SEQUENCER_CORE1 &&
      chip->cores_per_device < 2) {
    return FAIL(ERR_INVALID, "the program uses two cores, but a %s device has one", chip->name);
  }
  Opcode opcode = instruction->opcode;
  for (int i = 0; i < operand_count(instruction); i++) {
    if (instruction->operands[i].buffer == BUFFER_INDEX) continue;
    BufferInfo *info = &code->buffers[instruction->operands[i].buffer];
    info->feeds_control |= feeds_control_flow(instruction);
    info->is_kernel_managed |= opcode == ISA_DMA_COUNTED || opcode == ISA_DMA_PEER;
    info->is_peer_target |= opcode == ISA_DMA_PEER && i == 0;
  }
  return NULL;
}

static int find_channels_end(const Routine *routine) {
  int end = 0;
  for (int pc = 0; pc < routine->code.count; pc++) {
    const Instruction *instruction = &routine->code.items[pc];
    int target = instruction_target(instruction);
    if (isa_table[instruction->opcode].unit == UNIT_CHANNEL || (target >= 0 && target < end))
      end = pc + 1;
  }
  return end;
}

static Error *decode_routine(Machine *machine, LoadedRoutine *code) {
  TRY(decode_buffers(machine, code));
  const Instruction *instructions = code->routine->code.items;
  int count = code->routine->code.count;
  for (int i = 0; i < count; i++) TRY(note_needs(machine, code, &instructions[i]));
  if (code->has_channels) code->channels_end = find_channels_end(code->routine);
  code->decoded = ARENA_ARRAY(machine->arena, Decoded *, count);
  for (int i = 0; i < count; i++) {
    Opcode opcode = instructions[i].opcode;
    if (isa_table[opcode].operands == OPERANDS_NONE && opcode != ISA_SCALAR) continue;
    code->decoded[i] = decode_instruction(machine, code, &instructions[i]);
  }
  plan_instructions(machine, code);
  if (code->on_host) return NULL;
  plan_loops(machine, code);
  find_bindable_loops(machine, code);
  return NULL;
}

static GroupInfo *describe_groups(Machine *machine, const int *group_of) {
  int devices = program_device_count(machine->program);
  GroupInfo *groups = ARENA_ARRAY(machine->arena, GroupInfo, devices);
  int *first_slice = ARENA_ARRAY(machine->arena, int, devices);
  for (int device = 0; device < devices; device++) {
    int group = group_of[device];
    int id = MIN(machine->program->device_ids[device], machine->target.device_count - 1);
    int slice = target_slice_of(&machine->target, id);
    if (!groups[group].size++) first_slice[group] = slice;
    groups[group].spans_slices |= slice != first_slice[group];
  }
  return groups;
}

static void count_groups(Machine *machine) {
  const Program *program = machine->program;
  size_t bytes = (size_t)program_device_count(program) * sizeof(int);
  machine->groups = ARENA_ARRAY(machine->arena, GroupInfo *, program->collectives.count);
  Table known = {0};
  for (int i = 0; i < program->collectives.count; i++) {
    const int *group_of = program->collectives.items[i].group_of;
    void **groups = table_slot(machine->arena, &known, group_of, bytes);
    if (!*groups) *groups = describe_groups(machine, group_of);
    machine->groups[i] = *groups;
  }
}

Error *decode_program(Machine *machine) {
  const Program *program = machine->program;
  if (program_device_count(program) > machine->target.device_count) {
    return FAIL(ERR_INVALID, "the program needs %d devices, but %s has %d",
                program_device_count(program), machine->target.name, machine->target.device_count);
  }
  machine->cycle_ps = timing_cycles_to_ps(machine, 1);
  machine->micros = ARENA_ARRAY(machine->arena, Micro *, program->micro_programs.count);
  for (int i = 0; i < program->micro_programs.count; i++) {
    TRY(micro_prepare(&program->micro_programs.items[i], &machine->micros[i]));
  }
  count_groups(machine);
  machine->codes = ARENA_ARRAY(machine->arena, LoadedRoutine, program->routines.count);
  for (int i = 0; i < program->routines.count; i++) {
    machine->codes[i] = (LoadedRoutine){.routine = &program->routines.items[i], .on_host = i > 0};
    TRY(decode_routine(machine, &machine->codes[i]));
  }
  return NULL;
}
