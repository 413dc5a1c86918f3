#include "isa/cost.h"

#include <math.h>

#include "base/util.h"

enum { VREG_ELEMENTS = VREG_LANES * VREG_SUBLANES, VREG_BYTES = 4 * VREG_ELEMENTS };

static double steps_of(double size, double step) { return ceil(size / step); }

static double bytes_per_cycle(const Chip *chip, double gbps) { return gbps / chip->clock_ghz; }

// The MXU multiplies integers of at most 8 bits, and int4 at twice the rate where int8 is faster
// than bf16. Wider integers take one product for each pair of bytes that reaches the wrapped
// result.
static double type_speedup(const Chip *chip, DType type) {
  int bits = dtype_bits(type), bytes = bits / 8;
  if (dtype_is_float(type)) return bits > 8 ? 1 : chip->mxu_fp8_speedup;
  if (bits <= 4 && chip->mxu_int8_speedup > 1) return 2 * chip->mxu_int8_speedup;
  int products = bits <= 8 ? 1 : bits == 16 ? 4 : bytes * (bytes + 1) / 2;
  return chip->mxu_int8_speedup / products;
}

// One operand stays in the array, a block at a time, while `rows` of the other stream through. The
// next block loads meanwhile. The MXUs take a block each, or share the rows of one.
static double streaming_cycles(const Chip *chip, double batch, double rows, double columns,
                               double depth) {
  double side = chip->mxu_side;
  double blocks = batch * steps_of(columns, side) * steps_of(depth, side);
  double load = MIN(depth, side) / chip->mxu_weight_rows_per_cycle;
  double best = INFINITY;
  for (int sharing = 1; sharing <= chip->mxu_count; sharing *= 2) {
    double stream =
        VREG_SUBLANES * steps_of(rows, VREG_SUBLANES * sharing) / chip->mxu_rows_per_cycle;
    double rounds = steps_of(blocks * sharing, chip->mxu_count);
    best = MIN(best, rounds * MAX(stream, load) + MIN(stream, load));
  }
  return best;
}

double cost_matmul_cycles(const Chip *chip, int64_t batch, int64_t m, int64_t n, int64_t k,
                          DType operand_type, int passes) {
  if (!batch || !m || !n || !k) return 1;
  double rhs_stays = streaming_cycles(chip, (double)batch, (double)m, (double)n, (double)k);
  double lhs_stays = streaming_cycles(chip, (double)batch, (double)n, (double)m, (double)k);
  // With the left operand in the array, the result comes out transposed.
  double transpose =
      (double)batch * steps_of((double)n, VREG_SUBLANES) * steps_of((double)m, VREG_LANES);
  double cycles = MIN(rhs_stays, MAX(lhs_stays, transpose * chip->xlu_cycles));
  return cycles * MAX(passes, 1) / (type_speedup(chip, operand_type) * chip->mxu_efficiency) +
         chip->mxu_latency_cycles;
}

// Operations on one vector register, by the slot that issues them.
typedef struct {
  double alu;
  double eup;
  double loads;
  double stores;
} Issue;

// Estimates, from the usual range reductions and polynomials.
static Issue float_step_issue(MicroOpcode opcode) {
  switch (opcode) {
    case MICRO_EXP:
    case MICRO_LOG:
    case MICRO_DIV:
    case MICRO_SQRT: return (Issue){.alu = 1, .eup = 1};
    case MICRO_EXPM1:
    case MICRO_LOG1P: return (Issue){.alu = 6, .eup = 1};
    case MICRO_FMA: return (Issue){.alu = 2};
    case MICRO_LOGISTIC: return (Issue){.alu = 2, .eup = 2};
    case MICRO_POW:
    case MICRO_CBRT: return (Issue){.alu = 14, .eup = 2};
    case MICRO_REM: return (Issue){.alu = 10, .eup = 1};
    case MICRO_ERF: return (Issue){.alu = 24, .eup = 1};
    case MICRO_SIN:
    case MICRO_COS: return (Issue){.alu = 40};
    case MICRO_TAN:
    case MICRO_ATAN2: return (Issue){.alu = 44, .eup = 1};
    default: break;
  }
  return micro_table[opcode].cost_class == MICRO_CLASS_EUP ? (Issue){.eup = 1} : (Issue){.alu = 1};
}

