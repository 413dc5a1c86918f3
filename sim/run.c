#include "sim/run.h"

#include <stdlib.h>

#include "base/util.h"
#include "sim/shortcuts/fast_forward.h"
#include "sim/shortcuts/flow.h"
#include "sim/shortcuts/representative.h"

// The last three are NULL unless they are in use.
typedef struct {
  Clock *clock;
  FastForward *fast_forward;
  Representative *representative;
  RaceChecker *races;
} Run;

static Error *bind_arguments(const Run *run, const DeviceClock *device) {
  const Clock *clock = run->clock;
  const Routine *routine = clock->code->routine;
  Storage **arguments = device->report->arguments;
  for (int i = 0; i < routine->parameters.count; i++) {
    const ParameterOrResult *parameter = &routine->parameters.items[i];
    Storage *storage = arguments ? arguments[i] : NULL;
    if (storage && parameter->donated && !clock->call) {
      arguments[i] = NULL;
    } else {
      storage_retain(storage);
    }
    if (device->stand_in != device) {
      storage_release(storage);
      continue;
    }
    SlotAccess slot = access_whole(&clock->code->buffers[parameter->buffer], device->index, 0);
    Error *error = engine_import(clock->values, &slot, storage);
    if (error) return error_prefix(error, "argument %d", i);
    if (run->races) TRY(races_note_argument(run->races, &slot));
  }
  return NULL;
}

// The representative device starts at the latest start time of any device.
static int64_t start_time_ps(const Run *run, const DeviceClock *device) {
  const Clock *clock = run->clock;
  int64_t time_ps = device->report->start_ps;
  for (int i = 0; run->representative && i < clock->device_count; i++) {
    time_ps = MAX(time_ps, clock->launch->devices[i].start_ps);
  }
  return time_ps + cost_us_to_ps(clock->machine->target.chip.program_start_us);
}

static Error *start_device(const Run *run, DeviceClock *device, DeviceRun *report) {
  device->report = report;
  if (device->stand_in == device)
    clock_start_device(run->clock, device, 0, start_time_ps(run, device));
  return bind_arguments(run, device);
}

static void report_device(const Run *run, const DeviceClock *device) {
  Clock *clock = run->clock;
  const DeviceClock *actor = device->stand_in;
  DeviceRun *report = device->report;
  Launch *launch = clock->launch;
  for (int i = 0; i < SEQUENCER_COUNT; i++) {
    report->end_ps = MAX(report->end_ps, actor->sequencers[i].now_ps);
  }
  for (int i = 0; i < PORT_COUNT; i++) report->end_ps = MAX(report->end_ps, actor->port_free_ps[i]);
  report->end_ps = MAX(report->end_ps, actor->background.end_ps);
  for (int i = 0; i < SEQUENCER_COUNT; i++) launch->flops += actor->tally.flops[i];
  launch->ici_bytes += actor->tally.ici_bytes;
  launch->dcn_bytes += actor->tally.dcn_bytes;
  for (int i = 0; i < COLLECTIVE_KIND_COUNT; i++) {
    launch->collectives[i] = MAX(launch->collectives[i], actor->tally.collectives[i]);
  }
  if (!clock->tracing || actor != device) return;
  TraceEvent *event = clock_add_event(clock, &device->sequencers[SEQUENCER_CORE0], TRACE_EXECUTE,
                                      TRACE_NONE, report->start_ps, report->end_ps);
  event->execute.folded = run->representative ? clock->device_count - 1 : 0;
  event->execute.held_bytes = report->held_bytes;
}

static Error *export_result(const Clock *clock, const DeviceClock *device, int index) {
  Storage **results = device->report->results;
  const DeviceClock *actor = device->stand_in;
  if (!results) return NULL;
  if (actor != device && actor->report->results) {
    results[index] = storage_retain(actor->report->results[index]);
    return NULL;
  }
  const LoadedRoutine *code = clock->code;
  SlotAccess slot =
      access_whole(&code->buffers[code->routine->results.items[index].buffer], actor->index, 0);
  return engine_export(clock->values, &slot, &results[index]);
}

// Gives every device its results, or none.
static Error *export_results(Clock *clock) {
  int64_t count = clock->code->routine->results.count;
  for (int64_t done = 0; done < clock->device_count * count; done++) {
    Error *error = export_result(clock, &clock->devices[done / count], (int)(done % count));
    if (!error) continue;
    while (done--) {
      Storage **results = clock->devices[done / count].report->results;
      if (!results) continue;
      storage_release(results[done % count]);
      results[done % count] = NULL;
    }
    return error;
  }
  return NULL;
}

static const void *argument_data(const DeviceRun *report, int index) {
  const Storage *storage = report->arguments ? report->arguments[index] : NULL;
  return storage ? storage_data(storage) : NULL;
}

