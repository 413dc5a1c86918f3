#include "sim/values/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

enum {
  MAX_SPARE_BYTES = 1 << 20,
  DEVICE_SPARE_BYTES = 24 << 10,  // On a pod, this much for each device is kept instead.
  BLOCK_OVERHEAD_BYTES = 192,
  EAGER_ZERO_BYTES = 16 << 10,  // Up to here, clearing is cheaper than tracking coverage.
  EAGER_COPY_BYTES = 256,       // Up to here, copying is cheaper than an alias.
  VERSION_OF_CONSTANTS = 1,
};

struct Alias {
  CopyWindow window;
  StridedRegion far;
  MemoryBlock *source;  // NULL for a constant.
  char *data;
  const BufferInfo *info;
  Slot *slot;
  bool given_up;
  Alias *next;
  Alias **link;  // What points to it in the source's list.
};

// A region of real memory.
typedef struct {
  MemoryBlock *block;  // NULL for a constant.
  char *data;
  StridedRegion region;
} Place;

SlotTable *slots_create(int device_count, int slot_count) {
  SlotTable *slots = calloc(1, sizeof *slots + (size_t)device_count * sizeof(Slot *));
  if (!slots) return NULL;
  slots->device_count = device_count;
  slots->slot_count = slot_count;
  return slots;
}

void slots_destroy(SlotTable *slots) {
  for (int i = 0; slots && i < slots->device_count; i++) free(slots->by_device[i]);
  free(slots);
}

Error *memory_init(Memory *memory, StoragePool *pool, int class_count, SlotTable *slots,
                   int number) {
  *memory = (Memory){.pool = pool,
                     .slots = slots,
                     .version_count = (uint64_t)number << 52,
                     .spare_blocks = calloc((size_t)class_count + 1, sizeof(MemoryBlock *))};
  if (!memory->spare_blocks) return error_out_of_memory();
  memory->class_count = class_count;
  return NULL;
}

Error *memory_allocate_slots(Memory *memory, int device) {
  Slot *slots = memory->slots->by_device[device] =
      calloc((size_t)memory->slots->slot_count + 1, sizeof(Slot));
  return slots ? NULL : error_out_of_memory();
}

static void destroy_block(MemoryBlock *block) {
  storage_release(block->storage);
  free(block);
}

void memory_destroy(Memory *memory) {
  ASSERT(!memory->used_slots && !memory->retired);
  for (int i = 0; i < memory->class_count; i++) {
    for (MemoryBlock *block = memory->spare_blocks[i], *next; block; block = next) {
      next = block->next;
      destroy_block(block);
    }
  }
  for (Alias *alias = memory->spare_aliases, *next; alias; alias = next) {
    next = alias->next;
    free(alias);
  }
  free(memory->spare_blocks);
}

static void forget_coverage(MemoryBlock *block) {
  free(block->coverage);
  block->coverage = NULL;
}

void memory_collect(Memory *memory) {
  int64_t most_bytes =
      MAX(MAX_SPARE_BYTES, (int64_t)memory->slots->device_count * DEVICE_SPARE_BYTES);
  while (memory->retired) {
    MemoryBlock *block = memory->retired;
    memory->retired = block->next;
    if (block->coverage) forget_coverage(block);
    int size_class = block->info->size_class;
    if (size_class < 0 || block->imported || block->is_shared || memory->spare_bytes > most_bytes) {
      destroy_block(block);
      continue;
    }
    block->next = memory->spare_blocks[size_class];
    memory->spare_blocks[size_class] = block;
    memory->spare_bytes += block->info->bytes + BLOCK_OVERHEAD_BYTES;
  }
}

static void retire_if_unused(Memory *memory, MemoryBlock *block) {
  if (block->owners || block->aliases) return;
  block->next = memory->retired;
  memory->retired = block;
}

static void remove_alias(Memory *memory, Alias *alias) {
  if (alias->source) {
    *alias->link = alias->next;
    if (alias->next) alias->next->link = alias->link;
    retire_if_unused(memory, alias->source);
  }
  alias->next = memory->spare_aliases;
  memory->spare_aliases = alias;
}

void memory_drop(Memory *memory, Slot *slot) {
  slot->assumed = false;
  if (slot->block) {
    slot->block->owners--;
    retire_if_unused(memory, slot->block);
  } else if (slot->alias) {
    remove_alias(memory, slot->alias);
  } else if (!slot->uncomputed) {
    return;
  }
  *slot = (Slot){0};
  memory->used_slots--;
}

