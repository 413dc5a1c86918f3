// Copy, map, reduce, gather and scatter on random layouts, against plain loops.
#include <string.h>

#include "tests/kernels/fixture.h"

TestSuite(iteration, .timeout = 120);

static const DType types[] = {DTYPE_F32, DTYPE_BF16, DTYPE_I8, DTYPE_F64, DTYPE_I32};

static Extents trial_extents(uint64_t *seed, int trial, int min_rank) {
  return random_extents(seed, min_rank + (int)random_below(seed, 5), trial % 10 ? 3000 : 150000);
}

static uint32_t random_axes(uint64_t *seed, const Extents *extents) {
  return (uint32_t)random_below(seed, 1 << extents->rank);
}

static void free_tensors(Tensor *tensors, size_t count) {
  for (size_t i = 0; i < count; i++) free(tensors[i].memory);
}

// Frees both tensors.
static void check_copy(int trial, const Extents *e, Tensor out, Tensor in) {
  Tensor expected = tensor_clone(&out);
  int64_t index[MAX_RANK] = {0};
  do {
    dtype_store(in.type, expected.memory, tensor_offset(&out, index, e->rank),
                dtype_load(in.type, in.memory, tensor_offset(&in, index, e->rank)));
  } while (index_next(index, e));
  Kernels kernels = way_to_run(trial % WAY_COUNT, true);
  kernels_copy(&kernels, &(IterationSpace){e->rank, e->extents, 1, 1,
                                           (View[]){tensor_view(&out), tensor_view(&in)}});
  cr_assert(tensor_same(&out, &expected), "trial %d", trial);
  free_tensors((Tensor[]){out, in, expected}, 3);
}

Test(iteration, copy_transposes_broadcasts_and_reverses) {
  uint64_t seed = 1;
  for (int trial = 0; trial < 400; trial++) {
    Extents e = trial_extents(&seed, trial, 0);
    DType type = types[random_below(&seed, COUNT_OF(types))];
    Tensor out = tensor_random(&seed, type, &e, 0);
    check_copy(trial, &e, out,
               tensor_random(&seed, type, &e, trial % 4 ? 0 : random_axes(&seed, &e)));
  }
}

Test(iteration, copy_transposes_tensors_whose_axes_are_all_short) {
  uint64_t seed = 7;
  for (int trial = 0; trial < 60; trial++) {
    Extents e = {5, {2, 3 + trial % 14, 16, 5 + trial % 5, trial % 3 ? 33 : 130}};
    Tensor out = tensor_dense(&seed, DTYPE_F32, &e), in = tensor_dense(&seed, DTYPE_F32, &e);
    tensor_roughen(&seed, &in);
    check_copy(trial, &e, out, in);
  }
}

// x - y, and the index operand as an i32.
Test(iteration, map_reads_any_layout_and_the_index_operand) {
  uint64_t seed = 2;
  for (int trial = 0; trial < 600; trial++) {
    Extents e = trial_extents(&seed, trial, 0);
    // Rows of these widths are computed one by one.
    if (trial >= 400) e = (Extents){2, {16 * (1 + trial % 3), trial % 2 ? 32 : 65 + trial % 50}};
    DType type = types[random_below(&seed, COUNT_OF(types))],
          index_type = trial % 2 ? DTYPE_I32 : DTYPE_I64;
    Tensor t[] = {tensor_random(&seed, type, &e, 0), tensor_random(&seed, DTYPE_I32, &e, 0),
                  tensor_random(&seed, type, &e, 0),
                  tensor_random(&seed, type, &e, random_axes(&seed, &e))};
    Tensor *x = trial % 7 ? &t[2] : &t[0], expected[] = {tensor_clone(&t[0]), tensor_clone(&t[1])};
    int64_t index[MAX_RANK] = {0};
    do {
      int64_t y_at = tensor_offset(&t[3], index, e.rank);
      tensor_set(&expected[0], tensor_offset(&t[0], index, e.rank),
                 tensor_get(x, tensor_offset(x, index, e.rank)) - tensor_get(&t[3], y_at));
      tensor_set(&expected[1], tensor_offset(&t[1], index, e.rank), (double)y_at);
    } while (index_next(index, &e));
    Steps steps = {0};
    step_input(&steps, type), step_input(&steps, type), step_input(&steps, index_type);
    int difference = step_op(&steps, MICRO_SUB, type, 0, 1);
    Micro *micro = steps_prepare(
        &steps, 2, (int[]){difference, step_op(&steps, MICRO_CONVERT, DTYPE_I32, 2, 0)});
    View views[] = {tensor_view(&t[0]),
                    tensor_view(&t[1]),
                    tensor_view(x),
                    tensor_view(&t[3]),
                    {NULL, index_type, t[3].strides, t[3].origin}};
    Kernels kernels = way_to_run(trial % WAY_COUNT, true);
    cr_assert_null(kernels_map(&kernels, &(IterationSpace){e.rank, e.extents, 2, 3, views}, micro));
    cr_assert(tensor_same(&t[0], &expected[0]) && tensor_same(&t[1], &expected[1]), "trial %d",
              trial);
    micro_destroy(micro);
    free_tensors(t, 4), free_tensors(expected, 2);
  }
}

