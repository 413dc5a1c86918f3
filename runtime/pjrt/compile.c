// Makes executables: from StableHLO or HLO, from stored bytes, or from one compiled for a topology.
#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/util.h"
#include "runtime/pjrt/executable.h"
#include "runtime/pjrt/protobuf.h"

enum { STORED_VERSION = 1 };

typedef struct {
  PjrtExecutable *executable;
  PjrtTopology *topology;
  Bytes options;
  Bytes source;  // One of these three is set.
  Bytes stored;
  Bytes elf;
  CompileOptions compile;
  bool is_hlo;
  bool portable;
  const char *trace_path;
} CompileJob;

static bool *copy_flags(Arena *arena, const protobuf_c_boolean *flags, size_t count) {
  bool *copy = ARENA_ARRAY(arena, bool, count);
  for (size_t i = 0; i < count; i++) copy[i] = flags[i];
  return copy;
}

static Error *read_counts(CompileJob *job, int64_t replicas, int64_t partitions) {
  int available = job->topology->device_count;
  if (replicas < 1 || partitions < 1 || replicas > available || partitions > available / replicas) {
    return FAIL(ERR_INVALID,
                "the program needs %" PRId64 " replicas of %" PRId64
                " partitions, and %s has %d devices",
                replicas, partitions, tpusim_client_target(job->topology->runtime), available);
  }
  job->compile.replicas = (int)replicas;
  job->compile.partitions = (int)partitions;
  return NULL;
}

static Error *read_devices(CompileJob *job, const Pjrt__BuildOptions *build) {
  const Pjrt__DeviceAssignment *assignment = build->device_assignment;
  Arena *arena = job->executable->arena;
  if (assignment) {
    TRY(read_counts(job, assignment->replica_count, assignment->partition_count));
  } else {
    TRY(read_counts(job, build->replicas ? build->replicas : 1,
                    build->partitions ? build->partitions : 1));
  }
  size_t replicas = job->compile.replicas, partitions = job->compile.partitions;
  int *ids = ARENA_ARRAY(arena, int, replicas *partitions);
  bool *taken = ARENA_ARRAY(arena, bool, job->topology->device_count);
  for (size_t i = 0; i < replicas * partitions; i++) {
    size_t replica = i / partitions, partition = i % partitions;
    if (assignment && (assignment->n_partitions != partitions ||
                       assignment->partitions[partition]->n_replica_device_ids != replicas)) {
      return FAIL(ERR_INVALID, "the device assignment does not list %zu by %zu devices", replicas,
                  partitions);
    }
    int64_t id =
        assignment ? assignment->partitions[partition]->replica_device_ids[replica] : (int64_t)i;
    if (id < 0 || id >= job->topology->device_count || taken[id]) {
      return FAIL(ERR_INVALID, "the device assignment repeats device %" PRId64 ", or %s lacks it",
                  id, tpusim_client_target(job->topology->runtime));
    }
    taken[id] = true;
    ids[i] = (int)id;
  }
  job->compile.device_ids = job->executable->device_ids = ids;
  return NULL;
}

// Passes an option of XLA's on to the compiler, as if it were a flag.
static void add_xla_flag(CompileJob *job, const char *name, const Pjrt__Override__Value *value) {
  Arena *arena = job->executable->arena;
  const char *before = job->compile.program_flags ? job->compile.program_flags : "";
  const char *text = value->text       ? value->text
                     : value->has_flag ? (value->flag ? "true" : "false")
                                       : arena_printf(arena, "%lld", (long long)value->integer);
  job->compile.program_flags =
      arena_printf(arena, "%s %s=%.*s", before, name, (int)strcspn(text, " \t\r\n\\"), text);
}

