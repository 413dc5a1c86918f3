#include "runtime/trace_program.h"

_Static_assert((int)TRACE_COLLECTIVE_SEQUENCER == SEQUENCER_COLLECTIVE,
               "traces number sequencers alike");

typedef struct {
  Arena *arena;
  TraceWriter *writer;
  const Program *program;
  int id;
} Description;

// Follows the device's code to find where each site ends, and whose result it reads most of.
static void follow_code(Arena *arena, const Routine *routine, TraceSite *sites, int site_count) {
  int *writers = ARENA_ARRAY(arena, int, routine->buffers.count);
  int64_t *largest_input = ARENA_ARRAY(arena, int64_t, site_count);
  for (int i = 0; i < routine->buffers.count; i++) writers[i] = TRACE_NONE;
  for (int position = 0; position < routine->code.count; position++) {
    const Instruction *instruction = &routine->code.items[position];
    int site = instruction->site, count = instruction->output_count + instruction->input_count;
    if (!count || instruction->opcode == ISA_FREE) continue;
    sites[site].position = position;
    for (int i = count - 1; i >= 0; i--) {
      int buffer = instruction->operands[i].buffer;
      if (buffer == BUFFER_INDEX) continue;
      int64_t bytes = shape_bytes(&routine->buffers.items[buffer].shape);
      if (i < instruction->output_count) {
        writers[buffer] = site;
      } else if (writers[buffer] != site &&
                 bytes + (writers[buffer] != TRACE_NONE) > largest_input[site]) {
        largest_input[site] = bytes;
        sites[site].producer = writers[buffer];
      }
    }
  }
}

static const TraceSite *describe_sites(Arena *arena, const Program *program) {
  TraceSite *sites = ARENA_ARRAY(arena, TraceSite, program->sites.count);
  for (int i = 0; i < program->sites.count; i++) {
    const Site *site = &program->sites.items[i];
    sites[i] = (TraceSite){site->name, site->category, site->detail, site->file, site->scope,
                           site->line, site->column,   TRACE_NONE,   TRACE_NONE};
  }
  follow_code(arena, &program->routines.items[0], sites, program->sites.count);
  return sites;
}

static const char *shape_string(Arena *arena, const Shape *shape) {
  return arena_printf(arena, "%s", shape_text(shape).text);
}

static Error *describe(void *context) {
  const Description *description = context;
  Arena *arena = description->arena;
  const Program *program = description->program;
  const Routine *routine = &program->routines.items[0];
  const char **arguments = ARENA_ARRAY(arena, const char *, routine->parameters.count);
  for (int i = 0; i < routine->parameters.count; i++)
    arguments[i] = shape_string(arena, &routine->parameters.items[i].global_shape);
  VEC(TraceBuffer) buffers = {0};
  for (int i = 0; i < routine->buffers.count; i++) {
    const Buffer *buffer = &routine->buffers.items[i];
    if (buffer->space != SPACE_HBM) continue;
    VEC_PUSH(arena, &buffers,
             (TraceBuffer){shape_string(arena, &buffer->shape),
                           buffer->slots * shape_bytes(&buffer->shape), buffer_padded_bytes(buffer),
                           buffer->site, buffer->first_use, buffer->last_use});
  }
  trace_write_program(
      description->writer,
      &(TraceProgram){description->id, program->name, routine->parameters.count, arguments,
                      program->sites.count, describe_sites(arena, program), buffers.count,
                      buffers.items});
  return NULL;
}

void trace_program_define(TraceWriter *writer, const Program *program, int id) {
  if (!trace_needs_program(writer, id)) return;
  Description description = {arena_create(), writer, program, id};
  if (description.arena) error_free(arena_guard(description.arena, describe, &description));
  arena_destroy(description.arena);
}
