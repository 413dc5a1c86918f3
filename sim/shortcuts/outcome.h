// sim/shortcuts/outcome.h: the times and totals of a launch without a host, kept for another like
// it.
#pragma once
#include "sim/machine.h"

typedef struct {
  Launch totals;  // Only the fields that a launch sets are read.
  int device_count;
  int64_t *lengths_ps;
} Outcome;

// Sums up the launch's devices, and the gaps between their starts.
uint64_t outcome_hash_starts(const Launch *launch, int device_count);

// Returns false without memory.
bool outcome_keep(Outcome *outcome, const Launch *launch, int device_count);
void outcome_repeat(const Outcome *outcome, Launch *launch);
void outcome_free(Outcome *outcome);
