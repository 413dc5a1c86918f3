#include "tests/support/sketch.h"

#include <stdlib.h>

#include "base/util.h"

enum { DEVICES = 4 };

TraceWriter *sketch_begin(void) {
  TraceWriter *writer = trace_writer_create(
      &(TraceTarget){"toy-4", "toy", DEVICES, 1, 128, 1e12, 1e10, 1e9, 1 << 30});
  if (!writer || trace_capture_begin(writer)) abort();
  sketch_define(writer, 0, "step", "f32[8]", 10);
  return writer;
}

void sketch_define(TraceWriter *writer, int id, const char *name, const char *argument,
                   int first_line) {
  static const char *const kNames[] = {"matmul", "scale", "shift", "host", "infeed", "all_gather"};
  TraceSite sites[SKETCH_SITE_COUNT];
  for (int i = 0; i < SKETCH_SITE_COUNT; i++)
    sites[i] = (TraceSite){kNames[i],
                           i == SITE_SCALE || i == SITE_SHIFT ? "elementwise" : kNames[i],
                           kNames[i],
                           "model.py",
                           i < SITE_HOST ? "jit(step)/while/body/layer/add" : "",
                           first_line + i,
                           1,
                           10 * i,
                           i == SITE_SHIFT ? SITE_SCALE : TRACE_NONE};
  static const TraceBuffer kBuffers[] = {{"f32[8]", 32, 512, SITE_MATMUL, 0, 50},
                                         {"f32[100]", 400, 1024, SITE_SCALE, 10, 20},
                                         {"f32[200]", 800, 2048, SITE_SHIFT, 20, 30}};
  trace_write_program(writer, &(TraceProgram){id, name, 1, &argument, SKETCH_SITE_COUNT, sites,
                                              COUNT_OF(kBuffers), kBuffers});
}

TraceEvent sketch_event(TraceKind kind, int detail, int device, int site, int64_t start_us,
                        int64_t end_us) {
  return (TraceEvent){kind,
                      detail,
                      .device = device,
                      .site = site,
                      .start_ps = start_us * US,
                      .end_ps = end_us * US};
}

void sketch_add(TraceWriter *writer, TraceEvent event) { trace_write(writer, &event, 1); }

void sketch_launch(TraceWriter *writer, int devices, int64_t start_us, int64_t end_us) {
  SummaryDevice list[DEVICES];
  for (int i = 0; i < devices; i++) {
    sketch_add(writer, sketch_event(TRACE_EXECUTE, 0, i, TRACE_NONE, start_us, end_us));
    list[i] = (SummaryDevice){.device = i, .hbm_peak_bytes = 3584};
  }
  sketch_add(writer,
             sketch_event(TRACE_LAUNCH, 0, TRACE_NONE, TRACE_NONE, start_us - 1, end_us + 1));
  trace_write_part(
      writer,
      &(SummaryPart){(start_us - 1) * US, (end_us + 1) * US, start_us * US, end_us * US,
                     .launches = 1, .device_count = devices, .devices = list},
      NULL);
}

Text sketch_end(TraceWriter *writer) {
  Text bytes = {0};
  if (trace_capture_end(writer, &bytes)) abort();
  trace_writer_destroy(writer);
  return bytes;
}
