// cost_analysis(), memory_analysis() and as_text().
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/util.h"
#include "runtime/client.h"
#include "runtime/pjrt/executable.h"

typedef struct {
  PjrtExecutable *executable;
  char *json;  // NULL if there is no estimate.
  json_t *summary;
  Error *failure;
} Estimate;

static Error *list_costs(void *context) {
  Estimate *estimate = context;
  Arena *arena = estimate->executable->arena;
  VEC(NamedValue) costs = {0};
  const char *key;
  json_t *value;
  json_object_foreach(estimate->summary, key, value) {
    if (!json_is_number(value) || !strcmp(key, "version") || !strcmp(key, "compilations")) continue;
    if (!strcmp(key, "flops")) continue;
    const char *name = arena_printf(arena, "%s", key);
    VEC_PUSH(arena, &costs, pjrt_named_float(name, json_number_value(value)));
  }
  // An executable that was assembled, or stored without these counts, has only the summary's.
  const Program *program = estimate->executable->program;
  const StaticCost *cost = &program->cost;
  double flops = cost->flops ? (double)cost->flops
                             : json_number_value(json_object_get(estimate->summary, "flops")) /
                                   program_device_count(program);
  VEC_PUSH(arena, &costs, pjrt_named_float("flops", flops));
  VEC_PUSH(arena, &costs, pjrt_named_float("transcendentals", (double)cost->transcendentals));
  VEC_PUSH(arena, &costs, pjrt_named_float("bytes accessed", (double)cost->bytes_accessed));
  if (estimate->failure) {
    const char *reason = arena_printf(arena, "%s", estimate->failure->message);
    VEC_PUSH(arena, &costs, pjrt_named_string("no_estimate", reason));
  } else {
    // XLA's name for the time, which existing tools read.
    double time_us = json_number_value(json_object_get(estimate->summary, "device_time_us"));
    VEC_PUSH(arena, &costs, pjrt_named_float("optimal_seconds", time_us * 1e-6));
  }
  if (estimate->executable->wants_summary) {
    const char *json = arena_printf(arena, "%s", estimate->json);
    VEC_PUSH(arena, &costs, pjrt_named_string("summary", json));
  }
  estimate->executable->costs = (NamedValues){costs.items, costs.count};
  return NULL;
}

static Error *estimate_summary(const PjrtExecutable *executable, char **out_json) {
  bool counts = executable->wants_summary && pjrt_process_counts_estimates();
  EstimateOptions options = {.cancel = pjrt_interrupt_estimate_flag(),
                             .recorder = counts ? pjrt_process_retain_client() : NULL};
  Error *error = executable_estimate(executable->runtime, options, out_json);
  if (options.recorder) client_unref(options.recorder);
  return error;
}

TpusimError *tpusim_jax_estimate(PjrtTopology *topology, const char *text, size_t size,
                                 const char *options, size_t options_size, char **out_json) {
  ProgramText program = {.code = (char *)text, .code_size = size, .format = pjrt_text("mlir")};
  TopologyCompileArgs args = {
      .topology = topology, .program = &program, .options = {options, options_size}};
  TRY(pjrt_topology_compile(&args));
  Error *error = estimate_summary(args.executable, out_json);
  pjrt_executable_release(args.executable);
  return error;
}

// A program whose time depends on its arguments has no estimate, and that is no failure.
static Error *estimate_costs(PjrtExecutable *executable) {
  Estimate estimate = {.executable = executable};
  estimate.failure = estimate_summary(executable, &estimate.json);
  if (estimate.failure && (executable->wants_summary || estimate.failure->code == ERR_CANCELLED)) {
    return estimate.failure;
  }
  if (!estimate.failure) estimate.summary = json_loads(estimate.json, 0, NULL);
  Error *error = estimate.failure || estimate.summary
                     ? arena_guard(executable->arena, list_costs, &estimate)
                     : error_out_of_memory();
  json_decref(estimate.summary);
  tpusim_free(estimate.json);
  error_free(estimate.failure);
  return error;
}