Test(iteration, map_takes_more_operands_than_fit_the_stack) {
  enum { COUNT = 90, LANES = 2000 };
  static int64_t in[COUNT][LANES], out[COUNT][LANES];
  DType all[COUNT];
  View views[2 * COUNT];
  int64_t one = 1, extent = LANES;
  for (int i = 0; i < COUNT; i++) {
    all[i] = DTYPE_I64;
    for (int j = 0; j < LANES; j++) in[i][j] = i * LANES + j;
    views[i] = (View){out[i], DTYPE_I64, &one, 0};
    views[COUNT + i] = (View){in[i], DTYPE_I64, &one, 0};
  }
  Micro *micro = micro_identity(COUNT, all);
  Kernels kernels = way_to_run(2, true);
  cr_assert_null(kernels_map(&kernels, &(IterationSpace){1, &extent, COUNT, COUNT, views}, micro));
  cr_assert_arr_eq(out, in, sizeof in);
  micro_destroy(micro);
}

static void reduce(int way, const Extents *e, uint32_t axes, MicroOpcode opcode, const Tensor *out,
                   const Tensor *in) {
  Steps steps = {0};
  int x = step_input(&steps, in->type);
  if (in->type != out->type) x = step_op(&steps, MICRO_CONVERT, out->type, x, 0);
  Micro *element = steps_prepare(&steps, 1, &x), *combine = micro_binary(opcode, out->type);
  Kernels kernels = way_to_run(way, true);
  IterationSpace iteration = {e->rank, e->extents, 1, 1,
                              (View[]){tensor_view(out), tensor_view(in)}};
  cr_assert_null(kernels_reduce(&kernels, &iteration, element, combine, axes));
  micro_destroy(element), micro_destroy(combine);
}

// The elements are multiples of 1/4, so their sum is exact in any order.
Test(iteration, reduce_folds_any_axes) {
  uint64_t seed = 3;
  for (int trial = 0; trial < 600; trial++) {
    Extents e = trial_extents(&seed, trial, 0);
    uint32_t axes = random_axes(&seed, &e);
    DType type = types[random_below(&seed, COUNT_OF(types))];
    bool sums = random_below(&seed, 3);
    DType out_type = !sums || dtype_bits(type) >= 32 ? type
                     : dtype_is_float(type)          ? DTYPE_F32
                                                     : DTYPE_I32;
    Tensor out = tensor_random(&seed, out_type, &e, axes), expected = tensor_clone(&out);
    Tensor in = tensor_random(&seed, type, &e, trial % 7 ? 0 : random_axes(&seed, &e));
    int64_t index[MAX_RANK] = {0};
    do {
      int64_t at = tensor_offset(&out, index, e.rank);
      double x = tensor_get(&in, tensor_offset(&in, index, e.rank)),
             old = tensor_get(&expected, at);
      tensor_set(&expected, at, sums ? old + x : fmin(old, x));
    } while (index_next(index, &e));
    reduce(trial % WAY_COUNT, &e, axes, sums ? MICRO_ADD : MICRO_MIN, &out, &in);
    cr_assert(tensor_same(&out, &expected), "trial %d", trial);
    free_tensors((Tensor[]){out, in, expected}, 3);
  }
}

