#include "runtime/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "isa/cost.h"
#include "runtime/api.h"
#include "runtime/buffer.h"
#include "runtime/caller.h"
#include "runtime/estimates/planning.h"
#include "runtime/execution.h"
#include "runtime/io/host_functions.h"
#include "runtime/io/summary_writer.h"
#include "runtime/join.h"
#include "runtime/remote.h"
#include "runtime/unequal.h"

enum {
  // A launch that took less than this runs on its caller's thread the next time. Each device adds
  // what it would cost to announce its results from another thread.
  SHORT_LAUNCH_NS = 200000,
  SHORT_LAUNCH_DEVICE_NS = 5000,
  // A caller that is this many launches ahead of a device waits for it.
  MAX_QUEUE_DEPTH = 256,
  // It also waits while queued work keeps this much host memory alive that the caller has given up,
  // as batches of input do,
  MAX_LINGERING_BYTES = 128 << 20,
  // but not before it is this far ahead. A callback may be waiting for the caller, so launches with
  // host code get as deep a queue as a TPU gives them.
  LEAST_QUEUE_DEPTH = 2,
  LEAST_HOST_CODE_QUEUE_DEPTH = 32,
  LONG_WAIT_S = 30,
};

// What one call of tpusim_launch brings to a launch.
typedef struct LaunchPart {
  struct LaunchPart *next;
  TpusimLaunchOptions options;  // It owns the writer. `devices` lists only its own devices.
  Caller *caller;
  uint64_t generation;  // The caller's; 0 if callers do not take turns.
  int64_t called_ps;
  TpusimExecutable *executable;  // The launch's own, unless the replicas' programs differ.
  int count;
  int *indexes;  // Of its devices in the launch.
  // Each device has a row of `port_count` ports: its arguments, then its results.
  int parameter_count;
  int port_count;
  Storage **values;
  TpusimBuffer *buffers[];  // NULL for a token argument, and once a donated one is handed over.
} LaunchPart;

typedef struct {
  LaunchPart *part;  // NULL until the device's call has come.
  int position;      // Among the part's devices.
} Seat;

typedef struct {
  Task task;
  atomic_int references;  // One for the scheduler, and one for a host session.
  Execution execution;
  int *devices;
  uint64_t device_set;  // A hash that ignores their order; set only for a launch in parts.
  Seat *seats;
  LaunchPart *parts;
  bool has_endless_infeed;
  bool has_unequal_programs;
  int64_t *hbm_peak_bytes;
} LaunchTask;

static TpusimBuffer **buffers_of(Seat seat) {
  return seat.part->buffers + (size_t)seat.position * (size_t)seat.part->port_count;
}

// Allocates the launch and all its arrays as one block.
static LaunchTask *allocate(TpusimExecutable *executable, const int *device_ids) {
  size_t devices = (size_t)program_device_count(executable->program);
  size_t row_bytes = sizeof(DeviceRun) + sizeof(Seat) + sizeof(int64_t) + sizeof(int);
  LaunchTask *launch = calloc(1, sizeof *launch + devices * row_bytes);
  if (!launch) return NULL;
  launch->references = 1;
  launch->execution.executable = executable_retain(executable);
  launch->execution.device_count = (int)devices;
  launch->execution.launch.devices = (DeviceRun *)(launch + 1);
  launch->hbm_peak_bytes = (int64_t *)(launch->execution.launch.devices + devices);
  launch->seats = (Seat *)(launch->hbm_peak_bytes + devices);
  launch->devices = memcpy(launch->seats + devices, device_ids, devices * sizeof(int));
  return launch;
}

static void unref_buffers(LaunchPart *part) {
  size_t count = (size_t)part->count * (size_t)part->port_count;
  for (size_t i = 0; i < count; i++) buffer_unref(part->buffers[i]);
}

static void part_destroy(LaunchPart *part) {
  const TpusimLaunchOptions *options = &part->options;
  if (options->release_channel_context) options->release_channel_context(options->channel_context);
  tpusim_summary_writer_release(options->summary_writer);
  caller_unref(part->caller);
  tpusim_executable_release(part->executable);
  free(part);
}

