"""The C API, through ctypes."""

import atexit
import ctypes
import functools
import importlib.util
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import TYPE_CHECKING, Any, NamedTuple

from tpusim import _files

if TYPE_CHECKING:
    import numpy as np

CANCELLED, INVALID_ARGUMENT, DEADLINE_EXCEEDED, OUT_OF_RANGE = 1, 3, 4, 11
CODE_NAMES = """
    OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS
    PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED
    INTERNAL UNAVAILABLE DATA_LOSS
""".split()
MAX_RANK = 16
_SIGNAL_CHECK_SECONDS = 0.2

# How long daemon threads may go on feeding launches once the process has begun to exit.
_EXIT_FEEDING_SECONDS = 2.0
_feeding_ends_at = math.inf

# In the order of TpusimType.
_TYPE_NAMES = """
    bool int2 int4 int8 int16 int32 int64 uint2 uint4 uint8 uint16 uint32 uint64
    float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e3m4 float8_e4m3 float8_e4m3fn float8_e4m3fnuz
    float8_e4m3b11fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
    bfloat16 float16 float32 float64 complex64 complex128
""".split()


class Error(RuntimeError):
    """A failure that the simulator reported. `code` is its gRPC status code."""

    def __init__(self, message: str, code: int = 0):
        super().__init__(message)
        self.code = code


class _InvalidArgument(Error, ValueError):
    pass


class Shape(ctypes.Structure):
    _fields_ = [("type", c_int), ("rank", c_int), ("dims", c_int64 * MAX_RANK)]


class Tensor(ctypes.Structure):
    _fields_ = [("shape", Shape), ("data", c_void_p)]


class HostCall(ctypes.Structure):
    _fields_ = [
        ("device", c_int),
        ("launch_index", c_int),
        ("name", c_char_p),
        ("configuration", c_char_p),
        ("channel", c_int64),
        ("input_count", c_int),
        ("inputs", POINTER(Tensor)),
        ("output_count", c_int),
        ("outputs", POINTER(Tensor)),
    ]


# These structs start with their size, so each may leave out its last fields.
class ClientOptions(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("use_environment", ctypes.c_bool), ("target", c_char_p)]


class CompileOptions(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("path", c_char_p),
        ("entry", c_char_p),
        ("replicas", c_int),
        ("partitions", c_int),
        ("devices", POINTER(c_int)),
    ]


class BufferOptions(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("device", c_int),
        ("memory", c_int),
        ("byte_strides", c_void_p),
        ("preloaded", ctypes.c_bool),
    ]


class LaunchOptions(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("devices", POINTER(c_int))]


class MemoryStats(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("bytes_in_use", c_int64), ("peak_bytes_in_use", c_int64)]


class PrefetchOptions(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("devices", POINTER(c_int)),
        ("device_count", c_int),
        ("host_capacity", c_int),
        ("device_capacity", c_int),
    ]


HostFunction = ctypes.CFUNCTYPE(c_void_p, c_void_p, POINTER(HostCall))
PrintFunction = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)

