// Sorts values together with their positions, and checks the order that the positions give.
#include "sim/kernels/lanes.h"
#include "tests/kernels/fixture.h"

TestSuite(sort, .timeout = 120);

typedef enum { ASCENDING, DESCENDING, THEN_LATER_FIRST, WITHOUT_KEYS, ORDER_COUNT } Order;

static Micro *comparison(Order order, DType type) {
  Steps s = {0};
  int x = step_input(&s, type), y = step_input(&s, type);
  int i = step_input(&s, DTYPE_I32), j = step_input(&s, DTYPE_I32);
  int less =
      step_op(&s, MICRO_LT, DTYPE_I1, order == DESCENDING ? y : x, order == DESCENDING ? x : y);
  if (order == WITHOUT_KEYS)
    less = step_op(&s, MICRO_NE, DTYPE_I1, step_op(&s, MICRO_MIN, type, x, y), y);
  if (order == THEN_LATER_FIRST) {
    int tie = step_op(&s, MICRO_EQ, DTYPE_I1, x, y);
    int later = step_op(&s, MICRO_AND, DTYPE_I1, tie, step_op(&s, MICRO_LT, DTYPE_I1, j, i));
    less = step_op(&s, MICRO_OR, DTYPE_I1, less, later);
  }
  return steps_prepare(&s, 1, &less);
}

// The tensors are the sorted values and positions, and then the unsorted ones.
static bool is_sorted(const Tensor *t, const Extents *e, int axis, Order order) {
  int64_t index[MAX_RANK] = {0};
  do {
    int64_t at = tensor_offset(&t[0], index, e->rank),
            position_at = tensor_offset(&t[1], index, e->rank);
    double value = tensor_get(&t[0], at), position = tensor_get(&t[1], position_at);
    int64_t moved = ((int64_t)position - index[axis]) * t[2].strides[axis];
    if (value != tensor_get(&t[2], tensor_offset(&t[2], index, e->rank) + moved)) return false;
    if (!index[axis]) continue;
    double rise = value - tensor_get(&t[0], at - t[0].strides[axis]);
    double advance = position - tensor_get(&t[1], position_at - t[1].strides[axis]);
    if (rise == 0 ? (order == THEN_LATER_FIRST ? -advance : advance) <= 0
                  : (rise < 0) != (order == DESCENDING)) {
      return false;
    }
  } while (index_next(index, e));
  return true;
}

// Whether each row starts as that of `whole` does, and then has zeros.
static bool has_first(const Tensor *t, const Tensor *whole, const Extents *e, int axis,
                      int64_t kept) {
  int64_t index[MAX_RANK] = {0};
  do {
    int64_t at = tensor_offset(t, index, e->rank);
    if (tensor_get(t, at) != (index[axis] < kept ? tensor_get(whole, at) : 0)) return false;
  } while (index_next(index, e));
  return true;
}

Test(sort, rows_along_any_axis_come_out_in_stable_order) {
  static const DType types[] = {DTYPE_F32, DTYPE_I32, DTYPE_BF16, DTYPE_F64,
                                DTYPE_U8,  DTYPE_I64, DTYPE_U32};
  uint64_t seed = 1;
  for (int trial = 0; trial < 336; trial++) {
    Extents e = random_extents(&seed, 1 + (int)random_below(&seed, 3), trial % 11 ? 3000 : 80000);
    int axis = (int)random_below(&seed, e.rank);
    DType type = types[trial % COUNT_OF(types)];
    Order order = trial % ORDER_COUNT;
    Tensor t[] = {tensor_random(&seed, type, &e, 0), tensor_random(&seed, DTYPE_I32, &e, 0),
                  tensor_random(&seed, type, &e, 0),
                  tensor_random(&seed, DTYPE_I32, &e, ~(1U << axis))};
    if (random_below(&seed, 2)) tensor_roughen(&seed, &t[2]);
    for (int64_t i = 0; i < e.extents[axis]; i++)
      tensor_set(&t[3], t[3].origin + i * t[3].strides[axis], (double)i);
    Micro *less = comparison(order, type);
    cr_assert_eq(!less->sort_keys, order == WITHOUT_KEYS);
    View views[] = {tensor_view(&t[0]), tensor_view(&t[1]), tensor_view(&t[2]), tensor_view(&t[3])};
    Kernels kernels = way_to_run(trial % WAY_COUNT, true);
    IterationSpace space = {e.rank, e.extents, 2, 2, views};
    cr_assert_null(kernels_sort(&kernels, &space, less, axis, INT64_MAX));
    cr_assert(is_sorted(t, &e, axis, order), "trial %d", trial);
    Tensor whole[] = {tensor_clone(&t[0]), tensor_clone(&t[1])};
    int64_t kept = 1 + random_below(&seed, trial % 2 ? 4 : e.extents[axis] / 3 + 1);
    cr_assert_null(kernels_sort(&kernels, &space, less, axis, kept));
    for (int i = 0; i < 2; i++) {
      cr_assert(has_first(&t[i], &whole[i], &e, axis, kept), "trial %d", trial);
      free(whole[i].memory);
    }
    micro_destroy(less);
    for (size_t i = 0; i < COUNT_OF(t); i++) free(t[i].memory);
  }
}
