#include "sim/shortcuts/flow.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "sim/decode.h"

typedef struct {
  uint64_t words[REGISTER_COUNT / 64];
} RegisterSet;

static bool has(const RegisterSet *set, int reg) { return set->words[reg / 64] >> reg % 64 & 1; }

static void put(RegisterSet *set, int reg, bool present) {
  uint64_t bit = UINT64_C(1) << reg % 64;
  set->words[reg / 64] = present && reg ? set->words[reg / 64] | bit : set->words[reg / 64] & ~bit;
}

// Returns whether `set` grew.
static bool join(RegisterSet *set, const RegisterSet *other) {
  uint64_t added = 0;
  for (int i = 0; i < REGISTER_COUNT / 64; i++) {
    added |= other->words[i] & ~set->words[i];
    set->words[i] |= other->words[i];
  }
  return added;
}

// What it means for a register to be marked.
typedef enum {
  MARK_STALE,      // It was written before the range. No instruction may read it.
  MARK_ITERATION,  // It varies with a loop's count. It may only say where data lies.
  MARK_DEVICE,     // The same for the device's index, outside collectives.
} Mark;

static bool arguments_read(const Instruction *instruction, const RegisterSet *marked) {
  const char *letters = isa_table[instruction->opcode].arguments;
  // The device that a signal goes to is left to reaches_other_device.
  for (int i = signals_peer(instruction->opcode); letters[i]; i++) {
    if (letters[i] == 's' && has(marked, instruction->arguments[i].reg)) return true;
  }
  return false;
}

static bool extents_read(const Instruction *instruction, const RegisterSet *marked) {
  for (int axis = 0; axis < instruction->rank; axis++) {
    if (has(marked, instruction->extents[axis].reg)) return true;
  }
  return false;
}

static bool operands_read(const Instruction *instruction, const RegisterSet *marked) {
  for (int i = 0; i < operand_count(instruction); i++) {
    const Operand *operand = &instruction->operands[i];
    if (has(marked, operand->slot.reg) || has(marked, operand->offset.reg)) return true;
  }
  return false;
}

static bool writes_control_value(const Instruction *instruction) {
  return feeds_control_flow(instruction) && instruction->output_count;
}

// Turns the marks before an instruction into those after it. Returns false if it misuses one.
static bool step_marks(const Instruction *instruction, Mark mark, bool in_collective,
                       RegisterSet *marked) {
  if (instruction->opcode == ISA_CHECK || instruction->opcode == ISA_GRID_STEP ||
      instruction->opcode == ISA_LOG)
    return true;
  int result = written_register(instruction);
  if (mark == MARK_DEVICE && (in_collective || instruction->opcode == ISA_DEVICE_ID)) {
    put(marked, result, true);
    return true;
  }
  bool in_arguments = arguments_read(instruction, marked);
  bool in_operands = operands_read(instruction, marked);
  bool in_extents = extents_read(instruction, marked);
  bool is_arithmetic = result && instruction->opcode != ISA_LOOP;
  bool stores_data = instruction->opcode == ISA_STORE && !feeds_control_flow(instruction);
  put(marked, result, in_arguments || in_operands);
  if (mark == MARK_STALE) return !in_arguments && !in_operands && !in_extents;
  return !(in_extents || (in_arguments && !is_arithmetic && !stores_data) ||
           (in_operands && writes_control_value(instruction)));
}

// The marks that branches bring to their targets. Few positions are targets.
typedef struct {
  int *numbers;  // By position, counted from 1 in `sets`; or 0.
  VEC(RegisterSet) sets;
} Arrivals;

// Returns NULL without memory.
static RegisterSet *arrivals_at(Arrivals *arrivals, int position) {
  if (!arrivals->numbers[position]) {
    Error *error = ARRAY_RESERVE_ONE(&arrivals->sets);
    error_free(error);
    if (error) return NULL;
    arrivals->sets.items[arrivals->sets.count++] = (RegisterSet){0};
    arrivals->numbers[position] = arrivals->sets.count;
  }
  return &arrivals->sets.items[arrivals->numbers[position] - 1];
}

