"""Times tpusim beside XLA:CPU. docs/performance.md explains the method."""

import argparse
import ctypes
import functools
import importlib.util
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import jax
import numpy as np
import workloads

ROOT = Path(__file__).resolve().parents[2]
CPU, TARGET = "cpu", "v5e-8"
TIMING_SECONDS, SCALING_RUNS = 0.4, 3
TRACING_SECONDS, BURST_SECONDS = 2.5, 0.03
SIZED_CALLS = 10  # A shorter trace is mostly its programs' definitions.
OPTAX_TESTS = ["transforms._clipping_test", "transforms._adding_test", "losses._regression_test"]


@dataclass
class Measurement:
    first_s: float
    steady_s: float
    peak_mib: float
    growth_mib: float  # Of the peak, once the backend has started.
    live_mib: float  # Arguments, results and temporaries, by the backend's own account.
    samples: list[np.ndarray]


def environment(target: str) -> dict[str, str]:
    common = {"TPU_SKIP_MDS_QUERY": "1", "PYTHONPATH": str(ROOT / "python")}
    if target == CPU:
        return common | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    return common | {"TPUSIM_TARGET": target}


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def timed(action: Callable[[], Any]) -> float:
    """On one processor CPU time says the same as wall time, and leaves out other processes."""
    clock = time.process_time if len(os.sched_getaffinity(0)) == 1 else time.perf_counter
    start = clock()
    action()
    return clock() - start


def start_backend(target: str) -> None:
    os.environ.update(environment(target))
    if target == CPU:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 8)
    if (jax.default_backend() == "cpu") != (target == CPU):
        raise RuntimeError(f"asked for {target}, but JAX chose {jax.devices()[0]}")


