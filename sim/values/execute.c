#include "sim/values/execute.h"

#include <stdlib.h>

#include "base/util.h"
#include "sim/values/scalar.h"

Error *executor_init(Executor *executor, const Machine *machine, const LoadedRoutine *code,
                     SlotTable *slots, int number) {
  size_t operands = (size_t)code->max_operands + 1;
  *executor = (Executor){.machine = machine,
                         .kept.pool = machine->storage,
                         .views = calloc(operands, sizeof *executor->views),
                         .strides = calloc(operands, sizeof *executor->strides),
                         .bounds = calloc(operands, sizeof *executor->bounds),
                         .forwards = calloc(operands, sizeof *executor->forwards)};
  if (!executor->views || !executor->strides || !executor->bounds || !executor->forwards) {
    return error_out_of_memory();
  }
  return memory_init(&executor->memory, machine->storage, code->class_count, slots, number);
}

void executor_destroy(Executor *executor) {
  memory_destroy(&executor->memory);
  free(executor->views);
  free(executor->strides);
  free(executor->bounds);
  free(executor->forwards);
}

// Whether every use of the input's slot is an input that coincides with `destination`.
static bool only_coincides(const Memory *memory, const Issued *issued, const SlotAccess *input,
                           const SlotAccess *destination) {
  for (int i = 0; i < operand_count(issued->instruction); i++) {
    const SlotAccess *access = &issued->operands[i];
    if (!access->info || !access_same_slot(access, input)) continue;
    if (i < issued->instruction->output_count || !memory_coincides(memory, access, destination)) {
      return false;
    }
  }
  return true;
}

// A map that updates a tensor in place need not first save a tile that nothing else will read.
static void give_up_inputs(const Memory *memory, const Issued *issued,
                           const SlotAccess *destination) {
  const Instruction *instruction = issued->instruction;
  for (int i = instruction->output_count; i < operand_count(instruction); i++) {
    const SlotAccess *access = &issued->operands[i];
    if (access->info && (instruction->operands[i].flags & OPERAND_LAST) &&
        memory_coincides(memory, access, destination) &&
        only_coincides(memory, issued, access, destination)) {
      memory_give_up(memory_slot(memory, access));
    }
  }
}

// Points the output at the destination of the DMA that is about to copy exactly that output.
static Error *try_forward(Executor *executor, const Issued *issued, int output) {
  Memory *memory = &executor->memory;
  const UpcomingCopy *copy = &issued->copies[output];
  const SlotAccess *access = &issued->operands[output];
  ForwardedOutput *forward = &executor->forwards[output];
  if (!copy->is_known || issued->accumulates || !access_same_slot(&copy->from, access) ||
      copy->from.region.count != access->region.count ||
      !window_make(&copy->from.region, &copy->to.region, &forward->window)) {
    return NULL;
  }
  SlotAccess *to = &forward->destination;
  *to = copy->to;
  if (!window_translate(&forward->window, &access->region, executor->strides[output],
                        &to->region)) {
    return NULL;
  }
  if (!is_read_too(issued, output)) memory_drop(memory, memory_slot(memory, access));
  if (issued->instruction->opcode == ISA_MAP) give_up_inputs(memory, issued, to);
  const Instruction *dma = issued->decoded->operands[output].forward;
  WriteMode mode = replaces_slot(&dma->operands[0], to) ? WRITE_FRESH : WRITE_REGION;
  TRY(memory_write(memory, to, mode, &executor->views[output]));
  executor->views[output].type = access->info->buffer->shape.dtype;
  forward->active = true;
  return NULL;
}

static Error *view_output(Executor *executor, const Issued *issued, int output) {
  executor->forwards[output].active = false;
  if (issued->decoded->operands[output].forward && executor->forwards_outputs) {
    TRY(try_forward(executor, issued, output));
    if (executor->forwards[output].active) return NULL;
  }
  return memory_write(&executor->memory, &issued->operands[output], write_mode_of(issued, output),
                      &executor->views[output]);
}

static Error *view_input(Executor *executor, const Issued *issued, int index) {
  const Instruction *instruction = issued->instruction;
  const SlotAccess *access = &issued->operands[index];
  View *view = &executor->views[index];
  if (!access->info) {
    *view = (View){.type = index_operand_type(executor->machine, instruction, index),
                   .strides = access->region.strides,
                   .first_index = access->region.offset};
    return NULL;
  }
  if (!access->region.count) {
    *view = (View){executor->views[0].data, access->info->buffer->shape.dtype,
                   access->region.strides, 0};
    return NULL;
  }
  if (instruction_is_indexed(instruction, index)) {
    return memory_read_anywhere(&executor->memory, access, view);
  }
  return memory_read(&executor->memory, access, executor->strides[index], view);
}

static Bounds bounds_of(const SlotAccess *access) {
  return (Bounds){-access->region.offset, access->info->elements - access->region.offset};
}

static MatmulForm matmul_form(const Instruction *instruction, bool accumulates) {
  const Scalar *arguments = instruction->arguments;
  return (MatmulForm){(int)arguments[0].constant, (int)arguments[1].constant,
                      (int)arguments[2].constant, (int)arguments[3].constant, accumulates};
}

