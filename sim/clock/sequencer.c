// The scalar unit: fetches instructions, does the scalar ones, and hands the rest to their units.
#include <inttypes.h>

#include "base/util.h"
#include "sim/clock/clock.h"
#include "sim/clock/scalar_unit.h"

// With values, devices take short turns, so that the value engine has work from each of them.
enum { TIMING_SLICE_INSTRUCTIONS = 1 << 16, VALUE_SLICE_INSTRUCTIONS = 1 << 10 };

static bool is_watched(const Clock *clock, const Sequencer *sequencer, const Instruction *loop) {
  if (!clock->loop_hooks.context) return false;
  if (loop->flags & INSTRUCTION_STEADY) return sequencer->index != SEQUENCER_COLLECTIVE;
  return (loop->flags & INSTRUCTION_USER_LOOP) && sequencer->index == SEQUENCER_CORE0;
}

static const LoopPlan *loop_decided_here(const Clock *clock, const Sequencer *sequencer) {
  return clock->code->loop_plans ? clock->code->loop_plans[sequencer->pc] : NULL;
}

// Call it once the sequencer has gone back from the instruction at `last`. Short loops inside one
// that cannot be bound are not worth binding, so their iterations do not add up.
static Error *try_binding(Clock *clock, Sequencer *sequencer, int last) {
  const bool *is_bindable = clock->code->ends_bindable_loop;
  if (is_bindable && is_bindable[last]) return bound_loop_try(clock, sequencer, last);
  sequencer->unbound_iterations = 0;
  return NULL;
}

static Error *end_iteration(Clock *clock, Sequencer *sequencer, const Instruction *next) {
  int start = (int)next->arguments[0].constant, last = sequencer->pc;
  const Instruction *loop = &clock->code->routine->code.items[start];
  const LoopPlan *plan = loop_decided_here(clock, sequencer);
  clock_finish_instruction(clock, sequencer);
  if (!loop_goes_on(loop->arguments, sequencer->registers)) return NULL;
  if (plan) {
    rounds_run_counted(clock, sequencer, plan, &sequencer->registers[loop->arguments[0].reg],
                       scalar_value(sequencer, loop->arguments[2]));
  }
  sequencer->pc = start + 1;
  if (is_watched(clock, sequencer, loop))
    clock->loop_hooks.repeat(clock->loop_hooks.context, sequencer, start);
  return try_binding(clock, sequencer, last);
}

static Error *jump(Clock *clock, Sequencer *sequencer, int target) {
  int last = sequencer->pc;
  sequencer->now_ps += clock->cycle_ps;
  sequencer->pc = target;
  return target < last ? try_binding(clock, sequencer, last) : NULL;
}

static Error *past_limit(const Clock *clock) {
  double limit_us =
      (double)(clock->launch->time_limit_ps > 0 ? clock->launch->time_limit_ps : clock->limit_ps) /
      1e6;
  return FAIL(ERR_DEADLINE, "the run passed its limit of %.0f us of simulated time", limit_us);
}

static Error *compute_scalar(const Clock *clock, Sequencer *sequencer, const Scalar *arguments) {
  int64_t inputs[MAX_SCALAR_INPUTS];
  for (int i = 0; i < MAX_SCALAR_INPUTS; i++) inputs[i] = scalar_value(sequencer, arguments[2 + i]);
  TRY(engine_compute_scalar(clock->values, (int)arguments[1].constant, inputs,
                            &sequencer->registers[arguments[0].reg]));
  sequencer->now_ps += clock->code->decoded[sequencer->pc++]->walk->timing.busy_ps;
  return NULL;
}

static Error *check_range(const Clock *clock, Sequencer *sequencer, const Scalar *arguments) {
  int64_t value = scalar_value(sequencer, arguments[0]),
          most = scalar_value(sequencer, arguments[1]);
  if ((value >= 0 && value <= most) || clock_has_assumed(clock)) {
    sequencer->pc++;
    return NULL;
  }
  const char *message = clock->machine->program->strings.items[arguments[2].constant];
  if (!arguments[1].reg && most < 0) return FAIL(ERR_OUT_OF_RANGE, "%s", message);
  return FAIL(ERR_OUT_OF_RANGE, "%s: %" PRId64 " is not in the range 0 to %" PRId64, message, value,
              most);
}

static void trace_grid_step(Clock *clock, const Sequencer *sequencer, const Instruction *step) {
  TraceEvent *event = clock_add_event(clock, sequencer, TRACE_KERNEL_STEP, step->site,
                                      sequencer->now_ps, sequencer->now_ps);
  for (int i = 0; isa_table[ISA_GRID_STEP].arguments[i]; i++) {
    event->values[i] = MAX(MIN(scalar_value(sequencer, step->arguments[i]), MAX_STEP_PS), 0);
  }
}

