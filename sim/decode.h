// sim/decode.h: a loaded program, with everything worked out that does not change between launches.
#pragma once
#include <pthread.h>

#include "base/table.h"
#include "base/util.h"
#include "isa/cost.h"
#include "sim/issued.h"
#include "sim/machine.h"
#include "sim/plans.h"

// No instruction takes longer than MAX_STEP_PS and no clock passes MAX_CLOCK_PS, so sums of times
// cannot overflow.
#define MAX_STEP_PS (INT64_C(1) << 59)
#define MAX_CLOCK_PS (INT64_C(1) << 62)

// An InstructionCost in picoseconds.
struct InstructionTiming {
  Unit unit;
  uint32_t trace_detail;
  int64_t busy_ps;
  int64_t latency_ps;
  int64_t port_ps[SPACE_COUNT];
  int64_t slot_ps[ISSUE_SLOT_COUNT];
  int64_t bytes;
  double flops;              // For the summary.
  TraceValues trace_values;  // For its TRACE_COMPUTE or TRACE_DMA event.
};

// What is known of an instruction whose extents are constant, and not zero.
typedef struct {
  const int64_t *extents;
  InstructionTiming timing;
  StridedRegion reaches[];  // For each operand, its elements at offset zero.
} FixedWalk;

typedef struct {
  const BufferInfo *info;  // NULL for BUFFER_INDEX.
  // For an output: a DMA that soon copies it out, so it can be written at the DMA's destination.
  const Instruction *forward;
  bool is_also_input;  // For an output: an input names the same buffer.
} DecodedOperand;

// What is known ahead of time about `scalar`, or an instruction that has operands.
struct Decoded {
  const FixedWalk *walk;       // May be NULL.
  bool touches_control;        // An operand's buffer feeds control flow.
  bool touches_kernel_buffer;  // See BufferInfo.is_kernel_managed.
  bool has_last;               // An input has OPERAND_LAST.
  bool has_forward;
  bool is_move;  // A map that copies one whole buffer to another, and leaves the first dead.
  const InstructionPlan *plan;  // NULL for most.
  DecodedOperand operands[];
};

typedef struct Clock Clock;

typedef struct {
  const Routine *routine;
  bool on_host;
  BufferInfo *buffers;
  Decoded **decoded;            // By instruction; NULL for most scalar ones.
  const LoopPlan **loop_plans;  // By the instruction that decides to go on. NULL if there are none.
  bool *ends_bindable_loop;     // By instruction. NULL if there are none.
  int slot_count;               // On one device.
  int class_count;              // See BufferInfo.size_class.
  int max_operands;
  int register_count;
  bool holds_device_id[REGISTER_COUNT];
  bool has_channels;
  int channels_end;     // From this instruction on, no path leads to a channel instruction.
  bool counts_amounts;  // It has signal, dma.counted or dma.peer, as kernels do.
  bool signals_peers;   // It has signal or dma.peer.
  Table alike_buffers;  // These two belong to fixed_walks.c.
  Table fixed_walks;
  Clock *idle_clocks;  // Left by earlier launches for reuse. Guarded by the machine's lock.
} LoadedRoutine;

typedef struct {
  int size;
  bool spans_slices;  // On the devices that the program was compiled for.
} GroupInfo;

typedef struct LastLaunch LastLaunch;
typedef struct LaunchPlan LaunchPlan;

struct Machine {
  Arena *arena;
  const Program *program;
  Target target;
  StoragePool *storage;
  Pool *threads;
  int64_t cycle_ps;
  int64_t hbm_peak_bytes;
  LoadedRoutine *codes;  // By routine.
  Micro **micros;        // By micro-program.
  GroupInfo **groups;    // By collective, then by group number.
  pthread_mutex_t lock;  // Guards the fields below.
  LastLaunch *last_launch;
  LaunchPlan *launch_plan;
  uint64_t previous_launch_key;  // See launch_plan.h.
  bool is_unplannable;
};

// Fills in the machine from its program and target. Call it under the guard of the machine's arena.
MUST_CHECK Error *decode_program(Machine *machine);

// plans.c, loop_plans.c and bindable_loops.c, in this order, once the routine's instructions are
// decoded.
void plan_instructions(Machine *machine, LoadedRoutine *code);
void plan_loops(Machine *machine, LoadedRoutine *code);
void find_bindable_loops(Machine *machine, LoadedRoutine *code);

// For an instruction with a FixedWalk. Returns false if the operand's slot is in a register, or if
// it is too far out for any offset to be right.
bool plan_operand(const Instruction *instruction, const Decoded *decoded, int index,
                  PlannedOperand *out);

// fixed_walks.c. Every buffer must have been noted first. NULL if the instruction has none.
void fixed_walks_note_buffer(Machine *machine, LoadedRoutine *code, BufferInfo *info);
const FixedWalk *fixed_walks_find(Machine *machine, LoadedRoutine *code,
                                  const Instruction *instruction);

// timing.c
int64_t timing_cycles_to_ps(const Machine *machine, double cycles);
InstructionTiming timing_of(const Machine *machine, const LoadedRoutine *code,
                            const Instruction *instruction, const int64_t *extents);

// From the start of a DMA on free ports until it lands.
static inline int64_t timing_landing_ps(const InstructionTiming *timing) {
  int64_t longest_ps = 0;
  for (int space = 0; space < SPACE_COUNT; space++)
    longest_ps = MAX(longest_ps, timing->port_ps[space]);
  return timing->latency_ps + longest_ps;
}

// The type in which an input that is BUFFER_INDEX yields its offsets.
static inline DType index_operand_type(const Machine *machine, const Instruction *instruction,
                                       int operand) {
  const MicroProgram *micro =
      &machine->program->micro_programs.items[instruction->arguments[0].constant];
  return micro->steps[operand - instruction->output_count].type;
}

// The register that an instruction writes, or 0.
static inline int written_register(const Instruction *instruction) {
  return isa_table[instruction->opcode].arguments[0] == 'd' ? instruction->arguments[0].reg : 0;
}

// Whether a timing-only run computes the instruction.
static inline bool feeds_control_flow(const Instruction *instruction) {
  return instruction->flags & (INSTRUCTION_FEEDS_CONTROL | INSTRUCTION_ASSUMES);
}

static inline bool is_arithmetic(Opcode opcode) { return opcode >= ISA_SET && opcode <= ISA_MAD; }
static inline bool is_local_copy(Opcode opcode) {
  return opcode == ISA_DMA || opcode == ISA_DMA_COUNTED;
}
static inline bool signals_peer(Opcode opcode) {
  return opcode == ISA_SIGNAL || opcode == ISA_DMA_PEER;
}
