// Runs a loop of small instructions with every slot bound to its address once, and with no records,
// semaphores or queues. It gives the values and the times that issuing them would.
#include "sim/clock/clock.h"
#include "sim/clock/occupancy.h"
#include "sim/clock/scalar_unit.h"

// Binding costs as much as an iteration or two, and a recorded launch loses its tape by it.
enum { ITERATIONS_BEFORE_BINDING = 8, ITERATIONS_BEFORE_SPOILING = 512 };

// These keep the sequencer's turn short.
enum { MOST_STEPS = 1 << 16, MOST_STEPS_IF_LARGE = 1 << 10 };

typedef struct {
  Scalar offset;
  int64_t least_offset;
  int64_t most_offset;
  char *data;  // NULL for an index.
  int64_t element_bytes;
} BoundOperand;

typedef struct {
  const Decoded *decoded;
  int operand_count;
  int moving_count;  // Operands up to the last whose offset is in a register.
  const BoundOperand *operands;
  LoopOperand *starts;  // Where the operands were at the last execution.
  MapLoop *compiled;    // NULL unless one call of it is the whole instruction.
  int64_t busy_ps;
  int64_t landing_ps;  // Of a DMA.
  DType loaded_type;
  bool loads_index;  // See is_index_load.
} BoundStep;

typedef struct {
  Clock *clock;
  Sequencer *sequencer;
  int first;
  int count;
  bool is_tiny;
  BoundStep steps[MOST_BOUND_INSTRUCTIONS];
  BoundOperand operands[MOST_BOUND_OPERANDS];
  LoopOperand starts[MOST_BOUND_OPERANDS];
} BoundLoop;

// Returns false if an operand leaves its buffer.
static inline bool place_operands(const BoundStep *step, int count, const int64_t *registers) {
  for (int i = 0; i < count; i++) {
    const BoundOperand *operand = &step->operands[i];
    int64_t offset = scalar_in(registers, operand->offset);
    if (offset < operand->least_offset || offset > operand->most_offset) return false;
    step->starts[i].start = (intptr_t)operand->data + offset * operand->element_bytes;
  }
  return true;
}

static char *start_of(const BoundStep *step, int operand) {
  char *data = step->operands[operand].data;
  return data + (step->starts[operand].start - (intptr_t)data);
}

// Whether a DMA would find its ports free, and its semaphore empty.
static bool is_alone(const BoundLoop *loop, const Instruction *dma) {
  const Sequencer *sequencer = loop->sequencer;
  const DeviceClock *device = sequencer->device;
  int64_t semaphore = dma->arguments[0].constant;
  bool is_free = device->busy_sequencers == 1 && device->background.end_ps <= sequencer->now_ps &&
                 semaphore >= 0 && semaphore < SEMAPHORE_COUNT &&
                 !semaphore_total(loop->clock, device, sequencer->core, semaphore);
  for (int port = 0; port < PORT_COUNT; port++)
    is_free &= device->port_free_ps[port] <= sequencer->now_ps;
  return is_free;
}

static bool may_bind(BoundLoop *loop) {
  const LoadedRoutine *code = loop->clock->code;
  loop->is_tiny = true;
  for (int pc = loop->first; pc < loop->first + loop->count; pc++) {
    const Instruction *instruction = &code->routine->code.items[pc];
    if (instruction->opcode == ISA_DMA && !is_alone(loop, instruction)) return false;
    if (code->decoded[pc] && code->decoded[pc]->plan)
      loop->is_tiny &= code->decoded[pc]->plan->is_tiny;
  }
  return engine_may_replay(loop->clock->values, loop->sequencer->device->index, loop->is_tiny);
}

