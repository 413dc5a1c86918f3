// Works out what an instruction with constant extents touches and costs. Every layer of a model has
// the same instructions on other buffers, so those that are alike share the answer.
#include "base/key.h"
#include "sim/decode.h"

enum { KEY_ROOM = 64 };

void fixed_walks_note_buffer(Machine *machine, LoadedRoutine *code, BufferInfo *info) {
  const Buffer *buffer = info->buffer;
  const Layout *layout = &buffer->layout;
  int64_t room[KEY_ROOM];
  WordKey key = {.items = room, .capacity = KEY_ROOM};
  KEY_ADD(machine->arena, &key, buffer->shape.dtype, buffer->space, buffer->in_registers,
          layout->lane_dim, layout->sublane_dim, layout->tile_rows, layout->tile_lanes);
  key_add_words(machine->arena, &key, buffer->shape.dims, buffer->shape.rank);
  void **first = key_slot(machine->arena, &code->alike_buffers, &key);
  if (!*first) *first = info;
  info->first_alike = (int)((const BufferInfo *)*first - code->buffers);
}

static void describe_walk(Arena *arena, const LoadedRoutine *code, const Instruction *instruction,
                          WordKey *key) {
  const char *letters = isa_table[instruction->opcode].arguments;
  KEY_ADD(arena, key, instruction->opcode, instruction->flags, instruction->rank,
          instruction->output_count);
  for (int i = 0; letters[i]; i++) {
    if (letters[i] == 'i' || letters[i] == 'p')
      KEY_ADD(arena, key, instruction->arguments[i].constant);
  }
  for (int axis = 0; axis < instruction->rank; axis++)
    KEY_ADD(arena, key, instruction->extents[axis].constant);
  for (int i = 0; i < operand_count(instruction); i++) {
    const Operand *operand = &instruction->operands[i];
    KEY_ADD(arena, key, operand->flags,
            operand->buffer == BUFFER_INDEX ? -1 : code->buffers[operand->buffer].first_alike);
    key_add_words(arena, key, operand->strides, instruction->rank);
  }
}

static FixedWalk *create_walk(Machine *machine, const LoadedRoutine *code,
                              const Instruction *instruction) {
  int count = operand_count(instruction);
  int64_t *extents = ARENA_ARRAY(machine->arena, int64_t, instruction->rank);
  FixedWalk *walk =
      arena_alloc(machine->arena, 1, sizeof *walk + (size_t)count * sizeof(StridedRegion));
  for (int axis = 0; axis < instruction->rank; axis++)
    extents[axis] = instruction->extents[axis].constant;
  for (int i = 0; i < count; i++) {
    walk->reaches[i] =
        (StridedRegion){instruction->rank, extents, instruction->operands[i].strides, .offset = 0};
    if (!region_measure(&walk->reaches[i])) return NULL;
  }
  walk->extents = extents;
  walk->timing = timing_of(machine, code, instruction, extents);
  return walk;
}

const FixedWalk *fixed_walks_find(Machine *machine, LoadedRoutine *code,
                                  const Instruction *instruction) {
  int64_t points = 1, room[KEY_ROOM];
  for (int axis = 0; axis < instruction->rank; axis++) {
    Scalar extent = instruction->extents[axis];
    if (extent.reg || extent.constant <= 0 ||
        __builtin_mul_overflow(points, extent.constant, &points))
      return NULL;
  }
  WordKey key = {.items = room, .capacity = KEY_ROOM};
  describe_walk(machine->arena, code, instruction, &key);
  void **walk = key_slot(machine->arena, &code->fixed_walks, &key);
  if (!*walk) *walk = create_walk(machine, code, instruction);
  return *walk;
}
