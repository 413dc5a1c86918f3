// compiler/emit/emitter.h: appending instructions, buffers and scalar arithmetic to a routine.
#pragma once
#include "compiler/plan/kernel.h"

// The registers, semaphores, scratch buffers and tile space in use. A scope hands back all that
// was taken after it was opened.
typedef struct {
  int registers;
  int semaphores;
  int buffers;
  int64_t tile_address;
} Scope;

typedef enum {
  INTERNED_TEXT,
  INTERNED_STRING,
  INTERNED_TABLE,
  INTERNED_PROGRAM,
  INTERNED_KINDS
} InternedKind;

typedef struct {
  Plan *plan;
  Program *program;
  Routine *routine;
  int site;  // These two go on each instruction.
  int flags;
  Scope used;
  int64_t tile_limit;             // Where this sequencer's tile space ends.
  const Op *op;                   // Named in errors.
  Table *interned;                // The program's micro-programs, strings and tables, by content.
  Table collectives;              // See collectives/repeats.h.
  int64_t table_bytes;            // Of SMEM.
  VEC(TensorStorage *) storages;  // The storage that has a buffer so far.
} Emitter;

static inline Scalar scalar_constant(int64_t value) { return (Scalar){0, value}; }
static inline Scalar scalar_plus(Scalar a, int64_t b) { return (Scalar){a.reg, a.constant + b}; }
static inline int emit_position(const Emitter *emitter) { return emitter->routine->code.count; }

Scope emit_open_scope(const Emitter *emitter);

// Ends the live ranges of the scope's scratch buffers. `free_scratch` releases their real memory
// too.
void emit_close_scope(Emitter *emitter, Scope scope, bool free_scratch);

Scalar emit_register(Emitter *emitter);

// The first of `count` consecutive semaphores. All their signals must be taken within the scope.
int emit_semaphores(Emitter *emitter, int count);

// Appends an instruction, copying what it points to. Returns its position.
int emit(Emitter *emitter, const Instruction *instruction);
#define EMIT(emitter, code, ...) \
  emit(emitter, &(Instruction){.opcode = code, .arguments = {__VA_ARGS__}})

// The same for one that points only into the program's memory, and has all its flags.
int emit_as_is(Emitter *emitter, const Instruction *instruction);

// Points a jump, branch or fork at the next instruction. Does nothing for NO_BRANCH.
enum { NO_BRANCH = -1 };
void emit_land(Emitter *emitter, int branch);

// These put the result in a new register, or emit nothing if it is known at compile time.
Scalar emit_binary(Emitter *emitter, Opcode opcode, Scalar a, Scalar b);
Scalar emit_mad(Emitter *emitter, Scalar a, int64_t factor, Scalar addend);

// Returns the loop's position, for emit_next. `*out_count` runs from `start` to before `limit`.
int emit_loop(Emitter *emitter, Scalar start, Scalar limit, Scalar *out_count);
void emit_next(Emitter *emitter, int loop);
void emit_wait(Emitter *emitter, Scalar semaphore, int64_t count);

// Returns the new buffer's number.
int emit_buffer(Emitter *emitter, Buffer buffer);

// A buffer for the open scope: in tile space for SPACE_VMEM, else with a planned address.
int emit_scratch(Emitter *emitter, const Shape *shape, MemorySpace space, int slots);

// The same as a tensor, for kernels to work on.
Tensor *emit_scratch_tensor(Emitter *emitter, const Shape *shape, MemorySpace space);

// A constant i32 table that emit_index can read, shared between those with the same contents.
Tensor *emit_table(Emitter *emitter, const int32_t *values, int64_t count);

int emit_buffer_of(Emitter *emitter, const Tensor *tensor);

// Appends an instruction whose operands are the whole buffers of these tensors.
void emit_on_buffers(Emitter *emitter, Instruction instruction, const TensorList *outputs,
                     const TensorList *inputs);

// Reads an element of an integer tensor, through a scratch buffer if it is off chip.
Scalar emit_load(Emitter *emitter, const Tensor *tensor, Scalar element);
Scalar emit_index(Emitter *emitter, const Index *index);

// The access's offset with its shifts applied.
Scalar emit_offset(Emitter *emitter, const Access *access);

// A shift by a scalar's value, for accesses made during emission.
Shift shift_by_scalar(Emitter *emitter, Scalar value, int64_t stride);

int emit_micro_program(Emitter *emitter, const MicroProgram *program);
int emit_string(Emitter *emitter, const char *string);

// Returns a copy of the string that the program owns.
const char *emit_text(Emitter *emitter, const char *string);
