#include "compiler/emit/emitter.h"

#include <string.h>

Scope emit_open_scope(const Emitter *emitter) {
  Scope scope = emitter->used;
  scope.buffers = emitter->routine->buffers.count;
  return scope;
}

static bool is_open_scratch(const Buffer *buffer) { return buffer->last_use < 0; }

void emit_close_scope(Emitter *emitter, Scope scope, bool free_scratch) {
  Routine *routine = emitter->routine;
  VEC(Operand) freed = {0};
  for (int i = scope.buffers; free_scratch && i < routine->buffers.count; i++) {
    const Buffer *buffer = &routine->buffers.items[i];
    if (is_open_scratch(buffer) &&
        (buffer->slots > 1 || shape_bytes(&buffer->shape) >= SMALLEST_FREED_SCRATCH_BYTES)) {
      VEC_PUSH(emitter->plan->arena, &freed, (Operand){.buffer = i});
    }
  }
  if (freed.count)
    emit(emitter,
         &(Instruction){.opcode = ISA_FREE, .input_count = freed.count, .operands = freed.items});
  for (int i = scope.buffers; i < routine->buffers.count; i++) {
    Buffer *buffer = &routine->buffers.items[i];
    if (is_open_scratch(buffer))
      buffer->last_use = MAX(buffer->first_use, emit_position(emitter) - 1);
  }
  emitter->used = scope;
}

_Noreturn static void run_out_of(const Emitter *emitter, const char *what) {
  ir_fail(emitter->plan->module, emitter->op->location, ERR_EXHAUSTED,
          "%s needs more %s than %s has", ir_ops[emitter->op->kind].name, what,
          emitter->plan->chip->name);
}

Scalar emit_register(Emitter *emitter) {
  if (emitter->used.registers + 1 == REGISTER_COUNT) run_out_of(emitter, "scalar registers");
  return (Scalar){++emitter->used.registers, 0};
}

int emit_semaphores(Emitter *emitter, int count) {
  if (emitter->used.semaphores + count > FIRST_KERNEL_SEMAPHORE) run_out_of(emitter, "semaphores");
  emitter->used.semaphores += count;
  return emitter->used.semaphores - count;
}

int emit_as_is(Emitter *emitter, const Instruction *instruction) {
  __auto_type code = &emitter->routine->code;
  VEC_APPEND(emitter->program->arena, code, *instruction);
  code->items[code->count - 1].site = emitter->site;
  return code->count - 1;
}

int emit(Emitter *emitter, const Instruction *instruction) {
  Arena *arena = emitter->program->arena;
  Instruction copy = *instruction;
  int operand_count = copy.output_count + copy.input_count;
  if (isa_table[copy.opcode].unit != UNIT_SCALAR) copy.flags |= emitter->flags;
  copy.extents = copy.rank ? ARENA_COPY(arena, Scalar, copy.extents, copy.rank) : NULL;
  copy.operands = operand_count ? ARENA_COPY(arena, Operand, copy.operands, operand_count) : NULL;
  for (int i = 0; i < operand_count; i++) {
    const int64_t *strides = copy.operands[i].strides;
    copy.operands[i].strides = copy.rank ? ARENA_COPY(arena, int64_t, strides, copy.rank) : NULL;
  }
  return emit_as_is(emitter, &copy);
}

void emit_land(Emitter *emitter, int branch) {
  if (branch == NO_BRANCH) return;
  instruction_set_target(&emitter->routine->code.items[branch], emit_position(emitter));
}

static bool fold(Opcode opcode, Scalar a, Scalar b, Scalar *out) {
  if (opcode == ISA_ADD && (!a.reg || !b.reg)) {
    *out = (Scalar){a.reg + b.reg, a.constant + b.constant};
    return true;
  }
  if (b.reg) return false;
  int64_t x = a.constant, y = b.constant;
  switch (opcode) {
    case ISA_SUB: *out = scalar_plus(a, -y); return true;
    case ISA_MUL: *out = y == 1 ? a : scalar_constant(x * y); return !a.reg || y == 0 || y == 1;
    case ISA_DIV: *out = y == 1 ? a : scalar_constant(x / y); return !a.reg || y == 1;
    case ISA_REM: *out = scalar_constant(x % y); return !a.reg || y == 1;
    case ISA_MIN: *out = scalar_constant(MIN(x, y)); return !a.reg;
    case ISA_MAX: *out = scalar_constant(MAX(x, y)); return !a.reg;
    default: return false;
  }
}

Scalar emit_binary(Emitter *emitter, Opcode opcode, Scalar a, Scalar b) {
  Scalar result;
  if (fold(opcode, a, b, &result)) return result;
  result = emit_register(emitter);
  EMIT(emitter, opcode, result, a, b);
  return result;
}

