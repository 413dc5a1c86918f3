// Rewrites every function into core ops. One walk in program order lowers each op, simplifies what
// is already core, and visits whatever either builds, so a lowering may use any StableHLO op.
#include <string.h>

#include "compiler/expand/ops/complex.h"
#include "compiler/expand/simplify/simplify.h"
#include "compiler/pipeline.h"

typedef struct {
  Lowering *lower;
  const char *origin;  // The profile's name for what it builds, if not each op's own.
} Rule;

static const Rule kRules[OP_COUNT] = {
    [OP_ADD] = {.lower = lower_boolean_arithmetic},
    [OP_MULTIPLY] = {.lower = lower_boolean_arithmetic},
    [OP_MAXIMUM] = {.lower = lower_boolean_arithmetic},
    [OP_MINIMUM] = {.lower = lower_boolean_arithmetic},
    [OP_SELECT] = {.lower = lower_select},
    [OP_CLAMP] = {.lower = lower_clamp},
    [OP_COMPARE] = {.lower = lower_compare},
    [OP_BITCAST_CONVERT] = {.lower = lower_bitcast},
    [OP_REAL] = {.lower = lower_complex_part},
    [OP_IMAG] = {.lower = lower_complex_part},
    [OP_CHLO_CONJ] = {.lower = lower_complex_part},
    [OP_CHLO_SQUARE] = {.lower = lower_square},
    [OP_CHLO_NEXT_AFTER] = {.lower = lower_next_after},
    [OP_CHLO_MULHI] = {.lower = lower_mulhi},
    [OP_CHLO_ACOS] = {.lower = lower_special_function},
    [OP_CHLO_ACOSH] = {.lower = lower_special_function},
    [OP_CHLO_ASIN] = {.lower = lower_special_function},
    [OP_CHLO_ASINH] = {.lower = lower_special_function},
    [OP_CHLO_ATAN] = {.lower = lower_special_function},
    [OP_CHLO_ATANH] = {.lower = lower_special_function},
    [OP_CHLO_BESSEL_I1E] = {.lower = lower_special_function},
    [OP_CHLO_COSH] = {.lower = lower_special_function},
    [OP_CHLO_DIGAMMA] = {.lower = lower_special_function},
    [OP_CHLO_ERFC] = {.lower = lower_special_function},
    [OP_CHLO_ERF_INV] = {.lower = lower_special_function},
    [OP_CHLO_IS_INF] = {.lower = lower_special_function},
    [OP_CHLO_IS_NEG_INF] = {.lower = lower_special_function},
    [OP_CHLO_IS_POS_INF] = {.lower = lower_special_function},
    [OP_CHLO_LGAMMA] = {.lower = lower_special_function},
    [OP_CHLO_POLYGAMMA] = {.lower = lower_special_function},
    [OP_CHLO_SINH] = {.lower = lower_special_function},
    [OP_CHLO_TAN] = {.lower = lower_special_function},
    [OP_CHLO_ZETA] = {.lower = lower_special_function},

    [OP_BROADCAST] = {.lower = lower_broadcast},
    [OP_BROADCAST_IN_DIM] = {.lower = lower_broadcast_in_dim},
    [OP_TRANSPOSE] = {.lower = lower_transpose},
    [OP_SLICE] = {.lower = lower_slice},
    [OP_REVERSE] = {.lower = lower_reverse},
    [OP_PAD] = {.lower = lower_pad},
    [OP_GET_DIMENSION_SIZE] = {.lower = lower_dimension_size},
    [OP_DYNAMIC_BROADCAST_IN_DIM] = {.lower = lower_dynamic_shape},
    [OP_DYNAMIC_CONV] = {.lower = lower_dynamic_shape},
    [OP_DYNAMIC_GATHER] = {.lower = lower_dynamic_shape},
    [OP_DYNAMIC_IOTA] = {.lower = lower_dynamic_shape},
    [OP_DYNAMIC_PAD] = {.lower = lower_dynamic_shape},
    [OP_DYNAMIC_RESHAPE] = {.lower = lower_dynamic_shape},
    [OP_REAL_DYNAMIC_SLICE] = {.lower = lower_dynamic_shape},
    [OP_GATHER] = {lower_gather, "gather"},
    [OP_SCATTER] = {lower_scatter, "scatter"},

    [OP_DOT] = {.lower = lower_dot},
    [OP_DOT_GENERAL] = {.lower = lower_dot_general},
    [OP_CONVOLUTION] = {lower_convolution, "convolution"},
    [OP_REDUCE] = {.lower = lower_reduce},
    [OP_REDUCE_WINDOW] = {lower_reduce_window, "reduce_window"},
    [OP_SELECT_AND_SCATTER] = {lower_select_and_scatter, "select_and_scatter"},
    [OP_SORT] = {.lower = lower_sort},
    [OP_CHLO_TOP_K] = {lower_top_k, "sort"},
    [OP_CHLO_RAGGED_DOT] = {lower_ragged_dot, "ragged_dot"},
    [OP_FFT] = {lower_fft, "fft"},
    [OP_CHOLESKY] = {lower_cholesky, "cholesky"},
    [OP_TRIANGULAR_SOLVE] = {lower_triangular_solve, "triangular_solve"},
    [OP_RNG] = {lower_rng, "rng"},
    [OP_RNG_BIT_GENERATOR] = {lower_rng_bit_generator, "rng"},
    [OP_CUSTOM_CALL] = {.lower = lower_custom_call},

    [OP_IF] = {.lower = lower_if},
    [OP_REPLICA_ID] = {.lower = lower_device_index},
    [OP_PARTITION_ID] = {.lower = lower_device_index},
    [OP_ALL_GATHER] = {.lower = lower_collective},
    [OP_ALL_REDUCE] = {.lower = lower_collective},
    [OP_ALL_TO_ALL] = {.lower = lower_collective},
    [OP_COLLECTIVE_BROADCAST] = {.lower = lower_collective},
    [OP_COLLECTIVE_PERMUTE] = {.lower = lower_collective},
    [OP_REDUCE_SCATTER] = {.lower = lower_collective},
};

