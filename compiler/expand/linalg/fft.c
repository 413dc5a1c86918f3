// Fourier transforms. As on a TPU, short ones are matrix products. A longer one is split by its
// factors (Cooley and Tukey), and a large prime length becomes a convolution (Bluestein).
//
// A signal is a real tensor [part, position, batch], with one part if it is real and two if not.
#include <math.h>
#include <string.h>

#include "compiler/expand/linalg/matrix.h"
#include "compiler/expand/linalg/roots.h"
#include "compiler/tuning.h"

// Which part of a transform is needed. Real signals and Bluestein's method leave out about half.
typedef struct {
  int64_t length;   // The input may be shorter, and then zeros follow it.
  int64_t outputs;  // Only the first so many.
  int sign;
  double scale;
  bool gives_real_part;
} Transform;

// A tensor that is yet to be concatenated. Its reader chooses the order of the dimensions first, so
// that the elements are copied only once.
typedef struct {
  int count;
  int dim;
  Value *items[2];
} SignalPieces;

static SignalPieces one_piece(Value *x) { return (SignalPieces){1, 0, {x}}; }

// Joins the pieces, with dimension `from` moved to `to`.
static Value *join(Builder *b, SignalPieces pieces, int from, int to) {
  for (int i = 0; i < pieces.count; i++)
    pieces.items[i] = tensor_move_dim(b, pieces.items[i], from, to);
  int dim = pieces.dim - (pieces.dim > from);
  return build_concatenate(b, pieces.count, pieces.items,
                           pieces.dim == from ? to : dim + (dim >= to));
}

static Value *joined(Builder *b, SignalPieces pieces) { return join(b, pieces, 0, 0); }

// The next factor, so that the fewest steps are needed and they are about equal. It is a prime if
// it is above MAX_RADIX.
static int64_t radix_of(int64_t length) {
  int steps = 1;
  for (int64_t rest = length; rest > MAX_RADIX; rest = ceil_div(rest, MAX_RADIX)) steps++;
  for (int64_t radix = 2; radix <= MAX_RADIX; radix++) {
    if (length % radix == 0 && pow((double)radix, steps) >= (double)length) return radix;
  }
  for (int64_t radix = MAX_RADIX; radix > 1; radix--) {
    if (length % radix == 0) return radix;
  }
  for (int64_t radix = MAX_RADIX; radix <= length / radix; radix++) {
    if (length % radix == 0) return radix;
  }
  return length;
}

// Largest first. If there are very many, one stands for several. A length of 1 has the radix 1.
static Dims radices_of(int64_t length) {
  Dims radices = {0};
  do {
    int64_t radix = radices.count < 2 * MAX_RANK ? radix_of(length) : length;
    int at = radices.count++;
    for (; at && radices.items[at - 1] < radix; at--) radices.items[at] = radices.items[at - 1];
    radices.items[at] = radix;
    length /= radix;
  } while (length > 1);
  return radices;
}

// Multiplies a signal by factors that have its dimensions between the part and the batch.
static Value *times(Builder *b, Value *x, Complex factors) {
  int last = rank_of(x) - 1;
  bool is_real = size_of(x, 0) == 1;
  Value *parts[] = {is_real ? factors.re : neg(b, factors.im), factors.im};
  Value *crossed = tensor_repeat(b, tensor_stack(b, 2, parts, 0), last, size_of(x, last));
  if (is_real) return mul(b, tensor_repeat(b, tensor_at(b, x, 0, 0), 0, 2), crossed);
  Value *straight = tensor_repeat(b, tensor_repeat(b, factors.re, 0, 2), last, size_of(x, last));
  straight = mul(b, x, straight);
  return add(b, straight, mul(b, tensor_reverse(b, x, 0), crossed));
}

static Complex first_of(Builder *b, Complex z, int64_t count) {
  Value *re = build_slice_in_dim(b, z.re, 0, 0, count);
  return (Complex){re, build_slice_in_dim(b, z.im, 0, 0, count)};
}

// Keeps a transpose out of the product beside it, whose minor dimension must be the batch.
static Value *stored(Builder *b, Value *x) {
  return build_op(b, OP_OPTIMIZATION_BARRIER, x->shape, 1, &x);
}

