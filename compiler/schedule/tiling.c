#include "compiler/schedule/tiling.h"

#include <math.h>
#include <string.h>

#include "base/key.h"
#include "compiler/plan/expression.h"
#include "isa/cost.h"

typedef struct {
  const Plan *plan;
  const Kernel *kernel;
  const StreamList *streams;
  int64_t budget_bytes;
  int64_t alignment[MAX_RANK];
  int split_axis;
  int64_t extents[MAX_RANK];  // Of one core's share.
} Problem;

// Moves the loops over `axes` inside the others.
static void move_inwards(const Kernel *kernel, AxisSet axes, Tiling *tiling) {
  Tiling before = *tiling;
  for (int inner = 0, placed = 0; inner < 2; inner++) {
    for (int i = 0; i < kernel->rank; i++) {
      if (axis_in(axes, before.order[i]) == inner) tiling->order[placed++] = before.order[i];
    }
  }
}

static void order_reductions(const Kernel *kernel, Tiling *tiling) {
  move_inwards(kernel, kernel->epilogue_reduced, tiling);
  move_inwards(kernel, kernel->reduced, tiling);
}

static Tiling tiling_whole(const Kernel *kernel) {
  Tiling tiling = {.split_axis = -1};
  for (int axis = 0; axis < kernel->rank; axis++) {
    tiling.tile[axis] = kernel->extents[axis];
    tiling.order[axis] = axis;
  }
  order_reductions(kernel, &tiling);
  return tiling;
}

int64_t tiling_trips(const Kernel *kernel, const Tiling *tiling, int axis) {
  return ceil_div(axis == tiling->split_axis ? tiling->split_extent : kernel->extents[axis],
                  tiling->tile[axis]);
}

int64_t tiling_period(const Kernel *kernel, const Tiling *tiling, AxisSet axes) {
  int64_t period = 1;
  for (int i = kernel->rank - 1; i >= 0; i--) {
    int64_t trips = tiling_trips(kernel, tiling, tiling->order[i]);
    if (trips > 1 && axis_in(axes, tiling->order[i])) break;
    if (__builtin_mul_overflow(period, trips, &period)) return INT64_MAX;
  }
  return period;
}

int64_t tiling_steps(const Kernel *kernel, const Tiling *tiling) {
  return tiling_period(kernel, tiling, 0);
}

int stream_slots(const Kernel *kernel, const Tiling *tiling, const OperandStream *stream) {
  bool moves = stream->fetched || stream->stored;
  return moves && tiling_period(kernel, tiling, stream->axes) < tiling_steps(kernel, tiling) ? 2
                                                                                             : 1;
}

static bool fits(const Problem *problem, const Tiling *tiling) {
  int64_t bytes = 0;
  for (int i = 0; i < problem->streams->count && bytes <= problem->budget_bytes; i++) {
    const OperandStream *stream = &problem->streams->items[i];
    if (stream->direct) continue;
    Shape shape = stream_tile_shape(stream, tiling->tile);
    if (!shape_is_valid(&shape)) return false;
    Layout layout = layout_choose(problem->plan->chip, &shape);
    bytes += stream_slots(problem->kernel, tiling, stream) * layout_padded_bytes(&layout, &shape);
  }
  return bytes <= problem->budget_bytes;
}

static double tile_dma_cycles(const Problem *problem, const Tiling *tiling,
                              const OperandStream *stream) {
  if (!stream->fetched && !stream->stored) return 0;
  Shape box = stream_tile_shape(stream, tiling->tile);
  Footprint footprint = layout_footprint(&stream->layout, &stream->storage->shape, box.rank,
                                         box.dims, stream->dim_strides);
  return cost_dma_stream_cycles(problem->plan->chip, stream->storage->space, footprint.bytes,
                                footprint.run_bytes);
}

// Even tiles of at most about `most`, aligned where there is room.
static int64_t even_tile(const Problem *problem, int axis, int64_t most) {
  int64_t extent = problem->extents[axis], alignment = problem->alignment[axis];
  if (most >= extent || axis_in(problem->kernel->whole, axis)) return extent;
  if (most < MAX(alignment, 1)) return MAX(most, 1);
  return MIN(extent, round_up(ceil_div(extent, ceil_div(extent, most)), alignment));
}

static Tiling initial_tiling(const Problem *problem) {
  Tiling tiling = tiling_whole(problem->kernel);
  tiling.split_axis = problem->split_axis;
  if (tiling.split_axis >= 0) {
    tiling.tile[tiling.split_axis] = tiling.split_extent = problem->extents[tiling.split_axis];
  }
  return tiling;
}

