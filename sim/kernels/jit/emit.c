// Writes a map's loops over rows and columns as machine code.
//
// RDI has the operands, RSI the last column at which a whole vector starts, RDX the rows that are
// left and RCX the column. A ragged row ends with a vector that overlaps the one before. That one
// is computed first and stored last, so that an output may replace an input.
#include "base/util.h"
#include "sim/kernels/jit/homes.h"

// For the operands' starts. The rest stay in memory. From RBX on, the caller's values must be
// saved.
static const Gpr kStartRegisters[] = {R8, R9, R10, R11, RBX, R12, R13, R14, R15};
enum { FIRST_SAVED = 4 };

typedef struct {
  const VectorCode *vectors;
  X86Code *code;
  int lanes;
  bool is_wide;
  int start_register_count;
  X86Operand starts[MOST_LOOP_OPERANDS];
  VectorHomes homes;
} LoopEmitter;

static X86Operand start_in_memory(int operand) {
  return x86_memory(RDI, operand * (int)sizeof(LoopOperand));
}

static void vector(const LoopEmitter *e, VectorOpcode opcode, int reg, int second,
                   X86Operand operand) {
  x86_vector(e->code, opcode, e->is_wide, reg, second, operand);
}

static void half_vector(const LoopEmitter *e, VectorOpcode opcode, int reg, int second,
                        X86Operand operand) {
  x86_vector(e->code, opcode, false, reg, second, operand);
}

static void add_byte(const LoopEmitter *e, int value) {
  x86_immediate(e->code, (uint64_t)value, 1);
}

// Returns a register that has the value, which is `scratch` if its home is memory.
static int in_register(const LoopEmitter *e, X86Operand home, int scratch) {
  if (!home.is_memory) return home.base;
  vector(e, VMOVUPS, scratch, 0, home);
  return scratch;
}

static void broadcast_gpr(const LoopEmitter *e, int reg, Gpr gpr) {
  half_vector(e, VMOVD, reg, 0, x86_register(gpr));
  if (e->lanes > 1) vector(e, VPBROADCASTD, reg, 0, x86_register(reg));
}

// The operand's element in the current column. It may use RAX.
static X86Operand element_address(const LoopEmitter *e, int operand) {
  int32_t stride = e->vectors->layout->strides[operand];
  X86Operand start = e->starts[operand];
  if (stride && stride != 1 && stride != 2 && stride != 4 && stride != 8) {
    x86_integer(e->code, X86_IMUL, RAX, x86_register(RCX));
    x86_immediate(e->code, (uint64_t)stride, 4);
    x86_integer(e->code, X86_ADD, RAX, start);
    return x86_memory(RAX, 0);
  }
  if (start.is_memory) x86_integer(e->code, X86_MOV, RAX, start);
  return (X86Operand){true, start.is_memory ? RAX : start.base, stride ? RCX : 0, stride, 0};
}

static X86Operand displaced(X86Operand address, int32_t bytes) {
  address.displacement += bytes;
  return address;
}

// These two move up to four lanes, an element at a time.
static void load_lanes(const LoopEmitter *e, int reg, X86Operand address, int32_t stride, int bytes,
                       int count) {
  if (bytes == 4) {
    half_vector(e, VMOVD, reg, 0, address);
  } else {
    half_vector(e, VPXOR, reg, reg, x86_register(reg));
  }
  for (int lane = bytes == 4; lane < count; lane++) {
    VectorOpcode opcode = bytes == 4 ? VPINSRD : bytes == 2 ? VPINSRW : VPINSRB;
    half_vector(e, opcode, reg, reg, displaced(address, lane * stride));
    add_byte(e, lane * 4 / bytes);
  }
}

static void store_lanes(const LoopEmitter *e, int reg, X86Operand address, int32_t stride,
                        int bytes) {
  if (bytes == 4) half_vector(e, VMOVD_STORE, reg, 0, address);
  for (int lane = bytes == 4; lane < MIN(e->lanes, 4); lane++) {
    VectorOpcode opcode = bytes == 4 ? VPEXTRD : bytes == 2 ? VPEXTRW : VPEXTRB;
    half_vector(e, opcode, reg, 0, displaced(address, lane * stride));
    add_byte(e, lane * 4 / bytes);
  }
}

