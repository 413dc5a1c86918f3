// sim/clock/clock.h: the simulated time of one launch or host call.
//
// Each sequencer runs ahead on its own clock until it must wait, or until it needs a shared
// resource: a link, or HBM while another sequencer of its device is busy. It uses that resource
// only when no other sequencer has an earlier clock, so resources are used in simulated order.
//
// An instruction that stops its sequencer leaves the pc unchanged, and runs again later.
#pragma once
#include <string.h>

#include "base/text.h"
#include "sim/clock/network.h"
#include "sim/clock/tape.h"
#include "sim/decode.h"
#include "sim/races/checker.h"
#include "sim/values/engine.h"

typedef struct DeviceClock DeviceClock;

typedef struct {
  int64_t time_ps;
  int64_t amount;  // What is left of it.
  int site;
  uint8_t cause;  // A TraceCause.
  // If races are checked: what taking all of the signal tells, and a reference to its event.
  uint8_t observation;
  OrderEvent *event;
} Signal;

// A queue of the signals that no wait has taken yet, earliest first. A DMA adds its signal when it
// starts, dated with the time at which it will land.
typedef struct {
  Signal *signals;
  int first;
  int count;
  int capacity;
  int64_t total;            // The sum of their amounts.
  int64_t taken_ps;         // The time of the last signal taken.
  unsigned waiters;         // A bit for each of the device's sequencers.
  Signal first_signals[2];  // Inline storage, used until the queue outgrows it.
} Semaphore;

// The semaphores that have one number and core. They are adjacent, because all devices use them at
// about the same time. A bank is allocated when it is first used.
typedef struct SemaphoreBank {
  struct SemaphoreBank *next_used;
  bool is_used;  // In this launch.
  int number;
  int core;
  Semaphore by_device[];
} SemaphoreBank;

typedef enum {
  STATE_IDLE,
  STATE_READY,
  STATE_RUNNING,
  STATE_AWAITS_SIGNALS,
  STATE_AWAITS_PEERS,
  STATE_AWAITS_HOST,
  STATE_AWAITS_DECISION,  // All devices decide together whether to fast-forward a loop.
  STATE_HELD,             // Its turn depends on when another sequencer returns from the host.
} SequencerState;

// A `fork` that is running, or is queued until its sequencer is idle.
typedef struct PendingFork {
  struct PendingFork *next;
  int pc;
  int site;
  int64_t time_ps;
  Semaphore *done;
  OrderEvent *event;  // NULL unless races are checked.
  int64_t registers[];
} PendingFork;

// A sequencer's part in a collective.
typedef struct {
  int collective;  // -1 outside a collective.
  int64_t arrival_ps;
  int64_t late_ps;  // From its arrival to that of `last_device`.
  int last_device;
  OrderEvent *arrival;  // NULL unless races are checked.
  Sequencer *next_peer;
  // The first sequencer to arrive counts the arrivals, and links its group's open rendezvous.
  int arrived;
  Sequencer *next_open;
} Rendezvous;

// The fields that every turn uses come first, because a pod's sequencers do not fit in the caches.
struct Sequencer {
  DeviceClock *device;
  int64_t *registers;
  int64_t now_ps;
  int64_t chain_ps;  // The earliest start of a chained instruction.
  int64_t awaited_amount;
  int pc;
  int rank;   // Its number among all sequencers of the launch. Breaks ties in time.
  int index;  // SEQUENCER_CORE0 and so on.
  int core;
  SequencerState state;
  Rendezvous rendezvous;
  int64_t unit_free_ps[UNIT_HOST + 1];
  int64_t slot_free_ps[ISSUE_SLOT_COUNT];  // Within the current group of bundled instructions.
  PendingFork *forks;                      // The running fork, then the queued ones.
  PendingFork *last_fork;
  int fork_count;
  int64_t guarded_rounds;  // Of the planned `while` loop that it is in.
  int unbound_iterations;  // Of loops that could be bound, since it last tried to bind one.
  HostTransfer transfer;
  bool feed_is_exhausted;
  Text log_line;          // What `log` has added and not yet printed.
  TraceEvent event_head;  // The fields before `site`, which all its events share.
  int64_t blocked_ps;     // When it blocked on the host or, if held, when it wants a resource.
};

typedef struct {
  int64_t time_ps;
  int rank;
} QueueEntry;

// Each memory has a port that serves one DMA at a time. VMEM has a port on each core.
enum { PORT_SECOND_VMEM = SPACE_COUNT, PORT_COUNT };

typedef struct {
  Semaphore *semaphore;
  int64_t end_ps;
} BackgroundDma;