static Error *read_override(CompileJob *job, const Pjrt__Override *entry) {
  if (!entry->name) return NULL;
  if (strncmp(entry->name, "tpusim_", strlen("tpusim_")) != 0) {
    if (entry->value) add_xla_flag(job, entry->name, entry->value);
    return NULL;
  }
  if (!strcmp(entry->name, "tpusim_trace")) {
    job->trace_path = entry->value ? entry->value->text : NULL;
    return job->trace_path ? NULL : FAIL(ERR_INVALID, "the compiler option tpusim_trace is a path");
  }
  bool *flag = !strcmp(entry->name, "tpusim_soft_placement") ? &job->compile.soft_placement
               : !strcmp(entry->name, "tpusim_strict")       ? &job->compile.strict
               : !strcmp(entry->name, "tpusim_summary")      ? &job->executable->wants_summary
                                                             : NULL;
  if (!flag) {
    return FAIL(ERR_INVALID,
                "the compiler options are tpusim_soft_placement, tpusim_strict, tpusim_summary and "
                "tpusim_trace");
  }
  if (!entry->value || !entry->value->has_flag) {
    return FAIL(ERR_INVALID, "the compiler option %s must be True or False", entry->name);
  }
  *flag = entry->value->flag;
  return NULL;
}

static Error *read_options(CompileJob *job) {
  static const Pjrt__BuildOptions defaults = PJRT__BUILD_OPTIONS__INIT;
  Arena *arena = job->executable->arena;
  const Pjrt__CompileOptions *options = protobuf_decode(arena, &pjrt__compile_options__descriptor,
                                                        job->options.data, job->options.size);
  if (!options) return FAIL(ERR_INVALID, "the compile options are not a valid protobuf message");
  job->executable->options =
      (Bytes){arena_copy(arena, job->options.data, job->options.size, 1), job->options.size};
  const Pjrt__BuildOptions *build = options->build ? options->build : &defaults;
  TRY(read_devices(job, build));
  if (build->finds_shardings && job->is_hlo) {
    return FAIL(ERR_UNIMPLEMENTED, "automatic sharding is not supported; mark the shardings");
  }
  job->executable->replicas = job->compile.replicas;
  job->compile.launches_replicas_apart = job->compile.replicas > 1 && job->compile.partitions == 1;
  job->portable = options->portable && job->compile.replicas * job->compile.partitions == 1;
  job->compile.free_parameter_count = (int)build->n_free_parameter_shardings;
  job->compile.free_parameter_shardings =
      copy_flags(arena, build->free_parameter_shardings, build->n_free_parameter_shardings);
  job->compile.free_result_count = (int)build->n_free_result_shardings;
  job->compile.free_result_shardings =
      copy_flags(arena, build->free_result_shardings, build->n_free_result_shardings);
  for (size_t i = 0; i < options->n_overrides; i++) TRY(read_override(job, options->overrides[i]));
  return NULL;
}

static Bytes bytes_of(ProtobufCBinaryData data) {
  return (Bytes){(const char *)data.data, data.len};
}

static Error *read_stored(CompileJob *job) {
  const Pjrt__StoredExecutable *stored =
      protobuf_decode(job->executable->arena, &pjrt__stored_executable__descriptor,
                      job->stored.data, job->stored.size);
  if (!stored || !stored->elf.len) {
    return FAIL(ERR_CORRUPT, "this is not an executable that tpusim serialised");
  }
  if (stored->version != STORED_VERSION) {
    return FAIL(ERR_INVALID, "the serialised executable has version %u, and this tpusim reads %d",
                stored->version, STORED_VERSION);
  }
  job->elf = bytes_of(stored->elf);
  if (!job->options.size) job->options = bytes_of(stored->options);
  return NULL;
}

