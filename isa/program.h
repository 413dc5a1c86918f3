// isa/program.h: an executable in memory. The compiler and the assembler make one, an ELF file
// stores one, and the machine runs one. Once verified it is immutable, and threads may share it.
#pragma once
#include "base/arena.h"
#include "base/collective.h"
#include "base/shape.h"
#include "isa/chip/layout.h"
#include "isa/micro.h"

typedef enum {
#define INSTRUCTION(id, mnemonic, code, ...) ISA_##id = code,
#include "isa/instructions.def"
#undef INSTRUCTION
} Opcode;

typedef enum { UNIT_SCALAR, UNIT_DMA, UNIT_MXU, UNIT_VPU, UNIT_XLU, UNIT_CHANNEL, UNIT_HOST } Unit;
typedef enum { OPERANDS_NONE, OPERANDS_STRIDED, OPERANDS_WHOLE } OperandForm;

typedef struct {
  const char *mnemonic;  // NULL for an unused code.
  Unit unit;
  const char *arguments;
  OperandForm operands;
  const char *summary;
} InstructionInfo;

extern const InstructionInfo isa_table[256];

// A device has up to three sequencers, each with its own registers. VMEM, SMEM and semaphores exist
// once for each core; the collective sequencer uses those of the first core.
enum { SEQUENCER_CORE0, SEQUENCER_CORE1, SEQUENCER_COLLECTIVE, SEQUENCER_COUNT };
enum { REGISTER_COUNT = 256, SEMAPHORE_COUNT = 8192, MAX_ARGUMENTS = 5 };

// The compiler keeps its own semaphores below this number, and gives the rest to Pallas kernels.
enum { FIRST_KERNEL_SEMAPHORE = 1024 };

// The last argument of `log`.
enum { LOG_END_OF_LINE, LOG_INTEGER, LOG_F32 };

// CMEM is on-chip memory that both cores reach by DMA. On a device, matmul, map and reduce touch
// only VMEM and SMEM. In a host function every buffer is SPACE_HOST, and any instruction reads it.
typedef enum { SPACE_HBM, SPACE_VMEM, SPACE_SMEM, SPACE_CMEM, SPACE_HOST, SPACE_COUNT } MemorySpace;

// A buffer holds its value from its first write until `free` or an OPERAND_LAST read. Elements that
// nothing wrote read as zeros.
typedef struct {
  Shape shape;  // Never complex.
  MemorySpace space;
  Layout layout;
  int slots;        // Separate copies, one after another; 2 for double buffering.
  int64_t address;  // Simulated, within its space. Buffers that are never live together overlap.
  const void *constant;  // Its read-only contents, present from the start; or NULL.
  int site;              // The op that makes it.
  int first_use;         // The range of instructions in which it holds its address.
  int last_use;
  // It stands for values that pass through vector registers. It is in SPACE_VMEM, but takes no
  // room there, and its loads and stores are free.
  bool in_registers;
} Buffer;

// registers[reg] + constant. Register 0 is always zero. Large programs are mostly scalars, so
// these have no padding.
typedef struct __attribute__((packed, aligned(4))) {
  int reg;
  int64_t constant;
} Scalar;

enum {
  // Output: whatever this write does not cover in the slot is dead.
  OPERAND_FRESH = 1,
  // Input: the slot's contents are dead after this instruction.
  OPERAND_LAST = 2,
  // The data lies with another axis on the lanes, so it passes through the XLU.
  OPERAND_TRANSPOSED = 4,
};

// As a buffer, makes an input of map or reduce yield each element's offset itself, converted to the
// micro-program's input type (i32 or i64). This is iota, and how a register reaches the VPU.
enum { BUFFER_INDEX = -1 };

// The elements offset + sum(index[axis] * strides[axis]) of a buffer's slot, dense and row-major.
// Strides may be zero or negative. An output's elements are distinct, except along reduced and
// contracted axes, where its stride is zero. An output of map may coincide exactly with inputs; no
// other output overlaps an input.
typedef struct {
  int buffer;
  int flags;
  Scalar slot;
  Scalar offset;
  const int64_t *strides;  // One for each of the instruction's axes.
} Operand;

enum {
  // The instruction feeds a user's branch, so it computes even in a timing-only run. On `load`, the
  // value decides that branch. Assembly spells it `steers`.
  INSTRUCTION_FEEDS_CONTROL = 1,
  // The instruction overlaps the previous matmul, map or reduce, which runs on another unit. The
  // pair takes about as long as the slower of the two.
  INSTRUCTION_CHAINED = 2,
  // On `loop`: a loop of the user's program, not of tiling.
  INSTRUCTION_USER_LOOP = 4,
  // On `reduce`: it sums the products of a matmul, so each element counts as two FLOPs.
  INSTRUCTION_DOT = 8,
  // As INSTRUCTION_FEEDS_CONTROL, but in a timing-only run it takes zeros for an input that was
  // never
  // computed. The run warns once a `load` reads a value that comes from such zeros.
  INSTRUCTION_ASSUMES = 16,
  // On `loop`: all iterations but the first and the last take the same path and time, and only its
  // counter carries their number. A timing-only run may skip an even number of them.
  INSTRUCTION_STEADY = 32,
  // A vector instruction of a hand-written kernel. One that is not also chained starts a group,
  // which the chained ones join. A group is scheduled into bundles as a whole, so it takes the time
  // of its busiest issue slot, plus its latencies.
  INSTRUCTION_BUNDLED = 64,
  // On a DMA: later DMAs pass it, so it uses only the time that they leave on HBM's port.
  INSTRUCTION_BACKGROUND = 128,
};

