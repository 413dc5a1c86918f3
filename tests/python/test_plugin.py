import json
import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.experimental import io_callback, serialize_executable, topologies
from jax.experimental.compute_on import compute_on
from jax.experimental.layout import Format, Layout
from jax.sharding import AbstractMesh, AxisType, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P

import tpusim
from tpusim import _files

MIB = 2**20


def f32(*shape, sharding=None):
    return jax.ShapeDtypeStruct(shape, np.float32, sharding=sharding)


def test_the_devices_look_like_a_v5e_8():
    devices = jax.devices()
    assert {(device.platform, device.device_kind) for device in devices} == {("tpu", "TPU v5 lite")}
    assert [device.coords for device in devices] == [[x, y, 0] for y in range(4) for x in range(2)]
    assert {"device", "pinned_host"} <= {m.kind for m in devices[0].addressable_memories()}


@pytest.mark.parametrize(
    "dtype", "bool int4 uint2 int8 uint32 float8_e4m3fn float4_e2m1fn bfloat16 complex64".split()
)
def test_strided_arrays_reach_another_device_and_come_back(dtype):
    array = (np.arange(24).reshape(2, 3, 4) % 3 - 1).astype(jnp.dtype(dtype)).T[::2, ::-1]
    moved = jax.device_put(jax.device_put(array, jax.devices()[1]), jax.devices()[6])
    np.testing.assert_array_equal(moved, array, strict=True)
    np.testing.assert_array_equal(jax.jit(jnp.flip)(moved), np.flip(array), strict=True)


def test_too_many_dimensions_are_refused():
    with pytest.raises(jax.errors.JaxRuntimeError, match="limit is 16"):
        jax.device_put(np.zeros((1,) * 17))


def test_a_layout_or_a_memory_that_a_program_cannot_have_is_named():
    x, home = np.ones((2, 3), np.float32), SingleDeviceSharding(jax.devices()[0])
    for placement, words in [
        ({"in_shardings": Format(Layout((1, 0)), home)}, "argument 0.*layout {0,1}"),
        ({"out_shardings": Format(Layout((0, 1), ((8, 128),)), home)}, "result 0.*layout"),
        ({"out_shardings": home.with_memory_kind("unpinned_host")}, "use pinned_host"),
    ]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=words):
            jax.jit(jnp.negative, **placement)(x)
    for layout in (Layout((0, 1)), Layout.AUTO):
        np.testing.assert_array_equal(
            jax.jit(jnp.negative, out_shardings=Format(layout, home))(x), -x
        )


def test_a_result_s_sharding_is_propagated():
    mesh = jax.make_mesh((4, 2), ("x", "y"), (AxisType.Auto,) * 2)
    values = np.arange(64.0).reshape(8, 8)
    result = jax.jit(lambda x: x.T + 1)(jax.device_put(values, NamedSharding(mesh, P("y"))))
    assert result.sharding.is_equivalent_to(NamedSharding(mesh, P(None, "y")), 2)
    np.testing.assert_array_equal(result, values.T + 1)


def test_donation_deletes_the_argument_and_reuses_its_memory():
    x = jnp.ones((512, 512))
    program = jax.jit(lambda x: x + 1, donate_argnums=0).lower(x).compile()
    memory = program.memory_analysis()
    assert memory.argument_size_in_bytes == memory.alias_size_in_bytes == MIB
    assert np.all(np.asarray(program(x)) == 2) and x.is_deleted()


def test_memory_stats_count_tile_padding():
    device = jax.devices()[5]
    before = device.memory_stats()["bytes_in_use"]
    array = jax.device_put(np.zeros((1000, 1000), np.float32), device)
    assert device.memory_stats()["bytes_in_use"] - before == 1000 * 1024 * 4
    array.delete()
    assert device.memory_stats()["bytes_in_use"] == before
    assert 15 * 2**30 < device.memory_stats()["bytes_limit"] <= 16 * 2**30


def test_running_out_of_hbm_is_an_exception():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)RESOURCE_EXHAUSTED.*test_plugin.py"):
        jax.jit(lambda x: jnp.full((2**17, 2**17), x))(1.0).block_until_ready()


