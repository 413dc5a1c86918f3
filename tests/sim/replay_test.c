// Small instructions in loops are replayed from plans or bound, unless the race checker watches
// them. Random loops must give the values of plain arrays, and the same time either way.
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "sim/decode.h"
#include "tests/sim/bench.h"

TestSuite(replay, .timeout = 60);

enum { SIDE = 32, ELEMENTS = SIDE * SIDE, BUFFERS = 4, TRIPS = 20, STEPS = 8, PROGRAMS = 200 };

typedef struct {
  int buffer;
  int offset;  // In the first iteration.
  bool moves;  // By one element in each iteration.
  int strides[2];
} Tile;

typedef enum { STEP_MAP, STEP_DMA, STEP_SUM, STEP_LOAD, STEP_INDEX, STEP_KINDS } StepKind;

typedef struct {
  StepKind kind;
  int extents[2];
  Tile out, a, b;
  bool is_chained;
  bool is_conditional;  // It runs only while the last loaded number is below 10.
} Step;

static Tile pick_tile(uint64_t *seed, int buffer, const int *extents, bool may_repeat) {
  const int forms[][2] = {{SIDE, 1}, {extents[1], 1}, {1, SIDE}, {0, 1}, {1, 0}, {SIDE, 0}, {0, 0}};
  const int *strides = forms[pick(seed, may_repeat ? 7 : 3)];
  int room = ELEMENTS - (extents[0] - 1) * strides[0] - (extents[1] - 1) * strides[1];
  bool moves = room > TRIPS && pick(seed, 2);
  return (Tile){buffer, pick(seed, moves ? room - TRIPS : room), moves, {strides[0], strides[1]}};
}

static Step pick_step(uint64_t *seed) {
  static const int sides[] = {1, 1, 3, 16, 20, SIDE, SIDE};
  Step step = {(StepKind)(pick(seed, 2) ? STEP_MAP : pick(seed, STEP_KINDS)),
               .extents = {sides[pick(seed, 7)], sides[pick(seed, 7)]}};
  bool copies_run = step.kind == STEP_DMA && pick(seed, 4);
  if (copies_run) step.extents[0] = 1;
  step.is_chained = !pick(seed, 4);
  step.is_conditional = !pick(seed, 4);
  int out = pick(seed, BUFFERS);
  step.out = pick_tile(seed, out, step.extents, false);
  step.a =
      pick_tile(seed, (out + 1 + pick(seed, 3)) % BUFFERS, step.extents, step.kind != STEP_DMA);
  step.b = pick_tile(seed, (out + 1 + pick(seed, 3)) % BUFFERS, step.extents, true);
  if (step.kind == STEP_MAP && pick(seed, 2)) step.a = step.out;
  if (copies_run) step.out.strides[1] = step.a.strides[1] = 1;
  if (step.kind == STEP_SUM) step.out.strides[1] = 0;
  return step;
}

static void put_tile(Text *text, Tile tile, const char *after) {
  text_printf(text, "b%d[r%d+%d](%d, %d)%s", tile.buffer, tile.moves, tile.offset, tile.strides[0],
              tile.strides[1], after);
}

static void put_step(Text *text, const Step *step) {
  if (step->kind >= STEP_LOAD) {
    text_printf(text, "load r2, b%d[r%d+%d] over []\n", step->a.buffer, step->a.moves,
                step->a.offset);
    text_puts(text, step->kind == STEP_LOAD
                        ? "rem r2, r2, 100\n"
                        : "max r3, r2, -5\n min r4, r3, 9\n mad r2, r4, 3, r1\n");
    return;
  }
  const char *map = step->is_chained ? "map!chained mix, " : "map mix, ";
  text_puts(text, (const char *[]){map, "dma 0, ", "reduce same, sum, 2, "}[step->kind]);
  put_tile(text, step->out, " <- ");
  put_tile(text, step->a, step->kind == STEP_MAP ? ", " : "");
  if (step->kind == STEP_MAP) put_tile(text, step->b, ", index[r2](1, 0), index(0, 1)");
  text_printf(text, " over [%d, %d]\n%s", step->extents[0], step->extents[1],
              step->kind == STEP_DMA ? "wait 0, 1\n" : "");
}

typedef struct {
  uint32_t values[BUFFERS][ELEMENTS];
  int trip;
  int loaded;
} Arrays;

static uint32_t *element(Arrays *arrays, Tile tile, int row, int column) {
  return &arrays->values[tile.buffer][tile.offset + tile.moves * arrays->trip +
                                      row * tile.strides[0] + column * tile.strides[1]];
}

