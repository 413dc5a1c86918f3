// sim/shortcuts/launch_plan.h: lets a repeated launch compute its values without the clock.
//
// Without a host, a launch's path and time follow from its devices, the gaps between their starts,
// and the values that it loads into registers. The second of two launches in a row that agree in
// the first two is recorded. Later ones play its tape, which checks the third, and take its
// outcome.
#pragma once
#include "sim/clock/tape.h"
#include "sim/shortcuts/outcome.h"

struct LaunchPlan {
  int references;  // Needs the machine's lock.
  uint64_t key;
  Tape tape;
  Outcome outcome;
};

// Gives a reference to the plan to play, or else maybe an empty plan to record. Both may be NULL.
void launch_plan_choose(Machine *machine, const Launch *launch, LaunchPlan **out_to_play,
                        LaunchPlan **out_to_record);

// Makes the recording of a launch that has succeeded the machine's plan, if it can be played.
void launch_plan_keep(Machine *machine, LaunchPlan *plan, Launch *launch);

// Ends planning, for a program whose path has turned out to vary.
void launch_plan_give_up(Machine *machine);

// Accepts NULL.
void launch_plan_release(Machine *machine, LaunchPlan *plan);
