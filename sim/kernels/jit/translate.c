// Spells each lane operation in AVX2 instructions. lane_ops.def says what each must give.
#include <math.h>

#include "sim/kernels/jit/steps.h"

enum { MOST_MICRO_REGISTERS = 256, MOST_STEPS_PER_OP = 96 };

static int invert(VectorCode *code, int a) { return with_bits(code, VPXOR, a, UINT32_MAX); }

static int rotate(VectorCode *code, int a, uint32_t count) {
  int high = shift(code, SHIFT_LEFT, a, count);
  return binary(code, VPOR, high, shift(code, SHIFT_RIGHT, a, 32 - count));
}

// Taking it both ways round and joining the bits orders -0 below +0.
static int extreme(VectorCode *code, VectorOpcode opcode, VectorOpcode join, int a, int b) {
  int one_way = binary(code, opcode, a, b);
  int value = binary(code, join, one_way, binary(code, opcode, b, a));
  int nan = bits(code, QUIET_NAN);
  return choose(code, compare(code, FLOAT_UNORDERED, a, b), nan, value);
}

static int round_to_bf16(VectorCode *code, int a, bool as_tpu) {
  int odd = with_bits(code, VPAND, shift(code, SHIFT_RIGHT, a, 16), 1);
  int rounded = binary(code, VPADDD, with_bits(code, VPADDD, a, 0x7fff), odd);
  if (as_tpu) {
    int is_tiny = with_bits(code, VPCMPEQD, with_bits(code, VPAND, a, EXPONENT), 0);
    rounded = choose(code, is_tiny, with_bits(code, VPAND, a, SIGN), rounded);
  }
  int nan = as_tpu ? bits(code, QUIET_NAN) : with_bits(code, VPOR, a, QUIET_NAN);
  return with_bits(code, VPAND, choose(code, compare(code, FLOAT_UNORDERED, a, a), nan, rounded),
                   0xffff0000);
}

static int unsigned_to_float(VectorCode *code, int a) {
  int high = unary(code, VCVTDQ2PS, shift(code, SHIFT_RIGHT, a, 16));
  high = binary(code, VMULPS, high, real(code, 0x1p16F));
  return binary(code, VADDPS, high, unary(code, VCVTDQ2PS, with_bits(code, VPAND, a, UINT16_MAX)));
}

// The instruction gives the lowest integer for whatever is out of range.
static int saturate_to_i32(VectorCode *code, int a, bool nan_is_largest) {
  int converted = unary(code, VCVTTPS2DQ, a);
  int value = binary(code, VPXOR, converted, compare(code, FLOAT_LE, real(code, 0x1p31F), a));
  int for_nan = bits(code, nan_is_largest ? INT32_MAX : 0);
  return choose(code, compare(code, FLOAT_UNORDERED, a, a), for_nan, value);
}

// The high halves of the unsigned products. The instruction multiplies the even lanes.
static int multiply_high(VectorCode *code, int a, uint32_t factor) {
  int even = unary(code, VMOVSHDUP, with_bits(code, VPMULUDQ, a, factor));
  int odd = with_bits(code, VPMULUDQ, unary(code, VMOVSHDUP, a), factor);
  return add_step(code, (VectorStep){STEP_WITH_BYTE, VPBLENDD, {even, odd, -1}, .immediate = 0xaa});
}

// Multiplies by a rounded-up reciprocal of 33 bits (Granlund and Montgomery). `divisor` is above 1.
static int unsigned_quotient(VectorCode *code, int a, uint32_t divisor) {
  uint32_t width = 32 - (uint32_t)__builtin_clz(divisor - 1);
  uint64_t excess = (UINT64_C(1) << width) - divisor;
  int high = multiply_high(code, a, (uint32_t)((excess << 32) / divisor + 1));
  int half_rest = shift(code, SHIFT_RIGHT, binary(code, VPSUBD, a, high), 1);
  return shift(code, SHIFT_RIGHT, binary(code, VPADDD, high, half_rest), width - 1);
}

// Returns -1 unless the divisor is a constant above 1.
static int divide(VectorCode *code, LaneCode operation, int a, int b) {
  bool is_signed = operation == LANE_DIV_I32 || operation == LANE_REM_I32;
  uint32_t divisor = code->steps[b].immediate;
  if (code->steps[b].kind != STEP_CONSTANT || divisor < 2 || (is_signed && divisor > INT32_MAX))
    return -1;
  int quotient = unsigned_quotient(code, is_signed ? unary(code, VPABSD, a) : a, divisor);
  if (is_signed) quotient = binary(code, VPSIGND, quotient, a);
  if (operation == LANE_DIV_I32 || operation == LANE_DIV_U32) return quotient;
  return binary(code, VPSUBD, a, binary(code, VPMULLD, quotient, b));
}

