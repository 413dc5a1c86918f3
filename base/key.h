// base/key.h: a key for a Table, made of words. Zeroed is empty.
#pragma once
#include "base/table.h"
#include "base/util.h"

typedef VEC(int64_t) WordKey;

static inline void key_add_words(Arena *arena, WordKey *key, const int64_t *words, int count) {
  for (int i = 0; i < count; i++) VEC_PUSH(arena, key, words[i]);
}

#define KEY_ADD(arena, key, ...) \
  key_add_words(arena, key, (int64_t[]){__VA_ARGS__}, (int)COUNT_OF(((int64_t[]){__VA_ARGS__})))

// As table_slot.
static inline void **key_slot(Arena *arena, Table *table, const WordKey *key) {
  return table_slot(arena, table, key->items, (size_t)key->count * sizeof *key->items);
}