// A device's background DMAs that may still be in flight, earliest first.
typedef struct {
  int64_t end_ps;  // Of the last one.
  int count;
  BackgroundDma dmas[16];
} BackgroundQueue;

typedef struct {
  double flops[SEQUENCER_COUNT];
  double ici_bytes;
  double dcn_bytes;
  int64_t collectives[COLLECTIVE_KIND_COUNT];
} DeviceTally;

typedef struct {
  int64_t start_ps;
  int64_t end_ps;
} StallSpan;

struct DeviceClock {
  int index;  // In the launch.
  int busy_sequencers;
  int in_collectives;
  DeviceClock *stand_in;  // The device that runs in its place: itself, unless a shortcut is on.
  DeviceRun *report;
  DeviceTally tally;
  int64_t port_free_ps[PORT_COUNT];
  Sequencer sequencers[SEQUENCER_COUNT];
  // If tracing: when the collective sequencer has waited for other slices, since it was last idle.
  VEC(StallSpan) dcn_stalls;
  BackgroundQueue background;
};

// Lets a shortcut watch the first core's user loops, and the steady loops of both cores.
typedef struct {
  void *context;  // NULL for no hooks.
  void (*enter)(void *context, Sequencer *sequencer);
  // Called with the pc back at the top of the body. It may move the sequencer's clock, or stop it.
  void (*repeat)(void *context, Sequencer *sequencer, int loop);
} LoopHooks;

// Lets a shortcut replace collective.begin and collective.end, and see or retime remote DMAs.
typedef struct {
  void *context;  // NULL for no hooks.
  Error *(*begin)(void *context, Sequencer *sequencer);
  Error *(*end)(void *context, Sequencer *sequencer);
  Error *(*send)(void *context, const Sequencer *sequencer, const DeviceClock *peer, int semaphore,
                 NetworkTransfer *transfer);
} CollectiveHooks;

enum { TIMING_CACHE_SIZE = 64 };

typedef struct {
  uint64_t key;
  InstructionTiming timing;
} CachedTiming;

struct Clock {
  Machine *machine;
  LoadedRoutine *code;
  Launch *launch;
  const HostCall *call;  // NULL on devices.
  int64_t cycle_ps;
  int64_t limit_ps;
  int device_count;
  DeviceClock *devices;
  int64_t *registers;  // For all sequencers.
  Network *network;

  // The instruction being issued, and its consumers.
  Issued issued;
  ValueEngine *values;
  RaceChecker *races;  // NULL unless races are checked.
  Tape *tape;          // NULL unless the launch is being recorded.
  bool tracing;

  LoopHooks loop_hooks;
  CollectiveHooks collective_hooks;
  // Speculative mode skips event ordering for links and their signals, which is much faster. If
  // transfers prove misordered, the run stops, and its caller must simulate it again in order.
  bool is_speculative;
  bool misspeculated;

  QueueEntry *queue;     // A heap of the sequencers that are ready.
  int *queue_positions;  // By rank: one more than the position in the heap, or 0.
  int queue_count;
  Sequencer **blocked;  // The sequencers that await the host, or are held.
  int blocked_count;
  Sequencer **open_rendezvous;  // By group number.

  SemaphoreBank **banks;  // By twice the number plus the core.
  int bank_count;
  SemaphoreBank *used_banks;

  CachedTiming timings[TIMING_CACHE_SIZE];
  TraceBatch batch;
  Clock *next_idle;
};

static inline int64_t scalar_value(const Sequencer *sequencer, Scalar scalar) {
  return scalar_in(sequencer->registers, scalar);
}

static inline const Instruction *current_instruction(const Clock *clock,
                                                     const Sequencer *sequencer) {
  return &clock->code->routine->code.items[sequencer->pc];
}

// Ends an instruction that takes one cycle.
static inline void clock_finish_instruction(const Clock *clock, Sequencer *sequencer) {
  sequencer->now_ps += clock->cycle_ps;
  sequencer->pc++;
}

// Whether a timing-only run has assumed a value. Its addresses and counts may then be nonsense, so
// they no longer cause errors.
static inline bool clock_has_assumed(const Clock *clock) {
  return engine_assumed_site(clock->values) >= 0;
}

// Publishes an event of the sequencer in the race checker's order. Without a checker it gives NULL.
static inline Error *clock_publish(Clock *clock, const Sequencer *sequencer, OrderEvent **out) {
  *out = NULL;
  return clock->races ? order_publish(races_order(clock->races), sequencer->rank, out) : NULL;
}

// Lets the sequencer observe the event, which may be NULL.
static inline Error *clock_observe(Clock *clock, const Sequencer *sequencer, OrderEvent *event,
                                   Observation observation) {
  return event ? order_observe(races_order(clock->races), sequencer->rank, event, observation)
               : NULL;
}