static Value *padded_to(Builder *b, Value *x, int64_t length) {
  return tensor_pad_dim(b, x, NULL, 1, 0, length - size_of(x, 1));
}

// The first product reads whole runs of this many positions.
static Value *padded_for_products(Builder *b, Value *x, int64_t length) {
  return padded_to(b, x, round_up(size_of(x, 1), length / radices_of(length).items[0]));
}

// The first outputs of x[lower digits, newest digit, part, batch], whose newest digit is its
// highest. A last digit that is not needed whole is a piece of its own.
static SignalPieces in_order(Builder *b, Value *x, int64_t outputs) {
  int64_t lower = size_of(x, 0), whole = outputs / lower;
  x = build_transpose(b, x, INTS(2, 1, 0, 3));
  SignalPieces pieces = {0, .dim = 1};
  if (whole)
    pieces.items[pieces.count++] = tensor_merge_dims(b, build_slice_in_dim(b, x, 1, 0, whole), 1);
  if (outputs % lower)
    pieces.items[pieces.count++] =
        build_slice_in_dim(b, tensor_at(b, x, 1, whole), 1, 0, outputs % lower);
  return pieces;
}

// x is [frequency's middle digits, its lowest, its newest, part and digit of the position, rest of
// the length, batch]. The result has the newest digit first, and a new digit and part as its rows.
static Value *apply_step(Builder *b, Value *x, const DftStep *step) {
  Value *matrices = build_reshape(b, roots_dft_matrices(b, step, type_of(x)),
                                  INTS(size_of(x, 2), size_of(x, 0), size_of(x, 1),
                                       step->given * step->parts_given, size_of(x, 3)));
  return matrix_contract(b, matrices, x, (DotAxes){INTS(0, 1, 2), INTS(2, 0, 1), INTS(4), INTS(3)});
}

// The last step of a real signal, which also gives the frequencies that x has only as conjugates.
static Value *apply_mirrored_step(Builder *b, Value *x, DftStep step) {
  int64_t kept = step.residues.count, mirrored = step.residues.period - kept;
  Value *halves[2] = {apply_step(b, x, &step)};
  x = build_slice_in_dim(b, x, 1, 1, 1 + mirrored);
  for (int dim = 0; dim < 3; dim++) x = tensor_reverse(b, x, dim);
  step.residues = (Residues){step.residues.period, kept, mirrored};
  step.takes_conjugates = true;
  halves[1] = apply_step(b, x, &step);
  return build_concatenate(b, 2, halves, 2);
}

// One product for each radix, whose matrices include the twiddles. After each step a real signal's
// frequencies come in conjugate pairs, so it carries only half the values of their lowest digit.
static SignalPieces transform_by_products(Builder *b, Value *x, Transform t, Dims radices) {
  int64_t batch = size_of(x, 2), done = 1, newest = 1, first = radices.items[0];
  int parts = (int)size_of(x, 0);
  bool is_halved = parts == 1 && radices.count > 1;
  Residues carried = {first, 0, is_halved ? first / 2 + 1 : first};
  x = stored(b, padded_for_products(b, x, t.length));
  for (int i = 0; i < radices.count; i++) {
    int64_t radix = radices.items[i], rest = t.length / done / radix;
    bool is_last = i == radices.count - 1;
    DftStep step = {done,
                    radix,
                    .taken = i ? radix : size_of(x, 1) / rest,
                    .given = is_last ? ceil_div(t.outputs, done)
                             : i     ? radix
                                     : carried.count,
                    .parts_taken = parts,
                    .parts_given = is_last && t.gives_real_part ? 1 : 2,
                    .sign = t.sign,
                    .scale = is_last ? t.scale : 1,
                    .residues = i ? carried : (Residues){1, 0, 1}};
    int64_t middle = done / step.residues.period / newest;
    x = build_reshape(b, x,
                      INTS(middle, step.residues.count, newest, parts * step.taken, rest, batch));
    x = is_last && carried.count < first ? apply_mirrored_step(b, x, step)
                                         : apply_step(b, x, &step);
    parts = step.parts_given;
    if (is_last) x = build_reshape(b, stored(b, x), INTS(done, step.given, parts, batch));
    newest = i ? radix : 1;
    done *= radix;
  }
  return in_order(b, x, t.outputs);
}