void memory_drop_all(Memory *memory) {
  for (int device = 0; memory->used_slots && device < memory->slots->device_count; device++) {
    Slot *slots = memory->slots->by_device[device];
    for (int i = 0; slots && memory->used_slots && i < memory->slots->slot_count; i++) {
      if (slots[i].block || slots[i].alias || slots[i].uncomputed) memory_drop(memory, &slots[i]);
    }
  }
  memory_collect(memory);
}

static void replace_slot(Memory *memory, Slot *slot, Slot contents) {
  if (contents.block) contents.block->owners++;
  contents.assumed = slot->assumed;
  memory_drop(memory, slot);
  *slot = contents;
  memory->used_slots++;
}

void memory_set_uncomputed(Memory *memory, Slot *slot) {
  replace_slot(memory, slot, (Slot){.uncomputed = true});
}

// Takes the reference, also on failure.
static Error *own_storage(Memory *memory, const BufferInfo *info, Slot *slot, Storage *storage) {
  MemoryBlock *block = malloc(sizeof *block);
  if (!block) {
    storage_release(storage);
    return error_out_of_memory();
  }
  *block = (MemoryBlock){.storage = storage, .data = storage_data(storage), .info = info};
  replace_slot(memory, slot, (Slot){.block = block});
  return NULL;
}

// Gives the slot a block of its own, with unspecified contents.
static Error *own_new_block(Memory *memory, const BufferInfo *info, Slot *slot) {
  MemoryBlock *block = info->size_class < 0 ? NULL : memory->spare_blocks[info->size_class];
  if (!block) {
    Storage *storage;
    TRY(storage_create(memory->pool, info->bytes, &storage));
    return own_storage(memory, info, slot, storage);
  }
  memory->spare_blocks[info->size_class] = block->next;
  memory->spare_bytes -= info->bytes + BLOCK_OVERHEAD_BYTES;
  block->version = 0;
  replace_slot(memory, slot, (Slot){.block = block});
  return NULL;
}

static Error *own_zeros(Memory *memory, const BufferInfo *info, Slot *slot) {
  TRY(own_new_block(memory, info, slot));
  MemoryBlock *block = slot->block;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it takes out-of-memory for success.
  if (info->bytes > EAGER_ZERO_BYTES) block->coverage = malloc(sizeof *block->coverage);
  if (block->coverage) {
    coverage_init(block->coverage, &info->buffer->shape);
  } else {
    memset(block->data, 0, (size_t)info->bytes);
  }
  return NULL;
}

static void define_all(MemoryBlock *block) {
  if (!block->coverage) return;
  coverage_zero_rest(block->coverage, block->data);
  forget_coverage(block);
}

static void define_for_read(MemoryBlock *block, const StridedRegion *region) {
  if (block->coverage && !coverage_contains(block->coverage, region)) define_all(block);
}

static void note_write(MemoryBlock *block, const StridedRegion *region) {
  if (!block->coverage) return;
  if (!coverage_add(block->coverage, region)) {
    define_all(block);
  } else if (coverage_is_complete(block->coverage)) {
    forget_coverage(block);
  }
}

static bool is_whole(const BufferInfo *info, const StridedRegion *region) {
  return region->count == info->elements && region_is_contiguous(region);
}

// Field by field, because copying a View that was just built stalls the processor.
static void set_view(View *view, const BufferInfo *info, char *data, const StridedRegion *region) {
  view->data = data + region->offset * info->element_bytes;
  view->type = info->buffer->shape.dtype;
  view->strides = region->strides;
  view->first_index = 0;
}

static View view_of(const BufferInfo *info, char *data, const StridedRegion *region) {
  View view;
  set_view(&view, info, data, region);
  return view;
}

static void copy_elements(Memory *memory, const StridedRegion *shape, View to, View from) {
  View views[] = {to, from};
  kernels_copy(&memory->kernels, &(IterationSpace){shape->rank, shape->extents, 1, 1, views});
}

// Turns an alias into a copy. Its source outlives the instruction, so it can be read after the
// slot has let go of it.
static Error *make_real(Memory *memory, Alias *alias) {
  const BufferInfo *info = alias->info;
  Slot *slot = alias->slot;
  CopyWindow window = alias->window;
  StridedRegion near = window_near(&window), far = window_far(&window);
  View source = view_of(info, alias->data, &far);
  TRY(is_whole(info, &near) ? own_new_block(memory, info, slot) : own_zeros(memory, info, slot));
  note_write(slot->block, &near);
  copy_elements(memory, &near, view_of(info, slot->block->data, &near), source);
  return NULL;
}