// Binds either the outputs or the inputs. Returns false if a slot cannot have a fixed address.
static bool bind_operands(BoundLoop *loop, bool outputs) {
  const LoadedRoutine *code = loop->clock->code;
  BoundOperand *operands = loop->operands;
  for (int pc = loop->first; pc < loop->first + loop->count; pc++) {
    const Instruction *instruction = &code->routine->code.items[pc];
    int end = outputs ? instruction->output_count : operand_count(instruction);
    for (int i = outputs ? 0 : instruction->output_count; i < end; i++) {
      PlannedOperand planned;
      plan_operand(instruction, code->decoded[pc], i, &planned);
      operands[i] = (BoundOperand){planned.offset, planned.least_offset, planned.most_offset,
                                   .element_bytes = MAX(planned.element_bytes, 1)};
      const BufferInfo *info = code->decoded[pc]->operands[i].info;
      if (!info) continue;
      int slot = planned.slot + loop->sequencer->core * planned.core_stride - info->first_slot;
      SlotAccess whole = access_whole(info, loop->sequencer->device->index, slot);
      operands[i].data = engine_pin(loop->clock->values, &whole, outputs);
      if (!operands[i].data) return false;
    }
    operands += operand_count(instruction);
  }
  return true;
}

// A dynamic index is a `load`, and a `max`, a `min` and a `mad` that each take the last result and
// a constant. They run as one step, which keeps the index out of memory.
static bool is_index_load(const Instruction *load) {
  static const Opcode opcodes[] = {ISA_MAX, ISA_MIN, ISA_MAD};
  for (size_t i = 0; i < COUNT_OF(opcodes); i++) {
    const Scalar *arguments = load[i + 1].arguments;
    if (load[i + 1].opcode != opcodes[i] || arguments[1].reg != load[i].arguments[0].reg ||
        arguments[1].constant || arguments[2].reg)
      return false;
  }
  return true;
}

static inline void finish_index(const Instruction *load, int64_t index, int64_t *registers) {
  const Scalar *max = load[1].arguments, *min = load[2].arguments, *mad = load[3].arguments;
  registers[max[0].reg] = index = MAX(index, max[2].constant);
  registers[min[0].reg] = index = MIN(index, min[2].constant);
  registers[mad[0].reg] = (int64_t)((uint64_t)index * (uint64_t)mad[2].constant +
                                    (uint64_t)scalar_in(registers, mad[3]));
}

static void bind_steps(BoundLoop *loop) {
  const LoadedRoutine *code = loop->clock->code;
  for (int i = 0, used = 0; i < loop->count; i++) {
    const Instruction *instruction = &code->routine->code.items[loop->first + i];
    const Decoded *decoded = code->decoded[loop->first + i];
    if (!decoded) continue;
    BoundStep *step = &loop->steps[i];
    *step = (BoundStep){decoded,
                        operand_count(instruction),
                        .operands = &loop->operands[used],
                        .starts = &loop->starts[used],
                        .busy_ps = decoded->walk->timing.busy_ps,
                        .landing_ps = timing_landing_ps(&decoded->walk->timing)};
    used += step->operand_count;
    for (int k = 0; k < step->operand_count; k++) {
      if (step->operands[k].offset.reg) step->moving_count = k + 1;
    }
    if (!place_operands(step, step->operand_count, loop->sequencer->registers))
      step->moving_count = step->operand_count;
    if (decoded->plan) step->compiled = engine_compiled_row(loop->clock->values, decoded->plan);
    if (instruction->opcode != ISA_LOAD) continue;
    step->loaded_type = decoded->operands[0].info->buffer->shape.dtype;
    step->loads_index = is_index_load(instruction);
  }
}

static inline void copy_run(const BoundStep *step) {
  int64_t bytes = step->decoded->walk->reaches[0].count * step->operands[0].element_bytes;
  if (bytes == 4) {
    memmove(start_of(step, 0), start_of(step, 1), 4);
  } else {
    memmove(start_of(step, 0), start_of(step, 1), (size_t)bytes);
  }
}

static Error *compute_planned(const BoundLoop *loop, const BoundStep *step) {
  View *views = engine_views(loop->clock->values);
  for (int i = 0; i < step->operand_count; i++) {
    views[i].data = step->operands[i].data ? start_of(step, i) : NULL;
    views[i].first_index = step->starts[i].start;
  }
  return engine_compute_planned(loop->clock->values, step->decoded->plan,
                                loop->sequencer->registers);
}