Error *executor_run_unit(Executor *executor, const Instruction *instruction, const int64_t *extents,
                         bool accumulates, const Reuse *reuse) {
  const Scalar *arguments = instruction->arguments;
  const Kernels *kernels = &executor->memory.kernels;
  Micro *const *micros = executor->machine->micros;
  IterationSpace iteration = {instruction->rank, extents, instruction->output_count,
                              instruction->input_count, executor->views};
  if (instruction->opcode == ISA_MAP)
    return kernels_map(kernels, &iteration, micros[arguments[0].constant]);
  if (instruction->opcode == ISA_REDUCE) {
    return kernels_reduce(kernels, &iteration, micros[arguments[0].constant],
                          micros[arguments[1].constant], (uint32_t)arguments[2].constant);
  }
  ASSERT(instruction->opcode == ISA_MATMUL);
  MatmulForm form = matmul_form(instruction, accumulates);
  return kernels_matmul(kernels, &iteration, &form, reuse);
}

static Error *call_kernel(Executor *executor, const Issued *issued) {
  const Instruction *instruction = issued->instruction;
  const Scalar *arguments = instruction->arguments;
  const Kernels *kernels = &executor->memory.kernels;
  Micro *const *micros = executor->machine->micros;
  IterationSpace iteration = {instruction->rank, issued->operands[0].region.extents,
                              instruction->output_count, instruction->input_count, executor->views};
  switch (instruction->opcode) {
    case ISA_MATMUL: {
      Reuse reuse = {&executor->kept,
                     {memory_version(&executor->memory, &issued->operands[1]),
                      memory_version(&executor->memory, &issued->operands[2])}};
      return executor_run_unit(executor, instruction, iteration.extents, issued->accumulates,
                               &reuse);
    }
    case ISA_SORT:
    case ISA_SORT_FIRST:
      return kernels_sort(kernels, &iteration, micros[arguments[0].constant],
                          (int)arguments[1].constant,
                          instruction->opcode == ISA_SORT ? INT64_MAX : arguments[2].constant);
    case ISA_DMA_GATHER:
      return kernels_gather(kernels, &iteration, bounds_of(&issued->operands[1]));
    case ISA_PERMUTE: return kernels_permute(&iteration, bounds_of(&issued->operands[1]));
    case ISA_STORE: {
      const View *view = executor->views;
      dtype_store(view->type, view->data, 0, scalar_bits(view->type, issued->stored));
      return NULL;
    }
    case ISA_DMA_SCATTER:
      for (int i = 0; i < instruction->output_count; i++) {
        executor->bounds[i] = bounds_of(&issued->operands[i]);
      }
      return kernels_scatter(kernels, &iteration, micros[arguments[1].constant], executor->bounds);
    default: return executor_run_unit(executor, instruction, iteration.extents, false, NULL);
  }
}

Error *executor_compute(Executor *executor, const Issued *issued) {
  const Instruction *instruction = issued->instruction;
  ASSERT(instruction->output_count && issued->operands[0].region.count);
  if (is_plain_copy(instruction->opcode) || issued->decoded->is_move) {
    return memory_copy(&executor->memory, &issued->operands[0], &issued->operands[1],
                       instruction->operands[0].flags & OPERAND_FRESH);
  }
  for (int i = 0; i < instruction->output_count; i++) TRY(view_output(executor, issued, i));
  for (int i = instruction->output_count; i < operand_count(instruction); i++) {
    TRY(view_input(executor, issued, i));
  }
  TRY(call_kernel(executor, issued));
  for (int i = 0; i < instruction->output_count; i++) {
    const ForwardedOutput *forward = &executor->forwards[i];
    if (!forward->active) continue;
    TRY(memory_alias(&executor->memory, &issued->operands[i], &forward->destination,
                     &forward->window));
  }
  return NULL;
}

static void drop_last_inputs(Memory *memory, const Issued *issued) {
  const Instruction *instruction = issued->instruction;
  for (int i = instruction->output_count; i < operand_count(instruction); i++) {
    const SlotAccess *access = &issued->operands[i];
    if ((instruction->operands[i].flags & OPERAND_LAST) && access->info &&
        !is_written_too(issued, access)) {
      Slot *slot = memory_slot(memory, access);
      if (!issued->decoded->plan || !slot_is_worth_keeping(slot)) memory_drop(memory, slot);
    }
  }
}

static void free_inputs(Memory *memory, const Issued *issued) {
  for (int i = 0; i < issued->instruction->input_count; i++) {
    const SlotAccess *access = &issued->operands[i];
    Slot *slots = memory_slot(memory, access);
    for (int slot = 0; slot < access->info->buffer->slots; slot++)
      memory_drop(memory, &slots[slot]);
  }
}

void executor_finish(Executor *executor, const Issued *issued) {
  Memory *memory = &executor->memory;
  if (issued->instruction->opcode == ISA_FREE) free_inputs(memory, issued);
  if (issued->decoded->has_last) drop_last_inputs(memory, issued);
  if (memory->retired) memory_collect(memory);
}

Error *executor_apply(Executor *executor, const Issued *issued) {
  if (kernels_are_cancelled(&executor->memory.kernels))
    return FAIL(ERR_CANCELLED, "the run was cancelled");
  Error *error = writes_elements(issued) ? executor_compute(executor, issued) : NULL;
  executor_finish(executor, issued);
  return error;
}