Scalar emit_mad(Emitter *emitter, Scalar a, int64_t factor, Scalar addend) {
  Scalar result;
  if (fold(ISA_MUL, a, scalar_constant(factor), &result))
    return emit_binary(emitter, ISA_ADD, result, addend);
  result = emit_register(emitter);
  EMIT(emitter, ISA_MAD, result, a, scalar_constant(factor), addend);
  return result;
}

int emit_loop(Emitter *emitter, Scalar start, Scalar limit, Scalar *out_count) {
  *out_count = emit_register(emitter);
  return EMIT(emitter, ISA_LOOP, *out_count, start, limit);
}

void emit_next(Emitter *emitter, int loop) {
  EMIT(emitter, ISA_NEXT, scalar_constant(loop));
  emit_land(emitter, loop);
}

void emit_wait(Emitter *emitter, Scalar semaphore, int64_t count) {
  EMIT(emitter, ISA_WAIT, semaphore, scalar_constant(count));
}

int emit_buffer(Emitter *emitter, Buffer buffer) {
  buffer.site = emitter->site;
  VEC_APPEND(emitter->program->arena, &emitter->routine->buffers, buffer);
  return emitter->routine->buffers.count - 1;
}

int emit_scratch(Emitter *emitter, const Shape *shape, MemorySpace space, int slots) {
  if (emitter->plan->on_host) space = SPACE_HOST;
  int index = emit_buffer(emitter, (Buffer){.shape = *shape,
                                            .layout = layout_choose(emitter->plan->chip, shape),
                                            .space = space,
                                            .slots = slots,
                                            .first_use = emit_position(emitter),
                                            .last_use = -1});
  if (space != SPACE_VMEM) return index;
  Buffer *buffer = &emitter->routine->buffers.items[index];
  buffer->address = emitter->used.tile_address;
  emitter->used.tile_address += buffer_padded_bytes(buffer);
  if (emitter->used.tile_address > emitter->tile_limit) run_out_of(emitter, "VMEM");
  return index;
}

Tensor *emit_scratch_tensor(Emitter *emitter, const Shape *shape, MemorySpace space) {
  Tensor *tensor = tensor_create(emitter->plan, shape);
  tensor_pin(tensor, space);
  tensor->storage->buffer = emit_scratch(emitter, shape, space, 1);
  return tensor;
}

static void **interned(Emitter *emitter, InternedKind kind, const void *key, size_t size) {
  return table_slot(emitter->plan->arena, &emitter->interned[kind], key, size);
}

Tensor *emit_table(Emitter *emitter, const int32_t *values, int64_t count) {
  Plan *plan = emitter->plan;
  void **slot = interned(emitter, INTERNED_TABLE, values, (size_t)count * sizeof *values);
  if (*slot) return *slot;
  Tensor *table = *slot = tensor_create(plan, &(Shape){DTYPE_I32, 1, {count}});
  TensorStorage *storage = table->storage;
  Layout layout = layout_choose(plan->chip, &storage->shape);
  int64_t bytes = layout_padded_bytes(&layout, &storage->shape);
  storage->constant = ARENA_COPY(plan->arena, int32_t, values, count);
  if (emitter->table_bytes + bytes <= plan->chip->smem_bytes / 2) {
    storage->space = SPACE_SMEM;
    storage->address = plan->chip->smem_bytes / 2 + emitter->table_bytes;
    emitter->table_bytes += bytes;
  }
  return table;
}

int emit_buffer_of(Emitter *emitter, const Tensor *tensor) {
  TensorStorage *storage = tensor_storage(tensor);
  if (storage->buffer >= 0) return storage->buffer;
  Buffer buffer = {.shape = storage->shape,
                   .layout = storage_layout(emitter->plan, storage),
                   .space = storage->space,
                   .slots = 1,
                   .address = storage->address};
  if (storage->constant) {
    buffer.constant =
        ARENA_COPY(emitter->program->arena, char, storage->constant, shape_bytes(&storage->shape));
  }
  VEC_PUSH(emitter->plan->arena, &emitter->storages, storage);
  return storage->buffer = emit_buffer(emitter, buffer);
}

void emit_on_buffers(Emitter *emitter, Instruction instruction, const TensorList *outputs,
                     const TensorList *inputs) {
  instruction.output_count = outputs->count;
  instruction.input_count = inputs->count;
  instruction.operands = ARENA_ARRAY(emitter->plan->arena, Operand, outputs->count + inputs->count);
  for (int i = 0; i < outputs->count + inputs->count; i++) {
    const Tensor *tensor =
        i < outputs->count ? outputs->items[i] : inputs->items[i - outputs->count];
    instruction.operands[i].buffer = emit_buffer_of(emitter, tensor);
  }
  emit(emitter, &instruction);
}

