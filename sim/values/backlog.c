#include "sim/values/backlog.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "sim/decode.h"

enum { FIRST_CAPACITY = 8 << 10 };

// A record is followed by its operands, and then by its upcoming copies.
Error *backlog_add(DeviceBacklog *backlog, const Issued *issued, int64_t number) {
  const Instruction *instruction = issued->instruction;
  size_t operand_bytes = (size_t)operand_count(instruction) * sizeof(SlotAccess);
  size_t copy_bytes =
      issued->decoded->has_forward ? (size_t)instruction->output_count * sizeof(UpcomingCopy) : 0;
  size_t bytes = sizeof(BacklogRecord) + operand_bytes + copy_bytes;
  if (backlog->bytes + bytes > backlog->capacity) {
    size_t capacity = MAX(2 * (backlog->bytes + bytes), FIRST_CAPACITY);
    char *records = realloc(backlog->records, capacity);
    if (!records) return error_out_of_memory();
    backlog->records = records;
    backlog->capacity = capacity;
  }
  BacklogRecord *record = (BacklogRecord *)(backlog->records + backlog->bytes);
  record->number = number;
  record->bytes = bytes;
  record->issued = *issued;
  memcpy(record + 1, issued->operands, operand_bytes);
  memcpy((char *)(record + 1) + operand_bytes, issued->copies, copy_bytes);
  backlog->bytes += bytes;
  return NULL;
}

// Pointers into the record are set only now, because the records may have moved.
const BacklogRecord *backlog_at(const DeviceBacklog *backlog, size_t at) {
  BacklogRecord *record = (BacklogRecord *)(backlog->records + at);
  Issued *issued = &record->issued;
  const Instruction *instruction = issued->instruction;
  int count = operand_count(instruction);
  issued->operands = (SlotAccess *)(record + 1);
  issued->copies = (UpcomingCopy *)(issued->operands + count);
  if (!issued->decoded->walk && isa_table[instruction->opcode].operands == OPERANDS_STRIDED) {
    for (int i = 0; i < count; i++) issued->operands[i].region.extents = issued->extents;
  }
  for (int i = 0; issued->decoded->has_forward && i < instruction->output_count; i++) {
    UpcomingCopy *copy = &issued->copies[i];
    copy->to.region.extents = copy->from.region.extents = copy->extents;
  }
  return record;
}