static void retain(void *owner) { ((LaunchTask *)owner)->references++; }

static void release(void *owner) {
  LaunchTask *launch = owner;
  if (atomic_fetch_sub(&launch->references, 1) != 1) return;
  for (LaunchPart *part = launch->parts, *next; part; part = next) {
    next = part->next;
    part_destroy(part);
  }
  tpusim_executable_release(launch->execution.executable);
  free(launch);
}

static void destroy(Task *task) {
  LaunchTask *launch = (LaunchTask *)task;
  for (LaunchPart *part = launch->parts; part; part = part->next) unref_buffers(part);
  release(launch);
}

// ---- Running ----

static Error *run_user_op(void *owner, int launch_index, const HostOpInfo *info, const HostOp *op) {
  LaunchTask *launch = owner;
  const Seat *seat = &launch->seats[launch_index];
  return host_function_call(launch->execution.executable->client, &seat->part->options,
                            seat->position, info, op);
}

static Error *gather_arguments(LaunchTask *launch, int index) {
  int device = launch->devices[index];
  DeviceRun *run = &launch->execution.launch.devices[index];
  const LaunchPart *part = launch->seats[index].part;
  TpusimBuffer **buffers = buffers_of(launch->seats[index]);
  run->arguments = part->values + (buffers - part->buffers);
  run->results = run->arguments + part->parameter_count;
  TpusimClient *client = launch->task.client;
  int64_t delay_ps = part->generation ? caller_take_turn(client, part->caller, device,
                                                         part->generation, part->called_ps)
                                      : 0;
  run->start_ps = MAX(run->start_ps + delay_ps, client->devices[device].clock_ps);
  for (int i = 0; i < part->parameter_count; i++) {
    if (!buffers[i]) continue;
    TRY(buffer_error(buffers[i]));
    // An upload was timed by the caller's clock, so it is delayed with the caller.
    run->start_ps = MAX(run->start_ps, buffers[i]->ready_ps + (buffers[i]->event ? 0 : delay_ps));
    run->arguments[i] = buffers[i]->storage;
  }
  return NULL;
}

// Moves each donated value's reference from its buffer to the machine. If no other reference
// remains, the machine can write in place.
static void hand_over_donations(LaunchTask *launch) {
  const ParameterOrResult *parameters = launch->execution.executable->entry->parameters.items;
  client_lock(launch->task.client);
  for (int index = 0; index < launch->execution.device_count; index++) {
    TpusimBuffer **buffers = buffers_of(launch->seats[index]);
    for (int i = 0; i < launch->parts->parameter_count; i++) {
      if (!buffers[i] || !parameters[i].donated) continue;
      storage_retain(buffers[i]->storage);
      buffer_end_use(buffers[i]);
      buffer_unref(buffers[i]);
      buffers[i] = NULL;
    }
  }
  client_unlock(launch->task.client);
}

// Releases the donated values that the machine did not take because it failed first.
static void release_donations(LaunchTask *launch) {
  const ParameterOrResult *parameters = launch->execution.executable->entry->parameters.items;
  for (int index = 0; index < launch->execution.device_count; index++) {
    Storage **arguments = launch->execution.launch.devices[index].arguments;
    for (int i = 0; i < launch->parts->parameter_count; i++) {
      if (parameters[i].donated) storage_release(arguments[i]);
    }
  }
}

static Error *run_unequal(LaunchTask *launch) {
  int count = launch->execution.device_count;
  UnequalReplica *replicas = calloc((size_t)count, sizeof *replicas);
  if (!replicas) return error_out_of_memory();
  for (int i = 0; i < count; i++) {
    replicas[i] = (UnequalReplica){launch->seats[i].part->executable,
                                   &launch->execution.launch.devices[i], launch->hbm_peak_bytes[i]};
  }
  Error *error = unequal_run(replicas, count, launch->task.caller_ps, &launch->task.cancel);
  free(replicas);
  return error;
}