// Stops at an instruction that would fail, for the sequencer to say why.
static Error *run_steps(const BoundLoop *loop) {
  Sequencer *sequencer = loop->sequencer;
  const Instruction *code = loop->clock->code->routine->code.items;
  int64_t *registers = sequencer->registers, now_ps = sequencer->now_ps;
  const int64_t cycle_ps = loop->clock->cycle_ps;
  const int first = loop->first, count = loop->count;
  int pc = sequencer->pc;
  Error *error = NULL;
  for (int left = loop->is_tiny ? MOST_STEPS : MOST_STEPS_IF_LARGE;
       left && (unsigned)(pc - first) < (unsigned)count; left--) {
    const Instruction *instruction = &code[pc];
    const Scalar *arguments = instruction->arguments;
    const BoundStep *step = &loop->steps[pc - first];
    int next = pc + 1;
    switch (instruction->opcode) {
      case ISA_MAD: scalar_compute(ISA_MAD, arguments, registers); break;
      case ISA_JUMP: next = (int)arguments[0].constant; break;
      case ISA_BEQ:
      case ISA_BNE:
      case ISA_BLT:
      case ISA_BGE:
        if (branch_is_taken(instruction->opcode, arguments, registers))
          next = (int)arguments[2].constant;
        break;
      case ISA_LOOP:
        if (!loop_begins(arguments, registers)) next = (int)arguments[3].constant;
        break;
      case ISA_NEXT:
        if (loop_goes_on(code[arguments[0].constant].arguments, registers))
          next = (int)arguments[0].constant + 1;
        break;
      case ISA_LOAD:
        if (!place_operands(step, step->moving_count, registers)) goto stop;
        int64_t value = load_element(step->loaded_type, start_of(step, 0));
        registers[arguments[0].reg] = value;
        now_ps += step->busy_ps - cycle_ps;
        if (!step->loads_index) break;
        finish_index(instruction, value, registers);
        now_ps += 3 * cycle_ps;
        next += 3;
        break;
      case ISA_DMA:  // And its wait.
        if (!place_operands(step, step->moving_count, registers)) goto stop;
        copy_run(step);
        sequencer->chain_ps = MAX(sequencer->chain_ps, now_ps + step->landing_ps);
        now_ps += MAX(step->busy_ps, step->landing_ps);
        next++;
        break;
      case ISA_MAP:
      case ISA_REDUCE:
      case ISA_MATMUL:
        if (!place_operands(step, step->moving_count, registers)) goto stop;
        if (step->compiled) {
          step->compiled(step->starts, step->decoded->plan->flat->columns, 1);
        } else if ((error = compute_planned(loop, step))) {
          goto stop;
        }
        const InstructionTiming *timing = &step->decoded->walk->timing;
        sequencer->device->tally.flops[sequencer->index] += timing->flops;
        now_ps = occupy_unit(sequencer, now_ps, instruction, timing, cycle_ps) - cycle_ps;
        break;
      case ISA_WAIT: goto stop;
      default:
        if (!scalar_compute(instruction->opcode, arguments, registers)) goto stop;
    }
    now_ps += cycle_ps;
    pc = next;
  }
stop:
  sequencer->now_ps = now_ps;
  sequencer->pc = pc;
  return error;
}

Error *bound_loop_try(Clock *clock, Sequencer *sequencer, int last) {
  bool records = clock->tape && !clock->tape->is_spoiled;
  if (++sequencer->unbound_iterations <
      (records ? ITERATIONS_BEFORE_SPOILING : ITERATIONS_BEFORE_BINDING))
    return NULL;
  sequencer->unbound_iterations = 0;
  if (clock->races || clock->tracing || sequencer->rendezvous.collective >= 0) return NULL;
  BoundLoop loop;
  loop.clock = clock;
  loop.sequencer = sequencer;
  loop.first = instruction_target(&clock->code->routine->code.items[last]);
  loop.count = last + 1 - loop.first;
  // An output may first have to stop sharing its block with an input.
  if (!may_bind(&loop) || !bind_operands(&loop, true) || !bind_operands(&loop, false)) return NULL;
  if (clock->tape) clock->tape->is_spoiled = true;
  bind_steps(&loop);
  return run_steps(&loop);
}