static Bytes encode_assignment(const PjrtExecutable *executable) {
  Arena *arena = executable->arena;
  const Program *program = executable->program;
  const int *device_ids = executable->device_ids;
  Pjrt__DeviceAssignment message = PJRT__DEVICE_ASSIGNMENT__INIT;
  message.has_replica_count = message.has_partition_count = true;
  message.replica_count = executable->replicas;
  message.n_partitions = message.partition_count = program->partitions;
  message.partitions = ARENA_ARRAY(arena, Pjrt__DeviceAssignment__Partition *, program->partitions);
  for (int p = 0; p < program->partitions; p++) {
    Pjrt__DeviceAssignment__Partition *row = ARENA_NEW(arena, Pjrt__DeviceAssignment__Partition);
    pjrt__device_assignment__partition__init(row);
    row->n_replica_device_ids = executable->replicas;
    row->replica_device_ids = ARENA_ARRAY(arena, int64_t, executable->replicas);
    for (int r = 0; r < executable->replicas; r++) {
      row->replica_device_ids[r] = device_ids[r * program->partitions + p];
    }
    message.partitions[p] = row;
  }
  return protobuf_encode(arena, &message.base);
}

static void describe_devices(PjrtExecutable *executable) {
  const Program *program = executable->program;
  int count = executable->replicas * program->partitions;
  executable->assignment = encode_assignment(executable);
  executable->devices = ARENA_ARRAY(executable->arena, PjrtDevice *, count);
  executable->logical_ids = ARENA_ARRAY(executable->arena, LogicalId, count);
  executable->local_ids = ARENA_ARRAY(executable->arena, int, count);
  for (int i = 0; i < count && executable->client; i++) {
    PjrtDevice *device = &executable->client->devices[executable->device_ids[i]];
    if (device->local_index < 0) continue;
    int row = executable->local_count++;
    executable->devices[row] = device;
    executable->local_ids[row] = device->id;
    executable->logical_ids[row] = (LogicalId){i / program->partitions, i % program->partitions};
  }
}

// With TPUSIM_DUMP, keeps each program as the framework gave it, for the tpusim command to take up.
static Error *dump_source(CompileJob *job) {
  const char *folder = client_settings(job->topology->runtime)->dump_folder;
  if (!*folder) return NULL;
  TRY(file_make_folders(folder));
  bool is_text = !source_is_binary(job->source.data, job->source.size);
  const char *suffix = job->is_hlo ? "hlo.pb" : is_text ? "mlir" : "mlirbc";
  const char *path = arena_printf(job->executable->arena, "%s/%s.%s", folder,
                                  job->executable->fingerprint, suffix);
  return file_write(path, job->source.data, job->source.size);
}

static Error *load_elf(CompileJob *job) {
  TRY(executable_compile(job->topology->runtime, "the serialised executable", job->elf.data,
                         job->elf.size, &(CompileOptions){.strict = job->compile.strict},
                         &job->executable->runtime));
  const Program *program = executable_program(job->executable->runtime);
  bool runs_alone = job->compile.launches_replicas_apart && program->replicas == 1;
  if ((runs_alone || program->replicas == job->compile.replicas) &&
      program->partitions == job->compile.partitions) {
    return NULL;
  }
  return FAIL(ERR_INVALID, "the executable has %d replicas of %d partitions, not %d of %d",
              program->replicas, program->partitions, job->compile.replicas,
              job->compile.partitions);
}

static Error *compile_source(void *context) {
  CompileJob *job = context;
  TRY(dump_source(job));
  TRY(pjrt_check_port_requests(job->source));
  job->compile.inspect_sharding = pjrt_inspect_sharding;
  return executable_compile(job->topology->runtime, job->is_hlo ? "<hlo>" : "<jax>",
                            job->source.data, job->source.size, &job->compile,
                            &job->executable->runtime);
}

static Error *compile_or_share(CompileJob *job) {
  PjrtExecutable *executable = job->executable, *twin;
  PjrtClient *client = executable->client;
  if (!client || !job->compile.launches_replicas_apart) return compile_source(job);
  pthread_mutex_lock(&client->compile_lock);
  LIST_FOREACH(twin, &client->replicated, link) {
    if (!strcmp(twin->fingerprint, executable->fingerprint)) break;
  }
  if (twin) executable->runtime = executable_retain(twin->runtime);
  Error *error = twin ? NULL : arena_guard(executable->arena, compile_source, job);
  executable->is_listed = !error;
  if (!error) LIST_INSERT_HEAD(&client->replicated, executable, link);
  pthread_mutex_unlock(&client->compile_lock);
  return error;
}