static Error *run(Task *task) {
  LaunchTask *launch = (LaunchTask *)task;
  TpusimClient *client = task->client;
  Execution *execution = &launch->execution;
  TpusimExecutable *executable = execution->executable;
  for (int i = 0; i < execution->device_count; i++) TRY(gather_arguments(launch, i));
  if (launch->has_unequal_programs) return run_unequal(launch);
  if (executable->donates) hand_over_donations(launch);
  execution_use_trace(execution);
  execution->launch.progress_ps = &task->progress_ps;
  SessionOptions options = {
      .device_ids = launch->devices,
      .infeeds = executable->reads_infeed && !launch->has_endless_infeed ? client->infeeds : NULL,
      .outfeeds = executable->writes_outfeed ? client->outfeeds : NULL,
      .cancel = &task->cancel,
      .starved_since_ns = &task->starved_since_ns,
      .summaries = summary_writer_file(launch->seats[0].part->options.summary_writer),
      .run_user_op = run_user_op,
      .owner = launch,
      .release_owner = release};
  int64_t start_ns = wall_now_ns();
  Error *error = execution_run(execution, &options, retain);
  int64_t took_ns = wall_now_ns() - start_ns;
  if (!error && took_ns > client->longest_launch_ns) client->longest_launch_ns = took_ns;
  int64_t short_ns = SHORT_LAUNCH_NS + (int64_t)SHORT_LAUNCH_DEVICE_NS * execution->device_count;
  atomic_store_explicit(&executable->is_short, took_ns < short_ns, memory_order_relaxed);
  if (executable->donates) release_donations(launch);
  return error;
}

// Passes the launch's failure to its feeds, so that threads blocked on them wake. NULL clears it.
static void tell_feeds(const LaunchTask *launch, int device, const Error *failure) {
  const TpusimExecutable *executable = launch->execution.executable;
  TpusimClient *client = executable->client;
  if (executable->reads_infeed) feed_set_failure(&client->infeeds[device], failure);
  if (executable->writes_outfeed) feed_set_failure(&client->outfeeds[device], failure);
}

static void commit_device(LaunchTask *launch, int index, const Error *error) {
  const LaunchPart *part = launch->seats[index].part;
  if (!part) return;
  DeviceRun *run = &launch->execution.launch.devices[index];
  run->end_ps = MAX(run->end_ps, run->start_ps);
  caller_end_turn(launch->task.client, part->caller, run->device_id, run->end_ps);
  launch->task.client->devices[run->device_id].queued_launches--;
  TpusimBuffer **buffers = buffers_of(launch->seats[index]);
  for (int i = 0; i < part->port_count; i++) {
    if (i >= part->parameter_count) {
      buffers[i]->storage = run->results ? run->results[i - part->parameter_count] : NULL;
      buffers[i]->ready_ps = run->end_ps;
    }
    if (buffers[i]) buffer_end_use(buffers[i]);
  }
  if (error && (!launch->task.cancel || launch->task.failure))
    tell_feeds(launch, run->device_id, error);
}

// The processes whose devices have no part yet.
static uint64_t find_awaited(const LaunchTask *launch) {
  uint64_t awaited = 0;
  for (int i = 0; i < launch->execution.device_count; i++) {
    if (!launch->seats[i].part) awaited |= device_owner(launch->task.client, launch->devices[i]);
  }
  return awaited;
}

static Error *commit(Task *task, Error *error) {
  LaunchTask *launch = (LaunchTask *)task;
  for (int i = 0; i < launch->execution.device_count; i++) commit_device(launch, i, error);
  task->done->time_ps = execution_seen_ps(&launch->execution);
  for (const LaunchPart *part = launch->parts; part; part = part->next) {
    summary_writer_end_launch(part->options.summary_writer);
  }
  if (find_awaited(launch) || launch->has_unequal_programs) return error;
  Error *record_error =
      execution_record(&launch->execution, task->caller_ps, launch->hbm_peak_bytes);
  if (!error) return record_error;
  error_free(record_error);
  return error;
}

