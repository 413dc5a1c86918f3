// compiler/expand/linalg/roots.h: the roots of unity that Fourier transforms multiply by.
#pragma once
#include "compiler/expand/ops/complex.h"

// exp(sign * 2 pi i * steps / turn), for steps >= 0, computed by the program. `type` is real.
Complex roots_of_unity(Builder *b, Value *steps, int64_t turn, int sign, DType type);

// The frequencies whose remainder by `period` is among the `count` from `first` on.
typedef struct {
  int64_t period;
  int64_t first;
  int64_t count;
} Residues;

// One step of a transform: a DFT of length `radix`, after the twiddles of `done` frequencies.
typedef struct {
  int64_t done;
  int64_t radix;
  int64_t taken;    // Inputs past this many are zeros.
  int64_t given;    // Only the first so many outputs.
  int parts_taken;  // 1 for real inputs, and otherwise 2.
  int parts_given;  // 1 for only the real part.
  int sign;
  double scale;
  Residues residues;      // Of the `done` frequencies, only these.
  bool takes_conjugates;  // The inputs are the conjugates of what it transforms.
} DftStep;

// The step's real matrices as a constant: [frequency, given, part given, part taken, taken].
Value *roots_dft_matrices(Builder *b, const DftStep *step, DType type);
