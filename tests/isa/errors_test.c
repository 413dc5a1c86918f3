// What the assembler and the verifier refuse, and where they say the fault is.
#include "base/util.h"
#include "isa/asm/assembly.h"
#include "tests/support/checks.h"

TestSuite(errors, .timeout = 60);

typedef struct {
  const char *source;
  const char *message;
} Case;

static void expect_refusals(const char *before, const Case *cases, size_t count,
                            const char *after) {
  for (size_t i = 0; i < count; i++) {
    Text text = {0};
    text_printf(&text, "%s%s%s", before, cases[i].source, after);
    Program *program = NULL;
    EXPECT_ERROR(assembly_to_program("t.s", text.data, text.size, &program), cases[i].message);
    text_free(&text);
  }
}

// A case's first line is line 20.
static const char kPreamble[] =
    ".tpusim 1\n"
    ".micro same(x: f32)\nreturn x\n"
    ".micro plus(a: f32, b: f32)\nc = add f32 a, b\nreturn c\n"
    ".micro less(a: f32, b: f32)\nc = lt i1 a, b\nreturn c\n"
    ".function main\n"
    ".buffer x hbm f32[4,8]\n.buffer y hbm f32[4,8]\n.buffer k hbm f32 values=[1]\n"
    ".buffer v vmem f32[4,8] slots=2\n.buffer w vmem f32[4,8]\n.buffer h vmem bf16[4,8]\n"
    ".buffer n vmem i32[4]\n"
    ".parameter x\n.result y\n";
static const char kEnding[] = "\nhalt\n.function f\n.buffer a host f32[4]\n.parameter a\nhalt\n";

Test(errors, bad_syntax_is_reported_with_its_line_and_column) {
  static const Case kCases[] = {
      {"add r1, r999, 2", "t.s:20:9: no register r999 (the last is r255)"},
      {"  vadd r1", "t.s:20:3: unknown instruction `vadd`"},
      {"add r1, 2", "t.s:20:10: expected `,`, but the line ends"},
      {"add x1, 2, 3", "t.s:20:5: expected a register, found `x1`"},
      {"set r1, 99999999999999999999", "t.s:20:9: the number is too large"},
      {"set r1, 1.5", "t.s:20:9: expected a whole number"},
      {"halt now", "t.s:20:6: expected the end of the line, found `now`"},
      {"jump nowhere", "t.s:20:6: no label named `nowhere`"},
      {"a:\na:", "t.s:21:1: there already is a label `a`"},
      {"dma 0, v <- z", "t.s:20:13: no buffer named `z`"},
      {"dma 0, v(1) <- x", "t.s:20:8: expected 2 strides"},
      {"dma 0, v!old <- x", "t.s:20:10: expected a flag (fresh, last, transposed)"},
      {"dma 0, v <- x over [4 8]", "t.s:20:23: expected `,` or `]`"},
      {".buffer q dram f32", "t.s:20:11: expected a memory space"},
      {".buffer q hbm f33", "t.s:20:15: expected an element type"},
      {".buffer q hbm f32[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]", "the rank is over 16"},
      {".buffer q hbm f32[99999999,99999999]", "the shape is too large"},
      {".buffer q hbm f32[2] values=[1]", "t.s:20:29: expected 2 values, found 1"},
      {".buffer q hbm i8 values=[128]", "128 is not between -128 and 127"},
      {".buffer q hbm i8 bytes=\"0\"", "expected 2 hexadecimal digits"},
      {".buffer q hbm i8 bytes=\"0g\"", "not hexadecimal"},
      {".buffer q hbm i8 colour=1", "expected slots, address"},
      {".string s \"open", "t.s:20:11: the string does not end"},
      {".string s \"\\q\"", "the escapes are"},
      {".site s name=1", "expected a string"},
      {".include x", "t.s:20:1: unknown directive `.include`"},
      {".program", "right after .tpusim"},
      {".collective c all_reduce groups=[0, 0]", "expected 1 numbers, found 2"},
      {".micro m(a: f32)\nb = frob f32 a", "t.s:21:5: unknown operation `frob`"},
      {".micro m(a: f32)\nb = neg f32 b", "t.s:21:13: no value named `b`"},
  };
  expect_refusals(kPreamble, kCases, COUNT_OF(kCases), kEnding);
  static const Case kHeadings[] = {
      {"", "t.s:1:1: expected `.tpusim`"},
      {"# new\n.tpusim 2", "t.s:2:1: the assembly has version 2"},
      {".tpusim 1\nhalt", "t.s:2:1: this must come after a .function"},
      {".tpusim 1\n", "it has no function"},
      {".tpusim 1\n.function f", "t.s:2:1: it has no instructions"},
      {".tpusim 1\n.program replicas=2 devices=[1, 1]", "t.s:2:1: it lists device 1 twice"},
      {".tpusim 1\n.program target=\"v9\"\n.function f\n.buffer b hbm f32", "t.s:4:1: "},
      {".tpusim 1\n.function f\nset r1, 1", "t.s:3:1: a function must end with halt or jump"},
  };
  expect_refusals("", kHeadings, COUNT_OF(kHeadings), "");
}