Scalar emit_load(Emitter *emitter, const Tensor *tensor, Scalar element) {
  Operand source = {.buffer = emit_buffer_of(emitter, tensor), .offset = element};
  MemorySpace space = tensor_storage(tensor)->space;
  Scalar result = emit_register(emitter);
  Scope scope = emit_open_scope(emitter);
  if (!emitter->plan->on_host && space != SPACE_VMEM && space != SPACE_SMEM) {
    Shape shape = shape_scalar(tensor->shape.dtype);
    Operand copy[2] = {
        {.buffer = emit_scratch(emitter, &shape, SPACE_VMEM, 1), .flags = OPERAND_FRESH}, source};
    Scalar semaphore = scalar_constant(emit_semaphores(emitter, 1));
    emit(emitter, &(Instruction){ISA_DMA, .arguments = {semaphore}, .output_count = 1,
                                 .input_count = 1, .operands = copy});
    emit_wait(emitter, semaphore, 1);
    source = (Operand){.buffer = copy[0].buffer, .flags = OPERAND_LAST};
  }
  emit(emitter, &(Instruction){ISA_LOAD, emitter->flags, .arguments = {result}, .input_count = 1,
                               .operands = &source});
  emit_close_scope(emitter, scope, false);
  return result;
}

Scalar emit_index(Emitter *emitter, const Index *index) {
  if (index->tensor) return emit_load(emitter, index->tensor, scalar_constant(index->element));
  Scalar count = {index->counter ? index->counter->reg : 0, 0};
  return emit_mad(emitter, count, index->scale, scalar_constant(index->bias));
}

Scalar emit_offset(Emitter *emitter, const Access *access) {
  if (!access->shift_count) return scalar_constant(access->offset);
  Scalar sum = emit_register(emitter), offset = scalar_constant(access->offset);
  for (int i = 0; i < access->shift_count; i++) {
    const Shift *shift = &access->shifts[i];
    Scope scope = emit_open_scope(emitter);
    Scalar value = emit_index(emitter, &shift->index);
    if (shift->limit != UNCLAMPED) {
      if (shift->index.low < 0) value = emit_binary(emitter, ISA_MAX, value, scalar_constant(0));
      if (shift->index.high > shift->limit)
        value = emit_binary(emitter, ISA_MIN, value, scalar_constant(shift->limit));
    }
    EMIT(emitter, ISA_MAD, sum, value, scalar_constant(shift->stride), offset);
    offset = sum;
    emit_close_scope(emitter, scope, false);
  }
  return offset;
}

Shift shift_by_scalar(Emitter *emitter, Scalar value, int64_t stride) {
  Index index = index_constant(value.constant);
  if (value.reg) {
    index.counter = ARENA_COPY(emitter->plan->arena, Counter, &(Counter){value.reg}, 1);
    index.scale = 1;
  }
  return (Shift){index, UNCLAMPED, stride};
}

// The table holds pointers, so an index is stored through one.
static int interned_index(Emitter *emitter, InternedKind kind, const void *key, size_t size,
                          int next) {
  void **slot = interned(emitter, kind, key, size);
  if (!*slot) *slot = ARENA_COPY(emitter->plan->arena, int, &next, 1);
  return *(int *)*slot;
}

int emit_micro_program(Emitter *emitter, const MicroProgram *micro) {
  Program *program = emitter->program;
  size_t size;
  const void *key = micro_program_key(emitter->plan->arena, micro, &size);
  int index = interned_index(emitter, INTERNED_PROGRAM, key, size, program->micro_programs.count);
  if (index < program->micro_programs.count) return index;
  MicroProgram copy = *micro;
  copy.steps = ARENA_COPY(program->arena, MicroStep, micro->steps, micro->step_count);
  copy.outputs = ARENA_COPY(program->arena, int, micro->outputs, micro->output_count);
  VEC_PUSH(program->arena, &program->micro_programs, copy);
  return index;
}

const char *emit_text(Emitter *emitter, const char *string) {
  void **slot = interned(emitter, INTERNED_TEXT, string, strlen(string));
  if (!*slot) *slot = arena_strndup(emitter->program->arena, string, strlen(string));
  return *slot;
}

int emit_string(Emitter *emitter, const char *string) {
  Program *program = emitter->program;
  int index =
      interned_index(emitter, INTERNED_STRING, string, strlen(string), program->strings.count);
  if (index == program->strings.count)
    VEC_PUSH(program->arena, &program->strings, emit_text(emitter, string));
  return index;
}
