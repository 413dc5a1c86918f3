// Turns each op that computes or assembles tensors into kernels.
#include "compiler/plan/expression.h"
#include "compiler/plan/lowering.h"

static Tensor *define_result(PlanLowering *lowering, const Op *op, int index) {
  const Value *result = ir_result(op, index);
  return facts_of(lowering, result)->tensor = tensor_create(lowering->plan, &result->shape);
}

static Access dense_result(PlanLowering *lowering, const Op *op, int index) {
  return access_dense(define_result(lowering, op, index), &ir_result(op, index)->shape);
}

static Access dense_operand(PlanLowering *lowering, const Kernel *kernel, Value *value) {
  return find_access(lowering, kernel, value, access_dense(NULL, &value->shape));
}

static void lower_reduce(PlanLowering *lowering, Block *block, const Op *op) {
  Plan *plan = lowering->plan;
  const Shape *shape = &ir_operand(op, 0)->shape;
  int count = op->results.count;
  Ints dimensions = attr_ints(&op->attrs, "dimensions");
  Kernel *kernel = kernel_create(plan, STAGE_MAP, shape->rank, shape->dims);
  Access result = {0};
  int64_t stride = 1;
  for (int dim = shape->rank - 1; dim >= 0; dim--) {
    if (ints_find(dimensions, dim) >= 0) {
      kernel->reduced |= 1U << dim;
    } else {
      result.strides[dim] = stride;
      stride *= shape->dims[dim];
    }
  }
  kernel->stages.items[0].axes &= ~kernel->reduced;
  kernel->stages.items[0].sets_initial = true;
  const Access *still = ARENA_NEW(plan->arena, Access);
  for (int i = 0; i < count; i++) {
    int initial = compute_value(lowering, kernel, ir_operand(op, count + i), still);
    result.tensor = define_result(lowering, op, i);
    stage_store(plan, &kernel->stages.items[0], &result, initial);
  }
  Stage fold = {.kind = STAGE_REDUCE,
                .axes = axes_below(shape->rank),
                .reduced = kernel->reduced,
                .sums_products = attr_int(&op->attrs, "sums_products", 0),
                .region = ir_region(op, 0)};
  VEC_PUSH(plan->arena, &kernel->stages, fold);
  const Access *map = kernel_open_map(plan, kernel, access_dense(NULL, shape));
  for (int i = 0; i < count; i++) {
    int element = compute_value(lowering, kernel, ir_operand(op, i), map);
    stage_store(plan, &kernel->stages.items[1], &kernel->stages.items[0].outputs.items[i], element);
  }
  add_kernel(plan, block, op, kernel, true);
}

static void lower_sort(PlanLowering *lowering, Block *block, const Op *op) {
  Plan *plan = lowering->plan;
  const Shape *shape = &ir_operand(op, 0)->shape;
  int64_t dimension = attr_int(&op->attrs, "dimension", -1);
  Kernel *kernel = kernel_create(plan, STAGE_SORT, shape->rank, shape->dims);
  Stage *stage = &kernel->stages.items[0];
  kernel->whole = stage->reduced = 1U << (dimension < 0 ? dimension + shape->rank : dimension);
  stage->region = ir_region(op, 0);
  stage->kept = attr_int(&op->attrs, "kept", 0);
  for (int i = 0; i < op->operands.count; i++) {
    VEC_PUSH(plan->arena, &stage->inputs, dense_operand(lowering, kernel, ir_operand(op, i)));
    VEC_PUSH(plan->arena, &stage->outputs, dense_result(lowering, op, i));
  }
  add_kernel(plan, block, op, kernel, false);
}

// One window of a take or put. Its first axis is left to the offsets.
static Access window_access(const Op *op, Tensor *tensor) {
  Access access = {.tensor = tensor};
  Ints strides = attr_ints(&op->attrs, "strides");
  for (int i = 0; i < strides.count; i++) access.strides[1 + i] = strides.items[i];
  return access;
}

static void lower_take(PlanLowering *lowering, Block *block, const Op *op) {
  Plan *plan = lowering->plan;
  const Shape *shape = &ir_result(op, 0)->shape;
  Kernel *kernel = kernel_create(plan, STAGE_GATHER, shape->rank, shape->dims);
  Stage *stage = &kernel->stages.items[0];
  VEC_PUSH(plan->arena, &stage->inputs, window_access(op, tensor_of(lowering, ir_operand(op, 0))));
  VEC_PUSH(plan->arena, &stage->inputs, dense_operand(lowering, kernel, ir_operand(op, 1)));
  VEC_PUSH(plan->arena, &stage->outputs, dense_result(lowering, op, 0));
  add_kernel(plan, block, op, kernel, true);
}