// For cost, the last axis of map, reduce and sort lies on lanes and the one before on sublanes.
typedef struct {
  Opcode opcode;
  int flags;
  int site;
  Scalar arguments[MAX_ARGUMENTS];  // `d` is in .reg, `s` uses both fields, the rest .constant.
  int rank;
  const Scalar *extents;  // An extent of zero makes the instruction move no data.
  int output_count;
  int input_count;
  Operand *operands;
} Instruction;

// The position that the instruction may branch to, or -1.
int instruction_target(const Instruction *instruction);
void instruction_set_target(Instruction *instruction, int target);

// Bytes that are equal only for equal micro-programs, for use as a table's key.
const void *micro_program_key(Arena *arena, const MicroProgram *micro, size_t *out_size);

// Whether an index from memory is added to the offset of that operand.
static inline bool instruction_is_indexed(const Instruction *instruction, int operand) {
  if (instruction->opcode == ISA_DMA_SCATTER) return operand < instruction->output_count;
  return operand == 1 &&
         (instruction->opcode == ISA_DMA_GATHER || instruction->opcode == ISA_PERMUTE);
}

// One op as a profile shows it, with its place in the user's source.
typedef struct {
  const char *name;      // Unique in the program, as "fusion.3".
  const char *category;  // "matmul", "convolution", "elementwise", "copy", "all_reduce"...
  const char *detail;    // What it computes, as "f32[8,128] = dot_general, add, tanh".
  const char *file;
  int line;
  int column;
  const char *scope;
} Site;

enum { FIRST_FOLDABLE_AXIS = 4, SYMMETRY_BITS = 7 };

// The devices of one group wait for each other at collective.begin, and send only to each other.
typedef struct {
  CollectiveKind kind;
  int64_t bytes;        // Of one device's operands.
  const int *group_of;  // For each device, its group's number.
  // A bit for each axis of the torus along which all chips do the same at the same time, and send
  // no further than to their neighbours. It lets a timing-only run leave all but one of them out.
  // An all_to_all sends further, but loads all links along such an axis alike.
  // The bit AXIS_SLICES says that all slices do the same. From FIRST_FOLDABLE_AXIS on, a bit for
  // each axis says that a collective of any kind loads all its links alike.
  int symmetric_axes;
} Collective;

// How the parts of an unreduced array combine.
typedef enum { UNREDUCED_SUM, UNREDUCED_MAX, UNREDUCED_MIN, UNREDUCED_COUNT } UnreducedKind;

extern const char *const unreduced_kind_names[UNREDUCED_COUNT];

// How a whole array lies on the partitions. Dimension d is cut into tiles[d] parts of
// ceil(size / tiles[d]); the last may be padded. Each part is on `copies` partitions.
typedef struct {
  int64_t tiles[MAX_RANK];
  int copies;
  // Above 1, the copies are not alike: they come in this many equal runs, and the part is the sum
  // of one from each run.
  int summands;
  UnreducedKind reduction;  // Makes the part the maximum or minimum of the summands instead.
  const int *partitions;    // Each once, row-major over (tiles..., copies). NULL: replicated.
} Placement;

Placement placement_replicated(int partitions);

// Whether its tiles and copies make one place for each partition.
bool placement_fits(const Placement *placement, int rank, int partitions);

// A parameter or result as its caller sees it.
typedef struct {
  const char *name;    // May be "".
  Shape shape;         // On one device. May be complex or a token; the buffer has the same bytes.
  Shape global_shape;  // Across partitions.
  Placement placement;
  int buffer;  // In HBM, or SPACE_HOST for pinned host memory. Results never share one.
  // Parameter: the caller gives it up, and the function may overwrite or free it. Any other
  // parameter is read-only. A result may have a donated parameter's buffer.
  bool donated;
} ParameterOrResult;

// Function 0 runs on the devices, and the others on the host. Each has its own buffers.
typedef struct {
  const char *name;
  int site;
  VEC(ParameterOrResult) parameters;
  VEC(ParameterOrResult) results;
  VEC(Buffer) buffers;
  VEC(Instruction) code;
} Routine;

typedef struct {
  const char *kind;
  const char *message;
  const char *location;
} ProgramWarning;

// One device's work, counted from the code as XLA's cost analysis counts it. Zeros if unknown.
typedef struct {
  int64_t flops;
  int64_t transcendentals;
  int64_t bytes_accessed;
} StaticCost;

#define MAX_STATIC_COST 0x1p62

typedef struct {
  Arena *arena;  // Owns the program and all it points to.
  const char *name;
  const char *target;  // As isa/chip/target.h spells it.
  bool ieee_numerics;  // Compiled for ieee numerics, with which it runs unless a run names others.
  int replicas;
  int partitions;
  const int *device_ids;  // For each device of the launch, the one it was compiled for.
  VEC(Routine) routines;
  VEC(MicroProgram) micro_programs;
  VEC(Collective) collectives;
  VEC(Site) sites;
  VEC(const char *) strings;
  VEC(ProgramWarning) warnings;
  StaticCost cost;
} Program;

static inline int program_device_count(const Program *program) {
  return program->replicas * program->partitions;
}

static inline void program_destroy(Program *program) {
  if (program) arena_destroy(program->arena);
}

// With padding, for all slots.
static inline int64_t buffer_padded_bytes(const Buffer *buffer) {
  return buffer->in_registers
             ? 0
             : buffer->slots * layout_padded_bytes(&buffer->layout, &buffer->shape);
}