def test_cost_analysis_gives_the_time_that_a_run_takes():
    x = jnp.ones((256, 256))
    program = jax.jit(jnp.matmul).lower(x, x).compile()
    with tpusim.measure() as run:
        program(x, x)
    costs = program.cost_analysis()
    assert costs["flops"] == run.summary["flops"] == 2 * 256**3
    assert costs["device_time_us"] == pytest.approx(run.summary["device_time_us"])


def test_cost_analysis_says_when_time_depends_on_values():
    program = jax.jit(lambda x: lax.while_loop(lambda a: a < 9, lambda a: a * 2, x))
    assert "no_estimate" in program.lower(1.0).compile().cost_analysis()


def test_as_text_lists_the_ops_and_collectives():
    program = jax.pmap(lambda x: lax.psum(jnp.tanh(x), "i"), axis_name="i")
    text = program.lower(np.ones((8, 4))).compile().as_text()
    assert "all-reduce" in text and "tanh" in text


def test_a_serialised_executable_loads_again():
    program = jax.jit(lambda x: x * 3).lower(2.0).compile()
    loaded = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(program), execution_devices=jax.devices()[:1]
    )
    assert loaded(2.0) == 6


def test_the_compilation_cache_serves_only_the_same_target(run_python, tmp_path):
    script = """
        import jax, tpusim
        with tpusim.measure() as run:
            print(jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(jax.numpy.arange(4))[0])
        print(run.summary["compilations"] > 0)
    """
    cache = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    outputs = [
        run_python(script, TPUSIM_TARGET=t, **cache).stdout for t in ("v4-8", "v4-8", "v3-8")
    ]
    assert outputs == ["6\nTrue\n", "6\nFalse\n", "6\nTrue\n"]


def test_an_unknown_compiler_option_of_ours_is_refused_and_xla_s_are_ignored():
    lowered = jax.jit(jnp.sin).lower(1.0)
    assert lowered.compile({"xla_tpu_scoped_vmem_limit_kib": 1024})(0.0) == 0
    with pytest.raises(jax.errors.JaxRuntimeError, match="tpusim_soft_placement"):
        lowered.compile({"tpusim_speed": True})


def test_a_topology_compiles_for_another_slice():
    devices = topologies.get_topology_desc("v4:2x2x4", "tpu").devices
    assert len(devices) == 16 and devices[0].device_kind == "TPU v4"
    sharding = NamedSharding(jax.make_mesh((16,), ("x",), devices=devices), P("x"))
    program = jax.jit(jnp.sum).lower(f32(16 * 512, 512, sharding=sharding)).compile()
    assert program.memory_analysis().argument_size_in_bytes == MIB


def test_an_estimate_equals_the_run():
    x = jnp.ones((256, 512))
    program = jax.jit(lambda x: jnp.tanh(x @ x.T))
    with tpusim.measure() as run:
        program(x)
    estimate = tpusim.estimate(program, x)
    assert estimate.keys() == run.summary.keys()
    assert estimate["device_time_us"] == pytest.approx(run.summary["device_time_us"])


def test_an_estimate_takes_sharded_shapes_on_a_pod():
    sharding = NamedSharding(AbstractMesh((64,), ("x",), (AxisType.Auto,)), P("x"))
    x = f32(2**20, 4096, sharding=sharding)
    estimate = tpusim.estimate(lambda x: x.T @ x, x, target="v5p-128")
    assert (estimate["target"], estimate["devices"]) == ("v5p-128", 64)
    assert estimate["flops"] == 2 * 2**20 * 4096**2
    assert estimate["collectives"] == {"all_reduce": 1}
    with pytest.raises(ValueError, match="64 devices"):
        tpusim.estimate(jnp.sum, x, target="v5e-8")


def test_a_program_on_the_live_devices_is_estimated_for_another_target():
    mesh = jax.make_mesh((8,), ("x",))
    x = jax.device_put(np.ones((8, 128), np.float32), NamedSharding(mesh, P("x")))
    mapped = jax.shard_map(lambda a: lax.psum(a, "x"), mesh=mesh, in_specs=P("x"), out_specs=P())
    for program, argument in [(mapped, x), (jax.pmap(lambda a: lax.psum(a, "x"), "x"), f32(8, 4))]:
        estimate = tpusim.estimate(program, argument, target="v4-16")
        assert (estimate["target"], estimate["devices"]) == ("v4-16", 8)
        assert estimate["collectives"]["all_reduce"] == 1