static Issue step_issue(const Chip *chip, const MicroProgram *program, const MicroStep *step) {
  MicroClass cost_class = micro_table[step->opcode].cost_class;
  if (cost_class == MICRO_CLASS_FREE) return (Issue){0};
  DType type = program->steps[step->operands[micro_table[step->opcode].arity - 1]].type;
  // Between f32 and bf16 only the packing costs, and loads and stores pay for that if need be.
  bool repacks = step->opcode == MICRO_CONVERT &&
                 (type == DTYPE_BF16 || step->type == DTYPE_BF16) &&
                 (type == DTYPE_F32 || step->type == DTYPE_F32);
  if (repacks) return (Issue){.alu = chip->vpu_has_bf16 ? 0.5 : 0};
  Issue issue = {.alu = cost_class == MICRO_CLASS_ALU ? 1 : 24};
  if (dtype_is_float(type)) issue = float_step_issue(step->opcode);
  // There is no 64-bit hardware: such values are pairs of words.
  if (dtype_bits(type) == 64) issue.alu = (issue.alu + issue.eup) * (dtype_is_float(type) ? 20 : 3);
  if (type == DTYPE_BF16 && chip->vpu_has_bf16) issue.alu /= 2;
  return issue;
}

static double register_share(DType type) { return layout_element_bits(type) / 32.0; }

// Narrow floats are unpacked to f32, and packed again, unless the VPU has arithmetic for them.
static double repack_alu(const Chip *chip, DType type) {
  bool native = dtype_bits(type) >= 32 || (type == DTYPE_BF16 && chip->vpu_has_bf16);
  return native ? 0 : 0.5;
}

static Issue arithmetic_issue(const Chip *chip, const MicroProgram *program) {
  Issue total = {0};
  for (int i = 0; i < program->step_count; i++) {
    Issue issue = step_issue(chip, program, &program->steps[i]);
    total.alu += issue.alu;
    total.eup += issue.eup;
  }
  return total;
}

static void add_load(const Chip *chip, DType type, Issue *issue) {
  issue->loads += register_share(type);
  issue->alu += repack_alu(chip, type);
}

static double issue_cycles(const Chip *chip, Issue issue) {
  double arithmetic = MAX(issue.alu / chip->vpu_alus, issue.eup * chip->eup_cycles);
  double memory = MAX(issue.loads / chip->vpu_load_slots, issue.stores / chip->vpu_store_slots);
  return MAX(arithmetic, memory);
}

static void occupy_slots(const Chip *chip, Issue issue, double registers, InstructionCost *cost) {
  cost->slot_cycles[SLOT_ALU] += registers * issue.alu / chip->vpu_alus;
  cost->slot_cycles[SLOT_EUP] += registers * issue.eup * chip->eup_cycles;
  cost->slot_cycles[SLOT_LOAD] += registers * issue.loads / chip->vpu_load_slots;
  cost->slot_cycles[SLOT_STORE] += registers * issue.stores / chip->vpu_store_slots;
}

// The XLU's share of a time that includes its latency.
static double xlu_occupancy(const Chip *chip, double cycles) {
  return MAX(cycles - chip->xlu_latency_cycles, 0);
}

double cost_dma_latency_cycles(const Chip *chip, MemorySpace space) {
  if (space == SPACE_HBM) return chip->dma_latency_cycles;
  if (space == SPACE_CMEM) return chip->cmem_latency_cycles;
  if (space == SPACE_HOST) return chip->pcie_latency_us * 1e3 * chip->clock_ghz;
  return chip->vpu_startup_cycles;
}

