// sim/kernels/simd/move.h: strided copies in two dimensions. A hand-written program may make the
// two sides overlap, which leaves the values unspecified but must stay defined in C: hence memmove.
#pragma once
#include "base/util.h"
#include "sim/kernels/backend.h"
#include "sim/kernels/simd/vector.h"

// The last vector overlaps the one before, so there is no loop for the rest.
INLINE void copy_row(char *to, const char *from, int64_t bytes) {
  if (bytes > 1024) {
    memmove(to, from, (size_t)bytes);
    return;
  }
  int64_t last = bytes - VECTOR_BYTES;
  for (int64_t at = 0; at < last; at += VECTOR_BYTES) store(to + at, load(from + at));
  store(to + last, load(from + last));
}

INLINE U32s load_repeated(const char *element, int size) {
  uint64_t bits = 0;
  memcpy(&bits, element, (size_t)size);
  UNROLLED for (int shift = 8 * size; shift < 32; shift *= 2) bits |= bits << shift;
  return size == 8 ? (U32s)((U64s){0} + bits) : splat_bits((uint32_t)bits);
}

INLINE void fill_row(char *to, const char *element, int64_t bytes, int size) {
  U32s pattern = load_repeated(element, size);
  int64_t last = bytes - VECTOR_BYTES;
  for (int64_t at = 0; at < last; at += VECTOR_BYTES) store(to + at, pattern);
  store(to + last, pattern);
}

INLINE Move with_axes_swapped(Move m) {
  return (Move){m.to,
                m.from,
                {m.to_strides[1], m.to_strides[0]},
                {m.from_strides[1], m.from_strides[0]},
                m.rows,
                m.columns,
                m.bytes};
}

INLINE void move_elements(Move m, int size) {
  if (m.columns < 8 && m.rows > m.columns) m = with_axes_swapped(m);
  for (int64_t j = 0; j < m.rows; j++) {
    char *to = m.to + j * m.to_strides[1];
    const char *from = m.from + j * m.from_strides[1];
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < m.columns; i++) {
      memmove(to + i * m.to_strides[0], from + i * m.from_strides[0], (size_t)size);
    }
  }
}

INLINE void store_lanes(char *to, U32s lanes, int size) {
  U16s halves = narrow_16(lanes);
  U8s bytes = narrow_8(lanes);
  if (size == 4) store(to, lanes);
  if (size == 2) memcpy(to, &halves, sizeof halves);
  if (size == 1) memcpy(to, &bytes, sizeof bytes);
}

// Reads every other 32-bit element, as for one part of complex numbers. The second load starts an
// element early, so that it never reads past the last element.
INLINE U32s load_alternate(const char *from) {
  U32s low = load(from), high = load(from + VECTOR_BYTES - 4);
#ifdef BACKEND_AVX2
  return (U32s)_mm256_permute4x64_pd((F64s)_mm256_shuffle_ps((F32s)low, (F32s)high, 0xd8), 0xd8);
#else
  U32s lanes = {0};
  UNROLLED for (int k = 0; k < WIDTH; k++) lanes[k] =
      2 * k < WIDTH ? low[2 * k] : high[2 * k + 1 - WIDTH];
  return lanes;
#endif
}

INLINE void move_square(const Move *m, int64_t row, int64_t column, int size, bool alternates) {
  U32s square[WIDTH];
  const char *from = m->from + column * m->from_strides[0] + row * m->from_strides[1];
  UNROLLED for (int k = 0; k < WIDTH; k++, from += m->from_strides[0]) {
    square[k] = alternates ? load_alternate(from) : load_lanes(from, size);
    __builtin_prefetch(from + 2 * WIDTH * m->from_strides[0]);
  }
  transpose(square);
  char *to = m->to + row * m->to_strides[1] + column * size;
  UNROLLED for (int k = 0; k < WIDTH; k++, to += m->to_strides[1]) store_lanes(to, square[k], size);
}

// The destination is dense along columns and the source along rows. Edge squares overlap.
INLINE void move_transposed(Move m, int size, bool alternates) {
  for (int64_t i = 0; i < m.columns; i += 2 * WIDTH) {
    for (int64_t j = 0; j < m.rows; j += WIDTH) {
      // Two squares fill whole cache lines of the destination.
      for (int64_t column = i; column < MIN(i + 2 * WIDTH, m.columns); column += WIDTH) {
        move_square(&m, MIN(j, m.rows - WIDTH), MIN(column, m.columns - WIDTH), size, alternates);
      }
    }
  }
}

INLINE void move_alternate(Move m) {
  for (int64_t j = 0; j < m.rows; j++) {
    char *to = m.to + j * m.to_strides[1];
    const char *from = m.from + j * m.from_strides[1];
    int64_t last = m.columns - WIDTH;
    for (int64_t i = 0; i < last; i += WIDTH) store(to + 4 * i, load_alternate(from + 8 * i));
    store(to + 4 * last, load_alternate(from + 8 * last));
  }
}

// Writes every other 32-bit element. Constant strides make the loop twice as fast.
INLINE void move_to_alternate(Move m) {
  for (int64_t j = 0; j < m.rows; j++) {
    char *to = m.to + j * m.to_strides[1];
    const char *from = m.from + j * m.from_strides[1];
    _Pragma("GCC unroll 8") for (int64_t i = 0; i < m.columns; i++)
        memmove(to + 8 * i, from + 4 * i, 4);
  }
}