// Such an input is packed if it has gaps along the lanes, and the outputs then lead the order.
Test(iteration, reduce_reads_an_input_that_many_outputs_share) {
  uint64_t seed = 11;
  for (int trial = 0; trial < 120; trial++) {
    Extents e = {
        3, {8 + random_below(&seed, 70), 8 + random_below(&seed, 70), 2 + random_below(&seed, 24)}};
    DType type = trial % 3 ? DTYPE_F32 : DTYPE_I8;
    Tensor out = tensor_random(&seed, trial % 3 ? DTYPE_F32 : DTYPE_I32, &e, 4);
    Tensor in = tensor_random(&seed, type, &e, 1U << trial % 2), expected = tensor_clone(&out);
    int64_t index[MAX_RANK] = {0};
    do {
      int64_t at = tensor_offset(&out, index, e.rank);
      tensor_set(&expected, at,
                 tensor_get(&expected, at) + tensor_get(&in, tensor_offset(&in, index, e.rank)));
    } while (index_next(index, &e));
    reduce(trial % WAY_COUNT, &e, 4, MICRO_ADD, &out, &in);
    cr_assert(tensor_same(&out, &expected), "trial %d", trial);
    free_tensors((Tensor[]){out, in, expected}, 3);
  }
}

Test(iteration, float_sums_have_the_same_bits_on_any_threads_and_backend) {
  uint64_t seed = 4;
  for (int trial = 0; trial < 40; trial++) {
    Extents e = random_extents(&seed, 1 + trial % 3, 300000);
    uint32_t axes = random_axes(&seed, &e);
    Tensor in = tensor_random(&seed, DTYPE_F32, &e, 0),
           first = tensor_random(&seed, DTYPE_F32, &e, axes);
    Tensor initial = tensor_clone(&first);
    tensor_roughen(&seed, &in);
    reduce(0, &e, axes, MICRO_ADD, &first, &in);
    for (int way = 1; way < WAY_COUNT; way++) {
      Tensor other = tensor_clone(&initial);
      reduce(way, &e, axes, MICRO_ADD, &other, &in);
      cr_assert(tensor_same(&first, &other), "trial %d", trial);
      free_tensors(&other, 1);
    }
    free_tensors((Tensor[]){first, in, initial}, 3);
  }
}

static Micro *argmax_combiner(void) {
  Steps s = {0};
  int a = step_input(&s, DTYPE_F32), i = step_input(&s, DTYPE_I32);
  int b = step_input(&s, DTYPE_F32), j = step_input(&s, DTYPE_I32);
  int tie = step_op(&s, MICRO_EQ, DTYPE_I1, a, b);
  int wins_tie = step_op(&s, MICRO_AND, DTYPE_I1, tie, step_op(&s, MICRO_LT, DTYPE_I1, i, j));
  int keeps = step_op(&s, MICRO_OR, DTYPE_I1, wins_tie, step_op(&s, MICRO_LT, DTYPE_I1, b, a));
  int value = step_select(&s, keeps, a, b);
  return steps_prepare(&s, 2, (int[]){value, step_select(&s, keeps, i, j)});
}

