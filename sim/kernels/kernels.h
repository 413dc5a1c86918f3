// sim/kernels/kernels.h: the arithmetic of the instructions, on strided views of plain memory.
// Results are the same bits for any thread count and on every SIMD path. Calls are synchronous and
// thread-safe, and use up to 256 KiB of stack. Arguments must be as the verifier allows them: only
// gather and scatter indices are checked here. Otherwise a call fails only if cancelled or out of
// memory.
#pragma once
#include <stdatomic.h>

#include "base/error.h"
#include "base/pool.h"
#include "base/shape.h"
#include "isa/micro.h"

typedef struct Backend Backend;

// A plain value, which borrows its pool.
typedef struct {
  Pool *pool;         // May be NULL.
  bool tpu_numerics;  // Otherwise IEEE.
  const Backend *backend;
  // May be NULL. Once it is set, every kernel but a copy soon stops, and fails with ERR_CANCELLED.
  const atomic_bool *cancel;
  // For products of signed bytes and of bf16, if the processor has fast instructions for those.
  const Backend *byte_dots;
  const Backend *bf16_dots;
  // A map is compiled once interpreting it has cost this much, in additions of one lane. 0: never.
  int64_t compile_cost;
} Kernels;

static inline bool kernels_are_cancelled(const Kernels *kernels) {
  return kernels->cancel && atomic_load_explicit(kernels->cancel, memory_order_relaxed);
}

// Takes the back end with that name, if this processor runs it. Otherwise, as for NULL, it takes
// the fastest one.
Kernels kernels_make(Pool *pool, bool tpu_numerics, const char *backend);

// The name of a back end that this processor runs, fastest first; NULL past the last.
const char *kernels_available(int index);

// The elements data[sum(index[axis] * strides[axis])], with strides in elements. An input of map or
// reduce with no data yields first_index + that sum itself, as BUFFER_INDEX does.
typedef struct {
  void *data;
  DType type;
  const int64_t *strides;
  int64_t first_index;
} View;

// An instruction's extents, with a view of each output and then of each input. Extents may be zero.
typedef struct {
  int rank;
  const int64_t *extents;
  int output_count;
  int input_count;
  const View *views;
} IterationSpace;

// The offsets from a view's data that lie inside its buffer: low <= offset < high.
typedef struct {
  int64_t low;
  int64_t high;
} Bounds;

// A micro-program ready to run under either numerics, on any backend. Threads may share it, and it
// keeps no pointer to its source.
typedef struct Micro Micro;
MUST_CHECK Error *micro_prepare(const MicroProgram *program, Micro **out_micro);
void micro_destroy(Micro *micro);

// One output and one input, whose types have the same size. Moves bytes unchanged.
void kernels_copy(const Kernels *kernels, const IterationSpace *iteration);

MUST_CHECK Error *kernels_map(const Kernels *kernels, const IterationSpace *iteration,
                              const Micro *program);

// Reduces into the outputs, which hold the initial values; `axes` is a bit mask.
MUST_CHECK Error *kernels_reduce(const Kernels *kernels, const IterationSpace *iteration,
                                 const Micro *element, const Micro *combine, uint32_t axes);

// A matmul's axes are batch axes, rows, columns, and then the contracted ones.
typedef struct {
  int batch_axes;
  int row_axes;
  int column_axes;
  int passes;       // Under TPU numerics, 1 rounds floats to bf16 and 3 to two bf16 terms.
  bool accumulate;  // Otherwise starts from zero.
} MatmulForm;

// Lets a matmul use what an earlier one packed. An operand's version changes whenever its elements
// may have; 0 says that it is not known.
typedef struct {
  struct KeptOperands *kept;
  uint64_t versions[2];
} Reuse;

// Views are out, lhs, rhs. The output is f32, f64, or an integer of 32 or 64 bits; the operands are
// converted to it. An empty contraction gives zeros, or leaves an accumulator alone. `reuse` may be
// NULL.
MUST_CHECK Error *kernels_matmul(const Kernels *kernels, const IterationSpace *iteration,
                                 const MatmulForm *form, const Reuse *reuse);

// Gives the first `kept` elements of each row, at least one, and zeros after them.
MUST_CHECK Error *kernels_sort(const Kernels *kernels, const IterationSpace *iteration,
                               const Micro *less, int axis, int64_t kept);

// Views are out, source, indices. Fails before writing if an index leaves `source_bounds`.
MUST_CHECK Error *kernels_gather(const Kernels *kernels, const IterationSpace *iteration,
                                 Bounds source_bounds);

// Views are out, source and i32 indices, one for each element. Fails if one leaves `source_bounds`.
MUST_CHECK Error *kernels_permute(const IterationSpace *iteration, Bounds source_bounds);

// Views are N outputs, indices, N updates; each output has its bounds. Fails before writing if an
// index that is not negative leaves them.
MUST_CHECK Error *kernels_scatter(const Kernels *kernels, const IterationSpace *iteration,
                                  const Micro *update, const Bounds *output_bounds);