Test(errors, instructions_that_could_leave_their_buffers_or_confuse_the_machine_are_refused) {
  static const Case kCases[] = {
      {"set r0, 1", "t.s:20:1: r0 is always zero"},
      {"div r1, 1, 0", "the divisor must be positive"},
      {"wait 8192, 1", "no semaphore 8192"},
      {"signal 0, 2, 0, 1", "no core 2"},
      {"dma.peer 1, 0, 0, 0, 1, v <- x", "no device 1"},
      {"semaphore.close 8190, 3, \"s\"", "go past the last one"},
      {"store 1, y", "not in VMEM or SMEM"},
      {"store 1, n over [2]", "it writes one element"},
      {"permute v <- w, w", "where i32 is needed"},
      {"dma 0, v <- x[1]", "operand 1: it reaches element 32 of f32[4,8]"},
      {"dma 0, v <- x(8, -1)", "it reaches element -7"},
      {"dma 0, v{2} <- x", "no slot 2"},
      {"dma 0, v <- x over [-1]", "extent 0 is negative"},
      {"dma 0, v <- x over [99999999, 99999999]", "more than 2^46 elements"},
      {"dma 0, x <- v", "a parameter that is not donated"},
      {"dma 0, k <- v", "it writes to a constant"},
      {"dma 0, h <- x", "cannot copy f32 to bf16"},
      {"dma 0, v(0, 1) <- x", "repeats its elements along axis 0"},
      {"dma 0, v!last <- x", "a flag that an output cannot have"},
      {"dma 0, v <- index(8, 1)", "only an input of map or reduce"},
      {"dma 0, v <- x, x", "it needs 1 output(s) and 1 input(s), but has 1 and 2"},
      {"dma.gather 0, v <- x, w", "its indices must be integers"},
      {"dma.gather 0, v <- x, n(0, 1) over [4, 4]", "operand 2 must have stride 0 along axis 1"},
      {"dma.scatter 0, less, y <- n(1, 0), v", "operand 0 is f32, where i1 is needed"},
      {"dma.remote 1, 0, 0, y <- x", "no device 1"},
      {"map same, v <- x", "operand 1 is not in VMEM or SMEM"},
      {"map same, v <- h", "operand 1 is bf16, where f32 is needed"},
      {"map same, v <- index(8, 1)", "`index` gives i32 or i64"},
      {"reduce same, plus, 4, v <- w", "its mask names an axis that it lacks"},
      {"reduce same, plus, 2, v <- w", "must have stride 0 along axis 1, which is reduced"},
      {"reduce same, same, 2, v(1, 0) <- w", "its combiner must take 2 values"},
      {"sort plus, 0, v <- w", "give one i1"},
      {"sort less, 2, v <- w", "it has no axis 2"},
      {"sort.first less, 0, 0, v <- w", "at least one element"},
      {"matmul 1, 1, 1, 1, 0, v <- w, w", "more axes than it has"},
      {"matmul 0, 1, 1, 0, 0, v <- w, w", "1 to 64 passes"},
      {"matmul 0, 1, 1, 1, 0, h <- w, w", "not in bf16"},
      {"matmul 0, 1, 1, 1, 0, v <- w, w", "operand 1 must have stride 0 along axis 1"},
      {"load r1, n over [2]", "it reads one element"},
      {"fork 0, 0, a\na:", "sequencer 1 or 2"},
      {"free v[1]", "a whole buffer has no offset"},
      {"send f, v", "where the host function has f32[4]"},
      {"send main", "not a host function"},
      {"host.op \"a\", \"b\"", "only in a host function"},
      {"halt\n.function g\ninfeed", "t.s:22:1: it runs only on a device"},
      {"loop r1, 0, 2, a\na:", "t.s:20:1: the loop has no next"},
      {"a: next a", "not the innermost open loop"},
      {"a: loop r1, 0, 2, a\nnext a", "its loop's target does not follow it"},
      {"jump b\na: loop r1, 0, 2, c\nb: next a\nc:", "t.s:20:1: it goes into a loop from outside"},
  };
  expect_refusals(kPreamble, kCases, COUNT_OF(kCases), kEnding);
}