static void apply_step(Arrays *arrays, const Step *step) {
  if (step->is_conditional && arrays->loaded >= 10) return;
  if (step->kind >= STEP_LOAD) {
    int32_t value = (int32_t)*element(arrays, step->a, 0, 0);
    arrays->loaded =
        step->kind == STEP_LOAD ? value % 100 : 3 * MIN(MAX(value, -5), 9) + arrays->trip;
    return;
  }
  for (int i = 0; i < step->extents[0] * step->extents[1]; i++) {
    int row = i / step->extents[1], column = i % step->extents[1];
    uint32_t *out = element(arrays, step->out, row, column);
    uint32_t a = *element(arrays, step->a, row, column), b = *element(arrays, step->b, row, column);
    uint32_t mixed = a + b * (uint32_t)(arrays->loaded + row) - (uint32_t)(column * column);
    *out = step->kind == STEP_MAP ? mixed : step->kind == STEP_SUM ? *out + a : a;
  }
}

static const char kMicros[] =
    ".micro mix(a: i32, b: i32, row: i32, column: i32)\n c = mul i32 b, row\n"
    " d = mul i32 column, column\n e = add i32 a, c\n f = sub i32 e, d\n return f\n"
    ".micro same(a: i32)\n return a\n"
    ".micro sum(a: i32, b: i32)\n c = add i32 a, b\n return c\n";

static void write_loop(Text *text, const Step *steps, bool is_counted) {
  text_printf(text, "%s.function main\n", kMicros);
  for (int i = 0; i < BUFFERS; i++)
    text_printf(text, ".buffer b%d vmem i32[32,32]\n.buffer out%d hbm i32[32,32]\n", i, i);
  text_puts(text, ".buffer in hbm i32[32,32]\n.parameter in\n");
  for (int i = 0; i < BUFFERS; i++) text_printf(text, ".result out%d\n", i);
  for (int i = 0; i < BUFFERS; i++) text_printf(text, "dma 0, b%d <- in\n wait 0, 1\n", i);
  text_printf(text, is_counted ? "top: loop r1, 0, %d, done\n" : "top: beq r1, %d, done\n", TRIPS);
  for (int i = 0; i < STEPS; i++) {
    if (steps[i].is_conditional) text_printf(text, "bge r2, 10, after%d\n", i);
    put_step(text, &steps[i]);
    text_printf(text, "after%d:\n", i);
  }
  text_puts(text, is_counted ? "next top\n done:\n" : "add r1, r1, 1\n jump top\n done:\n");
  for (int i = 0; i < BUFFERS; i++) text_printf(text, "dma 0, out%d <- b%d\n wait 0, 1\n", i, i);
  text_puts(text, "halt\n");
}

Test(replay, random_loops_agree_with_plain_arrays) {
  uint32_t input[ELEMENTS];
  for (int i = 0; i < ELEMENTS; i++) input[i] = (uint32_t)hash_mix(7, (uint64_t)i);
  int bindable = 0;
  for (uint64_t program = 0, seed = 1; program < PROGRAMS; program++) {
    Step steps[STEPS];
    for (int i = 0; i < STEPS; i++) steps[i] = pick_step(&seed);
    Arrays arrays = {0};
    for (int i = 0; i < BUFFERS; i++) memcpy(arrays.values[i], input, sizeof input);
    for (; arrays.trip < TRIPS; arrays.trip++) {
      for (int i = 0; i < STEPS; i++) apply_step(&arrays, &steps[i]);
    }
    Text text = {0};
    write_loop(&text, steps, program % 3);
    int devices = 1 + (int)(program % 2);
    Bench *bench = bench_load(devices, text.data);
    for (int i = 0; i < devices; i++) bench_set_argument(bench, i, 0, input, sizeof input);
    int64_t cycles[2];
    for (int replays = 0; replays < 2; replays++) {
      bench->launch.check_races = !replays;
      cycles[replays] = bench_run(bench);
      for (int i = 0; i < BUFFERS; i++) {
        cr_assert(!memcmp(bench_result(bench, devices - 1, i), arrays.values[i], sizeof input),
                  "b%d, %s, in\n%s", i, replays ? "replayed" : "issued", text.data);
      }
    }
    cr_assert_eq(cycles[0], cycles[1]);
    bindable += bench->machine->codes[0].ends_bindable_loop != NULL;
    bench_destroy(bench);
    text_free(&text);
  }
  cr_expect_gt(bindable, PROGRAMS / 2);
}

// Each round rotates x by one place, in two pieces, and moves the result back.
Test(replay, a_move_of_a_dead_buffer_gives_its_values_at_any_size) {
  enum { ROUNDS = 26 };
  const int sizes[] = {2, 100, 9000, 70000};
  for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
    int size = sizes[i / 2];
    Text text = {0};
    text_printf(&text,
                "%s.function main\n.buffer x vmem i32[%d]\n.buffer y vmem i32[%d]\n"
                ".buffer first hbm i32[%d]\n.buffer out hbm i32[%d]\n.result first\n.result out\n"
                "map same, x <- index(1)\n dma 0, first <- x\n wait 0, 1\n"
                "top: loop r1, 0, %d, done\n map same, y <- x[1] over [%d]\n"
                "map same, y[%d] <- x over []\n map same, x!fresh <- y!last\n next top\n"
                "done: dma 0, out <- x\n wait 0, 1\n halt\n",
                kMicros, size, size, size, size, ROUNDS, size - 1, size - 1);
    Bench *bench = bench_load(1, text.data);
    bench->launch.check_races = i % 2;
    bench_run(bench);
    for (int k = 0; k < size; k++) {
      if (bench_result(bench, 0, 0)[k] != k || bench_result(bench, 0, 1)[k] != (k + ROUNDS) % size)
        cr_assert_fail("element %d of %d", k, size);
    }
    bench_destroy(bench);
    text_free(&text);
  }
}

