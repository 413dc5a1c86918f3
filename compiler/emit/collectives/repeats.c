#include "compiler/emit/collectives/repeats.h"

#include <string.h>

#include "base/key.h"
#include "compiler/plan/expression.h"

// A step's code, and the buffers that it added, as they were when its emission ended.
typedef struct {
  const Step *step;
  int first_pc;
  int instruction_count;
  int first_buffer;
  int buffer_count;
  const Buffer *buffers;
} Original;

static int count_operands(const Step *step) { return step->inputs.count + step->outputs.count; }

static const Tensor *operand_of(const Step *step, int index) {
  return index < step->inputs.count ? step->inputs.items[index]
                                    : step->outputs.items[index - step->inputs.count];
}

// The first operand that lies in this buffer, or -1.
static int find_operand(const Step *step, int buffer) {
  for (int i = 0; i < count_operands(step); i++) {
    if (tensor_storage(operand_of(step, i))->buffer == buffer) return i;
  }
  return -1;
}

static void describe_step(Emitter *emitter, const Step *step, WordKey *key) {
  Arena *arena = emitter->plan->arena;
  KEY_ADD(arena, key, (intptr_t)step->collective, emitter->flags, emitter->used.registers,
          emitter->used.semaphores, emitter->used.tile_address, emitter->tile_limit);
  for (int i = 0; i < count_operands(step); i++) {
    const Tensor *tensor = operand_of(step, i);
    const TensorStorage *storage = tensor_storage(tensor);
    KEY_ADD(arena, key, find_operand(step, emit_buffer_of(emitter, tensor)), storage->space,
            storage->major_dims, storage->is_prefetched, storage->shape.dtype, storage->shape.rank);
    key_add_words(arena, key, storage->shape.dims, storage->shape.rank);
  }
  if (!step->op->regions.count) return;
  MicroProgram combiner = region_program(emitter->plan, ir_region(step->op, 0));
  size_t size;
  const int64_t *words = micro_program_key(arena, &combiner, &size);
  key_add_words(arena, key, words, (int)(size / sizeof *words));
}

// Gives the copy its own scratch buffers. Returns the number that each of the original's buffers
// has in the copy. Tables are shared.
static const int *copy_buffers(Emitter *emitter, const Original *original) {
  int *numbers = ARENA_ARRAY(emitter->plan->arena, int, original->buffer_count);
  int distance = emit_position(emitter) - original->first_pc;
  for (int i = 0; i < original->buffer_count; i++) {
    Buffer buffer = original->buffers[i];
    buffer.first_use += distance;
    if (buffer.last_use >= 0) buffer.last_use += distance;
    numbers[i] = buffer.constant ? original->first_buffer + i : emit_buffer(emitter, buffer);
  }
  return numbers;
}

static int renumber(const Original *original, const Step *step, const int *numbers, int buffer) {
  if (buffer >= original->first_buffer) return numbers[buffer - original->first_buffer];
  int operand = find_operand(original->step, buffer);
  return operand < 0 ? buffer : tensor_storage(operand_of(step, operand))->buffer;
}

static void emit_copy(Emitter *emitter, const Step *step, const Original *original) {
  const int *numbers = copy_buffers(emitter, original);
  int distance = emit_position(emitter) - original->first_pc;
  for (int i = 0; i < original->instruction_count; i++) {
    Instruction copy = emitter->routine->code.items[original->first_pc + i];
    int count = copy.output_count + copy.input_count, target = instruction_target(&copy);
    if (target >= 0) instruction_set_target(&copy, target + distance);
    if (count) copy.operands = ARENA_COPY(emitter->program->arena, Operand, copy.operands, count);
    for (int k = 0; k < count; k++)
      copy.operands[k].buffer = renumber(original, step, numbers, copy.operands[k].buffer);
    emit_as_is(emitter, &copy);
  }
}

static bool same_scalars(const Scalar *a, const Scalar *b, int count) {
  for (int i = 0; i < count; i++) {
    if (a[i].reg != b[i].reg || a[i].constant != b[i].constant) return false;
  }
  return true;
}

static bool same_instruction(const Instruction *a, const Instruction *b) {
  bool same = a->opcode == b->opcode && a->flags == b->flags && a->rank == b->rank &&
              a->output_count == b->output_count && a->input_count == b->input_count &&
              same_scalars(a->arguments, b->arguments, MAX_ARGUMENTS) &&
              same_scalars(a->extents, b->extents, a->rank);
  for (int i = 0; same && i < a->output_count + a->input_count; i++) {
    const Operand *x = &a->operands[i], *y = &b->operands[i];
    same = x->buffer == y->buffer && x->flags == y->flags && same_scalars(&x->slot, &y->slot, 1) &&
           same_scalars(&x->offset, &y->offset, 1) &&
           (!a->rank || !memcmp(x->strides, y->strides, (size_t)a->rank * sizeof *x->strides));
  }
  return same;
}

static bool same_buffer(const Buffer *a, const Buffer *b) {
  return shape_equal(&a->shape, &b->shape) && a->space == b->space && a->slots == b->slots &&
         a->address == b->address && a->first_use == b->first_use && a->last_use == b->last_use;
}

// Replaces the copy that starts at `here` with fresh code, which must be the same.
static void verify_copy(Emitter *emitter, const Original *here,
                        void (*emit_afresh)(Emitter *emitter, const Step *step)) {
  Routine *routine = emitter->routine;
  Arena *arena = emitter->plan->arena;
  int end_pc = routine->code.count, end_buffer = routine->buffers.count;
  const Instruction *code =
      ARENA_COPY(arena, Instruction, &routine->code.items[here->first_pc], end_pc - here->first_pc);
  const Buffer *buffers = ARENA_COPY(arena, Buffer, &routine->buffers.items[here->first_buffer],
                                     end_buffer - here->first_buffer);
  routine->code.count = here->first_pc;
  routine->buffers.count = here->first_buffer;
  emit_afresh(emitter, here->step);
  bool same = routine->code.count == end_pc && routine->buffers.count == end_buffer;
  for (int i = here->first_pc; same && i < end_pc; i++)
    same = same_instruction(code++, &routine->code.items[i]);
  for (int i = here->first_buffer; same && i < end_buffer; i++)
    same = same_buffer(buffers++, &routine->buffers.items[i]);
  if (!same) {
    ir_fail(emitter->plan->module, here->step->op->location, ERR_INTERNAL,
            "two collectives with one description have different code");
  }
}

void emit_or_repeat(Emitter *emitter, const Step *step,
                    void (*emit_afresh)(Emitter *emitter, const Step *step)) {
  Arena *arena = emitter->plan->arena;
  Routine *routine = emitter->routine;
  int64_t room[64];
  WordKey key = {.items = room, .capacity = COUNT_OF(room)};
  describe_step(emitter, step, &key);
  void **original = key_slot(arena, &emitter->collectives, &key);
  Original here = {step, emit_position(emitter), .first_buffer = routine->buffers.count};
  if (*original) {
    emit_copy(emitter, step, *original);
    if (emitter->plan->compilation->options->verify) verify_copy(emitter, &here, emit_afresh);
    return;
  }
  emit_afresh(emitter, step);
  here.instruction_count = emit_position(emitter) - here.first_pc;
  here.buffer_count = routine->buffers.count - here.first_buffer;
  here.buffers =
      ARENA_COPY(arena, Buffer, &routine->buffers.items[here.first_buffer], here.buffer_count);
  *original = ARENA_COPY(arena, Original, &here, 1);
}
