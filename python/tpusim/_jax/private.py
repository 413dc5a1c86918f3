"""Everything that we take from JAX's private modules, so that a new JAX touches only this file."""

import contextlib
import dataclasses
import functools
import itertools
import os
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

NEWEST_TESTED = "0.12.2"


@contextlib.contextmanager
def _private_names() -> Iterator[None]:
    """Explains a failure of this file to find a name in JAX. Also works as a decorator."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        last_frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
        if last_frame.f_code.co_filename != __file__:
            raise
        raise ImportError(
            f"tpusim needs a private name that jax {jax.__version__} lacks ({error}). Upgrade "
            f"tpusim, or install the newest jax that it was tested with: jax=={NEWEST_TESTED}"
        ) from error


with _private_names():
    from jax._src import (
        ad_util,
        callback,
        compute_on,
        core,
        dispatch,
        effects,
        source_info_util,
        xla_bridge,
    )
    from jax._src.interpreters import ad, batching, mlir
    from jax._src.interpreters import partial_eval as pe
    from jax._src.lib import xla_client
    from jax._src.lib.mlir import ir
    from jax._src.lib.mlir.dialects import hlo, sdy
    from jax.extend.backend import get_compile_options

    source_info_util.register_exclusion(__file__.removesuffix("_jax/private.py"))


@_private_names()
def wrap_tpu_backend(make_client: Callable[[Callable[[], Any]], Any]) -> None:
    """Puts the TPU backend ahead of all others, and makes its failure an error: JAX would
    otherwise fall back to the CPU in silence."""
    original = xla_bridge._backend_factories["tpu"].factory
    xla_bridge.register_backend_factory(
        "tpu", functools.partial(make_client, original), priority=1000, fail_quietly=False
    )


@_private_names()
def keep_frames_of_installed_packages() -> None:
    """JAX leaves the standard library's folder out of source locations. Outside a virtual
    environment, that folder holds site-packages too, so an installed model would have no lines."""
    standard = {sysconfig.get_path("stdlib"), os.path.dirname(contextlib.__file__)}
    excluded = source_info_util._exclude_paths

    def search(name: str) -> str | None:
        for path in excluded:
            is_installed = path in standard and name.startswith(f"{path}/site-packages/")
            if name.startswith(path) and not is_installed:
                return path
        return None

    # Compiling a real pattern would take a fifth of a small program's first call.
    matcher: Any = types.SimpleNamespace(search=search)
    source_info_util._exclude_path_regex = functools.cache(lambda: matcher)
    source_info_util.is_user_filename.cache_clear()


@_private_names()
def forget_pending_effects() -> None:
    dispatch.runtime_tokens.clear()


@_private_names()
def before_effects_barrier(hook: Callable[[], None]) -> None:
    """Calls `hook` whenever jax.effects_barrier has something to wait for."""
    tokens_class: Any = type(dispatch.runtime_tokens)
    original = tokens_class.block_until_ready

    def block_until_ready(tokens: Any) -> None:
        if tokens.output_runtime_tokens:
            hook()
        original(tokens)

    tokens_class.block_until_ready = block_until_ready


@functools.cache
@_private_names()
def edit_profiles(edit: Callable[[bytes], bytes]) -> None:
    """Passes each XSpace through `edit` before jax.profiler saves it."""
    from jax._src.lib import _profiler

    session: Any = _profiler.ProfilerSession
    stop, export = session.stop, session.export
    session.stop_and_export = lambda self, folder: export(self, edit(stop(self)), folder)


@_private_names()
def threads_in_callbacks() -> list[int]:
    """The threads that jaxlib has called into Python on."""
    return [
        thread
        for thread, frame in sys._current_frames().items()
        if list(traceback.walk_stack(frame))[-1][0].f_code.co_filename == callback.__file__
    ]


@functools.cache
@_private_names()
def _topology_plugin(library: str) -> Any:
    # Under this name, loading the library adds no backend.
    plugin = xla_client.load_pjrt_plugin_dynamically("tpusim", library)
    xla_client.initialize_pjrt_plugin("tpusim")
    return plugin


@_private_names()
def compile_only_devices(library: str, target: str) -> list[Any]:
    topology: Any = xla_client.make_c_api_device_topology(_topology_plugin(library), target)
    return topology._make_compile_only_devices()


@_private_names()
def devices_of(lowered: Any) -> list[Any]:
    return list(lowered._lowering._device_list)


@_private_names()
def compile_options(devices: Sequence[Any], options: dict[str, Any]) -> Any:
    assignment = np.array([[device.id for device in devices]])
    settings = get_compile_options(1, len(devices), assignment, options)
    settings.executable_build_options.allow_spmd_sharding_propagation_to_output = [True]
    return settings


@_private_names()
def compile_for(lowered: Any, devices: Sequence[Any], settings: Any) -> Any:
    """Compiles for devices of a topology, whichever the program was lowered for."""
    return devices[0].client.compile(
        lowered.compiler_ir(),
        executable_devices=xla_client.DeviceList(tuple(devices)),
        compile_options=settings,
    )


@_private_names()
def module_text(lowered: Any, most_elements: int) -> bytes:
    """The module with its locations. A constant with more elements is spelled `__elided__`."""
    return lowered.compiler_ir().operation.get_asm(
        binary=True,
        enable_debug_info=True,
        assume_verified=True,
        large_elements_limit=most_elements,
    )


@_private_names()
def is_staging() -> bool:
    """Whether operations are being gathered into a program, rather than run one by one."""
    trace = core.trace_ctx.trace
    while trace is not None and not isinstance(trace, pe.DynamicJaxprTrace):
        trace = getattr(trace, "parent_trace", None)
    return trace is not None


@_private_names()
def named_scopes() -> list[str]:
    """The open jax.named_scope blocks of the function being traced."""
    stack = source_info_util.current_name_stack().stack
    return [entry.name for entry in stack if isinstance(entry, source_info_util.Scope)]


def on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """A mark on a call survives every transformation. The outer jit keeps it in eager use."""

    @functools.wraps(function)
    def marked(*arguments: Any) -> Any:
        with _private_names(), compute_on.extend_compute_type("device_host"):
            return jax.jit(function)(*arguments)

    return jax.jit(marked)


with _private_names():

    class _Effect(effects.Effect):
        """Unordered, because JAX blocks a dispatch until the previous ordered effect has ended,
        which deadlocks feeds. Our compiler keeps effects in program order."""

        def __str__(self) -> str:
            return "tpusim"

    _effect = _Effect()
    for _kinds in (
        effects.lowerable_effects,
        effects.control_flow_allowed_effects,
        effects.custom_derivatives_allowed_effects,
        effects.remat_allowed_effects,
        effects.partial_eval_kept_effects,
    ):
        _kinds.add_type(_Effect)


@dataclasses.dataclass(frozen=True)
class Op:
    """A host op by its custom call's name, or "infeed" or "outfeed"."""

    name: str
    configuration: str = ""
    results: tuple[jax.ShapeDtypeStruct, ...] = ()
    has_effect: bool = True
    soft_placement: bool = False

    @property
    def is_feed(self) -> bool:
        return self.name in ("infeed", "outfeed")


