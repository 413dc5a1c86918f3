#include "sim/values/engine.h"

#include <stdlib.h>

#include "base/util.h"
#include "sim/kernels/float_mode.h"
#include "sim/values/assume.h"
#include "sim/values/dispatcher.h"
#include "sim/values/replay.h"
#include "sim/values/scalar.h"

struct ValueEngine {
  SlotTable *slots;
  Executor executor;
  Dispatcher *dispatcher;  // NULL with only one device or one thread.
  bool defers;             // This launch uses the dispatcher.
  bool timing_only;
  bool holds_float_mode;
  FloatMode float_mode;
  int assumed_site;
  Assumer assumer;
};

ValueEngine *engine_create(const Machine *machine, const LoadedRoutine *code, int device_count) {
  ValueEngine *engine = calloc(1, sizeof *engine);
  if (!engine) return NULL;
  engine->assumer.routine = code->routine;
  engine->slots = slots_create(device_count, code->slot_count);
  Error *error = executor_init(&engine->executor, machine, code, engine->slots, 0);
  if (engine->slots && !error) {
    if (device_count == 1 || pool_thread_count(machine->threads) == 1) return engine;
    engine->dispatcher = dispatcher_create(&engine->executor, code);
    if (engine->dispatcher) return engine;
  }
  error_free(error);
  engine_destroy(engine);
  return NULL;
}

void engine_destroy(ValueEngine *engine) {
  if (!engine) return;
  dispatcher_destroy(engine->dispatcher);
  executor_destroy(&engine->executor);
  slots_destroy(engine->slots);
  free(engine->assumer.loops.items);
  free(engine);
}

void engine_begin(ValueEngine *engine, const Launch *launch) {
  Executor *executor = &engine->executor;
  const Machine *machine = executor->machine;
  ASSERT(!executor->memory.used_slots);
  executor->memory.kernels = kernels_make(machine->threads, !launch->ieee, launch->kernels);
  executor->forwards_outputs = !launch->timing_only;
  engine->timing_only = launch->timing_only;
  engine->defers = engine->dispatcher && !launch->timing_only;
  executor->memory.kernels.cancel = launch->cancel;
  engine->assumer.assumptions = launch->assumptions;
  engine->assumer.loops.count = 0;
  engine->assumed_site = -1;
}

void engine_end(ValueEngine *engine) {
  if (engine->defers) dispatcher_reset(engine->dispatcher);
  memory_drop_all(&engine->executor.memory);
  kept_clear(&engine->executor.kept);
}

// Whether the instruction needs the old value of that operand's slot.
static bool needs_value(const Issued *issued, int operand) {
  return issued->operands[operand].info && (operand >= issued->instruction->output_count ||
                                            write_mode_of(issued, operand) != WRITE_FRESH);
}

static bool is_known(const Slot *slot) { return !slot->uncomputed && !slot->assumed; }

static bool needs_unknown_value(const Memory *memory, const Issued *issued) {
  for (int i = 0; i < operand_count(issued->instruction); i++) {
    if (needs_value(issued, i) && !is_known(memory_slot(memory, &issued->operands[i]))) return true;
  }
  return false;
}

static void leave_uncomputed(Memory *memory, const Issued *issued) {
  for (int i = 0; i < issued->instruction->output_count; i++) {
    const SlotAccess *access = &issued->operands[i];
    if (access->info->feeds_control) memory_set_uncomputed(memory, memory_slot(memory, access));
  }
}

static void mark_outputs(const Memory *memory, const Issued *issued, bool assumed) {
  for (int i = 0; i < issued->instruction->output_count; i++)
    memory_slot(memory, &issued->operands[i])->assumed = assumed;
}

// Computes with zeros in place of uncomputed values. The outputs are marked as assumed.
static Error *compute_with_assumptions(Executor *executor, const Issued *issued) {
  Memory *memory = &executor->memory;
  const Instruction *instruction = issued->instruction;
  if (is_plain_copy(instruction->opcode) && !needs_value(issued, 0) &&
      memory_slot(memory, &issued->operands[1])->uncomputed) {
    leave_uncomputed(memory, issued);  // This saves filling a large source with zeros.
    return NULL;
  }
  for (int i = 0; i < operand_count(instruction); i++) {
    if (!issued->operands[i].info) continue;
    Slot *slot = memory_slot(memory, &issued->operands[i]);
    slot->assumed |= slot->uncomputed;  // Reading the slot will fill it with zeros.
  }
  Error *error = executor_compute(executor, issued);
  mark_outputs(memory, issued, true);
  if (!error || error->code != ERR_OUT_OF_RANGE) return error;
  error_free(error);  // An index that was only assumed says nothing about the program.
  leave_uncomputed(memory, issued);
  return NULL;
}

