#include "sim/shortcuts/last_launch.h"

#include <stdlib.h>

#include "base/util.h"
#include "sim/shortcuts/outcome.h"

// The trace's peak of HBM comes from a simulated launch, so a launch is simulated again when other
// arrays have changed by one part in this many of the program's own peak.
enum { HELD_STEPS = 1024 };

struct LastLaunch {
  uint64_t key;
  Outcome outcome;
  Assumptions assumptions;
  Storage **results;  // By device, and then by result.
  size_t result_count;
};

static uint64_t hash_argument(uint64_t key, const Storage *storage) {
  if (!storage || !storage_is_computed(storage)) return hash_mix(key, 1);
  return hash_bytes(key, storage_data(storage), (size_t)storage_bytes(storage));
}

uint64_t last_launch_key(const Machine *machine, const Launch *launch) {
  const LoadedRoutine *code = &machine->codes[0];
  const Routine *routine = code->routine;
  int devices = program_device_count(machine->program);
  uint64_t key = hash_mix(outcome_hash_starts(launch, devices), (uint64_t)launch->seed);
  for (int device = 0; device < devices; device++) {
    const DeviceRun *run = &launch->devices[device];
    key = hash_mix(key, !run->results);
    key = hash_mix(key, (uint64_t)(run->held_bytes / (machine->hbm_peak_bytes / HELD_STEPS + 1)));
    for (int i = 0; i < routine->parameters.count; i++) {
      if (code->buffers[routine->parameters.items[i].buffer].feeds_control)
        key = hash_argument(key, run->arguments ? run->arguments[i] : NULL);
    }
  }
  return key;
}

static void repeat_device(const LastLaunch *last, const Routine *routine, int device,
                          DeviceRun *run) {
  for (int i = 0; run->arguments && i < routine->parameters.count; i++) {
    if (!routine->parameters.items[i].donated) continue;
    storage_release(run->arguments[i]);
    run->arguments[i] = NULL;
  }
  Storage **results = &last->results[(size_t)device * (size_t)routine->results.count];
  for (int i = 0; run->results && i < routine->results.count; i++)
    run->results[i] = storage_retain(results[i]);
}

bool last_launch_repeat(Machine *machine, uint64_t key, Launch *launch) {
  pthread_mutex_lock(&machine->lock);
  const LastLaunch *last = machine->last_launch;
  bool matches = last && last->key == key;
  if (matches) {
    for (int i = 0; i < program_device_count(machine->program); i++)
      repeat_device(last, machine->codes[0].routine, i, &launch->devices[i]);
    outcome_repeat(&last->outcome, launch);
    if (launch->assumptions) *launch->assumptions = last->assumptions;
  }
  pthread_mutex_unlock(&machine->lock);
  return matches;
}

void last_launch_keep(Machine *machine, uint64_t key, const Launch *launch) {
  size_t devices = (size_t)program_device_count(machine->program);
  size_t width = (size_t)machine->codes[0].routine->results.count;
  LastLaunch *last = calloc(1, sizeof *last);
  if (!last) return;
  *last = (LastLaunch){key, .results = (Storage **)calloc(devices * width + 1, sizeof(Storage *))};
  if (!last->results || !outcome_keep(&last->outcome, launch, (int)devices)) {
    last_launch_destroy(last);
    return;
  }
  if (launch->assumptions) last->assumptions = *launch->assumptions;
  for (size_t device = 0; device < devices; device++) {
    const DeviceRun *run = &launch->devices[device];
    for (size_t i = 0; i < width; i++)
      last->results[last->result_count++] = run->results ? storage_retain(run->results[i]) : NULL;
  }
  pthread_mutex_lock(&machine->lock);
  LastLaunch *old = machine->last_launch;
  machine->last_launch = last;
  pthread_mutex_unlock(&machine->lock);
  last_launch_destroy(old);
}

void last_launch_destroy(LastLaunch *last) {
  if (!last) return;
  for (size_t i = 0; i < last->result_count; i++) storage_release(last->results[i]);
  free((void *)last->results);
  outcome_free(&last->outcome);
  free(last);
}
