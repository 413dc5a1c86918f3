// base/arena.h: memory with one lifetime, and growable arrays on it.
// Not thread-safe. Allocation never returns NULL: it unwinds to the enclosing arena_guard, so code
// under a guard must hold nothing but arena memory when it allocates.
#pragma once
#include <stddef.h>

#include "base/error.h"

typedef struct Arena Arena;

// Returns NULL without memory.
Arena *arena_create(void);
void arena_destroy(Arena *arena);

// Runs `body`, and returns its error or the one it unwound with. Guards nest.
// Every allocation must be made under a guard.
MUST_CHECK Error *arena_guard(Arena *arena, Error *(*body)(void *context), void *context);

// Leaves the innermost guard, which returns `error`.
_Noreturn void arena_unwind(Arena *arena, Error *error);

// Allocations are zeroed, aligned to 16 bytes, and valid until arena_destroy.
__attribute__((returns_nonnull)) void *arena_alloc(Arena *arena, size_t count, size_t size);
__attribute__((returns_nonnull)) void *arena_copy(Arena *arena, const void *items, size_t count,
                                                  size_t size);
char *arena_strndup(Arena *arena, const char *text, size_t length);
char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

#define ARENA_NEW(arena, type) ((type *)arena_alloc(arena, 1, sizeof(type)))
#define ARENA_ARRAY(arena, type, count) ((type *)arena_alloc(arena, (size_t)(count), sizeof(type)))
#define ARENA_COPY(arena, type, items, count) \
  ((type *)arena_copy(arena, items, (size_t)(count), sizeof(type)))

// A growable array; zeroed is empty. Growing moves the items.
#define VEC(type) \
  struct {        \
    type *items;  \
    int count;    \
    int capacity; \
  }

// The item must not itself push to `vec`.
#define VEC_PUSH(arena, vec, ...)                                                              \
  ((vec)->items =                                                                              \
       arena_grow(arena, (vec)->items, (vec)->count, &(vec)->capacity, sizeof(*(vec)->items)), \
   (vec)->items[(vec)->count] = (__VA_ARGS__), (void)(vec)->count++)

// The same for an array that nothing points into, and whose new room need not be clear.
#define VEC_APPEND(arena, vec, ...)                                                              \
  ((vec)->items =                                                                                \
       arena_regrow(arena, (vec)->items, (vec)->count, &(vec)->capacity, sizeof(*(vec)->items)), \
   (vec)->items[(vec)->count] = (__VA_ARGS__), (void)(vec)->count++)

// Returns `items`, or a larger copy, with room for one more.
__attribute__((returns_nonnull)) void *arena_grow(Arena *arena, void *items, int count,
                                                  int *capacity, size_t size);

// The same for an array that nothing points into. A large one moves without being copied, and its
// new room is not cleared.
__attribute__((returns_nonnull)) void *arena_regrow(Arena *arena, void *items, int count,
                                                    int *capacity, size_t size);
