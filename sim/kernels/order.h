// sim/kernels/order.h: finds the stable order of rows under a comparison.
#pragma once
#include "sim/kernels/evaluator.h"

// Each operand is `count` dense rows, and then a spare group.
typedef struct {
  int64_t count;
  int64_t length;
  int64_t kept;  // The order of the later positions of a row is not needed.
  int operand_count;
  char **operands;
} Rows;

size_t order_scratch_bytes(const Micro *less, int64_t elements);

// Returns the sorted order, as an entry for each kept position of each row, in the scratch memory.
// Even if the comparison is not an order, no element of the row appears twice.
const uint64_t *order_rows(const Kernels *kernels, const Micro *less, const Rows *rows,
                           char *scratch);

// Which element an entry names, counting from the first row's start.
static inline int64_t order_position(uint64_t entry) { return (uint32_t)entry; }
