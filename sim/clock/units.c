// The time that the compute units and the DMA engine take.
#include <inttypes.h>

#include "base/util.h"
#include "sim/clock/clock.h"
#include "sim/clock/occupancy.h"

static inline void trace_issued(Clock *clock, const Sequencer *sequencer, TraceKind kind) {
  const Issued *issued = &clock->issued;
  clock_trace_work(clock, sequencer, kind, issued->instruction, issued->timing, issued->start_ps,
                   issued->end_ps);
}

static Error *issue_locally(Clock *clock, const Sequencer *sequencer) {
  return issue_strided(clock, sequencer, sequencer->device->index, sequencer->core);
}

// Lets the devices that are at the same time or earlier submit their instructions, so that all are
// computed together. The load takes at least a cycle, so this changes nobody's turn at a resource.
static bool yields_for_values(Clock *clock, Sequencer *sequencer) {
  const Buffer *buffer = clock->code->decoded[sequencer->pc]->operands[0].info->buffer;
  return !buffer->constant && engine_is_behind(clock->values, sequencer->device->index) &&
         schedule_yield(clock, sequencer);
}

// Does the instruction from its plan, if it has one and the race checker needs no record. Of
// clock->issued, it fills in what the trace needs.
static inline bool replay(Clock *clock, Sequencer *sequencer, Error **out_error) {
  const Decoded *decoded = clock->code->decoded[sequencer->pc];
  if (!decoded->plan || (clock->races && races_watch(clock->races, decoded)) ||
      !engine_replay(clock->values, decoded->plan, sequencer->device->index, sequencer->core,
                     sequencer->registers, out_error))
    return false;
  clock->issued.instruction = decoded->plan->instruction;
  clock->issued.timing = &decoded->walk->timing;
  clock->issued.start_ps = sequencer->now_ps;
  return true;
}

Error *units_load(Clock *clock, Sequencer *sequencer) {
  Issued *issued = &clock->issued;
  Error *error = NULL;
  if (!replay(clock, sequencer, &error)) {
    if (yields_for_values(clock, sequencer)) return NULL;
    TRY(issue_locally(clock, sequencer));
    issued->end_ps = issued->start_ps + issued->timing->busy_ps;
    TRY(issue_check_races(clock));
    TRY(engine_read_scalar(clock->values, issued,
                           &sequencer->registers[issued->instruction->arguments[0].reg]));
  }
  sequencer->now_ps += issued->timing->busy_ps;
  sequencer->pc++;
  return error;
}

Error *units_store(Clock *clock, Sequencer *sequencer) {
  Issued *issued = &clock->issued;
  TRY(issue_locally(clock, sequencer));
  issued->stored = scalar_value(sequencer, issued->instruction->arguments[0]);
  issued->end_ps = issued->start_ps + clock->cycle_ps;
  TRY(issue_check_races(clock));
  TRY(engine_submit(clock->values, issued));
  clock_finish_instruction(clock, sequencer);
  return NULL;
}

Error *units_compute(Clock *clock, Sequencer *sequencer) {
  Issued *issued = &clock->issued;
  Error *error = NULL;
  bool is_replayed = replay(clock, sequencer, &error);
  TRY(is_replayed ? error : issue_locally(clock, sequencer));
  issued->end_ps = occupy_unit(sequencer, sequencer->now_ps, issued->instruction, issued->timing,
                               clock->cycle_ps);
  if (!is_replayed) {
    TRY(issue_check_races(clock));
    TRY(engine_submit(clock->values, issued));
  }
  if (clock->tracing) trace_issued(clock, sequencer, TRACE_COMPUTE);
  sequencer->device->tally.flops[sequencer->index] += issued->timing->flops;
  sequencer->now_ps = issued->end_ps;
  sequencer->pc++;
  return NULL;
}

// An empty DMA takes no time, but its signal must not overtake those of the DMAs before it.
static int64_t end_of_earlier_dmas(const Sequencer *sequencer) {
  int64_t end_ps = sequencer->now_ps;
  for (size_t port = 0; port < COUNT_OF(sequencer->device->port_free_ps); port++) {
    if (port != SPACE_HOST) end_ps = MAX(end_ps, sequencer->device->port_free_ps[port]);
  }
  return end_ps;
}

