// Random programs whose devices often hold the same values. Plain arrays give the expected ones.
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "sim/shortcuts/launch_plan.h"
#include "tests/sim/bench.h"

TestSuite(pruning, .timeout = 120);

enum { DEVICES = 16, SIZE = 512, VMEM_BUFFERS = 4, BUFFERS = 6, PROGRAMS = 150 };

// Register r1 holds the device's index, and r2 that modulo 4.
typedef struct {
  uint64_t state;
  Text text;
  uint32_t values[BUFFERS][DEVICES][SIZE];
} Script;

static int pick_other(Script *script, int count, int taken) {
  int other = pick(&script->state, count - 1);
  return other + (other >= taken);
}

static int pick_length(Script *script) {
  return SIZE >> pick(&script->state, 3) * pick(&script->state, 3);
}

static void add_copy(Script *script, int to, int from, int length) {
  int stride = length < SIZE && !pick(&script->state, 4) ? 2 : 1;
  int by_device = length * stride + 3 <= SIZE && !pick(&script->state, 6);
  int target = pick(&script->state, SIZE / length) * length;
  int source = by_device ? 0 : pick(&script->state, SIZE / length / stride) * length;
  text_printf(&script->text, "dma 0, b%d[%d](1) <- b%d[r%d+%d](%d) over [%d]\n wait 0, 1\n", to,
              target, from, 2 * by_device, source, stride, length);
  for (int d = 0; d < DEVICES; d++) {
    const uint32_t *first = &script->values[from][d][source + by_device * (d % 4)];
    for (ptrdiff_t i = 0; i < length; i++) script->values[to][d][target + i] = first[i * stride];
  }
}

// Each device sends a part to every member of its group.
static void add_gather(Script *script, int to, int from, int members) {
  int length = SIZE / members >> !pick(&script->state, 4),
      source = pick(&script->state, members) * length;
  text_printf(&script->text, "collective.begin all\n rem r3, r1, %d\n sub r4, r1, r3\n", members);
  for (int i = 0; i < members; i++) {
    text_printf(&script->text,
                "rem r5, r3+%d, %d\n add r5, r5, r4\n mul r6, r3, %d\n"
                "dma.remote r5, 1, 2, b%d[r6](1) <- b%d[%d](1) over [%d]\n",
                i, members, length, to, from, source, length);
  }
  text_printf(&script->text, "wait 1, %d\n wait 2, %d\n collective.end all\n", members, members);
  for (int d = 0; d < DEVICES; d++) {
    for (ptrdiff_t i = 0; i < members; i++) {
      memcpy(&script->values[to][d][i * length], &script->values[from][d - d % members + i][source],
             (size_t)length * sizeof(uint32_t));
    }
  }
}

static void add_free(Script *script, int buffer) {
  text_printf(&script->text, "free b%d\n", buffer);
  memset(script->values[buffer], 0, sizeof script->values[buffer]);
}

// The result may replace an input, go straight out to HBM, or be the last use of `other`.
static void add_map(Script *script, int to, int other) {
  int length = pick_length(script), start = pick(&script->state, SIZE / length) * length;
  int first = pick(&script->state, VMEM_BUFFERS), is_last = !pick(&script->state, 4);
  text_printf(&script->text, "map mix, b%d[%d](1) <- b%d[%d](1), b%d(1)%s over [%d]\n", to, start,
              first, start, other, is_last ? "!last" : "", length);
  for (int d = 0; d < DEVICES; d++) {
    for (int i = 0; i < length; i++) {
      script->values[to][d][start + i] =
          3 * script->values[first][d][start + i] + script->values[other][d][i];
    }
  }
  if (is_last) add_free(script, other);
  if (pick(&script->state, 2)) add_copy(script, VMEM_BUFFERS + pick(&script->state, 2), to, length);
}

static void add_reduce(Script *script, int to, int from) {
  text_printf(&script->text, "reduce same, plus, 1, b%d(0, 1) <- b%d(128, 1) over [4, 128]\n", to,
              from);
  for (int d = 0; d < DEVICES; d++) {
    for (int i = 0; i < SIZE; i++) script->values[to][d][i % 128] += script->values[from][d][i];
  }
}

