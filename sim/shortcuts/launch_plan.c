#include "sim/shortcuts/launch_plan.h"

#include <stdlib.h>

#include "base/util.h"
#include "sim/shortcuts/pruning.h"

static bool is_plannable(const Machine *machine, const Launch *launch) {
  return !launch->timing_only && !launch->no_shortcuts && !trace_is_on(launch->trace) &&
         !machine->codes[0].has_channels && launch->devices[0].start_ps < MAX_CLOCK_PS / 2;
}

static uint64_t key_of(const Machine *machine, const Launch *launch) {
  uint64_t key = outcome_hash_starts(launch, program_device_count(machine->program));
  key = hash_mix(key, (uint64_t)launch->time_limit_ps);
  return hash_mix(key, (uint64_t)launch->check_races << 1 | launch->skip_kernel_races);
}

void launch_plan_choose(Machine *machine, const Launch *launch, LaunchPlan **out_to_play,
                        LaunchPlan **out_to_record) {
  *out_to_play = *out_to_record = NULL;
  if (!is_plannable(machine, launch)) return;
  uint64_t key = key_of(machine, launch);
  pthread_mutex_lock(&machine->lock);
  if (machine->launch_plan && machine->launch_plan->key == key) {
    *out_to_play = machine->launch_plan;
    machine->launch_plan->references++;
  }
  bool records = !*out_to_play && !machine->is_unplannable && machine->previous_launch_key == key;
  machine->previous_launch_key = key;
  pthread_mutex_unlock(&machine->lock);
  *out_to_record = records ? calloc(1, sizeof(LaunchPlan)) : NULL;
  if (!*out_to_record) return;
  (*out_to_record)->references = 1;
  (*out_to_record)->key = key;
}

static void replace_plan(Machine *machine, LaunchPlan *plan) {
  pthread_mutex_lock(&machine->lock);
  LaunchPlan *old = machine->launch_plan;
  machine->launch_plan = plan;
  machine->is_unplannable = !plan;
  if (plan) plan->references++;
  pthread_mutex_unlock(&machine->lock);
  launch_plan_release(machine, old);
}

static bool takes_donations(const Routine *routine) {
  for (int i = 0; i < routine->parameters.count; i++) {
    if (routine->parameters.items[i].donated) return true;
  }
  return false;
}

// A launch that leaves its tape has to start again, which it cannot if it has used up an argument.
void launch_plan_keep(Machine *machine, LaunchPlan *plan, Launch *launch) {
  bool is_playable = !plan->tape.is_spoiled &&
                     !(plan->tape.has_loads && takes_donations(machine->codes[0].routine)) &&
                     outcome_keep(&plan->outcome, launch, program_device_count(machine->program));
  if (is_playable) prune_tape(machine, launch, &plan->tape);
  replace_plan(machine, is_playable ? plan : NULL);
}

void launch_plan_give_up(Machine *machine) { replace_plan(machine, NULL); }

void launch_plan_release(Machine *machine, LaunchPlan *plan) {
  if (!plan) return;
  pthread_mutex_lock(&machine->lock);
  bool is_last = --plan->references == 0;
  pthread_mutex_unlock(&machine->lock);
  if (!is_last) return;
  tape_free(&plan->tape);
  outcome_free(&plan->outcome);
  free(plan);
}