// The operations that are one instruction, or two: outer(inner(a, b), c).
static const struct {
  VectorOpcode inner, outer;
} kPlain[LANE_COUNT] = {
    [LANE_EQ_32] = {VPCMPEQD},
    [LANE_ADD_32] = {VPADDD},
    [LANE_SUB_32] = {VPSUBD},
    [LANE_MUL_32] = {VPMULLD},
    [LANE_AND_32] = {VPAND},
    [LANE_OR_32] = {VPOR},
    [LANE_XOR_32] = {VPXOR},
    [LANE_SHL_32] = {VPSLLVD},
    [LANE_SHR_32] = {VPSRLVD},
    [LANE_SAR_32] = {VPSRAVD},
    [LANE_MAX_I32] = {VPMAXSD},
    [LANE_MAX_U32] = {VPMAXUD},
    [LANE_MIN_I32] = {VPMINSD},
    [LANE_MIN_U32] = {VPMINUD},
    [LANE_ADD_F32] = {VADDPS},
    [LANE_SUB_F32] = {VSUBPS},
    [LANE_MUL_F32] = {VMULPS},
    [LANE_DIV_F32] = {VDIVPS},
    [LANE_MUL_ADD_F32] = {VMULPS, VADDPS},
    [LANE_MUL_SUB_F32] = {VMULPS, VSUBPS},
    [LANE_MUL_MUL_F32] = {VMULPS, VMULPS},
    [LANE_ADD_ADD_F32] = {VADDPS, VADDPS},
    [LANE_ADD_MUL_F32] = {VADDPS, VMULPS},
    [LANE_SUB_MUL_F32] = {VSUBPS, VMULPS},
    [LANE_ADD_ADD_32] = {VPADDD, VPADDD},
};

// Returns the step that has the result, or -1.
static int translate_op(VectorCode *code, const LaneOp *op, const int *operands, bool as_tpu) {
  int a = operands[0], b = operands[1], c = operands[2];
  uint32_t immediate = op->immediate;
  if (kPlain[op->code].inner) {
    int inner = binary(code, kPlain[op->code].inner, a, b);
    return kPlain[op->code].outer ? binary(code, kPlain[op->code].outer, inner, c) : inner;
  }
  switch (op->code) {
    case LANE_COPY_32:
    case LANE_WIDEN_8:
    case LANE_WIDEN_16: return a;
    case LANE_WIDEN_BOOL: return with_bits(code, VPCMPGTD, a, 0);
    case LANE_WIDEN_BF16: return shift(code, SHIFT_LEFT, a, 16);
    case LANE_NARROW_8: return with_bits(code, VPAND, a, immediate);
    case LANE_NARROW_16: return with_bits(code, VPAND, a, UINT16_MAX);
    case LANE_NARROW_BF16: return shift(code, SHIFT_RIGHT, a, 16);
    case LANE_SIGN_EXTEND:
      return shift(code, SHIFT_RIGHT_SIGNED, shift(code, SHIFT_LEFT, a, immediate), immediate);
    case LANE_ROUND_BF16: return round_to_bf16(code, a, as_tpu);
    case LANE_I32_TO_F32: return unary(code, VCVTDQ2PS, a);
    case LANE_U32_TO_F32: return unsigned_to_float(code, a);
    case LANE_F32_TO_I32: return saturate_to_i32(code, a, as_tpu && immediate);
    case LANE_SELECT_32: return choose(code, a, b, c);
    case LANE_NE_32: return invert(code, binary(code, VPCMPEQD, a, b));
    case LANE_LT_I32: return binary(code, VPCMPGTD, b, a);
    case LANE_LE_I32: return invert(code, binary(code, VPCMPGTD, a, b));
    case LANE_LT_U32: return invert(code, binary(code, VPCMPEQD, binary(code, VPMAXUD, a, b), a));
    case LANE_LE_U32: return binary(code, VPCMPEQD, binary(code, VPMINUD, a, b), a);
    case LANE_DIV_I32:
    case LANE_DIV_U32:
    case LANE_REM_I32:
    case LANE_REM_U32: return divide(code, op->code, a, b);
    case LANE_NEG_32: return binary(code, VPSUBD, bits(code, 0), a);
    case LANE_NOT_32: return invert(code, a);
    case LANE_ABS_I32: return unary(code, VPABSD, a);
    case LANE_SIGN_I32: return with_bits(code, VPMINSD, with_bits(code, VPMAXSD, a, UINT32_MAX), 1);
    case LANE_SIGN_U32: return with_bits(code, VPMINUD, a, 1);
    case LANE_EQ_F32: return compare(code, FLOAT_EQ, a, b);
    case LANE_NE_F32: return compare(code, FLOAT_NE, a, b);
    case LANE_LT_F32: return compare(code, FLOAT_LT, a, b);
    case LANE_LE_F32: return compare(code, FLOAT_LE, a, b);
    case LANE_MAX_F32: return extreme(code, VMAXPS, VPAND, a, b);
    case LANE_MIN_F32: return extreme(code, VMINPS, VPOR, a, b);
    case LANE_NEG_F32: return with_bits(code, VPXOR, a, SIGN);
    case LANE_ABS_F32: return with_bits(code, VPAND, a, ~SIGN);
    case LANE_IS_FINITE_F32:
      a = with_bits(code, VPAND, a, ~SIGN);
      return compare(code, FLOAT_LT, a, real(code, INFINITY));
    case LANE_SQRT_F32: return unary(code, VSQRTPS, a);
    case LANE_RSQRT_F32: a = unary(code, VSQRTPS, a); return binary(code, VDIVPS, real(code, 1), a);
    case LANE_FMA_F32: return fused(code, a, b, c);
    case LANE_SUB_FROM_MUL_F32: return binary(code, VSUBPS, c, binary(code, VMULPS, a, b));
    case LANE_SHL_BY: return shift(code, SHIFT_LEFT, a, immediate);
    case LANE_SHR_BY: return shift(code, SHIFT_RIGHT, a, immediate);
    case LANE_ROTATE_BY: return rotate(code, a, immediate);
    case LANE_ROTATE_XOR: return binary(code, VPXOR, rotate(code, a, immediate), c);
    default: return translate_function(code, op->code, a);
  }
}

