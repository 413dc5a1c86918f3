// Elementwise ops that are rewritten, and the edge cases of those that are not.

func.func @integers_wrap_and_divide_by_zero_without_trapping() {
  %x_known = stablehlo.constant dense<[127, -128, 7, -7]> : tensor<4xi8>
  %x = stablehlo.optimization_barrier %x_known : tensor<4xi8>
  %y_known = stablehlo.constant dense<[1, -1, 0, 2]> : tensor<4xi8>
  %y = stablehlo.optimization_barrier %y_known : tensor<4xi8>
  %sum = stablehlo.add %x, %y : tensor<4xi8>
  check.expect_eq_const %sum, dense<[-128, 127, 7, -5]> : tensor<4xi8>
  %quotient = stablehlo.divide %x, %y : tensor<4xi8>
  check.expect_eq_const %quotient, dense<[127, -128, -1, -3]> : tensor<4xi8>
  %rest = stablehlo.remainder %x, %y : tensor<4xi8>
  check.expect_eq_const %rest, dense<[0, 0, 7, -1]> : tensor<4xi8>
  func.return
}

// -----

func.func @boolean_arithmetic_is_logic() {
  %x_known = stablehlo.constant dense<[false, false, true, true]> : tensor<4xi1>
  %x = stablehlo.optimization_barrier %x_known : tensor<4xi1>
  %y_known = stablehlo.constant dense<[false, true, false, true]> : tensor<4xi1>
  %y = stablehlo.optimization_barrier %y_known : tensor<4xi1>
  %sum = stablehlo.add %x, %y : tensor<4xi1>
  check.expect_eq_const %sum, dense<[false, true, true, true]> : tensor<4xi1>
  %least = stablehlo.minimum %x, %y : tensor<4xi1>
  check.expect_eq_const %least, dense<[false, false, false, true]> : tensor<4xi1>
  func.return
}

// -----

func.func @total_order_separates_zeros_and_nans() {
  %x_known = stablehlo.constant dense<[-0.0, 0x7F800000, 0xFFC00000, -1.0]> : tensor<4xf32>
  %x = stablehlo.optimization_barrier %x_known : tensor<4xf32>
  %y_known = stablehlo.constant dense<[0.0, 0x7FC00000, 0xFF800000, -2.0]> : tensor<4xf32>
  %y = stablehlo.optimization_barrier %y_known : tensor<4xf32>
  %less = stablehlo.compare LT, %x, %y, TOTALORDER : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  check.expect_eq_const %less, dense<[true, true, true, false]> : tensor<4xi1>
  func.return
}

// -----

func.func @bitcasts_put_the_low_bits_first() {
  %x_known = stablehlo.constant dense<[0x04030201, 0xFF000080]> : tensor<2xui32>
  %x = stablehlo.optimization_barrier %x_known : tensor<2xui32>
  %bytes = stablehlo.bitcast_convert %x : (tensor<2xui32>) -> tensor<2x4xui8>
  check.expect_eq_const %bytes, dense<[[1, 2, 3, 4], [128, 0, 0, 255]]> : tensor<2x4xui8>
  %long = stablehlo.bitcast_convert %x : (tensor<2xui32>) -> tensor<ui64>
  check.expect_eq_const %long, dense<0xFF00008004030201> : tensor<ui64>
  func.return
}

// -----

func.func @clamp_and_select_take_scalars() {
  %x_known = stablehlo.constant dense<[-5.0, 0.5, 5.0]> : tensor<3xf32>
  %x = stablehlo.optimization_barrier %x_known : tensor<3xf32>
  %low_known = stablehlo.constant dense<-1.0> : tensor<f32>
  %low = stablehlo.optimization_barrier %low_known : tensor<f32>
  %high_known = stablehlo.constant dense<2.0> : tensor<f32>
  %high = stablehlo.optimization_barrier %high_known : tensor<f32>
  %no_known = stablehlo.constant dense<false> : tensor<i1>
  %no = stablehlo.optimization_barrier %no_known : tensor<i1>
  %clamped = stablehlo.clamp %low, %x, %high : (tensor<f32>, tensor<3xf32>, tensor<f32>) -> tensor<3xf32>
  %chosen = stablehlo.select %no, %x, %clamped : tensor<i1>, tensor<3xf32>
  check.expect_eq_const %chosen, dense<[-1.0, 0.5, 2.0]> : tensor<3xf32>
  func.return
}

