// Replaces every value of tuple type by its leaves.
#include "compiler/read/reader.h"

typedef struct {
  Module *module;
  Table leaves;  // From a tuple's id to its ValueList.
  int64_t leaves_made;
} Flattener;

// A large tuple type costs few bytes of input each time that it is used.
enum { MAX_LEAVES_MADE = 1 << 22 };

static void push(Flattener *flattener, const Location *at, ValueList *list, Value *value) {
  if (++flattener->leaves_made > MAX_LEAVES_MADE) {
    ir_fail(flattener->module, at, ERR_EXHAUSTED, "tuples expand to more than %d values",
            MAX_LEAVES_MADE);
  }
  VEC_PUSH(flattener->module->arena, list, value);
}

static void set_leaves(Flattener *flattener, const Value *tuple, Value *const *leaves) {
  Arena *arena = flattener->module->arena;
  *table_slot(arena, &flattener->leaves, &tuple->id, sizeof tuple->id) =
      ARENA_COPY(arena, Value *, leaves, tuple->tuple->leaf_count);
}

static void add_leaves(Flattener *flattener, const Location *at, Op *op, Type type,
                       ValueList *list) {
  if (!type.tuple) {
    Value leaf = {type.shape, .op = op, .index = list->count,
                  .id = flattener->module->value_count++};
    push(flattener, at, list, ARENA_COPY(flattener->module->arena, Value, &leaf, 1));
    return;
  }
  for (int i = 0; i < type.tuple->elements.count; i++) {
    add_leaves(flattener, at, op, type.tuple->elements.items[i], list);
  }
}

static bool has_tuple(const ValueList *values) {
  for (int i = 0; i < values->count; i++) {
    if (values->items[i]->tuple) return true;
  }
  return false;
}

// Flattens an op's results or a region's arguments.
static void flatten_definitions(Flattener *flattener, const Location *at, ValueList *values) {
  if (!has_tuple(values)) return;
  ValueList flat = {0};
  for (int i = 0; i < values->count; i++) {
    Value *value = values->items[i];
    value->index = flat.count;
    if (value->tuple) {
      add_leaves(flattener, at, value->op, type_of(value), &flat);
      set_leaves(flattener, value, flat.items ? flat.items + value->index : NULL);
    } else {
      VEC_PUSH(flattener->module->arena, &flat, value);
    }
  }
  *values = flat;
}

static void flatten_operands(Flattener *flattener, Op *op) {
  ir_resolve_operands(op);
  if (!has_tuple(&op->operands)) return;
  ValueList flat = {0};
  for (int i = 0; i < op->operands.count; i++) {
    Value *value = ir_operand(op, i);
    Value **leaves =
        value->tuple ? table_get(&flattener->leaves, &value->id, sizeof value->id) : &value;
    int count = value->tuple ? value->tuple->leaf_count : 1;
    for (int j = 0; j < count; j++) push(flattener, op->location, &flat, leaves[j]);
  }
  op->operands = flat;
}

// Makes a tuple or get_tuple_element op's result stand for some of its operands' leaves.
static void dissolve(Flattener *flattener, Op *op) {
  int first = 0;
  for (int i = 0; op->kind != OP_TUPLE && i < attr_int(&op->attrs, "index", 0); i++) {
    const TupleType *before = ir_operand(op, 0)->tuple->elements.items[i].tuple;
    first += before ? before->leaf_count : 1;
  }
  flatten_operands(flattener, op);
  Value *result = ir_result(op, 0);
  if (result->tuple) {
    set_leaves(flattener, result, op->operands.items ? op->operands.items + first : NULL);
  } else if (first < op->operands.count) {
    ir_replace(result, ir_operand(op, first));
  }
  ir_op_remove(op);
}

static void flatten_region(Flattener *flattener, const Location *at, Region *region) {
  flatten_definitions(flattener, at, &region->arguments);
  FOR_EACH_OP (op, region) {
    if (op->kind == OP_TUPLE || op->kind == OP_GET_TUPLE_ELEMENT) {
      dissolve(flattener, op);
      continue;
    }
    flatten_operands(flattener, op);
    for (int i = 0; i < op->regions.count; i++) {
      flatten_region(flattener, op->location, ir_region(op, i));
    }
    flatten_definitions(flattener, op->location, &op->results);
  }
}

// Leaves have no attributes: what a tuple's say is about the whole.
static AttrList *spread_attributes(Module *module, const AttrList *lists, const ValueList *values,
                                   int flat_count) {
  AttrList *spread = ARENA_ARRAY(module->arena, AttrList, flat_count);
  for (int i = 0, at = 0; i < values->count; i++) {
    const TupleType *tuple = values->items[i]->tuple;
    if (!tuple) spread[at] = lists[i];
    at += tuple ? tuple->leaf_count : 1;
  }
  return spread;
}

void flatten_tuples(Module *module) {
  Flattener flattener = {.module = module};
  for (int i = 0; i < module->functions.count; i++) {
    Function *function = module->functions.items[i];
    Region *body = function->body;
    ValueList arguments = body->arguments, results = body->last->operands;
    flatten_region(&flattener, function->location, body);

    int count = body->arguments.count;
    function->argument_attrs.items =
        spread_attributes(module, function->argument_attrs.items, &arguments, count);
    function->argument_attrs.count = function->argument_attrs.capacity = count;
    count = body->last->operands.count;
    function->result_attrs.items =
        spread_attributes(module, function->result_attrs.items, &results, count);
    function->result_attrs.count = function->result_attrs.capacity = count;
  }
}