// An index is its row's start, which is loaded, plus a multiple of the column.
static int read_input(VectorCode *code, int operand) {
  int32_t stride = code->layout->strides[operand];
  bool is_index = code->layout->indices >> operand & 1;
  int loaded =
      source(code, STEP_LOAD, (uint32_t)operand, stride && !is_index ? EACH_COLUMN : EACH_ROW);
  if (!is_index || !stride) return loaded;
  int columns = source(code, STEP_COLUMNS, 0, EACH_COLUMN);
  if (stride != 1) columns = with_bits(code, VPMULLD, columns, (uint32_t)stride);
  return binary(code, VPADDD, columns, loaded);
}

// Inputs and constants become steps where they are first used, so that few are live at once.
static int read_register(VectorCode *code, const Micro *micro, int reg) {
  if (reg < micro->input_count) return read_input(code, micro->output_count + reg);
  uint32_t lane;
  memcpy(&lane, micro->constants + (size_t)(reg - micro->stored_count) * GROUP_BYTES, sizeof lane);
  return bits(code, lane);
}

bool vector_code_translate(const Micro *micro, const LoopLayout *layout, bool tpu_numerics,
                           VectorCode *out) {
  if (micro->stored_count + micro->constant_count > MOST_MICRO_REGISTERS) return false;
  int inputs = micro->input_count, outputs = micro->output_count, held[MOST_MICRO_REGISTERS];
  memset(held, -1, sizeof held);
  out->layout = layout;
  out->output_count = outputs;
  out->operand_count = outputs + inputs;
  out->step_count = 0;
  out->has_pairs = false;
  for (const LaneOp *op = micro->ops; op < micro->ops + micro->op_count; op++) {
    if (out->step_count > MOST_VECTOR_STEPS - MOST_STEPS_PER_OP) return false;
    int operands[3];
    for (int k = 0; k < 3; k++) {
      int reg = op->operands[k];
      if (held[reg] < 0) held[reg] = read_register(out, micro, reg);
      operands[k] = held[reg];
    }
    held[op->result] = translate_op(out, op, operands, tpu_numerics);
    if (held[op->result] < 0) return false;
  }
  for (int i = 0; i < outputs; i++) out->outputs[i] = held[inputs + i];
  for (int i = 0; i < outputs + inputs; i++)
    out->bytes[i] = micro->operands[i < outputs ? inputs + i : i - outputs].bytes;
  vector_code_add_pairs(out);
  return true;
}