static const TaskKind kLaunch = {run, commit, destroy};

const TpusimExecutable *launch_reading_infeed(const Task *task, int device) {
  if (task->kind != &kLaunch) return NULL;
  const LaunchTask *launch = (const LaunchTask *)task;
  const TpusimExecutable *executable = launch->execution.executable;
  for (int i = 0; executable->reads_infeed && i < launch->execution.device_count; i++) {
    if (launch->devices[i] == device) return executable;
  }
  return NULL;
}

// ---- Queueing: these functions need the client's lock ----

static Error *check_argument(const TpusimExecutable *executable, const ParameterOrResult *port,
                             int device, const TpusimBuffer *buffer) {
  if (port->shape.dtype == DTYPE_TOKEN && !buffer) return NULL;
  if (!buffer) return FAIL(ERR_INVALID, "the buffer is NULL");
  if (buffer->client != executable->client)
    return FAIL(ERR_INVALID, "the buffer belongs to another client");
  if (port->shape.dtype == DTYPE_TOKEN) return NULL;
  if (!shape_equal(&buffer->shape, &port->shape)) {
    return FAIL(ERR_INVALID, "expected %s, but got %s", shape_text(&port->shape).text,
                shape_text(&buffer->shape).text);
  }
  if (buffer->device != device) {
    return FAIL(ERR_INVALID, "the buffer must be on device %d, but is on device %d", device,
                buffer->device);
  }
  if (buffer->memory != port_memory(executable->entry, port) && shape_bytes(&port->shape)) {
    return FAIL(ERR_INVALID, "the buffer must %sbe in pinned host memory",
                buffer->memory == TPUSIM_MEMORY_HBM ? "" : "not ");
  }
  return buffer_check_alive(buffer);
}

static bool is_donated(const LaunchPart *part, int parameter) {
  return parameter_is_donated(part->executable->entry, &part->options, parameter);
}

// As in XLA, a donated buffer may not be any other argument, which the program could overwrite.
static Error *check_donations(const LaunchPart *part, TpusimBuffer *const *arguments) {
  for (int i = part->parameter_count - 1; i >= 0; i--) {
    if (is_donated(part, i)) arguments[i]->donated_as = i + 1;
  }
  Error *error = NULL;
  for (int i = 0; !error && i < part->parameter_count; i++) {
    int donor = arguments[i] ? arguments[i]->donated_as - 1 : -1;
    if (donor < 0 || donor == i) continue;
    error = FAIL(ERR_INVALID,
                 "argument %d of %s: the same buffer is donated as argument %d, and a donated "
                 "buffer may be passed only once; pass a copy",
                 i, part->executable->program->name, donor);
  }
  for (int i = 0; i < part->parameter_count; i++) {
    if (arguments[i]) arguments[i]->donated_as = 0;
  }
  return error;
}

// Checks one device's arguments and room, and makes its results.
static Error *prepare_device(LaunchTask *launch, Seat seat, TpusimBuffer *const *arguments) {
  const LaunchPart *part = seat.part;
  int index = part->indexes[seat.position];
  const TpusimExecutable *executable = part->executable;
  TpusimClient *client = executable->client;
  const Routine *entry = executable->entry;
  int device = launch->devices[index];
  int64_t more_bytes = MAX(executable->peak_bytes - executable->memory.argument_bytes, 0);
  for (int i = 0; i < part->parameter_count; i++) {
    const ParameterOrResult *port = &entry->parameters.items[i];
    Error *error = check_argument(executable, port, device, arguments[i]);
    if (error) return error_prefix(error, "argument %d of %s", i, executable->program->name);
    // The program needs a copy of what it may overwrite and its caller keeps.
    if (port->donated && arguments[i] && part->options.keep && part->options.keep[i]) {
      more_bytes += buffer_hbm_bytes(arguments[i]);
    }
  }
  if (executable->donates) TRY(check_donations(part, arguments));
  TRY(hbm_check_room(client, device, more_bytes, executable->program, NULL));
  launch->hbm_peak_bytes[index] = client->devices[device].memory.bytes_in_use + more_bytes;
  TpusimBuffer **results = buffers_of(seat) + part->parameter_count;
  for (int i = 0; i < entry->results.count; i++) {
    const ParameterOrResult *port = &entry->results.items[i];
    results[i] = buffer_create(client, &port->shape, device, port_memory(entry, port),
                               executable->result_bytes[i]);
    if (!results[i]) return error_out_of_memory();
    results[i]->origins = storage_retain(executable->origins);
    results[i]->origin = (char *)storage_data(executable->origins) + (size_t)i * ORIGIN_BYTES;
  }
  return NULL;
}

