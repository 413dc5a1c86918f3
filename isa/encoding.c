#include "isa/encoding.h"

#include "isa/verify.h"

static void code_ints(Codec *codec, const int **place, int count) {
  int *items = codec_items(codec, place, &count, sizeof(int));
  for (int i = 0; i < count; i++) codec_int(codec, &items[i]);
}

static void code_shape(Codec *codec, Shape *shape, bool (*is_valid)(const Shape *shape)) {
  CODEC_ENUM(codec, &shape->dtype, DTYPE_COUNT);
  codec_index(codec, &shape->rank, MAX_RANK + 1);
  for (int i = 0; i < shape->rank; i++) codec_int64(codec, &shape->dims[i]);
  if (codec->out || is_valid(shape)) return;
  codec_fail(codec);
  shape->rank = 0;
}

static void code_parameter_or_result(Codec *codec, ParameterOrResult *value, int partitions) {
  codec_string(codec, &value->name);
  code_shape(codec, &value->shape, shape_is_valid);
  code_shape(codec, &value->global_shape, shape_is_valid_global);
  codec_int(codec, &value->buffer);
  codec_bool(codec, &value->donated);

  Placement *placement = &value->placement;
  bool placed = placement->partitions != NULL;
  codec_bool(codec, &placed);
  if (!placed) {
    if (!codec->out) *placement = placement_replicated(partitions);
    return;
  }
  for (int i = 0; i < value->global_shape.rank; i++) codec_int64(codec, &placement->tiles[i]);
  codec_int(codec, &placement->copies);
  codec_int(codec, &placement->summands);
  if (codec->out || codec->version >= 3) CODEC_ENUM(codec, &placement->reduction, UNREDUCED_COUNT);
  code_ints(codec, &placement->partitions, partitions);
}

static void code_buffer(Codec *codec, Buffer *buffer) {
  code_shape(codec, &buffer->shape, shape_is_valid);
  CODEC_ENUM(codec, &buffer->space, SPACE_COUNT);
  codec_int(codec, &buffer->layout.lane_dim);
  codec_int(codec, &buffer->layout.sublane_dim);
  codec_int(codec, &buffer->layout.tile_rows);
  codec_int(codec, &buffer->layout.tile_lanes);
  codec_int(codec, &buffer->slots);
  codec_int64(codec, &buffer->address);
  codec_int(codec, &buffer->site);
  codec_int(codec, &buffer->first_use);
  codec_int(codec, &buffer->last_use);
  if (codec->out || codec->version >= 3) codec_bool(codec, &buffer->in_registers);
}

static void code_routine(Codec *codec, Routine *routine, int partitions) {
  codec_string(codec, &routine->name);
  codec_int(codec, &routine->site);
  ParameterOrResult *values = CODEC_VEC(codec, &routine->parameters);
  for (int i = 0; i < routine->parameters.count; i++)
    code_parameter_or_result(codec, &values[i], partitions);
  values = CODEC_VEC(codec, &routine->results);
  for (int i = 0; i < routine->results.count; i++)
    code_parameter_or_result(codec, &values[i], partitions);
  Buffer *buffers = CODEC_VEC(codec, &routine->buffers);
  for (int i = 0; i < routine->buffers.count; i++) code_buffer(codec, &buffers[i]);
}

static void code_tables(Codec *codec, Program *program) {
  codec_string(codec, &program->name);
  codec_string(codec, &program->target);
  if (codec->out || codec->version >= 3) codec_bool(codec, &program->ieee_numerics);
  codec_index(codec, &program->replicas, MAX_DEVICES + 1);
  codec_index(codec, &program->partitions, MAX_DEVICES + 1);
  if ((int64_t)program->replicas * program->partitions > MAX_DEVICES) {
    codec_fail(codec);
    return;
  }
  int devices = program_device_count(program);
  code_ints(codec, &program->device_ids, devices);

  Routine *routines = CODEC_VEC(codec, &program->routines);
  for (int i = 0; i < program->routines.count; i++)
    code_routine(codec, &routines[i], program->partitions);
  Collective *collectives = CODEC_VEC(codec, &program->collectives);
  for (int i = 0; i < program->collectives.count; i++) {
    CODEC_ENUM(codec, &collectives[i].kind, COLLECTIVE_KIND_COUNT);
    codec_int64(codec, &collectives[i].bytes);
    code_ints(codec, &collectives[i].group_of, devices);
    if (codec->out || codec->version >= 2) codec_int(codec, &collectives[i].symmetric_axes);
  }
  const char **strings = CODEC_VEC(codec, &program->strings);
  for (int i = 0; i < program->strings.count; i++) codec_string(codec, &strings[i]);
  if (!codec->out && codec->version < 3) return;
  codec_int64(codec, &program->cost.flops);
  codec_int64(codec, &program->cost.transcendentals);
  codec_int64(codec, &program->cost.bytes_accessed);
}

static void code_addend(Codec *codec, Scalar *scalar) {
  int64_t constant = scalar->constant;
  codec_int64(codec, &constant);
  if (!codec->out) scalar->constant = constant;
}

static void code_scalar(Codec *codec, Scalar *scalar) {
  codec_int(codec, &scalar->reg);
  code_addend(codec, scalar);
}

