// sim/kernels/jit/steps.h: appends steps to vector code. Each function returns its step's number.
#pragma once
#include <string.h>

#include "base/util.h"
#include "sim/kernels/jit/vector_code.h"

#define SIGN 0x80000000U
#define EXPONENT 0x7f800000U
#define QUIET_NAN 0x7fc00000U

static inline int add_step(VectorCode *code, VectorStep step) {
  for (int k = 0; k < 3; k++) {
    if (step.operands[k] >= 0)
      step.frequency = MAX(step.frequency, code->steps[step.operands[k]].frequency);
  }
  code->steps[code->step_count] = step;
  return code->step_count++;
}

static inline int source(VectorCode *code, VectorStepKind kind, uint32_t immediate,
                         StepFrequency frequency) {
  for (int i = 0; i < code->step_count; i++) {
    if (code->steps[i].kind == kind && code->steps[i].immediate == immediate) return i;
  }
  return add_step(code, (VectorStep){kind, 0, {-1, -1, -1}, immediate, .frequency = frequency});
}

static inline int bits(VectorCode *code, uint32_t value) {
  return source(code, STEP_CONSTANT, value, ONCE);
}

static inline int real(VectorCode *code, float value) {
  uint32_t pattern;
  memcpy(&pattern, &value, sizeof pattern);
  return bits(code, pattern);
}

static inline int unary(VectorCode *code, VectorOpcode opcode, int a) {
  return add_step(code, (VectorStep){STEP_UNARY, opcode, .operands = {a, -1, -1}});
}

static inline int binary(VectorCode *code, VectorOpcode opcode, int a, int b) {
  return add_step(code, (VectorStep){STEP_BINARY, opcode, .operands = {a, b, -1}});
}

static inline int with_bits(VectorCode *code, VectorOpcode opcode, int a, uint32_t value) {
  return binary(code, opcode, a, bits(code, value));
}

static inline int compare(VectorCode *code, FloatPredicate predicate, int a, int b) {
  return add_step(code, (VectorStep){STEP_WITH_BYTE, VCMPPS, {a, b, -1}, .immediate = predicate});
}

static inline int shift(VectorCode *code, ShiftKind kind, int a, uint32_t count) {
  return add_step(code,
                  (VectorStep){STEP_SHIFT, VPSHIFTD, {a, -1, -1}, .immediate = kind << 8 | count});
}

static inline int choose(VectorCode *code, int mask, int yes, int no) {
  return add_step(code, (VectorStep){STEP_CHOOSE, VBLENDVPS, .operands = {mask, yes, no}});
}

static inline int fused(VectorCode *code, int a, int b, int c) {
  return add_step(code, (VectorStep){STEP_FMA, VFMADD213PS, .operands = {a, b, c}});
}

// Spells a rounding, or a function made from exponentials or logarithms. Returns -1 for any other.
int translate_function(VectorCode *code, LaneCode function, int x);