// The stream that spans the most elements, whose order in memory the tiles should follow.
static const OperandStream *widest_stream(const Problem *problem) {
  const OperandStream *widest = NULL;
  for (int i = 0; i < problem->streams->count; i++) {
    const OperandStream *stream = &problem->streams->items[i];
    if (stream->storage && (!widest || kernel_elements(problem->kernel, stream->axes) >
                                           kernel_elements(problem->kernel, widest->axes))) {
      widest = stream;
    }
  }
  ASSERT(widest);
  return widest;
}

// Halves the tile along the slowest axis in memory that can spare it.
static bool shrink(const Problem *problem, Tiling *tiling, bool keep_aligned) {
  const int64_t *strides = widest_stream(problem)->access.strides;
  int chosen = -1;
  for (int axis = 0; axis < problem->kernel->rank; axis++) {
    int64_t least = keep_aligned ? problem->alignment[axis] : 1;
    if (axis_in(problem->kernel->whole, axis) || tiling->tile[axis] <= least) continue;
    if (chosen < 0 || abs64(strides[axis]) > abs64(strides[chosen])) chosen = axis;
  }
  if (chosen < 0) return false;
  int64_t half = ceil_div(tiling->tile[chosen], 2), alignment = problem->alignment[chosen];
  tiling->tile[chosen] = tiling->tile[chosen] > alignment ? round_up(half, alignment) : half;
  return true;
}

static bool shrink_to_fit(const Problem *problem, Tiling *tiling) {
  while (!fits(problem, tiling)) {
    if (!shrink(problem, tiling, true) && !shrink(problem, tiling, false)) return false;
  }
  return true;
}

static bool tile_streaming(const Problem *problem, Tiling *tiling) {
  double enough = LATENCIES_PER_TILE * cost_dma_latency_cycles(problem->plan->chip, SPACE_HBM);
  *tiling = initial_tiling(problem);
  for (bool large = true; large;) {
    double cycles = 0;
    for (int i = 0; i < problem->streams->count; i++) {
      cycles += tile_dma_cycles(problem, tiling, &problem->streams->items[i]);
    }
    large = cycles > 2 * enough && shrink(problem, tiling, true);
  }
  return shrink_to_fit(problem, tiling);
}

// The axes from `first` to before `end` are one of a matmul's batch, rows, columns and depth.
typedef struct {
  int first;
  int end;
} AxisGroup;

enum { GROUP_BATCH, GROUP_ROWS, GROUP_COLUMNS, GROUP_DEPTH, GROUP_COUNT };

static int64_t group_product(AxisGroup group, const int64_t *extents) {
  int64_t product = 1;
  for (int axis = group.first; axis < group.end; axis++) product *= extents[axis];
  return product;
}

// Gives the group's axes about `size` points in all, from the innermost axis out. If `aligned`,
// each axis first gets whole lanes or sublanes, wherever it lies on those.
static void set_group_tile(const Problem *problem, Tiling *tiling, AxisGroup group, int64_t size,
                           bool aligned) {
  int64_t least[MAX_RANK] = {0};
  for (int axis = group.first; axis < group.end; axis++) {
    least[axis] = aligned ? MIN(problem->alignment[axis], problem->extents[axis]) : 1;
    size = MAX(size / least[axis], 1);
  }
  for (int axis = group.end - 1; axis >= group.first; axis--) {
    int64_t tile = tiling->tile[axis] = even_tile(problem, axis, size * least[axis]);
    size = tile < problem->extents[axis] ? 1 : size * least[axis] / tile;
  }
}

typedef struct {
  const Problem *problem;
  AxisGroup groups[GROUP_COUNT];
  Tiling best;
  double best_cycles;
  bool aligns;  // See set_group_tile.
} MatmulSearch;

// What the VPU spends on the operands, on average, in each step.
static double prologue_cycles(const Problem *problem, const Tiling *tiling) {
  const Kernel *kernel = problem->kernel;
  double operations = 0;
  for (int s = 0; s < kernel->prologue_count; s++) {
    const Stage *stage = &kernel->stages.items[s];
    double count = stage->expression.steps.count;
    for (int axis = 0; axis < kernel->rank; axis++)
      count *= axis_in(stage->axes, axis) ? (double)tiling->tile[axis] : 1;
    operations += count / (double)tiling_period(kernel, tiling, stage->axes);
  }
  return operations / (VREG_LANES * VREG_SUBLANES * problem->plan->chip->vpu_alus);
}

