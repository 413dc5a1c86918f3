// Custom calls that JAX emits and that compute nothing.

func.func @two_allocated_buffers_are_updated_apart() {
  %first = stablehlo.custom_call @AllocateBuffer() : () -> tensor<3xi32>
  %second = stablehlo.custom_call @AllocateBuffer() : () -> tensor<3xi32>
  %at_known = stablehlo.constant dense<1> : tensor<i32>
  %at = stablehlo.optimization_barrier %at_known : tensor<i32>
  %low = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %high = stablehlo.constant dense<[10, 20]> : tensor<2xi32>
  %a = stablehlo.dynamic_update_slice %first, %low, %at : (tensor<3xi32>, tensor<2xi32>, tensor<i32>) -> tensor<3xi32>
  %b = stablehlo.dynamic_update_slice %second, %high, %at : (tensor<3xi32>, tensor<2xi32>, tensor<i32>) -> tensor<3xi32>
  %sum = stablehlo.add %a, %b : tensor<3xi32>
  %written = stablehlo.slice %sum [1:3] : (tensor<3xi32>) -> tensor<2xi32>
  check.expect_eq_const %written, dense<[11, 22]> : tensor<2xi32>
  func.return
}

// -----

func.func @a_layout_constraint_keeps_the_values() {
  %x_known = stablehlo.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %x = stablehlo.optimization_barrier %x_known : tensor<2x2xf32>
  %y = stablehlo.custom_call @LayoutConstraint(%x) {operand_layouts = [dense<[1, 0]> : tensor<2xindex>],
      result_layouts = [dense<[0, 1]> : tensor<2xindex>]} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  check.expect_eq_const %y, dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  func.return
}

// -----

func.func @a_shape_assertion_that_holds_is_dropped() {
  %x_known = stablehlo.constant dense<[1, 2, 3]> : tensor<3xi32>
  %x = stablehlo.optimization_barrier %x_known : tensor<3xi32>
  %size = stablehlo.get_dimension_size %x, dim = 0 : (tensor<3xi32>) -> tensor<i32>
  %least = stablehlo.constant dense<2> : tensor<i32>
  %holds = stablehlo.compare GE, %size, %least : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%holds, %size) {has_side_effect = true, error_message = "too short"}
      : (tensor<i1>, tensor<i32>) -> ()
  check.expect_eq_const %size, dense<3> : tensor<i32>
  func.return
}
