#include "runtime/api.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "isa/cost.h"

#define DTYPE(id, ...) _Static_assert((int)TPUSIM_##id == (int)DTYPE_##id, "types must agree");
#include "base/dtypes.def"
#undef DTYPE
_Static_assert(sizeof(TpusimShape) == sizeof(Shape) &&
                   offsetof(TpusimShape, dims) == offsetof(Shape, dims),
               "shapes must agree");

// An hour. The clock ends at 2^62 ps, after 53 days.
#define MAX_DURATION_US 3.6e9

const char *tpusim_version(void) { return TPUSIM_VERSION; }

void tpusim_free(void *memory) { free(memory); }

TpusimError *tpusim_error_create(TpusimErrorCode code, const char *message) {
  return error_create((ErrorCode)code, "%s", message ? message : "");
}

TpusimErrorCode tpusim_error_code(const TpusimError *error) { return (TpusimErrorCode)error->code; }

const char *tpusim_error_message(const TpusimError *error) { return error->message; }

void tpusim_error_free(TpusimError *error) { error_free(error); }

int64_t tpusim_shape_bytes(const TpusimShape *shape) {
  return shape && shape_is_valid(shape_from_api(shape)) ? shape_bytes(shape_from_api(shape)) : -1;
}

Error *options_read(const void *given, void *out, size_t out_size) {
  if (!given) return NULL;
  size_t size = *(const size_t *)given;
  if (size < sizeof size) return FAIL(ERR_INVALID, "options must start with their own size");
  memcpy(out, given, MIN(size, out_size));
  for (size_t i = out_size; i < size; i++) {
    if (((const char *)given)[i]) {
      return FAIL(ERR_UNIMPLEMENTED, "an option is set that tpusim " TPUSIM_VERSION " lacks");
    }
  }
  return NULL;
}

Error *shape_check(const TpusimShape *shape) {
  if (tpusim_shape_bytes(shape) >= 0) return NULL;
  return FAIL(ERR_INVALID,
              "a shape needs a known type, a rank of 0 to %d, and sizes that are not negative and "
              "multiply to at most 2^46",
              MAX_RANK);
}

static Error *copy_tensor(StoragePool *pool, const TpusimTensor *tensor, ItemTensor *out) {
  TRY(shape_check(&tensor->shape));
  out->shape = *shape_from_api(&tensor->shape);
  int64_t bytes = shape_bytes(&out->shape);
  return tensor->data ? storage_create_copy(pool, tensor->data, bytes, &out->storage)
                      : storage_create_zeroed(pool, bytes, &out->storage);
}

Error *item_from_tensors(StoragePool *pool, const TpusimTensor *tensors, int count,
                         Item **out_item) {
  if (count < 0) return FAIL(ERR_INVALID, "an item cannot have %d tensors", count);
  Item *item = item_create(count);
  if (!item) return error_out_of_memory();
  for (int i = 0; i < count; i++) {
    Error *error = copy_tensor(pool, &tensors[i], &item->tensors[i]);
    if (error) {
      item_destroy(item);
      return error;
    }
  }
  *out_item = item;
  return NULL;
}

Error *duration_read(const char *name, double us, int64_t *out_ps) {
  if (!(us >= 0 && us <= MAX_DURATION_US)) {
    return FAIL(ERR_INVALID, "%s is %g, but must be from 0 to %g", name, us, MAX_DURATION_US);
  }
  *out_ps = cost_us_to_ps(us);
  return NULL;
}

Error *text_hand_over(Text *text, Error *error, char **out_data) {
  if (!error) error = text_status(text);
  if (error) {
    text_free(text);
  } else {
    *out_data = text->data;
  }
  return error;
}
