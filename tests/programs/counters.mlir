// Loop counters, which live in scalar registers and whose bounds settle comparisons.

func.func @a_counter_may_be_near_the_top_of_i64() {
  %start_known = stablehlo.constant dense<9223372036854775804> : tensor<i64>
  %stop_known = stablehlo.constant dense<9223372036854775807> : tensor<i64>
  %start, %stop = stablehlo.optimization_barrier %start_known, %stop_known : tensor<i64>, tensor<i64>
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %one = stablehlo.constant dense<1> : tensor<i64>
  %loop:2 = stablehlo.while(%i = %start, %sum = %zero) : tensor<i64>, tensor<i64>
  cond {
    %more = stablehlo.compare LT, %i, %stop : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %bound = stablehlo.constant dense<2305843009213693951> : tensor<i64>
    %above = stablehlo.compare GT, %i, %bound : (tensor<i64>, tensor<i64>) -> tensor<i1>
    %term = stablehlo.convert %above : (tensor<i1>) -> tensor<i64>
    %total = stablehlo.add %sum, %term : tensor<i64>
    %next = stablehlo.add %i, %one : tensor<i64>
    stablehlo.return %next, %total : tensor<i64>, tensor<i64>
  }
  check.expect_eq_const %loop#1, dense<3> : tensor<i64>
  func.return
}

// -----

func.func @a_counter_may_start_at_the_bottom_of_i64() {
  %start_known = stablehlo.constant dense<-9223372036854775808> : tensor<i64>
  %stop_known = stablehlo.constant dense<-9223372036854775807> : tensor<i64>
  %start, %stop = stablehlo.optimization_barrier %start_known, %stop_known : tensor<i64>, tensor<i64>
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %one = stablehlo.constant dense<1> : tensor<i64>
  %loop:2 = stablehlo.while(%i = %start, %sum = %zero) : tensor<i64>, tensor<i64>
  cond {
    %more = stablehlo.compare LT, %i, %stop : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %bound = stablehlo.constant dense<-2305843009213693952> : tensor<i64>
    %term = stablehlo.minimum %i, %bound : tensor<i64>
    %total = stablehlo.add %sum, %term : tensor<i64>
    %next = stablehlo.add %i, %one : tensor<i64>
    stablehlo.return %next, %total : tensor<i64>, tensor<i64>
  }
  check.expect_eq_const %loop#1, dense<-9223372036854775808> : tensor<i64>
  func.return
}

// -----

func.func @arithmetic_on_a_counter_wraps() {
  %start_known = stablehlo.constant dense<9223372036854775806> : tensor<i64>
  %stop_known = stablehlo.constant dense<9223372036854775807> : tensor<i64>
  %start, %stop = stablehlo.optimization_barrier %start_known, %stop_known : tensor<i64>, tensor<i64>
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %one = stablehlo.constant dense<1> : tensor<i64>
  %loop:2 = stablehlo.while(%i = %start, %sum = %zero) : tensor<i64>, tensor<i64>
  cond {
    %more = stablehlo.compare LT, %i, %stop : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %two = stablehlo.constant dense<2> : tensor<i64>
    %term = stablehlo.add %i, %two : tensor<i64>
    %total = stablehlo.add %sum, %term : tensor<i64>
    %next = stablehlo.add %i, %one : tensor<i64>
    stablehlo.return %next, %total : tensor<i64>, tensor<i64>
  }
  check.expect_eq_const %loop#1, dense<-9223372036854775808> : tensor<i64>
  func.return
}

// -----

func.func @a_counter_gets_a_tensor_where_an_op_needs_one() {
  %start_known = stablehlo.constant dense<2> : tensor<i64>
  %stop_known = stablehlo.constant dense<5> : tensor<i64>
  %start, %stop = stablehlo.optimization_barrier %start_known, %stop_known : tensor<i64>, tensor<i64>
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %one = stablehlo.constant dense<1> : tensor<i64>
  %loop:2 = stablehlo.while(%i = %start, %sum = %zero) : tensor<i64>, tensor<i64>
  cond {
    %more = stablehlo.compare LT, %i, %stop : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %term = stablehlo.optimization_barrier %i : tensor<i64>
    %total = stablehlo.add %sum, %term : tensor<i64>
    %next = stablehlo.add %i, %one : tensor<i64>
    stablehlo.return %next, %total : tensor<i64>, tensor<i64>
  }
  check.expect_eq_const %loop#1, dense<9> : tensor<i64>
  func.return
}