static void queue_on_device(LaunchTask *launch, const LaunchPart *part, int index,
                            TpusimBuffer *const *arguments, int64_t start_ps,
                            TpusimBuffer **out_results) {
  const TpusimExecutable *executable = part->executable;
  int device_id = launch->devices[index];
  Device *device = &executable->client->devices[device_id];
  launch->execution.launch.devices[index] =
      (DeviceRun){.device_id = device_id,
                  .start_ps = start_ps,
                  .held_bytes = MAX(launch->hbm_peak_bytes[index] - executable->peak_bytes, 0)};
  task_queue_behind(&launch->task, &device->last_task);
  device->queued_launches++;
  tell_feeds(launch, device_id, NULL);
  TpusimBuffer **buffers = buffers_of(launch->seats[index]);
  for (int i = 0; i < part->parameter_count; i++) {
    const ParameterOrResult *port = &executable->entry->parameters.items[i];
    if (!arguments[i]) continue;
    task_depend(&launch->task, arguments[i]->event);
    if (port->shape.dtype == DTYPE_TOKEN) continue;
    buffers[i] = buffer_begin_use(arguments[i]);
    if (is_donated(part, i)) buffer_delete(arguments[i]);
  }
  for (int i = part->parameter_count; i < part->port_count; i++) {
    buffers[i]->event = event_retain(launch->task.done);
    buffer_admit(buffers[i]);
    *out_results++ = buffer_begin_use(buffers[i]);
  }
  device->memory.peak_bytes_in_use =
      MAX(device->memory.peak_bytes_in_use, launch->hbm_peak_bytes[index]);
}

// The arguments of a call of tpusim_launch.
typedef struct {
  TpusimExecutable *executable;
  const int *devices;  // Of the whole launch.
  TpusimSummaryWriter *writer;
  TpusimBuffer *const *arguments;
  TpusimBuffer **results;
} LaunchCall;

static Error *begin_task(LaunchTask *launch, const Caller *caller, int64_t dependency_limit) {
  TpusimExecutable *executable = launch->execution.executable;
  TpusimClient *client = executable->client;
  if (client->settings.planning) TRY(planning_admit_launch(executable));
  TRY(task_init(&launch->task, &kLaunch, client, caller->clock_ps, dependency_limit));
  launch->task.done->needs =
      (executable->calls_host ? NEEDS_HOST_CODE : 0) |
      (executable->reads_infeed || executable->writes_outfeed ? NEEDS_FEEDS : 0);
  launch->task.done->launcher = caller->serial;
  launch->has_endless_infeed = client->endless_infeed;
  if (executable->reads_seed) {
    launch->execution.launch.seed = client_draw_seed(client, launch->devices[0]);
  }
  return NULL;
}

