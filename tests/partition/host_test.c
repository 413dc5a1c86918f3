// Inlining, and which host ops share a round trip.
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "tests/partition/stages.h"

TestSuite(host_clusters, .timeout = 60);

#define HOST "{mhlo.frontend_attributes = {_xla_compute_type = \"host\"}}"
#define UNARY " : (tensor<f32>) -> tensor<f32>\n"
#define ON_HOST(result, x) result " = call @twice(" x ") " HOST UNARY
#define NEGATE(result, x) result " = stablehlo.negate " x " : tensor<f32>\n"
#define PRINT(x, type) \
  "stablehlo.custom_call @tpusim.print(" x ") {backend_config = \"{}\"} : (" type ") -> ()\n"
#define FORMAT(result, x)                                     \
  result " = stablehlo.custom_call @tpusim.strings.format(" x \
         ") "                                                 \
         "{backend_config = \"1{}\"} : (tensor<f32>) -> tensor<i32>\n"
#define TO_NUMBER(result, x)                                     \
  result " = stablehlo.custom_call @tpusim.strings.to_number(" x \
         ") : (tensor<i32>) -> tensor<f32>\n"
#define SEND(result, token, channel)                     \
  result " = \"stablehlo.send\"(%x, " token              \
         ") {is_host_transfer = true, channel_handle = " \
         "#stablehlo.channel_handle<handle = " channel   \
         ", type = 2>} : (tensor<f32>, "                 \
         "!stablehlo.token) -> !stablehlo.token\n"
#define RECV(result, token, channel)                     \
  result ":2 = \"stablehlo.recv\"(" token                \
         ") {is_host_transfer = true, channel_handle = " \
         "#stablehlo.channel_handle<handle = " channel   \
         ", type = 3>} : "                               \
         "(!stablehlo.token) -> (tensor<f32>, !stablehlo.token)\n"
#define TOKEN "%t = stablehlo.create_token : !stablehlo.token\n"

// `body` turns %x into %y.
static Outcome run_body(const char *body, bool soft_placement) {
  char source[4096];
  snprintf(source, sizeof source,
           "func.func @main(%%x: tensor<f32>) -> tensor<f32> {\n%sreturn %%y : tensor<f32>\n}\n"
           "func.func private @twice(%%a: tensor<f32>) -> tensor<f32> {\n"
           "%%two = stablehlo.constant dense<2.0> : tensor<f32>\n"
           "%%b = stablehlo.multiply %%a, %%two : tensor<f32>\nreturn %%b : tensor<f32>\n}\n",
           body);
  return run_stages(source, 1, soft_placement);
}

Test(host_clusters, round_trips_carry_only_what_must_cross) {
  static const struct {
    const char *body;
    int trips, operands, results;
  } kCases[] = {
      {ON_HOST("%a", "%x") ON_HOST("%y", "%a"), 1, 1, 1},
      // Merging these would make a cycle through the device.
      {ON_HOST("%a", "%x") NEGATE("%b", "%a") ON_HOST("%y", "%b"), 2, 2, 2},
      {ON_HOST("%a", "%x") NEGATE("%b", "%a") NEGATE("%c", "%x")
           ON_HOST("%d", "%c") "%y = stablehlo.add %b, %d : tensor<f32>\n",
       1, 2, 2},
      {ON_HOST("%a", "%x") NEGATE("%y", "%x"), 0, 0, 0},
      {PRINT("%x", "tensor<f32>") NEGATE("%y", "%x") PRINT("%y", "tensor<f32>"), 1, 2, 0},
      // The string is made again in the second round trip.
      {FORMAT("%s", "%x") TO_NUMBER("%a", "%s") NEGATE("%y", "%a")
           PRINT("%s, %y", "tensor<i32>, tensor<f32>"),
       2, 3, 1},
      // An outfeed keeps its place between two prints.
      {TOKEN PRINT("%x", "tensor<f32>") "%u = \"stablehlo.outfeed\"(%x, %t) : (tensor<f32>, "
                                        "!stablehlo.token) -> !stablehlo.token\n" PRINT(
                                            "%x", "tensor<f32>") NEGATE("%y", "%x"),
       2, 2, 0},
      // Two callbacks, of which the second's answer is not needed.
      {TOKEN SEND("%a", "%t", "1") SEND("%b", "%a", "2") RECV("%c", "%b", "3")
           SEND("%d", "%c#1", "4") RECV("%e", "%d", "5") NEGATE("%y", "%c#0"),
       2, 2, 1},
  };
  for (size_t i = 0; i < COUNT_OF(kCases); i++) {
    Outcome outcome = run_body(kCases[i].body, true);
    cr_assert_str_empty(outcome.error, "case %zu: %s", i, outcome.error);
    cr_expect_eq(outcome.counts[OP_HOST_CALL], kCases[i].trips, "case %zu", i);
    cr_expect_eq(outcome.host_functions, kCases[i].trips, "case %zu", i);
    cr_expect_eq(outcome.host_operands, kCases[i].operands, "case %zu", i);
    cr_expect_eq(outcome.host_results, kCases[i].results, "case %zu", i);
  }
}

