// Cuts a matmul into pieces of the output, and each piece into blocks that are packed and
// multiplied. Rows, columns and contracted positions may each span several axes, and are reached
// through tables of offsets, so a convolution needs no copy of its windows beyond the packed block.
#include "sim/kernels/kept.h"
#include "sim/kernels/parallel.h"
#include "sim/kernels/space.h"

enum { OUT, LEFT, RIGHT, OPERAND_COUNT };

enum {
  BLOCK_ROWS = 4 * TILE_ROWS,
  RIGHT_BLOCK_BYTES = 256 << 10,  // Half of a small second-level cache.
  NARROW_BLOCK_BYTES = 16 << 10,  // With few rows nothing is used twice, so it stays in the first.
  MAX_PIECE_ROWS = 1032,
  LEAST_KEPT_BYTES = 64 << 10,
  CACHE_LINE_BYTES = 64,
};

// Axes that count as one, the first of them innermost. Strides are in bytes.
typedef struct {
  int rank;
  int64_t size;
  int64_t extents[MAX_RANK];
  int64_t strides[MAX_RANK][OPERAND_COUNT];
} Axes;

typedef struct {
  const Backend *backend;
  char *data[OPERAND_COUNT];
  DType types[OPERAND_COUNT];
  uint64_t versions[OPERAND_COUNT];
  Product product;
  Rounding rounding;
  bool accumulate;
  // The columns are really batch elements, so the left operand differs for each as well.
  bool independent;
  bool leaves_unpacked;  // The right operand, where it is dense.
  Axes batch, rows, columns, depth;
  int block_rows, block_columns, block_depth;
  int64_t piece_rows, row_pieces, column_pieces;
  char *kept;  // If set, every block of the right operand, already packed.
} Matmul;

// The offsets of a run of positions, from those of its first. Runs at the same phase of the inner
// axes have the same offsets.
typedef struct {
  int64_t phase;
  int64_t count;
  int64_t start[OPERAND_COUNT];
  Offsets in[OPERAND_COUNT];
} Run;

typedef struct {
  Run rows, columns, depth;
} Runs;

// Adds an axis outside the others, or merges it with the outermost.
static void add_axis(Axes *axes, int64_t extent, const int64_t *strides) {
  bool merges = axes->rank > 0;
  for (int i = 0; i < OPERAND_COUNT && merges; i++) {
    merges = strides[i] == axes->strides[axes->rank - 1][i] * axes->extents[axes->rank - 1];
  }
  axes->size *= extent;
  if (merges) {
    axes->extents[axes->rank - 1] *= extent;
  } else {
    axes->extents[axes->rank] = extent;
    memcpy(axes->strides[axes->rank++], strides, sizeof axes->strides[0]);
  }
}

static void clear_axes(Axes *axes) {
  axes->rank = 0;
  axes->size = 1;
}

// Free axes may go in any order, so the space sorts them by the output's strides. Which operands
// move along an axis says what it is.
static void classify_axes(Matmul *m, const Walk *walk, int free_axes) {
  clear_axes(&m->batch), clear_axes(&m->rows), clear_axes(&m->columns), clear_axes(&m->depth);
  Space space;
  Walk free_walk = {free_axes, walk->extents, 1, 2, walk->views};
  int rank = space_create(&space, &free_walk, OUT, 0, 0) ? space.rank : 0;
  int64_t strides[OPERAND_COUNT];
  for (int axis = 0; axis < rank; axis++) {
    if (space.extents[axis] == 1) continue;
    for (int i = 0; i < OPERAND_COUNT; i++) strides[i] = space.streams[i].strides[axis];
    Axes *kind = !strides[RIGHT] ? &m->rows : !strides[LEFT] ? &m->columns : &m->batch;
    add_axis(kind, space.extents[axis], strides);
  }
  for (int axis = walk->rank - 1; axis >= free_axes; axis--) {
    if (walk->extents[axis] == 1) continue;
    for (int i = 0; i < OPERAND_COUNT; i++) {
      strides[i] = walk->views[i].strides[axis] * dtype_bytes(m->types[i]);
    }
    add_axis(&m->depth, walk->extents[axis], strides);
  }
}

