// Copies a batch of rows side by side, finds the order of each, and writes them out in that order.
#include "sim/kernels/order.h"

enum { BATCH_ELEMENTS = 4096 };

typedef struct {
  const Kernels *kernels;
  const IterationSpace *iteration;
  const Micro *less;
  int axis;
  int64_t length;
  int64_t kept;
  int64_t batch_rows;
  BlockedSpace rows;  // The other axes.
} Sort;

static int64_t row_offset(const BlockedSpace *rows, const StridedStream *stream, int64_t row) {
  int64_t offset = 0;
  for (int axis = 0; row; axis++) {
    offset += row % rows->extents[axis] * stream->strides[axis];
    row /= rows->extents[axis];
  }
  return offset;
}

static size_t operand_bytes(const Sort *sort, int operand) {
  return scratch_size((size_t)(sort->batch_rows * sort->length + GROUP) *
                      (size_t)sort->rows.streams[operand].bytes);
}

static void read_rows(const Sort *sort, const Rows *rows, int64_t first_row) {
  for (int i = 0; i < rows->operand_count; i++) {
    const StridedStream *in = &sort->rows.streams[rows->operand_count + i];
    int64_t stride =
        sort->iteration->views[rows->operand_count + i].strides[sort->axis] * in->bytes;
    for (int64_t row = 0; row < rows->count; row++) {
      block_read(sort->kernels->backend, 2, (int64_t[]){sort->length, 1}, in->bytes,
                 rows->operands[i] + row * sort->length * in->bytes,
                 in->data + row_offset(&sort->rows, in, first_row + row), (int64_t[]){stride, 0});
    }
  }
}

static inline void write_row(char *to, int64_t stride, const char *from, const uint64_t *order,
                             int64_t length, int bytes) {
  for (int64_t j = 0; j < length; j++)
    copy_element(to + j * stride, from + order_position(order[j]) * bytes, bytes);
}

static void write_rows(const Sort *sort, const Rows *rows, int64_t first_row,
                       const uint64_t *order) {
  for (int i = 0; i < rows->operand_count; i++) {
    const StridedStream *out = &sort->rows.streams[i];
    const char *from = rows->operands[i];
    int bytes = out->bytes;
    int64_t length = sort->length, kept = sort->kept;
    int64_t stride = sort->iteration->views[i].strides[sort->axis] * bytes;
    for (int64_t row = 0; row < rows->count; row++) {
      char *to = out->data + row_offset(&sort->rows, out, first_row + row);
      if (bytes == 4) {
        write_row(to, stride, from, order + row * length, kept, 4);
      } else {
        write_row(to, stride, from, order + row * length, kept, bytes);
      }
      if (kept == length) continue;
      sort->kernels->backend->move(&(Move){to + kept * stride,
                                           (char *)&(uint64_t){0},
                                           {stride, 0},
                                           {0, 0},
                                           length - kept,
                                           1,
                                           bytes});
    }
  }
}

static void sort_batches(const void *context, int64_t first, int64_t end, char *scratch) {
  const Sort *sort = context;
  Rows rows = {
      .length = sort->length, .kept = sort->kept, .operand_count = sort->iteration->output_count};
  rows.operands = scratch_take(&scratch, (size_t)rows.operand_count * sizeof(char *));
  for (int i = 0; i < rows.operand_count; i++) {
    rows.operands[i] = scratch_take(&scratch, operand_bytes(sort, i));
  }
  for (int64_t batch = first; batch < end; batch++) {
    int64_t first_row = batch * sort->batch_rows;
    rows.count = MIN(sort->batch_rows, sort->rows.elements - first_row);
    read_rows(sort, &rows, first_row);
    write_rows(sort, &rows, first_row, order_rows(sort->kernels, sort->less, &rows, scratch));
  }
}

Error *kernels_sort(const Kernels *kernels, const IterationSpace *iteration, const Micro *less,
                    int axis, int64_t kept) {
  if (iteration_is_empty(iteration) || !iteration->output_count) return NULL;
  Sort sort = {.kernels = kernels,
               .iteration = iteration,
               .less = less,
               .axis = axis,
               .length = iteration->extents[axis],
               .kept = MIN(kept, iteration->extents[axis])};
  if (sort.length > UINT32_MAX)
    return FAIL(ERR_UNIMPLEMENTED, "cannot sort over 2^32 elements in a row");
  if (!space_create(&sort.rows, iteration, 0, 0, 1U << axis)) return error_out_of_memory();
  sort.batch_rows = MIN(MAX(BATCH_ELEMENTS / sort.length, 1), sort.rows.elements);
  size_t bytes = scratch_size((size_t)iteration->output_count * sizeof(char *)) +
                 order_scratch_bytes(less, sort.batch_rows * sort.length);
  for (int i = 0; i < iteration->output_count; i++) bytes += operand_bytes(&sort, i);
  KernelJob job = {sort_batches, &sort, ceil_div(sort.rows.elements, sort.batch_rows),
                   sort.rows.elements * sort.length * 200, bytes};
  Error *error = parallel_run(kernels, &job);
  space_destroy(&sort.rows);
  return error;
}
