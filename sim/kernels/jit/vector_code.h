// sim/kernels/jit/vector_code.h: a map as AVX2 instructions on values that have no registers yet.
#pragma once
#include "sim/kernels/jit/jit.h"
#include "sim/kernels/jit/x86.h"

enum { MOST_VECTOR_STEPS = 1536 };

// What compiled code takes for granted about its operands. It has no padding, and so compares as
// bytes.
typedef struct {
  int32_t lanes;  // Taken at a time: 8, 4 or 1. A row has at least as many.
  uint32_t indices;
  int32_t strides[MOST_LOOP_OPERANDS];
} LoopLayout;

typedef enum {
  STEP_CONSTANT,  // Every lane is the immediate.
  STEP_LOAD,      // Of the operand that the immediate numbers. Narrow elements are zero-extended.
  STEP_COLUMNS,   // Each lane's column.
  STEP_UNARY,
  STEP_BINARY,
  STEP_WITH_BYTE,  // Binary, and its immediate follows it: a FloatPredicate, or a mask of lanes.
  STEP_SHIFT,      // The immediate is a ShiftKind, times 256, plus the count.
  STEP_CHOOSE,     // The second operand where the first is set, and otherwise the third.
  STEP_FMA,
} VectorStepKind;

// How often a value is computed. The last two are the bodies of the innermost loops, for one vector
// and for two.
typedef enum { ONCE, EACH_ROW, EACH_COLUMN, EACH_PAIR } StepFrequency;

typedef struct {
  VectorStepKind kind;
  VectorOpcode opcode;
  int operands[3];  // Earlier steps, or -1.
  uint32_t immediate;
  StepFrequency frequency;
  bool is_behind;  // In a pair, it belongs to the vector before the current column.
} VectorStep;

typedef struct {
  const LoopLayout *layout;
  int operand_count;
  int output_count;
  int bytes[MOST_LOOP_OPERANDS];    // Of each operand's elements.
  int outputs[MOST_LOOP_OPERANDS];  // Steps. A narrow output's lanes have no higher bits set.
  bool has_pairs;
  int paired_outputs[MOST_LOOP_OPERANDS][2];  // The second of each is behind.
  int step_count;
  VectorStep steps[MOST_VECTOR_STEPS];
} VectorCode;

// Returns false if the Micro is too long, or has an operation that is left to the interpreter.
bool vector_code_translate(const Micro *micro, const LoopLayout *layout, bool tpu_numerics,
                           VectorCode *out);

// Adds the EACH_PAIR steps, where they make the loop faster.
void vector_code_add_pairs(VectorCode *code);

// Appends a MapLoop.
void vector_code_emit(const VectorCode *vectors, X86Code *code);