static Error *ensure_block(Memory *memory, const BufferInfo *info, Slot *slot) {
  if (slot->block) return NULL;
  return slot->alias ? make_real(memory, slot->alias) : own_zeros(memory, info, slot);
}

static Error *locate(Memory *memory, const SlotAccess *access, int64_t *strides, Place *out) {
  Slot *slot = memory_slot(memory, access);
  const Alias *alias = slot->alias;
  if (alias && window_translate(&alias->window, &access->region, strides, &out->region)) {
    out->block = alias->source;
    out->data = alias->data;
    return NULL;
  }
  *out = (Place){.data = (char *)access->info->buffer->constant, .region = access->region};
  if (out->data) return NULL;
  TRY(ensure_block(memory, access->info, slot));
  out->block = slot->block;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it takes out-of-memory for success.
  out->data = out->block->data;
  define_for_read(out->block, &access->region);
  return NULL;
}

Error *memory_read(Memory *memory, const SlotAccess *access, int64_t *strides, View *out) {
  const MemoryBlock *block = memory_slot(memory, access)->block;
  if (block && !block->coverage) {
    set_view(out, access->info, block->data, &access->region);
    return NULL;
  }
  Place place;
  TRY(locate(memory, access, strides, &place));
  set_view(out, access->info, place.data, &place.region);
  return NULL;
}

Error *memory_read_anywhere(Memory *memory, const SlotAccess *access, View *out) {
  char *data = (char *)access->info->buffer->constant;
  if (!data) {
    Slot *slot = memory_slot(memory, access);
    TRY(ensure_block(memory, access->info, slot));
    define_all(slot->block);
    data = slot->block->data;
  }
  set_view(out, access->info, data, &access->region);
  return NULL;
}

uint64_t memory_version(Memory *memory, const SlotAccess *access) {
  const Slot *slot = memory_slot(memory, access);
  MemoryBlock *block = slot->alias ? slot->alias->source : slot->block;
  if (!block) return slot->alias || access->info->buffer->constant ? VERSION_OF_CONSTANTS : 0;
  if (!block->version) block->version = VERSION_OF_CONSTANTS + ++memory->version_count;
  return block->version;
}

static Error *make_private(Memory *memory, const BufferInfo *info, Slot *slot) {
  View source = {.data = slot->block->data, .type = DTYPE_U8, .strides = (int64_t[]){1}};
  TRY(own_new_block(memory, info, slot));
  View copy = source;
  copy.data = slot->block->data;
  copy_elements(memory, &(StridedRegion){.rank = 1, .extents = &info->bytes}, copy, source);
  return NULL;
}

static Error *save_aliases(Memory *memory, const SlotAccess *access, WriteMode mode) {
  const Shape *shape = &access->info->buffer->shape;
  for (Alias *alias = memory_slot(memory, access)->block->aliases, *next; alias; alias = next) {
    next = alias->next;
    if (alias->given_up) continue;
    if (mode == WRITE_ANYWHERE || alias->info->element_bytes != access->info->element_bytes ||
        region_may_overlap(shape, &alias->far, &access->region)) {
      TRY(make_real(memory, alias));
    }
  }
  return NULL;
}

Error *memory_write(Memory *memory, const SlotAccess *access, WriteMode mode, View *out) {
  const BufferInfo *info = access->info;
  Slot *slot = memory_slot(memory, access);
  bool whole = mode == WRITE_FRESH && is_whole(info, &access->region);
  bool reusable = slot->block && block_is_private(slot->block);
  if (mode == WRITE_FRESH && (!reusable || slot->block->aliases)) {
    TRY(whole ? own_new_block(memory, info, slot) : own_zeros(memory, info, slot));
  } else if (!reusable) {
    TRY(slot->block ? make_private(memory, info, slot) : ensure_block(memory, info, slot));
  }
  MemoryBlock *block = slot->block;
  block->version = 0;
  if (block->aliases) TRY(save_aliases(memory, access, mode));
  if (mode == WRITE_ANYWHERE) {
    define_all(block);
  } else if (mode == WRITE_UPDATE) {
    define_for_read(block, &access->region);
  } else {
    note_write(block, &access->region);
  }
  set_view(out, info, block->data, &access->region);
  return NULL;
}

