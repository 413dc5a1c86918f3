// An entry has a digit of its key above its position. Keys are sorted a digit at a time, from the
// least significant. A comparison without keys is run on many merges at once, one in each lane.
#include "sim/kernels/order.h"

enum { LANES = 256, RADIX_BITS = 8, MIN_RADIX_LENGTH = 48, FEWEST_CANDIDATES = 16 };

// A long row repays more buckets with one pass fewer.
enum { WIDE_RADIX_BITS = 11, MIN_WIDE_RADIX_LENGTH = 4096 };

typedef struct {
  const Rows *rows;
  Evaluator evaluator;
  uint64_t *entries;
  uint64_t *spare;
  int64_t elements;
} Orderer;

static void swap_buffers(Orderer *o) {
  uint64_t *entries = o->entries;
  o->entries = o->spare;
  o->spare = entries;
}

// Counts the entries that belong before each, which has no branch to mispredict.
static void rank_short_row(uint64_t *row, uint64_t *spare, int length) {
  int32_t digits[MIN_RADIX_LENGTH];
  for (int i = 0; i < length; i++) digits[i] = (int32_t)(row[i] >> 32 ^ 0x80000000U);
  for (int i = 0; i < length; i++) {
    int rank = 0;
    for (int j = 0; j < i; j++) rank += digits[j] <= digits[i];
    for (int j = i + 1; j < length; j++) rank += digits[j] < digits[i];
    spare[rank] = row[i];
  }
  memcpy(row, spare, (size_t)length * sizeof *row);
}

static inline void radix_sort_row(uint64_t *row, uint64_t *spare, int64_t length, int bits) {
  int passes = (int)ceil_div(32, bits);
  uint32_t radix = 1U << bits, counts[3 << WIDE_RADIX_BITS];
  memset(counts, 0, (size_t)passes * radix * sizeof *counts);
  for (int64_t i = 0; i < length; i++) {
    uint32_t digit = (uint32_t)(row[i] >> 32);
    _Pragma("GCC unroll 4") for (int pass = 0; pass < passes; pass++)
        counts[(uint32_t)pass * radix + (digit >> pass * bits & (radix - 1))]++;
  }
  uint64_t *from = row, *to = spare;
  for (int pass = 0; pass < passes; pass++) {
    int shift = 32 + pass * bits;
    uint32_t *starts = counts + (uint32_t)pass * radix;
    if (starts[from[0] >> shift & (radix - 1)] == length) continue;
    for (uint32_t bucket = 0, total = 0; bucket < radix; bucket++) {
      total += starts[bucket];
      starts[bucket] = total - starts[bucket];
    }
    for (int64_t i = 0; i < length; i++) {
      uint64_t entry = from[i];
      to[starts[entry >> shift & (radix - 1)]++] = entry;
    }
    uint64_t *sorted = to;
    to = from;
    from = sorted;
  }
  if (from != row) memcpy(row, from, (size_t)length * sizeof *row);
}

static void sort_row(uint64_t *row, uint64_t *spare, int64_t length) {
  if (length < MIN_RADIX_LENGTH) {
    rank_short_row(row, spare, (int)length);
  } else if (length < MIN_WIDE_RADIX_LENGTH) {
    radix_sort_row(row, spare, length, RADIX_BITS);
  } else {
    radix_sort_row(row, spare, length, WIDE_RADIX_BITS);
  }
}

// Computes one digit of every element, in the first half of the spare entries.
static const uint32_t *compute_digits(Orderer *o, int digit) {
  Evaluator *keys = &o->evaluator;
  uint32_t *digits = (uint32_t *)o->spare;
  for (int64_t first = 0; first < o->elements; first += LANES) {
    int count = (int)MIN(LANES, o->elements - first);
    for (int i = 0; i < o->rows->operand_count; i++) {
      keys->registers[i].data = o->rows->operands[i] + first * keys->micro->operands[i].bytes;
    }
    evaluator_run(keys, count);
    memcpy(digits + first, keys->outputs[digit].data, (size_t)count * sizeof *digits);
  }
  return digits;
}

static void order_by_keys(Orderer *o) {
  int64_t length = o->rows->length;
  for (int digit = o->evaluator.micro->output_count - 1; digit >= 0; digit--) {
    const uint32_t *digits = compute_digits(o, digit);
    for (int64_t i = 0; i < o->elements; i++) {
      int64_t position = order_position(o->entries[i]);
      o->entries[i] = (uint64_t)digits[position] << 32 | (uint64_t)position;
    }
    for (uint64_t *row = o->entries; row < o->entries + o->elements; row += length)
      sort_row(row, o->spare, length);
  }
}

