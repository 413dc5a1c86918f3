#include "sim/shortcuts/pruning.h"

#include "sim/clock/clock.h"
#include "sim/effects.h"
#include "sim/shortcuts/contents.h"

// Updating a lent slot in place first copies it, so only results may be larger than this.
enum { MOST_LENT_BYTES = 256 << 10 };

typedef struct {
  SlotContents contents;
  bool is_offered;  // It has lent or borrowed since its last write.
} SlotState;

// A loan that is made only if its step turns out to be needed.
typedef struct {
  TapeLoan loan;
  int step;
} Offer;

// The entries of the tape are the first steps.
typedef struct {
  Namer namer;
  Clock *clock;
  const Tape *tape;
  Tape pruned;
  int root;          // The step that needs the results, and all else that must happen.
  int entry;         // The one being read.
  SlotState *slots;  // By device, and then by slot.
  // By slot. The engine may hold it as an alias with other strides than its own. That depends on
  // the instructions that run, and the order of a reduction depends on the strides.
  bool *is_rearranged;
  bool sums_rearranged;
  Table lenders;  // From a value to the first offer of it.
  VEC(Offer *) offers;
} Pruner;

static SlotState *state_of(const Pruner *pruner, const SlotAccess *access) {
  return &pruner->slots[(size_t)access->device * (size_t)pruner->clock->code->slot_count +
                        (size_t)access->slot];
}

static void replace_slot(Pruner *pruner, const SlotAccess *access, NamedBytes bytes) {
  SlotState *state = state_of(pruner, access);
  contents_replace(&pruner->namer, &state->contents, bytes);
  state->is_offered = false;
}

static NamedBytes read_bytes(Pruner *pruner, const SlotAccess *access, int64_t start, int64_t end) {
  const BufferInfo *info = access->info;
  if (info->buffer->constant) {
    int64_t words[] = {KEY_OF_CONSTANT, info->first_slot};
    WordKey key = {words, COUNT_OF(words), COUNT_OF(words)};
    return (NamedBytes){namer_name(&pruner->namer, &key), NO_STEP, start};
  }
  return contents_read(&pruner->namer, &state_of(pruner, access)->contents, info->bytes, start,
                       end);
}

// Lends the slot's value if no slot has had it yet. Borrows it if another device's has.
static void offer_slot(Pruner *pruner, const SlotAccess *access) {
  Namer *namer = &pruner->namer;
  SlotState *state = state_of(pruner, access);
  if (state->is_offered || state->contents.count != 1) return;
  NamedBytes *bytes = &state->contents.items[0].bytes;
  if (bytes->step == NO_STEP) return;
  state->is_offered = true;
  int64_t value[] = {bytes->name, bytes->offset, access->info->bytes};
  void **first = table_slot(namer->arena, &pruner->lenders, value, sizeof value);
  const Offer *lender = *first;
  if (lender && lender->loan.device == access->device) return;
  Offer *offer = ARENA_NEW(namer->arena, Offer);
  *offer = (Offer){{.before = pruner->entry,
                    .number = lender ? lender->loan.number : pruner->offers.count,
                    .device = access->device,
                    .slot = access->slot,
                    .info = access->info,
                    .lends = !lender},
                   namer_new_step(namer)};
  VEC_APPEND(namer->arena, &pruner->offers, offer);
  namer_add_need(namer, offer->step, lender ? lender->step : bytes->step);
  if (lender) {
    bytes->step = offer->step;
  } else {
    *first = offer;
  }
}

// Makes the current entry need those bytes of the slot.
static NamedBytes use_bytes(Pruner *pruner, const SlotAccess *access, int64_t start, int64_t end) {
  NamedBytes bytes = read_bytes(pruner, access, start, end);
  if (access->info->bytes <= MOST_LENT_BYTES) {
    offer_slot(pruner, access);
    bytes = read_bytes(pruner, access, start, end);
  }
  namer_add_need(&pruner->namer, pruner->entry, bytes.step);
  return bytes;
}

static void follow_run(Pruner *pruner, const Issued *issued) {
  const SlotAccess *to = &issued->operands[0], *from = &issued->operands[1];
  int64_t size = to->info->element_bytes, length = to->region.count * size;
  int64_t source = from->region.offset * size, start = to->region.offset * size;
  NamedBytes bytes = use_bytes(pruner, from, source, source + length);
  bytes.step = pruner->entry;
  if (write_mode_of(issued, 0) == WRITE_FRESH)
    replace_slot(pruner, to, (NamedBytes){NAME_OF_DEAD_BYTES, pruner->entry, 0});
  SlotState *state = state_of(pruner, to);
  contents_write(&pruner->namer, &state->contents, to->info->bytes, start, start + length, bytes);
  state->is_offered = false;
}