static Error *add_alias(Memory *memory, const SlotAccess *near, const Place *far,
                        const CopyWindow *window) {
  Alias *alias = memory->spare_aliases ? memory->spare_aliases : malloc(sizeof *alias);
  if (!alias) return error_out_of_memory();
  if (alias == memory->spare_aliases) memory->spare_aliases = alias->next;
  alias->window = *window;
  alias->far = window_far(&alias->window);
  alias->source = far->block;
  alias->data = far->data;
  alias->info = near->info;
  alias->slot = memory_slot(memory, near);
  alias->given_up = false;
  if (far->block) {
    alias->link = &far->block->aliases;
    alias->next = far->block->aliases;
    if (alias->next) alias->next->link = &alias->next;
    far->block->aliases = alias;
  }
  replace_slot(memory, memory_slot(memory, near), (Slot){.alias = alias});
  return NULL;
}

Error *memory_alias(Memory *memory, const SlotAccess *near, const SlotAccess *far,
                    const CopyWindow *window) {
  MemoryBlock *block = memory_slot(memory, far)->block;
  return add_alias(memory, near, &(Place){.block = block, .data = block->data}, window);
}

bool memory_coincides(const Memory *memory, const SlotAccess *input, const SlotAccess *output) {
  const Alias *alias = memory_slot(memory, input)->alias;
  int64_t strides[MAX_RANK];
  StridedRegion far;
  return alias && alias->source && alias->source == memory_slot(memory, output)->block &&
         window_translate(&alias->window, &input->region, strides, &far) &&
         region_same_order(&far, &output->region);
}

void memory_give_up(Slot *slot) { slot->alias->given_up = true; }

static bool can_share(const SlotAccess *to, const Place *source) {
  return source->block && !source->block->coverage && is_whole(to->info, &to->region) &&
         source->block->info->bytes == to->info->bytes &&
         region_same_order(&to->region, &source->region);
}

// Devices never share a block, so that they can compute side by side.
static Error *share_storage(Memory *memory, const SlotAccess *to, MemoryBlock *source) {
  Slot *slot = memory_slot(memory, to);
  TRY(own_storage(memory, to->info, slot, storage_retain(source->storage)));
  slot->block->is_shared = source->is_shared = true;
  return NULL;
}

static bool prefers_alias(const SlotAccess *to) {
  MemorySpace space = to->info->buffer->space;
  return (space == SPACE_VMEM || space == SPACE_CMEM) &&
         to->region.count * to->info->element_bytes > EAGER_COPY_BYTES;
}

Error *memory_copy(Memory *memory, const SlotAccess *to, const SlotAccess *from, bool fresh) {
  int64_t strides[MAX_RANK];
  Place source;
  TRY(locate(memory, from, strides, &source));
  bool same_block = source.block && source.block == memory_slot(memory, to)->block;
  if (same_block && region_same_order(&to->region, &source.region)) return NULL;
  bool is_local = to->device == from->device;
  if (can_share(to, &source)) {
    if (!is_local) return share_storage(memory, to, source.block);
    replace_slot(memory, memory_slot(memory, to), (Slot){.block = source.block});
    return NULL;
  }
  fresh = (fresh || is_whole(to->info, &to->region)) && !access_same_slot(to, from);
  CopyWindow window;
  if (fresh && is_local && prefers_alias(to) && window_make(&to->region, &source.region, &window)) {
    return add_alias(memory, to, &source, &window);
  }
  View target, view = view_of(from->info, source.data, &source.region);
  TRY(memory_write(memory, to, fresh ? WRITE_FRESH : WRITE_REGION, &target));
  // The write may have moved a source that was an alias of the same block.
  if (same_block) TRY(memory_read(memory, from, strides, &view));
  copy_elements(memory, &to->region, target, view);
  return NULL;
}

Error *memory_import(Memory *memory, const BufferInfo *info, Slot *slot, Storage *storage) {
  memory_drop(memory, slot);
  if (!storage) return NULL;
  int64_t bytes = storage_bytes(storage);
  if (bytes == info->bytes && storage_is_computed(storage)) {
    TRY(own_storage(memory, info, slot, storage));
    slot->block->imported = true;
    slot->block->is_shared = !storage_is_writable(storage);
    return NULL;
  }
  storage_release(storage);
  if (bytes == info->bytes) return NULL;
  return FAIL(ERR_INVALID, "got %" PRId64 " bytes for a value of shape %s", bytes,
              shape_text(&info->buffer->shape).text);
}

Error *memory_export(Memory *memory, const BufferInfo *info, Slot *slot, Storage **out) {
  const void *constant = info->buffer->constant;
  if (constant) return storage_create_copy(memory->pool, constant, info->bytes, out);
  if (slot->uncomputed || slot->assumed) return storage_create_uncomputed(info->bytes, out);
  TRY(ensure_block(memory, info, slot));
  define_all(slot->block);
  slot->block->is_shared = true;
  *out = storage_retain(slot->block->storage);
  return NULL;
}