double cost_dma_stream_cycles(const Chip *chip, MemorySpace space, int64_t bytes,
                              int64_t run_bytes) {
  double gbps = space == SPACE_HBM    ? chip->hbm_gbps * chip->hbm_efficiency
                : space == SPACE_CMEM ? MAX(chip->cmem_gbps, 0.01)
                : space == SPACE_HOST ? chip->pcie_gbps
                                      : chip->vmem_gbps;
  double runs = (double)bytes / (double)MAX(run_bytes, 1);
  return MAX((double)bytes / bytes_per_cycle(chip, gbps), runs * chip->dma_run_cycles);
}

int64_t cost_pcie_ps(const Chip *chip, int64_t bytes) {
  return cost_us_to_ps(MIN(chip->pcie_latency_us + (double)bytes / (chip->pcie_gbps * 1e3), 1e12));
}

// An instruction with its extents.
typedef struct {
  const Chip *chip;
  const Program *program;
  const Routine *routine;
  const Instruction *instruction;
  const int64_t *extents;
} Costing;

static const Buffer *operand_buffer(const Costing *costing, int index) {
  return &costing->routine->buffers.items[costing->instruction->operands[index].buffer];
}

static const MicroProgram *micro_argument(const Costing *costing, int index) {
  return &costing->program->micro_programs.items[costing->instruction->arguments[index].constant];
}

static double extent_product(const Costing *costing, int first, int end) {
  double product = 1;
  for (int axis = first; axis < end; axis++) product *= (double)costing->extents[axis];
  return MIN(product, 0x1p62);
}

// The registers that cover the axes outside `skipped`. Below rank 2, data fills whole registers.
static double register_count(const Costing *costing, uint32_t skipped) {
  int rank = costing->instruction->rank;
  double count = 1;
  for (int axis = 0; axis < rank; axis++) {
    double extent = skipped >> axis & 1 ? 1 : (double)costing->extents[axis];
    int step = rank == 1 ? VREG_ELEMENTS : axis == rank - 1 ? VREG_LANES : 1;
    if (axis == rank - 2) step = VREG_SUBLANES;
    count *= steps_of(extent, step);
  }
  // Rows too few to fill a register share it with those of the outer axes.
  if (rank > 2 && costing->extents[rank - 2] <= VREG_SUBLANES / 2) {
    double used = exp2(ceil(log2((double)MAX(costing->extents[rank - 2], 1))));
    count = ceil(count * used / VREG_SUBLANES);
  }
  return count;
}

static uint32_t broadcast_axes(const Costing *costing, int index) {
  uint32_t axes = 0;
  for (int axis = 0; axis < costing->instruction->rank; axis++) {
    if (!costing->instruction->operands[index].strides[axis]) axes |= 1U << axis;
  }
  return axes;
}

static double transpose_cycles(const Costing *costing) {
  const Instruction *instruction = costing->instruction;
  double registers = 0;
  for (int i = 0; i < instruction->output_count + instruction->input_count; i++) {
    const Operand *operand = &instruction->operands[i];
    if (!(operand->flags & OPERAND_TRANSPOSED) || operand->buffer == BUFFER_INDEX) continue;
    const Buffer *buffer = operand_buffer(costing, i);
    Footprint footprint = layout_footprint(&buffer->layout, &buffer->shape, instruction->rank,
                                           costing->extents, operand->strides);
    registers += steps_of((double)footprint.bytes, VREG_BYTES);
  }
  const Chip *chip = costing->chip;
  return registers > 0 ? registers * chip->xlu_cycles + chip->xlu_latency_cycles : 0;
}

