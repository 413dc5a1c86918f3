#include "sim/races.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/util.h"

// Where a slot lies in simulated memory.
typedef struct {
  const Slot *slot;
  int memory;  // Its space, told apart by core; -1 for host memory, which has no addresses.
  int64_t begin;
  int64_t end;
} Extent;

// An access that may still be under way.
typedef struct {
  Extent extent;
  Region region;  // Its extents are those below.
  int64_t extents[MAX_RANK];
  const Sequencer *sequencer;
  int pc;
  bool writes;
  bool anywhere;  // It is indexed, so it may touch any element.
  int64_t end_ps;
} Touch;

enum { SLOT_DEAD = 0, SLOT_LIVE = 1, SLOT_OVERWRITTEN = 2 };

typedef struct {
  VEC(Touch) touches;
  VEC(Extent) live;  // Slots that hold their address.
  int *states;       // For each slot. From SLOT_OVERWRITTEN on, the rest is the pc that did it.
} DeviceRaces;

struct Races {
  int device_count;
  DeviceRaces devices[];
};

Error *races_create(Run *run) {
  run->races = calloc(1, sizeof(Races) + (size_t)run->device_count * sizeof(DeviceRaces));
  if (!run->races) return error_out_of_memory();
  run->races->device_count = run->device_count;
  for (int i = 0; i < run->device_count; i++) {
    run->races->devices[i].states = calloc((size_t)run->code->slot_count + 1, sizeof(int));
    if (!run->races->devices[i].states) return error_out_of_memory();
  }
  return NULL;
}

void races_destroy(Races *races) {
  for (int i = 0; races && i < races->device_count; i++) {
    free(races->devices[i].touches.items);
    free(races->devices[i].live.items);
    free(races->devices[i].states);
  }
  free(races);
}

static Extent extent_of(const Device *device, const BufferInfo *info, const Slot *slot) {
  const Buffer *buffer = info->buffer;
  int number = (int)(slot - device->slots) - info->first_slot;
  if (buffer->space == SPACE_HOST) return (Extent){.slot = slot, .memory = -1};
  int64_t bytes = layout_padded_bytes(&buffer->layout, &buffer->shape);
  int64_t begin = buffer->address + number % buffer->slots * bytes;
  return (Extent){slot, (int)buffer->space * 2 + number / buffer->slots, begin, begin + bytes};
}

static bool share_addresses(const Extent *a, const Extent *b) {
  return a->memory == b->memory && MAX(a->begin, b->begin) < MIN(a->end, b->end);
}

static Error *take_address(DeviceRaces *races, const Device *device, const Extent *extent, int pc) {
  int *state = &races->states[extent->slot - device->slots];
  if (*state == SLOT_LIVE) return NULL;
  int kept = 0;
  for (int i = 0; i < races->live.count; i++) {
    const Extent *other = &races->live.items[i];
    int *other_state = &races->states[other->slot - device->slots];
    if (*other_state != SLOT_LIVE) continue;
    if (share_addresses(extent, other)) {
      *other_state = SLOT_OVERWRITTEN + pc;
    } else {
      races->live.items[kept++] = *other;
    }
  }
  races->live.count = kept;
  TRY(ARRAY_RESERVE_ONE(&races->live));
  races->live.items[races->live.count++] = *extent;
  *state = SLOT_LIVE;
  return NULL;
}

Error *races_note_argument(Run *run, const Device *device, const BufferInfo *info) {
  Extent extent = extent_of(device, info, &device->slots[info->first_slot]);
  return take_address(&run->races->devices[device->index], device, &extent, 0);
}

void races_note_free(Run *run, const Device *device, const Slot *slot) {
  run->races->devices[device->index].states[slot - device->slots] = SLOT_DEAD;
}

// No instruction that is yet to run can start on the device before this.
static int64_t earliest_start(const Run *run, const Sequencer *running, const Device *device) {
  int64_t time_ps = running->chain_ps;
  for (int i = 0; i < SEQUENCER_COUNT; i++) {
    const Sequencer *sequencer = &device->sequencers[i];
    if (sequencer->state == STATE_IDLE || sequencer->state == STATE_AWAITS_SIGNALS) continue;
    time_ps = MIN(time_ps, sequencer->chain_ps);
  }
  if (device->in_collectives && run->queue_count) time_ps = MIN(time_ps, run->queue[0].time_ps);
  return time_ps;
}

static void forget_finished(DeviceRaces *races, int64_t time_ps) {
  int kept = 0;
  for (int i = 0; i < races->touches.count; i++) {
    if (races->touches.items[i].end_ps <= time_ps) continue;
    if (kept != i) races->touches.items[kept] = races->touches.items[i];
    kept++;
  }
  races->touches.count = kept;
}

