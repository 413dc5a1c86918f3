// Builds the instruction for one stage of a kernel, on one tile.
#include "compiler/emit/tiles.h"
#include "compiler/plan/expression.h"

// The kernel's axes in the order that the instruction has them.
typedef struct {
  int rank;
  int axes[MAX_RANK];
  int lane_axis;  // -1 if the instruction has no lanes.
} AxisOrder;

static const OperandStream *stream_of(const Pipeline *pipeline, const Access *access) {
  return &pipeline->streams.items[stream_index(&pipeline->streams, access, pipeline->kernel->rank)];
}

// The operand whose layout the vector registers take: the first of those that span the most.
static const OperandStream *leading_stream(const Pipeline *pipeline, const Stage *stage) {
  const OperandStream *leader = NULL;
  int64_t most = 0;
  for (int i = 0; i < stage->outputs.count + stage->inputs.count; i++) {
    bool is_output = i < stage->outputs.count;
    const OperandStream *stream =
        stream_of(pipeline, is_output ? &stage->outputs.items[i]
                                      : &stage->inputs.items[i - stage->outputs.count]);
    int64_t elements = kernel_elements(pipeline->kernel, stream->axes);
    if (stream->lane_axis < 0 || elements <= most) continue;
    leader = stream;
    most = elements;
  }
  return leader;
}

static AxisOrder order_axes(const Pipeline *pipeline, const Stage *stage) {
  bool on_lanes =
      stage->kind == STAGE_MAP || stage->kind == STAGE_REDUCE || stage->kind == STAGE_SORT;
  const OperandStream *leader =
      on_lanes && !pipeline->emitter->plan->on_host ? leading_stream(pipeline, stage) : NULL;
  AxisOrder order = {.lane_axis = leader ? leader->lane_axis : -1};
  int sublane_axis = leader ? leader->sublane_axis : -1;
  for (int axis = 0; axis < pipeline->kernel->rank; axis++) {
    if (axis_in(stage->axes, axis) && axis != order.lane_axis && axis != sublane_axis)
      order.axes[order.rank++] = axis;
  }
  if (sublane_axis >= 0) order.axes[order.rank++] = sublane_axis;
  if (order.lane_axis >= 0) order.axes[order.rank++] = order.lane_axis;
  return order;
}

static bool reads_storage(const Kernel *kernel, const TensorStorage *storage) {
  for (int s = 0; s < kernel->stages.count; s++) {
    const AccessList *inputs = &kernel->stages.items[s].inputs;
    for (int i = 0; i < inputs->count; i++) {
      if (inputs->items[i].tensor && tensor_storage(inputs->items[i].tensor) == storage)
        return true;
    }
  }
  return false;
}

// Whether the stage leaves nothing of what its output's slot held before.
static bool writes_afresh(const Pipeline *pipeline, const Stage *stage,
                          const OperandStream *stream) {
  if (stage->kind == STAGE_REDUCE || (stage->kind == STAGE_MATMUL && pipeline->reduction_steps > 1))
    return false;
  if (!stream->direct) return true;
  return pipeline->steps == 1 && pipeline->tiling.split_axis < 0 &&
         kernel_elements(pipeline->kernel, stream->axes) ==
             shape_elements(&stream->storage->shape) &&
         !reads_storage(pipeline->kernel, stream->storage);
}

static bool reads_for_last_time(const Pipeline *pipeline, int stage_index, int index) {
  const OperandStream *stream = &pipeline->streams.items[index];
  const Stage *stage = &pipeline->kernel->stages.items[stage_index];
  return !stream->direct && stream->last_user == stage_index &&
         pipeline->states[index].period == stage_interval(pipeline, stage_index) &&
         stage->kind != STAGE_GATHER && stage->kind != STAGE_SCATTER && !stage->sets_initial;
}

static Operand make_operand(Pipeline *pipeline, int stage_index, bool is_output, int number,
                            const AxisOrder *order, const TilePosition *position) {
  Emitter *emitter = pipeline->emitter;
  const Stage *stage = &pipeline->kernel->stages.items[stage_index];
  const Access *access = &(is_output ? stage->outputs : stage->inputs).items[number];
  int64_t *strides = ARENA_ARRAY(emitter->plan->arena, int64_t, order->rank);
  for (int i = 0; i < order->rank; i++) strides[i] = access->strides[order->axes[i]];
  Operand operand = {.buffer = BUFFER_INDEX, .strides = strides};
  if (stage_operand_is_indexed(stage, is_output, number)) {
    operand.buffer = emit_buffer_of(emitter, access->tensor);
    operand.offset = tile_offset(pipeline, access, scalar_constant(access->offset), position);
    return operand;
  }
  int index = stream_index(&pipeline->streams, access, pipeline->kernel->rank);
  const OperandStream *stream = &pipeline->streams.items[index];
  if (stream->direct) {
    if (access->tensor) operand.buffer = emit_buffer_of(emitter, access->tensor);
    operand.offset = tile_offset(pipeline, access, pipeline->states[index].base, position);
  } else {
    operand.buffer = pipeline->states[index].buffer;
    operand.slot = tile_slot(pipeline, index, position);
    int64_t dense[MAX_RANK];
    shape_strides(&emitter->routine->buffers.items[operand.buffer].shape, dense);
    for (int i = 0; i < order->rank; i++) {
      int axis = order->axes[i];
      strides[i] =
          axis_in(stream->axes, axis) ? stream->step[axis] * dense[stream->dim_of[axis]] : 0;
    }
  }
  if (is_output && writes_afresh(pipeline, stage, stream)) operand.flags |= OPERAND_FRESH;
  if (!is_output && !stream->stored && reads_for_last_time(pipeline, stage_index, index))
    operand.flags |= OPERAND_LAST;
  if (order->lane_axis >= 0 && stream->lane_axis >= 0 && stream->lane_axis != order->lane_axis &&
      axis_in(stream->axes, order->lane_axis)) {
    operand.flags |= OPERAND_TRANSPOSED;
  }
  return operand;
}

