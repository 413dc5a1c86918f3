#include "base/collective.h"

const char *const collective_kind_names[COLLECTIVE_KIND_COUNT] = {
    "all_reduce", "all_gather",         "reduce_scatter",
    "all_to_all", "collective_permute", "collective_broadcast",
};
