// Runs many rounds of a planned loop at once. Each takes the time of the one before it.
#include "base/util.h"
#include "sim/clock/clock.h"

// Starting costs as much as a few rounds. The most keeps the sequencer's turn short.
enum { FEWEST_ROUNDS = 8, MOST_ROUNDS = 4096 };

static void trace_rounds(Clock *clock, const Sequencer *sequencer, const LoopPlan *plan,
                         int64_t rounds) {
  for (int64_t round = 0; round < rounds; round++) {
    for (int i = 0; i < plan->cycle.map_count; i++) {
      const Decoded *decoded = clock->code->decoded[plan->map_pcs[i]];
      int64_t start_ps = sequencer->now_ps + round * plan->round_ps + plan->map_starts_ps[i];
      clock_trace_work(clock, sequencer, TRACE_COMPUTE, decoded->plan->instruction,
                       &decoded->walk->timing, start_ps,
                       start_ps + MAX(decoded->walk->timing.busy_ps, clock->cycle_ps));
    }
  }
}

// Returns how many rounds it ran.
static int64_t run_rounds(Clock *clock, Sequencer *sequencer, const LoopPlan *plan, int64_t count,
                          int64_t most, bool *out_goes_on) {
  if (clock->races) return 0;
  int64_t rounds = engine_replay_loop(clock->values, plan, sequencer->device->index,
                                      sequencer->core, count, MIN(most, MOST_ROUNDS), out_goes_on);
  if (!rounds) return 0;
  if (clock->tracing) trace_rounds(clock, sequencer, plan, rounds);
  int last = plan->cycle.map_count - 1;
  sequencer->now_ps += rounds * plan->round_ps;
  sequencer->chain_ps = sequencer->now_ps - plan->round_ps + plan->map_starts_ps[last];
  sequencer->unit_free_ps[UNIT_VPU] =
      sequencer->chain_ps + clock->code->decoded[plan->map_pcs[last]]->walk->timing.busy_ps;
  sequencer->device->tally.flops[sequencer->index] += (double)rounds * plan->flops;
  return rounds;
}

// The last iteration is left to the sequencer, so that it sets the registers.
void rounds_run_counted(Clock *clock, Sequencer *sequencer, const LoopPlan *plan, int64_t *counter,
                        int64_t end) {
  bool goes_on;
  if (*counter >= INT32_MIN && end <= INT32_MAX && end - *counter > FEWEST_ROUNDS)
    *counter += run_rounds(clock, sequencer, plan, *counter, end - *counter - 1, &goes_on);
}

void rounds_run_guarded(Clock *clock, Sequencer *sequencer, const LoopPlan *plan, int64_t *guard) {
  bool goes_on;
  if (*guard && ++sequencer->guarded_rounds > FEWEST_ROUNDS &&
      run_rounds(clock, sequencer, plan, 0, MOST_ROUNDS, &goes_on))
    *guard = goes_on;
  if (!*guard) sequencer->guarded_rounds = 0;
}
