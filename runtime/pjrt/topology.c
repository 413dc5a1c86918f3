// Topologies, and the descriptions of their devices.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "runtime/pjrt/plugin.h"
#include "runtime/settings.h"

static void describe_device(const Target *target, bool has_process_per_host, int id,
                            PjrtDescription *out) {
  DevicePlace place = target_device_place(target, id);
  const int *at = place.coords;
  *out = (PjrtDescription){
      .id = id,
      .process = has_process_per_host ? place.host : 0,
      .kind = target->chip.device_kind,
      .coords = {at[0], at[1], at[2]},
      .attributes = {pjrt_named_ints("coords", out->coords, 3),
                     pjrt_named_int("core_on_chip", place.core_on_chip),
                     pjrt_named_int("num_cores", target->chip.cores_per_device),
                     pjrt_named_int("slice_index", place.slice)},
  };
  snprintf(out->name, sizeof out->name,
           "TpuDevice(id=%d, process_index=%d, coords=(%d,%d,%d), core_on_chip=%d)", id,
           out->process, at[0], at[1], at[2], place.core_on_chip);
  snprintf(out->short_name, sizeof out->short_name, "TPU_%d(process=%d,(%d,%d,%d,%d))", id,
           out->process, at[0], at[1], at[2], place.core_on_chip);
}

// The key of JAX's compilation cache has this text, but not our environment variables.
static void describe_version(PjrtTopology *topology) {
  const Settings *settings = client_settings(topology->runtime);
  snprintf(topology->version, sizeof topology->version,
           "tpusim %s, target %s, chip %016" PRIx64 ", numerics %s, soft placement %s",
           tpusim_version(), settings->target.name, chip_fingerprint(&settings->target.chip),
           settings->ieee_numerics ? "ieee" : "tpu", settings->soft_placement ? "on" : "off");
}

Error *pjrt_topology_open(const Settings *settings, bool has_process_per_host,
                          PjrtTopology **out_topology) {
  PjrtTopology *topology = calloc(1, sizeof *topology);
  if (!topology) return error_out_of_memory();
  Error *error = client_create(settings, &topology->runtime);
  if (error) {
    free(topology);
    return error;
  }
  const Target *target = &client_settings(topology->runtime)->target;
  int count = topology->device_count = target->device_count;
  topology->descriptions = calloc(count, sizeof *topology->descriptions);
  topology->description_list = calloc(count, sizeof *topology->description_list);
  if (!topology->descriptions || !topology->description_list) {
    pjrt_topology_close(topology);
    return error_out_of_memory();
  }
  for (int id = 0; id < count; id++) {
    topology->description_list[id] = &topology->descriptions[id];
    describe_device(target, has_process_per_host, id, &topology->descriptions[id]);
  }
  describe_version(topology);
  *out_topology = topology;
  return NULL;
}

void pjrt_topology_close(PjrtTopology *topology) {
  if (!topology) return;
  tpusim_client_release(topology->runtime);
  free(topology->descriptions);
  free(topology->description_list);
  free(topology);
}

static bool is_named(const NamedValue *option, const char *name) {
  return option->name.size == strlen(name) && !memcmp(option->name.data, name, option->name.size);
}

static Error *check_list(const NamedValue *option) {
  if (option->kind == NAMED_INT_LIST && option->count >= 2 && option->count <= TORUS_RANK) {
    return NULL;
  }
  return FAIL(ERR_INVALID, "%.*s takes a value for each axis", (int)option->name.size,
              option->name.data);
}

static Error *put_wrap(const NamedValue *option, Text *name) {
  TRY(check_list(option));
  text_puts(name, "/wrap=");
  size_t start = name->size;
  for (size_t axis = 0; axis < option->count; axis++) {
    if (option->integers[axis]) text_append(name, &"xyz"[axis], 1);
  }
  if (name->size == start) text_puts(name, "none");
  return NULL;
}

static Error *put_host_bounds(const NamedValue *option, Text *name) {
  TRY(check_list(option));
  for (size_t axis = 0; axis < option->count; axis++) {
    text_printf(name, "%s%" PRId64, axis ? "x" : "/host=", option->integers[axis]);
  }
  return NULL;
}

// A chip's cores are grouped into devices as its chip file says, so no other grouping is accepted.
static Error *check_chip_config(const NamedValue *option, const Chip *chip) {
  if (option->kind != NAMED_STRING) return FAIL(ERR_INVALID, "chip_config_name takes a string");
  NamedValue value = {.name = {option->string, option->count}};
  bool is_megacore = chip->cores_per_device > 1;
  if (!option->count || is_named(&value, "default") ||
      (is_megacore && (is_named(&value, "megacore") || is_named(&value, "megacore_dense")))) {
    return NULL;
  }
  return FAIL(ERR_UNIMPLEMENTED, "the chip_config_name of %s is default%s, not \"%.*s\"",
              chip->name, is_megacore ? " or megacore" : "", (int)option->count, option->string);
}

