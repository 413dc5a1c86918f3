// Checks one instruction: its arguments, its operands, and the rules of its opcode.
#include <inttypes.h>

#include "base/util.h"
#include "isa/verify_parts.h"

typedef struct {
  const Program *program;
  const Routine *routine;
  const Instruction *instruction;
  const Operand *outputs;
  const Operand *inputs;
  bool on_host;
} CheckedInstruction;

static const Buffer *buffer_of(const CheckedInstruction *subject, const Operand *operand) {
  return &subject->routine->buffers.items[operand->buffer];
}

static DType type_of(const CheckedInstruction *subject, const Operand *operand) {
  return buffer_of(subject, operand)->shape.dtype;
}

static int64_t argument(const CheckedInstruction *subject, int index) {
  return subject->instruction->arguments[index].constant;
}

static Error *verify_register(int reg) {
  REQUIRE(is_index(reg, REGISTER_COUNT), "no register r%d (the last is r%d)", reg,
          REGISTER_COUNT - 1);
  return NULL;
}

// A scalar that names a register is the machine's to check.
static Error *verify_scalar_index(Scalar scalar, int64_t count, const char *what) {
  TRY(verify_register(scalar.reg));
  REQUIRE(scalar.reg || is_index(scalar.constant, count),
          "no %s %" PRId64 " (there are %" PRId64 ")", what, scalar.constant, count);
  return NULL;
}

static Error *verify_argument(const CheckedInstruction *subject, char letter, Scalar value) {
  const Program *program = subject->program;
  if (letter == 'd') REQUIRE(value.reg, "r0 is always zero, and cannot be written");
  if (letter == 'd' || letter == 's') return verify_register(value.reg);
  REQUIRE(!value.reg, "a constant argument names a register");
  switch (letter) {
    case 't': return verify_scalar_index(value, subject->routine->code.count, "instruction");
    case 'p': return verify_scalar_index(value, program->micro_programs.count, "micro-program");
    case 'c': return verify_scalar_index(value, program->collectives.count, "collective");
    case 'x': return verify_scalar_index(value, program->strings.count, "string");
    case 'f':
      REQUIRE(value.constant, "function 0 is not a host function");
      return verify_scalar_index(value, program->routines.count, "function");
    default: return NULL;
  }
}

static Error *verify_extents(const Instruction *instruction) {
  REQUIRE(is_index(instruction->rank, MAX_RANK + 1), "it has %d axes, and the limit is %d",
          instruction->rank, MAX_RANK);
  double elements = 1;
  for (int axis = 0; axis < instruction->rank; axis++) {
    Scalar extent = instruction->extents[axis];
    TRY(verify_register(extent.reg));
    if (extent.reg) continue;
    REQUIRE(extent.constant >= 0, "extent %d is negative", axis);
    elements *= (double)MAX(extent.constant, 1);
  }
  REQUIRE(elements <= (double)MAX_ELEMENTS, "its extents cover more than 2^46 elements");
  return NULL;
}

static Error *verify_bounds(const Instruction *instruction, const Operand *operand,
                            const Buffer *buffer) {
  if (operand->offset.reg) return NULL;
  __int128 low = operand->offset.constant, high = low;
  for (int axis = 0; axis < instruction->rank; axis++) {
    Scalar extent = instruction->extents[axis];
    if (extent.reg || !extent.constant) return NULL;
    __int128 reach = (__int128)(extent.constant - 1) * operand->strides[axis];
    *(reach < 0 ? &low : &high) += reach;
  }
  REQUIRE(low >= 0 && high < shape_elements(&buffer->shape),
          "it reaches element %.0f of %s, which has %" PRId64, (double)(low < 0 ? low : high),
          shape_text(&buffer->shape).text, shape_elements(&buffer->shape));
  return NULL;
}

