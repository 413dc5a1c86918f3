// sim/clock/occupancy.h: when a matmul or a vector instruction that is issued at `now_ps` ends.
#pragma once
#include "base/util.h"
#include "sim/clock/clock.h"

// A bundled instruction takes each issue slot as soon as the group's earlier ones have left it.
// Its first result comes a latency later, and the next instruction cannot start before that.
static inline int64_t occupy_slots(Sequencer *sequencer, int64_t now_ps,
                                   const Instruction *instruction,
                                   const InstructionTiming *timing) {
  if (!(instruction->flags & INSTRUCTION_CHAINED)) sequencer->chain_ps = now_ps;
  int64_t longest_ps = 0, end_ps = sequencer->chain_ps;
  for (int slot = 0; slot < ISSUE_SLOT_COUNT; slot++) {
    if (!timing->slot_ps[slot]) continue;
    int64_t *free_ps = &sequencer->slot_free_ps[slot];
    *free_ps = MAX(*free_ps, sequencer->chain_ps) + timing->slot_ps[slot];
    end_ps = MAX(end_ps, *free_ps);
    longest_ps = MAX(longest_ps, timing->slot_ps[slot]);
  }
  int64_t latency_ps = MAX(timing->busy_ps - longest_ps, 0);
  sequencer->chain_ps += latency_ps;
  return end_ps + latency_ps;
}

// A chained instruction starts with the one before it, or once its unit and the data that the
// sequencer has since waited for are ready. It cannot end before the one that it follows.
static inline int64_t occupy_unit(Sequencer *sequencer, int64_t now_ps,
                                  const Instruction *instruction, const InstructionTiming *timing,
                                  int64_t cycle_ps) {
  if (instruction->flags & INSTRUCTION_BUNDLED) {
    int64_t end_ps = occupy_slots(sequencer, now_ps, instruction, timing);
    return MAX(end_ps, now_ps + cycle_ps);
  }
  int64_t *unit_free_ps =
      &sequencer->unit_free_ps[timing->unit == UNIT_XLU ? UNIT_VPU : timing->unit];
  bool chained = instruction->flags & INSTRUCTION_CHAINED;
  int64_t start_ps = chained ? MAX(sequencer->chain_ps, *unit_free_ps) : now_ps;
  sequencer->chain_ps = start_ps;
  *unit_free_ps = start_ps + timing->busy_ps;
  return MAX(*unit_free_ps, now_ps + cycle_ps);
}
