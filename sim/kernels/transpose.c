#include "sim/kernels/transpose.h"

#include "sim/kernels/parallel.h"

// A tile's columns are adjacent in the destination, and its rows in the source.
enum { COLUMNS, ROWS };
enum { SHORTEST_TILE_SIDE = 16, LONG_AXIS = 64 };

static const int64_t kWantedSides[] = {[COLUMNS] = LISTED_COLUMNS, [ROWS] = LISTED_ROWS};

typedef struct {
  int count;
  int last_axis;  // Only this one may be cut. The others are whole.
  bool is_full;
  int64_t offsets[LISTED_ROWS];  // In the stream where they are not adjacent.
} TileSide;

typedef struct {
  const Backend *backend;
  BlockedSpace space;  // It borrows the streams.
  TileSide sides[2];
} Transpose;

// Adds to the side the axis that continues it in memory, or as much of that as it has room for.
static void grow_side(Transpose *t, int which, uint32_t *taken) {
  BlockedSpace *space = &t->space;
  TileSide *side = &t->sides[which];
  const StridedStream *dense = &space->streams[which], *other = &space->streams[!which];
  int axis = 0;
  while (axis < space->rank &&
         (*taken >> axis & 1 || dense->strides[axis] != (int64_t)side->count * dense->bytes))
    axis++;
  int64_t room = kWantedSides[which] / side->count;
  side->is_full = axis == space->rank || room < 2;
  if (side->is_full) return;
  *taken |= 1U << axis;
  int block = (int)(space->block[axis] = MIN(space->extents[axis], room));
  for (int i = side->count; i < side->count * block; i++)
    side->offsets[i] = side->offsets[i - side->count] + other->strides[axis];
  side->count *= block;
  side->last_axis = axis;
  side->is_full = block < space->extents[axis];
}

static int64_t side_length(const Transpose *t, const Cursor *cursor, int which) {
  const TileSide *side = &t->sides[which];
  return side->count / t->space.block[side->last_axis] * cursor->extents[side->last_axis];
}

static void transpose_tiles(const void *context, int64_t first, int64_t end, char *scratch) {
  (void)scratch;
  const Transpose *t = context;
  const BlockedSpace *space = &t->space;
  const StridedStream *to = &space->streams[0], *from = &space->streams[1];
  Cursor cursor;
  cursor_seek(&cursor, space, first);
  for (int64_t tile = first; tile < end; tile++, cursor_advance(&cursor, space)) {
    t->backend->transpose_listed(&(ListedMove){
        to->data + cursor_offset(&cursor, space, to),
        from->data + cursor_offset(&cursor, space, from), t->sides[COLUMNS].offsets,
        t->sides[ROWS].offsets, side_length(t, &cursor, COLUMNS), side_length(t, &cursor, ROWS)});
  }
}

bool transpose_short_axes(const Kernels *kernels, const BlockedSpace *space, int64_t cost) {
  const StridedStream *from = &space->streams[1];
  if (space->rank < 3 || from->bytes != 4 || from->strides[0] == from->bytes) return false;
  Transpose t = {narrowest_backend(kernels), *space, {{.count = 1}, {.count = 1}}};
  t.space.block_rank = space->rank;
  for (int axis = 0; axis < space->rank; axis++) t.space.block[axis] = 1;
  TileSide *columns = &t.sides[COLUMNS], *rows = &t.sides[ROWS];
  uint32_t taken = 0;
  while (!columns->is_full || !rows->is_full)
    grow_side(&t, columns->is_full || (!rows->is_full && rows->count < columns->count), &taken);
  bool are_long = space->extents[0] >= LONG_AXIS && __builtin_popcount(taken) == 2;
  if (are_long || MIN(columns->count, rows->count) < SHORTEST_TILE_SIDE) return false;
  parallel_run_small(kernels,
                     &(KernelJob){transpose_tiles, &t, space_block_count(&t.space), cost, 0});
  return true;
}