static void expand_region(Module *module, Region *region);

// Runs `step` unless an earlier one has replaced the op.
static void attempt(Lowering *step, Builder *b, Op *op) {
  if (step && op->parent) step(b, op);
}

static void expand_op(Module *module, Op *op, Table *seen) {
  ir_resolve_operands(op);
  Builder builder = ir_builder_before(module, op), *b = &builder;
  if (!builder.origin) builder.origin = kRules[op->kind].origin;
  if (op->kind == OP_COMPLEX) return;
  bool is_complex = complex_is_involved(op);
  attempt(lower_empty, b, op);
  if (is_complex) attempt(lower_complex_arithmetic, b, op);
  attempt(kRules[op->kind].lower, b, op);
  if (is_complex) attempt(lower_complex_movement, b, op);
  attempt(simplify_control, b, op);
  if (!op->parent) return;
  for (int i = 0; i < op->regions.count; i++) expand_region(module, ir_region(op, i));
  if (ir_has_trait(op, TRAIT_SCALAR_REGIONS)) {
    attempt(op->kind == OP_MAP ? lower_map : lower_scalar_region, b, op);
  } else if (ir_has_trait(op, TRAIT_ELEMENTWISE) || op->kind == OP_BITCAST_CONVERT) {
    attempt(fold_constants, b, op);
    attempt(simplify_elementwise, b, op);
  } else {
    attempt(simplify_movement, b, op);
  }
  if (op->parent) share_equal_op(module, seen, op);
}

static void expand_region(Module *module, Region *region) {
  Table seen = {0};
  for (Op *op = region->first; op;) {
    Op *previous = op->previous;
    expand_op(module, op, &seen);
    op = op->parent ? op->next : previous ? previous->next : region->first;
  }
}

static bool is_double(const Value *x) { return dtype_real(type_of(x)) == DTYPE_F64; }

// What is checked in a function before anything is lowered.
typedef struct {
  bool on_host;
  bool as_tpu;  // Whether it runs on a device with a TPU's numerics.
  bool warned;
} Admission;