static SignalPieces transform(Builder *b, Value *x, Transform t);

static Value *whole_transform(Builder *b, Value *x, int64_t length, int sign, double scale) {
  return joined(b, transform(b, x, (Transform){length, length, sign, scale, false}));
}

// The shortest length from `least` on that is a power of two, or three times one.
static int64_t convolution_length(int64_t least) {
  int64_t length = 4;
  while (length < least) length *= 2;
  return length / 4 * 3 >= least ? length / 4 * 3 : length;
}

// j k = (j^2 + k^2 - (k - j)^2) / 2, so the transform is a convolution with a chirp.
static Value *transform_by_chirp(Builder *b, Value *x, Transform t) {
  int64_t inputs = size_of(x, 1), padded = convolution_length(inputs + t.outputs - 1);
  Value *index = tensor_iota(b, DTYPE_I64, INTS(MAX(inputs, t.outputs)), 0);
  Complex chirp = roots_of_unity(b, square(b, index), 2 * t.length, t.sign, type_of(x));
  Value *ahead = tensor_stack(b, 2, (Value *[]){chirp.re, neg(b, chirp.im)}, 0), *halves[2];
  halves[0] = padded_to(b, build_slice_in_dim(b, ahead, 1, 0, t.outputs), padded - inputs + 1);
  halves[1] = tensor_reverse(b, build_slice_in_dim(b, ahead, 1, 1, inputs), 1);
  Value *filter = tensor_repeat(b, build_concatenate(b, 2, halves, 1), 2, 1);
  filter = tensor_at(b, whole_transform(b, filter, padded, -1, t.scale / (double)padded), 2, 0);
  x = whole_transform(b, times(b, x, first_of(b, chirp, inputs)), padded, -1, 1);
  Value *re = tensor_at(b, filter, 0, 0);
  x = times(b, x, (Complex){re, tensor_at(b, filter, 0, 1)});
  x = joined(b, transform(b, x, (Transform){padded, t.outputs, 1, 1, false}));
  x = times(b, x, first_of(b, chirp, t.outputs));
  return t.gives_real_part ? build_slice_in_dim(b, x, 0, 0, 1) : x;
}

// result[j, k] = exp(sign * 2 pi i * j * k / (rows * columns))
static Complex twiddles(Builder *b, int64_t rows, int64_t columns, int sign, DType type) {
  int64_t turn = rows * columns;
  Shape shape =
      shape_make(turn < INT32_MAX / 8 ? DTYPE_I32 : DTYPE_I64, 2, (int64_t[]){rows, columns});
  Value *row = build_iota(b, shape, 0);
  return roots_of_unity(b, mul(b, row, build_iota(b, shape, 1)), turn, sign, type);
}

// Two shorter transforms, each with the other's length in its batch.
static Value *transform_by_halves(Builder *b, Value *x, Transform t, Dims radices) {
  int64_t first = radices.items[0], batch = size_of(x, 2);
  for (int i = 1; radices.items[0] <= MAX_RADIX && i < radices.count / 2; i++)
    first *= radices.items[i];
  int64_t rest = t.length / first, taken = ceil_div(size_of(x, 1), rest);
  x = build_reshape(b, padded_to(b, x, taken * rest), INTS(size_of(x, 0), taken, rest * batch));
  x = build_reshape(b, whole_transform(b, x, first, t.sign, 1), INTS(2, first, rest, batch));
  x = times(b, x, twiddles(b, first, rest, t.sign, type_of(x)));
  x = build_reshape(b, build_transpose(b, x, INTS(0, 2, 1, 3)), INTS(2, rest, first * batch));
  Transform second = {rest, ceil_div(t.outputs, first), t.sign, t.scale, t.gives_real_part};
  x = joined(b, transform(b, x, second));
  x = build_reshape(b, x, INTS(size_of(x, 0), size_of(x, 1) * first, batch));
  return build_slice_in_dim(b, x, 1, 0, t.outputs);
}