Test(replay, an_operand_that_leaves_its_buffer_in_a_later_iteration_is_refused) {
  Bench *bench = bench_load(1,
                            ".micro same(a: i32)\n return a\n.function main\n"
                            ".buffer x vmem i32[30]\n top: loop r1, 0, 31, done\n"
                            "map same, x[r1](1) <- index(1) over [2]\n next top\n done: halt\n");
  bench->launch.check_races = false;
  bench_expect_error(bench, ERR_OUT_OF_RANGE, "operand 0, at offset 29, leaves its buffer");
  bench_destroy(bench);
}

Test(replay, subnormals_are_flushed_in_the_loop_and_not_in_the_caller) {
  Bench *bench =
      bench_load(1,
                 ".micro one()\n y = const f32 1\n return y\n"
                 ".micro halve(x: f32)\n h = const f32 0.5\n y = mul f32 x, h\n return y\n"
                 ".function main\n.buffer x vmem f32[]\n.buffer out hbm f32[]\n.result out\n"
                 "map one, x <- over []\n top: loop r1, 0, 130, done\n"
                 "map halve, x <- x over []\n next top\n"
                 "done: dma 0, out <- x over []\n wait 0, 1\n halt\n");
  bench->launch.check_races = false;
  bench_run(bench);
  cr_expect_eq(bench_result(bench, 0, 0)[0], 0);
  volatile float smallest_normal = 0x1p-126F;
  cr_expect_neq(smallest_normal / 2, 0);
  bench->launch.ieee = true;
  bench_run(bench);
  cr_expect_eq(bench_result(bench, 0, 0)[0], 1 << (149 - 130));
  bench_destroy(bench);
}

// Each round swaps and mixes two vectors, scaled by a scalar that counts in steps of three.
static const char kCycleStart[] =
    ".micro fill(i: i32)\n return i\n"
    ".micro mix(a: i32, b: i32, k: i32)\n c = mul i32 a, k\n d = add i32 b, c\n e = xor i32 a, d\n"
    " return d, e\n"
    ".micro add(n: i32, i: i32)\n m = add i32 n, i\n return m\n"
    ".micro below(n: i32)\n k = const i32 15000\n y = lt i1 n, k\n return y\n"
    ".function main\n.buffer n vmem i32[]\n.buffer go vmem i1[]\n";

static void check_cycle(int width, bool is_counted, const char *kernels) {
  enum { ROUNDS = 5000 };
  Text text = {0};
  text_printf(&text, "%s.buffer a vmem i32[%d]\n.buffer b vmem i32[%d]\n", kCycleStart, width,
              width);
  text_printf(&text, ".buffer out hbm i32[%d]\n.result out\n", width);
  text_puts(&text,
            "map fill, a <- index[1](1)\n map fill, b <- index[5](2)\n map fill, n <- index\n");
  text_puts(&text,
            is_counted
                ? "top: loop r1, 0, 5000, done\n mad r2, r1, 3, 3\n map fill, n <- index[r2]\n"
                : "top: map below, go!fresh <- n\n load r1, go!last\n beq r1, 0, done\n"
                  "map add, n <- n, index[3]\n");
  text_printf(&text, "map mix, a, b <- a, b, n(0)\n %s top\n", is_counted ? "next" : "jump");
  text_puts(&text,
            "done: map!chained add, a <- a, index[r1](0)\n dma 0, out <- a\n wait 0, 1\n halt\n");
  Bench *bench = bench_load(1, text.data);
  bench->launch.kernels = kernels;
  int64_t issued_cycles = bench_run(bench);
  bench->launch.check_races = false;
  cr_expect_eq(bench_run(bench), issued_cycles);
  for (int i = 0; i < width; i++) {
    uint32_t a = 1 + (uint32_t)i, b = 5 + 2 * (uint32_t)i;
    for (uint32_t k = 3; k <= 3 * ROUNDS; k += 3) {
      uint32_t d = b + a * k;
      b = a ^ d;
      a = d;
    }
    cr_assert_eq((uint32_t)bench_result(bench, 0, 0)[i], a + (is_counted ? ROUNDS : 0), "%d of %d",
                 i, width);
  }
  cr_expect_not_null(bench->machine->codes[0].loop_plans);
  bench_destroy(bench);
  text_free(&text);
}

Test(replay, loops_of_maps_on_whole_buffers_keep_their_values_and_time) {
  static const int widths[] = {1, 3, 16, 37};
  for (size_t i = 0; i < 4 * COUNT_OF(widths); i++)
    check_cycle(widths[i / 4], i % 2, i / 2 % 2 ? "portable" : NULL);
}