static int64_t most_candidates(const Rows *rows) { return MAX(2 * rows->kept, FEWEST_CANDIDATES); }

// For keys of one digit. A row collects candidates, and whenever it has many it keeps the first. A
// later element must then come before the last of those.
static void select_by_keys(Orderer *o) {
  const uint32_t *digits = compute_digits(o, 0);
  uint64_t *spare = o->spare + ceil_div(o->elements, 2);
  int64_t length = o->rows->length, most = most_candidates(o->rows);
  for (int64_t start = 0; start < o->elements; start += length) {
    uint64_t *row = o->entries + start, limit = UINT64_MAX;
    int64_t count = 0;
    for (int64_t i = start; i < start + length; i++) {
      if (digits[i] >= limit) continue;
      row[count++] = (uint64_t)digits[i] << 32 | (uint64_t)i;
      if (count < most) continue;
      sort_row(row, spare, count);
      count = o->rows->kept;
      limit = row[count - 1] >> 32;
    }
    sort_row(row, spare, count);
  }
}

// Two adjacent sorted runs, and how far their merge has come.
typedef struct {
  int64_t left, middle, right, end, out;
} Merge;

// Drops the merges of which one run is used up, after moving the rest of the other.
static int drop_finished(Orderer *o, Merge *merges, int count) {
  int live = 0;
  for (Merge *m = merges; m < merges + count; m++) {
    if (m->left < m->middle && m->right < m->end) {
      merges[live++] = *m;
      continue;
    }
    int64_t rest = m->left < m->middle ? m->left : m->right;
    memcpy(o->spare + m->out, o->entries + rest, (size_t)(m->end - m->out) * sizeof *o->spare);
  }
  return live;
}

static void run_merges(Orderer *o, Merge *merges, int count) {
  Evaluator *less = &o->evaluator;
  while ((count = drop_finished(o, merges, count))) {
    for (int input = 0; input < less->micro->input_count; input++) {
      int bytes = less->micro->operands[input].bytes;
      for (int lane = 0; lane < count; lane++) {
        uint64_t entry = o->entries[input % 2 ? merges[lane].left : merges[lane].right];
        copy_element(less->registers[input].data + lane * bytes,
                     o->rows->operands[input / 2] + order_position(entry) * bytes, bytes);
      }
    }
    evaluator_run(less, count);
    for (int lane = 0; lane < count; lane++) {
      Merge *m = &merges[lane];
      bool right_first = less->outputs[0].data[lane];
      o->spare[m->out++] = o->entries[right_first ? m->right : m->left];
      m->right += right_first;
      m->left += !right_first;
    }
  }
}

static void order_by_merging(const Kernels *kernels, Orderer *o) {
  int64_t length = o->rows->length;
  Merge merges[LANES];
  for (int64_t width = 1; width < length && !kernels_are_cancelled(kernels);
       width *= 2, swap_buffers(o)) {
    int count = 0;
    for (int64_t row = 0; row < o->elements; row += length) {
      for (int64_t start = row; start < row + length; start += 2 * width) {
        int64_t middle = MIN(start + width, row + length), end = MIN(middle + width, row + length);
        merges[count++] = (Merge){start, middle, middle, end, start};
        if (count < LANES) continue;
        run_merges(o, merges, count);
        count = 0;
      }
    }
    run_merges(o, merges, count);
  }
}

static const Micro *program_to_run(const Micro *less) {
  return less->sort_keys ? less->sort_keys : less;
}

size_t order_scratch_bytes(const Micro *less, int64_t elements) {
  return 2 * scratch_size((size_t)elements * sizeof(uint64_t)) +
         evaluator_bytes(program_to_run(less), LANES);
}

const uint64_t *order_rows(const Kernels *kernels, const Micro *less, const Rows *rows,
                           char *scratch) {
  Orderer o = {.rows = rows, .elements = rows->count * rows->length};
  o.entries = scratch_take(&scratch, (size_t)o.elements * sizeof(uint64_t));
  o.spare = scratch_take(&scratch, (size_t)o.elements * sizeof(uint64_t));
  evaluator_start(&o.evaluator, kernels, program_to_run(less), LANES, &scratch);
  if (less->sort_keys && less->sort_keys->output_count == 1 &&
      2 * most_candidates(rows) <= rows->length) {
    select_by_keys(&o);
    return o.entries;
  }
  for (int64_t i = 0; i < o.elements; i++) o.entries[i] = (uint64_t)i;
  if (less->sort_keys) {
    order_by_keys(&o);
  } else {
    order_by_merging(kernels, &o);
  }
  return o.entries;
}