static Error *run_job(void *context) {
  CompileJob *job = context;
  PjrtExecutable *executable = job->executable;
  if (!job->source.data && !job->elf.data) TRY(read_stored(job));
  TRY(read_options(job));
  Bytes source = job->elf.data ? job->elf : job->source;
  uint64_t hash = hash_bytes(0, job->options.data, job->options.size);
  executable->fingerprint =
      arena_printf(executable->arena, "%016" PRIx64, hash_bytes(hash, source.data, source.size));
  TRY(job->elf.data ? load_elf(job) : compile_or_share(job));
  executable->program = executable_program(executable->runtime);
  if (!job->portable) describe_devices(executable);
  pjrt_describe_ports(executable);
  if (job->trace_path && job->source.data) {
    TRY(executable_write_trace(executable->runtime, pjrt_interrupt_estimate_flag(),
                               job->trace_path));
  }
  return NULL;
}

static Error *make_executable(CompileJob job, PjrtClient *client, PjrtExecutable **out_executable) {
  PjrtExecutable *executable = job.executable = calloc(1, sizeof *executable);
  if (!executable) return error_out_of_memory();
  atomic_init(&executable->references, 1);
  pthread_mutex_init(&executable->lock, NULL);
  executable->client = client;
  executable->arena = arena_create();
  if (client) job.topology = client->topology;
  Error *error =
      executable->arena ? arena_guard(executable->arena, run_job, &job) : error_out_of_memory();
  if (error) {
    pjrt_executable_release(executable);
    return error;
  }
  *out_executable = executable;
  return NULL;
}

static Error *read_program(const ProgramText *program, CompileJob *job) {
  job->is_hlo = pjrt_text_is(program->format, "hlo");
  if (!program->code || (!job->is_hlo && !pjrt_text_is(program->format, "mlir"))) {
    return FAIL(ERR_UNIMPLEMENTED, "a program's format must be \"mlir\" or \"hlo\"");
  }
  job->source = (Bytes){program->code, program->code_size};
  return NULL;
}

Error *pjrt_client_compile(ClientCompileArgs *args) {
  CompileJob job = {.options = args->options};
  TRY(read_program(args->program, &job));
  return make_executable(job, args->client, &args->executable);
}

Error *pjrt_topology_compile(TopologyCompileArgs *args) {
  CompileJob job = {.topology = args->topology, .options = args->options};
  TRY(read_program(args->program, &job));
  return make_executable(job, NULL, &args->executable);
}

Error *pjrt_client_load(ClientLoadArgs *args) {
  TRY(pjrt_executable_make_elf(args->unloaded));
  CompileJob job = {.elf = {args->unloaded->elf.data, args->unloaded->elf.size},
                    .options = args->options.size ? args->options : args->unloaded->options};
  return make_executable(job, args->client, &args->executable);
}

Error *pjrt_executable_deserialize(ExecutableDeserializeArgs *args) {
  CompileJob job = {.stored = args->bytes};
  if (HAS_FIELD(args, options) && args->options.data) job.options = args->options;
  return make_executable(job, args->client, &args->executable);
}

static ProtobufCBinaryData binary_of(Bytes bytes) {
  return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

Error *pjrt_executable_serialize(ExecutableBytesArgs *args) {
  TRY(pjrt_executable_make_elf(args->executable));
  Pjrt__StoredExecutable stored = PJRT__STORED_EXECUTABLE__INIT;
  stored.version = STORED_VERSION;
  stored.elf = binary_of((Bytes){args->executable->elf.data, args->executable->elf.size});
  stored.options = binary_of(args->executable->options);
  uint8_t *data = malloc(pjrt__stored_executable__get_packed_size(&stored));
  if (!data) return error_out_of_memory();
  Bytes bytes = {(const char *)data, pjrt__stored_executable__pack(&stored, data)};
  args->bytes = (OwnedBytes){bytes, data, free};
  return NULL;
}
