// Times the kernels alone, on one thread, in CPU time. An argument picks the cases that contain it.
#include "sim/kernels/kernels.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "base/util.h"

enum { BUFFER_ELEMENTS = 1 << 23 };
typedef enum { MATMUL, COPY, ADD, GELU, SUM, MAXIMUM, SORT } Kind;

// Every element is an f32. A reduction is over the axes along which its output stands still.
typedef struct {
  const char *name;
  Kind kind;
  int rank;
  int64_t extents[7];
  int64_t strides[3][7];
  MatmulForm form;
} Case;

#define PRODUCT(m, n, k) \
  MATMUL, 3, {m, n, k}, {{n, 1, 0}, {k, 0, 1}, {0, 1, n}}, { 0, 1, 1, 1, false }

static const Case cases[] = {
    {"matmul 2048x2048x2048", PRODUCT(2048, 2048, 2048)},
    {"matmul 256x2048x2048", PRODUCT(256, 2048, 2048)},
    {"matmul 2048x1024x256", PRODUCT(2048, 1024, 256)},
    {"matmul 128x512x512", PRODUCT(128, 512, 512)},
    {"matmul 256x256x64", PRODUCT(256, 256, 64)},
    {"matmul 256x64x256", PRODUCT(256, 64, 256)},
    {"matmul 512x10x1024", PRODUCT(512, 10, 1024)},
    {"matmul 32x1024x256", PRODUCT(32, 1024, 256)},
    {"matmul 4x2048x512", PRODUCT(4, 2048, 512)},
    {"matmul 1024x1x1024", PRODUCT(1024, 1, 1024)},
    {"matmul 8x8x8", PRODUCT(8, 8, 8)},
    {"matmul left transposed",
     MATMUL,
     3,
     {256, 1024, 2048},
     {{1024, 1, 0}, {1, 0, 256}, {0, 1, 1024}},
     {0, 1, 1, 1, false}},
    {"matmul right transposed",
     MATMUL,
     3,
     {2048, 256, 1024},
     {{256, 1, 0}, {1024, 0, 1}, {0, 1024, 1}},
     {0, 1, 1, 1, false}},
    {"matmul 3x3 convolution",
     MATMUL,
     7,
     {32, 16, 16, 128, 3, 3, 64},
     {{32768, 2048, 128, 1}, {20736, 1152, 64, 0, 1152, 64, 1}, {0, 0, 0, 1, 24576, 8192, 128}},
     {0, 3, 1, 1, false}},
    {"matmul 3x3 depthwise",
     MATMUL,
     6,
     {64, 32, 16, 16, 3, 3},
     {{1, 16384, 1024, 64}, {1, 20736, 1152, 64, 1152, 64}, {1, 0, 0, 0, 192, 64}},
     {1, 3, 0, 1, false}},
    {"copy 2048x2048 transposed", COPY, 2, {2048, 2048}, {{2048, 1}, {1, 2048}}, {0}},
    {"copy 64", COPY, 1, {64}, {{1}, {1}}, {0}},
    {"add scalar", ADD, 0, {0}, {{0}}, {0}},
    {"add 64", ADD, 1, {64}, {{1}, {1}, {1}}, {0}},
    {"add 256x256 bias", ADD, 2, {256, 256}, {{256, 1}, {256, 1}, {0, 1}}, {0}},
    {"add 8M", ADD, 1, {BUFFER_ELEMENTS}, {{1}, {1}, {1}}, {0}},
    {"gelu 64K", GELU, 1, {65536}, {{1}, {1}, {1}}, {0}},
    {"gelu 8M", GELU, 1, {BUFFER_ELEMENTS}, {{1}, {1}, {1}}, {0}},
    {"sum 64", SUM, 1, {64}, {{0}, {1}}, {0}},
    {"sum 256x256 rows", SUM, 2, {256, 256}, {{1, 0}, {256, 1}}, {0}},
    {"sum 4096x2048 rows", SUM, 2, {4096, 2048}, {{1, 0}, {2048, 1}}, {0}},
    {"sum 4096x64 columns", SUM, 2, {4096, 64}, {{0, 1}, {64, 1}}, {0}},
    {"max 256x256 rows", MAXIMUM, 2, {256, 256}, {{1, 0}, {256, 1}}, {0}},
    {"max 2x2 pooling",
     MAXIMUM,
     5,
     {512, 16, 64, 2, 2},
     {{1024, 64, 1, 0, 0}, {4096, 128, 1, 2048, 64}},
     {0}},
    {"sort 1M", SORT, 1, {1 << 20}, {{1}, {1}}, {0}},
    {"sort 1024x128 rows", SORT, 2, {1024, 128}, {{128, 1}, {128, 1}}, {0}},
};

#define INPUT(number) \
  { MICRO_INPUT, DTYPE_F32, {0}, number }
#define CONSTANT(bits) \
  { MICRO_CONST, DTYPE_F32, {0}, bits }