# A result type, then the arguments' types. An error is a pointer, like every handle.
_P = c_void_p
_SIGNATURES: dict[str, list[Any]] = {
    "free": [None, _P],
    "error_code": [c_int, _P],
    "error_message": [c_char_p, _P],
    "error_free": [None, _P],
    "error_create": [_P, c_int, c_char_p],
    "client_create": [_P, _P, _P],
    "client_device_count": [c_int, _P],
    "device_memory_stats": [_P, _P, c_int, _P],
    "register_host_function": [_P, _P, c_char_p, HostFunction, _P],
    "compile": [_P, _P, c_char_p, c_size_t, _P, _P],
    "executable_result_count": [c_int, _P],
    "executable_result_shape": [_P, _P, c_int],
    "executable_release": [None, _P],
    "launch": [_P, _P, _P, _P, _P, _P],
    "event_wait": [_P, _P],
    "event_release": [None, _P],
    "buffer_from_host": [_P, _P, _P, _P, _P],
    "buffer_to_host": [_P, _P, _P, c_size_t, _P],
    "client_time_us": [c_double, _P],
    "client_select_device": [c_int, _P],
    "client_set_wait_limit": [_P, _P, c_double],
    "buffer_release": [None, _P],
    "summary_writer_create": [_P, c_char_p, _P],
    "summary_writer_bind": [_P, _P, _P],
    "summary_writer_flush": [_P, _P],
    "summary_writer_release": [None, _P],
    "infeed_push": [_P, _P, c_int, _P, c_int, c_double],
    "infeed_close": [_P, _P, c_int],
    "infeed_reopen": [_P, _P, c_int],
    "outfeed_pop": [_P, _P, c_int, _P, c_int, c_double],
    "prefetcher_create": [_P, _P, _P, _P],
    "prefetcher_reserve": [_P, _P],
    "prefetcher_put": [_P, _P, _P, _P, c_double],
    "prefetcher_finish": [None, _P],
    "prefetcher_get": [_P, _P, _P, _P],
    "prefetcher_feed": [_P, _P],
    "prefetcher_close": [None, _P],
    "prefetcher_release": [None, _P],
    "measure_begin": [_P, _P, _P],
    "measure_end": [_P, _P, _P],
    "trace_begin": [_P, _P, ctypes.c_bool],
    "trace_end": [_P, _P, _P, _P],
    "budget_check": [_P, c_char_p, c_size_t, c_char_p, c_char_p],
    "budget_update": [_P, c_char_p, c_size_t, c_char_p],
    "jax_client": [_P],
    "jax_offer": [_P, _P],
    "jax_set_print": [None, PrintFunction],
    "jax_watch_interrupts": [_P, _P],
    "jax_count_estimates": [None, ctypes.c_bool],
    "jax_open_topology": [_P, c_char_p, _P],
    "jax_estimate": [_P, _P, c_char_p, c_size_t, c_char_p, c_size_t, _P],
    "jax_await_callbacks": [_P],
    "jax_keep_thread_states": [None, _P, _P],
    "jax_record_step": [None, c_double, c_int64],
    "jax_align_profile": [_P, c_char_p, c_size_t, _P, _P],
    "jax_finish": [_P],
    "python_retire_device": [None, c_int, c_char_p],
    "python_latest_us": [c_double],
    "python_adopt_client": [None, _P],
    "python_peek_buffer": [c_int, _P, _P],
    "python_device_place": [None, _P, c_int, _P],
    "python_warn": [_P, _P, c_char_p, c_char_p, c_char_p],
    "python_write_sweep": [_P, c_char_p, c_char_p, c_char_p, _P],
}


@functools.cache
def _load() -> ctypes.CDLL:
    return ctypes.CDLL(str(_files.library()))


@functools.cache
def _function(name: str) -> Any:
    function = getattr(_load(), f"tpusim_{name}")
    function.restype, *function.argtypes = _SIGNATURES[name]
    return function


def ask(name: str, *arguments: Any) -> Any:
    """Calls a function that cannot fail."""
    return _function(name)(*arguments)


def call(name: str, *arguments: Any) -> None:
    """Calls a function that returns an error, and raises that."""
    error = ask(name, *arguments)
    if error:
        code, message = ask("error_code", error), ask("error_message", error)
        ask("error_free", error)
        kind = _InvalidArgument if code == INVALID_ARGUMENT else Error
        raise kind(message.decode(errors="replace"), code)


def begin_exit() -> None:
    global _feeding_ends_at
    _feeding_ends_at = time.monotonic() + _EXIT_FEEDING_SECONDS


def feeding_has_ended() -> bool:
    """Whether daemon threads must stop feeding, as they could keep a launch running for ever."""
    return time.monotonic() > _feeding_ends_at