static Error *read_slice_count(const NamedValue *option, const Target *target, int64_t *out_count) {
  if (option->kind != NAMED_INT || option->integer < 1) {
    return FAIL(ERR_INVALID, "num_slices takes a positive integer");
  }
  if (target->slice_count == 1) *out_count = option->integer;
  if (target->slice_count == 1 || target->slice_count == option->integer) return NULL;
  return FAIL(ERR_INVALID, "num_slices is %" PRId64 ", but %s has %d slices", option->integer,
              target->name, target->slice_count);
}

// Appends to the target's name the options that are part of it.
static Error *apply_option(const NamedValue *option, const Chip *chip, Text *name) {
  if (is_named(option, "wrap")) return put_wrap(option, name);
  if (is_named(option, "chips_per_host_bounds")) return put_host_bounds(option, name);
  if (is_named(option, "chip_config_name")) return check_chip_config(option, chip);
  if (!is_named(option, "num_slices")) {
    print_warning("the topology option %.*s has no effect", (int)option->name.size,
                  option->name.data);
  }
  return NULL;
}

// The client only compiles and estimates, so it writes no trace and no summaries.
static Error *read_compiling_settings(const Text *name, Settings *out_settings) {
  TRY(text_status(name));
  TpusimClientOptions options = {sizeof options,       .use_environment = true,
                                 .target = name->data, .host_time = "model",
                                 .threads = 1,         .timing_only = true};
  TRY(settings_read(&options, out_settings));
  out_settings->trace_path = out_settings->logdir = NULL;
  out_settings->only_compiles = true;
  *out_settings->launcher = 0;
  return NULL;
}

static Error *open_for_compiling(Bytes given_name, NamedValues options,
                                 PjrtTopology **out_topology) {
  Text name = {0};
  text_append(&name, given_name.data, given_name.size);
  Settings settings;
  Error *error = read_compiling_settings(&name, &settings);
  if (!error && options.count) {
    int64_t slices = 1;
    for (size_t i = 0; !error && i < options.count; i++) {
      if (!is_named(&options.items[i], "num_slices")) continue;
      error = read_slice_count(&options.items[i], &settings.target, &slices);
    }
    name.size = 0;
    if (slices > 1) text_printf(&name, "%" PRId64 "x", slices);
    text_puts(&name, settings.target.name);
    for (size_t i = 0; !error && i < options.count; i++) {
      error = apply_option(&options.items[i], &settings.target.chip, &name);
    }
    if (!error) error = read_compiling_settings(&name, &settings);
  }
  text_free(&name);
  if (error) return error;
  bool names_hosts = strstr(settings.target.name, "/host=");
  return pjrt_topology_open(&settings, names_hosts, out_topology);
}

Error *pjrt_topology_create(TopologyCreateArgs *args) {
  return open_for_compiling(args->name, args->options, &args->topology);
}

TpusimError *tpusim_jax_open_topology(const char *target, PjrtTopology **out_topology) {
  return open_for_compiling(pjrt_text(target), (NamedValues){0}, out_topology);
}

Error *pjrt_topology_destroy(TopologyArgs *args) {
  pjrt_topology_close(args->topology);
  return NULL;
}

Error *pjrt_topology_serialize(TopologyBytesArgs *args) {
  args->bytes = pjrt_lend(pjrt_text(tpusim_client_target(args->topology->runtime)));
  return NULL;
}

Error *pjrt_topology_deserialize(TopologyDeserializeArgs *args) {
  return open_for_compiling(args->bytes, (NamedValues){0}, &args->topology);
}

Error *pjrt_topology_platform(TopologyTextArgs *args) {
  args->text = pjrt_text("tpu");
  return NULL;
}

Error *pjrt_topology_version(TopologyTextArgs *args) {
  args->text = pjrt_text(args->topology->version);
  return NULL;
}

Error *pjrt_topology_fingerprint(TopologyFingerprintArgs *args) {
  args->fingerprint = hash_bytes(0, args->topology->version, strlen(args->topology->version));
  return NULL;
}

Error *pjrt_topology_attributes(TopologyAttributesArgs *args) {
  args->attributes = (NamedValues){0};
  return NULL;
}

Error *pjrt_topology_devices(TopologyDevicesArgs *args) {
  args->descriptions = args->topology->description_list;
  args->count = args->topology->device_count;
  return NULL;
}

Error *pjrt_description_id(DescriptionNumberArgs *args) {
  args->number = args->description->id;
  return NULL;
}

Error *pjrt_description_process(DescriptionNumberArgs *args) {
  args->number = args->description->process;
  return NULL;
}

Error *pjrt_description_attributes(DescriptionAttributesArgs *args) {
  args->attributes = args->description->attributes;
  args->count = DESCRIPTION_ATTRIBUTES;
  return NULL;
}

Error *pjrt_description_kind(DescriptionTextArgs *args) {
  args->text = pjrt_text(args->description->kind);
  return NULL;
}

Error *pjrt_description_name(DescriptionTextArgs *args) {
  args->text = pjrt_text(args->description->name);
  return NULL;
}

Error *pjrt_description_short_name(DescriptionTextArgs *args) {
  args->text = pjrt_text(args->description->short_name);
  return NULL;
}
