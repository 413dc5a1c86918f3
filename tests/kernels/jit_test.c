// Compiled maps against the portable interpreter, which micro_test.c checks against the C library.
#include <string.h>

#include "sim/kernels/jit/jit.h"
#include "tests/kernels/fixture.h"

TestSuite(jit, .timeout = 120);

static const DType kTypes[] = {DTYPE_F32, DTYPE_F32, DTYPE_I32, DTYPE_U32, DTYPE_BF16,
                               DTYPE_I1,  DTYPE_I8,  DTYPE_U16, DTYPE_I4};

static DType random_type(uint64_t *seed) { return kTypes[random_below(seed, COUNT_OF(kTypes))]; }

// One of the latest steps of that type, or else a new constant.
static int operand_of(uint64_t *seed, Steps *steps, DType type) {
  for (int tries = 0; tries < 12; tries++) {
    int step =
        steps->count - 1 - (int)random_below(seed, tries < 3 ? MIN(steps->count, 4) : steps->count);
    if (steps->steps[step].type == type) return step;
  }
  return step_constant(steps, type, (double)random_below(seed, 9));
}

// A NaN's sign and payload may differ, so no step turns a float's bits into an integer.
static void add_random_step(uint64_t *seed, Steps *steps) {
  static const MicroOpcode opcodes[] = {
      MICRO_CONVERT, MICRO_CONVERT,    MICRO_SELECT,     MICRO_EQ,    MICRO_NE,  MICRO_LT,
      MICRO_LE,      MICRO_ADD,        MICRO_ADD,        MICRO_SUB,   MICRO_MUL, MICRO_MUL,
      MICRO_DIV,     MICRO_MAX,        MICRO_MIN,        MICRO_NEG,   MICRO_ABS, MICRO_AND,
      MICRO_OR,      MICRO_XOR,        MICRO_NOT,        MICRO_SHL,   MICRO_SHR, MICRO_SAR,
      MICRO_SQRT,    MICRO_FMA,        MICRO_IS_FINITE,  MICRO_RSQRT, MICRO_EXP, MICRO_EXPM1,
      MICRO_LOG,     MICRO_LOG1P,      MICRO_LOGISTIC,   MICRO_TANH,  MICRO_ERF, MICRO_FLOOR,
      MICRO_CEIL,    MICRO_ROUND_EVEN, MICRO_ROUND_AWAY, MICRO_SIGN};
  MicroOpcode opcode = opcodes[random_below(seed, COUNT_OF(opcodes))];
  DType from = steps->steps[random_below(seed, steps->count)].type, to = from;
  char kind = dtype_is_float(from) ? 'f' : from == DTYPE_I1 ? 'b' : 'i';
  if (opcode == MICRO_CONVERT) to = random_type(seed);
  if (opcode == MICRO_IS_FINITE || (opcode >= MICRO_EQ && opcode <= MICRO_LE)) to = DTYPE_I1;
  bool is_interpreted =
      (opcode == MICRO_DIV && kind == 'i') || (opcode == MICRO_FMA && from != DTYPE_F32) ||
      (opcode == MICRO_CONVERT && (to == DTYPE_U32 || (from == DTYPE_U32 && to != DTYPE_F32)));
  if (!strchr(micro_table[opcode].types, kind) || is_interpreted) return;
  MicroStep step = {opcode, .type = to};
  for (int k = 0; k < micro_table[opcode].arity; k++)
    step.operands[k] = operand_of(seed, steps, opcode == MICRO_SELECT && !k ? DTYPE_I1 : from);
  steps->steps[steps->count++] = step;
}

static void sprinkle_specials(uint64_t *seed, Tensor *tensor) {
  static const double specials[] = {0, -0.0, 1e-40, 3e9, -3e9, 31, 32, INFINITY, -INFINITY, NAN};
  if (random_below(seed, 2)) tensor_roughen(seed, tensor);
  for (int64_t i = random_below(seed, 5); i < tensor->size; i += 5)
    tensor_set(tensor, i, specials[random_below(seed, COUNT_OF(specials))]);
}