#define STEP(op, a, b) \
  { MICRO_##op, DTYPE_F32, {a, b}, 0 }

static const MicroStep add[] = {INPUT(0), INPUT(1), STEP(ADD, 0, 1)};
static const MicroStep maximum[] = {INPUT(0), INPUT(1), STEP(MAX, 0, 1)};
static const MicroStep less[] = {INPUT(0), INPUT(1), {MICRO_LT, DTYPE_I1, {0, 1}, 0}};
static const MicroStep gelu[] = {INPUT(0),
                                 INPUT(1),
                                 CONSTANT(0x3d372713),
                                 CONSTANT(0x3f4c422a),
                                 CONSTANT(0x3f800000),
                                 CONSTANT(0x3f000000),
                                 STEP(MUL, 0, 0),
                                 STEP(MUL, 6, 0),
                                 STEP(MUL, 7, 2),
                                 STEP(ADD, 8, 0),
                                 STEP(MUL, 9, 3),
                                 STEP(TANH, 10, 0),
                                 STEP(ADD, 11, 4),
                                 STEP(MUL, 12, 5),
                                 STEP(MUL, 13, 0)};

static void check(Error *error) {
  if (!error) return;
  fprintf(stderr, "%s\n", error->message);
  exit(1);
}

static Micro *prepare(const MicroStep *steps, int count) {
  Micro *micro;
  check(micro_prepare(&(MicroProgram){count, steps, MIN(count, 2), 1, (int[]){count - 1}}, &micro));
  return micro;
}

static void run(const Kernels *kernels, const Case *c, const View *views, const Micro *micro,
                const Micro *identity) {
  IterationSpace unary = {c->rank, c->extents, 1, 1, views},
                 binary = {c->rank, c->extents, 1, 2, views};
  uint32_t reduced = 0;
  for (int axis = 0; axis < c->rank; axis++) reduced |= (uint32_t)!c->strides[0][axis] << axis;
  switch (c->kind) {
    case MATMUL: check(kernels_matmul(kernels, &binary, &c->form, NULL)); break;
    case COPY: kernels_copy(kernels, &unary); break;
    case ADD:
    case GELU: check(kernels_map(kernels, &binary, micro)); break;
    case SUM:
    case MAXIMUM: check(kernels_reduce(kernels, &unary, identity, micro, reduced)); break;
    case SORT: check(kernels_sort(kernels, &unary, micro, c->rank - 1, INT64_MAX)); break;
  }
}

static double cpu_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

// The back ends take turns, so that a busy machine slows them alike.
static void measure(const Case *c, float **buffers) {
  Micro *identity = prepare(add, 1);
  Micro *micro = c->kind == GELU ? prepare(gelu, COUNT_OF(gelu))
                                 : prepare(c->kind == MAXIMUM ? maximum
                                           : c->kind == SORT  ? less
                                                              : add,
                                           3);
  View views[3];
  for (int i = 0; i < 3; i++) views[i] = (View){buffers[i], DTYPE_F32, c->strides[i], 0};
  double work = 1, best_ns[2] = {INFINITY, INFINITY}, start = cpu_ns();
  for (int axis = 0; axis < c->rank; axis++) work *= (double)c->extents[axis];
  int repeats = (int)(1 + 1e6 / (work + 1000));
  for (int trial = 0; trial < 6 || cpu_ns() - start < 1e8; trial++) {
    Kernels kernels = kernels_make(NULL, true, kernels_available(trial % 2));
    double before = cpu_ns();
    for (int i = 0; i < repeats; i++) run(&kernels, c, views, micro, identity);
    best_ns[trial % 2] = fmin(best_ns[trial % 2], (cpu_ns() - before) / repeats);
  }
  printf("%-28s %12.3f us %9.3f %-14s %6.2f\n", c->name, best_ns[0] / 1e3,
         c->kind == MATMUL ? 2 * work / best_ns[0] : best_ns[0] / work,
         c->kind == MATMUL ? "GFLOP/s" : "ns an element", best_ns[1] / best_ns[0]);
  micro_destroy(identity);
  micro_destroy(micro);
}

int main(int argc, char **argv) {
  float *buffers[3];
  for (int i = 0; i < 3; i++) {
    buffers[i] = aligned_alloc(2 << 20, BUFFER_ELEMENTS * sizeof(float));
    if (!buffers[i]) check(error_out_of_memory());
    madvise(buffers[i], BUFFER_ELEMENTS * sizeof(float), MADV_HUGEPAGE);  // As the machine does.
    for (uint64_t j = 0; j < BUFFER_ELEMENTS; j++)
      buffers[i][j] = (float)(int32_t)hash_mix(hash_mix(1, j), 1) * 0x1p-30F;
  }
  printf("%s kernels on one thread, and their speed-up over the next back end\n",
         kernels_available(0));
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    if (argc < 2 || strstr(cases[i].name, argv[1])) measure(&cases[i], buffers);
  }
  for (int i = 0; i < 3; i++) free(buffers[i]);
  return 0;
}