// Every other word, as of one part of complex numbers. The second load starts an element early, so
// that it ends with the last one.
static void load_alternate(const LoopEmitter *e, int reg, X86Operand address) {
  vector(e, VMOVUPS, reg, 0, address);
  vector(e, VSHUFPS, reg, reg, displaced(address, 4 * e->lanes - 4));
  add_byte(e, 0xd8);
  if (!e->is_wide) return;
  vector(e, VPERMQ, reg, 0, x86_register(reg));
  add_byte(e, 0xd8);
}

static X86Operand vector_address(const LoopEmitter *e, int operand, bool is_behind) {
  int32_t stride = e->vectors->layout->strides[operand];
  return displaced(element_address(e, operand), is_behind ? -e->lanes * stride : 0);
}

static void load_operand(const LoopEmitter *e, int reg, int operand, bool is_behind) {
  if (e->vectors->layout->indices >> operand & 1) {
    vector(e, VPBROADCASTD, reg, 0, start_in_memory(operand));
    return;
  }
  int32_t stride = e->vectors->layout->strides[operand];
  int bytes = e->vectors->bytes[operand];
  X86Operand address = vector_address(e, operand, is_behind);
  if (!stride && bytes == 4) {
    vector(e, VPBROADCASTD, reg, 0, address);
  } else if (!stride || e->lanes == 1) {
    load_lanes(e, reg, address, 0, bytes, 1);
    if (e->lanes > 1) vector(e, VPBROADCASTD, reg, 0, x86_register(reg));
  } else if (stride == bytes) {
    vector(e, bytes == 4 ? VMOVUPS : bytes == 2 ? VPMOVZXWD : VPMOVZXBD, reg, 0, address);
  } else if (stride == 8 && bytes == 4) {
    load_alternate(e, reg, address);
  } else {
    load_lanes(e, reg, address, stride, bytes, 4);
    if (!e->is_wide) return;
    load_lanes(e, OTHER_SCRATCH_REGISTER, displaced(address, 4 * stride), stride, bytes, 4);
    vector(e, VINSERTI128, reg, reg, x86_register(OTHER_SCRATCH_REGISTER));
    add_byte(e, 1);
  }
}

static void store_operand(const LoopEmitter *e, int operand, X86Operand home, bool is_behind) {
  int32_t stride = e->vectors->layout->strides[operand];
  int bytes = e->vectors->bytes[operand], reg = in_register(e, home, SCRATCH_REGISTER);
  X86Operand address = vector_address(e, operand, is_behind);
  X86Operand upper = x86_register(OTHER_SCRATCH_REGISTER);
  bool is_dense = stride == bytes && e->lanes > 1;
  if (is_dense && bytes == 4) {
    vector(e, VMOVUPS_STORE, reg, 0, address);
    return;
  }
  if (e->is_wide) {
    vector(e, VEXTRACTI128, reg, 0, upper);
    add_byte(e, 1);
  }
  if (!is_dense) {
    store_lanes(e, reg, address, stride, bytes);
    if (e->is_wide) store_lanes(e, upper.base, displaced(address, 4 * stride), stride, bytes);
    return;
  }
  half_vector(e, VPACKUSDW, upper.base, reg, e->is_wide ? upper : x86_register(reg));
  if (bytes == 1) half_vector(e, VPACKUSWB, upper.base, upper.base, upper);
  int stored = bytes * e->lanes;
  VectorOpcode opcode = stored == 16 ? VMOVUPS_STORE : stored == 8 ? VMOVQ_STORE : VMOVD_STORE;
  half_vector(e, opcode, upper.base, 0, address);
}

static bool is_in(X86Operand home, int reg) { return !home.is_memory && home.base == reg; }

// The instruction overwrites one of its operands, and `reg` may be that of any.
static void emit_fused(const LoopEmitter *e, const X86Operand *in, int reg) {
  bool swaps = is_in(in[1], reg) || (!is_in(in[0], reg) && in[1].is_memory);
  X86Operand first = in[swaps], second = in[!swaps];
  if (is_in(in[2], reg) && !is_in(first, reg)) {
    vector(e, VFMADD231PS, reg, in_register(e, second, OTHER_SCRATCH_REGISTER), first);
    return;
  }
  if (!is_in(first, reg)) vector(e, VMOVUPS, reg, 0, first);
  vector(e, VFMADD213PS, reg, in_register(e, second, OTHER_SCRATCH_REGISTER), in[2]);
}

