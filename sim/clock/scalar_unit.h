// sim/clock/scalar_unit.h: the arithmetic and the comparisons of the scalar unit.
#pragma once
#include "base/util.h"
#include "sim/issued.h"

// Writes the result of an instruction for which is_arithmetic holds. Returns false, and writes
// nothing, if a divisor is not positive.
static inline __attribute__((always_inline)) bool scalar_compute(Opcode opcode,
                                                                 const Scalar *arguments,
                                                                 int64_t *registers) {
  int64_t *result = &registers[arguments[0].reg];
  int64_t a = scalar_in(registers, arguments[1]), b = scalar_in(registers, arguments[2]);
  if ((opcode == ISA_DIV || opcode == ISA_REM) && b <= 0) return false;
  switch (opcode) {
    case ISA_ADD: *result = (int64_t)((uint64_t)a + (uint64_t)b); break;
    case ISA_SUB: *result = (int64_t)((uint64_t)a - (uint64_t)b); break;
    case ISA_MUL: *result = (int64_t)((uint64_t)a * (uint64_t)b); break;
    case ISA_DIV: *result = a / b; break;
    case ISA_REM: *result = a % b; break;
    case ISA_MIN: *result = MIN(a, b); break;
    case ISA_MAX: *result = MAX(a, b); break;
    case ISA_MAD:
      *result = (int64_t)((uint64_t)a * (uint64_t)b + (uint64_t)scalar_in(registers, arguments[3]));
      break;
    default: *result = a; break;
  }
  return true;
}

static inline bool branch_is_taken(Opcode opcode, const Scalar *arguments,
                                   const int64_t *registers) {
  int64_t a = scalar_in(registers, arguments[0]), b = scalar_in(registers, arguments[1]);
  if (opcode == ISA_BEQ) return a == b;
  if (opcode == ISA_BNE) return a != b;
  return opcode == ISA_BLT ? a < b : a >= b;
}

// Sets the counter of the `loop` with these arguments. Returns whether it has an iteration.
static inline bool loop_begins(const Scalar *arguments, int64_t *registers) {
  int64_t start = scalar_in(registers, arguments[1]), end = scalar_in(registers, arguments[2]);
  registers[arguments[0].reg] = start;
  return start < end;
}

// Counts an iteration of the `loop` with these arguments. Returns whether another follows.
static inline bool loop_goes_on(const Scalar *arguments, int64_t *registers) {
  int64_t *counter = &registers[arguments[0].reg];
  *counter = (int64_t)((uint64_t)*counter + 1);
  return *counter < scalar_in(registers, arguments[2]);
}
