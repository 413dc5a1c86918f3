// Products, convolutions, sliding windows and batch normalisation.

func.func @int8_products_accumulate_in_the_result_type() {
  %x_known = stablehlo.constant dense<[[100, 100], [-128, 1]]> : tensor<2x2xi8>
  %x = stablehlo.optimization_barrier %x_known : tensor<2x2xi8>
  %product = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1] : (tensor<2x2xi8>, tensor<2x2xi8>) -> tensor<2x2xi32>
  check.expect_eq_const %product, dense<[[20000, -12700], [-12700, 16385]]> : tensor<2x2xi32>
  func.return
}

// -----

func.func @a_dot_algorithm_rounds_the_operands() {
  %x_known = stablehlo.constant dense<257.0> : tensor<1x1xf32>
  %x = stablehlo.optimization_barrier %x_known : tensor<1x1xf32>
  %product = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT],
      algorithm = <lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32,
        lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1,
        allow_imprecise_accumulation = false> : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  check.expect_eq_const %product, dense<65536.0> : tensor<1x1xf32>
  func.return
}

// -----

func.func @a_convolution_dilates_pads_and_reverses() {
  %x_known = stablehlo.constant dense<[[[1.0], [2.0], [3.0]]]> : tensor<1x3x1xf32>
  %x = stablehlo.optimization_barrier %x_known : tensor<1x3x1xf32>
  %kernel_known = stablehlo.constant dense<[[[100.0]], [[10.0]], [[1.0]]]> : tensor<3x1x1xf32>
  %kernel = stablehlo.optimization_barrier %kernel_known : tensor<3x1x1xf32>
  %y = stablehlo.convolution(%x, %kernel) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
      window = {pad = [[1, 0]], lhs_dilate = [2], reverse = [true]}
      {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
      : (tensor<1x3x1xf32>, tensor<3x1x1xf32>) -> tensor<1x4x1xf32>
  check.expect_eq_const %y, dense<[[[10.0], [201.0], [20.0], [302.0]]]> : tensor<1x4x1xf32>
  func.return
}

// -----

func.func @a_window_dilates_both_ways() {
  %x_known = stablehlo.constant dense<[1, 2, 4, 8]> : tensor<4xi32>
  %x = stablehlo.optimization_barrier %x_known : tensor<4xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %sums = "stablehlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) {window_dimensions = array<i64: 2>, base_dilations = array<i64: 2>, window_dilations = array<i64: 4>,
      padding = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  check.expect_eq_const %sums, dense<[5, 0, 10, 0]> : tensor<4xi32>
  func.return
}

// -----

func.func @padding_is_never_selected() {
  %x_known = stablehlo.constant dense<[-5, -1, -1]> : tensor<3xi32>
  %x = stablehlo.optimization_barrier %x_known : tensor<3xi32>
  %source_known = stablehlo.constant dense<[1, 10, 100, 1000]> : tensor<4xi32>
  %source = stablehlo.optimization_barrier %source_known : tensor<4xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %sums = "stablehlo.select_and_scatter"(%x, %source, %zero) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %keep = stablehlo.compare GE, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %keep : tensor<i1>
  }, {
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) {window_dimensions = array<i64: 2>, padding = dense<[[1, 1]]> : tensor<1x2xi64>}
      : (tensor<3xi32>, tensor<4xi32>, tensor<i32>) -> tensor<3xi32>
  check.expect_eq_const %sums, dense<[1, 110, 1000]> : tensor<3xi32>
  func.return
}

// -----

func.func @batch_norm_trains_infers_and_differentiates() {
  %x_known = stablehlo.constant dense<[[1.0], [7.0]]> : tensor<2x1xf32>
  %x = stablehlo.optimization_barrier %x_known : tensor<2x1xf32>
  %scale_known = stablehlo.constant dense<10.0> : tensor<1xf32>
  %scale = stablehlo.optimization_barrier %scale_known : tensor<1xf32>
  %offset_known = stablehlo.constant dense<1.0> : tensor<1xf32>
  %offset = stablehlo.optimization_barrier %offset_known : tensor<1xf32>
  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset) {epsilon = 16.0 : f32, feature_index = 1 : i64}
      : (tensor<2x1xf32>, tensor<1xf32>, tensor<1xf32>) -> (tensor<2x1xf32>, tensor<1xf32>, tensor<1xf32>)
  check.expect_almost_eq_const %y, dense<[[-5.0], [7.0]]> : tensor<2x1xf32>
  check.expect_almost_eq_const %variance, dense<9.0> : tensor<1xf32>
  %inferred = "stablehlo.batch_norm_inference"(%y, %scale, %offset, %mean, %variance) {epsilon = 16.0 : f32, feature_index = 1 : i64}
      : (tensor<2x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x1xf32>
  check.expect_almost_eq_const %inferred, dense<[[-17.0], [7.0]]> : tensor<2x1xf32>
  %incoming_known = stablehlo.constant dense<[[0.0], [2.0]]> : tensor<2x1xf32>
  %incoming = stablehlo.optimization_barrier %incoming_known : tensor<2x1xf32>
  %grads:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %incoming) {epsilon = 16.0 : f32, feature_index = 1 : i64}
      : (tensor<2x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<2x1xf32>) -> (tensor<2x1xf32>, tensor<1xf32>, tensor<1xf32>)
  check.expect_almost_eq_const %grads#0, dense<[[-1.28], [1.28]]> : tensor<2x1xf32>
  check.expect_almost_eq_const %grads#1, dense<1.2> : tensor<1xf32>
  check.expect_almost_eq_const %grads#2, dense<2.0> : tensor<1xf32>
  func.return
}

// -----

func.func @select_and_scatter_ignores_the_dilations_of_other_ops() {
  %k = stablehlo.constant dense<[1, 5, 2, 9]> : tensor<4xi32>
  %x = stablehlo.optimization_barrier %k : tensor<4xi32>
  %s = stablehlo.constant dense<[7, 8]> : tensor<2xi32>
  %z = stablehlo.constant dense<0> : tensor<i32>
  %r = "stablehlo.select_and_scatter"(%x, %s, %z) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.compare GE, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  }, {
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) {window_dimensions = array<i64: 2>, window_strides = array<i64: 2>,
      window_dilations = array<i64: 3>, base_dilations = array<i64: 2>}
      : (tensor<4xi32>, tensor<2xi32>, tensor<i32>) -> tensor<4xi32>
  check.expect_eq_const %r, dense<[0, 7, 0, 8]> : tensor<4xi32>
  func.return
}