def test_offloading_optimizer_state_trades_hbm_for_pcie_time():
    parameters = [jnp.full((512, 512), 1.0 + i) for i in range(8)]
    optimizer = optax.adam(0.1)

    def measure_step(kind):
        home = SingleDeviceSharding(jax.devices()[0], memory_kind=kind)

        def step(parameters, state):
            state = jax.device_put(state, home.with_memory_kind("device"))
            updates, state = optimizer.update(parameters, state)
            return optax.apply_updates(parameters, updates), state

        program = jax.jit(step, out_shardings=(None, home), donate_argnums=1)
        state = jax.block_until_ready(jax.device_put(optimizer.init(parameters), home))
        with tpusim.measure() as run:
            updated, state = program(parameters, state)
        assert state[0].mu[0].sharding.memory_kind == kind
        np.testing.assert_allclose(updated[7], 7.9, rtol=1e-5)
        np.testing.assert_allclose(state[0].mu[7], 0.8, rtol=1e-5)
        return run.summary

    resident, offloaded = measure_step("device"), measure_step("pinned_host")
    assert offloaded["hbm_peak_bytes"] < resident["hbm_peak_bytes"] - 8 * MIB
    assert offloaded["device_time_us"] > 2 * resident["device_time_us"]
    assert offloaded["host_round_trips"] == 0


def test_checkpointing_lowers_peak_hbm():
    def peak_bytes(wrap):
        def layer(x, w):
            return jnp.sin(jnp.tanh(x @ w) @ w.T), None

        def loss(weights, x):
            return lax.scan(wrap(layer), x, weights)[0].sum()

        return tpusim.estimate(jax.grad(loss), f32(16, 512, 2048), f32(8192, 512))["hbm_peak_bytes"]

    assert peak_bytes(jax.checkpoint) < peak_bytes(lambda f: f) / 2


def test_callbacks_make_a_round_trip_on_every_device(capsys):
    def program(x):
        jax.debug.print("{}", x)
        return jax.pure_callback(lambda a: a * 10, jax.typeof(x), x + 1)

    with tpusim.measure() as run:
        result = jax.pmap(program)(np.arange(8))
    assert result.tolist() == list(range(10, 90, 10))
    assert sorted(capsys.readouterr().out.split()) == list("01234567")
    assert run.summary["host_round_trips"] >= 8


def test_ordered_callbacks_keep_their_order_across_launches_and_devices():
    seen = []
    program = jax.jit(lambda x: io_callback(lambda a: seen.append(int(a)), None, x, ordered=True))
    for i in range(12):
        program(jax.device_put(i, jax.devices()[i % 3]))
    jax.effects_barrier()
    assert seen == list(range(12))


def launch_on_the_waiting_device(x):
    return jax.jit(jnp.negative)(jax.device_put(np.asarray(x), jax.devices("tpu")[0]))


@pytest.mark.parametrize(
    "callback, message",
    [
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: np.zeros(3, np.float32), "Incorrect output shape"),
        (launch_on_the_waiting_device, "deadlock, in a cycle"),
    ],
)
def test_a_bad_callback_is_an_error_and_the_device_stays_usable(callback, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message) as failure:
        jax.jit(lambda x: jax.pure_callback(callback, f32(), x))(1.0).block_until_ready()
    assert re.search(r"test_plugin.py:\d+", str(failure.value))
    assert jnp.add(1, 2) == 3


def test_the_profiler_gets_the_simulated_devices(tmp_path):
    x = jnp.ones((128, 128))
    with jax.profiler.trace(tmp_path):
        (x @ x).block_until_ready()
    (path,) = tmp_path.rglob("*.xplane.pb")
    plane = jax.profiler.ProfileData.from_file(str(path)).find_plane_with_name("/device:TPU:0")
    assert any(event.duration_ns > 0 for line in plane.lines for event in line.events)


