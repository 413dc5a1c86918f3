"""Chains of ops that the back end follows in one go, far longer than a stack could."""

import command
import numpy as np
import pytest

LENGTH = 20_001


def run(folder, signature, lines, *inputs):
    text = "\n".join([f"func.func @main{signature} {{", *lines, "}"])
    results, _ = command.run(command.write(folder, text), inputs, "--target", "v5e-1")
    (result,) = results.values()
    return result


def test_each_index_may_be_looked_up_with_the_one_before(tmp_path):
    lines = []
    for i in range(LENGTH):
        lines += [
            f"%s{i} = stablehlo.dynamic_slice %table, %i{i}, sizes = [1]"
            " : (tensor<7xi32>, tensor<i32>) -> tensor<1xi32>",
            f"%i{i + 1} = stablehlo.reshape %s{i} : (tensor<1xi32>) -> tensor<i32>",
        ]
    lines.append(f"return %i{LENGTH} : tensor<i32>")
    signature = "(%table: tensor<7xi32>, %i0: tensor<i32>) -> tensor<i32>"
    successors = np.roll(np.arange(7, dtype=np.int32), -1)
    assert run(tmp_path, signature, lines, successors, np.int32(0)) == LENGTH % 7


@pytest.mark.parametrize("source", ["%given", "%iota"])
def test_views_that_do_not_merge_may_follow_each_other(tmp_path, source):
    lines = [
        "%iota = stablehlo.iota dim = 0 : tensor<6xi32>",
        f"%x0 = stablehlo.reshape {source} : (tensor<6xi32>) -> tensor<2x3xi32>",
    ]
    given = np.arange(6, dtype=np.int32)
    expected = given.reshape(2, 3)
    for i in range(LENGTH):
        lines += [
            f"%y{i} = stablehlo.transpose %x{i}, dims = [1, 0]"
            " : (tensor<2x3xi32>) -> tensor<3x2xi32>",
            f"%x{i + 1} = stablehlo.reshape %y{i} : (tensor<3x2xi32>) -> tensor<2x3xi32>",
        ]
        expected = expected.T.reshape(2, 3)
    lines.append(f"return %x{LENGTH} : tensor<2x3xi32>")
    actual = run(tmp_path, "(%given: tensor<6xi32>) -> tensor<2x3xi32>", lines, given)
    np.testing.assert_array_equal(actual, expected)