def _call_until_exit(name: str, *arguments: Any) -> None:
    """SystemExit ends a thread without a traceback."""
    if feeding_has_ended():
        raise SystemExit
    try:
        call(name, *arguments)
    except Error as error:
        if error.code == CANCELLED and _feeding_ends_at < math.inf:
            raise SystemExit from None
        raise


def wait_for(name: str, *arguments: Any) -> None:
    """Like `call`, for a feed that may block: signal handlers still run."""
    if threading.current_thread() is not threading.main_thread():
        return _call_until_exit(name, *arguments)
    handle = client()
    while True:
        try:
            call("client_set_wait_limit", handle, _SIGNAL_CHECK_SECONDS)
            return call(name, *arguments)
        except Error as error:
            if error.code != DEADLINE_EXCEEDED:
                raise
        finally:
            call("client_set_wait_limit", handle, 0)


@ctypes.CFUNCTYPE(ctypes.c_bool)
def _has_own_interrupt_handler() -> bool:
    handler = signal.getsignal(signal.SIGINT)
    # asyncio.run() installs a handler that also ends in KeyboardInterrupt.
    module = getattr(getattr(handler, "func", None), "__module__", None)
    is_standard = handler is signal.default_int_handler or module == "asyncio.runners"
    return callable(handler) and not is_standard


@functools.cache
def watch_interrupts() -> None:
    """Lets Ctrl-C cancel work that is stuck. A program with its own handler keeps its work."""
    call("jax_watch_interrupts", _has_own_interrupt_handler)
    owner = os.getpid()

    @atexit.register
    def stop_watching() -> None:
        if os.getpid() == owner:
            call("jax_watch_interrupts", None)


class FrontEnd(NamedTuple):
    """A framework other than JAX, which calls the library from threads of its own."""

    start: Callable[[], object]  # Makes the client, unless it has been made.
    time_us: Callable[[], float]
    settle: Callable[[], object] = lambda: None  # Waits until its queued calls have been made.


front_end: FrontEnd | None = None


def client() -> int:
    """The process's client. If no framework has made one yet, one is asked to."""
    if front_end:
        front_end.start()
        front_end.settle()
    if not ask("jax_client") and importlib.util.find_spec("jax"):
        importlib.import_module("tpusim._jax.backend").start()
    handle = ask("jax_client")
    if not handle:
        raise RuntimeError(
            "JAX is not running on tpusim: set TPUSIM_TARGET (to v5e-8, say) before its first use, "
            "and leave JAX_PLATFORMS unset"
        )
    return handle


def settle() -> None:
    if front_end:
        front_end.settle()


def time_us() -> float:
    """The calling thread's simulated clock, which is 0 until there is a client."""
    if front_end:
        return front_end.time_us()
    handle = ask("jax_client")
    return ask("client_time_us", handle) if handle else 0.0


def measures_host_time() -> bool:
    return os.environ.get("TPUSIM_HOST_TIME", "").lower() in ("", "measured")


def tensors(arrays: Sequence["np.ndarray"]) -> ctypes.Array[Tensor]:
    """Views of dense arrays, which must outlive them."""
    result = (Tensor * len(arrays))()
    for tensor, array in zip(result, arrays, strict=True):
        if array.ndim > MAX_RANK:
            raise ValueError(f"an array has {array.ndim} dimensions, and the limit is {MAX_RANK}")
        tensor.shape.type, tensor.shape.rank = _type_number(array.dtype), array.ndim
        tensor.shape.dims[: array.ndim] = array.shape
        tensor.data = array.ctypes.data
    return result


@functools.cache
def _type_number(dtype: "np.dtype") -> int:
    if dtype.name not in _TYPE_NAMES:
        raise TypeError(f"a TPU has no type {dtype}")
    return _TYPE_NAMES.index(dtype.name)


def ints(values: Sequence[int]) -> ctypes.Array[c_int]:
    return (c_int * len(values))(*values)
