// Groups of different sizes.
func.func @each(%a: tensor<i32>) -> tensor<i32> {
  %r = "stablehlo.all_reduce"(%a) ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %z = stablehlo.add %x, %y : tensor<i32>
    stablehlo.return %z : tensor<i32>
  }) {replica_groups = dense<[[3, 0, 4], [2, -1, -1], [1, -1, -1]]> : tensor<3x3xi64>}
      : (tensor<i32>) -> tensor<i32>
  return %r : tensor<i32>
}
func.func @main() {
  %a0 = stablehlo.constant dense<1> : tensor<i32>
  %a1 = stablehlo.constant dense<10> : tensor<i32>
  %a2 = stablehlo.constant dense<100> : tensor<i32>
  %a3 = stablehlo.constant dense<1000> : tensor<i32>
  %a4 = stablehlo.constant dense<10000> : tensor<i32>
  %r:5 = "interpreter.run_parallel"(%a0, %a1, %a2, %a3, %a4) {programs = [[@each], [@each], [@each], [@each], [@each]]}
      : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
      -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
  check.expect_eq_const %r#0, dense<11001> : tensor<i32>
  check.expect_eq_const %r#1, dense<10> : tensor<i32>
  check.expect_eq_const %r#2, dense<100> : tensor<i32>
  check.expect_eq_const %r#3, dense<11001> : tensor<i32>
  check.expect_eq_const %r#4, dense<11001> : tensor<i32>
  return
}
// -----
// A device in no group of a broadcast gets zeros.
func.func @each(%a: tensor<i32>) -> tensor<i32> {
  %r = "stablehlo.collective_broadcast"(%a)
      {replica_groups = dense<[[4, 0, 2], [1, -1, -1]]> : tensor<2x3xi64>} : (tensor<i32>) -> tensor<i32>
  return %r : tensor<i32>
}
func.func @main() {
  %a0 = stablehlo.constant dense<1> : tensor<i32>
  %a1 = stablehlo.constant dense<10> : tensor<i32>
  %a2 = stablehlo.constant dense<100> : tensor<i32>
  %a3 = stablehlo.constant dense<1000> : tensor<i32>
  %a4 = stablehlo.constant dense<10000> : tensor<i32>
  %r:5 = "interpreter.run_parallel"(%a0, %a1, %a2, %a3, %a4) {programs = [[@each], [@each], [@each], [@each], [@each]]}
      : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
      -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
  check.expect_eq_const %r#0, dense<10000> : tensor<i32>
  check.expect_eq_const %r#1, dense<10> : tensor<i32>
  check.expect_eq_const %r#2, dense<10000> : tensor<i32>
  check.expect_eq_const %r#3, dense<0> : tensor<i32>
  check.expect_eq_const %r#4, dense<10000> : tensor<i32>
  return
}
// -----
// A root that is chosen at run time.
func.func @each(%a: tensor<i32>) -> tensor<i32> {
  %root = stablehlo.constant dense<[1]> : tensor<1xi32>
  %r = "stablehlo.collective_broadcast"(%a, %root) {has_dynamic_root,
      replica_groups = dense<[[0, 3], [2, 1]]> : tensor<2x2xi64>}
      : (tensor<i32>, tensor<1xi32>) -> tensor<i32>
  return %r : tensor<i32>
}
func.func @main() {
  %a0 = stablehlo.constant dense<1> : tensor<i32>
  %a1 = stablehlo.constant dense<10> : tensor<i32>
  %a2 = stablehlo.constant dense<100> : tensor<i32>
  %a3 = stablehlo.constant dense<1000> : tensor<i32>
  %r:4 = "interpreter.run_parallel"(%a0, %a1, %a2, %a3) {programs = [[@each], [@each], [@each], [@each]]}
      : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
      -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
  check.expect_eq_const %r#0, dense<1000> : tensor<i32>
  check.expect_eq_const %r#1, dense<10> : tensor<i32>
  check.expect_eq_const %r#2, dense<10> : tensor<i32>
  check.expect_eq_const %r#3, dense<1000> : tensor<i32>
  return
}
// -----
// Only the root keeps a reduction.
func.func @each(%a: tensor<i32>) -> tensor<i32> {
  %root = stablehlo.constant dense<[1]> : tensor<1xi32>
  %r = "stablehlo.collective_reduce"(%a, %root) ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %z = stablehlo.add %x, %y : tensor<i32>
    stablehlo.return %z : tensor<i32>
  }) {has_dynamic_root, replica_groups = dense<[[0, 3], [2, 1]]> : tensor<2x2xi64>}
      : (tensor<i32>, tensor<1xi32>) -> tensor<i32>
  return %r : tensor<i32>
}
func.func @main() {
  %a0 = stablehlo.constant dense<1> : tensor<i32>
  %a1 = stablehlo.constant dense<10> : tensor<i32>
  %a2 = stablehlo.constant dense<100> : tensor<i32>
  %a3 = stablehlo.constant dense<1000> : tensor<i32>
  %r:4 = "interpreter.run_parallel"(%a0, %a1, %a2, %a3) {programs = [[@each], [@each], [@each], [@each]]}
      : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
      -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
  check.expect_eq_const %r#0, dense<0> : tensor<i32>
  check.expect_eq_const %r#1, dense<110> : tensor<i32>
  check.expect_eq_const %r#2, dense<0> : tensor<i32>
  check.expect_eq_const %r#3, dense<1001> : tensor<i32>
  return
}
// -----
// An asynchronous collective.
func.func @each(%a: tensor<i32>) -> tensor<i32> {
  %f = "stablehlo.async_start"(%a) ({
  ^bb0(%b: tensor<i32>):
    %c = "stablehlo.collective_permute"(%b) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>}
        : (tensor<i32>) -> tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<i32>) -> !stablehlo.future<tensor<i32>>
  %r = "stablehlo.async_done"(%f) : (!stablehlo.future<tensor<i32>>) -> tensor<i32>
  return %r : tensor<i32>
}
func.func @main() {
  %a0 = stablehlo.constant dense<7> : tensor<i32>
  %a1 = stablehlo.constant dense<8> : tensor<i32>
  %r:2 = "interpreter.run_parallel"(%a0, %a1) {programs = [[@each], [@each]]}
      : (tensor<i32>, tensor<i32>)
      -> (tensor<i32>, tensor<i32>)
  check.expect_eq_const %r#0, dense<0> : tensor<i32>
  check.expect_eq_const %r#1, dense<7> : tensor<i32>
  return
}
// -----
// The launch, not the module, says that there are two replicas of two partitions.
func.func @each(%a: tensor<i32>) -> tensor<i32> {
  %r = "stablehlo.collective_reduce"(%a) ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %z = stablehlo.add %x, %y : tensor<i32>
    stablehlo.return %z : tensor<i32>
  }) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>,
      use_global_device_ids, replica_groups = dense<[[3, 0], [1, 2]]> : tensor<2x2xi64>} : (tensor<i32>) -> tensor<i32>
  return %r : tensor<i32>
}
func.func @main() {
  %a0 = stablehlo.constant dense<1> : tensor<i32>
  %a1 = stablehlo.constant dense<10> : tensor<i32>
  %a2 = stablehlo.constant dense<100> : tensor<i32>
  %a3 = stablehlo.constant dense<1000> : tensor<i32>
  %r:4 = "interpreter.run_parallel"(%a0, %a1, %a2, %a3) {programs = [[@each, @each], [@each, @each]]}
      : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
      -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
  check.expect_eq_const %r#0, dense<0> : tensor<i32>
  check.expect_eq_const %r#1, dense<110> : tensor<i32>
  check.expect_eq_const %r#2, dense<0> : tensor<i32>
  check.expect_eq_const %r#3, dense<1001> : tensor<i32>
  return
}
// -----
// Groups of partitions stand in each replica.
func.func @each(%a: tensor<i32>) -> tensor<i32> {
  %r = "stablehlo.collective_reduce"(%a) ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %z = stablehlo.add %x, %y : tensor<i32>
    stablehlo.return %z : tensor<i32>
  }) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>,
      replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>} : (tensor<i32>) -> tensor<i32>
  return %r : tensor<i32>
}
func.func @main() {
  %a0 = stablehlo.constant dense<1> : tensor<i32>
  %a1 = stablehlo.constant dense<10> : tensor<i32>
  %a2 = stablehlo.constant dense<100> : tensor<i32>
  %a3 = stablehlo.constant dense<1000> : tensor<i32>
  %r:4 = "interpreter.run_parallel"(%a0, %a1, %a2, %a3) {programs = [[@each, @each], [@each, @each]]}
      : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
      -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
  check.expect_eq_const %r#0, dense<0> : tensor<i32>
  check.expect_eq_const %r#1, dense<11> : tensor<i32>
  check.expect_eq_const %r#2, dense<0> : tensor<i32>
  check.expect_eq_const %r#3, dense<1100> : tensor<i32>
  return
}
// -----
// No groups means all the partitions of one replica.
func.func @each(%a: tensor<i32>) -> tensor<i32> {
  %r = "stablehlo.collective_reduce"(%a) ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %z = stablehlo.add %x, %y : tensor<i32>
    stablehlo.return %z : tensor<i32>
  }) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>,
      replica_groups = dense<> : tensor<0x0xi64>} : (tensor<i32>) -> tensor<i32>
  return %r : tensor<i32>
}
func.func @main() {
  %a0 = stablehlo.constant dense<1> : tensor<i32>
  %a1 = stablehlo.constant dense<10> : tensor<i32>
  %a2 = stablehlo.constant dense<100> : tensor<i32>
  %a3 = stablehlo.constant dense<1000> : tensor<i32>
  %r:4 = "interpreter.run_parallel"(%a0, %a1, %a2, %a3) {programs = [[@each, @each], [@each, @each]]}
      : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
      -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>)
  check.expect_eq_const %r#0, dense<11> : tensor<i32>
  check.expect_eq_const %r#1, dense<0> : tensor<i32>
  check.expect_eq_const %r#2, dense<1100> : tensor<i32>
  check.expect_eq_const %r#3, dense<0> : tensor<i32>
  return
}