static InstructionCost matmul_cost(const Costing *costing) {
  const Scalar *arguments = costing->instruction->arguments;
  int rows = (int)arguments[0].constant, columns = rows + (int)arguments[1].constant;
  int contracted = columns + (int)arguments[2].constant;
  double batch = extent_product(costing, 0, rows), m = extent_product(costing, rows, columns);
  double n = extent_product(costing, columns, contracted);
  double k = extent_product(costing, contracted, costing->instruction->rank);
  DType lhs = operand_buffer(costing, 1)->shape.dtype,
        rhs = operand_buffer(costing, 2)->shape.dtype;
  double cycles =
      cost_matmul_cycles(costing->chip, (int64_t)batch, (int64_t)m, (int64_t)n, (int64_t)k,
                         dtype_bits(lhs) > dtype_bits(rhs) ? lhs : rhs, (int)arguments[3].constant);
  double side = costing->chip->mxu_side;
  double area = MIN(VREG_SUBLANES * steps_of(m, VREG_SUBLANES) * side * steps_of(n, side),
                    VREG_SUBLANES * steps_of(n, VREG_SUBLANES) * side * steps_of(m, side));
  return (InstructionCost){
      .unit = UNIT_MXU,
      .cycles = MAX(cycles, transpose_cycles(costing)),
      .slot_cycles = {[SLOT_MXU] = MAX(cycles - costing->chip->mxu_latency_cycles, 0),
                      [SLOT_XLU] = xlu_occupancy(costing->chip, transpose_cycles(costing))},
      .flops = 2 * batch * m * n * k,
      .padded_flops = 2 * batch * area * side * steps_of(k, side)};
}

// An input that is the same in every register is loaded once. Iota is computed.
static Issue element_issue(const Costing *costing, const MicroProgram *program) {
  const Instruction *instruction = costing->instruction;
  Issue issue = arithmetic_issue(costing->chip, program);
  for (int i = 0; i < instruction->input_count; i++) {
    int index = instruction->output_count + i;
    if (broadcast_axes(costing, index) == (1U << instruction->rank) - 1) continue;
    if (instruction->operands[index].buffer == BUFFER_INDEX) {
      issue.alu++;
    } else if (!operand_buffer(costing, index)->in_registers) {
      add_load(costing->chip, program->steps[i].type, &issue);
    }
  }
  return issue;
}

static InstructionCost vector_cost(const Costing *costing, double vpu_cycles, double xlu_cycles) {
  const MicroProgram *program = micro_argument(costing, 0);
  double operations = MAX(program->step_count - program->input_count, 1);
  xlu_cycles += transpose_cycles(costing);
  return (InstructionCost){
      .unit = xlu_cycles > vpu_cycles ? UNIT_XLU : UNIT_VPU,
      .cycles = costing->chip->vpu_startup_cycles + MAX(vpu_cycles, xlu_cycles),
      .slot_cycles[SLOT_XLU] = xlu_occupancy(costing->chip, xlu_cycles),
      .flops = operations * extent_product(costing, 0, costing->instruction->rank),
      .padded_flops = operations * register_count(costing, 0) * VREG_ELEMENTS};
}

static void add_stores(const Costing *costing, const MicroProgram *program, Issue *issue) {
  for (int i = 0; i < program->output_count; i++) {
    if (operand_buffer(costing, i)->in_registers) continue;
    DType type = program->steps[program->outputs[i]].type;
    issue->stores += register_share(type);
    issue->alu += repack_alu(costing->chip, type);
  }
}

static InstructionCost map_cost(const Costing *costing) {
  const MicroProgram *program = micro_argument(costing, 0);
  Issue issue = element_issue(costing, program);
  add_stores(costing, program, &issue);
  double registers = register_count(costing, 0);
  InstructionCost cost = vector_cost(costing, registers * issue_cycles(costing->chip, issue), 0);
  occupy_slots(costing->chip, issue, registers, &cost);
  return cost;
}

