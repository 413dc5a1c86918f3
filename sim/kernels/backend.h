// sim/kernels/backend.h: the inner loops, which simd/backend.h supplies for each kind of processor.
// All strides and offsets here are in bytes.
#pragma once
#include "sim/kernels/lanes.h"

// A copy of `rows` by `columns` elements. Strides are the column's, then the row's.
typedef struct {
  char *to;
  const char *from;
  int64_t to_strides[2];
  int64_t from_strides[2];
  int64_t columns;
  int64_t rows;
  int bytes;
} Move;

enum { LISTED_COLUMNS = 64, LISTED_ROWS = 128 };  // The most that a ListedMove has.

// A copy of 32-bit elements, from from[from_columns[column] + 4 * row] to to[to_rows[row] + 4 *
// column].
typedef struct {
  char *to;
  const char *from;
  const int64_t *from_columns;
  const int64_t *to_rows;
  int64_t columns;
  int64_t rows;
} ListedMove;

// What a matmul multiplies in. Products of bytes are summed as floats, which is exact for
// MAX_DEPTH of them, and then added to an integer output. The last three are for dot-product
// back ends.
typedef enum {
  PRODUCT_F32,
  PRODUCT_F64,
  PRODUCT_32,
  PRODUCT_64,
  PRODUCT_BYTES,
  PRODUCT_BF16_PAIRS,
  PRODUCT_BYTE_PAIRS,
  PRODUCT_BYTE_QUADS
} Product;
typedef enum { ROUNDING_NONE, ROUNDING_BF16, ROUNDING_TWO_BF16 } Rounding;

enum {
  MAX_UNPACKED_ROWS = 4,  // With so few rows, an f32 right operand need not be packed.
  MAX_DEPTH = 256,
  MAX_RUN = 512,
  // Between packed rows of the left operand. Not a power of two, to spread them over the cache.
  PACKED_ROW_BYTES = 8 * MAX_DEPTH + 64,
};

// Where each of a run of rows, columns or contracted positions lies in one operand.
typedef struct {
  int count;
  int64_t at[MAX_RUN];
  // How many elements, from this one on, lie next to each other; at most 255.
  uint8_t adjacent[MAX_RUN];
} Offsets;

// Converts elements from[lanes[i] + lines[j]] to the product's type. Lanes go side by side in
// panels two vectors wide. The last panel is filled up with values that mean nothing.
typedef struct {
  char *to;
  int64_t panel_stride;
  int64_t line_stride;
  const char *from;
  DType type;
  Product product;
  Rounding rounding;
  const Offsets *lanes;
  const Offsets *lines;
  int64_t lookahead;  // From an element to one that is worth fetching now.
  bool skips_dense;   // Leaves out the panels whose lanes are all adjacent.
  bool is_left;       // Its lanes are the depth, and its lines are rows.
} Pack;

// Part of an operand that will be packed soon, and is fetched between tiles: the cache lines
// base[outer[i] + inner[j]], for i from `first` up to `end`, and every `step`th j.
typedef struct {
  const char *base;
  const Offsets *outer;
  const Offsets *inner;
  int first;
  int end;
  int step;
} Upcoming;

// out[rows[i] + columns[j]] += the sum over k of left[i][k] * right[k][j]. The left operand is
// packed in rows, and the right in panels of `depth` lines.
typedef struct {
  char *out;
  const Offsets *rows;
  const Offsets *columns;
  const char *left;
  const char *right;
  int depth;      // In packed lanes. See product_group.
  int sum_depth;  // This many products are summed from zero, and then added to the output.
  Product product;
  bool accumulate;
  // Keeps a panel of the right operand in the first cache, and not a strip of the left. Then
  // nothing is upcoming or unpacked.
  bool by_panels;
  // The right operand is bf16. Each word has a lane of the panel's first vector in its low half,
  // and one of the second in its high half.
  bool is_halved;
  Upcoming upcoming[2];
  const Pack *unpacked;  // If set, the right operand's dense panels are read where they lie.
} Multiply;

// A matrix of f32.
typedef struct {
  char *data;
  int64_t row_stride;
  int64_t column_stride;
} SmallMatrix;

// A product with no side above GROUP, which is not worth planning or packing.
typedef struct {
  SmallMatrix out, left, right;
  int rows, columns, depth;
  Rounding rounding;
  bool accumulate;
} SmallProduct;

struct Backend {
  const char *name;
  int panel_bytes;
  int tile_rows;              // Divides 12.
  int right_block_bytes;      // Half of the second-level cache of a processor that runs it.
  bool multiplies_by_panels;  // Whether a deep panel fits the first cache. See Multiply.by_panels.
  Product byte_product;       // Of a dot-product back end.
  // If set, the back end for copies, and for work too small or narrow to gain from this one.
  const Backend *narrower;
  LaneFunction *lanes[LANE_COUNT];
  // Makes calls of one lane each.
  void (*call_scalars)(const LaneCall *calls, const LaneCall *end);
  void (*move)(const Move *move);
  void (*transpose_listed)(const ListedMove *move);
  // Fills a group of lanes with each of `count` elements. See spread_bytes.
  void (*spread)(char *groups, const char *from, int64_t stride, int count, int bytes);
  // Folds each dense row of 32-bit lanes with a Micro's sole_op. Rows have at least GROUP lanes.
  void (*fold_rows)(LaneCode code, char *out, const char *lanes, int rows, int columns);
  void (*pack)(const Pack *pack);
  void (*multiply)(const Multiply *multiply);
  // The same for independent lanes: out[rows[i] + columns[j]] += left[i][k][j] * right[k][j]. The
  // right operand is packed as before, and so is each row of the left, one after another.
  void (*multiply_lanes)(const Multiply *multiply);
  void (*multiply_small)(const SmallProduct *product);
  // Keeps only the high half of each float in that many packed lines. See Multiply.is_halved.
  void (*halve)(char *to, const char *from, int64_t lines);
};

extern const Backend portable_backend;
extern const Backend avx2_backend;
extern const Backend avx512_backend;
extern const Backend neon_backend;
extern const Backend avx2_dot_backend;
extern const Backend avx512_dot_backend;
extern const Backend neon_dot_backend;

static inline const Backend *narrowest_backend(const Kernels *kernels) {
  return kernels->backend->narrower ? kernels->backend->narrower : kernels->backend;
}

// From one group that `spread` fills to the next.
static inline int spread_bytes(int element_bytes) {
  return element_bytes == 8 ? 8 * GROUP : 4 * GROUP;
}

// How many positions along the depth share a packed lane.
static inline int product_group(Product product) {
  return product == PRODUCT_BYTE_QUADS ? 4 : product >= PRODUCT_BF16_PAIRS ? 2 : 1;
}

static inline int product_bytes(Product product) {
  return product == PRODUCT_F64 || product == PRODUCT_64 ? 8 : 4;
}
