// Aliases, shared storage, forwarded results and lazy zeros must be invisible. Random programs run
// on the machine and on plain arrays, and must agree.
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "tests/sim/bench.h"

TestSuite(memory, .timeout = 60);

// Large enough to be tracked rather than cleared.
enum { ROWS = 48, COLUMNS = 96, ELEMENTS = ROWS * COLUMNS };
enum { HBM_BUFFERS = 3, BUFFERS = 6, PROGRAMS = 300, STEPS = 24 };
#define DEAD INT32_MIN

typedef struct {
  uint64_t seed;
  int32_t values[BUFFERS][ELEMENTS];
  Text source;
} Model;

typedef struct {
  int buffer;
  int offset;
  int strides[2];
} Tile;

static int pick_origin(Model *model, int size, int extent) {
  return pick(&model->seed, 4) ? pick(&model->seed, size / extent) * extent
                               : pick(&model->seed, size - extent + 1);
}

static Tile pick_tile(Model *model, int buffer, const int *extents) {
  int form = pick(&model->seed, 8), count = extents[0] * extents[1];
  if (form == 0) return (Tile){buffer, pick_origin(model, ELEMENTS, count), {extents[1], 1}};
  if (form == 1) return (Tile){buffer, count - 1, {-extents[1], -1}};
  if (form == 2) return (Tile){buffer, 0, {1, extents[0]}};
  if (form == 3) return (Tile){buffer, 0, {COLUMNS, 2 * extents[1] <= COLUMNS ? 2 : 1}};
  int row = pick_origin(model, ROWS, extents[0]), column = pick_origin(model, COLUMNS, extents[1]);
  return (Tile){buffer, row * COLUMNS + column, {COLUMNS, 1}};
}

static int32_t *element(Model *model, Tile tile, const int *extents, int index) {
  return &model->values[tile.buffer][tile.offset + index / extents[1] * tile.strides[0] +
                                     index % extents[1] * tile.strides[1]];
}

static void kill_buffer(Model *model, int buffer) {
  for (int i = 0; i < ELEMENTS; i++) model->values[buffer][i] = DEAD;
}

static void put_tile(Model *model, Tile tile, const char *flag) {
  text_printf(&model->source, "b%d[%d](%d, %d)%s", tile.buffer, tile.offset, tile.strides[0],
              tile.strides[1], flag);
}

// A DMA, or with `increment` a map that adds one.
static void transfer(Model *model, Tile to, Tile from, const int *extents, bool increment) {
  bool apart = to.buffer != from.buffer;
  bool fresh = apart && pick(&model->seed, to.buffer < HBM_BUFFERS ? 16 : 2) == 0;
  bool last = apart && from.buffer >= HBM_BUFFERS && pick(&model->seed, 3) == 0;
  text_puts(&model->source, increment ? "map increment, " : "dma 0, ");
  put_tile(model, to, fresh ? "!fresh <- " : " <- ");
  put_tile(model, from, last ? "!last" : "");
  text_printf(&model->source, " over [%d, %d]\n%s", extents[0], extents[1],
              increment ? "" : "wait 0, 1\n");
  if (fresh) kill_buffer(model, to.buffer);
  for (int i = 0; i < extents[0] * extents[1]; i++) {
    int32_t value = *element(model, from, extents, i);
    *element(model, to, extents, i) = value == DEAD ? DEAD : value + increment;
  }
  if (last) kill_buffer(model, from.buffer);
}

static int pick_vmem(Model *model) {
  return HBM_BUFFERS + pick(&model->seed, BUFFERS - HBM_BUFFERS);
}

static void add_step(Model *model) {
  static const int rows[] = {ROWS, ROWS, ROWS / 2, ROWS / 4, 1}, parts[] = {1, 1, 2, 3, 24};
  int extents[] = {rows[pick(&model->seed, 5)], COLUMNS / parts[pick(&model->seed, 5)]};
  Tile from = pick_tile(model, pick(&model->seed, BUFFERS), extents);
  Tile to =
      pick_tile(model, (from.buffer + 1 + pick(&model->seed, BUFFERS - 1)) % BUFFERS, extents);
  transfer(model, to, from, extents, false);
  if (to.buffer < HBM_BUFFERS || pick(&model->seed, 4) == 0) return;
  // The rest of a pipeline's step: compute on the tile, and store the result.
  Tile input = pick(&model->seed, 4) ? to : pick_tile(model, to.buffer, extents);
  Tile result = pick_tile(model, pick_vmem(model), extents);
  if (result.buffer == input.buffer) result = input;
  transfer(model, result, input, extents, true);
  bool in_place = from.buffer < HBM_BUFFERS && pick(&model->seed, 3) == 0;
  if (pick(&model->seed, 4) == 0) return;
  transfer(model, in_place ? from : pick_tile(model, pick(&model->seed, HBM_BUFFERS), extents),
           result, extents, false);
}