def measure_here(target: str, builder: workloads.Builder, *parameters: int) -> Measurement:
    start_backend(target)
    baseline_mib = peak_mib()
    function, arguments = builder(*parameters)
    arguments = jax.block_until_ready(jax.device_put(arguments))

    def call() -> Any:
        return jax.block_until_ready(function(*arguments))

    first_s, runs = timed(call), []
    deadline = time.perf_counter() + TIMING_SECONDS
    while len(runs) < 3 or time.perf_counter() < deadline:
        runs.append(timed(call))
    peak = peak_mib()
    results = [] if os.environ.get("TPUSIM_TIMING_ONLY") == "1" else jax.tree.leaves(call())
    leaves = [np.asarray(leaf).ravel() for leaf in results]
    samples = [leaf[:: len(leaf) // 1000 + 1].astype(np.complex128) for leaf in leaves]
    live_mib = live_bytes(function, arguments) / 2**20 if target == CPU else 0
    return Measurement(first_s, min(runs), peak, peak - baseline_mib, live_mib, samples)


def live_bytes(function: Any, arguments: Any) -> int:
    memory = function.lower(*arguments).compile().memory_analysis()
    each = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return each * len(jax.tree.leaves(arguments)[0].devices())


def in_child(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, which has imported JAX but started no backend."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(function, *arguments).result()


def measure(target: str, builder: workloads.Builder, *parameters: int) -> Measurement:
    return in_child(measure_here, target, builder, *parameters)


def difference(expected: Measurement, actual: Measurement) -> float:
    a, b = np.concatenate(expected.samples), np.concatenate(actual.samples)
    return float(np.linalg.norm(a - b) / np.linalg.norm(a))


def compare(title: str, builders: dict[str, workloads.Builder]) -> None:
    print(f"\n{title:24}{'steady ms':^26}{'first call ms':^24}{'peak MiB':^21}{'MiB':^14}")
    print(
        f"{'':24}{'cpu':>10}{'tpusim':>10}{'ratio':>6}{'cpu':>9}{'tpusim':>9}{'ratio':>6}"
        f"{'cpu':>7}{'tpusim':>8}{'ratio':>6}{'live':>7}{'grown':>7}{'differs':>9}"
    )
    ratios = []
    for name, builder in builders.items():
        cpu, sim = measure(CPU, builder), measure(TARGET, builder)
        steady, first = sim.steady_s / cpu.steady_s, sim.first_s / cpu.first_s
        memory = sim.peak_mib / cpu.peak_mib
        ratios.append((steady, first, memory))
        print(
            f"{name:24}{cpu.steady_s * 1e3:10.3f}{sim.steady_s * 1e3:10.3f}{steady:6.2f}"
            f"{cpu.first_s * 1e3:9.0f}{sim.first_s * 1e3:9.0f}{first:6.2f}"
            f"{cpu.peak_mib:7.0f}{sim.peak_mib:8.0f}{memory:6.2f}"
            f"{cpu.live_mib:7.0f}{sim.growth_mib:7.0f}{difference(cpu, sim):9.0e}"
        )
    for label, summarize in (("geometric mean", geometric_mean), ("worst", max)):
        steady, first, memory = (summarize(column) for column in zip(*ratios, strict=True))
        print(f"{label:24}{steady:26.2f}{first:24.2f}{memory:21.2f}")


def long_program(op_count: int) -> str:
    """Residual layers of five ops each, as StableHLO."""
    tile, row = "tensor<32x32xf32>", "tensor<32xf32>"
    lines = [
        f"func.func @main(%x0: {tile}, %w: {tile}) -> {tile} {{",
        "%zero = stablehlo.constant dense<0.0> : tensor<f32>",
    ]
    layers = op_count // 5
    for i in range(layers):
        lines += [
            f"%a{i} = stablehlo.dot_general %x{i}, %w, contracting_dims = [1] x [0]"
            f" : ({tile}, {tile}) -> {tile}",
            f"%b{i} = stablehlo.reduce(%a{i} init: %zero) applies stablehlo.add"
            f" across dimensions = [1] : ({tile}, tensor<f32>) -> {row}",
            f"%c{i} = stablehlo.broadcast_in_dim %b{i}, dims = [0] : ({row}) -> {tile}",
            f"%d{i} = stablehlo.tanh %c{i} : {tile}",
            f"%x{i + 1} = stablehlo.add %x{i}, %d{i} : {tile}",
        ]
    return "\n".join([*lines, f"return %x{layers} : {tile}", "}"])


def command_cost(*arguments: str) -> tuple[float, float]:
    """The seconds and the peak MiB of one tpusim command."""
    start = time.perf_counter()
    command = [str(ROOT / "build/tpusim"), *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        # The kernel's own account of a child's peak includes the parent that it was forked from.
        peak_kib = 0
        while child.poll() is None:
            for line in Path(f"/proc/{child.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM"):
                    peak_kib = int(line.split()[1])
            time.sleep(0.002)
    if child.returncode:
        raise RuntimeError(f"{' '.join(command)} failed")
    return time.perf_counter() - start, peak_kib / 1024


def print_growth(label: str, work: float, costs: list[tuple[float, float]]) -> None:
    (small_s, small_mib), (large_s, large_mib) = costs
    print(
        f"{label:40}{work:5.0f}x{small_s * 1e3:10.1f}{large_s * 1e3:10.1f}{large_s / small_s:6.1f}x"
        f"{small_mib:7.0f}{large_mib:7.0f}{large_mib / small_mib:6.1f}x"
    )


def cost(*arguments: Any) -> tuple[float, float]:
    measurements = [measure(*arguments) for _ in range(SCALING_RUNS)]
    return min((each.steady_s, each.growth_mib) for each in measurements)


def scaling() -> None:
    print(f"\n{'scaling':40}{'work':>6}{'ms':^27}{'MiB':^21}")
    costs = [cost(TARGET, workloads.elementwise, rows) for rows in (2000, 20_000)]
    print_growth("elementwise, 2,000 to 20,000 rows", 10, costs)
    costs = [cost(TARGET, workloads.mlp_train, batch) for batch in (512, 5120)]
    print_growth("mlp_train, batch 512 to 5,120", 10, costs)
    costs = [cost(target, workloads.data_parallel) for target in ("v5e-8", "v5e-64")]
    print_growth("data_parallel, 8 to 64 devices", 8, costs)
    with tempfile.TemporaryDirectory() as folder:
        costs = []
        for op_count in (10_000, 100_000):
            Path(folder, "long.mlir").write_text(long_program(op_count))
            arguments = ("compile", f"{folder}/long.mlir", "-o", f"{folder}/long.elf")
            costs.append(min(command_cost(*arguments) for _ in range(SCALING_RUNS)))
        print_growth("compiling 10,000 to 100,000 ops", 10, costs)


def pods() -> None:
    print(f"\n{'128 to 1,280 devices':40}{'work':>6}{'ms':^27}{'MiB':^21}")
    for mode in ("timing only", "with values"):
        os.environ["TPUSIM_TIMING_ONLY"] = str(int(mode == "timing only"))
        for builder in (workloads.small_all_reduce, workloads.sharded_cumsum):
            costs = [cost(target, builder) for target in ("v5p:4x4x8", "v5p:8x8x20")]
            print_growth(f"{builder.__name__}, {mode}", 10, costs)
    del os.environ["TPUSIM_TIMING_ONLY"]


def test_suite() -> None:
    """A real test suite is mostly small programs, each compiled and run once."""
    if not all(importlib.util.find_spec(name) for name in ("optax", "absl", "pytest")):
        print("\nOptax's tests: skipped, because optax, absl-py or pytest is not installed")
        return
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--pyargs"]
    command += [f"optax.{module}" for module in OPTAX_TESTS]
    print("\nOptax's tests, with the start of Python")
    seconds = {}
    for target in (CPU, TARGET):
        start = time.perf_counter()
        variables = os.environ | environment(target) | {"TPUSIM_NUMERICS": "ieee"}
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        seconds[target] = time.perf_counter() - start
        outcome = done.stdout.strip().splitlines()[-1].partition(" in ")[0]
        print(f"{target:24}{seconds[target]:8.1f} s   {outcome}")
    print(f"{'ratio':24}{seconds[TARGET] / seconds[CPU]:8.2f}")


def tracing_here(builder: workloads.Builder) -> tuple[float, float, bytes]:
    """The seconds of an untraced call, the ratio of a traced one, and a trace.

    Separate processes differ by more than tracing costs, so short bursts take turns in one.
    """
    start_backend(TARGET)
    from tpusim import _library

    function, arguments = builder()
    arguments = jax.block_until_ready(jax.device_put(arguments))
    client, data, size = _library.client(), ctypes.c_void_p(), ctypes.c_size_t()

    def burst(calls: int) -> None:
        for _ in range(calls):
            jax.block_until_ready(function(*arguments))

    def traced_burst(calls: int) -> None:
        _library.ask("free", data)
        _library.call("trace_begin", client, False)
        burst(calls)
        _library.call("trace_end", client, ctypes.byref(data), ctypes.byref(size))

    burst(1)
    calls = 1
    while timed(functools.partial(burst, calls)) < BURST_SECONDS:
        calls *= 2
    plain, traced = [], []
    turns = [(plain, burst), (traced, traced_burst)]
    deadline = time.perf_counter() + TRACING_SECONDS
    while len(plain) < 7 or time.perf_counter() < deadline:
        turns.reverse()
        for times, action in turns:
            times.append(timed(functools.partial(action, calls)))
    ratio = median(on / off for on, off in zip(traced, plain, strict=True))
    traced_burst(max(calls, SIZED_CALLS))
    return median(plain) / calls, ratio, ctypes.string_at(data, size.value)


def tracing() -> None:
    print(f"\n{'tracing':24}{'off ms':>10}{'on/off':>8}{'bytes/event':>13}")
    for name, builder in workloads.CORE.items():
        off_s, ratio, trace = in_child(tracing_here, builder)
        command = [ROOT / "build/tpusim", "report", "/dev/stdin", "--json", "--full"]
        report = subprocess.run(command, input=trace, capture_output=True, check=True).stdout
        events = json.loads(report)["events"]
        print(f"{name:24}{off_s * 1e3:10.3f}{ratio:8.2f}{len(trace) / events:13.1f}")


def c_programs() -> None:
    for source in sorted(Path(__file__).parent.glob("*.c")):
        print(f"\n{source.name}")
        subprocess.run([ROOT / "build/bench" / source.stem], check=True, cwd=ROOT)


def main() -> None:
    sections = {
        "core": lambda: compare("core workloads", workloads.CORE),
        "further": lambda: compare("further workloads", workloads.FURTHER),
        "hard": lambda: compare("hard workloads", workloads.HARD),
        "scaling": scaling,
        "pods": pods,
        "suite": test_suite,
        "tracing": tracing,
        "c": c_programs,
    }
    builders = workloads.CORE | workloads.FURTHER | workloads.HARD
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    known = ", ".join([*sections, *builders])
    parser.add_argument("names", nargs="*", help=f"sections or workloads (default: all): {known}")
    names = parser.parse_args().names or list(sections)
    if unknown := [name for name in names if name not in sections | builders]:
        parser.error(f"no section or workload named {unknown[0]}; there are {known}")
    for name in ("TPUSIM_TARGET", "TPUSIM_TRACE", "TPUSIM_TIMING_ONLY"):
        os.environ.pop(name, None)
    sys.stdout.reconfigure(line_buffering=True)
    print(f"JAX {jax.__version__}, {len(os.sched_getaffinity(0))} processors, target {TARGET}")
    if chosen := {name: builders[name] for name in names if name in builders}:
        compare("workloads", chosen)
    for name in names:
        if name in sections:
            sections[name]()


if __name__ == "__main__":
    main()