// Each output's slot is named by the instruction and all that it reads, which for a partial write
// includes that slot.
static void follow_computation(Pruner *pruner, const Issued *issued, const int64_t *registers) {
  Arena *arena = pruner->namer.arena;
  const Instruction *instruction = issued->instruction;
  int64_t room[128];
  WordKey key = {.items = room, .capacity = COUNT_OF(room)};
  KEY_ADD(arena, &key, KEY_OF_OUTPUT, issued->pc, issued->accumulates,
          instruction->opcode == ISA_STORE ? scalar_in(registers, instruction->arguments[0]) : 0);
  key_add_words(arena, &key, issued->operands[0].region.extents, instruction->rank);
  for (int i = 0; i < operand_count(instruction); i++) {
    const SlotAccess *access = &issued->operands[i];
    KEY_ADD(arena, &key, access->region.offset);
    if (!access->info || !access->info->bytes) continue;
    NamedBytes bytes = {0};
    if (i >= instruction->output_count || write_mode_of(issued, i) != WRITE_FRESH)
      bytes = use_bytes(pruner, access, 0, access->info->bytes);
    KEY_ADD(arena, &key, access->slot, bytes.name, bytes.offset);
  }
  for (int i = 0; i < instruction->output_count; i++) {
    KEY_ADD(arena, &key, i);
    NamedBytes output = {namer_name(&pruner->namer, &key), pruner->entry, 0};
    replace_slot(pruner, &issued->operands[i], output);
  }
}

static bool changes_strides(const Instruction *copy) {
  for (int axis = 0; axis < copy->rank; axis++) {
    bool moves = copy->extents[axis].reg || copy->extents[axis].constant > 1;
    if (moves && copy->operands[0].strides[axis] != copy->operands[1].strides[axis]) return true;
  }
  return false;
}

static void note_rearranging(Pruner *pruner, const Issued *issued) {
  const Instruction *instruction = issued->instruction;
  bool *is_rearranged = pruner->is_rearranged;
  bool sums = instruction->opcode == ISA_REDUCE;
  for (int i = 0; i < operand_count(instruction); i++) {
    const Instruction *forward = issued->decoded->operands[i].forward;
    if (!issued->operands[i].info) continue;
    is_rearranged[issued->operands[i].slot] |= forward && changes_strides(forward);
    pruner->sums_rearranged |= sums && is_rearranged[issued->operands[i].slot];
  }
  const SlotAccess *to = &issued->operands[0];
  if ((is_plain_copy(instruction->opcode) || issued->decoded->is_move) &&
      to->device == issued->device && write_mode_of(issued, 0) == WRITE_FRESH) {
    is_rearranged[to->slot] |=
        changes_strides(instruction) || is_rearranged[issued->operands[1].slot];
  }
}

// The engine may empty such a slot or keep it, so it equals no other.
static void forget_last_inputs(Pruner *pruner, const Issued *issued) {
  const Instruction *instruction = issued->instruction;
  for (int i = instruction->output_count; i < operand_count(instruction); i++) {
    const SlotAccess *access = &issued->operands[i];
    if (!(instruction->operands[i].flags & OPERAND_LAST) || !access->info ||
        is_written_too(issued, access))
      continue;
    replace_slot(pruner, access, (NamedBytes){namer_new_name(&pruner->namer), pruner->entry, 0});
  }
}

static void follow_free(Pruner *pruner, const TapeEntry *entry) {
  const LoadedRoutine *code = pruner->clock->code;
  for (int i = 0; i < code->routine->code.items[entry->pc].input_count; i++) {
    const BufferInfo *info = code->decoded[entry->pc]->operands[i].info;
    for (int slot = 0; slot < info->buffer->slots; slot++) {
      SlotAccess access = access_whole(info, entry->device, entry->core * info->core_stride + slot);
      state_of(pruner, &access)->contents.count = 0;
    }
  }
}

// A load checks the tape, and an index from memory may be an error.
static bool must_happen(Opcode opcode) {
  return opcode == ISA_FREE || opcode == ISA_LOAD || opcode == ISA_DMA_GATHER ||
         opcode == ISA_DMA_SCATTER || opcode == ISA_PERMUTE;
}