Error *pjrt_executable_cost(ExecutableCostArgs *args) {
  PjrtExecutable *executable = args->executable;
  pthread_mutex_lock(&executable->lock);
  Error *error = executable->costs.count ? NULL : estimate_costs(executable);
  args->properties = executable->costs.items;
  args->count = executable->costs.count;
  pthread_mutex_unlock(&executable->lock);
  return error;
}

Error *pjrt_executable_code_size(ExecutableSizeArgs *args) {
  TRY(pjrt_executable_make_elf(args->executable));
  args->size = args->executable->elf.size;
  return NULL;
}

static int64_t host_bytes(const ParameterOrResult *ports, const PortTable *table) {
  int64_t total = 0;
  for (size_t i = 0; i < table->count; i++) {
    if (table->memories[i] != MEMORY_DEVICE) total += shape_bytes(&ports[i].shape);
  }
  return total;
}

static int64_t host_peak_bytes(const Routine *entry) {
  int64_t peak = 0;
  for (int i = 0; i < entry->buffers.count; i++) {
    const Buffer *buffer = &entry->buffers.items[i];
    if (buffer->space == SPACE_HOST)
      peak = MAX(peak, buffer->address + buffer_padded_bytes(buffer));
  }
  return peak;
}

Error *pjrt_executable_memory(ExecutableMemoryArgs *args) {
  const PjrtExecutable *executable = args->executable;
  const ExecutableMemory *memory = executable_memory(executable->runtime);
  const Routine *entry = &executable->program->routines.items[0];
  // As in XLA, constants count as code.
  int64_t lasting = memory->constant_bytes + memory->argument_bytes + memory->result_bytes -
                    memory->aliased_bytes;
  int64_t peak = lasting + memory->temporary_bytes;
  ExecutableMemoryArgs answer = {
      .header = args->header,
      .executable = args->executable,
      .device = {memory->constant_bytes, memory->argument_bytes, memory->result_bytes,
                 memory->aliased_bytes, memory->temporary_bytes},
      .host = {.arguments = host_bytes(entry->parameters.items, &executable->parameters),
               .outputs = host_bytes(entry->results.items, &executable->results)},
      .peak = peak,
      .total = peak,
      .allocated = peak,
      .allocated_throughout = lasting,
      .unpadded_temporaries = MIN(hbm_unpadded_temporary_bytes(entry), memory->temporary_bytes),
  };
  answer.host.temporaries =
      MAX(host_peak_bytes(entry) - answer.host.arguments - answer.host.outputs, 0);
  pjrt_answer(args, &answer, sizeof answer);
  return NULL;
}

static void put_bytes(Text *out, Bytes bytes, bool with_dashes) {
  const unsigned char *at = (const unsigned char *)bytes.data;
  for (const unsigned char *end = at + bytes.size; at < end; at++) {
    if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\') {
      text_printf(out, "\\%02X", *at);
    } else {
      text_printf(out, "%c", with_dashes && *at == '_' ? '-' : *at);
    }
  }
}

static void put_escaped(Text *out, const char *string, bool with_dashes) {
  put_bytes(out, pjrt_text(string), with_dashes);
}

static void put_type(Text *out, const Shape *shape) {
  if (shape->dtype == DTYPE_TOKEN) {
    text_puts(out, "!stablehlo.token");
    return;
  }
  text_puts(out, "tensor<");
  for (int d = 0; d < shape->rank; d++) text_printf(out, "%" PRId64 "x", shape->dims[d]);
  text_printf(out, "%s>", dtype_name(shape->dtype));
}

static void put_types(Text *out, const ParameterOrResult *ports, int count, bool with_names) {
  for (int i = 0; i < count; i++) {
    if (i) text_puts(out, ", ");
    if (with_names) text_printf(out, "%%argument%d: ", i);
    put_type(out, &ports[i].shape);
  }
}