static Error *verify_operand(const CheckedInstruction *subject, const bool *read_only,
                             int position) {
  const Instruction *instruction = subject->instruction;
  const Operand *operand = &instruction->operands[position];
  bool is_output = position < instruction->output_count;
  int allowed = OPERAND_TRANSPOSED | (is_output ? OPERAND_FRESH : OPERAND_LAST);
  REQUIRE(!(operand->flags & ~allowed), "it has a flag that an %s cannot have",
          is_output ? "output" : "input");
  TRY(verify_register(operand->offset.reg));
  for (int axis = 0; axis < instruction->rank; axis++)
    REQUIRE(operand->strides[axis] >= -MAX_ELEMENTS && operand->strides[axis] <= MAX_ELEMENTS,
            "stride %d is beyond 2^46", axis);
  if (operand->buffer == BUFFER_INDEX) {
    REQUIRE(!is_output && (instruction->opcode == ISA_MAP || instruction->opcode == ISA_REDUCE),
            "only an input of map or reduce can be `index`");
    return verify_scalar_index(operand->slot, 1, "slot");
  }
  REQUIRE(is_index(operand->buffer, subject->routine->buffers.count), "no buffer %d",
          operand->buffer);
  REQUIRE(!is_output || !read_only[operand->buffer],
          "it writes to a constant, or to a parameter that is not donated");
  const Buffer *buffer = buffer_of(subject, operand);
  TRY(verify_scalar_index(operand->slot, buffer->slots, "slot"));
  if (isa_table[instruction->opcode].operands == OPERANDS_WHOLE) {
    REQUIRE(!operand->offset.reg && !operand->offset.constant, "a whole buffer has no offset");
    return NULL;
  }
  REQUIRE(buffer->shape.dtype != DTYPE_TOKEN, "a token has no elements");
  return instruction_is_indexed(instruction, position)
             ? NULL
             : verify_bounds(instruction, operand, buffer);
}

static Error *verify_counts(const CheckedInstruction *subject, int outputs, int inputs) {
  const Instruction *instruction = subject->instruction;
  REQUIRE(instruction->output_count == outputs && instruction->input_count == inputs,
          "it needs %d output(s) and %d input(s), but has %d and %d", outputs, inputs,
          instruction->output_count, instruction->input_count);
  return NULL;
}

static Error *verify_in_core_memory(const CheckedInstruction *subject) {
  const Instruction *instruction = subject->instruction;
  if (subject->on_host) return NULL;
  for (int i = 0; i < instruction->output_count + instruction->input_count; i++) {
    if (instruction->operands[i].buffer == BUFFER_INDEX) continue;
    MemorySpace space = buffer_of(subject, &instruction->operands[i])->space;
    REQUIRE(space == SPACE_VMEM || space == SPACE_SMEM,
            "operand %d is not in VMEM or SMEM; bring it there with a dma", i);
  }
  return NULL;
}

// An output has stride 0 along the axes in `reduced`, and along no others.
static Error *verify_output_strides(const CheckedInstruction *subject, uint32_t reduced) {
  const Instruction *instruction = subject->instruction;
  for (int axis = 0; axis < instruction->rank; axis++) {
    Scalar extent = instruction->extents[axis];
    if (!extent.reg && extent.constant == 0) return NULL;
  }
  for (int axis = 0; axis < instruction->rank; axis++) {
    Scalar extent = instruction->extents[axis];
    if (!extent.reg && extent.constant == 1) continue;
    for (int i = 0; i < instruction->output_count; i++) {
      bool still = subject->outputs[i].strides[axis] == 0;
      if (reduced >> axis & 1)
        REQUIRE(still, "output %d must have stride 0 along axis %d, which is reduced", i, axis);
      else
        REQUIRE(!still || extent.reg, "output %d repeats its elements along axis %d", i, axis);
    }
  }
  return NULL;
}

static Error *verify_type(const CheckedInstruction *subject, const Operand *operand, DType wanted) {
  int position = (int)(operand - subject->outputs);
  if (operand->buffer == BUFFER_INDEX) {
    REQUIRE(wanted == DTYPE_I32 || wanted == DTYPE_I64, "`index` gives i32 or i64, not %s",
            dtype_name(wanted));
    return NULL;
  }
  REQUIRE(type_of(subject, operand) == wanted, "operand %d is %s, where %s is needed", position,
          dtype_name(type_of(subject, operand)), dtype_name(wanted));
  return NULL;
}

static const MicroProgram *micro_at(const CheckedInstruction *subject, int index) {
  return &subject->program->micro_programs.items[argument(subject, index)];
}

static DType micro_output_type(const MicroProgram *micro, int index) {
  return micro->steps[micro->outputs[index]].type;
}