static Tensor *alias_or_copy_operand(PlanLowering *lowering, Block *block, const Op *op,
                                     int index) {
  Tensor *tensor =
      alias_or_copy(lowering, block, op, ir_operand(op, index), ALIAS_FOR_UPDATE, NULL);
  return facts_of(lowering, ir_result(op, index))->tensor = tensor;
}

static void lower_put(PlanLowering *lowering, Block *block, const Op *op) {
  Plan *plan = lowering->plan;
  int count = op->results.count;
  const Shape *shape = &ir_operand(op, count + 1)->shape;
  Kernel *kernel = kernel_create(plan, STAGE_SCATTER, shape->rank, shape->dims);
  Stage *stage = &kernel->stages.items[0];
  stage->region = ir_region(op, 0);
  for (int i = count; i < op->operands.count; i++) {
    VEC_PUSH(plan->arena, &stage->inputs, dense_operand(lowering, kernel, ir_operand(op, i)));
  }
  for (int i = 0; i < count; i++) {
    VEC_PUSH(plan->arena, &stage->outputs,
             window_access(op, alias_or_copy_operand(lowering, block, op, i)));
  }
  add_kernel(plan, block, op, kernel, false);
}

static void lower_update(PlanLowering *lowering, Block *block, const Op *op) {
  const Shape *shape = &ir_result(op, 0)->shape;
  Value *update = ir_operand(op, 1);
  Access to = access_dense(NULL, shape);
  shift_by_starts(lowering, &to, shape, &update->shape, op->operands.items + 2);
  bool in_host_memory = facts_of(lowering, ir_result(op, 0))->in_host_memory;
  if (in_host_memory || facts_of(lowering, before_reshapes(ir_operand(op, 0)))->feeds_updater)
    tensor_of(lowering, update);
  to.tensor = alias_or_copy_operand(lowering, block, op, 0);
  if (in_host_memory) tensor_pin(to.tensor, SPACE_HOST);
  write_value(lowering, block, op, &update->shape, update, to, false);
}

static void lower_concatenate(PlanLowering *lowering, Block *block, const Op *op) {
  int64_t dim = attr_int(&op->attrs, "dimension", 0);
  Access to = dense_result(lowering, op, 0);
  for (int i = 0; i < op->operands.count; i++) {
    Value *part = ir_operand(op, i);
    int64_t step = part->shape.dims[dim] * to.strides[dim];
    Access both[] = {to, to};
    both[1].offset += step;
    if (i + 1 < op->operands.count &&
        write_siblings(lowering, block, op, op->operands.items + i, both)) {
      i++;
      step *= 2;
    } else {
      write_value(lowering, block, op, &part->shape, part, to, false);
    }
    to.offset += step;
  }
}

static void fill_borders(PlanLowering *lowering, Block *block, const Op *op, Access to) {
  Ints low = attr_ints(&op->attrs, "edge_padding_low"),
       high = attr_ints(&op->attrs, "edge_padding_high");
  Shape border = ir_result(op, 0)->shape;
  for (int dim = 0; dim < border.rank; dim++) {
    int64_t inner = ir_operand(op, 0)->shape.dims[dim];
    border.dims[dim] = low.items[dim];
    write_value(lowering, block, op, &border, ir_operand(op, 1), to, false);
    to.offset += low.items[dim] * to.strides[dim];
    Access after = to;
    after.offset += inner * to.strides[dim];
    border.dims[dim] = high.items[dim];
    write_value(lowering, block, op, &border, ir_operand(op, 1), after, false);
    border.dims[dim] = inner;
  }
}

static void lower_pad(PlanLowering *lowering, Block *block, const Op *op) {
  const Shape *shape = &ir_result(op, 0)->shape;
  Ints low = attr_ints(&op->attrs, "edge_padding_low"),
       interior = attr_ints(&op->attrs, "interior_padding");
  Access whole = dense_result(lowering, op, 0), inside = whole;
  bool has_gaps = false;
  for (int dim = 0; dim < shape->rank; dim++) {
    inside.offset += low.items[dim] * whole.strides[dim];
    if (ir_operand(op, 0)->shape.dims[dim] < 2 || !interior.items[dim]) continue;
    inside.strides[dim] *= interior.items[dim] + 1;
    has_gaps = true;
  }
  if (has_gaps || shape_elements(shape) < FEWEST_ELEMENTS_FOR_BORDERS) {
    write_value(lowering, block, op, shape, ir_operand(op, 1), whole, false);
    whole.tensor->initialized_at = whole.tensor->ready;
    whole.tensor->escapes = true;  // So that the fill stays ahead of what follows.
  } else {
    fill_borders(lowering, block, op, whole);
  }
  write_value(lowering, block, op, &ir_operand(op, 0)->shape, ir_operand(op, 0), inside, false);
}

