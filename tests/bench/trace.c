// What tracing costs, and what reading a trace of ten million events costs.
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "runtime/tpusim.h"
#include "traces/reader.h"

enum { REPLICAS = 8, TRIALS = 21, LONG_TRACE_EVENTS = 10000000 };

// A layer and an all-reduce in a loop. The arguments are the side of the
// matrices, twice, and the number of steps.
static const char kProgram[] =
    "!m = tensor<%dx%dxf32>\n"
    "func.func @main() -> !m {\n"
    "  %%start = stablehlo.iota dim = 1 : !m\n"
    "  %%zero = stablehlo.constant dense<0> : tensor<i32>\n"
    "  %%result:2 = stablehlo.while(%%i = %%zero, %%x = %%start) : tensor<i32>, !m cond {\n"
    "    %%steps = stablehlo.constant dense<%d> : tensor<i32>\n"
    "    %%more = stablehlo.compare LT, %%i, %%steps : (tensor<i32>, tensor<i32>) -> tensor<i1>\n"
    "    stablehlo.return %%more : tensor<i1>\n"
    "  } do {\n"
    "    %%product = stablehlo.dot_general %%x, %%x, contracting_dims = [1] x [0] : (!m, !m) -> "
    "!m\n"
    "    %%layer = stablehlo.tanh %%product : !m\n"
    "    %%sum = \"stablehlo.all_reduce\"(%%layer) ({\n"
    "    ^bb0(%%a: tensor<f32>, %%b: tensor<f32>):\n"
    "      %%c = stablehlo.add %%a, %%b : tensor<f32>\n"
    "      stablehlo.return %%c : tensor<f32>\n"
    "    }) {replica_groups = dense<[[0, 1, 2, 3, 4, 5, 6, 7]]> : tensor<1x8xi64>} : (!m) -> !m\n"
    "    %%one = stablehlo.constant dense<1> : tensor<i32>\n"
    "    %%next = stablehlo.add %%i, %%one : tensor<i32>\n"
    "    stablehlo.return %%next, %%sum : tensor<i32>, !m\n"
    "  }\n"
    "  return %%result#1 : !m\n"
    "}\n";

static void check(Error *error) {
  if (!error) return;
  (void)fprintf(stderr, "%s\n", error->message);
  exit(1);
}

static double seconds_on(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

typedef struct {
  double wall_s;
  double cpu_s;
} Cost;

static Cost cost_since(Cost start) {
  return (Cost){seconds_on(CLOCK_MONOTONIC) - start.wall_s,
                seconds_on(CLOCK_PROCESS_CPUTIME_ID) - start.cpu_s};
}

// `trace` may be NULL.
static Cost run(int side, int steps, const char *trace) {
  Text source = {0};
  text_printf(&source, kProgram, side, side, steps);
  TpusimClient *client = NULL;
  TpusimExecutable *executable = NULL;
  TpusimBuffer *results[REPLICAS];
  check(tpusim_client_create(&(TpusimClientOptions){sizeof(TpusimClientOptions), .trace = trace},
                             &client));
  check(tpusim_compile(client, source.data, source.size,
                       &(TpusimCompileOptions){sizeof(TpusimCompileOptions), .replicas = REPLICAS},
                       &executable));
  Cost start = cost_since((Cost){0});
  check(tpusim_launch(executable, NULL, NULL, results, NULL));
  check(tpusim_buffer_wait(results[0], NULL));
  check(tpusim_client_close(client));
  Cost cost = cost_since(start);
  for (int i = 0; i < REPLICAS; i++) tpusim_buffer_release(results[i]);
  tpusim_executable_release(executable);
  tpusim_client_release(client);
  text_free(&source);
  return cost;
}

static double count_events(const char *path, double *out_bytes) {
  Trace *trace = NULL;
  check(trace_load(path, &trace));
  double events = (double)trace->event_count;
  *out_bytes = (double)trace->file.size;
  trace_destroy(trace);
  return events;
}

static int by_value(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static double median(double *trials) {
  qsort(trials, TRIALS, sizeof *trials, by_value);
  return trials[TRIALS / 2];
}

// Returns the events of one step. The machine's speed drifts, so each traced run is compared with
// the untraced one just before it.
static double measure_overhead(int side, int steps, const char *path) {
  double plain_s[TRIALS], wall_ratios[TRIALS], cpu_ratios[TRIALS];
  for (int trial = 0; trial < TRIALS; trial++) {
    Cost plain = run(side, steps, NULL), traced = run(side, steps, path);
    plain_s[trial] = plain.wall_s;
    wall_ratios[trial] = traced.wall_s / plain.wall_s;
    cpu_ratios[trial] = traced.cpu_s / plain.cpu_s;
  }
  double bytes = 0, events = count_events(path, &bytes);
  printf("%6d%10.0f%10.3f%+10.1f%%%+10.1f%%%14.2f\n", side, events, median(plain_s),
         100 * (median(wall_ratios) - 1), 100 * (median(cpu_ratios) - 1), bytes / events);
  return events / steps;
}

// The command does it, so that the memory is its own.
static void measure_report(const char *name, char *const *words) {
  (void)fflush(stdout);
  double start_s = seconds_on(CLOCK_MONOTONIC);
  pid_t child = fork();
  if (child == 0) _exit(freopen("/dev/null", "w", stdout) ? execv(words[0], words) : 1);
  int status = 1;
  struct rusage usage;
  if (wait4(child, &status, 0, &usage) < 0 || status)
    check(FAIL(ERR_INTERNAL, "%s failed", words[0]));
  printf("%-14s%6.2f s, %.2f s of CPU, %ld MiB\n", name, seconds_on(CLOCK_MONOTONIC) - start_s,
         (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
             (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6,
         usage.ru_maxrss / 1024);
}

int main(void) {
  char trace[] = "build/bench/long.trace", page[] = "build/bench/long.html",
       command[] = "build/tpusim";
  printf("%6s%10s%10s%11s%11s%14s\n", "side", "events", "untraced", "more wall", "more CPU",
         "bytes/event");
  measure_overhead(512, 3, trace);
  measure_overhead(128, 100, trace);
  double step_events = measure_overhead(8, 4000, trace), bytes = 0;

  run(8, (int)(LONG_TRACE_EVENTS / step_events) + 1, trace);
  printf("\n%.0f events\n", count_events(trace, &bytes));
  measure_report("report", (char *[]){command, "report", trace, NULL});
  measure_report("report --html", (char *[]){command, "report", trace, "--html", page, NULL});
  struct stat status;
  if (stat(page, &status) == 0) printf("the page has %.1f MB\n", (double)status.st_size / 1e6);
  return 0;
}