static Error *verify_map(const CheckedInstruction *subject, uint32_t reduced) {
  const MicroProgram *micro = micro_at(subject, 0);
  TRY(verify_counts(subject, micro->output_count, micro->input_count));
  for (int i = 0; i < micro->output_count; i++)
    TRY(verify_type(subject, &subject->outputs[i], micro_output_type(micro, i)));
  for (int i = 0; i < micro->input_count; i++)
    TRY(verify_type(subject, &subject->inputs[i], micro->steps[i].type));
  TRY(verify_output_strides(subject, reduced));
  return verify_in_core_memory(subject);
}

// A combiner takes the outputs' types twice over, and gives them.
static Error *verify_combiner(const CheckedInstruction *subject, const MicroProgram *micro) {
  int count = subject->instruction->output_count;
  REQUIRE(micro->input_count == 2 * count && micro->output_count == count,
          "its combiner must take %d values and give %d", 2 * count, count);
  for (int i = 0; i < count; i++) {
    TRY(verify_type(subject, &subject->outputs[i], micro->steps[i].type));
    TRY(verify_type(subject, &subject->outputs[i], micro->steps[count + i].type));
    TRY(verify_type(subject, &subject->outputs[i], micro_output_type(micro, i)));
  }
  return NULL;
}

static Error *verify_reduce(const CheckedInstruction *subject) {
  REQUIRE(is_index(argument(subject, 2), INT64_C(1) << subject->instruction->rank),
          "its mask names an axis that it lacks");
  TRY(verify_map(subject, (uint32_t)argument(subject, 2)));
  return verify_combiner(subject, micro_at(subject, 1));
}

static Error *verify_sort(const CheckedInstruction *subject) {
  const MicroProgram *less = micro_at(subject, 0);
  int count = subject->instruction->output_count;
  TRY(verify_counts(subject, MAX(count, 1), count));
  REQUIRE(is_index(argument(subject, 1), subject->instruction->rank), "it has no axis %" PRId64,
          argument(subject, 1));
  REQUIRE(subject->instruction->opcode == ISA_SORT || argument(subject, 2) > 0,
          "it must give at least one element of each row");
  REQUIRE(less->input_count == 2 * count && less->output_count == 1 &&
              micro_output_type(less, 0) == DTYPE_I1,
          "its comparison must take %d values and give one i1", 2 * count);
  for (int i = 0; i < 2 * count; i++) {
    TRY(verify_type(subject, &subject->inputs[i / 2], less->steps[i].type));
    TRY(verify_type(subject, &subject->outputs[i / 2], less->steps[i].type));
  }
  return verify_output_strides(subject, 0);
}

static Error *verify_still(const CheckedInstruction *subject, const Operand *operand, int64_t first,
                           int64_t end) {
  for (int axis = (int)first; axis < end; axis++) {
    Scalar extent = subject->instruction->extents[axis];
    REQUIRE(!operand->strides[axis] || (!extent.reg && extent.constant <= 1),
            "operand %d must have stride 0 along axis %d", (int)(operand - subject->outputs), axis);
  }
  return NULL;
}

static Error *verify_matmul(const CheckedInstruction *subject) {
  TRY(verify_counts(subject, 1, 2));
  int64_t rank = subject->instruction->rank, ends[3], end = 0;
  for (int i = 0; i < 3; i++) {
    REQUIRE(is_index(argument(subject, i), rank - end + 1), "it names more axes than it has");
    ends[i] = end += argument(subject, i);
  }
  REQUIRE(argument(subject, 3) >= 1 && argument(subject, 3) <= 64, "it takes 1 to 64 passes");
  DType type = type_of(subject, subject->outputs);
  REQUIRE(dtype_bits(type) >= 32, "it accumulates in 32 or 64 bits, not in %s", dtype_name(type));
  TRY(verify_still(subject, &subject->inputs[0], ends[1], ends[2]));
  TRY(verify_still(subject, &subject->inputs[1], ends[0], ends[1]));
  TRY(verify_output_strides(subject, UINT32_MAX << end));
  return verify_in_core_memory(subject);
}

static Error *verify_indices(const CheckedInstruction *subject, const Operand *indices) {
  REQUIRE(subject->instruction->rank > 0, "it needs an axis for its indices");
  REQUIRE(dtype_is_integer(type_of(subject, indices)), "its indices must be integers");
  return verify_still(subject, indices, 1, subject->instruction->rank);
}

