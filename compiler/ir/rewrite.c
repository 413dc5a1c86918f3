// Replacing, walking and copying ops.
#include "compiler/ir/ir.h"

void ir_replace(Value *old_value, Value *new_value) {
  new_value = ir_resolve(new_value);
  if (old_value != new_value) old_value->replacement = new_value;
}

Value *ir_resolve(Value *value) {
  while (value->replacement) value = value->replacement;
  return value;
}

void ir_replace_op(Op *op, Value *const *values) {
  for (int i = 0; i < op->results.count; i++) ir_replace(ir_result(op, i), values[i]);
  ir_op_remove(op);
}

void ir_resolve_operands(Op *op) {
  for (int i = 0; i < op->operands.count; i++)
    op->operands.items[i] = ir_resolve(ir_operand(op, i));
}

void ir_rewrite(Module *module, Region *region, IrVisitor visit, void *context, bool revisit) {
  for (Op *op = region->first; op;) {
    ir_resolve_operands(op);
    for (int i = 0; i < op->regions.count; i++) {
      ir_rewrite(module, ir_region(op, i), visit, context, revisit);
    }
    Op *previous = op->previous, *next = ir_next_op(op);
    Builder builder = ir_builder_before(module, op);
    if (visit) visit(&builder, op, context);
    Op *first_built = previous ? previous->next : region->first;
    op = revisit && first_built != op ? first_built : next;
  }
}

void ir_map_set(Module *module, Table *map, const Value *from, Value *to) {
  *table_slot(module->arena, map, &from->id, sizeof from->id) = to;
}

Value *ir_map_get(const Table *map, const Value *from) {
  return table_get(map, &from->id, sizeof from->id);
}

static Value *mapped(const Table *map, Value *value) {
  value = ir_resolve(value);
  Value *found = ir_map_get(map, value);
  return found ? found : value;
}

static Region *clone_region(Module *module, Op *owner, const Region *region, Table *map) {
  Builder builder = ir_builder_before(module, owner);
  builder = ir_builder_inside(&builder, ir_region_add(module, owner));
  for (int i = 0; i < region->arguments.count; i++) {
    const Value *argument = region->arguments.items[i];
    Value *copy = ir_argument_add(module, builder.region, argument->shape);
    copy->tuple = argument->tuple;
    ir_map_set(module, map, argument, copy);
  }
  FOR_EACH_OP (op, region) ir_clone(&builder, op, map);
  return builder.region;
}

Op *ir_clone(Builder *builder, const Op *op, Table *map) {
  Module *module = builder->module;
  Op *copy = ir_op_add(builder, op->kind, op->operands.count, op->operands.items);
  for (int i = 0; i < op->operands.count; i++) {
    copy->operands.items[i] = mapped(map, ir_operand(op, i));
  }
  copy->attrs = attr_list_copy(module, &op->attrs);
  copy->location = op->location;
  if (!copy->origin) copy->origin = op->origin;
  copy->on_host |= op->on_host;
  for (int i = 0; i < op->regions.count; i++) clone_region(module, copy, ir_region(op, i), map);
  for (int i = 0; i < op->results.count; i++) {
    Value *result = ir_result_add(module, copy, ir_result(op, i)->shape);
    result->tuple = ir_result(op, i)->tuple;
    ir_map_set(module, map, ir_result(op, i), result);
  }
  return copy;
}

ValueList ir_inline_region(Builder *builder, const Region *region, Value *const *arguments) {
  Table map = {0};
  for (int i = 0; i < region->arguments.count; i++) {
    ir_map_set(builder->module, &map, region->arguments.items[i], arguments[i]);
  }
  for (const Op *op = region->first; op != region->last; op = op->next) ir_clone(builder, op, &map);
  ValueList results = {0};
  for (int i = 0; i < region->last->operands.count; i++) {
    VEC_PUSH(builder->module->arena, &results, mapped(&map, ir_operand(region->last, i)));
  }
  return results;
}

Region *ir_region_copy(Module *module, Op *op, const Region *region) {
  Table map = {0};
  return clone_region(module, op, region, &map);
}