static Error *follow_entry(Pruner *pruner, TapeReader *reader, const TapeEntry *entry) {
  Clock *clock = pruner->clock;
  const Issued *issued = &clock->issued;
  Opcode opcode = clock->code->routine->code.items[entry->pc].opcode;
  if (opcode == ISA_FREE) {
    follow_free(pruner, entry);
  } else {
    TRY(tape_issue(reader, clock, entry));
    const SlotAccess *operands = issued->operands;
    bool writes = opcode != ISA_LOAD && writes_elements(issued);
    if (writes) note_rearranging(pruner, issued);
    if (writes && is_plain_copy(opcode) && operands[0].info->bytes &&
        region_is_run(&operands[0].region) && region_is_run(&operands[1].region)) {
      follow_run(pruner, issued);
    } else if (writes || opcode == ISA_LOAD) {
      follow_computation(pruner, issued, reader->registers);
    }
    forget_last_inputs(pruner, issued);
  }
  if (must_happen(opcode)) namer_add_need(&pruner->namer, pruner->root, pruner->entry);
  return NULL;
}

static void follow_ports(Pruner *pruner, const ParameterOrResult *ports, int count,
                         bool are_results) {
  for (int device = 0; device < pruner->clock->device_count; device++) {
    for (int i = 0; i < count; i++) {
      SlotAccess port = access_whole(&pruner->clock->code->buffers[ports[i].buffer], device, 0);
      if (!port.info->bytes) continue;
      if (!are_results) {
        replace_slot(pruner, &port, (NamedBytes){namer_new_name(&pruner->namer), NO_STEP, 0});
        continue;
      }
      read_bytes(pruner, &port, 0, port.info->bytes);
      offer_slot(pruner, &port);
      namer_add_need(&pruner->namer, pruner->root,
                     read_bytes(pruner, &port, 0, port.info->bytes).step);
    }
  }
}

static Error *write_pruned(Pruner *pruner, const bool *is_needed) {
  Tape *pruned = &pruner->pruned;
  TapeReader reader = {.setting = pruner->tape->settings.items};
  int *numbers = ARENA_ARRAY(pruner->namer.arena, int, pruner->offers.count);
  int count = pruner->tape->entries.count;
  for (int i = 0, next = 0; i <= count; i++) {
    for (; next < pruner->offers.count && pruner->offers.items[next]->loan.before == i; next++) {
      if (!is_needed[pruner->offers.items[next]->step]) continue;
      TapeLoan loan = pruner->offers.items[next]->loan;
      if (loan.lends) numbers[loan.number] = pruned->loans.count;
      loan.number = numbers[loan.number];
      TRY(tape_add_loan(pruned, loan));
    }
    if (i == count) break;
    const TapeEntry *entry = &pruner->tape->entries.items[i];
    tape_read(&reader, pruner->clock->code, entry);
    if (is_needed[i]) TRY(tape_copy_entry(pruned, pruner->clock->code, &reader, entry));
  }
  return NULL;
}

static Error *prune(void *context) {
  Pruner *pruner = context;
  Namer *namer = &pruner->namer;
  const LoadedRoutine *code = pruner->clock->code;
  const Routine *routine = code->routine;
  int count = namer->step_count = pruner->tape->entries.count;
  pruner->root = namer_new_step(namer);
  pruner->slots = ARENA_ARRAY(namer->arena, SlotState,
                              (size_t)pruner->clock->device_count * (size_t)code->slot_count);
  pruner->is_rearranged = ARENA_ARRAY(namer->arena, bool, code->slot_count);
  follow_ports(pruner, routine->parameters.items, routine->parameters.count, false);
  TapeReader reader = {.setting = pruner->tape->settings.items};
  for (; pruner->entry < count; pruner->entry++) {
    const TapeEntry *entry = &pruner->tape->entries.items[pruner->entry];
    tape_read(&reader, code, entry);
    TRY(follow_entry(pruner, &reader, entry));
    if (pruner->sums_rearranged) return NULL;
  }
  follow_ports(pruner, routine->results.items, routine->results.count, true);
  return write_pruned(pruner, namer_find_needed(namer, pruner->root));
}

void prune_tape(Machine *machine, Launch *launch, Tape *tape) {
  if (program_device_count(machine->program) == 1) return;
  Pruner pruner = {{.arena = arena_create()}, .tape = tape};
  Error *error = pruner.namer.arena
                     ? clock_acquire(machine, &machine->codes[0], launch, &pruner.clock)
                     : error_out_of_memory();
  if (!error) {
    error = arena_guard(pruner.namer.arena, prune, &pruner);
    clock_release_unstarted(pruner.clock);
  }
  int length = pruner.pruned.entries.count + pruner.pruned.loans.count;
  if (!error && !pruner.sums_rearranged && 2 * length < tape->entries.count) {
    Tape whole = *tape;
    *tape = pruner.pruned;
    pruner.pruned = whole;
  }
  tape_free(&pruner.pruned);
  error_free(error);
  arena_destroy(pruner.namer.arena);
}
