// Finds the loops that sim/clock/bound_loop.c can run. They have only scalar arithmetic, branches,
// planned instructions, and short DMAs that are awaited at once.
#include "sim/decode.h"

enum { MOST_COPIED_ELEMENTS = 1 << 10 };

// So that a turn of the loop cannot overflow the clock.
#define LONGEST_STEP_PS (INT64_C(1) << 40)

static bool is_constant(Scalar scalar, int64_t value) {
  return !scalar.reg && scalar.constant == value;
}

// Only between runs does a copy leave the same strides as the alias that the engine might make.
static bool is_awaited_copy(const Instruction *dma, const Decoded *decoded) {
  const Instruction *wait = dma + 1;
  if (dma->flags & INSTRUCTION_BACKGROUND || dma->arguments[0].reg || wait->opcode != ISA_WAIT ||
      !is_constant(wait->arguments[0], dma->arguments[0].constant) ||
      !is_constant(wait->arguments[1], 1) || !decoded->walk ||
      decoded->walk->reaches[0].count > MOST_COPIED_ELEMENTS ||
      timing_landing_ps(&decoded->walk->timing) >= LONGEST_STEP_PS)
    return false;
  for (int i = 0; i < 2; i++) {
    PlannedOperand operand;
    if (!region_is_run(&decoded->walk->reaches[i]) || !plan_operand(dma, decoded, i, &operand))
      return false;
  }
  return true;
}

static bool is_bindable(const LoadedRoutine *code, int pc) {
  const Instruction *instruction = &code->routine->code.items[pc];
  const Decoded *decoded = code->decoded[pc];
  if (code->loop_plans && code->loop_plans[pc]) return false;
  if (decoded && decoded->walk && decoded->walk->timing.busy_ps >= LONGEST_STEP_PS) return false;
  if (instruction->opcode == ISA_DMA) return decoded && is_awaited_copy(instruction, decoded);
  if (instruction->opcode == ISA_WAIT) return pc && instruction[-1].opcode == ISA_DMA;
  // A move of a large buffer only swaps two blocks, which no bound address could follow.
  if (decoded) return decoded->plan && (!decoded->is_move || decoded->plan->map);
  return is_arithmetic(instruction->opcode) ||
         (instruction_target(instruction) >= 0 && instruction->opcode != ISA_FORK);
}

void find_bindable_loops(Machine *machine, LoadedRoutine *code) {
  const Routine *routine = code->routine;
  for (int last = 1; last < routine->code.count && !code->signals_peers; last++) {
    const Instruction *instruction = &routine->code.items[last];
    if (instruction->opcode != ISA_NEXT && instruction->opcode != ISA_JUMP) continue;
    int first = instruction_target(instruction), pc = last, operands = 0;
    if (first >= last || last - first >= MOST_BOUND_INSTRUCTIONS) continue;
    for (; pc >= first && is_bindable(code, pc); pc--)
      operands += operand_count(&routine->code.items[pc]);
    if (pc >= first || operands > MOST_BOUND_OPERANDS) continue;
    if (!code->ends_bindable_loop)
      code->ends_bindable_loop = ARENA_ARRAY(machine->arena, bool, routine->code.count);
    code->ends_bindable_loop[last] = true;
  }
}