// -----

func.func @adding_zero_is_not_an_identity() {
  %x_known = stablehlo.constant dense<-0.0> : tensor<f32>
  %x = stablehlo.optimization_barrier %x_known : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.add %x, %zero : tensor<f32>
  %bits = stablehlo.bitcast_convert %sum : (tensor<f32>) -> tensor<ui32>
  check.expect_eq_const %bits, dense<0> : tensor<ui32>
  func.return
}

// -----

func.func @rounding_to_bf16_and_back_is_kept() {
  %x_known = stablehlo.constant dense<257.0> : tensor<f32>
  %x = stablehlo.optimization_barrier %x_known : tensor<f32>
  %narrow = stablehlo.convert %x : (tensor<f32>) -> tensor<bf16>
  %wide = stablehlo.convert %narrow : (tensor<bf16>) -> tensor<f32>
  check.expect_eq_const %wide, dense<256.0> : tensor<f32>
  func.return
}

// -----

func.func @complex_arithmetic_avoids_overflow() {
  %z_known = stablehlo.constant dense<[(3.0, 4.0), (3.0e30, 4.0e30)]> : tensor<2xcomplex<f32>>
  %z = stablehlo.optimization_barrier %z_known : tensor<2xcomplex<f32>>
  %w_known = stablehlo.constant dense<[(0.0, 2.0), (3.0e30, -4.0e30)]> : tensor<2xcomplex<f32>>
  %w = stablehlo.optimization_barrier %w_known : tensor<2xcomplex<f32>>
  %quotient = stablehlo.divide %z, %w : tensor<2xcomplex<f32>>
  check.expect_almost_eq_const %quotient, dense<[(2.0, -1.5), (-0.28, 0.96)]> : tensor<2xcomplex<f32>>
  %unit = stablehlo.sign %z : tensor<2xcomplex<f32>>
  check.expect_almost_eq_const %unit, dense<[(0.6, 0.8), (0.6, 0.8)]> : tensor<2xcomplex<f32>>
  func.return
}

// -----

func.func @the_nan_of_a_type_without_negative_zero_is_below_every_number() {
  // NaN, -240, the negative number nearest to zero, 0, and the next one up.
  %x_known = stablehlo.constant dense<[0x80, 0xFF, 0x81, 0x00, 0x01]> : tensor<5xf8E4M3FNUZ>
  %x = stablehlo.optimization_barrier %x_known : tensor<5xf8E4M3FNUZ>
  %next = stablehlo.constant dense<[0xFF, 0x81, 0x00, 0x01, 0x7F]> : tensor<5xf8E4M3FNUZ>
  %less = stablehlo.compare LT, %x, %next, TOTALORDER : (tensor<5xf8E4M3FNUZ>, tensor<5xf8E4M3FNUZ>) -> tensor<5xi1>
  check.expect_eq_const %less, dense<true> : tensor<5xi1>
  func.return
}

// -----

func.func @an_integer_rounds_to_f32_on_its_way_to_bf16_whether_folded_or_not() {
  // 2^24 + 2^16 + 1 ties down to 2^24 + 2^16 in f32, and that ties down to 2^24.
  %known = stablehlo.constant dense<16842753> : tensor<i32>
  %x = stablehlo.optimization_barrier %known : tensor<i32>
  %folded = stablehlo.convert %known : (tensor<i32>) -> tensor<bf16>
  %computed = stablehlo.convert %x : (tensor<i32>) -> tensor<bf16>
  check.expect_eq_const %folded, dense<16777216.0> : tensor<bf16>
  check.expect_eq_const %computed, dense<16777216.0> : tensor<bf16>
  func.return
}
