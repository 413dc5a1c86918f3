// Says where a run failed, in the user's terms.
#include <inttypes.h>

#include "base/util.h"
#include "sim/run.h"

enum { MAX_LISTED_DEVICES = 8, MAX_LISTED_PLACES = 16 };

static const Site *site_at(const Run *run, int pc) {
  const Program *program = run->machine->program;
  int site = run->code->routine->code.items[pc].site;
  return site >= 0 && site < program->sites.count ? &program->sites.items[site] : NULL;
}

static bool has_location(const Site *site) { return site && site->file && *site->file; }

static void put_location(const Site *site, Text *out) {
  text_printf(out, "%s:%d", site->file, site->line);
  if (site->column) text_printf(out, ":%d", site->column);
}

static void put_location_first(const Site *site, Text *out) {
  if (!has_location(site)) return;
  put_location(site, out);
  text_puts(out, ": ");
}

static void put_op(const Run *run, int pc, Text *out) {
  const Site *site = site_at(run, pc);
  const char *mnemonic = isa_table[run->code->routine->code.items[pc].opcode].mnemonic;
  if (site && site->name && *site->name) {
    text_printf(out, "%s (%s)", site->name, mnemonic);
  } else {
    text_printf(out, "instruction %d (%s)", pc, mnemonic);
  }
}

void diagnose_put_instruction(const Run *run, int pc, Text *out) {
  put_op(run, pc, out);
  if (!has_location(site_at(run, pc))) return;
  text_puts(out, " at ");
  put_location(site_at(run, pc), out);
}

static const char *device_noun(const Run *run) {
  return run->machine->program->partitions > 1 ? "device" : "replica";
}

static Error *error_from_text(ErrorCode code, Text *text) {
  Error *error = text_status(text);
  if (!error) error = FAIL(code, "%s", text_string(text));
  text_free(text);
  return error;
}

Error *diagnose_place(const Run *run, const Sequencer *sequencer, Error *error) {
  Text text = {0};
  put_location_first(site_at(run, sequencer->pc), &text);
  if (!run->call) {
    text_printf(&text, "%s %d, in ", device_noun(run), sequencer->device->index);
    put_op(run, sequencer->pc, &text);
    text_puts(&text, ": ");
  }
  text_puts(&text, error->message);
  ErrorCode code = error->code;
  error_free(error);
  return error_from_text(code, &text);
}

// The sequencer whose wait explains the device's; NULL if the device has finished.
static const Sequencer *stuck_sequencer(const Device *device) {
  const Sequencer *stuck = NULL;
  for (int i = 0; i < SEQUENCER_COUNT; i++) {
    const Sequencer *sequencer = &device->sequencers[i];
    if (sequencer->feed_is_dry) return sequencer;
    if (sequencer->state != STATE_IDLE) stuck = sequencer;
  }
  return stuck;
}

static int stuck_pc(const Device *device) {
  const Sequencer *sequencer = stuck_sequencer(device);
  return sequencer ? sequencer->pc : -1;
}

static bool misses_meeting(const Run *run, const Sequencer *waiter, int index) {
  int collective = waiter->meeting.collective;
  const int *group_of = run->machine->program->collectives.items[collective].group_of;
  const Sequencer *other = stuck_sequencer(&run->devices[index]);
  return group_of[index] == group_of[waiter->device->index] &&
         (!other || other->state != STATE_AWAITS_PEERS || other->meeting.collective != collective);
}

// Lists the devices that miss the meeting of `waiter`, or without one those stuck at `pc`.
static int put_devices(const Run *run, const Sequencer *waiter, int pc, Text *out) {
  int listed[MAX_LISTED_DEVICES], count = 0;
  for (int i = 0; i < run->device_count; i++) {
    if (waiter ? !misses_meeting(run, waiter, i) : stuck_pc(&run->devices[i]) != pc) continue;
    if (count < MAX_LISTED_DEVICES) listed[count] = i;
    count++;
  }
  text_printf(out, "%s%s", device_noun(run), count == 1 ? "" : "s");
  for (int i = 0; i < MIN(count, MAX_LISTED_DEVICES); i++) {
    text_printf(out, "%s %d", i ? "," : "", listed[i]);
  }
  if (count > MAX_LISTED_DEVICES) text_printf(out, " and %d more", count - MAX_LISTED_DEVICES);
  return count;
}

static void put_reason(const Run *run, const Sequencer *sequencer, Text *out) {
  const Instruction *instruction = current_instruction(run, sequencer);
  if (sequencer->feed_is_dry) {
    text_puts(out, instruction->opcode == ISA_INFEED ? ", but the infeed is dry: it was closed"
                                                     : ", but the channel was closed");
  } else if (sequencer->state == STATE_AWAITS_PEERS) {
    CollectiveKind kind =
        run->machine->program->collectives.items[sequencer->meeting.collective].kind;
    text_puts(out, ", for ");
    put_devices(run, sequencer, 0, out);
    text_printf(out, " to join the %s", collective_kind_names[kind]);
  } else if (sequencer->state == STATE_AWAITS_SIGNALS) {
    int64_t number = scalar_value(sequencer, instruction->arguments[0]);
    text_printf(out, ", for %" PRId64 " signals on semaphore %" PRId64 ", which has %d",
                sequencer->awaited_count, number,
                run_semaphore(run, sequencer->device, sequencer->core, number)->count);
  }
}

static void put_place(const Run *run, const Sequencer *sequencer, Text *out) {
  text_puts(out, "\n  ");
  bool one = put_devices(run, NULL, sequencer ? sequencer->pc : -1, out) == 1;
  if (!sequencer) {
    text_puts(out, one ? " has finished" : " have finished");
    return;
  }
  text_puts(out, one ? " waits in " : " wait in ");
  diagnose_put_instruction(run, sequencer->pc, out);
  put_reason(run, sequencer, out);
}

// A dry feed explains the other waits, so it comes first.
static const Sequencer *first_cause(const Run *run) {
  const Sequencer *cause = NULL;
  for (int i = 0; i < run->device_count; i++) {
    const Sequencer *sequencer = stuck_sequencer(&run->devices[i]);
    if (sequencer && sequencer->feed_is_dry) return sequencer;
    if (!cause) cause = sequencer;
  }
  return cause;
}

Error *diagnose_deadlock(const Run *run) {
  const Sequencer *cause = first_cause(run);
  Text text = {0};
  put_location_first(site_at(run, cause->pc), &text);
  text_puts(&text, "deadlock: the program would hang on hardware");
  put_place(run, cause, &text);
  int places[MAX_LISTED_PLACES] = {cause->pc}, count = 1;
  for (int i = 0; i < run->device_count && count < MAX_LISTED_PLACES; i++) {
    int pc = stuck_pc(&run->devices[i]), known = 0;
    while (known < count && places[known] != pc) known++;
    if (known < count) continue;
    places[count++] = pc;
    put_place(run, stuck_sequencer(&run->devices[i]), &text);
  }
  return error_from_text(ERR_ABORTED, &text);
}