INLINE void move_reversed(Move m) {
  for (int64_t j = 0; j < m.rows; j++) {
    for (int64_t i = 0; i < m.columns; i += WIDTH) {
      int64_t column = MIN(i, m.columns - WIDTH);
      U32s forward = load(m.from + j * m.from_strides[1] - 4 * (column + WIDTH - 1)), lanes = {0};
      UNROLLED for (int k = 0; k < WIDTH; k++) lanes[k] = forward[WIDTH - 1 - k];
      store(m.to + j * m.to_strides[1] + 4 * column, lanes);
    }
  }
}

INLINE void move_sized(Move m, int size) {
  if (m.to_strides[0] != size && m.to_strides[1] == size && m.rows >= WIDTH)
    m = with_axes_swapped(m);
  int64_t bytes = m.columns * size;
  bool dense_rows = m.to_strides[0] == size && bytes >= VECTOR_BYTES;
  if (dense_rows && m.from_strides[0] == size) {
    for (int64_t j = 0; j < m.rows; j++) {
      copy_row(m.to + j * m.to_strides[1], m.from + j * m.from_strides[1], bytes);
    }
  } else if (dense_rows && m.from_strides[0] == 0 && size <= 8) {
    for (int64_t j = 0; j < m.rows; j++) {
      fill_row(m.to + j * m.to_strides[1], m.from + j * m.from_strides[1], bytes, size);
    }
  } else if (dense_rows && size == 4 && m.from_strides[0] == 8) {
    move_alternate(m);
  } else if (size == 4 && m.to_strides[0] == 8 && m.from_strides[0] == 4 && m.columns >= WIDTH) {
    move_to_alternate(m);
  } else if (dense_rows && size == 4 && m.from_strides[0] == -4) {
    move_reversed(m);
  } else if (size <= 4 && m.to_strides[0] == size && m.from_strides[1] == size &&
             MIN(m.rows, m.columns) >= WIDTH) {
    move_transposed(m, size, false);
  } else if (dense_rows && size == 4 && m.from_strides[1] == 8 && m.rows >= WIDTH) {
    move_transposed(m, size, true);
  } else {
    move_elements(m, size);
  }
}

static inline void move(const Move *m) {
  switch (m->bytes) {
    case 1: move_sized(*m, 1); break;
    case 2: move_sized(*m, 2); break;
    case 4: move_sized(*m, 4); break;
    case 8: move_sized(*m, 8); break;
    default: move_sized(*m, 16); break;
  }
}

// The padding keeps a square's rows in different sets of the cache.
typedef uint32_t TurnedRow[LISTED_COLUMNS + 16];

// Turns the strip of WIDTH columns that starts at `column`, and fetches the next.
INLINE void turn_strip(const ListedMove *m, int64_t column, TurnedRow *turned) {
  const int64_t *strip = m->from_columns + column;
  const int64_t *next = m->from_columns + MIN(column + WIDTH, m->columns - WIDTH);
  for (int64_t j = 0; j < m->rows; j += WIDTH) {
    int64_t row = MIN(j, m->rows - WIDTH);
    U32s square[WIDTH];
    UNROLLED for (int k = 0; k < WIDTH; k++) {
      square[k] = load(m->from + strip[k] + 4 * row);
      __builtin_prefetch(m->from + next[k] + 4 * row, 0, 2);
    }
    transpose(square);
    UNROLLED for (int k = 0; k < WIDTH; k++) store((char *)&turned[row + k][column], square[k]);
  }
}

// Goes through a buffer, so that both the source and the destination are visited in long runs.
static inline void transpose_listed(const ListedMove *listed) {
  const ListedMove m = *listed;
  if (MIN(m.rows, m.columns) < WIDTH) {
    for (int64_t j = 0; j < m.rows; j++) {
      for (int64_t i = 0; i < m.columns; i++)
        memmove(m.to + m.to_rows[j] + 4 * i, m.from + m.from_columns[i] + 4 * j, 4);
    }
    return;
  }
  enum { ROWS_AHEAD = 4 };
  _Alignas(64) TurnedRow turned[LISTED_ROWS];
  for (int64_t i = 0; i < m.columns; i += WIDTH) turn_strip(&m, MIN(i, m.columns - WIDTH), turned);
  for (int64_t j = 0; j < m.rows; j++) {
    const char *ahead = m.to + m.to_rows[MIN(j + ROWS_AHEAD, m.rows - 1)];
    for (int64_t at = 0; at < 4 * m.columns; at += 64) __builtin_prefetch(ahead + at);
    copy_row(m.to + m.to_rows[j], (const char *)turned[j], 4 * m.columns);
  }
}

INLINE void spread_sized(char *groups, const char *from, int64_t stride, int count, int size) {
  for (int i = 0; i < count; i++, from += stride, groups += spread_bytes(size)) {
    U32s pattern = load_repeated(from, size);
    UNROLLED for (int at = 0; at < GROUP * size; at += VECTOR_BYTES) store(groups + at, pattern);
  }
}

static inline void spread(char *groups, const char *from, int64_t stride, int count, int bytes) {
  if (bytes == 4) {
    spread_sized(groups, from, stride, count, 4);
  } else if (bytes == 8) {
    spread_sized(groups, from, stride, count, 8);
  } else if (bytes == 2) {
    spread_sized(groups, from, stride, count, 2);
  } else {
    spread_sized(groups, from, stride, count, 1);
  }
}