#define SWAP(type, a, b) \
  do {                   \
    type swapped = (a);  \
    (a) = (b);           \
    (b) = swapped;       \
  } while (0)

static void swap_operands(Matmul *m) {
  SWAP(char *, m->data[LEFT], m->data[RIGHT]);
  SWAP(DType, m->types[LEFT], m->types[RIGHT]);
  SWAP(uint64_t, m->versions[LEFT], m->versions[RIGHT]);
  SWAP(Axes, m->rows, m->columns);
  Axes *all[] = {&m->batch, &m->rows, &m->columns, &m->depth};
  for (size_t i = 0; i < COUNT_OF(all); i++) {
    for (int axis = 0; axis < all[i]->rank; axis++) {
      SWAP(int64_t, all[i]->strides[axis][LEFT], all[i]->strides[axis][RIGHT]);
    }
  }
}

static bool is_dense(const Matmul *m, const Axes *axes, int operand) {
  return axes->rank && axes->extents[0] >= 8 &&
         axes->strides[0][operand] == dtype_bytes(m->types[operand]);
}

// Roughly the time to multiply with `columns` on the lanes. An output that does not lie that way is
// staged once for each block of the depth.
static double orientation_cost(const Matmul *m, const Axes *rows, const Axes *columns) {
  double depth = (double)MIN(m->depth.size, MAX_DEPTH);
  double staging = is_dense(m, columns, OUT) ? 0 : 24.0 * (double)columns->size;
  return (double)rows->size * ((double)round_up(columns->size, 16) * depth + staging);
}

// Decides what lies along the lanes of a vector: the columns, the rows or the batch.
static void orient(Matmul *m) {
  int64_t few = MIN(m->rows.size, m->columns.size), many = MAX(m->rows.size, m->columns.size);
  int larger = m->rows.size >= m->columns.size ? LEFT : RIGHT;
  m->independent = m->batch.size >= 8 && few <= 4 && (many < 8 || is_dense(m, &m->batch, larger));
  if (!m->independent) {
    if (orientation_cost(m, &m->columns, &m->rows) < orientation_cost(m, &m->rows, &m->columns)) {
      swap_operands(m);
    }
    return;
  }
  if (larger == RIGHT) swap_operands(m);
  SWAP(Axes, m->batch, m->columns);
}

// Divides `size` into equal blocks of at most `limit`, a multiple of `step`.
static int64_t even_block(int64_t size, int64_t limit, int step) {
  if (size <= limit) return size;
  return round_up(ceil_div(size, ceil_div(size, limit)), step);
}

static void choose_blocks(Matmul *m) {
  int bytes = product_bytes(m->product);
  int64_t depth = MAX_DEPTH, budget = RIGHT_BLOCK_BYTES;
  m->block_rows = (int)MIN(m->rows.size, m->independent ? 3 : BLOCK_ROWS);
  m->leaves_unpacked = !m->independent && m->rows.size <= MAX_UNPACKED_ROWS &&
                       m->product == PRODUCT_F32 && m->types[RIGHT] == DTYPE_F32 &&
                       m->rounding != ROUNDING_TWO_BF16 && is_dense(m, &m->columns, RIGHT);
  if (m->leaves_unpacked) {
    // Narrow strips down a large operand would defeat the processor's own prefetching.
    if (m->depth.size * m->columns.size * bytes > RIGHT_BLOCK_BYTES) depth = 32;
    budget = 4 * NARROW_BLOCK_BYTES;
  } else if (m->independent) {
    budget = NARROW_BLOCK_BYTES / 2;
    depth = 32;
  } else if (m->rows.size <= 2 * TILE_ROWS) {
    budget = NARROW_BLOCK_BYTES;
    if (is_dense(m, &m->columns, RIGHT)) {
      depth = MAX(8, MIN(depth, budget / bytes / round_up(m->columns.size, 16) / 8 * 8));
    }
  }
  m->block_depth = (int)even_block(m->depth.size, depth, 8);
  int64_t columns = MIN(MAX_RUN, budget / bytes / m->block_depth / 16 * 16);
  m->block_columns = (int)even_block(m->columns.size, MAX(columns, 16), 16);
}

