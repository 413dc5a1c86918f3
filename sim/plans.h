// sim/plans.h: what is worked out once for the instructions and loops that compute little and run
// often. Replaying a plan gives the values and the times that issuing its instructions would.
#pragma once
#include "isa/program.h"
#include "sim/kernels/jit/flat_map.h"
#include "sim/kernels/map_cycle.h"

enum { MOST_BOUND_INSTRUCTIONS = 256, MOST_BOUND_OPERANDS = 512 };

// Where an operand of a planned instruction lies.
typedef struct {
  int slot;  // On the first core.
  int core_stride;
  int element_bytes;  // 0 for BUFFER_INDEX.
  bool is_last;
  Scalar offset;
  int64_t least_offset;  // Those in between keep the operand inside its buffer.
  int64_t most_offset;
  char *constant;
} PlannedOperand;

// A small instruction in a loop, with all worked out that is the same in every iteration. The value
// engine replays it straight from the registers, with no Issued record.
typedef struct {
  const Instruction *instruction;
  const int64_t *extents;
  bool is_tiny;         // It costs less than recording it for another thread would.
  bool is_move;         // See Decoded.
  const SmallMap *map;  // These two are NULL unless it is such a map.
  const FlatMap *flat;
  const View *views;  // Without their data.
  PlannedOperand operands[];
} InstructionPlan;

// A cell's slot, or for an index its value: `scale` times the loop's count, plus `base`.
typedef struct {
  int slot;  // On the first core.
  int core_stride;
  int64_t scale;
  int64_t base;
} PlannedCell;

// A loop that is only small maps of whole buffers. A round goes from the instruction that decides
// to go on, a `next` or a `beq`, back to it.
typedef struct {
  MapCycle cycle;
  PlannedCell cells[MOST_CYCLE_CELLS];
  int map_pcs[MOST_CYCLE_MAPS];
  int64_t map_starts_ps[MOST_CYCLE_MAPS];  // From the round's start.
  int64_t round_ps;
  double flops;
  bool is_tiny;  // All its maps are.
} LoopPlan;
