// sim/shortcuts/pruning.h: drops from a tape the work that another device has already done.
//
// After a small collective, thousands of devices hold the same bytes and compute the same from
// them. A slot that is about to be read can instead borrow its value from the first device that
// had it. The instructions that then lead to no result are dropped, and most messages with them.
#pragma once
#include "sim/clock/tape.h"

// Leaves the tape as it is if little would be saved, or if memory runs out. `launch` recorded it.
void prune_tape(Machine *machine, Launch *launch, Tape *tape);
