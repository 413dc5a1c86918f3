#include "sim/clock/tape.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/util.h"
#include "sim/clock/clock.h"

// A setting is as large as an entry, so this is 16 MiB.
enum { MOST_ENTRIES_AND_SETTINGS = 1 << 20 };

typedef struct {
  Tape *tape;
  const int64_t *registers;
  int result;  // The register that the instruction wrote, or 0.
  int64_t overwritten;
} Recorder;

static Error *add_setting(Tape *tape, int reg, int64_t value) {
  TRY(ARRAY_RESERVE_ONE(&tape->settings));
  tape->settings.items[tape->settings.count++] = (Scalar){reg, value};
  tape->registers[reg] = value;
  return NULL;
}

static Error *note_read(const Recorder *recorder, Scalar scalar) {
  if (!scalar.reg) return NULL;
  int64_t value =
      scalar.reg == recorder->result ? recorder->overwritten : recorder->registers[scalar.reg];
  return value == recorder->tape->registers[scalar.reg]
             ? NULL
             : add_setting(recorder->tape, scalar.reg, value);
}

static Error *note_accesses(const Recorder *recorder, const Instruction *instruction) {
  for (int axis = 0; axis < instruction->rank; axis++)
    TRY(note_read(recorder, instruction->extents[axis]));
  for (int i = 0; i < operand_count(instruction); i++) {
    TRY(note_read(recorder, instruction->operands[i].slot));
    TRY(note_read(recorder, instruction->operands[i].offset));
  }
  return NULL;
}

static Error *note_reads(const Recorder *recorder, const Instruction *instruction,
                         const Decoded *decoded) {
  TRY(note_accesses(recorder, instruction));
  bool reads_arguments = instruction->opcode == ISA_STORE || instruction->opcode == ISA_MATMUL;
  for (int i = 0; reads_arguments && i < MAX_ARGUMENTS; i++)
    TRY(note_read(recorder, instruction->arguments[i]));
  for (int i = 0; i < instruction->output_count; i++) {
    const Instruction *dma = decoded->operands[i].forward;
    if (dma) TRY(note_accesses(recorder, dma));
  }
  return NULL;
}

// `loaded` is what a `load` read, and otherwise NULL.
static Error *add_entry(const Recorder *recorder, const LoadedRoutine *code, TapeEntry entry,
                        const Scalar *loaded) {
  Tape *tape = recorder->tape;
  int first = tape->settings.count;
  TRY(note_reads(recorder, &code->routine->code.items[entry.pc], code->decoded[entry.pc]));
  entry.setting_count = (uint16_t)(tape->settings.count - first);
  if (loaded) {
    tape->has_loads = true;
    TRY(add_setting(tape, loaded->reg, loaded->constant));
  }
  TRY(ARRAY_RESERVE_ONE(&tape->entries));
  tape->entries.items[tape->entries.count++] = entry;
  return NULL;
}

static Error *record_entry(Tape *tape, const Clock *clock, const Sequencer *sequencer, int pc,
                           int64_t overwritten) {
  const Instruction *instruction = &clock->code->routine->code.items[pc];
  int device = sequencer->device->index, result = written_register(instruction);
  TapeEntry entry = {pc, device, device, (uint8_t)sequencer->core, (uint8_t)sequencer->core, 0};
  if (instruction->opcode == ISA_DMA_REMOTE || instruction->opcode == ISA_DMA_PEER) {
    const SlotAccess *to = &clock->issued.operands[0];
    entry.output_device = to->device;
    entry.output_core = to->slot - to->info->first_slot >= to->info->buffer->slots;
  }
  Scalar loaded = {result, sequencer->registers[result]};
  return add_entry(&(Recorder){tape, sequencer->registers, result, overwritten}, clock->code, entry,
                   instruction->opcode == ISA_LOAD ? &loaded : NULL);
}

Error *tape_copy_entry(Tape *tape, const LoadedRoutine *code, const TapeReader *reader,
                       const TapeEntry *entry) {
  return add_entry(&(Recorder){tape, reader->registers, 0, 0}, code, *entry, reader->loaded);
}

Error *tape_add_loan(Tape *tape, TapeLoan loan) {
  TRY(ARRAY_RESERVE_ONE(&tape->loans));
  loan.before = tape->entries.count;
  tape->loans.items[tape->loans.count] = loan;
  tape->loans.items[loan.number].last = tape->loans.count++;
  return NULL;
}

// A planned loop is quicker than a tape of its rounds.
static bool spoils_tape(const LoadedRoutine *code, int pc) {
  Opcode opcode = code->routine->code.items[pc].opcode;
  return opcode == ISA_LOG || opcode == ISA_SEED || (code->loop_plans && code->loop_plans[pc]);
}

