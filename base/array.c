#include "base/array.h"

#include <limits.h>
#include <stdlib.h>

#include "base/util.h"

enum { LEAST_CAPACITY = 16 };

Error *array_reserve_one(void *items_address, int count, int *capacity, size_t item_size) {
  if (count < *capacity) return NULL;
  if (*capacity > INT_MAX / 2) return error_out_of_memory();
  void **items = (void **)items_address;
  int larger = MAX(2 * *capacity, LEAST_CAPACITY);
  void *moved = reallocarray(*items, (size_t)larger, item_size);
  if (!moved) return error_out_of_memory();
  *items = moved;
  *capacity = larger;
  return NULL;
}
