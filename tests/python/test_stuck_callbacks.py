"""Python callbacks that outlast their launch, each in a process of its own."""

import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import tpusim


def test_a_callback_may_return_after_its_launch_timed_out(run_python):
    script = """
        import gc, threading, time, jax, numpy as np, pytest
        from jax.experimental import io_callback
        go, seen = threading.Event(), []

        def late(x):
            go.wait()
            seen.append(float(x))
            return np.float32(3)

        program = jax.jit(lambda x: io_callback(late, jax.typeof(x), x))
        with pytest.raises(jax.errors.JaxRuntimeError, match="has not returned"):
            program(np.float32(7)).block_until_ready()
        with pytest.raises(jax.errors.JaxRuntimeError, match="still running"):
            jax.effects_barrier()
        jax.effects_barrier()
        del program
        jax.clear_caches()
        gc.collect()
        go.set()
        while not seen:
            time.sleep(0.2)
        print(seen, jax.numpy.add(1, 2))
    """
    done = run_python(script, TPUSIM_HOST_TIMEOUT_S=1, MALLOC_PERTURB_=165)
    assert done.stdout == "[7.0] 3\n"


def test_an_endless_callback_is_named_and_ctrl_c_ends_the_process(monkeypatch):
    script = """\
        import signal, time, jax
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def endless(x):
            while True:
                time.sleep(0.001)

        jax.jit(lambda x: jax.debug.callback(endless, x))(1.0)
        jax.effects_barrier()
    """
    monkeypatch.setenv("PYTHONPATH", str(Path(tpusim.__file__).parents[1]))
    words = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            warning = next(line for line in process.stderr if "tpusim: warning" in line)
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=60)
        finally:
            process.kill()
    assert "<string>:8" in warning and "device 0" in warning and "TIMEOUT" in warning
    assert process.returncode == -signal.SIGINT
