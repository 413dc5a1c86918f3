// isa/syntax.h: the words that the assembler and the disassembler share.
#pragma once
#include "isa/program.h"

enum { ASSEMBLY_VERSION = 1, INSTRUCTION_FLAG_COUNT = 4, OPERAND_FLAG_COUNT = 3 };

extern const char *const memory_space_names[SPACE_COUNT];

// By bit number.
extern const char *const instruction_flag_names[INSTRUCTION_FLAG_COUNT];
extern const char *const operand_flag_names[OPERAND_FLAG_COUNT];

// Whether operands written without an arrow are the instruction's outputs.
static inline bool has_only_outputs(Opcode opcode) {
  return opcode == ISA_INFEED || opcode == ISA_RECV;
}