// The category is spelled as in HLO, where people look for "all-reduce" and "tpu_custom_call".
static void put_site(Text *out, const Program *program, int index) {
  const Site *site = &program->sites.items[index];
  bool is_kernel = !strcmp(site->category, "pallas_call");
  text_puts(out, "stablehlo.custom_call @\"");
  put_escaped(out, is_kernel ? "tpu_custom_call" : site->category, !is_kernel);
  text_puts(out, "\"() {has_side_effect = true, ");
  if (is_kernel && index + 1 < program->sites.count &&
      !strcmp(site[1].category, "kernel_metadata")) {
    text_puts(out, "mhlo.frontend_attributes = {kernel_metadata = \"");
    put_escaped(out, site[1].detail, false);
    text_puts(out, "\"}, ");
  }
  text_puts(out, "backend_config = \"");
  put_escaped(out, site->detail, false);
  text_puts(out, " at ");
  put_escaped(out, site->file, false);
  text_printf(out, ":%d\"} : () -> () loc(\"", site->line);
  put_escaped(out, site->name, false);
  text_puts(out, "\")\n");
}

// JAX prints only HLO, and converts this module to it: one device's signature, and a custom call
// for each op of the device code.
static Error *write_listing(const PjrtExecutable *executable, Text *out) {
  const Program *program = executable->program;
  const Routine *entry = &program->routines.items[0];
  bool *listed = calloc(program->sites.count + 1, sizeof *listed);
  if (!listed) return error_out_of_memory();
  text_puts(out, "module @\"");
  put_escaped(out, program->name, false);
  // A client that does not use the shardings extension reads those of the results here.
  if (executable->result_sharding.data) {
    text_puts(out, "\" attributes {mhlo.spmd_output_sharding = \"");
    put_bytes(out, executable->result_sharding, false);
  }
  text_puts(out, executable->result_sharding.data ? "\"}" : "\"");
  text_puts(out, " {\nfunc.func @main(");
  put_types(out, entry->parameters.items, entry->parameters.count, true);
  text_puts(out, ") -> (");
  put_types(out, entry->results.items, entry->results.count, false);
  text_puts(out, ") {\n");
  for (int i = 0; i < entry->code.count; i++) {
    int site = entry->code.items[i].site;
    // The parts of a Pallas kernel follow it, and have a slash in their names.
    for (; site > 0 && !listed[site] && strchr(program->sites.items[site].name, '/'); site--)
      listed[site] = true;
    if (site < 0 || listed[site] || site == entry->site) continue;
    listed[site] = true;
    put_site(out, program, site);
  }
  free(listed);
  for (int i = 0; i < entry->results.count; i++) {
    text_printf(out, "%%result%d = stablehlo.custom_call @result() : () -> ", i);
    put_type(out, &entry->results.items[i].shape);
    text_puts(out, " loc(\"result\")\n");
  }
  text_puts(out, "\"func.return\"(");
  for (int i = 0; i < entry->results.count; i++) text_printf(out, "%s%%result%d", i ? ", " : "", i);
  text_puts(out, ") : (");
  put_types(out, entry->results.items, entry->results.count, false);
  text_puts(out, ") -> ()\n}\n}\n");
  return text_status(out);
}

// The caller asks twice: for the size, and then for the text.
Error *pjrt_executable_text(ExecutableProgramArgs *args) {
  PjrtExecutable *executable = args->executable;
  Text *text = &executable->text;
  pthread_mutex_lock(&executable->lock);
  Error *error = text->size ? NULL : write_listing(executable, text);
  if (error) text_free(text);
  pthread_mutex_unlock(&executable->lock);
  TRY(error);
  ProgramText *program = args->program;
  if (program->code && program->code_size < text->size) {
    return FAIL(ERR_INVALID, "the program's text needs %zu bytes", text->size);
  }
  if (program->code) memcpy(program->code, text->data, text->size);
  program->code_size = text->size;
  program->format = pjrt_text("mlir");
  return NULL;
}
