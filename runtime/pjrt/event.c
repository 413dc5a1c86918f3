// Errors and events.
#include <stdlib.h>

#include "runtime/pjrt/plugin.h"

struct PjrtError {
  const ErrorFunctions *functions;
  Error *error;  // NULL: out of memory.
};

static const Error *error_of(const PjrtError *error) {
  return error->error ? error->error : error_out_of_memory();
}

static void destroy(PjrtError *error) { error_free(pjrt_error_unwrap(error)); }
static int code_of(const PjrtError *error) { return (int)error_of(error)->code; }

static void message_of(const PjrtError *error, const char **out_text, size_t *out_size) {
  *out_text = error_of(error)->message;
  *out_size = strlen(*out_text);
}

static void visit_no_payloads(const PjrtError *error, void *visitor, void *context) {
  (void)error, (void)visitor, (void)context;
}

static const ErrorFunctions error_functions = {
    sizeof error_functions, sizeof(PjrtError), NULL, destroy, message_of, code_of,
    visit_no_payloads,
};

PjrtError *pjrt_error_wrap(Error *error) {
  static const PjrtError out_of_memory = {&error_functions, NULL};
  if (!error) return NULL;
  PjrtError *wrapper = malloc(sizeof *wrapper);
  if (!wrapper) {
    error_free(error);
    return (PjrtError *)&out_of_memory;
  }
  *wrapper = (PjrtError){&error_functions, error};
  return wrapper;
}

Error *pjrt_error_unwrap(PjrtError *error) {
  if (!error) return NULL;
  Error *inner = error->error;
  if (!inner) return error_out_of_memory();
  free(error);
  return inner;
}

Error *pjrt_error_destroy(ErrorArgs *args) {
  destroy(args->error);
  return NULL;
}

Error *pjrt_error_message(ErrorTextArgs *args) {
  message_of(args->error, &args->text.data, &args->text.size);
  return NULL;
}

Error *pjrt_error_code(ErrorCodeArgs *args) {
  args->code = code_of(args->error);
  return NULL;
}

Error *pjrt_error_payloads(ErrorArgs *args) {
  (void)args;
  return NULL;
}

PjrtEvent *pjrt_event_done(void) {
  static const char done;
  return (PjrtEvent *)&done;
}

static TpusimEvent *runtime_event(PjrtEvent *event) {
  return event == pjrt_event_done() ? NULL : (TpusimEvent *)event;
}

Error *pjrt_event_destroy(EventArgs *args) {
  tpusim_event_release(runtime_event(args->event));
  return NULL;
}

Error *pjrt_event_is_ready(EventFlagArgs *args) {
  TpusimEvent *event = runtime_event(args->event);
  args->flag = !event || tpusim_event_is_ready(event);
  return NULL;
}

Error *pjrt_event_await(EventArgs *args) {
  TpusimEvent *event = runtime_event(args->event);
  return event ? tpusim_event_wait(event) : NULL;
}

typedef struct {
  EventListener *call;
  void *context;
} Forwarder;

static void notify(void *context, const TpusimError *error) {
  Forwarder listener = *(Forwarder *)context;
  free(context);
  listener.call(error ? pjrt_error_wrap(error_copy(error)) : NULL, listener.context);
}

Error *pjrt_event_listen(EventListenArgs *args) {
  TpusimEvent *event = runtime_event(args->event);
  if (!event) {
    args->listener(NULL, args->context);
    return NULL;
  }
  Forwarder *listener = malloc(sizeof *listener);
  if (!listener) return error_out_of_memory();
  *listener = (Forwarder){args->listener, args->context};
  Error *error = tpusim_event_on_ready(event, notify, listener);
  if (error) free(listener);
  return error;
}