with _private_names():
    _primitive = core.Primitive("tpusim")
    _primitive.multiple_results = True


def _is_traced(value: Any) -> bool:
    return isinstance(value, core.Tracer)


@_private_names()
def bind(op: Op, operands: Sequence[Any]) -> list[jax.Array]:
    # With a tangent, an effect would move to the backward pass.
    operands = [ad_util.stop_gradient_p.bind(x) if _is_traced(x) else x for x in operands]
    results = _primitive.bind(*operands, op=op)
    # Under shard_map, each device has its own results.
    axes = jax.sharding.get_abstract_mesh().manual_axes
    return list(core.pvary(results, tuple(axes)))


@functools.cache
def _compiled(op: Op) -> Callable[..., Any]:
    def run(*operands: Any) -> Any:
        return _primitive.bind(*operands, op=op)

    return jax.jit(run) if op.is_feed else on_host(run)


def _run_now(*operands: Any, op: Op) -> Any:
    with jax.disable_jit(False):
        return _compiled(op)(*operands)


@_private_names()
def _result_types(*operands: Any, op: Op) -> tuple[list[Any], set[effects.Effect]]:
    types = [core.ShapedArray(result.shape, result.dtype) for result in op.results]
    return types, {_effect} if op.has_effect else set()


@_private_names()
def _lower(context: Any, *operands: Any, op: Op) -> Sequence[Any]:
    # Not a rule for one platform, because host code is lowered by the CPU's rules.
    if "tpu" not in context.module_context.platforms:
        raise NotImplementedError(f"{op.name} runs only on tpusim's devices: set TPUSIM_TARGET")
    types = [
        ir.RankedTensorType.get(result.shape, mlir.dtype_to_ir_type(np.dtype(result.dtype)))
        for result in op.results
    ]
    if op.name == "infeed":
        return hlo.InfeedOp([*types, hlo.TokenType.get()], hlo.create_token()).results[:-1]
    if op.name == "outfeed":
        hlo.OutfeedOp(operands, hlo.create_token())
        return []
    # In the module, the setting is part of the key of JAX's compilation cache.
    attributes = context.module_context.module.operation.attributes
    if op.soft_placement or "tpusim.soft_placement" not in attributes:
        attributes["tpusim.soft_placement"] = ir.BoolAttr.get(op.soft_placement)
    return hlo.CustomCallOp(
        types,
        operands,
        ir.StringAttr.get(op.name),
        has_side_effect=ir.BoolAttr.get(op.has_effect),
        backend_config=ir.StringAttr.get(op.configuration),
    ).results