static void lower_place(PlanLowering *lowering, Block *block, const Op *op) {
  if (facts_of(lowering, ir_result(op, 0))->fusion_group == NO_FUSION_GROUP) return;
  Value *value = ir_operand(op, 0);
  MemorySpace space = (MemorySpace)attr_int(&op->attrs, "space", SPACE_HBM);
  Tensor *source = tensor_of(lowering, value);
  if (attr_int(&op->attrs, "unfused", 0)) {
    tensor_pin(source, space);
    source->producer = source->last_reader = NULL;
  }
  if (tensor_is_on_host(source) == (space == SPACE_HOST) || lowering->plan->on_host) {
    facts_of(lowering, ir_result(op, 0))->tensor = source;
    return;
  }
  Access to = dense_result(lowering, op, 0);
  if (space == SPACE_HOST) tensor_pin(to.tensor, space);
  write_value(lowering, block, op, &value->shape, value, to, false);
}

// Copies out a small view now, if its user would read it only after its tensor is updated. The old
// contents would otherwise stay live, and the update would have to copy them all.
static void read_before_update(PlanLowering *lowering, const Op *view) {
  Value *part = ir_result(view, 0), *whole = before_reshapes(ir_operand(view, 0));
  ValueFacts *source = facts_of(lowering, whole);
  if (!source->updater || shape_elements(&part->shape) >= shape_elements(&whole->shape)) return;
  int read_rank = facts_of(lowering, part)->read_rank;
  int update_rank = facts_of(lowering, ir_result(source->updater, 0))->op_rank;
  if (read_rank == update_rank && source->updater->kind == OP_DYNAMIC_UPDATE_SLICE) {
    source->feeds_updater = true;
  } else if (read_rank <= update_rank) {
    tensor_of(lowering, part);
  }
}

// Composing index maps recurses, so a long chain of views or of looked-up indices gets a tensor now
// and then. A reshape cannot end one, as its tensor is its operand's.
static void limit_composed_ops(PlanLowering *lowering, const Op *op) {
  ValueFacts *facts = facts_of(lowering, ir_result(op, 0));
  for (int i = 0; i < op->operands.count; i++) {
    const ValueFacts *operand = facts_of(lowering, ir_operand(op, i));
    if (!value_is_loaded(operand))
      facts->composed_ops = MAX(facts->composed_ops, operand->composed_ops + 1);
  }
  if (facts->composed_ops <= MOST_COMPOSED_OPS || op->kind == OP_RESHAPE) return;
  facts->recompute_steps = 0;
  tensor_of(lowering, ir_result(op, 0));
}

// Whether the op rounds a large product, which the matmul's own kernel should do. A consumer that
// joined some other kernel would otherwise have the product stored at full width.
static bool rounds_product(const PlanLowering *lowering, const Op *op) {
  const Value *result = ir_result(op, 0);
  return op_added_bits(op) < 0 && ir_defined_by(ir_operand(op, 0), OP_DOT_GENERAL) &&
         !facts_of(lowering, result)->is_widened &&
         is_large(lowering->plan, shape_elements(&result->shape));
}

static void lower_inlinable(PlanLowering *lowering, const Op *op) {
  const ValueFacts *facts = facts_of(lowering, ir_result(op, 0));
  if (facts->fusion_group == NO_FUSION_GROUP || facts->in_register) return;
  limit_composed_ops(lowering, op);
  if (facts->recompute_steps) return;
  if (op_is_view(op)) {
    read_before_update(lowering, op);
  } else if ((facts->fusion_group == MANY_FUSION_GROUPS && !facts->is_duplicated) ||
             rounds_product(lowering, op)) {
    tensor_of(lowering, ir_result(op, 0));
  }
}

bool lower_tensor_op(PlanLowering *lowering, Block *block, const Op *op) {
  if (op_is_view(op) || op_is_elementwise(op)) {
    lower_inlinable(lowering, op);
    return true;
  }
  switch (op->kind) {
    case OP_CONSTANT:
    case OP_IOTA:
    case OP_LAUNCH_SEED:
    case OP_DEVICE_ID: break;  // Made where they are used.
    case OP_REDUCE: lower_reduce(lowering, block, op); break;
    case OP_DOT_GENERAL: lower_matmul(lowering, block, op); break;
    case OP_SORT: lower_sort(lowering, block, op); break;
    case OP_TAKE: lower_take(lowering, block, op); break;
    case OP_PUT: lower_put(lowering, block, op); break;
    case OP_DYNAMIC_UPDATE_SLICE: lower_update(lowering, block, op); break;
    case OP_CONCATENATE: lower_concatenate(lowering, block, op); break;
    case OP_PAD: lower_pad(lowering, block, op); break;
    case OP_PLACE: lower_place(lowering, block, op); break;
    default: return false;
  }
  return true;
}
