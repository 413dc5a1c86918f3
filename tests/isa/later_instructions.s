// The instructions that no stored executable in tests/compat has.
.tpusim 1
.program target="v5e-1"

.micro below(a: i32, b: i32)
  less = lt i1 a, b
  return less

.function main
.buffer row vmem i32[128]
.buffer first vmem i32[128]

  sort.first below, 0, 4, first <- row
  halt