static inline void clock_release_event(Clock *clock, OrderEvent *event) {
  if (event) order_release(races_order(clock->races), event);
}

// Adds an event to the trace's batch, and leaves its values for the caller to fill in. The event
// is built in place, because zeroing and copying it took longer than encoding it.
static inline TraceEvent *clock_add_event(Clock *clock, const Sequencer *sequencer, TraceKind kind,
                                          int site, int64_t start_ps, int64_t end_ps) {
  TraceEvent *event = trace_batch_next(&clock->batch);
  memcpy(event, &sequencer->event_head, offsetof(TraceEvent, site));
  event->kind = kind;
  event->site = site;
  event->start_ps = start_ps;
  event->end_ps = end_ps;
  return event;
}

// Traces the work of a unit. The event borrows the timing's values.
static inline void clock_trace_work(Clock *clock, const Sequencer *sequencer, TraceKind kind,
                                    const Instruction *instruction, const InstructionTiming *timing,
                                    int64_t start_ps, int64_t end_ps) {
  TraceEvent *event = clock_add_event(clock, sequencer, kind, instruction->site, start_ps, end_ps);
  event->detail = timing->trace_detail;
  event->borrows_values = true;
  event->borrowed = &timing->trace_values;
}

// clock.c

// Gives a clock with every device idle. It reuses one from an earlier launch if it can.
MUST_CHECK Error *clock_acquire(Machine *machine, LoadedRoutine *code, Launch *launch, Clock **out);
void clock_release(Clock *clock);
void clock_release_unstarted(Clock *clock);  // Quicker, if only its value engine was used.
void clock_destroy_idle(LoadedRoutine *code);

// Starts the device's first core. The device must have its `report`.
void clock_start_device(Clock *clock, DeviceClock *device, int pc, int64_t time_ps);

// Moves the sequencer's clock on to `time_ps` if that is later, and traces the wait.
void clock_stall(Clock *clock, Sequencer *sequencer, int64_t time_ps, TraceCause cause, int site);

typedef struct {
  DeviceClock *device;
  int core;
} PeerCore;

// Reads and checks the first two arguments of signal or dma.peer.
MUST_CHECK Error *clock_find_peer(const Clock *clock, const Sequencer *sequencer,
                                  const Scalar *arguments, PeerCore *out);

// schedule.c

// Runs until every sequencer is idle, and every value is computed.
MUST_CHECK Error *schedule_run(Clock *clock);

// Computes the values that are outstanding. An error in one of them came first, and replaces
// `error`.
MUST_CHECK Error *schedule_finish_values(Clock *clock, Error *error);

// Queues the sequencer for a turn at `time_ps`, or moves its turn earlier.
void schedule_wake(Clock *clock, Sequencer *sequencer, int64_t time_ps);

// Returns whether the sequencer may use a shared resource at `time_ps`. If it may not, it is
// stopped, and tries again in its turn.
bool schedule_acquire(Clock *clock, Sequencer *sequencer, int64_t time_ps);

// If another sequencer is ready and its clock is no later, stops this one and returns true.
bool schedule_yield(Clock *clock, Sequencer *sequencer);

// Stops the sequencer until the host is ready.
void schedule_await_host(Clock *clock, Sequencer *sequencer);

// sequencer.c

// Runs instructions until the sequencer stops, or until its time slice ends.
MUST_CHECK Error *sequencer_run(Clock *clock, Sequencer *sequencer);

// rounds.c

// These may run some rounds of a planned loop, and then update its register. Call the first at the
// top of the body, and the second before the `beq`.
void rounds_run_counted(Clock *clock, Sequencer *sequencer, const LoopPlan *plan, int64_t *counter,
                        int64_t end);
void rounds_run_guarded(Clock *clock, Sequencer *sequencer, const LoopPlan *plan, int64_t *guard);

// bound_loop.c

// May run on through the bindable loop that ends at `last`. The sequencer must be inside it.
MUST_CHECK Error *bound_loop_try(Clock *clock, Sequencer *sequencer, int last);

// semaphores.c

// Checks the number, and marks the semaphore as used.
MUST_CHECK Error *semaphore_find(Clock *clock, const DeviceClock *device, int core, int64_t number,
                                 Semaphore **out);
MUST_CHECK Error *semaphore_signal(Clock *clock, DeviceClock *device, Semaphore *semaphore,
                                   Signal signal);
// Moves the signal that is dated `from_ps`, unless a wait has taken it, to the later `to_ps`.
void semaphore_postpone(Semaphore *semaphore, int64_t from_ps, int64_t to_ps);

void semaphores_reset(Clock *clock);
void semaphores_destroy(Clock *clock);

