// Makes the record of an issued instruction. It reads the registers that the instruction names,
// and refuses any operand that leaves its buffer.
#include <inttypes.h>

#include "base/util.h"
#include "sim/clock/clock.h"

// Sets the access's device and slot. Returns false if its buffer has no such slot.
static bool find_slot(const Sequencer *sequencer, const Operand *operand, int device, int core,
                      SlotAccess *access) {
  const BufferInfo *info = access->info;
  int64_t slot = scalar_value(sequencer, operand->slot);
  if (slot < 0 || slot >= info->buffer->slots) return false;
  access->device = device;
  access->slot = info->first_slot + core * info->core_stride + (int)slot;
  return true;
}

static Error *bad_slot(const Sequencer *sequencer, const Operand *operand, const Buffer *buffer) {
  return FAIL(ERR_OUT_OF_RANGE, "there is no slot %" PRId64 " in a buffer of %d",
              scalar_value(sequencer, operand->slot), buffer->slots);
}

static bool is_inside(const SlotAccess *access) {
  return access->region.low >= 0 && access->region.high < access->info->elements;
}

static Error *out_of_bounds(int index, const SlotAccess *access) {
  return FAIL(ERR_OUT_OF_RANGE, "operand %d, at offset %" PRId64 ", leaves its buffer %s", index,
              access->region.offset, shape_text(&access->info->buffer->shape).text);
}

// Returns false if an extent is negative, or if their product overflows.
static bool read_extents(const Sequencer *sequencer, const Instruction *instruction,
                         int64_t *extents, bool *out_empty) {
  int64_t points = 1;
  *out_empty = false;
  for (int axis = 0; axis < instruction->rank; axis++) {
    extents[axis] = scalar_value(sequencer, instruction->extents[axis]);
    *out_empty |= !extents[axis];
    if (extents[axis] < 0) return false;
    if (extents[axis] && __builtin_mul_overflow(points, extents[axis], &points)) return false;
  }
  return true;
}

static bool measure(const Sequencer *sequencer, const Instruction *instruction, int index,
                    const int64_t *extents, StridedRegion *out) {
  const Operand *operand = &instruction->operands[index];
  *out = (StridedRegion){instruction->rank, extents, operand->strides,
                         .offset = scalar_value(sequencer, operand->offset)};
  return region_measure(out);
}

static bool shift(const StridedRegion *reach, int64_t offset, StridedRegion *out) {
  *out = *reach;
  out->offset = offset;
  return !__builtin_add_overflow(reach->low, offset, &out->low) &&
         !__builtin_add_overflow(reach->high, offset, &out->high);
}

// A matmul with an empty contraction still writes its zeros.
static bool writes_when_empty(const Instruction *instruction, const int64_t *extents) {
  if (instruction->opcode != ISA_MATMUL) return false;
  const Scalar *counts = instruction->arguments;
  for (int axis = 0; axis < counts[0].constant + counts[1].constant + counts[2].constant; axis++) {
    if (!extents[axis]) return false;
  }
  return true;
}

// Resolves a DMA that is yet to run. Returns false if it would fail, or move nothing.
static bool resolve_upcoming(const Clock *clock, const Sequencer *sequencer, const Instruction *dma,
                             UpcomingCopy *copy) {
  bool is_empty;
  if (!read_extents(sequencer, dma, copy->extents, &is_empty) || is_empty) return false;
  for (int i = 0; i < 2; i++) {
    SlotAccess *access = i ? &copy->from : &copy->to;
    access->info = &clock->code->buffers[dma->operands[i].buffer];
    if (!find_slot(sequencer, &dma->operands[i], sequencer->device->index, sequencer->core,
                   access) ||
        !measure(sequencer, dma, i, copy->extents, &access->region) || !is_inside(access)) {
      return false;
    }
  }
  return true;
}

static void resolve_upcoming_copies(Clock *clock, const Sequencer *sequencer) {
  Issued *issued = &clock->issued;
  for (int i = 0; i < issued->instruction->output_count; i++) {
    const Instruction *dma = issued->decoded->operands[i].forward;
    UpcomingCopy *copy = &issued->copies[i];
    copy->is_known = dma && resolve_upcoming(clock, sequencer, dma, copy);
  }
}

// Edge tiles make an instruction's extents vary, but only among a few values, so a cache pays.
static const InstructionTiming *timing_for_extents(Clock *clock, const Issued *issued) {
  uint64_t key = hash_mix(1, (uint64_t)issued->pc << 1);
  for (int axis = 0; axis < issued->instruction->rank; axis++) {
    key = hash_mix(key, (uint64_t)issued->extents[axis]);
  }
  CachedTiming *cached = &clock->timings[key % TIMING_CACHE_SIZE];
  if (cached->key != key) {
    trace_batch_flush(&clock->batch);  // Its events may point into the entry.
    *cached = (CachedTiming){
        key, timing_of(clock->machine, clock->code, issued->instruction, issued->extents)};
  }
  return &cached->timing;
}

