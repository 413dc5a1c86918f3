// sim/values/memory.h: the values in a launch's buffers.
//
// The memory copies as little as it can. A tile that a DMA brings in becomes an alias of its
// source, and is copied only if the source is about to change. Copies of whole buffers share their
// storage until one is written. None of this affects values or simulated time.
#pragma once
#include "sim/effects.h"
#include "sim/kernels/kernels.h"
#include "sim/storage.h"
#include "sim/values/coverage.h"

enum { LARGEST_KEPT_BLOCK_BYTES = 256 << 10 };

typedef struct MemoryBlock MemoryBlock;
typedef struct Alias Alias;

// A launch's reference to a Storage. It lives while a slot owns it or an alias points into it.
struct MemoryBlock {
  Storage *storage;
  char *data;
  const BufferInfo *info;  // Of the buffer that it was made for.
  uint64_t version;  // Identifies its contents. A write resets it to 0, until it is next asked for.
  int owners;
  bool imported;  // An imported block is never kept as a spare, or fed items would pile up.
  // Its storage has had another owner. It stays so, or other threads' timing would decide what is
  // copied, and through the strides of the copy the order of a sum.
  bool is_shared;
  Alias *aliases;
  Coverage *coverage;  // NULL once every byte is defined.
  MemoryBlock *next;
};

static inline bool block_is_private(const MemoryBlock *block) {
  return block->owners == 1 && !block->is_shared;
}

// A slot with neither a block nor an alias is empty, and reads as zeros.
typedef struct {
  MemoryBlock *block;
  Alias *alias;
  bool uncomputed;  // A timing-only run left its value out.
  bool assumed;     // Its value comes from zeros that were assumed in place of uncomputed ones.
} Slot;

// Whether the slot's block can be read, or written, with no more ado.
static inline bool slot_is_readable(const Slot *slot) {
  return slot->block && !slot->block->coverage;
}

static inline bool slot_is_writable(const Slot *slot) {
  return slot_is_readable(slot) && block_is_private(slot->block) && !slot->block->aliases;
}

// A planned instruction leaves such a block in a dead slot, for the next iteration to write.
static inline bool slot_is_worth_keeping(const Slot *slot) {
  return slot_is_writable(slot) && slot->block->info->bytes <= LARGEST_KEPT_BLOCK_BYTES;
}

typedef struct {
  int device_count;
  int slot_count;     // On one device.
  Slot *by_device[];  // NULL until the device is opened.
} SlotTable;

// Returns NULL without memory. Every slot must have been dropped before the table is destroyed.
SlotTable *slots_create(int device_count, int slot_count);
void slots_destroy(SlotTable *slots);

// One thread's access to the slots. Several may work at once, each on a different device.
typedef struct {
  StoragePool *pool;
  Kernels kernels;
  SlotTable *slots;
  int64_t used_slots;
  uint64_t version_count;
  int class_count;
  MemoryBlock **spare_blocks;  // A list for each size class.
  int64_t spare_bytes;
  Alias *spare_aliases;
  MemoryBlock *retired;  // Dropped during the current instruction, which may still point into them.
} Memory;

// Borrows the table. Memories that share one have different numbers.
MUST_CHECK Error *memory_init(Memory *memory, StoragePool *pool, int class_count, SlotTable *slots,
                              int number);
void memory_destroy(Memory *memory);

// Makes `memory` answer for the slots that `other` has filled and dropped.
static inline void memory_merge_counts(Memory *memory, Memory *other) {
  memory->used_slots += other->used_slots;
  other->used_slots = 0;
}

MUST_CHECK Error *memory_allocate_slots(Memory *memory, int device);

// Makes the device's slots usable. Most devices of a large timing-only run never need theirs.
static inline Error *memory_open_device(Memory *memory, int device) {
  return memory->slots->by_device[device] ? NULL : memory_allocate_slots(memory, device);
}

static inline Slot *memory_slot(const Memory *memory, const SlotAccess *access) {
  return &memory->slots->by_device[access->device][access->slot];
}

// Ends an instruction. Its views stay valid until then, provided that it asked for the views of
// its outputs before those of its inputs.
void memory_collect(Memory *memory);

// `strides` has room for the region's rank, and the view may point to it.
MUST_CHECK Error *memory_read(Memory *memory, const SlotAccess *access, int64_t *strides,
                              View *out);

// A view with the access's own strides, from which any element of the slot may be read.
MUST_CHECK Error *memory_read_anywhere(Memory *memory, const SlotAccess *access, View *out);

// The version that a matmul needs to reuse a packed operand. The access must just have been read.
uint64_t memory_version(Memory *memory, const SlotAccess *access);

// The view has the access's own strides.
MUST_CHECK Error *memory_write(Memory *memory, const SlotAccess *access, WriteMode mode, View *out);

MUST_CHECK Error *memory_copy(Memory *memory, const SlotAccess *to, const SlotAccess *from,
                              bool fresh);

// Whether reading `input` would visit the very elements of `output`, in the same order.
bool memory_coincides(const Memory *memory, const SlotAccess *input, const SlotAccess *output);

// Lets the current instruction overwrite the source of the slot's alias without copying it first.
// The instruction must then drop the slot.
void memory_give_up(Slot *slot);

// Makes the slot of `near` an alias of the slot of `far`, through `window`. The far slot must just
// have been written.
MUST_CHECK Error *memory_alias(Memory *memory, const SlotAccess *near, const SlotAccess *far,
                               const CopyWindow *window);

// Empties the slot.
void memory_drop(Memory *memory, Slot *slot);
void memory_drop_all(Memory *memory);
void memory_set_uncomputed(Memory *memory, Slot *slot);

// Takes the reference, also on failure. NULL leaves zeros.
MUST_CHECK Error *memory_import(Memory *memory, const BufferInfo *info, Slot *slot,
                                Storage *storage);
MUST_CHECK Error *memory_export(Memory *memory, const BufferInfo *info, Slot *slot, Storage **out);