static Error *compute_if_control(ValueEngine *engine, const Issued *issued) {
  Memory *memory = &engine->executor.memory;
  int flags = issued->instruction->flags;
  bool is_unknown = feeds_control_flow(issued->instruction) && needs_unknown_value(memory, issued);
  if ((flags & INSTRUCTION_ASSUMES) && (is_unknown || engine->assumed_site >= 0)) {
    return compute_with_assumptions(&engine->executor, issued);
  }
  if (feeds_control_flow(issued->instruction) && !is_unknown) {
    mark_outputs(memory, issued, false);
    return executor_compute(&engine->executor, issued);
  }
  leave_uncomputed(memory, issued);
  return NULL;
}

static Error *catch_up(ValueEngine *engine, int device) {
  return engine->defers ? dispatcher_catch_up(engine->dispatcher, device) : NULL;
}

Error *engine_submit(ValueEngine *engine, const Issued *issued) {
  if (engine->timing_only && !issued->decoded->touches_control) return NULL;
  Executor *executor = &engine->executor;
  ASSERT(issued->instruction->opcode != ISA_LOAD);
  int target = writes_elements(issued) ? issued->operands[0].device : issued->device;
  TRY(memory_open_device(&executor->memory, issued->device));
  if (target != issued->device) {
    TRY(memory_open_device(&executor->memory, target));
    TRY(catch_up(engine, issued->device));
    TRY(catch_up(engine, target));
  } else if (engine->defers) {
    return dispatcher_add(engine->dispatcher, issued);
  }
  if (!engine->timing_only) return executor_apply(executor, issued);
  if (writes_elements(issued)) TRY(compute_if_control(engine, issued));
  executor_finish(executor, issued);
  return NULL;
}

// The device's slots, if work of that size may be done at once; otherwise NULL.
static Slot *slots_for_replay(const ValueEngine *engine, int device, bool is_tiny) {
  bool must_wait = engine->defers && (!is_tiny || dispatcher_is_behind(engine->dispatcher, device));
  return engine->timing_only || must_wait ? NULL : engine->slots->by_device[device];
}

static void hold_float_mode(ValueEngine *engine) {
  if (engine->holds_float_mode) return;
  engine->float_mode = float_mode_enter(engine->executor.memory.kernels.tpu_numerics);
  engine->holds_float_mode = true;
}

int64_t engine_replay_loop(ValueEngine *engine, const LoopPlan *plan, int device, int core,
                           int64_t count, int64_t most, bool *out_goes_on) {
  const Kernels *kernels = &engine->executor.memory.kernels;
  Slot *slots = slots_for_replay(engine, device, plan->is_tiny);
  CellSource sources[MOST_CYCLE_CELLS];
  if (!slots || kernels_are_cancelled(kernels) ||
      !replay_bind_loop(plan, slots, core, count, sources))
    return 0;
  hold_float_mode(engine);
  int64_t rounds = map_cycle_run(kernels, &plan->cycle, sources, most);
  *out_goes_on = plan->cycle.guard < 0 || *sources[plan->cycle.guard].data;
  return rounds;
}

bool engine_replay(ValueEngine *engine, const InstructionPlan *plan, int device, int core,
                   int64_t *registers, Error **out_error) {
  Executor *executor = &engine->executor;
  Slot *slots = slots_for_replay(engine, device, plan->is_tiny);
  if (!slots || !replay_bind(executor, plan, slots, core, registers)) return false;
  const Instruction *instruction = plan->instruction;
  if (instruction->opcode == ISA_LOAD) {
    registers[instruction->arguments[0].reg] =
        load_element(plan->views[0].type, executor->views[0].data);
    return true;
  }
  if (plan->is_move) {
    replay_move(plan, slots, core);
    return true;
  }
  hold_float_mode(engine);
  *out_error = replay_compute(executor, plan, registers);
  return true;
}

bool engine_may_replay(ValueEngine *engine, int device, bool is_tiny) {
  if (!slots_for_replay(engine, device, is_tiny) ||
      kernels_are_cancelled(&engine->executor.memory.kernels))
    return false;
  hold_float_mode(engine);
  return true;
}

// Making an alias real could change its strides, and with them the order of a reduction.
char *engine_pin(ValueEngine *engine, const SlotAccess *whole, bool is_written) {
  Memory *memory = &engine->executor.memory;
  const Slot *slot = memory_slot(memory, whole);
  if (slot->alias || (is_written && slot->block && slot->block->aliases)) return NULL;
  View view = {0};
  error_free(is_written ? memory_write(memory, whole, WRITE_ANYWHERE, &view)
                        : memory_read_anywhere(memory, whole, &view));
  if (memory->retired) memory_collect(memory);
  return view.data;
}