static Error *execute(Clock *clock, Sequencer *sequencer, const Instruction *instruction) {
  const Scalar *arguments = instruction->arguments;
  int64_t *registers = sequencer->registers, *result = &registers[arguments[0].reg];
  int next = sequencer->pc + 1;
  switch (instruction->opcode) {
    case ISA_SET: scalar_compute(ISA_SET, arguments, registers); break;
    case ISA_ADD: scalar_compute(ISA_ADD, arguments, registers); break;
    case ISA_SUB: scalar_compute(ISA_SUB, arguments, registers); break;
    case ISA_MUL: scalar_compute(ISA_MUL, arguments, registers); break;
    case ISA_MIN: scalar_compute(ISA_MIN, arguments, registers); break;
    case ISA_MAX: scalar_compute(ISA_MAX, arguments, registers); break;
    case ISA_MAD: scalar_compute(ISA_MAD, arguments, registers); break;
    case ISA_DIV:
    case ISA_REM:
      if (scalar_compute(instruction->opcode, arguments, registers)) break;
      return FAIL(ERR_INVALID, "the divisor %" PRId64 " is not positive",
                  scalar_in(registers, arguments[2]));
    case ISA_DEVICE_ID:
      *result = clock->call ? clock->call->device : sequencer->device->index;
      break;
    case ISA_CORE_ID: *result = sequencer->core; break;
    case ISA_SEED: *result = clock->call ? 0 : clock->launch->seed; break;
    case ISA_JUMP: return jump(clock, sequencer, (int)arguments[0].constant);
    case ISA_BEQ:
      if (loop_decided_here(clock, sequencer))
        rounds_run_guarded(clock, sequencer, loop_decided_here(clock, sequencer), result);
      __attribute__((fallthrough));
    case ISA_BNE:
    case ISA_BLT:
    case ISA_BGE:
      if (branch_is_taken(instruction->opcode, arguments, registers))
        next = (int)arguments[2].constant;
      break;
    case ISA_LOOP:
      if (!loop_begins(arguments, registers)) next = (int)arguments[3].constant;
      if (is_watched(clock, sequencer, instruction)) {
        clock->loop_hooks.enter(clock->loop_hooks.context, sequencer);
      }
      break;
    case ISA_NEXT: return end_iteration(clock, sequencer, instruction);
    case ISA_FORK: return fork_start(clock, sequencer, instruction);
    case ISA_HALT: return fork_halt(clock, sequencer);
    case ISA_WAIT: return semaphore_wait(clock, sequencer, instruction);
    case ISA_SIGNAL: return semaphore_send(clock, sequencer, instruction);
    case ISA_SEMAPHORE_READ: return semaphore_read(clock, sequencer, instruction);
    case ISA_SEMAPHORE_CLOSE: return semaphore_close(clock, sequencer, instruction);
    case ISA_SCALAR: return compute_scalar(clock, sequencer, arguments);
    case ISA_GRID_STEP:
      if (clock->tracing) trace_grid_step(clock, sequencer, instruction);
      sequencer->pc++;
      return NULL;
    case ISA_CHECK: return check_range(clock, sequencer, arguments);
    case ISA_LOG: TRY(log_append(clock, sequencer, instruction)); break;
    case ISA_COLLECTIVE_BEGIN: return rendezvous_begin(clock, sequencer);
    case ISA_COLLECTIVE_END: return rendezvous_end(clock, sequencer);
    case ISA_FREE: return issue_free(clock, sequencer);
    case ISA_DMA:
    case ISA_DMA_COUNTED:
    case ISA_DMA_GATHER:
    case ISA_DMA_SCATTER: return units_dma(clock, sequencer);
    case ISA_DMA_REMOTE: return units_remote_dma(clock, sequencer);
    case ISA_DMA_PEER: return units_peer_dma(clock, sequencer);
    case ISA_STORE: return units_store(clock, sequencer);
    case ISA_LOAD: return units_load(clock, sequencer);
    case ISA_MATMUL:
    case ISA_MAP:
    case ISA_REDUCE:
    case ISA_PERMUTE:
    case ISA_SORT:
    case ISA_SORT_FIRST: return units_compute(clock, sequencer);
    case ISA_INFEED:
    case ISA_OUTFEED:
    case ISA_SEND:
    case ISA_RECV: return channels_start(clock, sequencer);
    case ISA_HOST_OP: return channels_host_op(clock, sequencer);
  }
  sequencer->now_ps += clock->cycle_ps;
  sequencer->pc = next;
  return NULL;
}

Error *sequencer_run(Clock *clock, Sequencer *sequencer) {
  const Instruction *code = clock->code->routine->code.items;
  Tape *tape = clock->tape && !clock->tape->is_spoiled ? clock->tape : NULL;
  int slice = clock->launch->timing_only ? TIMING_SLICE_INSTRUCTIONS : VALUE_SLICE_INSTRUCTIONS;
  for (int i = 0; i < slice && sequencer->state == STATE_RUNNING; i++) {
    if (sequencer->now_ps > clock->limit_ps) return past_limit(clock);
    int pc = sequencer->pc;
    int64_t overwritten = tape ? sequencer->registers[written_register(&code[pc])] : 0;
    TRY(execute(clock, sequencer, &code[pc]));
    // An instruction that has to wait leaves the sequencer where it was, and is tried again.
    if (tape && sequencer->pc != pc) tape_record(tape, clock, sequencer, pc, overwritten);
  }
  return NULL;
}