static void emit_arithmetic(const LoopEmitter *e, const VectorStep *step, int reg) {
  X86Operand in[3] = {0};
  for (int k = 0; k < 3 && step->operands[k] >= 0; k++) in[k] = e->homes.steps[step->operands[k]];
  if (step->kind == STEP_UNARY) {
    vector(e, step->opcode, reg, 0, in[0]);
  } else if (step->kind == STEP_SHIFT) {
    int from = in_register(e, in[0], SCRATCH_REGISTER);
    vector(e, step->opcode, (int)(step->immediate >> 8), reg, x86_register(from));
    add_byte(e, (int)(step->immediate & 0xff));
  } else if (step->kind == STEP_CHOOSE) {
    int mask = in_register(e, in[0], OTHER_SCRATCH_REGISTER);
    vector(e, step->opcode, reg, in_register(e, in[2], SCRATCH_REGISTER), in[1]);
    add_byte(e, mask << 4);
  } else if (step->kind == STEP_FMA) {
    emit_fused(e, in, reg);
  } else {
    vector(e, step->opcode, reg, in_register(e, in[0], SCRATCH_REGISTER), in[1]);
    if (step->kind == STEP_WITH_BYTE) add_byte(e, (int)step->immediate);
  }
}

static void emit_steps(const LoopEmitter *e, StepFrequency frequency) {
  for (int i = 0; i < e->vectors->step_count; i++) {
    const VectorStep *step = &e->vectors->steps[i];
    if (step->frequency != frequency || step->kind == STEP_COLUMNS) continue;
    X86Operand home = e->homes.steps[i];
    int reg = home.is_memory ? SCRATCH_REGISTER : home.base;
    if (step->kind == STEP_CONSTANT) {
      x86_set(e->code, RAX, step->immediate);
      broadcast_gpr(e, reg, RAX);
    } else if (step->kind == STEP_LOAD) {
      load_operand(e, reg, (int)step->immediate, step->is_behind);
    } else {
      emit_arithmetic(e, step, reg);
    }
    if (home.is_memory) vector(e, VMOVUPS_STORE, reg, 0, home);
  }
}

// Computes the lanes from the current column on.
static void emit_body(const LoopEmitter *e, StepFrequency loop) {
  if (e->homes.has_columns) {
    broadcast_gpr(e, COLUMNS_REGISTER, RCX);
    vector(e, VPADDD, COLUMNS_REGISTER, COLUMNS_REGISTER, e->homes.lane_numbers);
  }
  emit_steps(e, loop);
}

// Starts the code for the last vector of a ragged row. Returns the jump that skips it.
static int begin_ragged_end(const LoopEmitter *e) {
  x86_test(e->code, RSI, e->lanes - 1);
  int jump = x86_jump(e->code, IF_ZERO, 0);
  x86_integer(e->code, X86_MOV, RCX, x86_register(RSI));
  return jump;
}

// Moves the column, and starts a jump that depends on whether a whole vector starts there.
static int advance(const LoopEmitter *e, int columns, X86Condition condition, int target) {
  x86_with_constant(e->code, X86_ADD_CONSTANT, RCX, columns);
  x86_integer(e->code, X86_CMP, RCX, x86_register(RSI));
  return x86_jump(e->code, condition, target);
}

// Takes two vectors at a time while there are two. Returns the jump for when none is then left.
static int emit_pairs(const LoopEmitter *e) {
  int skip = advance(e, e->lanes, IF_GREATER, 0), top = e->code->count;
  emit_body(e, EACH_PAIR);
  for (int i = 0; i < e->vectors->output_count; i++) {
    for (int behind = 1; behind >= 0; behind--)
      store_operand(e, i, e->homes.steps[e->vectors->paired_outputs[i][behind]], behind);
  }
  advance(e, 2 * e->lanes, IF_NOT_GREATER, top);
  x86_land(e->code, skip);
  return advance(e, -e->lanes, IF_GREATER, 0);
}

