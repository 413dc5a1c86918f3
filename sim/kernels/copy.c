#include "sim/kernels/parallel.h"
#include "sim/kernels/transpose.h"

// What is copied is seldom in a cache, so a byte costs as much as a few additions.
enum { BLOCK_ELEMENTS = 8192, BYTE_COST = 3 };

enum { SHORT_RUN_BYTES = 16 << 10 };  // Up to here, planning a copy takes longer than making it.

typedef struct {
  const Backend *backend;
  BlockedSpace space;
} Copy;

static void copy_blocks(const void *context, int64_t first, int64_t end, char *scratch) {
  (void)scratch;
  const Copy *copy = context;
  const BlockedSpace *space = &copy->space;
  const StridedStream *to = &space->streams[0], *from = &space->streams[1];
  Cursor cursor;
  cursor_seek(&cursor, space, first);
  for (int64_t block = first; block < end; block++, cursor_advance(&cursor, space)) {
    move_block(copy->backend, space->block_rank, cursor.extents, to->bytes,
               to->data + cursor_offset(&cursor, space, to), to->strides,
               from->data + cursor_offset(&cursor, space, from), from->strides);
  }
}

// A few adjacent elements move faster as one wide one.
static void widen_elements(BlockedSpace *space) {
  StridedStream *to = &space->streams[0], *from = &space->streams[1];
  int64_t bytes = space->extents[0] * to->bytes;
  if (to->strides[0] != to->bytes || from->strides[0] != to->bytes || bytes > 16 ||
      bytes & (bytes - 1)) {
    return;
  }
  to->bytes = from->bytes = (int)bytes;
  space->extents[0] = 1;
  for (int axis = 1; axis < space->rank; axis++) space_move_axis(space, axis, axis - 1);
}

// Returns false, and copies nothing, unless both sides are one short run of adjacent elements.
static bool copy_short_run(const IterationSpace *iteration) {
  const View *to = &iteration->views[0], *from = &iteration->views[1];
  int64_t count = 1, bytes = dtype_bytes(to->type);
  for (int axis = iteration->rank - 1; axis >= 0; axis--) {
    int64_t extent = iteration->extents[axis];
    if (extent == 1) continue;
    if (to->strides[axis] != count || from->strides[axis] != count) return false;
    count *= extent;
  }
  if (count * bytes > SHORT_RUN_BYTES) return false;
  memmove(to->data, from->data, (size_t)(count * bytes));
  return true;
}

void kernels_copy(const Kernels *kernels, const IterationSpace *iteration) {
  Copy copy;
  BlockedSpace *space = &copy.space;
  copy.backend = kernels->backend;
  if (iteration_is_empty(iteration) || !dtype_bytes(iteration->views[0].type) ||
      copy_short_run(iteration) || !space_create(space, iteration, 0, 0, 0)) {
    return;
  }
  const StridedStream *to = &space->streams[0], *from = &space->streams[1];
  if (space->elements <= BLOCK_ELEMENTS && space->rank == 2) {
    move_block(copy.backend, 2, space->extents, to->bytes, to->data, to->strides, from->data,
               from->strides);
    return;
  }
  int64_t cost = space->elements * to->bytes * BYTE_COST;
  if (space->elements > BLOCK_ELEMENTS && transpose_short_axes(kernels, space, cost)) return;
  widen_elements(space);
  if (!space_cut_across(space, BLOCK_ELEMENTS, 64)) space_cut_rows(space, BLOCK_ELEMENTS);
  parallel_run_small(kernels, &(KernelJob){copy_blocks, &copy, space_block_count(space), cost, 0});
}