// Each piece packs its own blocks, so the cuts go where that repeats least.
static void choose_pieces(Matmul *m, int threads) {
  m->piece_rows = even_block(m->rows.size, MAX_PIECE_ROWS, BLOCK_ROWS);
  m->row_pieces = ceil_div(m->rows.size, m->piece_rows);
  m->column_pieces = ceil_div(m->columns.size, m->block_columns);
  for (;;) {
    int64_t pieces = m->batch.size * m->row_pieces * m->column_pieces;
    if (pieces % threads == 0 || pieces >= 6 * threads) return;
    int64_t rows = round_up(ceil_div(m->rows.size, m->row_pieces + 1), TILE_ROWS);
    int64_t columns = round_up(ceil_div(m->columns.size, m->column_pieces + 1), 16);
    bool cuts_rows = rows < m->piece_rows, cuts_columns = columns < m->block_columns;
    if (cuts_rows && (!cuts_columns || m->piece_rows > m->block_columns)) {
      m->piece_rows = rows;
      m->row_pieces = ceil_div(m->rows.size, rows);
    } else if (cuts_columns) {
      m->block_columns = (int)columns;
      m->column_pieces = ceil_div(m->columns.size, columns);
    } else {
      return;
    }
  }
}

static int64_t offset_of(const Axes *axes, int operand, int64_t position) {
  int64_t offset = 0;
  for (int axis = 0; axis < axes->rank && position; axis++) {
    bool last = axis == axes->rank - 1;
    offset += (last ? position : position % axes->extents[axis]) * axes->strides[axis][operand];
    if (!last) position /= axes->extents[axis];
  }
  return offset;
}

static void list_offsets(Offsets *offsets, const Axes *axes, int operand, int bytes, int64_t first,
                         int count) {
  int64_t extent = axes->rank ? axes->extents[0] : 1, start = offset_of(axes, operand, first);
  int64_t stride = axes->rank ? axes->strides[0][operand] : 0;
  offsets->count = count;
  for (int done = 0, length; done < count; done += length) {
    length = (int)MIN(count - done, extent - (done ? 0 : first % extent));
    int64_t offset = done ? offset_of(axes, operand, first + done) - start : 0;
    for (int i = 0; i < length; i++, offset += stride) offsets->at[done + i] = offset;
  }
  for (int i = count - 1, adjacent = 0; i >= 0; i--) {
    adjacent = adjacent && offsets->at[i + 1] == offsets->at[i] + bytes ? adjacent + 1 : 1;
    offsets->adjacent[i] = (uint8_t)MIN(adjacent, UINT8_MAX);
  }
}

// Fills the run for every operand but `unused`.
static void load_run(const Matmul *m, Run *run, const Axes *axes, int unused, int64_t first,
                     int64_t count) {
  int64_t phase = 0;
  if (axes->rank > 1) {
    bool wraps = first % axes->extents[0] + count > axes->extents[0];
    phase = wraps ? first % (axes->size / axes->extents[axes->rank - 1]) : -1;
  }
  bool same = run->count == count && run->phase == phase;
  run->count = count;
  run->phase = phase;
  for (int i = 0; i < OPERAND_COUNT; i++) {
    if (i == unused) continue;
    run->start[i] = offset_of(axes, i, first);
    if (!same) list_offsets(&run->in[i], axes, i, dtype_bytes(m->types[i]), first, (int)count);
  }
}

// Part `part` of `parts` of the block that has these offsets from `base`.
static Upcoming upcoming_block(const char *base, const Offsets *a, const Offsets *b, DType type,
                               int64_t part, int64_t parts) {
  const Offsets *inner = a->adjacent[0] > b->adjacent[0] ? a : b, *outer = inner == a ? b : a;
  if (inner->adjacent[0] < 8) return (Upcoming){0};
  return (Upcoming){base,
                    outer,
                    inner,
                    (int)(part * outer->count / parts),
                    (int)((part + 1) * outer->count / parts),
                    MIN(inner->adjacent[0], CACHE_LINE_BYTES / dtype_bytes(type))};
}