// Registers are first combined with each other. Sublanes then fold in three rotations, and lanes
// in the XLU.
static InstructionCost reduce_cost(const Costing *costing) {
  const Chip *chip = costing->chip;
  int rank = costing->instruction->rank;
  uint32_t axes = (uint32_t)costing->instruction->arguments[2].constant;
  Issue issue = element_issue(costing, micro_argument(costing, 0));
  Issue combine = arithmetic_issue(chip, micro_argument(costing, 1));
  issue.alu += combine.alu;
  issue.eup += combine.eup;
  double vpu_cycles = register_count(costing, 0) * issue_cycles(chip, issue), xlu_cycles = 0;
  double results = register_count(costing, axes) * costing->instruction->output_count;
  double fold_cycles = 0;
  if (rank && axes >> MAX(rank - 2, 0) & 1)
    fold_cycles = results * 3 * (1 + issue_cycles(chip, combine));
  if (rank && axes >> (rank - 1) & 1) {
    xlu_cycles = results * chip->xlu_cycles + chip->xlu_latency_cycles;
  }
  InstructionCost cost = vector_cost(costing, vpu_cycles + fold_cycles, xlu_cycles);
  cost.slot_cycles[SLOT_ALU] = fold_cycles;
  occupy_slots(chip, issue, register_count(costing, 0), &cost);
  return cost;
}

// A bitonic network. In each stage, a pair of registers takes one comparison, and each register one
// select. Elements that share a register meet by a rotation, which the XLU does for lanes. That is
// avoided by laying different rows on the lanes, if there are enough rows to make it pay.
static InstructionCost sort_cost(const Costing *costing) {
  const Chip *chip = costing->chip;
  const Instruction *instruction = costing->instruction;
  double length = (double)costing->extents[instruction->arguments[1].constant];
  double levels = ceil(log2(MAX(length, 1))), stages = levels * (levels + 1) / 2;
  double rows = extent_product(costing, 0, instruction->rank) / MAX(length, 1);
  double registers = steps_of(rows * exp2(levels), VREG_ELEMENTS),
         values = instruction->input_count;
  Issue issue = arithmetic_issue(chip, micro_argument(costing, 0));
  issue.alu = issue.alu / 2 + values;
  issue.loads = issue.stores = values;
  double network_cycles = stages * issue_cycles(chip, issue);
  double lane_levels = MIN(levels, log2(VREG_LANES));
  double lane_stages = lane_levels * (levels - (lane_levels - 1) / 2);
  double rotation = MAX(registers * values * chip->xlu_cycles, chip->xlu_latency_cycles);
  double transposed = steps_of(rows, VREG_LANES) * steps_of(exp2(levels), VREG_SUBLANES);
  double cycles =
      MIN(registers * network_cycles + lane_stages * rotation, transposed * network_cycles);
  InstructionCost cost = vector_cost(costing, cycles, 0);
  // Each doubling beyond what VMEM holds takes the data through HBM again.
  double bytes = registers * values * VREG_BYTES;
  double passes = 1 + MAX(ceil(log2(MAX(bytes, 1) / (double)chip->scoped_vmem_bytes)), 0);
  if (operand_buffer(costing, 0)->space == SPACE_HBM) {
    cost.hbm_bytes = (int64_t)MIN(2 * bytes * passes, 0x1p62);
    cost.cycles += 2 * chip->dma_latency_cycles +
                   cost_dma_stream_cycles(chip, SPACE_HBM, cost.hbm_bytes, cost.hbm_bytes);
  }
  return cost;
}

