#include "base/codec.h"

#include <limits.h>
#include <string.h>

void codec_fail(Codec *codec) {
  codec->failed = true;
  codec->at = codec->end;
}

void codec_int64(Codec *codec, int64_t *value) {
  if (!codec->out) {
    *value = codec_next(codec);
  } else if (text_reserve(codec->out, VARINT_MAX_BYTES)) {
    text_end_at(codec->out, varint_put(text_end(codec->out), *value));
  }
}

static void code_within(Codec *codec, int *value, int64_t low, int64_t high) {
  int64_t wide = codec->out ? *value : 0;
  codec_int64(codec, &wide);
  if (codec->out) return;
  if (wide < low || wide > high) codec_fail(codec);
  *value = codec->failed ? 0 : (int)wide;
}

void codec_int(Codec *codec, int *value) { code_within(codec, value, INT_MIN, INT_MAX); }
void codec_index(Codec *codec, int *value, int limit) { code_within(codec, value, 0, limit - 1); }

void codec_bool(Codec *codec, bool *value) {
  int number = codec->out && *value;
  codec_index(codec, &number, 2);
  if (!codec->out) *value = number;
}

void codec_double(Codec *codec, double *value) {
  int64_t bits = 0;
  if (codec->out) memcpy(&bits, value, sizeof bits);
  codec_int64(codec, &bits);
  if (!codec->out) memcpy(value, &bits, sizeof bits);
}

void codec_string(Codec *codec, const char **string) {
  int64_t length = codec->out && *string ? (int64_t)strlen(*string) : 0;
  codec_int64(codec, &length);
  if (codec->out) {
    text_append(codec->out, *string, (size_t)length);
    return;
  }
  if (length < 0 || length > codec->end - codec->at) codec_fail(codec);
  *string = "";
  if (codec->failed || !length) return;
  *string = arena_strndup(codec->arena, (const char *)codec->at, (size_t)length);
  codec->at += length;
}

void *codec_items(Codec *codec, void *items_place, int *count, size_t item_size) {
  void **items = items_place;
  if (codec->out) return *items;
  if (*count < 0 || *count > codec->end - codec->at) {
    codec_fail(codec);
    *count = 0;
  }
  return *items = arena_alloc(codec->arena, (size_t)*count, item_size);
}

void *codec_list(Codec *codec, void *items_place, int *count, size_t item_size) {
  codec_int(codec, count);
  return codec_items(codec, items_place, count, item_size);
}