static double estimate_matmul(const MatmulSearch *search, const Tiling *tiling) {
  const Problem *problem = search->problem;
  const Kernel *kernel = problem->kernel;
  const Stage *stage = kernel_root(kernel);
  int64_t sizes[GROUP_COUNT];
  for (int g = 0; g < GROUP_COUNT; g++) sizes[g] = group_product(search->groups[g], tiling->tile);
  double steps = (double)tiling_steps(kernel, tiling), traffic = 0, exposed = 0;
  double compute = cost_matmul_cycles(problem->plan->chip, sizes[GROUP_BATCH], sizes[GROUP_ROWS],
                                      sizes[GROUP_COLUMNS], sizes[GROUP_DEPTH],
                                      stage->inputs.items[0].tensor->shape.dtype, stage->passes);
  for (int i = 0; i < problem->streams->count; i++) {
    const OperandStream *stream = &problem->streams->items[i];
    double cycles = tile_dma_cycles(problem, tiling, stream) * (tiling->split_axis < 0 ? 1 : 2);
    exposed += cycles;
    traffic += cycles * (steps / (double)tiling_period(kernel, tiling, stream->axes) - 1);
  }
  double step_cycles = fmax(compute, prologue_cycles(problem, tiling)) + STEP_OVERHEAD_CYCLES;
  double latency = traffic > 0 ? cost_dma_latency_cycles(problem->plan->chip, SPACE_HBM) : 0;
  return exposed + step_cycles + fmax(traffic, (steps - 1) * fmax(step_cycles, latency));
}

static Tiling with_columns_outside(const MatmulSearch *search, Tiling tiling) {
  AxisGroup rows = search->groups[GROUP_ROWS];
  move_inwards(search->problem->kernel, axes_below(rows.end) & ~axes_below(rows.first), &tiling);
  order_reductions(search->problem->kernel, &tiling);
  return tiling;
}

static bool consider(MatmulSearch *search, const Tiling *tiling) {
  if (!fits(search->problem, tiling)) return false;
  double cycles = estimate_matmul(search, tiling);
  // Sizes are tried in rising order, so near ties go to the larger tiles.
  if (cycles < search->best_cycles * 1.005) {
    search->best = *tiling;
    search->best_cycles = fmin(cycles, search->best_cycles);
  }
  return true;
}

// Tries each size of this group and those after it. Returns whether any fitted.
static bool search_group(MatmulSearch *search, Tiling *tiling, int group) {
  if (group == GROUP_COUNT) {
    Tiling swapped = with_columns_outside(search, *tiling);
    bool fitted = consider(search, &swapped);
    return consider(search, tiling) || fitted;
  }
  int64_t full = group_product(search->groups[group], search->problem->extents);
  bool any = false;
  for (int64_t size = group == GROUP_BATCH ? 1 : VREG_LANES;; size *= 2) {
    set_group_tile(search->problem, tiling, search->groups[group], size, search->aligns);
    if (!search_group(search, tiling, group + 1)) return any;
    if (size >= full) return true;
    any = true;
  }
}

static bool tile_matmul(const Problem *problem, Tiling *tiling) {
  const Stage *stage = kernel_root(problem->kernel);
  int rows = stage->batch_axes, columns = rows + stage->row_axes,
      depth = columns + stage->column_axes;
  MatmulSearch search = {
      problem,
      {{0, rows}, {rows, columns}, {columns, depth}, {depth, problem->kernel->rank}},
      .best_cycles = INFINITY};
  *tiling = initial_tiling(problem);
  bool fitted = search_group(&search, tiling, GROUP_BATCH);
  Tiling smallest = *tiling;
  for (int g = 0; g < GROUP_COUNT; g++) {
    for (int axis = search.groups[g].first; axis < search.groups[g].end - 1; axis++)
      search.aligns |= problem->alignment[axis] > 1;
  }
  if (search.aligns) fitted |= search_group(&search, tiling, GROUP_BATCH);
  *tiling = smallest;
  if (!fitted) return shrink_to_fit(problem, tiling);
  *tiling = search.best;
  return true;
}

// Lists all that tile_matmul reads.
static void describe_search(const Problem *problem, WordKey *key) {
  Arena *arena = problem->plan->arena;
  const Kernel *kernel = problem->kernel;
  const Stage *root = kernel_root(kernel);
  KEY_ADD(arena, key, problem->budget_bytes, problem->split_axis, kernel->rank, kernel->reduced,
          kernel->epilogue_reduced, kernel->whole, kernel->prologue_count, root->batch_axes,
          root->row_axes, root->column_axes, root->passes,
          root->inputs.items[0].tensor->shape.dtype);
  key_add_words(arena, key, kernel->extents, kernel->rank);
  key_add_words(arena, key, problem->alignment, kernel->rank);
  for (const Stage *stage = kernel->stages.items; stage < root; stage++)
    KEY_ADD(arena, key, stage->axes, stage->expression.steps.count);
  for (int i = 0; i < problem->streams->count; i++) {
    const OperandStream *stream = &problem->streams->items[i];
    if (!stream->storage) continue;
    const Shape *shape = &stream->storage->shape;
    KEY_ADD(arena, key, stream->axes, stream->direct, stream->fetched || stream->stored,
            stream->storage->space, stream->layout.lane_dim, stream->layout.sublane_dim,
            shape->dtype, shape->rank);
    key_add_words(arena, key, shape->dims, shape->rank);
    key_add_words(arena, key, stream->access.strides, kernel->rank);
  }
}