// Returns when the DMA lands.
static int64_t occupy_ports(Sequencer *sequencer, const InstructionTiming *timing) {
  int64_t ready_ps = sequencer->now_ps + timing->latency_ps, end_ps = ready_ps;
  for (int space = 0; space < SPACE_COUNT; space++) {
    if (!timing->port_ps[space]) continue;
    int port = space == SPACE_VMEM && sequencer->core ? PORT_SECOND_VMEM : space;
    int64_t *free_ps = &sequencer->device->port_free_ps[port];
    int64_t start_ps = MAX(ready_ps, *free_ps);
    if (space == SPACE_HBM && start_ps < sequencer->device->background.end_ps)
      background_yield(&sequencer->device->background, start_ps, timing->port_ps[space]);
    *free_ps = MIN(start_ps + timing->port_ps[space], MAX_CLOCK_PS);
    end_ps = MAX(end_ps, *free_ps);
  }
  return MIN(end_ps, MAX_CLOCK_PS);
}

static bool acquire_ports(Clock *clock, Sequencer *sequencer) {
  return sequencer->device->busy_sequencers == 1 ||
         schedule_acquire(clock, sequencer, sequencer->now_ps);
}

// Starts the issued DMA, whose two ends are on one device. Gives the signal of its landing.
static inline Error *start_local_dma(Clock *clock, Sequencer *sequencer, Semaphore *semaphore,
                                     int64_t amount, Signal *out) {
  Issued *issued = &clock->issued;
  const InstructionTiming *timing = issued->timing;
  if (issued->is_empty) {
    issued->end_ps = end_of_earlier_dmas(sequencer);
  } else if (!(issued->instruction->flags & INSTRUCTION_BACKGROUND) ||
             !background_start(sequencer, timing, semaphore, &issued->end_ps)) {
    issued->end_ps = occupy_ports(sequencer, timing);
  }
  OrderEvent *dma;
  TRY(issue_check_dma(clock, &dma));
  TRY(engine_submit(clock->values, issued));
  if (clock->tracing && !issued->is_empty) trace_issued(clock, sequencer, TRACE_DMA);
  TraceCause cause = timing->port_ps[SPACE_HOST] ? TRACE_FOR_HOST : TRACE_FOR_MEMORY;
  *out = (Signal){issued->end_ps, amount, issued->instruction->site, cause, OBSERVE_LANDED, dma};
  return NULL;
}

static void finish_dma(const Clock *clock, Sequencer *sequencer) {
  sequencer->now_ps += clock->issued.timing->busy_ps;
  sequencer->pc++;
}

Error *units_dma(Clock *clock, Sequencer *sequencer) {
  if (!acquire_ports(clock, sequencer)) return NULL;
  const Instruction *instruction = current_instruction(clock, sequencer);
  const Scalar *arguments = instruction->arguments;
  int64_t amount =
      instruction->opcode == ISA_DMA_COUNTED ? scalar_value(sequencer, arguments[1]) : 1;
  Semaphore *semaphore;
  Signal landed;
  TRY(semaphore_find(clock, sequencer->device, sequencer->core,
                     scalar_value(sequencer, arguments[0]), &semaphore));
  TRY(issue_locally(clock, sequencer));
  TRY(start_local_dma(clock, sequencer, semaphore, amount, &landed));
  TRY(semaphore_signal(clock, sequencer->device, semaphore, landed));
  finish_dma(clock, sequencer);
  return NULL;
}

static Error *find_group_member(const Clock *clock, const Sequencer *sequencer, int64_t index,
                                DeviceClock **out) {
  if (sequencer->rendezvous.collective < 0) {
    return FAIL(ERR_INVALID, "a remote DMA must be inside a collective");
  }
  const int *group_of =
      clock->machine->program->collectives.items[sequencer->rendezvous.collective].group_of;
  if (index < 0 || index >= clock->device_count ||
      group_of[index] != group_of[sequencer->device->index]) {
    return FAIL(ERR_OUT_OF_RANGE, "device %" PRId64 " is not in this device's group", index);
  }
  *out = &clock->devices[index];
  return NULL;
}

