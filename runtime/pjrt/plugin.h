// runtime/pjrt/plugin.h: the objects behind PJRT's handles, and the functions behind its table.
// Each function returns our own error; api.c wraps it for the caller.
#pragma once
#include <pthread.h>
#include <string.h>
#include <sys/queue.h>

#include "runtime/internal.h"
#include "runtime/pjrt/abi.h"

#define CALL(slot, function, Args) Error *pjrt_##function(Args *args);
#define MISSING(slot)
#include "runtime/pjrt/calls.def"
#undef CALL
#undef MISSING

TPUSIM_API const PjrtApi *GetPjrtApi(void);

// These extensions form a linked list, which the function table points to.
extern const MemoryDescriptionsExtension pjrt_memory_descriptions_extension;
extern const ShardingsExtension pjrt_shardings_extension;
extern const LayoutsExtension pjrt_layouts_extension;
extern const ProfilerExtension pjrt_profiler_extension;
extern const CrossHostExtension pjrt_cross_host_extension;

enum { DESCRIPTION_ATTRIBUTES = 4, MAX_NAME_BYTES = 112 };

struct PjrtDescription {
  int id;
  int process;
  const char *kind;
  int64_t coords[3];
  NamedValue attributes[DESCRIPTION_ATTRIBUTES];
  char name[MAX_NAME_BYTES];
  char short_name[MAX_NAME_BYTES];
};

// A slice to compile for. Without a PjrtClient, its runtime client only compiles and estimates.
struct PjrtTopology {
  TpusimClient *runtime;
  int extra_clients;  // That share it with the one that opened it. process.c guards this.
  int device_count;
  PjrtDescription *descriptions;
  PjrtDescription **description_list;
  char version[256];
};

typedef enum { MEMORY_DEVICE, MEMORY_PINNED_HOST, MEMORY_UNPINNED_HOST, MEMORY_KINDS } MemoryKind;

extern const char *const pjrt_memory_kind_names[MEMORY_KINDS];

struct PjrtMemory {
  const void *user_data_functions;  // The caller reads this; NULL says that there are none.
  PjrtDevice *device;
  MemoryKind kind;
  char name[MAX_NAME_BYTES];
};

struct PjrtDevice {
  PjrtClient *client;
  int id;
  int local_index;  // Among this process's devices; -1 for another process's.
  PjrtMemory memories[MEMORY_KINDS];
};

// Outlives its buffers, executables and launches.
struct PjrtClient {
  PjrtTopology *topology;
  TpusimClient *runtime;
  PjrtDevice *devices;
  PjrtDevice **device_list;
  bool is_launched;  // By `tpusim launch`.
  int local_count;
  PjrtDevice **local_list;
  PjrtMemory **memory_list;       // Of the local devices.
  atomic_int expected_processes;  // How many the framework says that the job has; 0 until it does.
  // Each replica's thread compiles for itself, so the executables for several replicas are listed,
  // and shared. The lock is held while one is compiled.
  pthread_mutex_t compile_lock;
  LIST_HEAD(, PjrtExecutable) replicated;
};

struct PjrtBuffer {
  TpusimBuffer *runtime;
  PjrtMemory *memory;
};

// ---- event.c ----

// Each function consumes its argument, and returns NULL for NULL.
PjrtError *pjrt_error_wrap(Error *error);
Error *pjrt_error_unwrap(PjrtError *error);

// A PjrtEvent is a runtime event, or the event that pjrt_event_done returns, which is always ready.
PjrtEvent *pjrt_event_done(void);
static inline PjrtEvent *pjrt_event_from(TpusimEvent *event) { return (PjrtEvent *)event; }

// ---- types.c ----

int pjrt_element_type(DType type);
MUST_CHECK Error *pjrt_shape(int element_type, Int64List dims, Shape *out_shape);

static inline Bytes pjrt_text(const char *text) { return (Bytes){text, strlen(text)}; }
static inline bool pjrt_text_is(Bytes bytes, const char *text) {
  return bytes.size == strlen(text) && !memcmp(bytes.data, text, bytes.size);
}

// These borrow the name and what the value points to.
NamedValue pjrt_named_int(const char *name, int64_t value);
NamedValue pjrt_named_ints(const char *name, const int64_t *values, size_t count);
NamedValue pjrt_named_float(const char *name, double value);
NamedValue pjrt_named_string(const char *name, const char *value);

// Copies `answer` over the caller's struct of arguments, whose size its header gives. Fields that
// only a newer caller has become zero.
void pjrt_answer(void *args, const void *answer, size_t answer_size);

// Lends bytes that outlive the caller's use of them.
OwnedBytes pjrt_lend(Bytes bytes);
void pjrt_release_nothing(void *owner);

// Hands the text over, or frees it if it failed.
MUST_CHECK Error *pjrt_give(Text *text, OwnedBytes *out);

// ---- topology.c ----

// Without `has_process_per_host`, process 0 owns every device.
MUST_CHECK Error *pjrt_topology_open(const Settings *settings, bool has_process_per_host,
                                     PjrtTopology **out_topology);
void pjrt_topology_close(PjrtTopology *topology);

// ---- buffer.c ----

// Takes over `buffer`. Without memory, releases it and returns NULL.
PjrtBuffer *pjrt_buffer_wrap(TpusimBuffer *buffer, PjrtMemory *memory);
void pjrt_buffer_free(PjrtBuffer *buffer);