// What the semaphore holds, with the signals that are still in flight.
int64_t semaphore_total(const Clock *clock, const DeviceClock *device, int core, int64_t number);

// The instructions wait, signal, semaphore.read and semaphore.close.
MUST_CHECK Error *semaphore_wait(Clock *clock, Sequencer *sequencer,
                                 const Instruction *instruction);
MUST_CHECK Error *semaphore_send(Clock *clock, Sequencer *sequencer,
                                 const Instruction *instruction);
MUST_CHECK Error *semaphore_read(Clock *clock, Sequencer *sequencer,
                                 const Instruction *instruction);
MUST_CHECK Error *semaphore_close(Clock *clock, Sequencer *sequencer,
                                  const Instruction *instruction);

// log.c

MUST_CHECK Error *log_append(const Clock *clock, Sequencer *sequencer,
                             const Instruction *instruction);

// forks.c

MUST_CHECK Error *fork_start(Clock *clock, Sequencer *sequencer, const Instruction *instruction);
MUST_CHECK Error *fork_halt(Clock *clock, Sequencer *sequencer);

// rendezvous.c

MUST_CHECK Error *rendezvous_begin(Clock *clock, Sequencer *sequencer);
MUST_CHECK Error *rendezvous_end(Clock *clock, Sequencer *sequencer);

// The sequencer's group in the collective that it is in.
const GroupInfo *rendezvous_group(const Clock *clock, const Sequencer *sequencer);

// Ends the sequencer's collective.begin, one barrier after the group's last arrival at `last_ps`.
void rendezvous_pass_barrier(Clock *clock, Sequencer *sequencer, int64_t last_ps, int site);

// Lets `first` and the peers linked to it go on together, one barrier after the last arrival.
void rendezvous_release(Clock *clock, Sequencer *first, int site);

// Counts and traces the sequencer's collective, and takes the sequencer out of it.
void rendezvous_leave(Clock *clock, Sequencer *sequencer);

// issue.c

// These fill in clock->issued, all but its end, for the sequencer's current instruction. The first
// is for strided operands, and puts the outputs on the given device and core.
MUST_CHECK Error *issue_strided(Clock *clock, const Sequencer *sequencer, int output_device,
                                int output_core);
MUST_CHECK Error *issue_whole(Clock *clock, const Sequencer *sequencer);

// Runs a `free`.
MUST_CHECK Error *issue_free(Clock *clock, Sequencer *sequencer);

// Hands clock->issued to the race checker, if there is one. See races_check for *out_dma.
static inline Error *issue_check_dma(Clock *clock, OrderEvent **out_dma) {
  *out_dma = NULL;
  if (!clock->races || clock_has_assumed(clock)) return NULL;
  return races_check(clock->races, &clock->issued, out_dma);
}

static inline Error *issue_check_races(Clock *clock) {
  OrderEvent *none;
  return issue_check_dma(clock, &none);
}

// units.c

MUST_CHECK Error *units_load(Clock *clock, Sequencer *sequencer);
MUST_CHECK Error *units_store(Clock *clock, Sequencer *sequencer);
MUST_CHECK Error *units_compute(Clock *clock, Sequencer *sequencer);
MUST_CHECK Error *units_dma(Clock *clock, Sequencer *sequencer);
MUST_CHECK Error *units_remote_dma(Clock *clock, Sequencer *sequencer);
MUST_CHECK Error *units_peer_dma(Clock *clock, Sequencer *sequencer);

// background.c

// Queues a DMA behind all others on HBM's port. Returns false if it must go as an ordinary one.
bool background_start(Sequencer *sequencer, const InstructionTiming *timing, Semaphore *semaphore,
                      int64_t *out_end_ps);

// Lets another DMA hold HBM's port from `start_ps`, which is before the queue's end.
void background_yield(BackgroundQueue *queue, int64_t start_ps, int64_t busy_ps);

// channels.c

MUST_CHECK Error *channels_start(Clock *clock, Sequencer *sequencer);

// Tries the sequencer's transfer again. If it succeeds, the instruction is done.
MUST_CHECK Error *channels_retry(Clock *clock, Sequencer *sequencer, bool *out_done);
void channels_abandon(Sequencer *sequencer);
MUST_CHECK Error *channels_host_op(Clock *clock, Sequencer *sequencer);

// diagnose.c

// Puts the user's source line, the device and the op in front of the error.
Error *diagnose_place(const Clock *clock, const Sequencer *sequencer, Error *error);

// Says what each device waits for. Call it once no sequencer can run.
Error *diagnose_deadlock(const Clock *clock);

// Fails if any semaphore holds a signal. Call it once every sequencer has halted.
MUST_CHECK Error *diagnose_leftover_signals(const Clock *clock);