// Spreads the elements out, as those of one part of complex numbers are.
static void double_strides(Tensor *tensor) {
  for (int axis = 0; axis < MAX_RANK; axis++) tensor->strides[axis] *= 2;
  tensor->origin *= 2;
  tensor->size = 2 * tensor->size - 1;
  free(tensor->memory);
  tensor->memory = calloc((size_t)tensor->size, (size_t)dtype_bytes(tensor->type));
}

static Tensor random_operand(uint64_t *seed, DType type, const Extents *e, bool may_repeat) {
  uint32_t still = may_repeat && random_below(seed, 2) ? (uint32_t)random_below(seed, 8) : 0;
  Tensor tensor = tensor_random(seed, type, e, still);
  if (!random_below(seed, 6)) double_strides(&tensor);
  sprinkle_specials(seed, &tensor);
  return tensor;
}

static bool same_but_for_nans(const Tensor *a, const Tensor *b) {
  for (int64_t i = 0; i < a->size; i++) {
    if (dtype_load(a->type, a->memory, i) != dtype_load(b->type, b->memory, i) &&
        !(isnan(tensor_get(a, i)) && isnan(tensor_get(b, i))))
      return false;
  }
  return true;
}

typedef struct {
  Extents extents;
  int outputs, inputs;
  uint32_t indices;  // Of the inputs.
  bool in_place;     // The first input is the first output.
  Tensor tensors[MOST_LOOP_OPERANDS];
} RandomMap;

static Micro *make_random_map(uint64_t *seed, int trial, RandomMap *map) {
  bool is_large = trial % 5 == 0;  // It has more operands and values than there are registers.
  *map = (RandomMap){random_extents(seed, (int)random_below(seed, 4), trial % 50 ? 600 : 40000),
                     .outputs = 1 + (int)random_below(seed, is_large ? 16 : 3),
                     .inputs = 1 + (int)random_below(seed, is_large ? 16 : 4)};
  Steps steps = {0};
  for (int i = 0; i < map->inputs; i++) {
    bool is_index = i && !random_below(seed, 5);
    map->indices |= (uint32_t)is_index << i;
    DType type = steps.steps[step_input(&steps, is_index ? DTYPE_I32 : random_type(seed))].type;
    map->tensors[map->outputs + i] = random_operand(seed, type, &map->extents, true);
  }
  for (int length = map->inputs + 1 + trial % (is_large ? 71 : 13); steps.count < length;)
    add_random_step(seed, &steps);
  int outputs[MOST_LOOP_OPERANDS];
  for (int i = 0; i < map->outputs; i++) {
    outputs[i] = i ? (int)random_below(seed, steps.count) : steps.count - 1;
    map->tensors[i] = random_operand(seed, steps.steps[outputs[i]].type, &map->extents, false);
  }
  map->in_place = map->tensors[0].type == steps.steps[0].type && random_below(seed, 2);
  return steps_prepare(&steps, map->outputs, outputs);
}

static void run_map(const Kernels *kernels, const Micro *micro, const RandomMap *map,
                    const Tensor *outputs) {
  View views[MOST_LOOP_OPERANDS];
  for (int i = 0; i < map->outputs; i++) views[i] = tensor_view(&outputs[i]);
  for (int i = 0; i < map->inputs; i++) {
    const Tensor *input = &map->tensors[map->outputs + i];
    views[map->outputs + i] = map->indices >> i & 1
                                  ? (View){NULL, DTYPE_I32, input->strides, input->origin - 5}
                                  : tensor_view(!i && map->in_place ? outputs : input);
  }
  IterationSpace space = {map->extents.rank, map->extents.extents, map->outputs, map->inputs,
                          views};
  cr_assert_null(kernels_map(kernels, &space, micro));
}

