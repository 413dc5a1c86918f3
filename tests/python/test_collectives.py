"""Collectives from JAX against XLA:CPU. tests/collectives covers other slices, and the timing."""

import functools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

ORDERS = {"ring": [0, 1, 2, 3, 7, 6, 5, 4], "scrambled": [5, 2, 7, 0, 3, 6, 1, 4]}


def on_both(body, x, order="ring"):
    """The body's results on each platform, with a leading axis of devices."""

    def per_device(block):
        return jax.tree.map(lambda y: y[None], body(block[0]))

    for platform in ("tpu", "cpu"):
        devices = np.array(jax.devices(platform))[ORDERS[order]].reshape(2, 4)
        spec = P(("a", "b"))
        mapped = jax.shard_map(
            per_device,
            mesh=Mesh(devices, ("a", "b")),
            in_specs=spec,
            out_specs=spec,
            check_vma=False,
        )
        yield jax.tree.leaves(jax.device_get(jax.jit(mapped)(x)))


def assert_same(body, x, order="ring"):
    for got, expected in zip(*on_both(body, x, order), strict=True):
        np.testing.assert_array_equal(got, expected)


def small_integers(*shape):
    """Their sums are exact in every type, so the order of adding does not matter."""
    return np.random.default_rng(0).integers(0, 4, (8, *shape))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("axes", ["a", "b", ("a", "b"), ("b", "a")])
def test_each_kind_over_each_set_of_axes(axes, order):
    def body(x):
        size = lax.axis_size(axes)
        return (
            lax.psum(x, axes),
            lax.pmax(x[0, :3], axes),
            lax.all_gather(x[:3], axes, axis=1, tiled=True),
            lax.psum_scatter(x, axes, scatter_dimension=1, tiled=True),
            lax.all_to_all(x, axes, 0, 1, tiled=True),
            lax.ppermute(x, axes, [(i, i + 1) for i in range(size - 1)]),
        )

    assert_same(body, small_integers(24, 1000).astype(np.float32), order)


def test_element_types():
    def body(x):
        types = (jnp.bfloat16, jnp.float16, jnp.int8, jnp.uint32, jnp.complex64)
        sums = [lax.psum(part.astype(t), "b") for t in types for part in (x, x[:5])]
        moved = [lax.all_gather(x.astype(t), "b") for t in (bool, jnp.float8_e4m3fn)]
        return sums, moved, lax.pmin(x > 0, "a")

    assert_same(body, small_integers(20001).astype(np.float32))


def test_in_a_loop_beside_matmuls():
    def body(x):
        def step(_, carry):
            total, product = carry
            total = lax.psum(total, ("a", "b")) % 5 + lax.psum(total[0, 0], "b") % 3
            return total + x, (product @ x) % 7

        return lax.fori_loop(0, 4, step, (x, x))

    assert_same(body, small_integers(256, 256).astype(np.float32))


@pytest.mark.parametrize("size", [7, 100_001])
def test_every_device_gets_the_same_bits_of_a_sum(size):
    x = np.random.default_rng(1).normal(size=(8, size)).astype(np.float32)
    [got], _ = on_both(lambda v: lax.psum(v, ("a", "b")), x)
    assert (got == got[0]).all()
    np.testing.assert_allclose(got[0], x.sum(0, dtype=np.float64), atol=4e-6)


def mostly_replicated(seed, x):
    """A random program whose devices hold the same values for much of the time."""
    rng = random.Random(seed)
    steps = [
        lambda y, z: lax.psum(y, rng.choice(["a", "b", ("a", "b")])) / 8,
        lambda y, z: lax.all_gather(y[:2], "b").sum((0, 1)) + z,
        lambda y, z: lax.all_gather(lax.psum_scatter(y, "a", tiled=True), "a", tiled=True),
        lambda y, z: lax.ppermute(y, "b", [(0, 1), (1, 2), (2, 3)]),
        lambda y, z: lax.dynamic_update_slice(y, z[:1], (lax.axis_index("a"), 0)),
        lambda y, z: jnp.tanh(y @ (z.T @ z)),
        lambda y, z: jnp.cumsum(y, rng.randrange(2)) / 8,
        lambda y, z: y.T.reshape(y.shape).sum(0) + z,
        lambda y, z: lax.fori_loop(0, 3, lambda _, y: lax.pmax(y * z, "b") / 2, y),
    ]
    values = [lax.psum(x, ("a", "b"))]
    for _ in range(5):
        values.append(rng.choice(steps)(values[-1], rng.choice([*values, x])))
    return values[-1], rng.choice(values)


@pytest.mark.parametrize("seed", range(16))
def test_a_launch_that_borrows_values_from_other_devices_gives_the_same_bits(seed):
    mesh, spec = Mesh(np.array(jax.devices()).reshape(2, 4), ("a", "b")), P(("a", "b"))
    body = functools.partial(mostly_replicated, seed)
    run = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False))
    shape = random.Random(seed).choice([(64, 8), (128, 136), (256, 40)])
    x, other = np.random.default_rng(seed).standard_normal((2, *shape), np.float32)
    x, other = jax.device_put((x, other), NamedSharding(mesh, spec))
    first, *_, planned = (jax.block_until_ready(run(y)) for y in (x, other, other, other, x))
    for got, wanted in zip(planned, first, strict=True):
        np.testing.assert_array_equal(got, wanted)
