// Sorts, and the top k as the first k of a sort.
#include <math.h>

#include "compiler/expand/ops/lowerings.h"

void lower_sort(Builder *b, Op *op) {
  (void)b;
  int dim = (int)attr_int(&op->attrs, "dimension", 0);
  if (size_of(ir_operand(op, 0), dim) == 1) ir_replace_op(op, op->operands.items);
}

Op *sort_begin(Builder *b, int count, Value *const *operands, int dim) {
  Op *sort = ir_op_add(b, OP_SORT, count, operands);
  for (int i = 0; i < count; i++) ir_result_add(b->module, sort, operands[i]->shape);
  attr_set_int(b->module, &sort->attrs, "dimension", dim);
  attr_set_int(b->module, &sort->attrs, "is_stable", 1);
  return sort;
}

// Says that no more of the sort's results is needed than the op's results hold.
static void need_first(Builder *b, Op *sort, const Op *op, int dim) {
  int64_t kept = 0;
  for (int i = 0; i < op->results.count; i++) {
    if (dim < rank_of(ir_result(op, i))) kept = MAX(kept, size_of(ir_result(op, i), dim));
  }
  if (kept < size_of(ir_result(sort, 0), dim)) attr_set_int(b->module, &sort->attrs, "kept", kept);
}

// Replaces each of the op's results by as much of its counterpart in `all` as it holds.
static void keep_first(Builder *b, Op *op, Value *const *all, int dim) {
  Value **results = values_create(b, op->results.count);
  for (int i = 0; i < op->results.count; i++) {
    const Value *result = ir_result(op, i);
    Value *sorted = all[i];
    int64_t kept = dim < rank_of(result) ? MIN(size_of(result, dim), size_of(sorted, dim)) : 0;
    results[i] = build_slice_in_dim(b, sorted, dim, 0, kept);
    if (!shape_equal(&results[i]->shape, &result->shape)) {
      refuse(b, op, ERR_INVALID, "result %d cannot be %s", i, shape_text(&result->shape).text);
    }
  }
  ir_replace_op(op, results);
}

void lower_top_k(Builder *b, Op *op) {
  if (op->operands.count != 1 || op->results.count != 2 || !rank_of(ir_operand(op, 0))) {
    refuse(b, op, ERR_INVALID, "it takes one tensor, and gives values and indices");
  }
  Value *x = ir_operand(op, 0);
  int last = rank_of(x) - 1;
  Value *operands[] = {x, build_iota(b, shape_as(x->shape, DTYPE_I32), last)};
  Op *sort = sort_begin(b, 2, operands, last);
  Builder inside = scalar_region_begin(b, sort, 2, operands, true);
  Value *greater =
      gt(&inside, inside.region->arguments.items[0], inside.region->arguments.items[1]);
  attr_set_string(b->module, &greater->op->attrs, "compare_type", "TOTALORDER");
  build_return(&inside, 1, &greater);
  need_first(b, sort, op, last);
  keep_first(b, op, sort->results.items, last);
}

static bool is_comparator_of(const Region *region, const Op *op) {
  if (region->arguments.count != op->operands.count || region->last->operands.count != 1)
    return false;
  for (int i = 0; i < region->arguments.count; i++) {
    const Value *x = ir_operand(op, i / 2);
    Shape expected = shape_scalar(type_of(x));
    if (!shape_equal(&region->arguments.items[i]->shape, &expected) ||
        !shape_equal(&ir_operand(op, op->results.count + i / 2)->shape, &expected) ||
        !shape_same_dims(&x->shape, &ir_operand(op, 0)->shape))
      return false;
  }
  Shape boolean = shape_scalar(DTYPE_I1);
  return shape_equal(&ir_operand(region->last, 0)->shape, &boolean);
}

