#include "compiler/expand/linalg/roots.h"

#include <math.h>
#include <sleef.h>

// Whole quarter turns are taken out in integers, so they are exact and the angle that is left is
// small.
Complex roots_of_unity(Builder *b, Value *steps, int64_t turn, int sign, DType type) {
  Value *quarters = mul_k(b, rem_k(b, steps, (double)turn), 4);
  Value *quadrant = divide_k(b, add(b, quarters, like_int(b, steps, turn / 2)), (double)turn);
  Value *rest = sub(b, quarters, mul_k(b, quadrant, (double)turn));
  Value *angle = mul_k(b, build_convert(b, rest, type), M_PI_2 / (double)turn);
  Value *cosine = cos_of(b, angle), *sine = sin_of(b, angle),
        *odd = ne_k(b, both_k(b, quadrant, 1), 0);
  Value *re = choose(b, odd, neg(b, sine), cosine), *im = choose(b, odd, cosine, sine);
  Value *opposite = ne_k(b, both_k(b, quadrant, 2), 0);
  re = negate_where(b, opposite, re);
  return (Complex){re, mul_k(b, negate_where(b, opposite, im), sign)};
}

// SLEEF gives the same bits on every processor, and so the same executable.
Value *roots_dft_matrices(Builder *b, const DftStep *step, DType type) {
  int64_t turn = step->done * step->radix;
  double(*blocks)[2][2] = arena_alloc(b->module->arena, (size_t)turn, sizeof *blocks);
  for (int64_t i = 0; i < turn; i++) {
    Sleef_double_2 root = Sleef_cinz_sincospid1_u05purec(2 * (double)i / (double)turn);
    blocks[i][0][0] = blocks[i][1][1] = root.y * step->scale;
    blocks[i][1][0] = root.x * step->sign * step->scale;
    blocks[i][0][1] = -blocks[i][1][0];
    for (int given = 0; given < 2 && step->takes_conjugates; given++) blocks[i][given][1] *= -1;
  }
  Residues residues = step->residues;
  int64_t count = step->done / residues.period * residues.count;
  Shape shape = shape_make(
      type, 5, (int64_t[]){count, step->given, step->parts_given, step->parts_taken, step->taken});
  void *data = arena_alloc(b->module->arena, (size_t)shape_bytes(&shape), 1);
  int64_t at = 0;
  for (int64_t row = 0; row < count * step->given; row++) {
    int64_t index = row / step->given;
    int64_t frequency = index / residues.count * residues.period + residues.first +
                        index % residues.count + row % step->given * step->done;
    for (int part = 0; part < step->parts_given * step->parts_taken; part++) {
      int given = part / step->parts_taken, taken = part % step->parts_taken;
      for (int64_t n = 0, i = 0; n < step->taken; n++, at++) {
        if (type == DTYPE_F32) {
          ((float *)data)[at] = (float)blocks[i][given][taken];
        } else {
          ((double *)data)[at] = blocks[i][given][taken];
        }
        i += frequency - (i + frequency >= turn ? turn : 0);
      }
    }
  }
  return build_constant(b, shape, data);
}
