#include "sim/shortcuts/outcome.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

uint64_t outcome_hash_starts(const Launch *launch, int device_count) {
  uint64_t hash = 1;
  for (int i = 0; i < device_count; i++) {
    hash = hash_mix(hash, (uint64_t)launch->devices[i].device_id);
    hash = hash_mix(hash, (uint64_t)(launch->devices[i].start_ps - launch->devices[0].start_ps));
  }
  return hash;
}

bool outcome_keep(Outcome *outcome, const Launch *launch, int device_count) {
  *outcome = (Outcome){*launch, device_count, calloc((size_t)device_count, sizeof(int64_t))};
  for (int i = 0; outcome->lengths_ps && i < device_count; i++)
    outcome->lengths_ps[i] = launch->devices[i].end_ps - launch->devices[i].start_ps;
  return outcome->lengths_ps;
}

void outcome_repeat(const Outcome *outcome, Launch *launch) {
  for (int i = 0; i < outcome->device_count; i++)
    launch->devices[i].end_ps = launch->devices[i].start_ps + outcome->lengths_ps[i];
  launch->flops = outcome->totals.flops;
  launch->ici_bytes = outcome->totals.ici_bytes;
  launch->dcn_bytes = outcome->totals.dcn_bytes;
  launch->assumed_at = outcome->totals.assumed_at;
  memcpy(launch->collectives, outcome->totals.collectives, sizeof launch->collectives);
}

void outcome_free(Outcome *outcome) { free(outcome->lengths_ps); }
