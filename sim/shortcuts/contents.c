#include "sim/shortcuts/contents.h"

#include <string.h>

// A slot with more runs than this is read whole, so that a write takes bounded time.
enum { MOST_RUNS = 256 };

int namer_name(Namer *namer, const WordKey *key) {
  void **slot = key_slot(namer->arena, &namer->names, key);
  if (!*slot) *slot = ARENA_COPY(namer->arena, int, &(int){namer_new_name(namer)}, 1);
  return *(const int *)*slot;
}

void namer_add_need(Namer *namer, int step, int needed) {
  if (needed != NO_STEP) VEC_APPEND(namer->arena, &namer->needs, (StepNeed){step, needed});
}

const bool *namer_find_needed(const Namer *namer, int root) {
  bool *is_needed = ARENA_ARRAY(namer->arena, bool, namer->step_count);
  is_needed[root] = true;
  for (int i = namer->needs.count - 1; i >= 0; i--)
    is_needed[namer->needs.items[i].needed] |= is_needed[namer->needs.items[i].step];
  return is_needed;
}

void contents_replace(Namer *namer, SlotContents *slot, NamedBytes bytes) {
  slot->count = 0;
  VEC_PUSH(namer->arena, slot, (NamedRun){0, bytes});
}

// The run that has the byte.
static int find_run(Namer *namer, SlotContents *slot, int64_t at) {
  if (!slot->count) contents_replace(namer, slot, (NamedBytes){NAME_OF_ZEROS, NO_STEP, 0});
  int index = slot->count - 1;
  while (slot->items[index].start > at) index--;
  return index;
}

static NamedBytes bytes_from(const NamedRun *run, int64_t at) {
  return (NamedBytes){run->bytes.name, run->bytes.step, run->bytes.offset + at - run->start};
}

// Makes a run start at the byte, and returns that run. At the slot's end it returns their count.
static int split_at(Namer *namer, SlotContents *slot, int64_t size, int64_t at) {
  int index = find_run(namer, slot, at);
  if (at == size) return slot->count;
  if (slot->items[index].start == at) return index;
  NamedRun second = {at, bytes_from(&slot->items[index], at)};
  VEC_PUSH(namer->arena, slot, second);
  index++;
  memmove(&slot->items[index + 1], &slot->items[index],
          (size_t)(slot->count - 1 - index) * sizeof second);
  slot->items[index] = second;
  return index;
}

static void replace_runs(SlotContents *slot, int first, int end, NamedBytes bytes) {
  slot->items[first].bytes = bytes;
  memmove(&slot->items[first + 1], &slot->items[end],
          (size_t)(slot->count - end) * sizeof(NamedRun));
  slot->count -= end - first - 1;
}

NamedBytes contents_read(Namer *namer, SlotContents *slot, int64_t size, int64_t start,
                         int64_t end) {
  int first = find_run(namer, slot, start);
  if (first == find_run(namer, slot, end - 1)) return bytes_from(&slot->items[first], start);
  first = split_at(namer, slot, size, start);
  int after = split_at(namer, slot, size, end), step = namer_new_step(namer);
  int64_t room[128];
  WordKey key = {.items = room, .capacity = COUNT_OF(room)};
  KEY_ADD(namer->arena, &key, KEY_OF_JOINED_RUNS, end - start);
  for (const NamedRun *run = &slot->items[first]; run < &slot->items[after]; run++) {
    KEY_ADD(namer->arena, &key, run->start - start, run->bytes.name, run->bytes.offset);
    namer_add_need(namer, step, run->bytes.step);
  }
  NamedBytes joined = {namer_name(namer, &key), step, 0};
  replace_runs(slot, first, after, joined);
  return joined;
}

void contents_write(Namer *namer, SlotContents *slot, int64_t size, int64_t start, int64_t end,
                    NamedBytes bytes) {
  if (slot->count > MOST_RUNS) contents_read(namer, slot, size, 0, size);
  int first = split_at(namer, slot, size, start);
  replace_runs(slot, first, split_at(namer, slot, size, end), bytes);
}