static size_t right_bytes(const Matmul *m) {
  return (size_t)round_up(m->block_columns, 16) *
         (size_t)(m->block_depth * product_bytes(m->product));
}

static size_t left_bytes(const Matmul *m) {
  return (size_t)m->block_rows * (m->independent ? right_bytes(m) : PACKED_ROW_BYTES);
}

// `right` describes how the right block was packed.
static void pack_left(const Matmul *m, const Runs *runs, const Pack *right, const char *from,
                      char *to) {
  Pack pack = *right;
  pack.type = m->types[LEFT];
  pack.to = to;
  pack.lookahead = 0;
  pack.skips_dense = false;
  if (!m->independent) {
    pack.from = from;
    pack.lanes = &runs->depth.in[LEFT];
    pack.lines = &runs->rows.in[LEFT];
    pack.panel_stride = m->backend->panel_bytes;
    pack.line_stride = PACKED_ROW_BYTES;
    m->backend->pack(&pack);
    return;
  }
  pack.lanes = &runs->columns.in[LEFT];
  pack.lines = &runs->depth.in[LEFT];
  int64_t panels = ceil_div(pack.lanes->count * product_bytes(m->product), m->backend->panel_bytes);
  for (int row = 0; row < runs->rows.in[LEFT].count; row++, pack.to += panels * pack.panel_stride) {
    pack.from = from + runs->rows.in[LEFT].at[row];
    m->backend->pack(&pack);
  }
}

// The scratch memory of one thread.
typedef struct {
  Runs runs;
  char *left;
  char *right;
} Workspace;

// Multiplies those rows by the right block, which starts at depth `k`. Meanwhile it fetches the
// next left block, and if the rows are many the next right one, taking each to lie as the last did.
static void multiply_rows(const Matmul *m, Workspace *w, const Pack *right, char *const *data,
                          int64_t first, int64_t end, int64_t k) {
  Runs *runs = &w->runs;
  Multiply multiply;
  multiply.rows = &runs->rows.in[OUT];
  multiply.columns = &runs->columns.in[OUT];
  multiply.left = w->left;
  multiply.right = right->to;
  multiply.depth = (int)runs->depth.count;
  multiply.product = m->product;
  multiply.accumulate = m->accumulate || k > 0;
  multiply.unpacked = right->skips_dense ? right : NULL;
  const char *left = data[LEFT] + runs->depth.start[LEFT];
  int64_t next_k = k + m->block_depth;
  for (int64_t row = first, block = 0; row < end; row += m->block_rows, block++) {
    load_run(m, &runs->rows, &m->rows, RIGHT, row, MIN(m->block_rows, end - row));
    pack_left(m, runs, right, left + runs->rows.start[LEFT], w->left);
    multiply.out = data[OUT] + runs->rows.start[OUT];
    multiply.upcoming[0] = multiply.upcoming[1] = (Upcoming){0};
    if (!m->independent && row + m->block_rows < end) {
      multiply.upcoming[0] =
          upcoming_block(left + offset_of(&m->rows, LEFT, row + m->block_rows),
                         &runs->rows.in[LEFT], &runs->depth.in[LEFT], m->types[LEFT], 0, 1);
    }
    if (!m->independent && !m->kept && end - first > 2 * BLOCK_ROWS && next_k < m->depth.size) {
      multiply.upcoming[1] = upcoming_block(data[RIGHT] + offset_of(&m->depth, RIGHT, next_k),
                                            right->lines, right->lanes, m->types[RIGHT], block,
                                            ceil_div(end - first, m->block_rows));
    }
    (m->independent ? m->backend->multiply_lanes : m->backend->multiply)(&multiply);
  }
}