Test(iteration, variadic_reduce_finds_the_first_maximum) {
  uint64_t seed = 5;
  Micro *element = micro_identity(2, (DType[]){DTYPE_F32, DTYPE_I32}), *combine = argmax_combiner();
  for (int trial = 0; trial < 200; trial++) {
    Extents e = trial_extents(&seed, trial, 1);
    int axis = (int)random_below(&seed, e.rank);
    Tensor t[] = {tensor_random(&seed, DTYPE_F32, &e, 1U << axis),
                  tensor_random(&seed, DTYPE_I32, &e, 1U << axis),
                  tensor_random(&seed, DTYPE_F32, &e, 0)};
    if (trial % 20 == 0) tensor_roughen(&seed, &t[2]);
    Tensor expected[] = {tensor_clone(&t[0]), tensor_clone(&t[1])};
    int64_t index[MAX_RANK] = {0}, along[MAX_RANK] = {0};
    along[axis] = 1;
    do {
      int64_t at = tensor_offset(&t[0], index, e.rank);
      double x = tensor_get(&t[2], tensor_offset(&t[2], index, e.rank));
      if (!index[axis]) tensor_set(&t[0], at, -INFINITY);
      if (index[axis] && x <= tensor_get(&expected[0], at)) continue;
      tensor_set(&expected[0], at, x);
      tensor_set(&expected[1], tensor_offset(&t[1], index, e.rank), (double)index[axis]);
    } while (index_next(index, &e));
    View views[] = {
        tensor_view(&t[0]), tensor_view(&t[1]), tensor_view(&t[2]), {NULL, DTYPE_I32, along, 0}};
    Kernels kernels = way_to_run(trial % WAY_COUNT, true);
    cr_assert_null(kernels_reduce(&kernels, &(IterationSpace){e.rank, e.extents, 2, 2, views},
                                  element, combine, 1U << axis));
    cr_assert(tensor_same(&t[0], &expected[0]) && tensor_same(&t[1], &expected[1]), "trial %d",
              trial);
    free_tensors(t, 3), free_tensors(expected, 2);
  }
  micro_destroy(element), micro_destroy(combine);
}

// A table with a few rows, of which each index picks one.
typedef struct {
  Extents extents;
  Tensor table, slices;
  int32_t *indices;
  int64_t index_strides[MAX_RANK];
  Bounds bounds;
} Lookup;

static Lookup random_lookup(uint64_t *seed, DType type) {
  Lookup l = {random_extents(seed, 1 + (int)random_below(seed, 3), 20000), .index_strides = {1}};
  Extents rows = l.extents;
  rows.extents[0] = 5;
  l.table = tensor_random(seed, type, &rows, 0);
  l.slices = tensor_random(seed, type, &l.extents, 0);
  l.indices = malloc((size_t)l.extents.extents[0] * sizeof *l.indices);
  for (int64_t i = 0; i < l.extents.extents[0]; i++) {
    l.indices[i] = (int32_t)(random_below(seed, 5) * l.table.strides[0]);
  }
  l.table.strides[0] = 0;
  l.bounds = (Bounds){-l.table.origin, l.table.size - l.table.origin};
  return l;
}

Test(iteration, gather_copies_slices_and_refuses_a_stray_index) {
  uint64_t seed = 6;
  for (int trial = 0; trial < 100; trial++) {
    Lookup l = random_lookup(&seed, types[trial % COUNT_OF(types)]);
    Tensor expected = tensor_clone(&l.slices);
    int64_t index[MAX_RANK] = {0};
    do {
      tensor_set(&expected, tensor_offset(&expected, index, l.extents.rank),
                 tensor_get(&l.table,
                            tensor_offset(&l.table, index, l.extents.rank) + l.indices[index[0]]));
    } while (index_next(index, &l.extents));
    View views[] = {
        tensor_view(&l.slices), tensor_view(&l.table), {l.indices, DTYPE_I32, l.index_strides, 0}};
    IterationSpace iteration = {l.extents.rank, l.extents.extents, 1, 2, views};
    Kernels kernels = way_to_run(trial % WAY_COUNT, true);
    cr_assert_null(kernels_gather(&kernels, &iteration, l.bounds));
    l.indices[l.extents.extents[0] - 1] = (int32_t)(trial % 2 ? l.bounds.high : l.bounds.low - 1);
    Error *error = kernels_gather(&kernels, &iteration, l.bounds);
    cr_assert(error && strstr(error->message, "leaves its buffer"));
    cr_assert(tensor_same(&l.slices, &expected), "trial %d", trial);
    error_free(error), free(l.indices);
    free_tensors((Tensor[]){l.table, l.slices, expected}, 3);
  }
}