static Error *verify_copy(const CheckedInstruction *subject, int input_count) {
  TRY(verify_counts(subject, 1, input_count));
  DType to = type_of(subject, subject->outputs), from = type_of(subject, subject->inputs);
  REQUIRE(dtype_bytes(to) == dtype_bytes(from), "it cannot copy %s to %s, whose size differs",
          dtype_name(from), dtype_name(to));
  return verify_output_strides(subject, 0);
}

static Error *verify_scatter(const CheckedInstruction *subject) {
  int count = subject->instruction->output_count;
  TRY(verify_counts(subject, MAX(count, 1), count + 1));
  TRY(verify_indices(subject, subject->inputs));
  for (int i = 0; i < count; i++)
    TRY(verify_type(subject, &subject->inputs[1 + i], type_of(subject, &subject->outputs[i])));
  return verify_combiner(subject, micro_at(subject, 1));
}

static Error *verify_one_element(const CheckedInstruction *subject, int outputs) {
  TRY(verify_counts(subject, outputs, 1 - outputs));
  const Instruction *instruction = subject->instruction;
  for (int axis = 0; axis < instruction->rank; axis++)
    REQUIRE(!instruction->extents[axis].reg && instruction->extents[axis].constant == 1,
            "it %s one element", outputs ? "writes" : "reads");
  return verify_in_core_memory(subject);
}

static Error *verify_permute(const CheckedInstruction *subject) {
  TRY(verify_copy(subject, 2));
  TRY(verify_type(subject, &subject->inputs[1], DTYPE_I32));
  return verify_in_core_memory(subject);
}

static Error *verify_host_values(const CheckedInstruction *subject, bool sending) {
  const Routine *callee = &subject->program->routines.items[argument(subject, 0)];
  const ParameterOrResult *values = sending ? callee->parameters.items : callee->results.items;
  int count = sending ? callee->parameters.count : callee->results.count;
  TRY(verify_counts(subject, sending ? 0 : count, sending ? count : 0));
  for (int i = 0; i < count; i++) {
    const Shape *shape = &buffer_of(subject, &subject->instruction->operands[i])->shape;
    REQUIRE(shape_bytes(shape) == shape_bytes(&values[i].shape),
            "operand %d is %s, where the host function has %s", i, shape_text(shape).text,
            shape_text(&values[i].shape).text);
  }
  return NULL;
}

static Error *verify_semaphore(const CheckedInstruction *subject, int index) {
  return verify_scalar_index(subject->instruction->arguments[index], SEMAPHORE_COUNT, "semaphore");
}

static Error *verify_device(const CheckedInstruction *subject) {
  return verify_scalar_index(subject->instruction->arguments[0],
                             program_device_count(subject->program), "device");
}

// The first three arguments of signal and dma.peer.
static Error *verify_peer(const CheckedInstruction *subject) {
  TRY(verify_device(subject));
  TRY(verify_scalar_index(subject->instruction->arguments[1], 2, "core"));
  return verify_semaphore(subject, 2);
}

static Error *verify_remote(const CheckedInstruction *subject) {
  TRY(verify_device(subject));
  TRY(verify_semaphore(subject, 1));
  TRY(verify_semaphore(subject, 2));
  return verify_copy(subject, 1);
}

