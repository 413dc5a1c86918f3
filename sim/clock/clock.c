// Creates, resets and recycles clocks, so that a launch allocates almost nothing.
#include "sim/clock/clock.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/util.h"

static void destroy_clock(Clock *clock) {
  for (int i = 0; clock->devices && i < clock->device_count; i++) {
    for (int j = 0; j < SEQUENCER_COUNT; j++) free(clock->devices[i].sequencers[j].transfer.values);
    free(clock->devices[i].dcn_stalls.items);
  }
  semaphores_destroy(clock);
  engine_destroy(clock->values);
  network_destroy(clock->network);
  void *arrays[] = {clock->devices,         clock->registers,     clock->queue_positions,
                    clock->queue,           clock->blocked,       clock->open_rendezvous,
                    clock->issued.operands, clock->issued.copies, clock};
  for (size_t i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
}

void clock_destroy_idle(LoadedRoutine *code) {
  while (code->idle_clocks) {
    Clock *clock = code->idle_clocks;
    code->idle_clocks = clock->next_idle;
    destroy_clock(clock);
  }
}

static void init_device(const Clock *clock, int index, DeviceClock *device) {
  device->index = index;
  device->stand_in = device;
  for (int i = 0; i < SEQUENCER_COUNT; i++) {
    Sequencer *sequencer = &device->sequencers[i];
    sequencer->device = device;
    sequencer->index = i;
    sequencer->core = i == SEQUENCER_CORE1;
    sequencer->rank = index * SEQUENCER_COUNT + i;
    sequencer->registers =
        clock->registers + (size_t)sequencer->rank * (size_t)clock->code->register_count;
    sequencer->rendezvous.collective = -1;
  }
}

// Returns false without memory.
static bool allocate_state(Clock *clock) {
  const LoadedRoutine *code = clock->code;
  size_t devices = (size_t)clock->device_count, sequencers = devices * SEQUENCER_COUNT;
  size_t operands = (size_t)code->max_operands + 1;
  bool has_links =
      !code->on_host && (clock->machine->program->collectives.count || code->signals_peers);
  clock->devices = calloc(devices, sizeof *clock->devices);
  clock->registers = calloc(sequencers, (size_t)code->register_count * sizeof(int64_t));
  clock->queue = calloc(sequencers, sizeof *clock->queue);
  clock->queue_positions = calloc(sequencers, sizeof(int));
  clock->blocked = calloc(sequencers, sizeof(Sequencer *));
  clock->open_rendezvous = calloc(devices, sizeof(Sequencer *));
  clock->issued.operands = calloc(operands, sizeof(SlotAccess));
  clock->issued.copies = calloc(operands, sizeof(UpcomingCopy));
  clock->values = engine_create(clock->machine, code, clock->device_count);
  clock->network = has_links ? network_create(&clock->machine->target) : NULL;
  return clock->devices && clock->registers && clock->queue && clock->queue_positions &&
         clock->blocked && clock->open_rendezvous && clock->issued.operands &&
         clock->issued.copies && clock->values && (clock->network || !has_links);
}

static Clock *create_clock(Machine *machine, LoadedRoutine *code) {
  Clock *clock = calloc(1, sizeof *clock);
  if (!clock) return NULL;
  clock->machine = machine;
  clock->code = code;
  clock->device_count = code->on_host ? 1 : program_device_count(machine->program);
  clock->cycle_ps = code->on_host ? 0 : machine->cycle_ps;
  if (!allocate_state(clock)) {
    destroy_clock(clock);
    return NULL;
  }
  for (int i = 0; i < clock->device_count; i++) init_device(clock, i, &clock->devices[i]);
  return clock;
}

Error *clock_acquire(Machine *machine, LoadedRoutine *code, Launch *launch, Clock **out) {
  pthread_mutex_lock(&machine->lock);
  Clock *clock = code->idle_clocks;
  if (clock) code->idle_clocks = clock->next_idle;
  pthread_mutex_unlock(&machine->lock);
  *out = clock = clock ? clock : create_clock(machine, code);
  if (!clock) return error_out_of_memory();
  clock->launch = launch;
  clock->tracing = trace_is_on(launch->trace);
  clock->batch.writer = launch->trace;
  engine_begin(clock->values, launch);
  return NULL;
}

void clock_start_device(Clock *clock, DeviceClock *device, int pc, int64_t time_ps) {
  ASSERT(device->report && !device->busy_sequencers);
  for (int i = 0; clock->tracing && i < SEQUENCER_COUNT; i++) {
    TraceEvent *head = &device->sequencers[i].event_head;
    head->sequencer = (uint8_t)i;
    head->device = device->report->device_id;
    head->program = clock->launch->program_id;
  }
  Sequencer *first = &device->sequencers[SEQUENCER_CORE0];
  first->pc = pc;
  first->chain_ps = first->now_ps = time_ps;
  first->state = STATE_READY;
  device->busy_sequencers = 1;
  schedule_wake(clock, first, time_ps);
}

static void trace_wait(Clock *clock, const Sequencer *sequencer, StallSpan span, TraceCause cause,
                       int site) {
  if (span.end_ps <= span.start_ps) return;
  clock_add_event(clock, sequencer, TRACE_WAIT, site, span.start_ps, span.end_ps)->detail = cause;
}

// A core that waits for a collective in the background waits for DCN only while that does.
static void trace_dcn_wait(Clock *clock, const Sequencer *sequencer, StallSpan span, int site) {
  __auto_type stalls = &sequencer->device->dcn_stalls;
  if (sequencer->rendezvous.collective >= 0) {
    trace_wait(clock, sequencer, span, TRACE_FOR_DCN, site);
    if (sequencer->index != SEQUENCER_COLLECTIVE) return;
    // Without memory, the core's wait counts as one for ICI.
    Error *error = ARRAY_RESERVE_ONE(stalls);
    if (!error) stalls->items[stalls->count++] = span;
    error_free(error);
    return;
  }
  for (int i = 0; i < stalls->count; i++) {
    StallSpan both = {MAX(span.start_ps, stalls->items[i].start_ps),
                      MIN(span.end_ps, stalls->items[i].end_ps)};
    if (both.end_ps <= both.start_ps) continue;
    trace_wait(clock, sequencer, (StallSpan){span.start_ps, both.start_ps}, TRACE_FOR_LINKS, site);
    trace_wait(clock, sequencer, both, TRACE_FOR_DCN, site);
    span.start_ps = both.end_ps;
  }
  trace_wait(clock, sequencer, span, TRACE_FOR_LINKS, site);
}

void clock_stall(Clock *clock, Sequencer *sequencer, int64_t time_ps, TraceCause cause, int site) {
  sequencer->chain_ps = MAX(sequencer->chain_ps, time_ps);
  if (time_ps <= sequencer->now_ps) return;
  StallSpan span = {sequencer->now_ps, time_ps};
  if (clock->tracing && cause == TRACE_FOR_DCN) {
    trace_dcn_wait(clock, sequencer, span, site);
  } else if (clock->tracing) {
    trace_wait(clock, sequencer, span, cause, site);
  }
  sequencer->now_ps = time_ps;
}

Error *clock_find_peer(const Clock *clock, const Sequencer *sequencer, const Scalar *arguments,
                       PeerCore *out) {
  int64_t device = scalar_value(sequencer, arguments[0]),
          core = scalar_value(sequencer, arguments[1]);
  int cores = clock->machine->target.chip.cores_per_device;
  if (device < 0 || device >= clock->device_count) {
    return FAIL(ERR_OUT_OF_RANGE, "there is no device %" PRId64 " in a program that runs on %d",
                device, clock->device_count);
  }
  if (core < 0 || core >= cores) {
    return FAIL(ERR_OUT_OF_RANGE, "there is no core %" PRId64 " on a device that has %d", core,
                cores);
  }
  const Target *target = &clock->machine->target;
  int own_id = sequencer->device->report->device_id, id = clock->devices[device].report->device_id;
  if (target->slice_count > 1 && target_slice_of(target, id) != target_slice_of(target, own_id)) {
    return FAIL(ERR_INVALID,
                "device %d is in another slice, and a kernel's DMAs and signals travel only over "
                "ICI; use a collective between slices",
                id);
  }
  *out = (PeerCore){&clock->devices[device], (int)core};
  return NULL;
}

static void reset_sequencer(const Clock *clock, Sequencer *sequencer) {
  while (sequencer->forks) {
    PendingFork *fork = sequencer->forks;
    sequencer->forks = fork->next;
    free(fork);
  }
  channels_abandon(sequencer);
  text_free(&sequencer->log_line);
  sequencer->fork_count = 0;
  sequencer->guarded_rounds = sequencer->unbound_iterations = 0;
  sequencer->state = STATE_IDLE;
  sequencer->now_ps = sequencer->chain_ps = 0;
  sequencer->rendezvous.collective = -1;
  clock->queue_positions[sequencer->rank] = 0;
  memset(sequencer->unit_free_ps, 0, sizeof sequencer->unit_free_ps);
  memset(sequencer->slot_free_ps, 0, sizeof sequencer->slot_free_ps);
  memset(sequencer->registers, 0, (size_t)clock->code->register_count * sizeof(int64_t));
}

static void reset_device(Clock *clock, DeviceClock *device) {
  for (int i = 0; i < SEQUENCER_COUNT; i++) reset_sequencer(clock, &device->sequencers[i]);
  device->busy_sequencers = device->in_collectives = 0;
  device->stand_in = device;
  memset(device->port_free_ps, 0, sizeof device->port_free_ps);
  device->background.end_ps = device->background.count = 0;
  device->tally = (DeviceTally){0};
  clock->open_rendezvous[device->index] = NULL;
}

void clock_release(Clock *clock) {
  for (int i = 0; i < clock->device_count; i++) reset_device(clock, &clock->devices[i]);
  semaphores_reset(clock);
  if (clock->network) network_reset(clock->network);
  clock->races = NULL;
  clock->tape = NULL;
  clock->loop_hooks.context = clock->collective_hooks.context = NULL;
  clock->queue_count = clock->blocked_count = 0;
  clock->is_speculative = clock->misspeculated = false;
  clock_release_unstarted(clock);
}

void clock_release_unstarted(Clock *clock) {
  Machine *machine = clock->machine;
  engine_end(clock->values);
  pthread_mutex_lock(&machine->lock);
  clock->next_idle = clock->code->idle_clocks;
  clock->code->idle_clocks = clock;
  pthread_mutex_unlock(&machine->lock);
}