// On success the launch owns the part. On failure the launch is as it was.
static Error *queue(LaunchTask *launch, LaunchPart *part, Caller *caller, const LaunchCall *call) {
  TpusimClient *client = call->executable->client;
  size_t parameter_count = (size_t)part->parameter_count;
  size_t result_count = (size_t)part->port_count - parameter_count;
  Error *error = NULL;
  for (int i = 0; !error && i < part->count; i++) {
    error = prepare_device(launch, (Seat){part, i}, call->arguments + (size_t)i * parameter_count);
  }
  int64_t dependency_limit = part->count * (int64_t)(parameter_count + 1);
  if (!error) {
    error = launch->parts ? task_extend(&launch->task, dependency_limit)
                          : begin_task(launch, caller, dependency_limit);
  }
  if (error) {
    unref_buffers(part);
    return error;
  }
  part->next = launch->parts;
  launch->parts = part;
  executable_retain(part->executable);
  launch->has_unequal_programs |=
      !executables_match(launch->execution.executable, part->executable);
  part->caller = caller_retain(caller);
  part->generation = callers_take_turns(client) ? caller->generation : 0;
  part->called_ps = caller->clock_ps;
  launch->task.caller_ps = MIN(launch->task.caller_ps, caller->clock_ps);
  if (call->executable->writes_summaries) {
    TpusimSummaryWriter *writer = call->writer ? call->writer : caller->summary_writer;
    part->options.summary_writer =
        summary_writer_begin_launch(writer ? writer : client->summary_writer);
  }
  caller_move_clock(caller, caller->clock_ps + cost_us_to_ps(client->host.chip->dispatch_us));
  for (int i = 0; i < part->count; i++) {
    launch->seats[part->indexes[i]] = (Seat){part, i};
    queue_on_device(launch, part, part->indexes[i], call->arguments + (size_t)i * parameter_count,
                    caller->clock_ps, call->results + (size_t)i * result_count);
  }
  return NULL;
}

// ---- Joining: these functions need the client's lock ----

static uint64_t hash_device_set(const int *devices, int count) {
  uint64_t hash = 0;
  for (int i = 0; i < count; i++) hash += hash_mix((uint64_t)count, (uint64_t)devices[i]);
  return hash;
}

// Returns the oldest open launch on the same devices that lacks the part's first one, or NULL.
static LaunchTask *find_open(const LaunchCall *call, const LaunchPart *part) {
  int count = program_device_count(call->executable->program);
  if (part->count == count) return NULL;
  uint64_t devices = hash_device_set(call->devices, count);
  for (Task *task = call->executable->client->first_task; task; task = task->next) {
    if (task->kind != &kLaunch || !task->is_open) continue;
    LaunchTask *launch = (LaunchTask *)task;
    if (launch->device_set != devices) continue;
    for (int i = 0; i < count; i++) {
      if (launch->devices[i] == part->options.devices[0] && !launch->seats[i].part) return launch;
    }
  }
  return NULL;
}

static Error *check_join(LaunchTask *launch, const LaunchPart *part, const LaunchCall *call) {
  TpusimClient *client = launch->task.client;
  TpusimExecutable *joined = launch->execution.executable;
  size_t bytes = (size_t)launch->execution.device_count * sizeof(int);
  bool may_differ = joined->cuttable && call->executable->cuttable && client->process_count == 1;
  if ((!may_differ && !executables_match(joined, call->executable)) ||
      memcmp(launch->devices, call->devices, bytes) != 0) {
    return FAIL(ERR_ABORTED,
                "process %d launched %s, a different program from %s, which process %d launched on "
                "the same devices; all must launch the same programs, with the same shapes and "
                "constants, in the same order",
                process_of(caller_processes(client)), call->executable->program->name,
                joined->program->name, process_of(launch->task.processes));
  }
  join_mark_dependents(&launch->task);
  for (int i = 0; i < part->count; i++) {
    int device = part->options.devices[i];
    if (launch->seats[part->indexes[i]].part) {
      return FAIL(ERR_INVALID, "device %d is in two parts of a launch of %s", device,
                  joined->program->name);
    }
    TRY(join_check_order(&launch->task, client->devices[device].last_task));
  }
  for (int i = 0; i < part->count * part->parameter_count; i++) {
    if (call->arguments[i]) TRY(join_check_order(&launch->task, call->arguments[i]->event));
  }
  return NULL;
}

// Returns the first device that the launch still waits for and that has retired, or -1.
static int find_retired(const LaunchTask *launch) {
  for (int i = 0; i < launch->execution.device_count; i++) {
    int device = launch->devices[i];
    if (!launch->seats[i].part && launch->task.client->devices[device].retirement) return device;
  }
  return -1;
}

