// sim/shortcuts/contents.h: what a slot holds at one point of a tape, without the values. Bytes
// that have the same name and offset are equal in every launch that follows the tape.
#pragma once
#include "base/key.h"

// Dead bytes are those that a fresh write leaves out. No program's result depends on them.
enum { NAME_OF_ZEROS, NAME_OF_DEAD_BYTES, FIRST_NEW_NAME };
enum { NO_STEP = -1 };

// Bytes of a named value from `offset` on, and the step of the tape that put them in their place.
typedef struct {
  int name;
  int step;
  int64_t offset;
} NamedBytes;

typedef struct {
  int64_t start;  // It ends where the next one starts.
  NamedBytes bytes;
} NamedRun;

// Zeroed is zeros that no step wrote.
typedef VEC(NamedRun) SlotContents;

typedef struct {
  int step;
  int needed;
} StepNeed;

// Hands out names and steps, and keeps which steps need which others.
typedef struct {
  Arena *arena;
  Table names;
  int name_count;
  int step_count;
  VEC(StepNeed) needs;
} Namer;

// Equal keys get equal names. A key's first word says what kind of thing it describes.
enum { KEY_OF_JOINED_RUNS, KEY_OF_OUTPUT, KEY_OF_CONSTANT };
int namer_name(Namer *namer, const WordKey *key);
static inline int namer_new_name(Namer *namer) { return FIRST_NEW_NAME + namer->name_count++; }
static inline int namer_new_step(Namer *namer) { return namer->step_count++; }

// All that `needed` itself needs must have been added before. It may be NO_STEP.
void namer_add_need(Namer *namer, int step, int needed);

// Says for each step whether `root` needs it, directly or not.
const bool *namer_find_needed(const Namer *namer, int root);

// These take a range of bytes in a slot of `size` bytes. Reading several runs makes them one.
NamedBytes contents_read(Namer *namer, SlotContents *slot, int64_t size, int64_t start,
                         int64_t end);
void contents_write(Namer *namer, SlotContents *slot, int64_t size, int64_t start, int64_t end,
                    NamedBytes bytes);

void contents_replace(Namer *namer, SlotContents *slot, NamedBytes bytes);
