#include "base/arena.h"

#include <limits.h>
#include <sanitizer/asan_interface.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/computer.h"
#include "base/util.h"

enum { FIRST_BLOCK_BYTES = 8 << 10, LAST_BLOCK_BYTES = 32 << 20, ALIGNMENT = 16 };
enum { MOST_SHARED_BYTES = 512 << 10 };  // A larger allocation has a chunk to itself.
enum { LEAST_HUGE_CHUNK_BYTES = 4 << 20 };
enum { LARGE_ITEM_BYTES = 128 };  // Most lists of larger items have one or two.

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
enum { REDZONE_BYTES = 16 };
#else
enum { REDZONE_BYTES = 0 };
#endif

typedef struct Chunk {
  struct Chunk *next;
  bool is_single;  // It holds one allocation.
  _Alignas(ALIGNMENT) char data[];
} Chunk;

struct Arena {
  Chunk *chunks;
  char *free;
  size_t free_bytes;
  size_t block_bytes;
  jmp_buf *guard;
  Error *thrown;
};

Arena *arena_create(void) {
  Arena *arena = calloc(1, sizeof *arena);
  if (arena) arena->block_bytes = FIRST_BLOCK_BYTES;
  return arena;
}

void arena_destroy(Arena *arena) {
  if (!arena) return;
  for (Chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
    next = chunk->next;
    free(chunk);
  }
  free(arena);
}

Error *arena_guard(Arena *arena, Error *(*body)(void *context), void *context) {
  jmp_buf guard;
  jmp_buf *outer = arena->guard;
  arena->guard = &guard;
  if (setjmp(guard) == 0) arena->thrown = body(context);
  arena->guard = outer;
  return arena->thrown;
}

void arena_unwind(Arena *arena, Error *error) {
  ASSERT(arena->guard && error);
  arena->thrown = error;
  longjmp(*arena->guard, 1);
}

// Page faults would be a third of the time that compiling a large program takes.
static void ask_for_huge_pages(Chunk *chunk, size_t bytes) {
  if (bytes >= LEAST_HUGE_CHUNK_BYTES) computer_prefer_huge_pages(chunk, sizeof *chunk + bytes);
}

static char *add_chunk(Arena *arena, size_t bytes) {
  Chunk *chunk = calloc(1, sizeof(Chunk) + bytes);
  if (!chunk) arena_unwind(arena, error_out_of_memory());
  ask_for_huge_pages(chunk, bytes);
  chunk->next = arena->chunks;
  arena->chunks = chunk;
  // Chunks start poisoned, or ASan would miss overruns into a neighbour.
  ASAN_POISON_MEMORY_REGION(chunk->data, bytes);
  return chunk->data;
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2) {
    arena_unwind(arena, error_out_of_memory());
  }
  size_t step = (size_t)round_up((int64_t)MAX(bytes, 1), ALIGNMENT) + REDZONE_BYTES;
  char *start;
  if (step > MIN(arena->block_bytes / 2, (size_t)MOST_SHARED_BYTES)) {
    start = add_chunk(arena, step);
    arena->chunks->is_single = true;
  } else {
    if (step > arena->free_bytes) {
      arena->free = add_chunk(arena, arena->block_bytes);
      arena->free_bytes = arena->block_bytes;
      arena->block_bytes = MIN(2 * arena->block_bytes, (size_t)LAST_BLOCK_BYTES);
    }
    start = arena->free;
    arena->free += step;
    arena->free_bytes -= step;
  }
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
  return start;
}

void *arena_copy(Arena *arena, const void *items, size_t count, size_t size) {
  void *copy = arena_alloc(arena, count, size);
  if (count && size) memcpy(copy, items, count * size);
  return copy;
}

char *arena_strndup(Arena *arena, const char *text, size_t length) {
  char *copy = arena_alloc(arena, length + 1, 1);
  if (length) memcpy(copy, text, length);
  return copy;
}

char *arena_printf(Arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *text = arena_alloc(arena, size, 1);
  va_start(arguments, format);
  vsnprintf(text, size, format, arguments);
  va_end(arguments);
  return text;
}

void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity) return items;
  if (count > INT_MAX / 2) arena_unwind(arena, error_out_of_memory());
  *capacity = MAX(size > LARGE_ITEM_BYTES ? 2 : 4, 2 * count);
  void *grown = arena_alloc(arena, (size_t)*capacity, size);
  if (count) memcpy(grown, items, (size_t)count * size);
  return grown;
}

void *arena_regrow(Arena *arena, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity) return items;
  Chunk **link = &arena->chunks;
  while (*link && ((*link)->data != items || !(*link)->is_single)) link = &(*link)->next;
  if (!*link || count > INT_MAX / 2) return arena_grow(arena, items, count, capacity, size);
  size_t bytes = 2 * (size_t)count * size;
  Chunk *chunk = realloc(*link, sizeof(Chunk) + bytes);
  if (!chunk) arena_unwind(arena, error_out_of_memory());
  ask_for_huge_pages(chunk, bytes);
  *link = chunk;
  *capacity = 2 * count;
  return chunk->data;
}
