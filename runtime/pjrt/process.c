// What the plugin keeps for the whole process. Signals, JAX's profiler and the Python package all
// arrive without a client in hand, so this is global.
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "runtime/pjrt/plugin.h"
#include "traces/trace.h"

// Work that ends within this time after Ctrl-C keeps its results, as it would on hardware.
enum { GRACE_MS = 1000, POLL_MS = 2 };

static struct {
  pthread_mutex_t lock;
  PjrtClient *client;
  PrintFunction *_Atomic print;
  atomic_long launches;  // In flight.
  atomic_bool interrupted;
  atomic_bool estimates_cancelled;
  bool watching;
  sem_t signals;
  struct sigaction python_action;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local TpusimBuffer *offer;

void pjrt_process_add_client(PjrtClient *client) {
  pthread_mutex_lock(&process.lock);
  process.client = client;
  pthread_mutex_unlock(&process.lock);
}

void pjrt_process_remove_client(PjrtClient *client) {
  pthread_mutex_lock(&process.lock);
  if (process.client == client) process.client = NULL;
  pthread_mutex_unlock(&process.lock);
}

TpusimClient *tpusim_jax_client(void) {
  pthread_mutex_lock(&process.lock);
  TpusimClient *client = process.client ? process.client->runtime : NULL;
  pthread_mutex_unlock(&process.lock);
  return client;
}

void tpusim_jax_set_print(PrintFunction *print) { atomic_store(&process.print, print); }
PrintFunction *pjrt_process_printer(void) { return atomic_load(&process.print); }

TpusimBuffer *tpusim_jax_offer(TpusimBuffer *buffer) {
  TpusimBuffer *previous = offer;
  offer = buffer;
  return previous;
}

TpusimBuffer *pjrt_process_take_offer(const Shape *shape, int device) {
  bool fits = offer && tpusim_buffer_device(offer) == device &&
              shape_equal(shape, shape_from_api(tpusim_buffer_shape(offer)));
  return fits ? tpusim_jax_offer(NULL) : NULL;
}

static void pause_briefly(void) {
  nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
}

// A launch made after Ctrl-C waits until the cancellation is over, so as not to be caught in it.
void pjrt_process_launch_begins(void) {
  for (int ms = 0; atomic_load(&process.interrupted) && ms < 2 * GRACE_MS; ms += POLL_MS) {
    pause_briefly();
  }
  atomic_fetch_add(&process.launches, 1);
}

void pjrt_process_launch_ends(void) { atomic_fetch_sub(&process.launches, 1); }

const atomic_bool *pjrt_process_estimate_begins(void) {
  atomic_store(&process.estimates_cancelled, false);
  return &process.estimates_cancelled;
}

static void *cancel_on_signals(void *unused) {
  for (;;) {
    if (sem_wait(&process.signals) != 0) continue;
    for (int ms = 0; atomic_load(&process.launches) && ms < GRACE_MS; ms += POLL_MS) {
      pause_briefly();
    }
    while (sem_trywait(&process.signals) == 0) continue;
    pthread_mutex_lock(&process.lock);
    if (process.client) tpusim_client_cancel(process.client->runtime);
    pthread_mutex_unlock(&process.lock);
    atomic_store(&process.interrupted, false);
  }
  return unused;
}

static void on_interrupt(int signal, siginfo_t *info, void *context) {
  int saved = errno;
  atomic_store(&process.interrupted, true);
  atomic_store(&process.estimates_cancelled, true);
  sem_post(&process.signals);
  errno = saved;
  if (process.python_action.sa_flags & SA_SIGINFO) {
    process.python_action.sa_sigaction(signal, info, context);
  } else {
    process.python_action.sa_handler(signal);
  }
}

static Error *start_watching(void) {
  sigaction(SIGINT, NULL, &process.python_action);
  void (*handler)(int) = process.python_action.sa_handler;
  if (handler == SIG_DFL || handler == SIG_IGN) return NULL;
  pthread_t thread;
  sem_init(&process.signals, 0, 0);
  int failure = pthread_create(&thread, NULL, cancel_on_signals, NULL);
  if (failure) return FAIL(ERR_EXHAUSTED, "cannot start a thread: %s", strerror(failure));
  pthread_detach(thread);
  struct sigaction action = process.python_action;
  action.sa_flags |= SA_SIGINFO;
  action.sa_sigaction = on_interrupt;
  sigaction(SIGINT, &action, NULL);
  process.watching = true;
  return NULL;
}

TpusimError *tpusim_jax_watch_interrupts(void) {
  pthread_mutex_lock(&process.lock);
  Error *error = process.watching ? NULL : start_watching();
  pthread_mutex_unlock(&process.lock);
  return error;
}

TpusimError *tpusim_jax_finish(void) {
  TpusimClient *client = tpusim_jax_client();
  if (!client) return NULL;
  client_settle(client);
  tpusim_client_cancel(client);
  TRY(tpusim_client_wait(client));
  return trace_file_flush(client_trace(client));
}