static Opcode opcode_of(const Run *run, const Touch *touch) {
  return run->code->routine->code.items[touch->pc].opcode;
}

// A sequencer's own units keep their order, also when chained, and so do scatters.
static bool is_ordered(const Run *run, const Touch *earlier, const Touch *later) {
  if (opcode_of(run, earlier) == ISA_DMA_SCATTER && opcode_of(run, later) == ISA_DMA_SCATTER &&
      earlier->writes && later->writes) {
    return true;
  }
  return earlier->sequencer == later->sequencer &&
         isa_table[opcode_of(run, earlier)].unit != UNIT_DMA;
}

static Error *conflicts(const Shape *shape, Touch *earlier, const Touch *later, bool *out) {
  if (earlier->extent.slot != later->extent.slot) {
    *out = share_addresses(&earlier->extent, &later->extent);
    return NULL;
  }
  *out = earlier->anywhere || later->anywhere;
  earlier->region.extents = earlier->extents;
  return *out ? NULL : region_overlaps(shape, &earlier->region, &later->region, out);
}

static Error *report(const Run *run, const Access *access, const Touch *touch, const char *problem,
                     int other_pc, const char *ending) {
  Text other = {0};
  diagnose_put_instruction(run, other_pc, &other);
  Error *error =
      FAIL(ERR_INTERNAL, "race: instruction %d %s buffer %d (%s) %s instruction %d, %s%s",
           touch->pc, touch->writes ? "writes" : "reads", (int)(access->info - run->code->buffers),
           shape_text(&access->info->buffer->shape).text, problem, other_pc, text_string(&other),
           ending);
  text_free(&other);
  return error;
}

static Error *check_touch(Run *run, const Device *device, const Access *access, const Touch *touch,
                          int64_t start_ps) {
  DeviceRaces *races = &run->races->devices[device->index];
  int state = races->states[access->slot - device->slots];
  if (!touch->writes && state >= SLOT_OVERWRITTEN) {
    return report(run, access, touch, "after", state - SLOT_OVERWRITTEN, ", took its address");
  }
  for (int i = 0; i < races->touches.count; i++) {
    Touch *earlier = &races->touches.items[i];
    if (earlier->end_ps <= start_ps || !(earlier->writes || touch->writes) ||
        is_ordered(run, earlier, touch)) {
      continue;
    }
    bool conflict;
    TRY(conflicts(&access->info->buffer->shape, earlier, touch, &conflict));
    if (!conflict) continue;
    return report(
        run, access, touch, "before", earlier->pc,
        earlier->writes ? ", has finished writing there" : ", has finished reading there");
  }
  return NULL;
}

static Error *record_touch(Run *run, const Device *device, const Touch *touch, bool is_last) {
  DeviceRaces *races = &run->races->devices[device->index];
  TRY(ARRAY_RESERVE_ONE(&races->touches));
  Touch *record = &races->touches.items[races->touches.count++];
  *record = *touch;
  memcpy(record->extents, touch->region.extents, (size_t)touch->region.rank * sizeof(int64_t));
  if (is_last) races_note_free(run, device, touch->extent.slot);
  return touch->writes ? take_address(races, device, &touch->extent, touch->pc) : NULL;
}

Error *races_check(Run *run, const Sequencer *sequencer, const Device *peer, RaceTimes times) {
  const Instruction *instruction = current_instruction(run, sequencer);
  const Device *own = sequencer->device;
  forget_finished(&run->races->devices[own->index], earliest_start(run, sequencer, own));
  // All operands are checked before any is recorded, and outputs are recorded last.
  for (int pass = 0; pass < 2; pass++) {
    for (int i = operand_count(instruction) - 1; i >= 0; i--) {
      const Access *access = &run->accesses[i];
      if (!access->info || access->info->buffer->constant || !access->region.count) continue;
      bool writes = i < instruction->output_count;
      const Device *device = writes && peer ? peer : own;
      Touch touch = {.extent = extent_of(device, access->info, access->slot),
                     .region = access->region,
                     .sequencer = sequencer,
                     .pc = sequencer->pc,
                     .writes = writes,
                     .anywhere = instruction->opcode == ISA_DMA_GATHER
                                     ? i == 1
                                     : writes && instruction->opcode == ISA_DMA_SCATTER,
                     .end_ps = writes ? times.write_end_ps : times.read_end_ps};
      bool is_last = !writes && (instruction->operands[i].flags & OPERAND_LAST);
      TRY(pass ? record_touch(run, device, &touch, is_last)
               : check_touch(run, device, access, &touch, times.start_ps));
    }
  }
  return NULL;
}
