// runtime/settings.h: from a client's options and the environment to its settings.
#pragma once
#include "runtime/internal.h"

// Each may be NULL. They point into the options or the environment.
typedef struct {
  const char *trace;
  const char *replay;
  const char *logdir;
} SettingsPaths;

MUST_CHECK Error *settings_read(const TpusimClientOptions *options, Settings *out_settings,
                                SettingsPaths *out_paths);
MUST_CHECK Error *settings_read_time_limit(const TpusimClientOptions *options, double *out_us);
