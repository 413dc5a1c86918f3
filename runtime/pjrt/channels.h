// runtime/pjrt/channels.h: serves a launch's send and recv ops with JAX's Python callbacks.
#pragma once
#include "runtime/pjrt/executable.h"

// tpusim_launch, with the callbacks of `args`. `out_done` also waits for them to return.
MUST_CHECK Error *pjrt_channels_launch(const ExecuteArgs *args, TpusimBuffer *const *arguments,
                                       TpusimLaunchOptions options, TpusimBuffer **out_results,
                                       TpusimEvent **out_done);
