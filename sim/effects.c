#include "sim/effects.h"

bool is_read_too(const Issued *issued, int output) {
  const Instruction *instruction = issued->instruction;
  if (!issued->decoded->operands[output].is_also_input) return false;
  for (int i = instruction->output_count; i < operand_count(instruction); i++) {
    const SlotAccess *input = &issued->operands[i];
    if (input->info && access_same_slot(input, &issued->operands[output])) return true;
  }
  return false;
}

bool replaces_slot(const Operand *operand, const SlotAccess *access) {
  return (operand->flags & OPERAND_FRESH) ||
         (access->region.count == access->info->elements && region_is_contiguous(&access->region));
}

WriteMode write_mode_of(const Issued *issued, int output) {
  if (issued->instruction->opcode == ISA_DMA_SCATTER) return WRITE_ANYWHERE;
  if (issued->accumulates || is_read_too(issued, output)) return WRITE_UPDATE;
  bool fresh = replaces_slot(&issued->instruction->operands[output], &issued->operands[output]);
  return fresh ? WRITE_FRESH : WRITE_REGION;
}

bool is_written_too(const Issued *issued, const SlotAccess *input) {
  for (int i = 0; i < issued->instruction->output_count; i++) {
    if (access_same_slot(&issued->operands[i], input)) return true;
  }
  return false;
}