static Issued *begin_record(Clock *clock, const Sequencer *sequencer) {
  Issued *issued = &clock->issued;
  issued->instruction = current_instruction(clock, sequencer);
  issued->decoded = clock->code->decoded[sequencer->pc];
  issued->pc = sequencer->pc;
  issued->device = sequencer->device->index;
  issued->sequencer = sequencer->index;
  issued->start_ps = sequencer->now_ps;
  issued->is_empty = false;
  return issued;
}

static Error *resolve_operands(Issued *issued, const Sequencer *sequencer, int output_device,
                               int output_core) {
  const Instruction *instruction = issued->instruction;
  const Decoded *decoded = issued->decoded;
  if (!decoded->walk && !read_extents(sequencer, instruction, issued->extents, &issued->is_empty)) {
    return FAIL(ERR_OUT_OF_RANGE, "an extent is negative or too large");
  }
  for (int i = 0; i < operand_count(instruction); i++) {
    const Operand *operand = &instruction->operands[i];
    SlotAccess *access = &issued->operands[i];
    access->info = decoded->operands[i].info;
    bool measured = decoded->walk
                        ? shift(&decoded->walk->reaches[i],
                                scalar_value(sequencer, operand->offset), &access->region)
                        : measure(sequencer, instruction, i, issued->extents, &access->region);
    if (!access->info) {
      if (!measured) return FAIL(ERR_OUT_OF_RANGE, "the indices of operand %d are too large", i);
      continue;
    }
    bool is_output = i < instruction->output_count;
    if (!find_slot(sequencer, operand, is_output ? output_device : issued->device,
                   is_output ? output_core : sequencer->core, access)) {
      return bad_slot(sequencer, operand, access->info->buffer);
    }
    if (issued->is_empty && (i || !writes_when_empty(instruction, issued->extents))) {
      access->region.count = 0;
    } else if (!measured || !is_inside(access)) {
      return out_of_bounds(i, access);
    }
  }
  return NULL;
}

// Makes the instruction touch nothing, but still take its time. Impossible extents count as zero.
static void drop_operands(Issued *issued, const Sequencer *sequencer) {
  const Instruction *instruction = issued->instruction;
  if (!read_extents(sequencer, instruction, issued->extents, &issued->is_empty)) {
    memset(issued->extents, 0, sizeof issued->extents);
    issued->is_empty = true;
  }
  for (int i = 0; i < operand_count(instruction); i++) {
    const BufferInfo *info = issued->decoded->operands[i].info;
    issued->operands[i] = (SlotAccess){info, issued->device, info ? info->first_slot : 0, {0}};
  }
}

Error *issue_strided(Clock *clock, const Sequencer *sequencer, int output_device, int output_core) {
  Issued *issued = begin_record(clock, sequencer);
  const Instruction *instruction = issued->instruction;
  const Decoded *decoded = issued->decoded;
  Error *error = resolve_operands(issued, sequencer, output_device, output_core);
  if (error) {
    if (!clock_has_assumed(clock)) return error;
    error_free(error);
    drop_operands(issued, sequencer);
  }
  issued->accumulates =
      instruction->opcode == ISA_REDUCE ||
      (instruction->opcode == ISA_MATMUL && scalar_value(sequencer, instruction->arguments[4]));
  issued->timing = decoded->walk ? &decoded->walk->timing : timing_for_extents(clock, issued);
  if (decoded->has_forward && !clock->launch->timing_only) {
    resolve_upcoming_copies(clock, sequencer);
  }
  return NULL;
}

Error *issue_whole(Clock *clock, const Sequencer *sequencer) {
  Issued *issued = begin_record(clock, sequencer);
  for (int i = 0; i < operand_count(issued->instruction); i++) {
    const Operand *operand = &issued->instruction->operands[i];
    SlotAccess *access = &issued->operands[i];
    *access = access_whole(issued->decoded->operands[i].info, issued->device, 0);
    if (!find_slot(sequencer, operand, issued->device, sequencer->core, access)) {
      return bad_slot(sequencer, operand, access->info->buffer);
    }
  }
  return NULL;
}

// Each operand of the record names its buffer's first slot on the sequencer's own core.
Error *issue_free(Clock *clock, Sequencer *sequencer) {
  Issued *issued = begin_record(clock, sequencer);
  sequencer->pc++;
  if (clock->launch->timing_only && !issued->decoded->touches_control && !clock->races) return NULL;
  for (int i = 0; i < issued->instruction->input_count; i++) {
    const BufferInfo *info = issued->decoded->operands[i].info;
    issued->operands[i] = access_whole(info, issued->device, sequencer->core * info->core_stride);
  }
  if (clock->races) races_free(clock->races, issued);
  return engine_submit(clock->values, issued);
}