void tape_record(Tape *tape, const Clock *clock, const Sequencer *sequencer, int pc,
                 int64_t overwritten) {
  const Instruction *instruction = &clock->code->routine->code.items[pc];
  tape->is_spoiled |= spoils_tape(clock->code, pc) ||
                      tape->entries.count + tape->settings.count > MOST_ENTRIES_AND_SETTINGS;
  if (tape->is_spoiled || isa_table[instruction->opcode].operands == OPERANDS_NONE) return;
  const BufferInfo *first =
      instruction->opcode == ISA_LOAD ? clock->code->decoded[pc]->operands[0].info : NULL;
  if (first && first->buffer->constant) return;
  Error *error = record_entry(tape, clock, sequencer, pc, overwritten);
  tape->is_spoiled = error;
  error_free(error);
}

void tape_read(TapeReader *reader, const LoadedRoutine *code, const TapeEntry *entry) {
  if (reader->loaded) reader->registers[reader->loaded->reg] = reader->loaded->constant;
  for (int left = entry->setting_count; left; left--, reader->setting++)
    reader->registers[reader->setting->reg] = reader->setting->constant;
  bool loads = code->routine->code.items[entry->pc].opcode == ISA_LOAD;
  reader->loaded = loads ? reader->setting++ : NULL;
}

static void seat_player(Sequencer *player, const Clock *clock, const TapeEntry *entry) {
  player->device = &clock->devices[entry->device];
  player->pc = entry->pc;
  player->core = entry->core;
}

Error *tape_issue(TapeReader *reader, Clock *clock, const TapeEntry *entry) {
  Sequencer player = {.registers = reader->registers};
  seat_player(&player, clock, entry);
  return issue_strided(clock, &player, entry->output_device, entry->output_core);
}

static Error *play_entry(Clock *clock, Sequencer *player, const TapeEntry *entry) {
  seat_player(player, clock, entry);
  Opcode opcode = current_instruction(clock, player)->opcode;
  if (opcode == ISA_FREE) return issue_free(clock, player);
  if (opcode == ISA_LOAD) return units_load(clock, player);
  if (opcode == ISA_STORE) return units_store(clock, player);
  const InstructionPlan *plan = clock->code->decoded[entry->pc]->plan;
  Error *error = NULL;
  if (plan &&
      engine_replay(clock->values, plan, entry->device, entry->core, player->registers, &error))
    return error;
  TRY(issue_strided(clock, player, entry->output_device, entry->output_core));
  return engine_submit(clock->values, &clock->issued);
}

// `lent` has the value of each loan that lends, until the last has borrowed it.
static Error *play_loan(const Tape *tape, Clock *clock, int index, Storage **lent) {
  const TapeLoan *loan = &tape->loans.items[index];
  SlotAccess slot = access_whole(loan->info, loan->device, loan->slot - loan->info->first_slot);
  if (loan->lends) return engine_export(clock->values, &slot, &lent[index]);
  Storage *value = lent[loan->number];
  if (tape->loans.items[loan->number].last == index) {
    lent[loan->number] = NULL;
  } else {
    storage_retain(value);
  }
  return engine_import(clock->values, &slot, value);
}

static Error *play_entries(const Tape *tape, Clock *clock, Storage **lent, Sequencer *player,
                           TapeReader *reader, bool *out_matches) {
  for (int i = 0, loan = 0; *out_matches; i++) {
    for (; loan < tape->loans.count && tape->loans.items[loan].before == i; loan++)
      TRY(play_loan(tape, clock, loan, lent));
    if (i == tape->entries.count) break;
    tape_read(reader, clock->code, &tape->entries.items[i]);
    TRY(play_entry(clock, player, &tape->entries.items[i]));
    const Scalar *loaded = reader->loaded;
    *out_matches = !loaded || reader->registers[loaded->reg] == loaded->constant;
  }
  return NULL;
}

Error *tape_play(const Tape *tape, Clock *clock, bool *out_matches) {
  TapeReader reader = {.setting = tape->settings.items};
  Sequencer player = {.device = clock->devices, .registers = reader.registers};
  Storage **lent = (Storage **)calloc((size_t)tape->loans.count + 1, sizeof(Storage *));
  if (!lent) return error_out_of_memory();
  *out_matches = true;
  Error *error = play_entries(tape, clock, lent, &player, &reader, out_matches);
  for (int i = 0; i < tape->loans.count; i++) storage_release(lent[i]);
  free((void *)lent);
  engine_rest(clock->values);
  return schedule_finish_values(clock, error ? diagnose_place(clock, &player, error) : NULL);
}

void tape_free(Tape *tape) {
  free(tape->entries.items);
  free(tape->settings.items);
  free(tape->loans.items);
}