static void code_operand(Codec *codec, Operand *operand, int rank) {
  codec_int(codec, &operand->buffer);
  codec_int(codec, &operand->flags);
  code_scalar(codec, &operand->slot);
  code_scalar(codec, &operand->offset);
  int64_t *strides = codec_items(codec, &operand->strides, &rank, sizeof(int64_t));
  for (int axis = 0; axis < rank; axis++) codec_int64(codec, &strides[axis]);
}

static void code_instruction(Codec *codec, Instruction *instruction) {
  CODEC_ENUM(codec, &instruction->opcode, 256);
  const InstructionInfo *info = &isa_table[instruction->opcode];
  if (!info->mnemonic) {
    codec_fail(codec);
    return;
  }
  codec_int(codec, &instruction->flags);
  codec_int(codec, &instruction->site);
  for (int i = 0; info->arguments[i]; i++) {
    char letter = info->arguments[i];
    if (letter == 'd' || letter == 's') codec_int(codec, &instruction->arguments[i].reg);
    if (letter != 'd') code_addend(codec, &instruction->arguments[i]);
  }
  if (info->operands == OPERANDS_NONE) return;
  if (info->operands == OPERANDS_STRIDED) {
    codec_index(codec, &instruction->rank, MAX_RANK + 1);
    Scalar *extents = codec_items(codec, &instruction->extents, &instruction->rank, sizeof(Scalar));
    for (int axis = 0; axis < instruction->rank; axis++) code_scalar(codec, &extents[axis]);
  }
  codec_index(codec, &instruction->output_count, MAX_OPERANDS + 1);
  codec_index(codec, &instruction->input_count, MAX_OPERANDS + 1);
  int count = instruction->output_count + instruction->input_count;
  Operand *operands = codec_items(codec, &instruction->operands, &count, sizeof(Operand));
  for (int i = 0; i < count; i++) code_operand(codec, &operands[i], instruction->rank);
}

static void code_routine_text(Codec *codec, Routine *routine) {
  Instruction *code = CODEC_VEC(codec, &routine->code);
  for (int i = 0; i < routine->code.count; i++) code_instruction(codec, &code[i]);
}

static void code_device_text(Codec *codec, Program *program) {
  if (program->routines.count) code_routine_text(codec, &program->routines.items[0]);
}

static void code_host_text(Codec *codec, Program *program) {
  for (int i = 1; i < program->routines.count; i++)
    code_routine_text(codec, &program->routines.items[i]);
}

static void code_micro_program(Codec *codec, MicroProgram *micro) {
  MicroStep *steps = codec_list(codec, &micro->steps, &micro->step_count, sizeof(MicroStep));
  for (int index = 0; index < micro->step_count; index++) {
    MicroStep *step = &steps[index];
    CODEC_ENUM(codec, &step->opcode, MICRO_COUNT);
    CODEC_ENUM(codec, &step->type, DTYPE_COUNT);
    for (int i = 0; i < micro_table[step->opcode].arity; i++) codec_int(codec, &step->operands[i]);
    if (micro_has_immediate(step->opcode)) codec_int64(codec, (int64_t *)&step->immediate);
  }
  codec_int(codec, &micro->input_count);
  codec_int(codec, &micro->output_count);
  code_ints(codec, &micro->outputs, micro->output_count);
}

static void code_micro_text(Codec *codec, Program *program) {
  MicroProgram *micros = CODEC_VEC(codec, &program->micro_programs);
  for (int i = 0; i < program->micro_programs.count; i++) code_micro_program(codec, &micros[i]);
}

static void code_constant(Codec *codec, Buffer *buffer) {
  bool present = buffer->constant != NULL;
  codec_bool(codec, &present);
  if (!present) return;
  int64_t size = shape_bytes(&buffer->shape);
  if (codec->out) {
    text_append(codec->out, buffer->constant, (size_t)size);
  } else if (size > codec->end - codec->at) {
    codec_fail(codec);
  } else {
    buffer->constant = arena_copy(codec->arena, codec->at, (size_t)size, 1);
    codec->at += size;
  }
}

static void code_constants(Codec *codec, Program *program) {
  for (int i = 0; i < program->routines.count; i++) {
    Routine *routine = &program->routines.items[i];
    for (int j = 0; j < routine->buffers.count; j++)
      code_constant(codec, &routine->buffers.items[j]);
  }
}

static void code_source_map(Codec *codec, Program *program) {
  Site *sites = CODEC_VEC(codec, &program->sites);
  for (int i = 0; i < program->sites.count; i++) {
    codec_string(codec, &sites[i].name);
    codec_string(codec, &sites[i].category);
    codec_string(codec, &sites[i].detail);
    codec_string(codec, &sites[i].file);
    codec_int(codec, &sites[i].line);
    codec_int(codec, &sites[i].column);
    codec_string(codec, &sites[i].scope);
  }
  ProgramWarning *warnings = CODEC_VEC(codec, &program->warnings);
  for (int i = 0; i < program->warnings.count; i++) {
    codec_string(codec, &warnings[i].kind);
    codec_string(codec, &warnings[i].message);
    codec_string(codec, &warnings[i].location);
  }
}

const EncodedSection encoded_sections[ENCODED_SECTION_COUNT] = {
    {".tpusim.tables", false, code_tables}, {".text", true, code_device_text},
    {".text.host", true, code_host_text},   {".text.micro", true, code_micro_text},
    {".rodata", false, code_constants},     {".tpusim.sites", false, code_source_map},
};