static Error *verify_opcode_rules(const CheckedInstruction *subject) {
  const Instruction *instruction = subject->instruction;
  switch (instruction->opcode) {
    case ISA_DIV:
    case ISA_REM:
      REQUIRE(instruction->arguments[2].reg || argument(subject, 2) > 0,
              "the divisor must be positive");
      return NULL;
    case ISA_LOAD: return verify_one_element(subject, 0);
    case ISA_STORE: return verify_one_element(subject, 1);
    case ISA_SCALAR:
      REQUIRE(micro_at(subject, 1)->input_count <= MAX_SCALAR_INPUTS &&
                  micro_at(subject, 1)->output_count == 1,
              "its micro-program must take at most %d values and give one", MAX_SCALAR_INPUTS);
      return NULL;
    case ISA_LOG:
      REQUIRE(argument(subject, 2) >= LOG_END_OF_LINE && argument(subject, 2) <= LOG_F32,
              "its last argument must be 0, 1 or 2");
      return NULL;
    case ISA_SIGNAL: return verify_peer(subject);
    case ISA_SEMAPHORE_READ: return verify_semaphore(subject, 1);
    case ISA_SEMAPHORE_CLOSE:
      TRY(verify_semaphore(subject, 0));
      REQUIRE(is_index(argument(subject, 1), SEMAPHORE_COUNT - argument(subject, 0) + 1),
              "its semaphores go past the last one, %d", SEMAPHORE_COUNT - 1);
      return NULL;
    case ISA_DMA_PEER:
      TRY(verify_peer(subject));
      TRY(verify_semaphore(subject, 3));
      return verify_copy(subject, 1);
    case ISA_PERMUTE: return verify_permute(subject);
    case ISA_FORK:
      REQUIRE(
          argument(subject, 0) == SEQUENCER_CORE1 || argument(subject, 0) == SEQUENCER_COLLECTIVE,
          "it starts sequencer 1 or 2");
      return verify_semaphore(subject, 1);
    case ISA_WAIT: return verify_semaphore(subject, 0);
    case ISA_DMA_COUNTED:
    case ISA_DMA: TRY(verify_semaphore(subject, 0)); return verify_copy(subject, 1);
    case ISA_DMA_GATHER:
      TRY(verify_semaphore(subject, 0));
      TRY(verify_copy(subject, 2));
      return verify_indices(subject, &subject->inputs[1]);
    case ISA_DMA_SCATTER: TRY(verify_semaphore(subject, 0)); return verify_scatter(subject);
    case ISA_DMA_REMOTE: return verify_remote(subject);
    case ISA_MATMUL: return verify_matmul(subject);
    case ISA_MAP: return verify_map(subject, 0);
    case ISA_REDUCE: return verify_reduce(subject);
    case ISA_SORT:
    case ISA_SORT_FIRST: return verify_sort(subject);
    case ISA_INFEED: return verify_counts(subject, instruction->output_count, 0);
    case ISA_FREE:
    case ISA_OUTFEED: return verify_counts(subject, 0, instruction->input_count);
    case ISA_SEND: return verify_host_values(subject, true);
    case ISA_RECV: return verify_host_values(subject, false);
    default: return NULL;
  }
}

static bool needs_device(Opcode opcode) {
  return isa_table[opcode].unit == UNIT_CHANNEL || opcode == ISA_FORK || opcode == ISA_DMA_REMOTE ||
         opcode == ISA_DMA_PEER || opcode == ISA_SIGNAL || opcode == ISA_COLLECTIVE_BEGIN ||
         opcode == ISA_COLLECTIVE_END || opcode == ISA_LOG;
}

Error *verify_instruction(const Program *program, const Routine *routine, const bool *read_only,
                          const Instruction *instruction) {
  REQUIRE(is_index(instruction->opcode, 256) && isa_table[instruction->opcode].mnemonic,
          "unknown opcode %d", instruction->opcode);
  const InstructionInfo *info = &isa_table[instruction->opcode];
  CheckedInstruction subject = {program, routine, instruction,
                                .on_host = routine != program->routines.items};
  REQUIRE(subject.on_host || info->unit != UNIT_HOST, "it runs only in a host function");
  REQUIRE(!subject.on_host || !needs_device(instruction->opcode), "it runs only on a device");
  REQUIRE(is_index(instruction->flags, 2 * INSTRUCTION_BACKGROUND), "it has an unknown flag");
  REQUIRE(is_index(instruction->site, program->sites.count), "no site %d", instruction->site);
  for (int i = 0; info->arguments[i]; i++)
    TRY(verify_argument(&subject, info->arguments[i], instruction->arguments[i]));

  REQUIRE(info->operands == OPERANDS_STRIDED || !instruction->rank, "it takes no extents");
  TRY(verify_extents(instruction));
  int limit = info->operands == OPERANDS_NONE ? 0 : MAX_OPERANDS;
  REQUIRE(is_index(instruction->output_count, limit + 1) &&
              is_index(instruction->input_count, limit + 1),
          "it takes at most %d outputs and as many inputs", limit);
  if (instruction->operands) {
    subject.outputs = instruction->operands;
    subject.inputs = instruction->operands + instruction->output_count;
  }
  for (int i = 0; i < instruction->output_count + instruction->input_count; i++)
    TRY(error_prefix(verify_operand(&subject, read_only, i), "operand %d", i));
  return verify_opcode_rules(&subject);
}