def test_without_a_target_jax_is_left_alone_and_estimates_work(run_python):
    script = """
        import jax, tpusim
        x = jax.ShapeDtypeStruct((512, 512), "bfloat16")
        print(tpusim.estimate(jax.numpy.matmul, x, x, target="v6e-1")["flops"] == 2 * 512**3)
        print(jax.default_backend())
        tpusim.measure().__enter__()
    """
    done = run_python(script, check=False, TPUSIM_TARGET=None)
    assert done.stdout == "True\ncpu\n" and "set TPUSIM_TARGET" in done.stderr


def test_a_locale_with_decimal_commas_changes_nothing(run_python, tmp_path):
    subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de"], check=True)
    (tmp_path / "chip.ini").write_text("[CHIP]\nBase = V5E\n[Memory]\nHBM_GBPS = 600.5\n")
    (tmp_path / "half.mlir").write_text(
        """func.func @main() -> tensor<f32> {
          %x = stablehlo.constant dense<0.5> : tensor<f32>
          return %x : tensor<f32>
        }"""
    )
    script = """
        import ctypes, locale, sys, jax, tpusim
        from tpusim import _library
        locale.setlocale(locale.LC_NUMERIC, sys.argv[1])
        print(locale.localeconv()["decimal_point"])
        with tpusim.measure() as run:
            tpusim.print("{} {:.2f}", tpusim.strings.to_number("1.25"), 0.5)
        print(run.summary)
        library, client = _library._load(), ctypes.c_void_p(_library.client())
        executable, text = ctypes.c_void_p(), ctypes.c_char_p()
        library.tpusim_compile_file(client, sys.argv[2].encode(), None, ctypes.byref(executable))
        library.tpusim_executable_disassemble(executable, ctypes.byref(text))
        print(text.value.decode())
    """
    variables = {
        "LOCPATH": tmp_path,
        "TPUSIM_CHIP": tmp_path / "chip.ini",
        "TPUSIM_HOST_TIME": "model",
        "TPUSIM_TIME_LIMIT_US": "1000000.5",
    }
    plain, german = (
        run_python(script, name, tmp_path / "half.mlir", **variables).stdout for name in ("C", "de")
    )
    assert plain.startswith(".\n1.25 0.50\n") and german == "," + plain[1:]


def test_a_bad_target_is_an_error_and_no_fallback(run_python):
    done = run_python("import jax; jax.devices()", check=False, TPUSIM_TARGET="v9z-8")
    assert done.returncode == 1 and "v9z" in done.stderr


def test_timing_only_runs_an_unchanged_script_and_leaves_a_trace(run_python, tmp_path):
    script = """
        import jax.numpy as jnp
        x = jnp.ones((32768, 32768), "bfloat16")
        print((x @ x).sum())
    """
    done = run_python(script, TPUSIM_TIMING_ONLY=1, TPUSIM_TRACE=tmp_path / "trace")
    assert done.stdout == "nan\n" and "timing-only" in done.stderr
    report = subprocess.check_output(
        [_files.find("tpusim"), "report", tmp_path / "trace", "--json"]
    )
    assert json.loads(report)["flops"] == 2 * 32768**3


def test_ctrl_c_stops_an_endless_loop_and_the_device_stays_usable(run_python):
    script = """
        import os, signal, threading, jax, numpy as np
        signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = jax.jit(lambda x: jax.lax.while_loop(lambda a: a < 2, jax.numpy.sin, x))
        endless = endless.lower(1.0).compile()
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            np.asarray(endless(1.0))
        except KeyboardInterrupt:
            print(jax.numpy.add(1, 2))
    """
    assert run_python(script).stdout == "3\n"


