// Tells the forms of a program apart, and runs the reader's stages.
#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "compiler/compile.h"
#include "compiler/pipeline.h"
#include "compiler/read/reader.h"

typedef struct {
  Module *module;
  Text text;
} TextJob;

static Error *parse_normalized(void *context) {
  TextJob *job = context;
  read_text(job->module, text_string(&job->text), job->text.size);
  return NULL;
}

static Error *read_saved_text(Module *module, const void *source, size_t size) {
  TextJob job = {module, {0}};
  text_append(&job.text, source, size);
  Error *error = text_status(&job.text);
  if (!error) error = error_prefix(file_normalize_text(&job.text), "%s", module->path);
  const char *other = error ? NULL : describe_near_miss(text_string(&job.text), job.text.size);
  if (other) error = FAIL(ERR_INVALID, "%s: %s", module->path, other);
  if (!error) error = arena_guard(module->arena, parse_normalized, &job);
  text_free(&job.text);
  return error;
}

Module *read_module(Arena *arena, const char *path, const void *source, size_t size) {
  Module *module = ir_module_create(arena);
  path = module->path = arena_strndup(arena, path, strlen(path));
  if (size > MAX_PROGRAM_BYTES) {
    arena_unwind(arena, FAIL(ERR_EXHAUSTED, "%s: the program is over the limit of %" PRId64 " GiB",
                             path, MAX_PROGRAM_BYTES >> 30));
  }
  if (size >= strlen(BYTECODE_MAGIC) && !memcmp(source, BYTECODE_MAGIC, strlen(BYTECODE_MAGIC))) {
    read_bytecode(module, source, size);
  } else {
    Error *error = read_saved_text(module, source, size);
    if (error) arena_unwind(arena, error);
  }
  flatten_tuples(module);
  return module;
}