static void check_program(Model *model, const int32_t *input) {
  text_puts(&model->source,
            ".micro increment(a: i32)\n one = const i32 1\n b = add i32 a, one\n return b\n"
            ".function main\n");
  for (int i = 0; i < BUFFERS; i++) {
    text_printf(&model->source, ".buffer b%d %s i32[%d,%d]\n", i, i < HBM_BUFFERS ? "hbm" : "vmem",
                ROWS, COLUMNS);
  }
  text_puts(&model->source, ".parameter b0 donated\n.result b0\n.result b1\n.result b2\n");
  memcpy(model->values[0], input, sizeof model->values[0]);
  for (int i = 0; i < STEPS; i++) add_step(model);
  text_puts(&model->source, "halt\n");

  Bench *bench = bench_load(1, model->source.data);
  // The second launch meets recycled memory, and an argument that another owner still holds.
  for (int launch = 0; launch < 2; launch++) {
    bench_set_argument(bench, 0, 0, input, sizeof model->values[0]);
    Storage *held = launch ? storage_retain(bench->arguments[0][0]) : NULL;
    bench_run(bench);
    int wrong = held && memcmp(storage_data(held), input, sizeof model->values[0]) != 0;
    for (int i = 0; i < HBM_BUFFERS * ELEMENTS; i++) {
      int32_t expected = model->values[i / ELEMENTS][i % ELEMENTS];
      wrong += expected != DEAD && bench_result(bench, 0, i / ELEMENTS)[i % ELEMENTS] != expected;
    }
    storage_release(held);
    cr_assert_eq(wrong, 0, "%d wrong elements from\n%s", wrong, model->source.data);
  }
  bench_destroy(bench);
}

Test(memory, random_programs_agree_with_plain_arrays) {
  int32_t input[ELEMENTS];
  for (int i = 0; i < ELEMENTS; i++) input[i] = 100 * (i + 1);
  for (int seed = 0; seed < PROGRAMS; seed++) {
    Model *model = calloc(1, sizeof *model);
    model->seed = (uint64_t)seed;
    check_program(model, input);
    text_free(&model->source);
    free(model);
  }
}

Test(memory, a_whole_copy_shares_storage_and_a_donated_update_stays_in_place) {
  Bench *bench = bench_load(1,
                            ".function main\n.buffer kept hbm i32[4]\n.buffer given hbm i32[4]\n"
                            ".buffer copy hbm i32[4]\n.parameter kept\n.parameter given donated\n"
                            ".result copy\n.result given\n"
                            "dma 0, copy(1) <- kept(1) over [4]\n"
                            "dma 0, given[1](1) <- kept(1) over [2]\n wait 0, 2\n halt\n");
  bench_set_argument(bench, 0, 0, (int32_t[]){1, 2, 3, 4}, 16);
  bench_set_argument(bench, 0, 1, (int32_t[]){5, 6, 7, 8}, 16);
  Storage *given = bench->arguments[0][1];
  bench_run(bench);
  cr_expect_eq(bench->results[0][0], bench->arguments[0][0]);
  cr_expect_null(bench->arguments[0][1]);
  cr_expect_eq(bench->results[0][1], given);
  cr_expect_arr_eq(bench_result(bench, 0, 1), ((int32_t[]){5, 1, 2, 8}), 16);
  bench_destroy(bench);
}

Test(memory, timing_only_computes_what_steers_and_nothing_else) {
  Bench *bench = bench_load(1,
                            ".function main\n.buffer count hbm i32[]\n.buffer n vmem i32[]\n"
                            ".buffer huge hbm f32[1024,1024,1024] slots=2\n.buffer out hbm i32[]\n"
                            ".parameter count\n.result out\n"
                            "dma!steers 0, n <- count over []\n wait 0, 1\n"
                            "load!steers r1, n over []\n top: loop r2, 0, r1, done\n"
                            "dma 0, huge{1}(1) <- huge(1) over [1073741824]\n wait 0, 1\n"
                            "next top\n done: halt\n");
  bench->launch.timing_only = true;
  bench_expect_error(bench, ERR_PRECONDITION, "test.s:12:1: replica 0");
  bench_set_argument(bench, 0, 0, (int32_t[]){3}, 4);
  cr_expect_eq(bench_run(bench) / (2 << 22), 3);
  cr_expect_not(storage_is_computed(bench->results[0][0]));
  bench_destroy(bench);
}

// Each matmul adds 128 times the one value of its weights, which change after every third.
Test(memory, a_matmul_sees_every_change_of_weights_that_it_keeps_packed) {
#define THRICE(label)                                                                          \
  label ": loop r1, 0, 3, after_" label                                                        \
        "\n"                                                                                   \
        "matmul 0, 1, 1, 1, 1, sum(128, 1, 0) <- ones(128, 0, 1), tile(0, 1, 128) over [128, " \
        "128, 128]\n"                                                                          \
        "next " label "\n after_" label ": "
  Bench *bench = bench_load(1,
    ".micro one()\n y = const i32 1\n return y\n"
    ".micro tenfold(x: i32)\n ten = const i32 10\n y = mul i32 x, ten\n return y\n"
    ".function main\n"
    ".buffer out hbm i32[128,128]\n.buffer far hbm i32[128,128]\n"
    ".buffer ones vmem i32[128,128]\n.buffer tile vmem i32[128,128]\n"
    ".buffer sum vmem i32[128,128]\n.result out\n"
    "map one, ones(1) <- over [16384]\n"
    "map one, tile(1) <- over [16384]\n" THRICE("written")
    "map tenfold, tile(1) <- tile(1) over [16384]\n" THRICE("updated")
    "dma 0, far(1) <- tile(1) over [16384]\n wait 0, 1\n"
    "map tenfold, tile(1) <- tile(1) over [16384]\n" THRICE("unshared")
    "dma 0, tile(1) <- far(1) over [16384]\n wait 0, 1\n" THRICE("copied")
    "dma 0, out(1) <- sum(1) over [16384]\n wait 0, 1\n halt\n");
  bench_run(bench);
  for (int i = 0; i < 128 * 128; i++) {
    cr_assert_eq(bench_result(bench, 0, 0)[i], 3 * 128 * (1 + 10 + 100 + 10));
  }
  bench_destroy(bench);
}