// A shallow block fetches the next one, and a deep one the same place a few lines or lanes on.
static int64_t right_lookahead(const Matmul *m, int64_t k) {
  if (!is_dense(m, &m->columns, RIGHT)) return 4 * CACHE_LINE_BYTES;
  int64_t ahead = MIN(k + MIN(m->block_depth, 16), m->depth.size - 1);
  return offset_of(&m->depth, RIGHT, ahead) - offset_of(&m->depth, RIGHT, k);
}

static int64_t depth_blocks(const Matmul *m) { return ceil_div(m->depth.size, m->block_depth); }

static char *kept_block(const Matmul *m, int64_t column, int64_t k) {
  int64_t block = column / m->block_columns * depth_blocks(m) + k / m->block_depth;
  return m->kept + (size_t)block * right_bytes(m);
}

static void load_columns(const Matmul *m, Runs *runs, int64_t column) {
  load_run(m, &runs->columns, &m->columns, m->independent ? -1 : LEFT, column,
           MIN(m->block_columns, m->columns.size - column));
}

// Says how to pack the block at depth `k` of the loaded columns, which start at `from`.
static Pack load_right_block(const Matmul *m, Runs *runs, const char *from, int64_t k, char *to) {
  load_run(m, &runs->depth, &m->depth, OUT, k, MIN(m->block_depth, m->depth.size - k));
  return (Pack){.to = to,
                .panel_stride = runs->depth.count * m->backend->panel_bytes,
                .line_stride = m->backend->panel_bytes,
                .from = from + runs->depth.start[RIGHT],
                .type = m->types[RIGHT],
                .product = m->product,
                .rounding = m->rounding,
                .lanes = &runs->columns.in[RIGHT],
                .lines = &runs->depth.in[RIGHT],
                .lookahead = right_lookahead(m, k),
                .skips_dense = m->leaves_unpacked};
}

static void multiply_piece(const Matmul *m, Workspace *w, int64_t piece) {
  int64_t column = piece % m->column_pieces * m->block_columns;
  int64_t row = piece / m->column_pieces % m->row_pieces * m->piece_rows;
  int64_t batch = piece / m->column_pieces / m->row_pieces;
  load_columns(m, &w->runs, column);
  char *data[OPERAND_COUNT];
  for (int i = 0; i < OPERAND_COUNT; i++) {
    data[i] = m->data[i] + offset_of(&m->batch, i, batch) + offset_of(&m->columns, i, column);
  }
  for (int64_t k = 0; k < m->depth.size; k += m->block_depth) {
    char *panels = m->kept ? kept_block(m, column, k) : w->right;
    Pack pack = load_right_block(m, &w->runs, data[RIGHT], k, panels);
    if (!m->kept) m->backend->pack(&pack);
    multiply_rows(m, w, &pack, data, row, MIN(row + m->piece_rows, m->rows.size), k);
  }
}

static void clear_runs(Runs *runs) {
  runs->rows.count = runs->columns.count = runs->depth.count = 0;
  runs->rows.phase = runs->columns.phase = runs->depth.phase = 0;
}

static void multiply_pieces(const void *context, int64_t first, int64_t end, char *scratch) {
  const Matmul *m = context;
  Workspace w;
  clear_runs(&w.runs);
  w.right = scratch_take(&scratch, right_bytes(m));
  w.left = scratch;
  for (int64_t piece = first; piece < end; piece++) multiply_piece(m, &w, piece);
}

static void pack_kept_blocks(const void *context, int64_t first, int64_t end, char *scratch) {
  (void)scratch;
  const Matmul *m = context;
  Runs runs;
  clear_runs(&runs);
  for (int64_t block = first; block < end; block++) {
    int64_t column = block % m->column_pieces * m->block_columns;
    int64_t k = block / m->column_pieces * m->block_depth;
    load_columns(m, &runs, column);
    Pack pack = load_right_block(m, &runs, m->data[RIGHT] + runs.columns.start[RIGHT], k,
                                 kept_block(m, column, k));
    m->backend->pack(&pack);
  }
}

