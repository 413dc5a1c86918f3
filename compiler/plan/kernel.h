// compiler/plan/kernel.h: a kernel is an iteration space and a list of stages over it. Each stage
// becomes one instruction on a tile, and reaches tensors by strided accesses.
#pragma once
#include "compiler/plan/plan.h"

typedef struct KernelSchedule KernelSchedule;

// Bit N stands for axis N.
typedef unsigned AxisSet;

static inline bool axis_in(AxisSet set, int axis) { return set >> axis & 1; }
static inline AxisSet axes_below(int rank) { return (1U << rank) - 1; }

enum { UNCLAMPED = -1 };

// Moves an access by stride * index, with the index clamped between 0 and `limit`.
typedef struct {
  Index index;
  int64_t limit;
  int64_t stride;
} Shift;

// The elements offset + shifts + sum(index[axis] * strides[axis]) of a tensor, over a kernel's
// axes. Without a tensor it yields those offsets themselves.
typedef struct {
  Tensor *tensor;
  int64_t offset;
  int64_t strides[MAX_RANK];
  int shift_count;
  const Shift *shifts;
} Access;

typedef VEC(Access) AccessList;

// A micro-program under construction: inputs may stand anywhere, and steps may be dead.
typedef struct {
  VEC(MicroStep) steps;
  VEC(int) outputs;
} FusedExpression;

typedef enum {
  STAGE_MAP,
  STAGE_REDUCE,
  STAGE_MATMUL,
  STAGE_SORT,
  STAGE_GATHER,
  STAGE_SCATTER
} StageKind;

// One instruction of a kernel, with operands in the instruction's order.
typedef struct {
  StageKind kind;
  AxisSet axes;
  AxisSet reduced;     // Reduced, contracted or sorted.
  bool sets_initial;   // A map that starts the accumulators of the kernel's reduced axes.
  bool sums_products;  // A reduce that computes a dot.
  AccessList outputs;
  AccessList inputs;
  FusedExpression expression;  // What a map computes, or what a reduce folds.
  const Region *region;        // The combiner or comparator.
  int batch_axes;  // A matmul's axes are batch, rows, columns and contracted, in that order.
  int row_axes;
  int column_axes;
  int passes;
  int64_t kept;  // Of a sort: if not 0, only this many elements of each row are needed.
} Stage;

struct Kernel {
  int rank;
  int64_t extents[MAX_RANK];
  // The innermost loops run over these axes, into accumulators. A stage without them runs once for
  // each output tile.
  AxisSet reduced;
  // In a matmul, an epilogue reduces these axes. Their loops come just outside those of `reduced`.
  AxisSet epilogue_reduced;
  AxisSet whole;  // These axes may not be tiled.
  VEC(Stage) stages;
  int prologue_count;   // The first stages are maps that compute a matmul's operands, tile by tile.
  VEC(const Op *) ops;  // What it computes, for the profile.
  VEC(Access *) open_maps;  // The index maps in use while it is being built.
  bool both_cores;          // Placement has left its tensors where a second core reaches them.
  const KernelSchedule *schedule;
};

// The stage that gives the kernel its kind.
static inline Stage *kernel_root(const Kernel *kernel) {
  return &kernel->stages.items[kernel->prologue_count];
}

// A kernel over these extents, with one empty stage over all of them.
Kernel *kernel_create(Plan *plan, StageKind kind, int rank, const int64_t *extents);
int64_t kernel_elements(const Kernel *kernel, AxisSet axes);

// Returns a copy of `access` that kernel_split_axis will keep up to date.
Access *kernel_open_map(Plan *plan, Kernel *kernel, Access access);

// Splits an axis in two. `inner` divides its extent.
void kernel_split_axis(Kernel *kernel, int axis, int64_t inner);

// Whether the kernel only copies one tensor to another, one element for each of its points.
bool kernel_is_copy(const Kernel *kernel);
bool kernel_copies_with_host(const Kernel *kernel);

// The axes along which an access reaches some elements in several ways, as sliding windows do.
AxisSet access_window_axes(const Kernel *kernel, const Access *access);

// The same for both operands of a matmul. Any other kernel has none.
AxisSet kernel_window_axes(const Kernel *kernel);

// Whether a stage's operand is reached by index, and so never tiled.
bool stage_operand_is_indexed(const Stage *stage, bool is_output, int index);

// The access that visits `shape` in row-major order.
Access access_dense(Tensor *tensor, const Shape *shape);
void access_add_shift(Plan *plan, Access *access, Shift shift);
AxisSet access_axes(const Access *access, int rank);

// Lists the axes along which it moves, from the smallest stride up. Returns how many there are.
int access_sort_axes(const Access *access, int rank, int *out_order);
bool access_equal(const Access *a, const Access *b, int rank);

// Whether the two visit the same offsets, in whichever tensors.
bool access_same_offsets(const Access *a, const Access *b, int rank);