// Charges one end of a DMA to its memory, `visits` times. With `indexed`, each step along the first
// axis is a transfer of its own.
static void add_dma_end(const Costing *costing, int index, bool indexed, int visits,
                        InstructionCost *cost) {
  const Instruction *instruction = costing->instruction;
  const Buffer *buffer = operand_buffer(costing, index);
  int skipped = indexed && instruction->rank;
  Footprint footprint =
      layout_footprint(&buffer->layout, &buffer->shape, instruction->rank - skipped,
                       costing->extents + skipped, instruction->operands[index].strides + skipped);
  double transfers = extent_product(costing, 0, skipped) * visits;
  double cycles =
      cost_dma_stream_cycles(costing->chip, buffer->space, footprint.bytes, footprint.run_bytes);
  if (indexed) cycles = MAX(cycles, costing->chip->dma_index_cycles);
  int64_t bytes = (int64_t)MIN(transfers * (double)footprint.bytes, 0x1p56);
  MemorySpace port = buffer->space == SPACE_SMEM ? SPACE_VMEM : buffer->space;
  cost->port_cycles[port] += transfers * cycles;
  cost->latency_cycles = MAX(cost->latency_cycles, cost_dma_latency_cycles(costing->chip, port));
  if (port == SPACE_HBM) cost->hbm_bytes = MIN(cost->hbm_bytes + bytes, INT64_C(1) << 60);
  if (port != SPACE_VMEM || !cost->bytes) cost->bytes = bytes;
}

static InstructionCost dma_cost(const Costing *costing) {
  const Instruction *instruction = costing->instruction;
  InstructionCost cost = {.unit = UNIT_DMA, .cycles = 1};
  if (instruction->opcode == ISA_DMA_SCATTER) {
    for (int i = 0; i < instruction->output_count; i++) {
      add_dma_end(costing, i, true, 2, &cost);
      add_dma_end(costing, instruction->output_count + 1 + i, false, 1, &cost);
    }
  } else {
    add_dma_end(costing, 0, false, 1, &cost);
    add_dma_end(costing, 1, instruction->opcode == ISA_DMA_GATHER, 1, &cost);
  }
  cost.port_cycles[SPACE_VMEM] = MAX(cost.port_cycles[SPACE_VMEM], transpose_cycles(costing));
  return cost;
}

static InstructionCost permute_cost(const Costing *costing) {
  const Chip *chip = costing->chip;
  double cycles = register_count(costing, 0) * chip->xlu_cycles + chip->xlu_latency_cycles;
  return (InstructionCost){
      .unit = UNIT_XLU, .cycles = cycles, .slot_cycles[SLOT_XLU] = xlu_occupancy(chip, cycles)};
}

// The scalar unit does one simple step in a cycle. The time of the others is an estimate.
static InstructionCost scalar_cost(const Costing *costing) {
  static const double kCycles[] = {
      [MICRO_CLASS_ALU] = 1, [MICRO_CLASS_EUP] = 4, [MICRO_CLASS_SEQUENCE] = 4};
  const MicroProgram *program = micro_argument(costing, 1);
  double cycles = 0;
  for (int i = 0; i < program->step_count; i++) {
    cycles += kCycles[micro_table[program->steps[i].opcode].cost_class];
  }
  return (InstructionCost){.unit = UNIT_SCALAR, .cycles = MAX(cycles, 1)};
}

InstructionCost cost_instruction(const Chip *chip, const Program *program, const Routine *routine,
                                 const Instruction *instruction, const int64_t *extents) {
  Costing costing = {chip, program, routine, instruction, extents};
  Unit unit = isa_table[instruction->opcode].unit;
  switch (instruction->opcode) {
    case ISA_MATMUL: return matmul_cost(&costing);
    case ISA_MAP: return map_cost(&costing);
    case ISA_REDUCE: return reduce_cost(&costing);
    case ISA_SORT:
    case ISA_SORT_FIRST: return sort_cost(&costing);
    case ISA_PERMUTE: return permute_cost(&costing);
    case ISA_SCALAR: return scalar_cost(&costing);
    case ISA_CHECK:
    case ISA_GRID_STEP:
    case ISA_SEMAPHORE_CLOSE:
    case ISA_FREE: return (InstructionCost){.unit = unit};
    case ISA_LOAD: {
      bool from_vector = operand_buffer(&costing, 0)->space == SPACE_VMEM;
      return (InstructionCost){.unit = unit, .cycles = from_vector ? chip->scalar_load_cycles : 1};
    }
    default: break;
  }
  return unit == UNIT_DMA ? dma_cost(&costing) : (InstructionCost){.unit = unit, .cycles = 1};
}