static Packing describe_packing(const Matmul *m) {
  Packing packing = {.version = m->versions[RIGHT],
                     .data = m->data[RIGHT],
                     .formats = {m->types[RIGHT], m->product, m->rounding},
                     .blocks = {m->block_columns, m->block_depth}};
  for (int i = 0; i < 2; i++) {
    const Axes *axes = i ? &m->depth : &m->columns;
    for (int axis = 0; axis < axes->rank; axis++) {
      packing.extents[i][axis] = axes->extents[axis];
      packing.strides[i][axis] = axes->strides[axis][RIGHT];
    }
  }
  return packing;
}

// With few rows, reading wide panels takes longer than packing narrow elements.
static void keep_right_operand(const Kernels *kernels, KeptOperands *kept, Matmul *m) {
  if (!m->versions[RIGHT] || m->batch.size > 1 || m->independent || m->rows.size <= 2 * TILE_ROWS) {
    return;
  }
  int64_t blocks = m->column_pieces * depth_blocks(m), bytes;
  if (__builtin_mul_overflow(blocks, right_bytes(m), &bytes) || bytes < LEAST_KEPT_BYTES) return;
  Packing packing = describe_packing(m);
  bool is_new;
  m->kept = kept_find(kept, &packing, bytes, &is_new);
  if (m->kept && is_new) parallel_run_small(kernels, &(Job){pack_kept_blocks, m, blocks, bytes, 0});
}

static Product choose_product(const DType *types) {
  bool wide = dtype_bits(types[OUT]) == 64;
  if (dtype_is_float(types[OUT])) return wide ? PRODUCT_F64 : PRODUCT_F32;
  for (int i = LEFT; i <= RIGHT; i++) {
    if (wide || dtype_is_float(types[i]) || dtype_bits(types[i]) > 8) {
      return wide ? PRODUCT_64 : PRODUCT_32;
    }
  }
  return PRODUCT_BYTES;
}

static void clear_output(const Kernels *kernels, const Walk *walk, int free_axes) {
  uint64_t zero = 0;
  View views[] = {walk->views[OUT], {&zero, walk->views[OUT].type, (int64_t[MAX_RANK]){0}, 0}};
  kernels_copy(kernels, &(Walk){free_axes, walk->extents, 1, 1, views});
}

Error *kernels_matmul(const Kernels *kernels, const Walk *walk, const MatmulForm *form,
                      const Reuse *reuse) {
  int free_axes = form->batch_axes + form->row_axes + form->column_axes;
  if (walk_is_empty(walk)) {
    if (!form->accumulate) clear_output(kernels, walk, free_axes);
    return NULL;
  }
  Matmul m;
  m.backend = kernels->backend;
  m.accumulate = form->accumulate;
  for (int i = 0; i < OPERAND_COUNT; i++) {
    m.data[i] = walk->views[i].data;
    m.types[i] = walk->views[i].type;
    m.versions[i] = reuse && i != OUT ? reuse->versions[i - LEFT] : 0;
  }
  m.product = choose_product(m.types);
  m.rounding = ROUNDING_NONE;
  if (kernels->tpu_numerics && m.product == PRODUCT_F32 && form->passes <= 3) {
    m.rounding = form->passes == 1 ? ROUNDING_BF16 : ROUNDING_TWO_BF16;
  }
  classify_axes(&m, walk, free_axes);
  orient(&m);
  choose_blocks(&m);
  // Packing an element costs about as much as eight more rows would.
  double work = (double)m.batch.size * (double)(m.rows.size + 8) * (double)(m.columns.size + 8) *
                (double)m.depth.size * (m.independent ? 4 : 0.5);
  int64_t cost = (int64_t)MIN(work, 0x1p60);
  choose_pieces(&m, parallel_threads(kernels, cost));
  m.kept = NULL;
  if (reuse) keep_right_operand(kernels, reuse->kept, &m);
  return parallel_run(
      kernels, &(Job){multiply_pieces, &m, m.batch.size * m.row_pieces * m.column_pieces, cost,
                      scratch_size(right_bytes(&m)) + left_bytes(&m)});
}
