// sim/values/execute.h: computes one issued instruction, by giving a kernel views of its operands.
#pragma once
#include "sim/decode.h"
#include "sim/kernels/matmul/kept.h"
#include "sim/values/memory.h"

// An output that is being written at the destination of the DMA that will copy it out.
typedef struct {
  bool active;
  SlotAccess destination;
  CopyWindow window;
} ForwardedOutput;

// The memory that instructions work on, and scratch space for the operands of one instruction.
typedef struct {
  const Machine *machine;
  Memory memory;
  KeptOperands kept;
  bool forwards_outputs;  // Whether Issued.copies is filled in.
  View *views;
  int64_t (*strides)[MAX_RANK];
  Bounds *bounds;
  ForwardedOutput *forwards;
} Executor;

// Destroy the executor even if this fails. See memory_init for `slots` and `number`.
MUST_CHECK Error *executor_init(Executor *executor, const Machine *machine,
                                const LoadedRoutine *code, SlotTable *slots, int number);
void executor_destroy(Executor *executor);

// Does all that the instruction does to values, in a run that computes them all. It is not for a
// `load`, and the instruction's devices must be open.
MUST_CHECK Error *executor_apply(Executor *executor, const Issued *issued);

// Ends an instruction, and frees the inputs that it gives up.
void executor_finish(Executor *executor, const Issued *issued);

// For an instruction with strided operands that writes at least one element.
MUST_CHECK Error *executor_compute(Executor *executor, const Issued *issued);

// Runs a map, reduce or matmul on the executor's views. The last two arguments are for a matmul.
MUST_CHECK Error *executor_run_unit(Executor *executor, const Instruction *instruction,
                                    const int64_t *extents, bool accumulates, const Reuse *reuse);
