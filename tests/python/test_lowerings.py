"""Each family of ops, beside the CPU backend, at sizes that take every path of its lowering."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.compute_on import compute_on
from jax.sharding import PartitionSpec as P
from random_programs import QUICK_CPU_COMPILER


def normal(*shape, dtype=np.float32):
    rng = np.random.default_rng(shape)
    real = rng.standard_normal(shape)
    return (real + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else real).astype(
        dtype
    )


def run(platform, function, *arguments):
    compiled = jax.jit(function, compiler_options=QUICK_CPU_COMPILER if platform == "cpu" else None)
    return jax.device_get(compiled(*jax.device_put(arguments, jax.devices(platform)[0])))


def assert_matches_cpu(function, *arguments, rtol=1e-5, atol=1e-5):
    actual, expected = (jax.tree.leaves(run(p, function, *arguments)) for p in ("tpu", "cpu"))
    for index, (x, y) in enumerate(zip(actual, expected, strict=True)):
        if np.issubdtype(y.dtype, np.inexact):
            np.testing.assert_allclose(x, y, rtol, atol, err_msg=f"result {index}", strict=True)
        else:
            np.testing.assert_array_equal(x, y, err_msg=f"result {index}", strict=True)


def with_gradients(function):
    def both(*arguments):
        result, back = jax.vjp(function, *arguments)
        return result, back(jnp.cos(result))

    return both


def adjoint(x):
    return np.conj(np.swapaxes(x, -1, -2))


@pytest.mark.parametrize(
    "options",
    [
        {"window_strides": (2, 3), "padding": ((1, 2), (-1, 0))},
        {"window_strides": (1, 2), "lhs_dilation": (2, 3), "rhs_dilation": (2, 2)},
        {"window_strides": (1, 1), "lhs_dilation": (9, 11)},
        {"window_strides": (2, 1), "feature_group_count": 3},
        {"window_strides": (1, 1), "batch_group_count": 2},
    ],
)
def test_convolutions_and_their_gradients(options):
    convolve = partial(lax.conv_general_dilated, **{"padding": ((2, 1), (1, 1))} | options)
    kernel = normal(6, 6 // options.get("feature_group_count", 1), 3, 2)
    assert_matches_cpu(with_gradients(convolve), normal(4, 6, 7, 9), kernel, atol=2e-4)


@pytest.mark.parametrize(
    ("window", "strides"),
    [((2, 2), (2, 2)), ((3, 3), (2, 2)), ((2, 1), (3, 4)), ((5, 5), (3, 2)), ((7, 6), (1, 1))],
)
def test_pooling_sends_each_gradient_to_the_first_maximum(window, strides):
    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, *window), (1, *strides), "SAME")

    assert_matches_cpu(with_gradients(pool), np.round(normal(2, 11, 12)) - 3)


@pytest.mark.parametrize("size", [5, 17, 1000])
def test_cumulative_ops(size):
    def scans(x):
        return lax.cumsum(x, 1), lax.cummax(x, 1, reverse=True), lax.cumlogsumexp(x, 1)

    assert_matches_cpu(scans, normal(2, size, 3), atol=1e-4)


def test_gather_and_scatter_with_indices_out_of_range():
    def index(x, rows, columns):
        batched = jax.vmap(lambda row, at: lax.dynamic_update_slice(row, jnp.ones(2), (at,)))
        return (
            x.at[rows, columns].get(mode="clip"),
            x.at[rows].get(mode="fill", fill_value=7),
            x.at[rows, columns].add(1, mode="drop"),
            x.at[:, columns].mul(2, mode="drop"),
            x.at[rows[0], 1:3].set(5, mode="drop"),
            x.at[rows[1]].set(5, mode="drop"),
            batched(x, columns),
        )

    rows, columns = np.int32([3, 90, 3, -70, 0]), np.uint8([1, 2, 1, 200, 5])
    assert_matches_cpu(index, normal(5, 6), rows, columns)


def test_sorts_order_nans_and_signed_zeros():
    def sorts(x):
        return jnp.argsort(x), jnp.sort(x, 0), lax.top_k(x, 4), jnp.argsort(x + 1j * x[::-1])

    x = np.round(normal(3, 40))
    x[0, :4] = np.nan, -np.inf, -0.0, np.inf
    assert_matches_cpu(sorts, x)
    assert_matches_cpu(lambda x: lax.approx_min_k(x, 3, 0), normal(50, 2))


@pytest.mark.parametrize(
    ("rows", "length"),
    [(2, n) for n in (1, 12, 37, 1024, 37 * 41, 521, 2 * 523)]
    + [(66, 1001), (64, 34), (64, 400), (65, 8192), (64, 135)],
)
def test_ffts_of_any_length(rows, length):
    def transforms(z):
        half = jnp.fft.rfft(z.real)
        return jnp.fft.fft(z), jnp.fft.ifft(z), half, jnp.fft.irfft2(z, (rows, length))

    z = normal(rows, length, dtype=np.complex64)
    half = np.fft.rfft(z.real)
    expected = np.fft.fft(z), np.fft.ifft(z), half, np.fft.irfft2(z, (rows, length), (0, 1))
    for x, y in zip(run("tpu", transforms, z), expected, strict=True):
        np.testing.assert_allclose(x, y, atol=2e-6 * np.abs(y).max())


@pytest.mark.parametrize("seed", range(4))
def test_ffts_of_random_kinds_and_shapes(seed):
    rng = np.random.default_rng(seed)
    for _ in range(8):
        shape = (10**6,)
        while np.prod(shape) > 100_000:
            shape = tuple(rng.choice([1, 2, 3, 8, 17, 34, 65, 100, 256, 521], rng.integers(1, 5)))
        kind = rng.choice(["fftn", "ifftn", "rfftn", "irfftn"])
        axes = tuple(range(-rng.integers(1, min(len(shape), 3) + 1), 0))
        options = {"s": [int(shape[axis]) for axis in axes], "axes": axes}
        x = normal(*shape, dtype=np.float32 if kind == "rfftn" else np.complex64)
        expected = getattr(np.fft, kind)(x, **options)
        actual = run("tpu", partial(getattr(jnp.fft, kind), **options), x)
        limit = 2e-6 * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, atol=limit, err_msg=f"{kind} {shape} {axes}")


def combine_slices(choices, x):
    """Joins parts that read the same elements, other elements, or no more than a slice of x."""
    width, starts, forms, axis, stacks = choices
    slices = [lax.slice_in_dim(x, start, start + width, axis=axis) for start in starts]
    makers = [lambda a, b: a, lambda a, b: b, lambda a, b: a * b - 1, lambda a, b: a - 2 * b]
    makers += [lambda a, b: a + 1, lambda a, b: jnp.flip(a - b, 0)]
    parts = [makers[form](*slices) for form in forms]
    return (jnp.stack if stacks else jnp.concatenate)(parts, axis)


def test_random_concatenations_of_slices_and_their_arithmetic():
    rng = np.random.default_rng(5)
    cases = [
        (
            int(rng.choice([1, 1, 4])),
            [int(start) for start in rng.integers(0, 5, 2)],
            rng.integers(0, rng.choice([2, 6]), rng.integers(2, 5)),
            int(rng.integers(3)),
            rng.integers(2),
        )
        for _ in range(80)
    ]
    assert_matches_cpu(lambda x: [combine_slices(case, x) for case in cases], normal(9, 8, 130))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 45, 45), np.float32), ((2, 45, 45), np.complex64), ((3, 7, 5, 5), np.complex64)],
)
def test_cholesky_and_every_triangular_solve(shape, dtype):
    a, b = normal(*shape, dtype=dtype), normal(*shape, dtype=dtype)[::-1]
    a = a @ adjoint(a) / shape[-1] + np.eye(shape[-1], dtype=dtype)

    def solves(a, b):
        names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
        forms = list(itertools.product([False, True], repeat=5))[::3]
        options = [dict(zip(names, form, strict=True)) for form in forms]
        return jnp.linalg.cholesky(a), [lax.linalg.triangular_solve(a, b, **o) for o in options]

    assert_matches_cpu(solves, a, b, atol=1e-4)


def test_cholesky_of_an_indefinite_matrix_is_nan():
    assert_matches_cpu(jnp.linalg.cholesky, np.float32([[[4, 2], [2, 5]], [[1, 2], [2, 1]]]))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 70, 40), np.float32),
        ((35, 50), np.complex64),
        ((50, 20, 7), np.float32),
        ((4, 5, 3, 6), np.complex64),
    ],
)
def test_lu_and_qr_give_lapacks_factors(shape, dtype):
    a = normal(*shape, dtype=dtype)
    assert_matches_cpu(lambda a: (lax.linalg.lu(a), jnp.linalg.qr(a, "complete")), a, atol=2e-4)


@pytest.mark.parametrize("batch", [1, 2, 17])
def test_lu_breaks_ties_and_passes_zero_pivots_as_lapack_does(batch):
    a = np.random.default_rng(batch).choice(np.float32([-2, -1, 0, 0, 1, 2]), (batch, 3, 3))
    a[0, :, 0] = 0
    assert_matches_cpu(lax.linalg.lu, a)


@pytest.mark.parametrize(
    ("batch", "size", "dtype"),
    [(2, 1, np.float32), (2, 40, np.float32), (2, 9, np.complex64), (19, 7, np.complex64)],
)
def test_eigh_reconstructs_matrices_of_full_and_low_rank(batch, size, dtype):
    a = normal(batch, size, size, dtype=dtype)
    a[1, :, 3:] = 0
    a = a @ adjoint(a) / size
    values, vectors = run("tpu", jnp.linalg.eigh, a)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(a), atol=1e-4)
    np.testing.assert_allclose(vectors * values[:, None] @ adjoint(vectors), a, atol=1e-4)
    np.testing.assert_allclose(vectors @ adjoint(vectors) - np.eye(size), 0, atol=1e-4)


def test_lapack_calls_run_in_host_code_or_are_refused_by_name():
    def on_host(function):
        return compute_on("device_host")(jax.jit(function))

    def algebra(a):
        linalg = jnp.linalg
        return linalg.cholesky(a), linalg.inv(a), linalg.qr(a), linalg.eigvalsh(a)

    a = normal(6, 6) @ normal(6, 6).T + np.eye(6, dtype=np.float32)
    on_device = jax.tree.leaves(run("tpu", on_host(algebra), a))
    for x, y in zip(on_device, jax.tree.leaves(run("cpu", algebra, a)), strict=True):
        np.testing.assert_allclose(x, y, atol=1e-4)
    with pytest.raises(jax.errors.JaxRuntimeError, match="lapack_sgeev_ffi"):
        run("tpu", on_host(jnp.linalg.eigvals), a)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-5), (np.float64, 1e-12)])
def test_special_functions(dtype, rtol):
    def functions(x):
        unary = "asin acos atan asinh acosh atanh sinh cosh erfc erf_inv lgamma digamma bessel_i1e"
        results = [getattr(lax, name)(x) for name in unary.split()]
        shifted = abs(x) + 0.5
        pairs = lax.zeta(shifted + 1, shifted[::-1]), lax.polygamma(jnp.full_like(x, 2), shifted)
        return results, pairs, lax.nextafter(x, x[::-1])

    edges = [0, 1, -1, -2, 1e-20, 0.999999, 88.9, -30.25, np.inf, -np.inf, np.nan]
    x = np.concatenate([normal(40), 6 * normal(41), edges]).astype(dtype)
    with jax.enable_x64():
        assert_matches_cpu(functions, x, rtol=rtol, atol=rtol / 10)


def test_complex_functions_match_numpy():
    names = "exp expm1 log log1p sqrt sin cos tan tanh arcsin arccos arctan arcsinh"
    names = [*names.split(), "arccosh", "arctanh", "abs", "reciprocal", "square", "sign"]
    z = normal(4, 50, dtype=np.complex64) * np.float32([[1e-3], [0.5], [2], [20]])
    results = run("tpu", lambda z: [getattr(jnp, name)(z) for name in names], z)
    for name, x in zip(names, results, strict=True):
        np.testing.assert_allclose(x, getattr(np, name)(z.astype(complex)), 1e-6, err_msg=name)


def test_complex_tensors_pass_through_every_kind_of_op():
    def program(z, at):
        looped = lax.fori_loop(0, 3, lambda i, w: w @ z[:, :4].T / 2 + z[i, :4], z[:, :4])
        chosen = lax.cond(at[0] > 0, jnp.conj, jnp.negative, z)
        moved = jnp.pad(jnp.concatenate([z[::-1], z[at]]), 1), z.at[at].mul(z[0])
        return looped, chosen, moved, z.prod(0), z.sum(), z.cumsum(1), z**z, jnp.convolve(*z[:2])

    assert_matches_cpu(program, normal(4, 6, dtype=np.complex64), np.int32([1, 3, 1]), atol=1e-4)


@pytest.mark.parametrize("algorithm", ["RNG_THREE_FRY", "RNG_PHILOX", "RNG_DEFAULT"])
def test_random_bits_are_xlas(algorithm):
    def generate(key):
        cases = ((), np.uint32), ((3, 7, 5), np.uint32), ((3, 4), np.uint8), ((5,), np.uint64)
        named = getattr(lax.RandomAlgorithm, algorithm)
        return [lax.rng_bit_generator(key, shape, dtype, named) for shape, dtype in cases]

    with jax.enable_x64():
        assert_matches_cpu(generate, np.uint32([1, 2, 0xFFFFFFFE, 0xFFFFFFFF]))


def test_stateful_random_numbers_differ_by_trip_and_are_uniform():
    def draw():
        return lax.map(lambda _: lax.rng_uniform(2.0, 4.0, (4000,)), jnp.arange(3))

    rows = np.asarray(jax.jit(draw)())
    assert 2 <= rows.min() and rows.max() < 4
    assert np.abs(np.corrcoef(rows) - np.eye(3)).max() < 0.06
    np.testing.assert_allclose(np.histogram(rows, 4, (2, 4))[0], 3000, rtol=0.06)


def test_stateful_random_numbers_differ_by_launch_and_device_but_repeat_between_runs(run_python):
    source = """
        import jax, numpy as np
        from jax import lax
        from jax.experimental.compute_on import compute_on

        def draw(x):
            return lax.rng_uniform(x, x + 1, (4,))

        once, hosted = jax.jit(draw), jax.jit(compute_on("device_host")(jax.jit(draw)))
        rows = [once(jax.device_put(0.0, jax.devices()[i])) for i in (0, 0, 0, 0, 1, 2)]
        rows += [hosted(0.0), hosted(0.0), *np.asarray(jax.pmap(draw)(np.zeros(8, "f")))]
        everywhere = jax.NamedSharding(jax.make_mesh((8,), ("x",)), jax.P())
        copies = once(jax.device_put(0.0, everywhere)).addressable_shards
        assert len({np.asarray(copy.data).tobytes() for copy in copies}) == 1
        print(*np.concatenate(jax.device_get(rows)))
    """
    first, second = (run_python(source).stdout.split() for _ in range(2))
    assert first == second and len(set(first)) == 64


@pytest.mark.parametrize("shape", [(100,), (3, 700), (300, 5)])
def test_argmax_and_argmin_find_the_first_nan(shape):
    x = normal(*shape)
    x[normal(*shape) > 1] = np.nan
    for axis in range(x.ndim):
        found = run("tpu", lambda x, axis=axis: (x.argmax(axis), x.argmin(axis)), x)
        np.testing.assert_array_equal(found, (x.argmax(axis), x.argmin(axis)))


@pytest.mark.parametrize(
    ("shape", "k", "recall"),
    [((4, 896), 16, 0.95), ((2, 5000), 40, 0.8), ((9000,), 5, 0.9), ((2, 300), 1, 0.5)],
)
def test_approx_max_k_keeps_the_best_of_each_bin(shape, k, recall):
    x = normal(*shape)
    x[..., 1::2] = -np.inf
    top = partial(lax.approx_max_k, k=k, recall_target=recall)
    unsorted = partial(top, aggregate_to_topk=False)
    bins = jax.eval_shape(unsorted, x)[0].shape[-1]
    assert bins < shape[-1]
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -shape[-1] % bins)]
    best = np.pad(x, padding, constant_values=-np.inf).reshape(*shape[:-1], -1, bins).max(-2)
    for function, expected in [(unsorted, best), (top, -np.sort(-best)[..., :k])]:
        values, indices = run("tpu", function, x)
        np.testing.assert_array_equal(values, expected)
        np.testing.assert_array_equal(np.take_along_axis(x, indices, -1), expected)
        assert indices.min() >= 0


@pytest.mark.parametrize(
    ("config", "error"), [("100,1e-6", (0, 1e-5)), ("100,0.1", (1e-3, 0.1)), ("1,0", (0.1, 1))]
)
def test_eigh_stops_at_its_tolerance_or_its_limit_of_sweeps(config, error):
    a = normal(24, 24)
    a = a + a.T
    shapes = jax.ShapeDtypeStruct(a.shape, a.dtype), jax.ShapeDtypeStruct((24,), a.dtype)
    eigh = jax.ffi.ffi_call(
        "Eigh", shapes, custom_call_api_version=1, legacy_backend_config=f"1,1,{config}"
    )
    vectors, values = run("tpu", eigh, a)
    residual = np.linalg.norm(vectors.T @ a @ vectors - np.diag(values)) / np.linalg.norm(a)
    assert error[0] <= residual <= error[1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.nextafter(x, x + 1), "cannot bitcast"),
        (lambda x: lax.bitcast_convert_type(x, jnp.uint32), "cannot bitcast"),
        (lambda x: jnp.dot(x.astype("f"), x.astype("f"), precision="TF32_TF32_F32"), "algorithm"),
        (lambda x: jnp.dot(x.astype("f"), x.astype("f"), precision="BF16_BF16_F32_X3"), None),
        (lambda x: jnp.nextafter(x.astype("f"), 1), None),
    ],
)
def test_strict_mode_refuses_what_a_tpu_s_compiler_does(function, message):
    with jax.enable_x64():
        lowered = jax.jit(function).lower(np.eye(2))
        lowered.compile()
        if message is None:
            lowered.compile({"tpusim_strict": True})
            return
        with pytest.raises(jax.errors.JaxRuntimeError, match=f"UNIMPLEMENTED.*{message}"):
            lowered.compile({"tpusim_strict": True})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ x,
        lambda x: jnp.tanh(x * x + 1),
        lambda x: x.max(0),
        lambda x: lax.conv_general_dilated(
            x[None], x[:4, :, None].repeat(5, 2), (2,), [(3, 1)], (3,)
        ),
    ],
)
def test_cost_analysis_counts_as_xla_does(function):
    x = normal(24, 24)
    lowered = [
        jax.jit(function).lower(jax.device_put(x, jax.devices(p)[0])) for p in ("tpu", "cpu")
    ]
    ours, unoptimized = lowered[0].compile().cost_analysis(), lowered[1].cost_analysis()
    for key in ("flops", "transcendentals"):
        assert ours[key] == unoptimized.get(key, 0)
    if "convolution" not in lowered[0].as_text():
        assert ours["bytes accessed"] == x.nbytes + function(x).nbytes


@pytest.mark.parametrize(
    ("rows", "sizes"), [(9, [3, 0, 5]), (1300, [0, 512, 3, 0, 600, 100]), (1024, [1, 1023, 0])]
)
def test_ragged_dot_and_its_gradients(rows, sizes):
    product = with_gradients(lambda x, w: lax.ragged_dot(x, w, np.int32(sizes)))
    assert_matches_cpu(product, normal(rows, 4), normal(len(sizes), 4, 5))


def test_ragged_all_to_all_places_each_slice():
    mesh = jax.make_mesh((2,), ("x",), devices=jax.devices()[:2])
    exchange = jax.shard_map(
        partial(lax.ragged_all_to_all, axis_name="x"), mesh=mesh, out_specs=P("x")
    )
    data, output = np.int32([1, 2, 3, 4, 5, 6]), np.full(8, -1, np.int32)
    starts, sent, places, received = np.int32(
        [[0, 1, 0, 1], [1, 2, 1, 1], [0, 0, 2, 2], [1, 1, 2, 1]]
    )
    arguments = jax.device_put(
        (data, output, starts, sent, places, received), jax.NamedSharding(mesh, P("x"))
    )
    assert jax.jit(exchange)(*arguments).tolist() == [1, -1, 4, -1, 2, 3, 5, -1]


def test_collectives_over_one_axis_of_a_mesh():
    def exchange(x):
        return (
            lax.all_gather(x, "b", axis=1, tiled=True),
            lax.psum_scatter(x, "b", scatter_dimension=1, tiled=True),
            lax.all_to_all(x, "b", 1, 0, tiled=True),
            lax.ppermute(x, "b", [(0, 2), (2, 1)]),
            lax.psum(x * 1j + x[::-1], "a"),
            lax.pmax(x + lax.axis_index("a"), ("a", "b")),
        )

    def on(platform):
        mesh = jax.sharding.Mesh(np.reshape(jax.devices(platform), (2, 4)), ("a", "b"))
        spec = P(("a", "b"))
        mapped = jax.shard_map(exchange, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        return jax.jit(mapped)(jax.device_put(normal(24, 8), jax.NamedSharding(mesh, spec)))

    for x, y in zip(on("tpu"), on("cpu"), strict=True):
        np.testing.assert_allclose(x, y, atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_top_k_of_random_rows_with_ties_is_the_start_of_a_stable_sort(seed):
    rng = np.random.default_rng(seed)
    length = int(rng.choice([33, 64, 1000, 70_000]))
    k = int(rng.choice([1, 2, 8, length // 4, length - 1]))
    x = rng.integers(-length // 4, length // 4, (rng.integers(1, 9), length))
    x[0] = np.sort(x[0])  # Each element then displaces an earlier one.
    x = x.astype(rng.choice([np.float32, np.int32]))
    values, indices = run("tpu", lambda x: lax.top_k(x, k), x)
    np.testing.assert_array_equal(indices, np.argsort(-x, kind="stable")[:, :k])
    np.testing.assert_array_equal(values, np.take_along_axis(x, indices, 1))