// ---- process.c ----

// The newest client is the one that Python, the profiler and Ctrl-C act on.
void pjrt_process_add_client(PjrtClient *client);

// torch_xla starts JAX to trace a kernel, and both must have one slice and one trace. So a client
// shares the latest one's topology if either asked for shared clocks. Otherwise this gives NULL.
PjrtTopology *pjrt_process_share_topology(ClockSharing clocks);
void pjrt_process_release_topology(PjrtTopology *topology);  // Accepts NULL.

// The newest client with a reference for client_unref, or NULL.
TpusimClient *pjrt_process_retain_client(void);

bool pjrt_process_counts_estimates(void);

typedef void PrintFunction(void *context, int device, const char *line);

// What Python set, or NULL.
PrintFunction *pjrt_process_printer(void);

// The buffer that Python offered on this thread, if it fits; the caller takes it over.
TpusimBuffer *pjrt_process_take_offer(const Shape *shape, int device);

// ---- interrupt.c ----

// Delays a launch that comes just after Ctrl-C, so that emptying the feeds does not affect it.
void pjrt_interrupt_hold_launch(void);

// Whether work from before a Ctrl-C is still in flight.
bool pjrt_interrupt_is_pending(void);

// Gives a flag that the next Ctrl-C sets.
const atomic_bool *pjrt_interrupt_estimate_flag(void);

// For the Python package alone, and not part of the C API.

// The newest client, or NULL.
TPUSIM_API TpusimClient *tpusim_jax_client(void);

// Makes the thread's next transfer of that shape to that device yield `buffer` itself, which is the
// only way to turn one into a jax.Array. Returns the previous offer if nothing took it.
TPUSIM_API TpusimBuffer *tpusim_jax_offer(TpusimBuffer *buffer);

// Sends the lines of tpusim.print, from clients made later, through Python's sys.stdout.
TPUSIM_API void tpusim_jax_set_print(PrintFunction *print);

// From now on SIGINT also cancels launches that are stuck, unless `has_own_handler` says that the
// program handles it. That is called on any thread. NULL ends the watch.
TPUSIM_API TpusimError *tpusim_jax_watch_interrupts(bool (*has_own_handler)(void));

// While on, each tpusim.estimate is recorded as a launch in the newest client's trace.
TPUSIM_API void tpusim_jax_count_estimates(bool on);

// Opens a target to estimate on. It lasts until the process ends.
TPUSIM_API TpusimError *tpusim_jax_open_topology(const char *target, PjrtTopology **out_topology);

// The summary of a module's text, as PJRT would give it for those serialised compile options. Free
// it with tpusim_free.
TPUSIM_API TpusimError *tpusim_jax_estimate(PjrtTopology *topology, const char *text, size_t size,
                                            const char *options, size_t options_size,
                                            char **out_json);

// Waits for the thread's launches that have callbacks. Fails if one has ended while its callback
// runs on, for which JAX would wait without looking at Ctrl-C or the host timeout.
TPUSIM_API TpusimError *tpusim_jax_await_callbacks(void);

// Takes PyGILState_Ensure and PyEval_SaveThread. With them, each thread that runs callbacks gets a
// lasting thread state. Python would otherwise make one for every call, and JAX fill its caches.
TPUSIM_API void tpusim_jax_keep_thread_states(int (*take_lock)(void), void *(*release_lock)(void));

// Records a step of the calling thread that began at that time on its clock, and ends now.
TPUSIM_API void tpusim_jax_record_step(double start_us, int64_t number);

// Takes the profile that this thread has just collected, and gives a copy with the host's events on
// the simulated clock. Free that with tpusim_free.
TPUSIM_API TpusimError *tpusim_jax_align_profile(const void *space, size_t size, void **out_space,
                                                 size_t *out_size);

// Before exit: lets launches end, cancels those that wait for feeds, and completes the trace.
// The library does this itself at exit, unless it has been called.
TPUSIM_API TpusimError *tpusim_jax_finish(void);

// See launches_retire_device.
TPUSIM_API void tpusim_python_retire_device(int device, const char *reason);

// The time at which the latest work that has ended did so, or 0 if there is no client.
TPUSIM_API double tpusim_python_latest_us(void);

// Writes a sweep as sweep_report does: to the file, atomically, or if `path` is NULL to `out_text`.
TPUSIM_API TpusimError *tpusim_python_write_sweep(const char *json, const char *format,
                                                  const char *path, char **out_text);

// Makes a client of the C API the newest client, so that Ctrl-C and exit reach it. It must last
// until the process ends.
TPUSIM_API void tpusim_python_adopt_client(TpusimClient *client);

// Says whether a buffer that is ready was computed, and copies its value in no simulated time
// unless `data` is NULL. TensorFlow's copies of the variables are kept up to date so.
TPUSIM_API int tpusim_python_peek_buffer(TpusimBuffer *buffer, void *data);

// Gives four numbers: the chip's x, y and z, and the device's core on that chip.
TPUSIM_API void tpusim_python_device_place(TpusimClient *client, int device, int *out_place);

// Warns in the summary, and once on standard error. `location` may be "".
TPUSIM_API TpusimError *tpusim_python_warn(TpusimClient *client, const char *kind,
                                           const char *location, const char *message);
