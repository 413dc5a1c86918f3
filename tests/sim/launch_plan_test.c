// From its third time on, a launch plays a tape. It must give what a full run would.
#include "sim/decode.h"
#include "tests/sim/bench.h"

TestSuite(launch_plan, .timeout = 60);

enum { DEVICES = 4 };

// Each device sends one of its two numbers to the next device. `choose` sets r3 to which.
static Bench *load_ring(const char *choose, const char *parameter) {
  Text text = {0};
  text_printf(&text,
              ".collective all collective_permute groups=[0, 0, 0, 0]\n.function main\n"
              ".buffer in hbm i32[2]\n.buffer near vmem i32[2]\n.buffer out hbm i32[]\n"
              ".buffer spare vmem i32[]\n.parameter in%s\n.result out\n"
              "dma 0, near <- in\n wait 0, 1\n device_id r1\n rem r2, r1+1, 4\n %s\n"
              "collective.begin all\n dma.remote r2, 0, 1, out <- near[r3] over []\n"
              "wait 0, 1\n wait 1, 1\n collective.end all\n halt\n",
              parameter, choose);
  Bench *bench = bench_load(DEVICES, text.data);
  text_free(&text);
  return bench;
}

static const char kByDevice[] = "rem r3, r1, 2";
static const char kByValue[] = "load r3, near over []\n rem r3, r3, 2";

// Gives device d the numbers first + d and 100 + first + d.
static int64_t run_from(Bench *bench, int first) {
  for (int d = 0; d < DEVICES; d++)
    bench_set_argument(bench, d, 0, (int32_t[]){first + d, 100 + first + d}, 8);
  return bench_run(bench);
}

static void expect_sent(const Bench *bench, int first, int shift) {
  for (int d = 0; d < DEVICES; d++)
    cr_expect_eq(*bench_result(bench, (d + 1) % DEVICES, 0), first + d + (d + shift) % 2 * 100);
}

Test(launch_plan, gives_new_values_and_the_same_time) {
  for (int donates = 0; donates < 2; donates++) {
    Bench *bench = load_ring(kByDevice, donates ? " donated" : "");
    int64_t cycles = run_from(bench, 0);
    double ici_bytes = bench->launch.ici_bytes;
    cr_expect_null(bench->machine->launch_plan);
    for (int first = 1; first < 5; first++) {
      for (int d = 0; d < DEVICES; d++) bench->devices[d].start_ps += 777000;
      cr_expect_eq(run_from(bench, first), cycles);
      cr_expect_eq(bench->launch.ici_bytes, ici_bytes);
      cr_expect_eq(bench->launch.collectives[COLLECTIVE_PERMUTE], 1);
      cr_expect_not_null(bench->machine->launch_plan);
      expect_sent(bench, first, 0);
    }
    bench_destroy(bench);
  }
}

Test(launch_plan, a_late_device_delays_the_others) {
  Bench *bench = load_ring(kByDevice, "");
  int64_t cycles = 0;
  for (int i = 0; i < 3; i++) cycles = run_from(bench, i);
  bench->devices[2].start_ps = 5000000;
  for (int i = 0; i < 4; i++) cr_expect_eq(run_from(bench, i), cycles + 5000);
  bench_destroy(bench);
}

Test(launch_plan, is_given_up_when_a_load_reads_another_value) {
  Bench *bench = load_ring(kByValue, "");
  for (int i = 0; i < 3; i++) run_from(bench, 0);
  cr_expect_not_null(bench->machine->launch_plan);
  expect_sent(bench, 0, 0);
  for (int i = 0; i < 3; i++) {
    run_from(bench, 1);
    expect_sent(bench, 1, 1);
    cr_expect_null(bench->machine->launch_plan);
  }
  bench_destroy(bench);
}

// The `free` keeps the outer loop from being bound.
Test(launch_plan, gives_way_to_a_long_bound_loop_and_not_to_many_short_ones) {
  for (int inner = 4; inner <= 1000; inner *= 250) {
    Text text = {0};
    text_printf(&text,
                "outer: loop r4, 0, %d, done\n free spare\n inner: loop r5, 0, %d, after\n"
                "rem r3, r1, 2\n next inner\n after: next outer\n done:",
                2000 / inner, inner);
    Bench *bench = load_ring(text.data, "");
    bench->launch.check_races = false;
    for (int i = 0; i < 3; i++) run_from(bench, i);
    expect_sent(bench, 2, 0);
    cr_expect_eq(!bench->machine->launch_plan, inner == 1000);
    bench_destroy(bench);
    text_free(&text);
  }
}

Test(launch_plan, is_not_made_if_a_failed_load_would_lose_a_donation) {
  Bench *bench = load_ring(kByValue, " donated");
  for (int i = 0; i < 3; i++) run_from(bench, 0);
  cr_expect_null(bench->machine->launch_plan);
  run_from(bench, 1);
  expect_sent(bench, 1, 1);
  bench_destroy(bench);
}
