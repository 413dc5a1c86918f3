// sim/issued.h: one execution of an instruction, with its registers read and its bounds checked.
// The clock fills in this record and hands it to the race checker, the value engine and the trace.
// It names memory by device and slot number, and holds no tensor data.
#pragma once
#include "isa/program.h"
#include "sim/region.h"

typedef struct Decoded Decoded;
typedef struct InstructionTiming InstructionTiming;

// A buffer, with the facts about it that are needed for every instruction.
typedef struct {
  const Buffer *buffer;
  int64_t elements;  // In one slot.
  int64_t bytes;
  int64_t padded_bytes;
  int element_bytes;
  int size_class;          // Shared by the routine's small buffers of one size; -1 for large ones.
  int first_alike;         // The first buffer with the same shape, layout and space.
  int first_slot;          // Its first slot's number among all the slots of a device.
  int core_stride;         // From a slot to the second core's copy of it; 0 if both cores share it.
  bool feeds_control;      // It feeds control flow, so it may have a value in a timing-only run.
  bool is_kernel_managed;  // A dma.counted or dma.peer touches it.
  bool is_peer_target;     // A dma.peer writes it.
} BufferInfo;

// The elements that one operand touches.
typedef struct {
  const BufferInfo *info;  // NULL for BUFFER_INDEX.
  int device;
  int slot;  // Among all the slots of the device.
  StridedRegion region;
} SlotAccess;

// The two ends of a DMA that will copy an output out, before anything else can see that output.
typedef struct {
  bool is_known;
  int64_t extents[MAX_RANK];
  SlotAccess to;
  SlotAccess from;
} UpcomingCopy;

typedef struct {
  const Instruction *instruction;
  const Decoded *decoded;
  const InstructionTiming *timing;
  int pc;
  int device;  // Index in the launch.
  int sequencer;
  bool is_empty;         // An extent is zero.
  bool accumulates;      // It reads its outputs too: a reduce, or a matmul that adds to its output.
  int64_t stored;        // The scalar of a `store`.
  int64_t start_ps;      // When its sequencer issued it.
  int64_t end_ps;        // When its outputs are written.
  SlotAccess *operands;  // Outputs, then inputs.
  UpcomingCopy *copies;  // By output. Valid where the decoded operand has a `forward`.
  int64_t extents[MAX_RANK];  // Room for extents that come from registers.
} Issued;

typedef struct {
  int device;  // Index in the launch.
  int pc;
} InstructionPlace;

static inline int64_t scalar_in(const int64_t *registers, Scalar scalar) {
  return (int64_t)((uint64_t)registers[scalar.reg] + (uint64_t)scalar.constant);
}

static inline int operand_count(const Instruction *instruction) {
  return instruction->output_count + instruction->input_count;
}

static inline bool access_same_slot(const SlotAccess *a, const SlotAccess *b) {
  return a->slot == b->slot && a->device == b->device;
}

// All the elements of one slot. Slots count from the buffer's first.
static inline SlotAccess access_whole(const BufferInfo *info, int device, int slot) {
  static const int64_t kUnitStride = 1;
  return (SlotAccess){info,
                      device,
                      info->first_slot + slot,
                      {1, &info->elements, &kUnitStride, 0, 0, info->elements - 1, info->elements}};
}