// One pass from `first` to before `end`. *out_again says whether a backward branch brought new
// marks.
static bool sweep(const Routine *routine, int first, int end, Mark mark, RegisterSet marked,
                  Arrivals *arrivals, bool *out_again) {
  bool in_collective = false;
  for (int pc = first; pc < end; pc++) {
    const Instruction *instruction = &routine->code.items[pc];
    int target = instruction_target(instruction);
    if (arrivals->numbers[pc - first]) join(&marked, arrivals_at(arrivals, pc - first));
    if (!step_marks(instruction, mark, in_collective, &marked)) return false;
    if (instruction->opcode == ISA_COLLECTIVE_BEGIN) in_collective = true;
    if (instruction->opcode == ISA_COLLECTIVE_END) in_collective = false;
    if (target >= 0) {
      bool is_inside = target >= first && target <= end;
      RegisterSet *arriving = is_inside ? arrivals_at(arrivals, target - first) : NULL;
      if (!arriving) return false;
      *out_again |= join(arriving, &marked) && target <= pc;
    }
    if (instruction->opcode == ISA_JUMP || instruction->opcode == ISA_HALT) {
      marked = (RegisterSet){0};
    }
  }
  return true;
}

static bool marks_are_harmless(const Routine *routine, int first, int end, Mark mark,
                               RegisterSet marked) {
  Arrivals arrivals = {.numbers = calloc((size_t)(end - first) + 1, sizeof(int))};
  bool harmless = arrivals.numbers;
  for (bool again = true; harmless && again;) {
    again = false;
    harmless = sweep(routine, first, end, mark, marked, &arrivals, &again);
  }
  free(arrivals.numbers);
  free(arrivals.sets.items);
  return harmless;
}

static RegisterSet written_registers(const Routine *routine, int first, int end, bool but_ids) {
  RegisterSet written = {0};
  for (int pc = first; pc < end; pc++) {
    const Instruction *instruction = &routine->code.items[pc];
    if (but_ids && instruction->opcode == ISA_DEVICE_ID) continue;
    put(&written, written_register(instruction), true);
  }
  return written;
}

// Whether a signal or dma.peer in the range may go to a device other than its own.
static bool reaches_other_device(const Routine *routine, int first, int end) {
  RegisterSet not_ids = {0}, ids = {0};
  bool scanned = false;
  for (int pc = first; pc < end; pc++) {
    const Instruction *instruction = &routine->code.items[pc];
    if (!signals_peer(instruction->opcode)) continue;
    if (!scanned) {
      not_ids = written_registers(routine, 0, routine->code.count, true);
      ids = written_registers(routine, 0, routine->code.count, false);
      scanned = true;
    }
    Scalar device = instruction->arguments[0];
    if (device.constant || !has(&ids, device.reg) || has(&not_ids, device.reg)) return true;
  }
  return false;
}

int flow_collective_end(const Routine *routine, int begin) {
  for (int pc = begin; pc < routine->code.count; pc++) {
    if (routine->code.items[pc].opcode == ISA_COLLECTIVE_END) return pc;
  }
  return -1;
}

bool flow_devices_agree(const Routine *routine) {
  for (int pc = 0; pc < routine->code.count; pc++) {
    const Instruction *instruction = &routine->code.items[pc];
    bool from_outside = instruction->opcode == ISA_DMA_REMOTE ||
                        isa_table[instruction->opcode].unit == UNIT_CHANNEL;
    if (from_outside && writes_control_value(instruction)) return false;
  }
  return !reaches_other_device(routine, 0, routine->code.count) &&
         marks_are_harmless(routine, 0, routine->code.count, MARK_DEVICE, (RegisterSet){0});
}

bool flow_collectives_stand_alone(const Routine *routine) {
  RegisterSet stale = written_registers(routine, 0, routine->code.count, true);
  for (int pc = 0; pc < routine->code.count; pc++) {
    if (routine->code.items[pc].opcode != ISA_COLLECTIVE_BEGIN) continue;
    int end = flow_collective_end(routine, pc);
    if (end < 0 || !marks_are_harmless(routine, pc, end, MARK_STALE, stale)) return false;
    pc = end;
  }
  return true;
}

