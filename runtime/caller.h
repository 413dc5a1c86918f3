// runtime/caller.h: what a client knows of each thread that calls it, above all its simulated
// clock.
//
// A thread may wait for an event out of the library's sight, through a callback. It then "follows"
// the event, and its clock catches up with it before the thread next starts work.
#pragma once
#include "runtime/event.h"

struct Caller {
  Caller *next;
  pid_t thread;
  int64_t clock_ps;
  int64_t followed_ps;  // The latest followed event that is ready.
  VEC(TpusimEvent *) followed;
  int64_t wait_limit_ns;  // 0: none.
  TpusimSummaryWriter *summary_writer;
};

// Locked. The calling thread's, or NULL without memory.
Caller *caller_find(TpusimClient *client);

// client_enter, for a thread that is about to start work: its clock has caught up.
MUST_CHECK Error *caller_enter(TpusimClient *client, Caller **out_caller);

// The calling thread's clock once it has caught up, and the deadline of a wait that starts now.
MUST_CHECK Error *caller_read_clock(TpusimClient *client, int64_t *out_clock_ps,
                                    int64_t *out_deadline_ns);

// Locked. Both accept NULL.
void caller_follow(Caller *caller, TpusimEvent *event);
int64_t caller_deadline_ns(const Caller *caller);

// Moves the calling thread's clock forward to that time.
void caller_advance(TpusimClient *client, int64_t time_ps);

// Locked.
void callers_release_events(TpusimClient *client);
void callers_free(TpusimClient *client);
