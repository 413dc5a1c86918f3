// sim/clock/tape.h: the instructions of one launch that touch values, in the order of their issue,
// each with the registers that it read. Playing a tape computes a launch's values without its time.
#pragma once
#include "sim/decode.h"

typedef struct Sequencer Sequencer;

typedef struct {
  int pc;
  int device;
  int output_device;
  uint8_t core;
  uint8_t output_core;
  uint16_t setting_count;
} TapeEntry;

// A slot lends its value, or borrows one that an earlier loan lent. See sim/shortcuts/pruning.h.
typedef struct {
  int before;  // The entry that follows it.
  int number;  // Of the loan that lends.
  int last;    // In the loan that lends: the number of the last that borrows.
  int device;
  int slot;
  bool lends;
  const BufferInfo *info;
} TapeLoan;

// Empty when zeroed.
typedef struct {
  VEC(TapeEntry) entries;
  // For each entry, the registers to set before it runs. After a `load`'s comes the value it read.
  VEC(Scalar) settings;
  VEC(TapeLoan) loans;
  bool has_loads;                     // The launch's path may depend on its arguments.
  bool is_spoiled;                    // The launch did what a tape cannot repeat, or too much.
  int64_t registers[REGISTER_COUNT];  // As the settings so far leave them.
} Tape;

// Adds the instruction at `pc`, which the sequencer has just finished. `overwritten` is what its
// result register held before.
void tape_record(Tape *tape, const Clock *clock, const Sequencer *sequencer, int pc,
                 int64_t overwritten);

// The registers at one entry of a tape. It starts with the tape's first setting.
typedef struct {
  const Scalar *setting;
  const Scalar *loaded;  // What the entry reads, if it is a `load`.
  int64_t registers[REGISTER_COUNT];
} TapeReader;

// Moves on to the entry, which must be the next.
void tape_read(TapeReader *reader, const LoadedRoutine *code, const TapeEntry *entry);

// Fills in the clock's Issued for the reader's entry, which must have strided operands.
MUST_CHECK Error *tape_issue(TapeReader *reader, Clock *clock, const TapeEntry *entry);

// These append to a tape. The second places the loan before the next entry.
MUST_CHECK Error *tape_copy_entry(Tape *tape, const LoadedRoutine *code, const TapeReader *reader,
                                  const TapeEntry *entry);
MUST_CHECK Error *tape_add_loan(Tape *tape, TapeLoan loan);

// Applies the tape to the clock's values. It stops, and clears *out_matches, if a `load` reads
// another value than the recorded one.
MUST_CHECK Error *tape_play(const Tape *tape, Clock *clock, bool *out_matches);

void tape_free(Tape *tape);
