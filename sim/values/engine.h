// sim/values/engine.h: holds the tensors of a launch, and applies issued instructions to them.
//
// This is all that the clock knows of values. Instructions take effect in the order in which they
// are submitted, whatever their simulated times. In a timing-only launch, the engine computes only
// the values that feed control flow. One thread at a time may use an engine.
//
// With several devices and threads, the engine lags behind the clock, and catches up when a value
// is read or crosses to another device. Any call may then give the error of an earlier instruction.
#pragma once
#include <string.h>

#include "sim/decode.h"

typedef struct ValueEngine ValueEngine;

// Returns NULL without memory. The engine serves one launch after another.
ValueEngine *engine_create(const Machine *machine, const LoadedRoutine *code, int device_count);
void engine_destroy(ValueEngine *engine);

// Takes the launch's numerics, kernels and mode. Every slot is empty, and so reads as zeros.
void engine_begin(ValueEngine *engine, const Launch *launch);

// Empties every slot.
void engine_end(ValueEngine *engine);

// Applies any instruction that has operands, except `load`. For one that talks to the host, it only
// frees the inputs marked OPERAND_LAST. The engine keeps no pointer to the record.
MUST_CHECK Error *engine_submit(ValueEngine *engine, const Issued *issued);

// Applies a planned instruction with no record, and writes a `load`'s register. Returns false if
// the instruction must be issued after all. Otherwise *out_error may be set.
MUST_CHECK bool engine_replay(ValueEngine *engine, const InstructionPlan *plan, int device,
                              int core, int64_t *registers, Error **out_error);

// Runs at most that many rounds of a loop, from the given count on. Returns how many; 0 if the
// instructions must be issued. *out_goes_on says whether the guard, if there is one, still holds.
int64_t engine_replay_loop(ValueEngine *engine, const LoopPlan *plan, int device, int core,
                           int64_t count, int64_t most, bool *out_goes_on);

// These five serve a caller that keeps the addresses of a device's slots while it runs a loop. It
// may do so if the first returns true, and until it next submits an instruction.
bool engine_may_replay(ValueEngine *engine, int device, bool is_tiny);

// The address of a whole slot, or NULL if it cannot have one. Pin written slots before the others.
char *engine_pin(ValueEngine *engine, const SlotAccess *whole, bool is_written);

// The machine code of a map of one row, or NULL.
MapLoop *engine_compiled_row(const ValueEngine *engine, const InstructionPlan *plan);

// Computes a map, reduce or matmul, once the caller has set each view's `data` and `first_index`.
View *engine_views(const ValueEngine *engine);
MUST_CHECK Error *engine_compute_planned(ValueEngine *engine, const InstructionPlan *plan,
                                         const int64_t *registers);

// The value of a register that loads the element.
static inline int64_t load_element(DType type, const void *data) {
  ASSERT(data);
  if (type == DTYPE_I32) {
    int32_t index;
    memcpy(&index, data, sizeof index);
    return index;
  }
  int64_t value = dtype_to_int(type, dtype_load(type, data, 0));
  return type == DTYPE_U64 && value < 0 ? INT64_MAX : value;
}

// Replaying leaves the thread in the numerics' float mode, because changing that is slow. This
// restores the mode. Call it before any code runs that is not the machine's.
void engine_rest(ValueEngine *engine);

// Whether reading a value of the device would first take much work. That is better done once other
// devices have submitted theirs.
bool engine_is_behind(const ValueEngine *engine, int device);

// Applies every instruction submitted.
MUST_CHECK Error *engine_finish(ValueEngine *engine);

// If an error of this launch came from an earlier instruction, gives that instruction.
bool engine_failed_earlier(const ValueEngine *engine, InstructionPlace *out);

// Applies a `load`, and gives the value that it reads.
MUST_CHECK Error *engine_read_scalar(ValueEngine *engine, const Issued *issued, int64_t *out);

// Applies a `scalar`'s micro-program to the values of its arguments.
MUST_CHECK Error *engine_compute_scalar(const ValueEngine *engine, int micro, const int64_t *inputs,
                                        int64_t *out);

// The site of the first `load` that read an assumed value, or -1. See INSTRUCTION_ASSUMES.
int engine_assumed_site(const ValueEngine *engine);

// Fills a whole slot. Takes the reference, also on failure. NULL gives zeros.
MUST_CHECK Error *engine_import(ValueEngine *engine, const SlotAccess *slot, Storage *storage);

// Gives a reference to the value of a whole slot.
MUST_CHECK Error *engine_export(ValueEngine *engine, const SlotAccess *slot, Storage **out);