// How many bins a TPU reduces `size` elements to, as JAX's approx_top_k_reduction_output_size gives
// it. The recall is about exp((1 - k) / bins): Chern and others, "TPU-KNN" (2022).
static int64_t bin_count(const Op *op, int64_t size, int rank) {
  const Attr *target = custom_call_attr(op, "recall_target");
  double recall = target && target->kind == ATTR_FLOAT ? target->real : 1;
  int64_t tile = rank == 1 ? 1024 : 128, k = custom_call_int(op, "top_k", size);
  int64_t whole = MAX(custom_call_int(op, "reduction_input_size_override", -1), size);
  if (size <= tile) return size;
  if (k == 1) return tile;
  if (!(recall > 0 && recall < 1)) return size;
  int64_t needed = (int64_t)MIN(MAX((1 - (double)k) / log(recall), (double)tile), (double)size);
  int64_t tiles = ceil_div(size, tile), fold = 1;
  while (fold <= whole / needed / 2 && fold < tiles) fold *= 2;
  return fold == 1 ? size : ceil_div(tiles, fold) * tile;
}

// Whether the comparator puts the element `x` before `y`. Each is one scalar for every operand.
static Value *precedes(Builder *b, const Region *comparator, Value *const *x, Value *const *y) {
  Value **paired = values_create(b, comparator->arguments.count);
  for (int i = 0; i < comparator->arguments.count; i++) paired[i] = (i % 2 ? y : x)[i / 2];
  return ir_inline_region(b, comparator, paired).items[0];
}

// The best element of each bin, where element i is in bin i % bins. The earliest wins a tie, so
// that padding never displaces an element.
static Value **best_of_bins(Builder *b, const Op *op, int dim, int64_t bins) {
  int count = op->results.count;
  int64_t size = size_of(ir_operand(op, 0), dim), depth = ceil_div(size, bins);
  Value **inputs = values_create(b, count + 1), **initials = values_create(b, count + 1);
  for (int i = 0; i < count; i++) {
    initials[i] = ir_operand(op, count + i);
    Value *padded = tensor_pad_dim(b, ir_operand(op, i), initials[i], dim, 0, depth * bins - size);
    inputs[i] = tensor_split_dim(b, padded, dim, depth);
  }
  inputs[count] = build_iota(b, shape_as(inputs[0]->shape, DTYPE_I32), dim);
  initials[count] = scalar_index(b, INT32_MAX);
  Op *reduce = reduce_begin(b, count + 1, inputs, initials, INTS(dim));
  Builder body = scalar_region_begin(b, reduce, count + 1, inputs, false), *inside = &body;
  Value **x = body.region->arguments.items, **y = x + count + 1,
        **best = values_create(b, count + 1);
  Value *may_stay = invert(inside, precedes(inside, ir_region(op, 0), y, x));
  Value *wins_tie = both(inside, may_stay, lt(inside, x[count], y[count]));
  Value *stays = either(inside, precedes(inside, ir_region(op, 0), x, y), wins_tie);
  for (int i = 0; i <= count; i++) best[i] = choose(inside, stays, x[i], y[i]);
  build_return(inside, count + 1, best);
  return reduce->results.items;
}

// As on a TPU, keeps the best of each bin and sorts those, so it misses one of the top k whenever
// two share a bin. The host, and a call that asks for the fallback, give the exact answer.
void lower_approx_top_k(Builder *b, Op *op) {
  int count = op->results.count;
  int64_t dim = custom_call_int(op, "reduction_dim", -1);
  if (!count || op->operands.count != 2 * count || op->regions.count != 1 || dim < 0 ||
      dim >= rank_of(ir_operand(op, 0)) || !is_comparator_of(ir_region(op, 0), op)) {
    refuse(b, op, ERR_INVALID,
           "it needs tensors, their initial values, a comparator and a reduction_dim");
  }
  Value **candidates = op->operands.items;
  int64_t size = size_of(candidates[0], (int)dim),
          bins = bin_count(op, size, rank_of(candidates[0]));
  int64_t wanted = dim < rank_of(ir_result(op, 0)) ? size_of(ir_result(op, 0), (int)dim) : size;
  bool is_exact = op->on_host || custom_call_int(op, "is_fallback", 0);
  if (!is_exact && bins < size && bins >= wanted) {
    candidates = best_of_bins(b, op, (int)dim, bins);
  }
  if (is_exact || custom_call_int(op, "aggregate_to_topk", 1) ||
      size_of(candidates[0], (int)dim) != wanted) {
    Op *sort = sort_begin(b, count, candidates, (int)dim);
    ir_region_copy(b->module, sort, ir_region(op, 0));
    need_first(b, sort, op, (int)dim);
    candidates = sort->results.items;
  }
  keep_first(b, op, candidates, (int)dim);
}