// Matrices with twiddles repay their size only for a wide batch and small radices.
static SignalPieces transform(Builder *b, Value *x, Transform t) {
  Dims radices = radices_of(t.length);
  bool is_direct = radices.items[0] <= MAX_DIRECT_PRIME;
  if (radices.count > 1) {
    is_direct &= size_of(x, 2) >= NARROWEST_TWIDDLED_BATCH && t.length <= LONGEST_TWIDDLED_LENGTH &&
                 radices.items[1] <= MAX_RADIX;
  }
  if (is_direct) return transform_by_products(b, x, t, radices);
  return one_piece(radices.count > 1 ? transform_by_halves(b, x, t, radices)
                                     : transform_by_chirp(b, x, t));
}

static Value *halved_at(Builder *b, Value *x, int64_t position) {
  Value *half = mul_k(b, build_slice_in_dim(b, x, 1, position, position + 1), 0.5);
  return tensor_update_at(b, x, half, 1, scalar_index(b, position));
}

// A real signal's spectrum has each inner frequency twice, and the two give the same real part. So
// the outer ones are halved, and the transform doubles its result.
static Value *halve_outer_frequencies(Builder *b, Value *x, int64_t length) {
  x = halved_at(b, stored(b, padded_for_products(b, x, length)), 0);
  return length % 2 ? x : halved_at(b, x, length / 2);
}

// The pieces are [part, the op's dimensions...].
static SignalPieces transform_dim(Builder *b, SignalPieces pieces, int dim, Transform t) {
  Value *x = join(b, pieces, dim, 1);
  Dims dims = dims_of(x);
  x = build_reshape(b, x, INTS(size_of(x, 0), size_of(x, 1), stride_of(x, 1)));
  if (t.gives_real_part) {
    x = halve_outer_frequencies(b, x, t.length);
    t.scale *= 2;
  }
  pieces = transform(b, x, t);
  pieces.dim = dim;
  for (int i = 0; i < pieces.count; i++) {
    dims.items[0] = size_of(pieces.items[i], 0);
    dims.items[1] = size_of(pieces.items[i], 1);
    pieces.items[i] =
        tensor_move_dim(b, build_reshape(b, pieces.items[i], dims_ints(&dims)), 1, dim);
  }
  return pieces;
}

// Dimensions that are not transformed become one, which leaves room for the part.
static SignalPieces split_into_parts(Builder *b, Value *x, int transformed) {
  Dims dims = {{1, 1}, 2};
  for (int i = 0; i < rank_of(x); i++) {
    if (i < rank_of(x) - transformed) {
      dims.items[1] *= size_of(x, i);
    } else {
      dims_push(&dims, size_of(x, i));
    }
  }
  Complex z = complex_parts(b, x);
  SignalPieces parts = {dtype_is_complex(type_of(x)) ? 2 : 1, 0, {z.re, z.im}};
  for (int i = 0; i < parts.count; i++)
    parts.items[i] = build_reshape(b, parts.items[i], dims_ints(&dims));
  return parts;
}

void lower_fft(Builder *b, Op *op) {
  Value *x = ir_operand(op, 0), *result = ir_result(op, 0);
  if (is_empty(x)) {
    replace_with(op, like(b, result, 0));
    return;
  }
  bool inverse = attr_string(&op->attrs, "fft_type", "FFT")[0] == 'I';
  bool is_real = !dtype_is_complex(type_of(result));
  int count = attr_ints(&op->attrs, "fft_length").count;
  SignalPieces pieces = split_into_parts(b, x, count);
  // The halved dimension comes first going forward, and last going back.
  for (int i = 0; i < count; i++) {
    int from_end = inverse ? count - 1 - i : i, dim = rank_of(x) - 1 - from_end;
    int64_t outputs = size_of(result, dim), length = MAX(size_of(x, dim), outputs);
    Transform t = {length, outputs, inverse ? 1 : -1, inverse ? 1 / (double)length : 1,
                   is_real && !from_end};
    pieces = transform_dim(b, pieces, count + 1 - from_end, t);
  }
  Value *packed = join(b, pieces, 0, count + 1), *parts[2];
  for (int i = 0; i < size_of(packed, count + 1); i++)
    parts[i] = build_reshape(b, tensor_at(b, packed, count + 1, i), shape_dims(&result->shape));
  replace_with(op, is_real ? parts[0] : complex_join(b, (Complex){parts[0], parts[1]}));
}