MapLoop *engine_compiled_row(const ValueEngine *engine, const InstructionPlan *plan) {
  if (!plan->flat || plan->flat->rows > 1) return NULL;
  return jit_loop(&engine->executor.memory.kernels, plan->flat->variant, plan->flat->cost);
}

View *engine_views(const ValueEngine *engine) { return engine->executor.views; }

Error *engine_compute_planned(ValueEngine *engine, const InstructionPlan *plan,
                              const int64_t *registers) {
  return replay_compute(&engine->executor, plan, registers);
}

void engine_rest(ValueEngine *engine) {
  if (engine->holds_float_mode) float_mode_leave(engine->float_mode);
  engine->holds_float_mode = false;
}

bool engine_is_behind(const ValueEngine *engine, int device) {
  return engine->defers && dispatcher_is_behind(engine->dispatcher, device);
}

Error *engine_finish(ValueEngine *engine) {
  return engine->defers ? dispatcher_finish(engine->dispatcher) : NULL;
}

bool engine_failed_earlier(const ValueEngine *engine, InstructionPlace *out) {
  if (!engine->defers || dispatcher_failure(engine->dispatcher).pc < 0) return false;
  *out = dispatcher_failure(engine->dispatcher);
  return true;
}

Error *engine_read_scalar(ValueEngine *engine, const Issued *issued, int64_t *out) {
  Memory *memory = &engine->executor.memory;
  const SlotAccess *access = &issued->operands[0];
  *out = 0;
  if (engine->timing_only && !access->info->feeds_control && !access->info->buffer->constant) {
    return NULL;
  }
  TRY(memory_open_device(memory, access->device));
  if (!access->info->buffer->constant) TRY(catch_up(engine, access->device));
  const Slot *slot = memory_slot(memory, access);
  const Instruction *instruction = issued->instruction;
  bool was_known = is_known(slot), decides = instruction->flags & INSTRUCTION_FEEDS_CONTROL;
  if (!was_known && (instruction->flags & INSTRUCTION_ASSUMES) && engine->assumed_site < 0) {
    engine->assumed_site = instruction->site;
  }
  if (!was_known && decides) {
    TRY(assume_value(&engine->assumer, issued, out));
  } else if (access->region.count &&
             (slot->block || slot->alias || access->info->buffer->constant)) {
    View view;
    TRY(memory_read(memory, access, engine->executor.strides[0], &view));
    *out = load_element(view.type, view.data);
  }
  if (decides && engine->timing_only) TRY(assume_count_trip(&engine->assumer, issued, *out));
  executor_finish(&engine->executor, issued);
  return NULL;
}

Error *engine_compute_scalar(const ValueEngine *engine, int micro, const int64_t *inputs,
                             int64_t *out) {
  const Machine *machine = engine->executor.machine;
  return scalar_evaluate(&engine->executor.memory.kernels,
                         &machine->program->micro_programs.items[micro], machine->micros[micro],
                         inputs, out);
}

int engine_assumed_site(const ValueEngine *engine) { return engine->assumed_site; }

Error *engine_import(ValueEngine *engine, const SlotAccess *slot, Storage *storage) {
  Memory *memory = &engine->executor.memory;
  const BufferInfo *info = slot->info;
  bool is_needed = !engine->timing_only || info->feeds_control;
  Error *error = is_needed ? memory_open_device(memory, slot->device) : NULL;
  if (!error) error = catch_up(engine, slot->device);
  if (error || !is_needed) {
    storage_release(storage);
    return error;
  }
  if (!engine->timing_only || (storage && storage_is_computed(storage))) {
    error = memory_import(memory, info, memory_slot(memory, slot), storage);
  } else {
    storage_release(storage);
    if (info->bytes) memory_set_uncomputed(memory, memory_slot(memory, slot));
  }
  memory_collect(memory);
  return error;
}

Error *engine_export(ValueEngine *engine, const SlotAccess *slot, Storage **out) {
  Memory *memory = &engine->executor.memory;
  const BufferInfo *info = slot->info;
  if (engine->timing_only && !info->feeds_control && !info->buffer->constant && info->bytes) {
    return storage_create_uncomputed(info->bytes, out);
  }
  TRY(memory_open_device(memory, slot->device));
  TRY(catch_up(engine, slot->device));
  return memory_export(memory, info, memory_slot(memory, slot), out);
}
