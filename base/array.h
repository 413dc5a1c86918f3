// base/array.h: arrays on the heap that grow, for what outlives an arena or is freed alone.
#pragma once
#include <stddef.h>

#include "base/arena.h"

// Makes room for one more in a VEC whose items are from malloc, or zeroed. Free `items` in the end.
// A failure leaves it as it was.
#define ARRAY_RESERVE_ONE(array)                                                 \
  array_reserve_one((void *)&(array)->items, (array)->count, &(array)->capacity, \
                    sizeof *(array)->items)

MUST_CHECK Error *array_reserve_one(void *items_address, int count, int *capacity,
                                    size_t item_size);