def test_the_estimate_of_an_endless_loop_ends_by_time_limit_or_ctrl_c(run_python):
    script = """
        import os, signal, subprocess, jax, pytest, tpusim
        signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = jax.jit(lambda x: jax.lax.while_loop(lambda a: True, jax.numpy.sin, x))
        with pytest.raises(jax.errors.JaxRuntimeError, match="limit of 500 us"):
            tpusim.estimate(endless, 1.0, target="v4-8")
        del os.environ["TPUSIM_TIME_LIMIT_US"]
        subprocess.Popen(f"sleep 1; kill -INT {os.getpid()}", shell=True)
        with pytest.raises(KeyboardInterrupt):
            tpusim.estimate(endless, 1.0, target="v4-16")
        tpusim.estimate(jax.numpy.sin, 1.0)
    """
    run_python(script, TPUSIM_TARGET=None, TPUSIM_TIME_LIMIT_US=500)


def test_a_sharding_can_be_inspected_inside_jit():
    mesh = jax.make_mesh((4, 2), ("x", "y"), (AxisType.Auto,) * 2)
    sharding, seen = NamedSharding(mesh, P("y", "x")), []
    program = jax.jit(lambda x: jax.debug.inspect_array_sharding(x * 2, callback=seen.append))
    program(jax.device_put(np.ones((8, 8)), sharding))
    assert len(seen) == 1 and seen[0].is_equivalent_to(sharding, 2)


def test_compute_on_the_host_makes_a_round_trip():
    if jax.__version_info__ < (0, 11):
        on_host = compute_on("device_host")
    else:
        on_host = compute_on(compute_type="device_host", out_memory_spaces=jax.memory.Space.Device)
    program = jax.jit(lambda x: on_host(jax.jit(jnp.cumsum))(x + 1) * 2)
    with tpusim.measure() as run:
        assert program(np.arange(3)).tolist() == [2, 6, 12]
    assert run.summary["host_round_trips"] == 1


def test_one_process_may_initialize_but_stands_for_only_one_host(run_python, tmp_path):
    source = """
        import jax, numpy as np, pytest, tpusim
        with pytest.raises(RuntimeError, match="has 2 processes"):
            jax.distributed.initialize("127.0.0.1:1", 2, 1)
        jax.distributed.initialize()
        near, far = (jax.device_put(np.float32(3), jax.devices()[id]) + 1 for id in (0, 7))
        with tpusim.measure() as quiet:
            assert near.item() == 4
        with tpusim.measure() as noisy:
            assert far.item() == 4 and (far + 1).item() == 5
        assert not quiet.summary["warnings"]
        assert "hardware_refuses" in [warning["kind"] for warning in noisy.summary["warnings"]]
    """
    assert run_python(source, TPUSIM_TARGET="v4-16").stderr.count("not addressable") == 1


def test_a_topology_honours_its_options():
    def describe(**options):
        return topologies.get_topology_desc("v5:4x4x4", "tpu", **options).devices

    def gather_us(devices):
        mesh = jax.sharding.Mesh(np.array(devices[:4]), "x")  # One row of the torus.
        gather = jax.jit(lambda x: x, out_shardings=NamedSharding(mesh, P()))
        lowered = gather.lower(f32(8192, 8192, sharding=NamedSharding(mesh, P("x"))))
        return lowered.compile().cost_analysis()["device_time_us"]

    ring = describe(wrap=(True,) * 3, chip_config_name="megacore", chips_per_host_bounds=(2, 2, 1))
    assert len({device.process_index for device in ring}) == 16
    assert gather_us(describe(wrap=(False,) * 3)) > 1.3 * gather_us(ring)
    with pytest.raises(jax.errors.JaxRuntimeError, match="default or megacore"):
        describe(chip_config_name="legacy")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.nn.softmax(jnp.square(x) @ x),
        lambda x: jax.scipy.special.erfinv(jnp.sinh(x)),
        lambda x: jnp.log1p(jnp.sqrt(x * 1j)).real,
        lambda x: x + np.arange(512 * 512, dtype=np.float32).reshape(512, 512),
    ],
    ids=["as_text", "chlo", "complex", "large_constant"],
)
def test_an_estimate_is_that_of_the_program_that_jax_would_compile(function):
    x = jax.ShapeDtypeStruct((512, 512), jnp.float32)
    compiled = jax.jit(function).lower(x).compile()
    estimate = tpusim.estimate(function, x)
    assert estimate["device_time_us"] == pytest.approx(compiled.cost_analysis()["device_time_us"])