static void emit_row(const LoopEmitter *e) {
  const VectorCode *vectors = e->vectors;
  emit_steps(e, EACH_ROW);
  if (e->lanes > 1) {
    int skip = begin_ragged_end(e);
    emit_body(e, EACH_COLUMN);
    for (int i = 0; i < vectors->output_count; i++) {
      int reg = in_register(e, e->homes.steps[vectors->outputs[i]], SCRATCH_REGISTER);
      vector(e, VMOVUPS_STORE, reg, 0, e->homes.held_outputs[i]);
    }
    x86_land(e->code, skip);
  }
  x86_integer(e->code, X86_XOR, RCX, x86_register(RCX));
  int done = vectors->has_pairs ? emit_pairs(e) : 0, top = e->code->count;
  emit_body(e, EACH_COLUMN);
  for (int i = 0; i < vectors->output_count; i++)
    store_operand(e, i, e->homes.steps[vectors->outputs[i]], false);
  advance(e, e->lanes, IF_NOT_GREATER, top);
  if (vectors->has_pairs) x86_land(e->code, done);
  if (e->lanes > 1) {
    int skip = begin_ragged_end(e);
    for (int i = 0; i < vectors->output_count; i++)
      store_operand(e, i, e->homes.held_outputs[i], false);
    x86_land(e->code, skip);
  }
}

static void emit_next_row(const LoopEmitter *e) {
  for (int i = 0; i < e->vectors->operand_count; i++) {
    X86Operand step = displaced(start_in_memory(i), offsetof(LoopOperand, row_step));
    if (e->starts[i].is_memory) {
      x86_integer(e->code, X86_MOV, RAX, step);
      x86_integer(e->code, X86_ADD_TO, RAX, e->starts[i]);
    } else {
      x86_integer(e->code, X86_ADD, e->starts[i].base, step);
    }
  }
}

// The operands that move along a row get registers first.
static void emit_starts(LoopEmitter *e) {
  const LoopLayout *layout = e->vectors->layout;
  for (int i = 0; i < e->vectors->operand_count; i++) e->starts[i] = start_in_memory(i);
  for (int moves = 1; moves >= 0; moves--) {
    for (int i = 0; i < e->vectors->operand_count; i++) {
      if ((layout->strides[i] != 0) != moves || layout->indices >> i & 1 ||
          e->start_register_count == COUNT_OF(kStartRegisters))
        continue;
      Gpr reg = kStartRegisters[e->start_register_count++];
      if (e->start_register_count > FIRST_SAVED) x86_push(e->code, reg);
      x86_integer(e->code, X86_MOV, reg, e->starts[i]);
      e->starts[i] = x86_register(reg);
    }
  }
}

static void emit_entry(LoopEmitter *e) {
  emit_starts(e);
  if (e->homes.frame_bytes) {
    x86_push(e->code, RBP);
    x86_integer(e->code, X86_MOV, RBP, x86_register(RSP));
    x86_with_constant(e->code, X86_SUB_CONSTANT, RSP, e->homes.frame_bytes);
    x86_with_constant(e->code, X86_AND_CONSTANT, RSP, -4 * LOOP_LANES);
  }
  x86_with_constant(e->code, X86_SUB_CONSTANT, RSI, e->lanes);
  if (e->homes.has_columns) {
    x86_set(e->code, RAX, 0x0706050403020100);
    half_vector(e, VMOVQ, SCRATCH_REGISTER, 0, x86_register(RAX));
    vector(e, VPMOVZXBD, SCRATCH_REGISTER, 0, x86_register(SCRATCH_REGISTER));
    vector(e, VMOVUPS_STORE, SCRATCH_REGISTER, 0, e->homes.lane_numbers);
  }
  emit_steps(e, ONCE);
}

static void emit_exit(const LoopEmitter *e) {
  if (e->homes.frame_bytes) {
    x86_integer(e->code, X86_MOV, RSP, x86_register(RBP));
    x86_pop(e->code, RBP);
  }
  for (int i = e->start_register_count - 1; i >= FIRST_SAVED; i--)
    x86_pop(e->code, kStartRegisters[i]);
  if (e->is_wide) x86_zero_upper_halves(e->code);
  x86_return(e->code);
}

void vector_code_emit(const VectorCode *vectors, X86Code *code) {
  int lanes = vectors->layout->lanes;
  LoopEmitter e = {vectors, code, lanes, .is_wide = lanes == LOOP_LANES};
  homes_assign(vectors, &e.homes);
  emit_entry(&e);
  int top = code->count;
  emit_row(&e);
  x86_with_constant(code, X86_SUB_CONSTANT, RDX, 1);
  int done = x86_jump(code, IF_ZERO, 0);
  emit_next_row(&e);
  x86_jump_always(code, top);
  x86_land(code, done);
  emit_exit(&e);
}