Test(errors, a_placement_names_each_partition_once) {
  static const Case kCases[] = {
      {"tiles=[2] partitions=[0, 1]", "t.s:5:1: the tiles and copies do not fit 4 partition(s)"},
      {"tiles=[2] copies=2 partitions=[0, 1, 1, 2]", "t.s:5:1: it lists partition 1 twice"},
  };
  expect_refusals(
      ".tpusim 1\n.program partitions=4\n.function main\n.buffer x hbm f32[4]\n"
      ".parameter x global=f32[8] ",
      kCases, COUNT_OF(kCases), "\nhalt\n");
}

Test(errors, unsound_declarations_are_refused) {
  static const Case kCases[] = {
      {".buffer q hbm complex<f32>", "t.s:20:1: a buffer cannot be complex"},
      {".buffer q hbm f32[4] layout=[1, -1, 1, 128]", "cannot be the minor ones of f32[4]"},
      {".buffer q hbm f32[4] layout=[0, -1, 0, 128]", "a tile cannot be 0 by 128"},
      {".buffer q hbm f64[70368744177664,1] layout=[1, 0, 8, 65536]", "more than 2^56 bytes"},
      {".buffer q hbm f32 slots=2 values=[1]", "a constant has one slot"},
      {".result y", "t.s:20:1: it shares its buffer"},
      {".result w", "must be in HBM or host memory"},
      {".parameter k", "its buffer is a constant"},
      {".result k shape=f64", "it is f64[], but its buffer is f32[]"},
      {".parameter y global=f32[8,8]", "not one partition's part of f32[8,8]"},
      {".parameter y tiles=[2, 1]", "do not fit 1 partition(s)"},
      {".parameter y tiles=[1, 1] partitions=[3]", "no partition 3"},
      {"halt\n.function g\n.buffer q vmem f32", "are in host memory"},
      {".collective c all_gather groups=[5]", "t.s:20:1: device 0 is in group 5"},
      {".micro m(a: i32)\nb = exp i32 a\nreturn b", "t.s:20:1: step 1: exp does not take i32"},
      {".micro m(a: i32)\nb = neg f32 a\nreturn b", "operand 0 of neg is i32, not f32"},
      {".micro m(a: i32)\nb = lt i32 a, a\nreturn b", "lt gives i1"},
      {".micro m(a: i32)\nb = select i32 a, a, a\nreturn b", "operand 0 of select is i32, not i1"},
      {".micro m(a: i32)\nb = bitcast bf16 a\nreturn b", "changes the width"},
      {".micro m(a: token)\nreturn a", "must be a float, an integer or i1"},
  };
  expect_refusals(kPreamble, kCases, COUNT_OF(kCases), kEnding);
}