// Puts in a number that may differ between devices, from a register or from an index.
static void add_number(Script *script, int to) {
  int reg = pick(&script->state, 3), at = pick(&script->state, SIZE);
  text_printf(&script->text,
              pick(&script->state, 2) ? "store r%1$d+7, b%2$d[%3$d]\n"
                                      : "map same, b%2$d[%3$d] <- index[r%1$d+7] over []\n",
              reg, to, at);
  for (uint32_t d = 0; d < DEVICES; d++)
    script->values[to][d][at] = 7 + (reg == 2 ? d % 4 : reg * d);
}

static void add_step(Script *script) {
  int any = pick(&script->state, BUFFERS), another = pick_other(script, BUFFERS, any);
  int near = pick(&script->state, VMEM_BUFFERS), beside = pick_other(script, VMEM_BUFFERS, near);
  int kind = pick(&script->state, 16);
  if (kind < 4) add_copy(script, any, another, pick_length(script));
  if (kind >= 4 && kind < 7)
    add_gather(script, any, another, pick(&script->state, 2) ? 4 : DEVICES);
  if (kind >= 7 && kind < 13) add_map(script, near, beside);
  if (kind == 13) add_reduce(script, near, beside);
  if (kind == 14) add_number(script, near);
  if (kind == 15) add_free(script, near);
}

static uint32_t argument_at(int launch, int device, int index) {
  return (uint32_t)hash_mix((uint64_t)launch, (uint64_t)device * SIZE + (uint64_t)index);
}

// The two buffers in HBM are the results, and the first of them is the argument too.
static void write_script(Script *script, int launch) {
  text_puts(&script->text,
            ".micro same(a: i32)\n return a\n"
            ".micro plus(a: i32, b: i32)\n c = add i32 a, b\n return c\n"
            ".micro mix(a: i32, b: i32)\n three = const i32 3\n c = mul i32 a, three\n"
            "d = add i32 c, b\n return d\n"
            ".collective all all_gather groups=[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]\n"
            ".function main\n");
  for (int i = 0; i < BUFFERS; i++)
    text_printf(&script->text, ".buffer b%d %s i32[512]\n", i, i < VMEM_BUFFERS ? "vmem" : "hbm");
  text_puts(&script->text,
            ".parameter b4 donated\n.result b4\n.result b5\n device_id r1\n rem r2, r1, 4\n");
  for (int i = 0; i < DEVICES * SIZE; i++)
    script->values[4][i / SIZE][i % SIZE] = argument_at(launch, i / SIZE, i % SIZE);
  add_gather(script, 0, 4, DEVICES);
  add_gather(script, 1, 4, 4);
  for (int i = 0; i < 14; i++) add_step(script);
  add_copy(script, 5, pick(&script->state, VMEM_BUFFERS), SIZE);
  text_puts(&script->text, "halt\n");
}

Test(pruning, random_programs_keep_their_values) {
  enum { LAST_LAUNCH = 3 };
  int pruned = 0;
  for (int seed = 0; seed < PROGRAMS; seed++) {
    Script *script = calloc(1, sizeof *script);
    cr_assert_not_null(script);
    script->state = (uint64_t)seed;
    write_script(script, LAST_LAUNCH);
    Bench *bench = bench_load(DEVICES, script->text.data);
    bench->launch.check_races = false;  // The programs read zeros that nothing wrote.
    for (int launch = 0; launch <= LAST_LAUNCH; launch++) {
      for (int d = 0; d < DEVICES; d++) {
        uint32_t argument[SIZE];
        for (int i = 0; i < SIZE; i++) argument[i] = argument_at(launch, d, i);
        bench_set_argument(bench, d, 0, argument, sizeof argument);
      }
      bench_run(bench);
    }
    for (int i = 0; i < 2 * DEVICES; i++) {
      cr_assert_arr_eq(bench_result(bench, i / 2, i % 2), script->values[4 + i % 2][i / 2],
                       SIZE * sizeof(uint32_t), "seed %d, device %d:\n%s", seed, i / 2,
                       script->text.data);
    }
    pruned += bench->machine->launch_plan->tape.loans.count > 0;
    bench_destroy(bench);
    text_free(&script->text);
    free(script);
  }
  cr_expect_gt(pruned, PROGRAMS / 2);
}