// Starts the issued DMA on the links to the device with that id. Gives its two signals.
static inline Error *start_link_dma(Clock *clock, Sequencer *sequencer,
                                    const NetworkTransfer *transfer, int peer_id, int64_t amount,
                                    Signal *out_sent, Signal *out_landed) {
  Issued *issued = &clock->issued;
  int64_t bytes = issued->timing->bytes;
  int site = issued->instruction->site;
  if (!transfer->is_counted) {
    sequencer->device->tally.ici_bytes += (double)bytes * transfer->links;
    sequencer->device->tally.dcn_bytes += (double)bytes * transfer->crosses_slices;
  }
  issued->end_ps = transfer->landed_ps;
  OrderEvent *dma;
  TRY(issue_check_dma(clock, &dma));
  TRY(engine_submit(clock->values, issued));
  if (clock->tracing && bytes) {
    TraceEvent *event = clock_add_event(clock, sequencer, TRACE_LINK, site, transfer->start_ps,
                                        transfer->landed_ps);
    event->detail = transfer->crosses_slices ? TRACE_DCN : TRACE_ICI;
    event->link.bytes = bytes;
    event->link.peer = peer_id;
  }
  TraceCause cause = transfer->crosses_slices ? TRACE_FOR_DCN : TRACE_FOR_LINKS;
  *out_sent = (Signal){transfer->sent_ps, amount, site, cause, OBSERVE_SENT, order_retain(dma)};
  *out_landed = (Signal){transfer->landed_ps, amount, site, cause, OBSERVE_LANDED, dma};
  return NULL;
}

static NetworkTransfer reserve_links(Clock *clock, const Sequencer *sequencer, int peer_id) {
  return network_send(clock->network, sequencer->device->report->device_id, peer_id,
                      clock->issued.timing->bytes, sequencer->now_ps);
}

Error *units_remote_dma(Clock *clock, Sequencer *sequencer) {
  if (!clock->is_speculative && !schedule_acquire(clock, sequencer, sequencer->now_ps)) return NULL;
  const Scalar *arguments = current_instruction(clock, sequencer)->arguments;
  DeviceClock *device = sequencer->device, *peer;
  Semaphore *here, *there;
  TRY(find_group_member(clock, sequencer, scalar_value(sequencer, arguments[0]), &peer));
  int peer_id = peer->report->device_id;
  int64_t number_there = scalar_value(sequencer, arguments[2]);
  peer = peer->stand_in;
  TRY(semaphore_find(clock, device, sequencer->core, scalar_value(sequencer, arguments[1]), &here));
  TRY(semaphore_find(clock, peer, 0, number_there, &there));
  TRY(issue_strided(clock, sequencer, peer->index, 0));
  NetworkTransfer transfer = reserve_links(clock, sequencer, peer_id);
  clock->misspeculated |=
      clock->is_speculative && (transfer.overtook || transfer.landed_ps < there->taken_ps);
  const CollectiveHooks *hooks = &clock->collective_hooks;
  if (hooks->context)
    TRY(hooks->send(hooks->context, sequencer, peer, (int)number_there, &transfer));
  Signal sent, landed;
  TRY(start_link_dma(clock, sequencer, &transfer, peer_id, 1, &sent, &landed));
  TRY(semaphore_signal(clock, device, here, sent));
  TRY(semaphore_signal(clock, peer, there, landed));
  finish_dma(clock, sequencer);
  return NULL;
}

Error *units_peer_dma(Clock *clock, Sequencer *sequencer) {
  if (!schedule_acquire(clock, sequencer, sequencer->now_ps)) return NULL;
  const Scalar *arguments = current_instruction(clock, sequencer)->arguments;
  int64_t amount = scalar_value(sequencer, arguments[4]);
  PeerCore peer;
  Semaphore *here, *there;
  TRY(clock_find_peer(clock, sequencer, arguments, &peer));
  TRY(semaphore_find(clock, sequencer->device, sequencer->core,
                     scalar_value(sequencer, arguments[2]), &here));
  TRY(semaphore_find(clock, peer.device, peer.core, scalar_value(sequencer, arguments[3]), &there));
  TRY(issue_strided(clock, sequencer, peer.device->index, peer.core));
  Signal sent, landed;
  if (peer.device == sequencer->device) {
    TRY(start_local_dma(clock, sequencer, there, amount, &landed));
    sent = landed;
    sent.observation = OBSERVE_SENT;
    order_retain(sent.event);
  } else {
    int peer_id = peer.device->report->device_id;
    NetworkTransfer transfer = reserve_links(clock, sequencer, peer_id);
    TRY(start_link_dma(clock, sequencer, &transfer, peer_id, amount, &sent, &landed));
  }
  TRY(semaphore_signal(clock, sequencer->device, here, sent));
  TRY(semaphore_signal(clock, peer.device, there, landed));
  finish_dma(clock, sequencer);
  return NULL;
}