static void warn_of_emulation(Module *module, Admission *admission, const Location *location,
                              DType type) {
  if (!admission->as_tpu || admission->warned) return;
  admission->warned = true;
  ir_warn(module, location, "emulated_64_bit",
          arena_printf(module->arena,
                       "a TPU has no 64-bit hardware: it emulates %s, slowly, and not for every op",
                       dtype_name(type)));
}

static bool is_supported_algorithm(const Op *op) {
  const char *lhs = attr_string(&op->attrs, "lhs_precision_type", NULL);
  int64_t products = attr_int(&op->attrs, "num_primitive_operations", 1);
  return !lhs || (!strcmp(lhs, "bf16") &&
                  !strcmp(attr_string(&op->attrs, "rhs_precision_type", ""), "bf16") &&
                  !strcmp(attr_string(&op->attrs, "accumulation_type", ""), "f32") &&
                  (products == 1 || products == 3 || products == 6));
}

// Why a TPU's compiler refuses an op that tpusim can run, or NULL.
static const char *hardware_objection(const Op *op) {
  switch (op->kind) {
    case OP_BITCAST_CONVERT:
    case OP_CHLO_NEXT_AFTER: {
      const Value *x = ir_operand(op, 0), *result = ir_result(op, 0);
      bool needs_bits = op->kind == OP_CHLO_NEXT_AFTER || type_of(x) != type_of(result);
      return needs_bits && (is_double(x) || is_double(result))
                 ? "a TPU holds an f64 as a pair of f32, so it cannot bitcast one, as nextafter, "
                   "frexp and signbit do; use f32"
                 : NULL;
    }
    case OP_DOT_GENERAL:
      return is_supported_algorithm(op)
                 ? NULL
                 : "a TPU does not have this dot algorithm; it has BF16_BF16_F32, with one "
                   "product or as _X3 or _X6";
    default: return NULL;
  }
}

static void admit_op(Builder *b, Op *op, void *context) {
  Admission *admission = context;
  op->on_host = admission->on_host;
  // These attributes mark ops as core, so a program must not bring its own.
  attr_remove(&op->attrs, "passes");
  attr_remove(&op->attrs, "group_size");
  attr_remove(&op->attrs, "kept");
  const char *objection = op->on_host ? NULL : hardware_objection(op);
  if (objection) ir_warn(b->module, op->location, WARNING_HARDWARE_REFUSES, objection);
  for (int i = 0; i < op->results.count; i++) {
    if (!is_double(ir_result(op, i))) continue;
    if (op->kind == OP_FFT && admission->as_tpu) {
      refuse(b, op, ERR_UNIMPLEMENTED,
             "a TPU has no complex128 FFT; use complex64, or ieee numerics");
    }
    warn_of_emulation(b->module, admission, op->location, type_of(ir_result(op, i)));
  }
}

static void prepare_function(const Compilation *compilation, Function *function) {
  Module *module = compilation->module;
  Admission admission = {.on_host = function->on_host,
                         .as_tpu = !function->on_host && !compilation->options->ieee_numerics};
  ir_rewrite(module, function->body, admit_op, &admission, false);
  for (int i = 0; i < function->body->arguments.count; i++) {
    DType type = type_of(function->body->arguments.items[i]);
    if (dtype_bits(dtype_real(type)) == 64)
      warn_of_emulation(module, &admission, function->location, type);
  }
  pair_sends_with_recvs(module, function->body);
  complex_pack_signature(module, function);
  ir_rewrite(module, function->body, NULL, NULL, false);
}

void expand_to_core(Compilation *compilation) {
  Module *module = compilation->module;
  for (int i = 0; i < module->functions.count; i++)
    prepare_function(compilation, module->functions.items[i]);
  // The second round finds the carries that the first one showed to be fixed.
  for (int round = 0; round < 2; round++) {
    remove_unneeded(module);
    for (int i = 0; i < module->functions.count; i++) {
      expand_region(module, module->functions.items[i]->body);
    }
  }
  remove_unneeded(module);
}