static Error *abandoned(const LaunchTask *launch, int device) {
  return FAIL(ERR_ABORTED, "%s has a collective that needs device %d, whose replica %s",
              launch->execution.executable->program->name, device,
              launch->task.client->devices[device].retirement->message);
}

// ---- Replicas that never come ----

static void fail_abandoned(TpusimClient *client) {
  Task *runnable = NULL;
  client_lock(client);
  for (Task *task = client->first_task; task; task = task->next) {
    const LaunchTask *launch = (const LaunchTask *)task;
    int retired = task->kind == &kLaunch && task->is_open ? find_retired(launch) : -1;
    if (retired >= 0) join_fail(task, abandoned(launch, retired), &runnable);
  }
  client_unlock(client);
  tasks_start(runnable);
}

void launches_retire_device(TpusimClient *client, int device, const char *reason) {
  client_lock(client);
  error_free(client->devices[device].retirement);
  client->devices[device].retirement = reason ? FAIL(ERR_ABORTED, "%s", reason) : NULL;
  client_unlock(client);
  fail_abandoned(client);
}

void launches_warn_of_long_wait(TpusimClient *client) {
  char message[256] = "";
  client_lock(client);
  const Task *task = client->first_task;
  while (task && !(task->kind == &kLaunch && task->is_open)) task = task->next;
  if (task && wall_now_ns() - task->opened_ns > LONG_WAIT_S * NS_PER_S) {
    const LaunchTask *launch = (const LaunchTask *)task;
    int index = 0;
    while (launch->seats[index].part) index++;
    (void)snprintf(message, sizeof message,
                   "%.100s has a collective, and has waited %d s for device %d to launch its part",
                   task->name, LONG_WAIT_S, launch->devices[index]);
  }
  client_unlock(client);
  if (!*message) return;
  error_free(client_warn(client, &(TraceWarning){"missing_replica", message, ""},
                         "; every replica must reach each collective"));
}

// ---- Starting ----

// Needs the client's lock. Whether the caller of the launch that ends with `done` should wait for
// the device.
static bool is_far_ahead(const TpusimEvent *done, int device) {
  const TpusimClient *client = done->client;
  // Within one process, the caller may itself be about to bring the other parts.
  int never = NEEDS_FEEDS | (client->process_count == 1 ? NEEDS_PEERS : 0);
  if (done->ready || done->needs & never) return false;
  int depth = client->devices[device].queued_launches;
  int least = done->needs ? LEAST_HOST_CODE_QUEUE_DEPTH : LEAST_QUEUE_DEPTH;
  return depth > MAX_QUEUE_DEPTH ||
         (depth > least && client->lingering_bytes > MAX_LINGERING_BYTES);
}

static void hold_back(const TpusimEvent *done, int device, int64_t deadline_ns) {
  client_lock(done->client);
  while (is_far_ahead(done, device) && tasks_await_end(done->client, deadline_ns)) continue;
  client_unlock(done->client);
}

// Needs the client's lock, and releases it.
static void submit(LaunchTask *launch, const Caller *caller, TpusimEvent **out_done) {
  const TpusimExecutable *executable = launch->execution.executable;
  TpusimEvent *done = event_retain(launch->task.done);
  int device = launch->parts->options.devices[0];
  uint64_t awaited = find_awaited(launch);
  if (awaited) done->needs |= NEEDS_PEERS;
  bool holds_back = is_far_ahead(done, device) && !session_current_owner();
  int64_t deadline_ns = holds_back ? caller_deadline_ns(caller) : 0;
  if (awaited) {
    launch->device_set = hash_device_set(launch->devices, launch->execution.device_count);
    TpusimClient *client = launch->task.client;
    int retired = find_retired(launch);
    task_submit_part(&launch->task, executable->program->name, awaited);
    if (retired >= 0) fail_abandoned(client);
  } else {
    task_submit(&launch->task, executable->is_bounded && executable->is_short &&
                                   !launch->has_unequal_programs &&
                                   !executable_uses_channels(executable));
  }
  if (holds_back) hold_back(done, device, deadline_ns);
  if (out_done) {
    *out_done = done;
  } else {
    tpusim_event_release(done);
  }
}

