// sim/effects.h: what an issued instruction does to the slots that it writes.
#pragma once
#include "sim/decode.h"

typedef enum {
  WRITE_FRESH,     // The region is overwritten, and the rest is dead.
  WRITE_REGION,    // The region is overwritten.
  WRITE_UPDATE,    // The region is read too.
  WRITE_ANYWHERE,  // Any element of the slot may be read and written.
} WriteMode;

static inline bool writes_elements(const Issued *issued) {
  return isa_table[issued->instruction->opcode].operands == OPERANDS_STRIDED &&
         issued->operands[0].region.count;
}

static inline bool is_plain_copy(Opcode opcode) {
  return is_local_copy(opcode) || opcode == ISA_DMA_REMOTE || opcode == ISA_DMA_PEER;
}

// Whether an input lies in the output's slot, and whether an output lies in the input's.
bool is_read_too(const Issued *issued, int output);
bool is_written_too(const Issued *issued, const SlotAccess *input);

// Whether writing the operand leaves nothing of what its slot held.
bool replaces_slot(const Operand *operand, const SlotAccess *access);

WriteMode write_mode_of(const Issued *issued, int output);
