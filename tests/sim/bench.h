// Runs assembly on a chip with round numbers, so that tests can work times out by hand.
//
// A cycle is 1 ns. HBM moves 1,024 bytes a cycle after a latency of 100 cycles, and a link 64 bytes
// a cycle after 1,000 for each hop and 100 at each end. A barrier takes 2,000 cycles. Each core has
// one 128-wide MXU, with a latency of 100 cycles, and a VPU that starts in 10.
#pragma once
#include <criterion/criterion.h>

#include "base/util.h"
#include "sim/machine.h"

enum { BENCH_DEVICES = 32, BENCH_PORTS = 8 };

typedef struct {
  Target target;
  Program *program;
  StoragePool *pool;
  Pool *threads;
  Machine *machine;
  Launch launch;
  DeviceRun devices[BENCH_DEVICES];
  Storage *arguments[BENCH_DEVICES][BENCH_PORTS];
  Storage *results[BENCH_DEVICES][BENCH_PORTS];
} Bench;

// `source` follows the .program line. The target is a 4 by 8 torus of two-core chips.
Bench *bench_load(int replicas, const char *source);
void bench_destroy(Bench *bench);

void bench_set_argument(Bench *bench, int device, int index, const void *data, int64_t bytes);
const int32_t *bench_result(const Bench *bench, int device, int index);

// Launches with the race checker on. The first expects success and returns device 0's cycles.
int64_t bench_run(Bench *bench);
void bench_expect_error(Bench *bench, ErrorCode code, const char *text);

// Loads, runs and destroys.
int64_t bench_cycles(int replicas, const char *source);
void bench_expect_failure(int replicas, const char *source, ErrorCode code, const char *text);

// Consumes the error.
void expect_error(Error *error, ErrorCode code, const char *text);
void expect_success(Error *error);

// Advances the seed and returns a number from 0 to `count` - 1.
static inline int pick(uint64_t *seed, int count) {
  *seed = hash_mix(*seed, 1);
  return (int)((*seed >> 20) % (uint64_t)count);
}