@_private_names()
def _stage(trace: Any, *tracers: Any, op: Op) -> Any:
    """Stages an effect even if its operands are known, or grad would hoist it out of a scan."""
    if not op.has_effect:
        return trace.default_process_primitive(_primitive, tracers, {"op": op})
    operands = [trace.instantiate_const(tracer) for tracer in tracers]
    types, op_effects = _result_types(op=op)
    results = [pe.JaxprTracer(trace, pe.PartialVal.unknown(type), None) for type in types]
    recipe = pe.new_eqn_recipe(
        trace, operands, results, _primitive, {"op": op}, op_effects, source_info_util.current()
    )
    trace.effect_handles.append(pe.EffectHandle(operands, recipe))
    for result in results:
        result.recipe = recipe
    return results


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, op: Op) -> Any:
    """Runs the op once for each element of the batch."""
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)

    def element(index: int) -> list[Any]:
        return [
            x if axis is None else jax.lax.index_in_dim(x, index, axis, keepdims=False)
            for x, axis in zip(operands, axes, strict=True)
        ]

    rows = [_primitive.bind(*element(index), op=op) for index in range(size)]
    return [jnp.stack(column) for column in zip(*rows, strict=True)], [0] * len(op.results)


with _private_names():
    _primitive.def_impl(_run_now)
    _primitive.def_effectful_abstract_eval(_result_types)
    mlir.register_lowering(_primitive, _lower)
    pe.custom_partial_eval_rules[_primitive] = _stage
    batching.primitive_batchers[_primitive] = _batch


@_private_names()
def tile_assignment(sharding: Any, rank: int) -> tuple[list[int], list[Any], bool]:
    """XLA's tile counts, the device of each tile, and whether the last count is of copies."""
    tiling = sharding._to_xla_hlo_sharding(rank)
    # The tiling names positions in the sharding's own list of devices.
    devices = [sharding._device_assignment[i] for i in tiling.tile_assignment_devices()]
    return list(tiling.tile_assignment_dimensions()), devices, tiling.replicate_on_last_tile_dim()


@_private_names()
def serialize_sharding(kind: str, tiles: list[int], devices: list[int], has_copies: bool) -> bytes:
    """An OpSharding message, as XLA encodes it."""
    message = xla_client.OpSharding()
    message.type = getattr(xla_client.OpSharding.Type, kind)
    message.tile_assignment_dimensions = tiles
    message.tile_assignment_devices = devices
    message.replicate_on_last_tile_dim = has_copies
    return message.SerializeToString()


_group_ids = itertools.count()


def shard_like(source: Any, destination: Any) -> jax.Array:
    """Gives `destination`, and tells the compiler to shard it like `source`, of the same shape."""
    return _shard_like.bind(source, destination)


@_private_names()
def _lower_shard_like(context: Any, source: Any, destination: Any) -> list[Any]:
    group = next(_group_ids)
    if jax.config.jax_use_shardy_partitioner:  # type: ignore[attr-defined]
        sdy.sharding_group(source, group)
        sdy.sharding_group(destination, group)
        return [destination]
    for value in (source, destination):
        call = hlo.CustomCallOp(
            [value.type], [value], "Sharding", has_side_effect=ir.BoolAttr.get(True)
        )
        call.attributes["mhlo.sharding"] = ir.StringAttr.get(f"{{unknown shard_as {group}}}")
    return [call.result]


@_private_names()
def _batch_shard_like(operands: Sequence[Any], axes: Sequence[int | None]) -> Any:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    pairs = zip(operands, axes, strict=True)
    return shard_like(*(batching.bdim_at_front(x, axis, size) for x, axis in pairs)), 0


with _private_names():
    _shard_like = core.Primitive("tpusim_shard_like")
    _shard_like.def_impl(lambda source, destination: destination)
    _shard_like.def_abstract_eval(lambda source, destination: destination)
    ad.defjvp(_shard_like, None, lambda tangent, source, destination: tangent)
    batching.primitive_batchers[_shard_like] = _batch_shard_like
    mlir.register_lowering(_shard_like, _lower_shard_like, cacheable=False)