static Scalar stage_expression(Emitter *emitter, const Stage *stage) {
  MicroProgram program = stage_program(stage);
  return scalar_constant(emit_micro_program(emitter, &program));
}

static Scalar stage_region(Emitter *emitter, const Stage *stage) {
  MicroProgram program = region_program(emitter->plan, stage->region);
  return scalar_constant(emit_micro_program(emitter, &program));
}

static AxisSet reorder(const AxisOrder *order, AxisSet axes) {
  AxisSet reordered = 0;
  for (int i = 0; i < order->rank; i++) reordered |= (AxisSet)axis_in(axes, order->axes[i]) << i;
  return reordered;
}

static void set_arguments(Pipeline *pipeline, const Stage *stage, const AxisOrder *order,
                          const TilePosition *position, Instruction *instruction) {
  Emitter *emitter = pipeline->emitter;
  Scalar *arguments = instruction->arguments;
  switch (stage->kind) {
    case STAGE_MAP:
      instruction->opcode = ISA_MAP;
      arguments[0] = stage_expression(emitter, stage);
      break;
    case STAGE_REDUCE:
      instruction->opcode = ISA_REDUCE;
      if (stage->sums_products) instruction->flags |= INSTRUCTION_DOT;
      arguments[0] = stage_expression(emitter, stage);
      arguments[1] = stage_region(emitter, stage);
      arguments[2] = scalar_constant(reorder(order, stage->reduced));
      break;
    case STAGE_MATMUL:
      instruction->opcode = ISA_MATMUL;
      arguments[0] = scalar_constant(stage->batch_axes);
      arguments[1] = scalar_constant(stage->row_axes);
      arguments[2] = scalar_constant(stage->column_axes);
      arguments[3] = scalar_constant(stage->passes);
      arguments[4] =
          emit_binary(emitter, ISA_REM, position->step, scalar_constant(pipeline->reduction_steps));
      break;
    case STAGE_SORT:
      instruction->opcode = stage->kept ? ISA_SORT_FIRST : ISA_SORT;
      arguments[2] = scalar_constant(stage->kept);
      arguments[0] = stage_region(emitter, stage);
      arguments[1] = scalar_constant(__builtin_ctz(reorder(order, stage->reduced)));
      break;
    case STAGE_GATHER:
    case STAGE_SCATTER:
      instruction->opcode = stage->kind == STAGE_GATHER ? ISA_DMA_GATHER : ISA_DMA_SCATTER;
      arguments[0] = scalar_constant(emit_semaphores(emitter, 1));
      if (stage->kind == STAGE_SCATTER) arguments[1] = stage_region(emitter, stage);
      break;
  }
}

Instruction prepare_stage(Pipeline *pipeline, int stage_index, const TilePosition *position) {
  Arena *arena = pipeline->emitter->plan->arena;
  const Stage *stage = &pipeline->kernel->stages.items[stage_index];
  AxisOrder order = order_axes(pipeline, stage);
  Scalar *extents = ARENA_ARRAY(arena, Scalar, order.rank);
  for (int i = 0; i < order.rank; i++) extents[i] = position->extents[order.axes[i]];
  int outputs = stage->outputs.count, inputs = stage->inputs.count;
  Instruction instruction = {.rank = order.rank,
                             .extents = extents,
                             .output_count = outputs,
                             .input_count = inputs,
                             .operands = ARENA_ARRAY(arena, Operand, outputs + inputs)};
  for (int i = 0; i < outputs + inputs; i++) {
    instruction.operands[i] = make_operand(pipeline, stage_index, i < outputs,
                                           i < outputs ? i : i - outputs, &order, position);
  }
  set_arguments(pipeline, stage, &order, position, &instruction);
  // The VPU computes a matmul's prologues and epilogues while the MXU multiplies.
  bool overlaps = stage_index > 0 && kernel_root(pipeline->kernel)->kind == STAGE_MATMUL;
  if (overlaps && !pipeline->emitter->plan->on_host) instruction.flags |= INSTRUCTION_CHAINED;
  return instruction;
}