Test(jit, random_maps_on_random_layouts_give_the_bits_of_the_interpreter) {
  enum { TRIALS = 3000 };
  if (!way_to_run(0, true).compile_cost) cr_skip_test("maps are compiled only for AVX2");
  uint64_t seed = 1;
  int compiled = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    RandomMap map;
    Micro *micro = make_random_map(&seed, trial, &map);
    Tensor expected[MOST_LOOP_OPERANDS];
    for (int i = 0; i < map.outputs; i++) expected[i] = tensor_clone(&map.tensors[i]);
    Kernels interpreted = way_to_run(1, trial % 2), eager = way_to_run(0, trial % 2);
    eager.compile_cost = 1;
    eager.pool = interpreted.pool;
    run_map(&interpreted, micro, &map, expected);
    run_map(&eager, micro, &map, map.tensors);
    compiled += jit_loop(&eager, micro->variants->first, 0) != NULL;
    for (int i = 0; i < map.outputs; i++) {
      if (!same_but_for_nans(&map.tensors[i], &expected[i]))
        cr_assert_fail("trial %d, output %d", trial, i);
      free(expected[i].memory);
    }
    for (int i = 0; i < map.outputs + map.inputs; i++) free(map.tensors[i].memory);
    micro_destroy(micro);
  }
  cr_assert_gt(compiled, TRIALS * 3 / 4);
}

Test(jit, a_map_is_compiled_once_it_has_cost_enough_and_only_if_it_can_be) {
  Kernels kernels = way_to_run(0, true);
  if (!kernels.compile_cost) cr_skip_test("maps are compiled only for AVX2");
  const int64_t strides[] = {4, 4, 4};
  Micro *sum = micro_binary(MICRO_ADD, DTYPE_F32), *power = micro_binary(MICRO_POW, DTYPE_F32);
  LoopVariant *variant = jit_variant(sum, 100, strides, 0);
  cr_assert_eq(jit_variant(sum, LOOP_LANES, strides, 0), variant);
  cr_assert_null(jit_loop(&kernels, variant, kernels.compile_cost / 2));
  cr_assert_not_null(jit_loop(&kernels, variant, kernels.compile_cost / 2));
  cr_assert_null(jit_loop(&kernels, jit_variant(power, 100, strides, 0), INT64_MAX));
  cr_assert_null(jit_variant(power, 100, strides, 0));
  micro_destroy(sum), micro_destroy(power);
}

static void check_division(DType type, MicroOpcode opcode, int64_t divisor) {
  enum { COUNT = 203 };
  Steps steps = {0};
  int dividend = step_input(&steps, type), constant = step_constant(&steps, type, (double)divisor);
  int result = steps.count++;
  steps.steps[result] = (MicroStep){opcode, .type = type, .operands = {dividend, constant}};
  Micro *micro = steps_prepare(&steps, 1, &result);
  uint32_t x[COUNT], y[COUNT];
  // The numbers lie around zero, the two limits, and multiples of the divisor.
  for (uint32_t i = 0; i < COUNT; i++) {
    uint32_t any = (uint32_t)hash_mix(1, i);
    x[i] = (i < 20 ? i % 2 << 31 : any - any % (uint32_t)divisor) + i % 5 - 2;
  }
  Kernels kernels = way_to_run(0, true);
  kernels.compile_cost = 1;
  View views[] = {{y, type, (int64_t[]){1}, 0}, {x, type, (int64_t[]){1}, 0}};
  cr_assert_null(
      kernels_map(&kernels, &(IterationSpace){1, (int64_t[]){COUNT}, 1, 1, views}, micro));
  cr_assert_not_null(jit_loop(&kernels, micro->variants->first, 0));
  for (int i = 0; i < COUNT; i++) {
    int64_t a = type == DTYPE_I32 ? (int64_t)(int32_t)x[i] : (int64_t)x[i];
    cr_assert_eq(y[i], (uint32_t)(opcode == MICRO_DIV ? a / divisor : a % divisor));
  }
  micro_destroy(micro);
}

Test(jit, division_by_a_constant_is_exact) {
  if (!way_to_run(0, true).compile_cost) cr_skip_test("maps are compiled only for AVX2");
  uint64_t seed = 1;
  for (int trial = 0; trial < 1200; trial++) {
    DType type = trial % 2 ? DTYPE_I32 : DTYPE_U32;
    int64_t power = INT64_C(2) << random_below(&seed, type == DTYPE_I32 ? 30 : 31);
    const int64_t divisors[] = {power, power + 1, 2 * power - 1,
                                power + random_below(&seed, power)};
    check_division(type, trial / 2 % 2 ? MICRO_DIV : MICRO_REM, divisors[trial / 4 % 4]);
  }
}
