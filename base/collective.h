// base/collective.h: the kinds of collective. Executables and traces store their numbers, so new
// ones go last.
#pragma once

typedef enum {
  COLLECTIVE_ALL_REDUCE,
  COLLECTIVE_ALL_GATHER,
  COLLECTIVE_REDUCE_SCATTER,
  COLLECTIVE_ALL_TO_ALL,
  COLLECTIVE_PERMUTE,
  COLLECTIVE_BROADCAST,
  COLLECTIVE_KIND_COUNT,
} CollectiveKind;

// "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "collective_permute"...
extern const char *const collective_kind_names[COLLECTIVE_KIND_COUNT];
