#include "host/strings.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

// Far from the small integers that a program might pass for a string by mistake.
#define FIRST_HANDLE UINT32_C(0x53000000)

Error *strings_add(Strings *strings, const char *string, int32_t *out_handle) {
  TRY(ARRAY_RESERVE_ONE(&strings->live));
  char *copy = strdup(string);
  if (!copy) return error_out_of_memory();
  *out_handle = (int32_t)(FIRST_HANDLE + strings->forgotten + strings->live.count);
  strings->live.items[strings->live.count++] = copy;
  return NULL;
}

Error *strings_get(const Strings *strings, const HostValue *value, int64_t index,
                   const char **out_string) {
  if (value->shape->dtype == DTYPE_I32) {
    uint32_t handle = (uint32_t)dtype_load(DTYPE_I32, storage_data(value->storage), index);
    uint32_t position = handle - FIRST_HANDLE - strings->forgotten;
    if (position < (uint32_t)strings->live.count) {
      *out_string = strings->live.items[position];
      return NULL;
    }
  }
  return FAIL(ERR_INVALID, "expected a string made in the same host call, but got %s",
              shape_text(value->shape).text);
}

void strings_forget(Strings *strings) {
  strings->forgotten += strings->live.count;
  while (strings->live.count > 0) free(strings->live.items[--strings->live.count]);
}

void strings_free(Strings *strings) {
  strings_forget(strings);
  free((void *)strings->live.items);
}