Test(iteration, scatter_updates_in_order_skips_negative_indices_and_refuses_stray_ones) {
  uint64_t seed = 7;
  for (int trial = 0; trial < 120; trial++) {
    DType type = trial % 2 ? DTYPE_F32 : DTYPE_I32;
    Lookup l = random_lookup(&seed, type);
    Steps steps = {0};
    int old = step_input(&steps, type), update = step_input(&steps, type), kind = trial % 3;
    int result =
        kind ? step_op(&steps, kind == 1 ? MICRO_ADD : MICRO_SUB, type, update, old) : update;
    Micro *micro = steps_prepare(&steps, 1, &result);
    l.indices[0] = -1;
    Tensor expected = tensor_clone(&l.table);
    int64_t index[MAX_RANK] = {0};
    do {
      if (l.indices[index[0]] < 0) continue;
      int64_t at = tensor_offset(&expected, index, l.extents.rank) + l.indices[index[0]];
      double x = tensor_get(&l.slices, tensor_offset(&l.slices, index, l.extents.rank));
      tensor_set(&expected, at, x + (kind == 2 ? -1 : kind) * tensor_get(&expected, at));
    } while (index_next(index, &l.extents));
    View views[] = {
        tensor_view(&l.table), {l.indices, DTYPE_I32, l.index_strides, 0}, tensor_view(&l.slices)};
    IterationSpace iteration = {l.extents.rank, l.extents.extents, 1, 2, views};
    Kernels kernels = way_to_run(trial / 6 % WAY_COUNT, true);
    cr_assert_null(kernels_scatter(&kernels, &iteration, micro, &l.bounds));
    l.indices[l.extents.extents[0] - 1] = (int32_t)l.bounds.high;
    Error *error = kernels_scatter(&kernels, &iteration, micro, &l.bounds);
    cr_assert(error && error->code == ERR_OUT_OF_RANGE);
    cr_assert(tensor_same(&l.table, &expected), "trial %d", trial);
    error_free(error), free(l.indices), micro_destroy(micro);
    free_tensors((Tensor[]){l.table, l.slices, expected}, 3);
  }
}

// Some trials have slices that overlap in part, which threads must not share.
Test(iteration, a_scatter_of_many_rows_adds_in_order_on_any_threads) {
  enum { ROWS = 50, WIDTH = 272, COUNT = 1000 };
  static float table[ROWS * WIDTH], expected[ROWS * WIDTH], updates[COUNT * WIDTH];
  int32_t offsets[COUNT];
  uint64_t seed = 9;
  Micro *add = micro_binary(MICRO_ADD, DTYPE_F32);
  for (int trial = 0; trial < 2 * WAY_COUNT; trial++) {
    memset(table, 0, sizeof table), memset(expected, 0, sizeof expected);
    for (int i = 0; i < COUNT; i++) {
      offsets[i] = (int32_t)(random_below(&seed, ROWS) - 1) * WIDTH + trial % 2 * (i % 7);
      for (int j = 0; j < WIDTH; j++) {
        updates[i * WIDTH + j] = 1 / (float)(1 + random_below(&seed, 1000));
        if (offsets[i] >= 0) expected[offsets[i] + j] += updates[i * WIDTH + j];
      }
    }
    View views[] = {{table, DTYPE_F32, (int64_t[]){0, 1}, 0},
                    {offsets, DTYPE_I32, (int64_t[]){1, 0}, 0},
                    {updates, DTYPE_F32, (int64_t[]){WIDTH, 1}, 0}};
    Kernels kernels = way_to_run(trial / 2, true);
    cr_assert_null(kernels_scatter(&kernels,
                                   &(IterationSpace){2, (int64_t[]){COUNT, WIDTH}, 1, 2, views},
                                   add, &(Bounds){0, ROWS * WIDTH}));
    cr_assert_arr_eq(table, expected, sizeof table, "trial %d", trial);
  }
  micro_destroy(add);
}