Test(host_clusters, what_cannot_run_where_it_stands_is_refused) {
  static const struct {
    const char *body;
    bool soft_placement;
    const char *message;
  } kCases[] = {
      {NEGATE("%y", "%x") PRINT("%y", "tensor<f32>"), false, "test.mlir:3:1: tpusim.print exists"},
      {FORMAT("%s", "%x") "%y = stablehlo.convert %s : (tensor<i32>) -> tensor<f32>\n", true,
       "a string would reach the device through stablehlo.convert"},
      {"%y = \"stablehlo.collective_permute\"(%x) {_xla_outside_compilation = \"0\", "
       "source_target_pairs = dense<[[0, 0]]> : tensor<1x2xi64>}" UNARY,
       false, "is a collective, which cannot run in host code"},
      {TOKEN "%u = \"stablehlo.send\"(%x, %t) {_xla_outside_compilation = \"0\", channel_id = 1} "
             ": (tensor<f32>, !stablehlo.token) -> !stablehlo.token\n" NEGATE("%y", "%x"),
       false, "stablehlo.send is a collective, which cannot run in host code"},
      {"%i = stablehlo.convert %x : (tensor<f32>) -> tensor<i32>\n"
       "%c = \"stablehlo.case\"(%i) ({\n" FORMAT(
           "%s", "%x") "stablehlo.return %s : tensor<i32>\n}, {\nstablehlo.return %i : "
                       "tensor<i32>\n}) " HOST " : (tensor<i32>) -> tensor<i32>\n"
                       "%y = stablehlo.convert %c : (tensor<i32>) -> tensor<f32>\n",
       false, "a string would reach the device through stablehlo.convert"},
      {"%y = call @main(%x)" UNARY, false, "@main calls itself"},
  };
  for (size_t i = 0; i < COUNT_OF(kCases); i++) {
    Outcome outcome = run_body(kCases[i].body, kCases[i].soft_placement);
    cr_expect(strstr(outcome.error, kCases[i].message), "case %zu: %s", i, outcome.error);
  }
}

Test(host_clusters, an_inlined_op_joins_its_scope_to_the_call_s) {
  Outcome outcome = run_stages(
      "func.func @main(%x: tensor<f32>) -> tensor<f32> {\n"
      "%y = call @f(%x) : (tensor<f32>) -> tensor<f32> loc(\"step/layer\"(\"a.py\":1:1))\n"
      "return %y : tensor<f32>\n}\n"
      "func.func private @f(%a: tensor<f32>) -> tensor<f32> {\n"
      "%b = stablehlo.negate %a : tensor<f32> loc(\"neg\"(\"a.py\":5:1))\n"
      "return %b : tensor<f32>\n}\n",
      1, false);
  cr_expect_str_eq(outcome.first_scope, "step/layer/neg");
}