static bool same_tiling(const Tiling *a, const Tiling *b) {
  return !memcmp(a->tile, b->tile, sizeof a->tile) && !memcmp(a->order, b->order, sizeof a->order);
}

// Every layer of a model has the same matmuls, and each search tries hundreds of tilings.
static bool tile_matmul_once(Plan *plan, const Problem *problem, Tiling *tiling) {
  int64_t room[256];
  WordKey key = {.items = room, .capacity = COUNT_OF(room)};
  describe_search(problem, &key);
  void **found = key_slot(plan->arena, &plan->matmul_tilings, &key);
  if (!*found || plan->compilation->options->verify) {
    if (!tile_matmul(problem, tiling)) return false;
    if (*found && !same_tiling(*found, tiling)) {
      ir_fail(plan->module, plan->function->location, ERR_INTERNAL,
              "two matmuls with one description have different tilings");
    }
    *found = ARENA_COPY(plan->arena, Tiling, tiling, 1);
  }
  *tiling = *(const Tiling *)*found;
  return true;
}

static void find_alignments(Problem *problem) {
  for (int axis = 0; axis < MAX_RANK; axis++) problem->alignment[axis] = 1;
  for (int axis = 0; axis < problem->kernel->rank; axis++) {
    for (int i = 0; i < problem->streams->count; i++) {
      const OperandStream *stream = &problem->streams->items[i];
      int64_t wanted = axis == stream->lane_axis      ? VREG_LANES
                       : axis == stream->sublane_axis ? VREG_SUBLANES
                                                      : 1;
      problem->alignment[axis] = MAX(problem->alignment[axis], wanted);
    }
  }
}

// Splits the axis that divides most evenly; of those, the longest, which the cores share least.
static void choose_split(Problem *problem) {
  const Kernel *kernel = problem->kernel;
  double least_share = 0.8;
  for (int axis = 0; kernel->both_cores && axis < kernel->rank; axis++) {
    int64_t extent = kernel->extents[axis];
    if (axis_in(kernel->reduced | kernel->epilogue_reduced | kernel->whole, axis)) continue;
    double share = (double)round_up(ceil_div(extent, 2), problem->alignment[axis]) / (double)extent;
    share -= 1e-3 * log2((double)extent);
    if (share >= least_share) continue;
    least_share = share;
    problem->split_axis = axis;
  }
  int axis = problem->split_axis;
  if (axis >= 0)
    problem->extents[axis] = round_up(ceil_div(kernel->extents[axis], 2), problem->alignment[axis]);
}

// Returns false if even the smallest tiles do not fit.
static bool choose_tiling(Plan *plan, const Kernel *kernel, const StreamList *streams,
                          int64_t budget_bytes, Tiling *out) {
  Problem problem = {plan, kernel, streams, budget_bytes, .split_axis = -1};
  for (int axis = 0; axis < kernel->rank; axis++) problem.extents[axis] = kernel->extents[axis];
  find_alignments(&problem);
  choose_split(&problem);
  return kernel_root(kernel)->kind == STAGE_MATMUL ? tile_matmul_once(plan, &problem, out)
                                                   : tile_streaming(&problem, out);
}

// A copy that leaves lanes as lanes, and is not within VMEM, is one DMA.
static bool is_plain_dma(const Kernel *kernel, const StreamList *streams) {
  if (!kernel_is_copy(kernel) || streams->count != 2) return false;
  const OperandStream *from = &streams->items[0], *to = &streams->items[1];
  if ((from->direct && to->direct) || from->storage == to->storage) return false;
  bool crosses_pcie = from->storage->space == SPACE_HOST || to->storage->space == SPACE_HOST;
  return crosses_pcie || to->storage->is_prefetched || from->lane_axis == to->lane_axis;
}

void schedule_kernel(Plan *plan, Kernel *kernel, int64_t budget_bytes) {
  KernelSchedule *schedule = ARENA_NEW(plan->arena, KernelSchedule);
  kernel->schedule = schedule;
  StreamList *streams = &schedule->streams;
  *streams = find_streams(plan, kernel);
  schedule->is_one_dma = is_plain_dma(kernel, streams);
  if (!schedule->is_one_dma && !plan->on_host &&
      choose_tiling(plan, kernel, streams, budget_bytes, &schedule->tiling))
    return;
  schedule->tiling = tiling_whole(kernel);
  // A sort whose rows outgrow VMEM reads and writes HBM itself.
  for (int i = 0; kernel_root(kernel)->kind == STAGE_SORT && i < streams->count; i++) {
    OperandStream *stream = &streams->items[i];
    stream->direct = true;
    stream->fetched = stream->stored = false;
  }
}