static Error *start(LaunchPart *part, const LaunchCall *call, TpusimEvent **out_done) {
  TpusimClient *client = call->executable->client;
  Caller *caller;
  TRY(caller_enter(client, &caller));
  LaunchTask *open = find_open(call, part);
  Error *error = open ? check_join(open, part, call) : NULL;
  if (error) return join_refuse(&open->task, error);
  LaunchTask *launch = open ? open : allocate(call->executable, call->devices);
  error = launch ? queue(launch, part, caller, call) : error_out_of_memory();
  if (!error) {
    submit(launch, caller, out_done);
    return NULL;
  }
  client_unlock(client);
  if (launch && !open) destroy(&launch->task);
  return error;
}

static Error *check_call(const LaunchCall *call, const TpusimLaunchOptions *options) {
  const TpusimExecutable *executable = call->executable;
  TRY(client_check_devices(executable->client, call->devices,
                           program_device_count(executable->program)));
  if ((!call->arguments && executable->entry->parameters.count) ||
      (!call->results && executable->entry->results.count)) {
    return FAIL(ERR_INVALID, "the launch of %s lacks its arguments or a place for its results",
                executable->program->name);
  }
  if (!options->part) return NULL;
  if (options->part_count < 1) return FAIL(ERR_INVALID, "a part of a launch needs a device");
  return client_check_devices(executable->client, options->part, options->part_count);
}

static Error *part_create(const LaunchCall *call, const TpusimLaunchOptions *options,
                          LaunchPart **out_part) {
  const Program *program = call->executable->program;
  int total = program_device_count(program);
  int count = options->part ? options->part_count : total;
  const Routine *entry = call->executable->entry;
  int port_count = entry->parameters.count + entry->results.count;
  size_t ports = (size_t)count * (size_t)port_count;
  LaunchPart *part =
      calloc(1, sizeof *part + 2 * ports * sizeof(void *) + 2 * (size_t)count * sizeof(int));
  if (!part) return error_out_of_memory();
  *part = (LaunchPart){.options = *options,
                       .executable = call->executable,
                       .count = count,
                       .parameter_count = entry->parameters.count,
                       .port_count = port_count,
                       .values = (Storage **)(part->buffers + ports)};
  part->indexes = (int *)(part->values + ports);
  part->options.summary_writer = NULL;
  part->options.devices =
      memcpy(part->indexes + count, options->part ? options->part : call->devices,
             (size_t)count * sizeof(int));
  for (int i = 0; i < count; i++) {
    int index = i < total && call->devices[i] == part->options.devices[i] ? i : 0;
    while (index < total && call->devices[index] != part->options.devices[i]) index++;
    part->indexes[i] = index;
    if (index < total) continue;
    Error *error =
        FAIL(ERR_INVALID, "%s does not run on device %d", program->name, part->options.devices[i]);
    free(part);
    return error;
  }
  *out_part = part;
  return NULL;
}

TpusimError *tpusim_launch(TpusimExecutable *executable, TpusimBuffer *const *arguments,
                           const TpusimLaunchOptions *given, TpusimBuffer **out_results,
                           TpusimEvent **out_done) {
  TpusimLaunchOptions options = {0};
  Error *error = options_read(given, &options, sizeof options);
  LaunchCall call = {executable,
                     options.devices ? options.devices : executable->program->device_ids,
                     options.summary_writer, arguments, out_results};
  if (!error) error = check_call(&call, &options);
  if (!error && executable->client->remote) {
    return remote_launch(executable, arguments, &options, out_results, out_done);
  }
  LaunchPart *part = NULL;
  if (!error) error = part_create(&call, &options, &part);
  if (!error) error = start(part, &call, out_done);
  if (!error) return NULL;
  free(part);
  if (options.release_channel_context) options.release_channel_context(options.channel_context);
  return error;
}