static bool overwrites(const Routine *routine, const Instruction *instruction, int operand) {
  if (operand >= instruction->output_count || instruction->opcode == ISA_REDUCE) return false;
  if (instruction->operands[operand].flags & OPERAND_FRESH) return true;
  int64_t elements =
      instruction->opcode != ISA_MATMUL && !instruction_is_indexed(instruction, operand);
  for (int axis = 0; axis < instruction->rank; axis++) {
    elements *= instruction->extents[axis].reg ? 0 : instruction->extents[axis].constant;
  }
  return elements ==
         shape_elements(&routine->buffers.items[instruction->operands[operand].buffer].shape);
}

// Whether an iteration may see what the one before it left in a buffer that it computes with
// assumptions. It cannot if it starts by overwriting that buffer, or if it frees it.
static bool carries_assumed_values(const Routine *routine, int first, int end) {
  enum { TOUCHED = 1, OLD_VALUE_SEEN = 2, WRITTEN = 4 };
  uint8_t *states = calloc((size_t)routine->buffers.count + 1, 1);
  if (!states) return true;
  for (int pc = first; pc < end; pc++) {
    const Instruction *instruction = &routine->code.items[pc];
    for (int i = operand_count(instruction) - 1; i >= 0; i--) {
      if (instruction->operands[i].buffer == BUFFER_INDEX) continue;
      uint8_t *state = &states[instruction->operands[i].buffer];
      if (!*state)
        *state = overwrites(routine, instruction, i) ? TOUCHED : TOUCHED | OLD_VALUE_SEEN;
      if (i < instruction->output_count && (instruction->flags & INSTRUCTION_ASSUMES))
        *state |= WRITTEN;
      if (instruction->opcode == ISA_FREE) *state &= ~WRITTEN;
    }
  }
  bool carries = memchr(states, TOUCHED | OLD_VALUE_SEEN | WRITTEN, (size_t)routine->buffers.count);
  free(states);
  return carries;
}

// Fetching from a constant table has none, because it gives the same value every time.
static bool has_lasting_effect(const Routine *routine, const Instruction *instruction) {
  if (isa_table[instruction->opcode].unit == UNIT_CHANNEL) return true;
  return (instruction->flags & INSTRUCTION_FEEDS_CONTROL) && instruction->output_count &&
         !(is_local_copy(instruction->opcode) &&
           routine->buffers.items[instruction->operands[1].buffer].constant);
}

bool flow_loop_is_self_contained(const Routine *routine, int loop) {
  for (int pc = loop + 1; pc < instruction_target(&routine->code.items[loop]); pc++) {
    const Instruction *instruction = &routine->code.items[pc];
    Opcode opcode = instruction->opcode;
    if (has_lasting_effect(routine, instruction) || signals_peer(opcode) || opcode == ISA_FORK ||
        opcode == ISA_COLLECTIVE_BEGIN || opcode == ISA_DMA_REMOTE)
      return false;
    if (writes_control_value(instruction) &&
        routine->buffers.items[instruction->operands[0].buffer].space == SPACE_HBM)
      return false;
  }
  return true;
}

bool flow_iterations_agree(const Routine *routine, int loop) {
  const Scalar *arguments = routine->code.items[loop].arguments;
  int first = loop + 1, end = (int)arguments[3].constant - 1;
  bool assumes = false;
  for (int pc = first; pc < end; pc++) {
    if (has_lasting_effect(routine, &routine->code.items[pc])) return false;
    assumes |= routine->code.items[pc].flags & INSTRUCTION_ASSUMES;
  }
  if (reaches_other_device(routine, first, end) ||
      (assumes && carries_assumed_values(routine, first, end)))
    return false;
  RegisterSet written = written_registers(routine, first, end, false), counter = {0};
  put(&counter, arguments[0].reg, true);
  return !has(&written, arguments[0].reg) && !has(&written, arguments[2].reg) &&
         arguments[2].reg != arguments[0].reg &&
         marks_are_harmless(routine, first, end, MARK_STALE, written) &&
         marks_are_harmless(routine, first, end, MARK_ITERATION, counter);
}