static bool control_arguments_agree(const Clock *clock) {
  const Routine *routine = clock->code->routine;
  const DeviceRun *reports = clock->launch->devices;
  for (int i = 0; i < routine->parameters.count; i++) {
    const BufferInfo *info = &clock->code->buffers[routine->parameters.items[i].buffer];
    const void *first = argument_data(&reports[0], i);
    for (int device = 1; info->feeds_control && device < clock->device_count; device++) {
      const void *other = argument_data(&reports[device], i);
      if (other == first) continue;
      if (!first || !other || storage_bytes(reports[0].arguments[i]) != info->bytes ||
          storage_bytes(reports[device].arguments[i]) != info->bytes ||
          memcmp(first, other, (size_t)info->bytes) != 0) {
        return false;
      }
    }
  }
  return true;
}

static void set_time_limit(Clock *clock) {
  const Launch *launch = clock->launch;
  int64_t first_ps = MAX_CLOCK_PS;
  for (int i = 0; i < clock->device_count; i++)
    first_ps = MIN(first_ps, launch->devices[i].start_ps);
  bool limited = launch->time_limit_ps > 0 && launch->time_limit_ps < MAX_CLOCK_PS - first_ps;
  clock->limit_ps = limited ? first_ps + launch->time_limit_ps : MAX_CLOCK_PS - 1;
}

static Error *check_device_ids(const Clock *clock) {
  const Target *target = &clock->machine->target;
  for (int i = 0; i < clock->device_count; i++) {
    int id = clock->launch->devices[i].device_id;
    if (id < 0 || id >= target->device_count) {
      return FAIL(ERR_INVALID, "%s has no device %d", target->name, id);
    }
  }
  return NULL;
}

static Error *choose_shortcuts(Run *run) {
  Clock *clock = run->clock;
  const Launch *launch = clock->launch;
  if (!launch->timing_only || launch->no_shortcuts) return NULL;
  bool devices_agree = clock->device_count > 1 && !clock->code->has_channels &&
                       control_arguments_agree(clock) && flow_devices_agree(clock->code->routine);
  if (devices_agree) TRY(representative_create(clock, &run->representative));
  run->fast_forward = fast_forward_create(clock, devices_agree);
  return run->fast_forward ? NULL : error_out_of_memory();
}

static Error *start_race_checker(Run *run) {
  Clock *clock = run->clock;
  const Launch *launch = clock->launch;
  bool everywhere = launch->check_races;
  bool in_kernels =
      clock->code->counts_amounts && !launch->timing_only && !launch->skip_kernel_races;
  if (!(everywhere || in_kernels) || clock->call || run->representative) return NULL;
  TRY(races_create(clock->machine, everywhere ? RACES_EVERYWHERE : RACES_IN_KERNELS, &run->races));
  clock->races = run->races;
  return NULL;
}

// Checks that the program left nothing unfinished.
static Error *check_ending(const Run *run) {
  const Clock *clock = run->clock;
  if (clock_has_assumed(clock)) return NULL;
  if (clock->code->counts_amounts) TRY(diagnose_leftover_signals(clock));
  const Routine *routine = clock->code->routine;
  for (int device = 0; run->races && device < clock->device_count; device++) {
    for (int i = 0; i < routine->results.count; i++) {
      SlotAccess result =
          access_whole(&clock->code->buffers[routine->results.items[i].buffer], device, 0);
      TRY(races_check_result(run->races, &result));
    }
  }
  return NULL;
}

static Error *run_devices(Run *run) {
  Clock *clock = run->clock;
  Launch *launch = clock->launch;
  TRY(check_device_ids(clock));
  set_time_limit(clock);
  TRY(choose_shortcuts(run));
  TRY(start_race_checker(run));
  for (int i = 0; i < clock->device_count; i++) {
    TRY(start_device(run, &clock->devices[i], &launch->devices[i]));
  }
  Error *error = schedule_run(clock);
  if (!error) error = check_ending(run);
  if (clock_has_assumed(clock)) {
    launch->assumed_at = &clock->machine->program->sites.items[engine_assumed_site(clock->values)];
  }
  for (int i = 0; i < clock->device_count; i++) report_device(run, &clock->devices[i]);
  trace_batch_flush(&clock->batch);
  return error ? error : export_results(clock);
}

Error *run_routine(Machine *machine, LoadedRoutine *code, Launch *launch, const HostCall *call,
                   Tape *tape) {
  Run run = {0};
  TRY(clock_acquire(machine, code, launch, &run.clock));
  run.clock->call = call;
  run.clock->tape = tape;
  Error *error = run_devices(&run);
  clock_release(run.clock);
  free(run.fast_forward);
  representative_destroy(run.representative);
  races_destroy(run.races);
  return error;
}

static Error *play_on_devices(const Run *run, const Tape *tape, bool *out_matches) {
  Clock *clock = run->clock;
  for (int i = 0; i < clock->device_count; i++) {
    clock->devices[i].report = &clock->launch->devices[i];
    TRY(bind_arguments(run, &clock->devices[i]));
  }
  TRY(tape_play(tape, clock, out_matches));
  return *out_matches ? export_results(clock) : NULL;
}

Error *run_tape(Machine *machine, Launch *launch, const Tape *tape, bool *out_matches) {
  Run run = {0};
  TRY(clock_acquire(machine, &machine->codes[0], launch, &run.clock));
  run.clock->tracing = false;
  Error *error = play_on_devices(&run, tape, out_matches);
  clock_release_unstarted(run.clock);
  return error;
}
