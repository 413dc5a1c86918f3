"""Estimates from shapes alone, for any target."""

import ctypes
import functools
import json
import os
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding

from tpusim import _files, _library
from tpusim._jax import private

# jaxlib's export rewrites complex arithmetic and the ops of other dialects, and it stores large
# constants better than text does. It changes nothing else, but takes longer than our compiler.
_NEEDS_EXPORT = re.compile(rb'complex<|__elided__|= "?(?:chlo\.(?!square )|mhlo\.|shape\.)')
_MOST_ELEMENTS_AS_TEXT = 1 << 16


def _target_name(target: str | None) -> str:
    return target or os.environ.get("TPUSIM_TARGET") or "v5e-8"


def devices(target: str | None = None) -> list[jax.Device]:
    """The devices of any target, for meshes to compile and estimate on. They run nothing."""
    return list(_devices(_target_name(target)))


@functools.cache
def _devices(target: str) -> list[jax.Device]:
    try:
        return private.compile_only_devices(str(_files.library()), target)
    except jax.errors.JaxRuntimeError as error:
        raise ValueError(str(error).removeprefix("INVALID_ARGUMENT: ")) from None


@functools.cache
def _topology(target: str) -> ctypes.c_void_p:
    topology = ctypes.c_void_p()
    _library.call("jax_open_topology", target.encode(), ctypes.byref(topology))
    return topology


def _summary_of_text(text: bytes, target: str, settings: bytes) -> bytes:
    summary = ctypes.c_void_p()
    request = _topology(target), text, len(text), settings, len(settings)
    try:
        _library.call("jax_estimate", *request, ctypes.byref(summary))
        return ctypes.string_at(summary)
    except _library.Error as error:
        raise jax.errors.JaxRuntimeError(f"{_library.CODE_NAMES[error.code]}: {error}") from None
    finally:
        _library.ask("free", summary)


def _summarize(lowered: Any, target: str, placed: list[Any], options: dict[str, Any]) -> Any:
    settings = private.compile_options(placed, options)
    text = private.module_text(lowered, _MOST_ELEMENTS_AS_TEXT)
    _library.watch_interrupts()
    try:
        if not _NEEDS_EXPORT.search(text):
            return json.loads(_summary_of_text(text, target, settings.SerializeAsString()))
        return json.loads(private.compile_for(lowered, placed, settings).cost_analysis()["summary"])
    except jax.errors.JaxRuntimeError:
        ctypes.pythonapi.PyErr_CheckSignals()  # If Ctrl-C was the cause, raises that here.
        raise


def _mesh_on(mesh: Mesh | AbstractMesh, available: list[jax.Device]) -> Mesh:
    _check_count(mesh.size, available)
    return jax.make_mesh(
        mesh.axis_sizes, mesh.axis_names, mesh.axis_types, devices=available[: mesh.size]
    )


def _check_count(count: int, available: list[jax.Device]) -> None:
    if count > len(available):
        raise ValueError(f"the program uses {count} devices, and the target has {len(available)}")


def _mesh_of(leaf: Any) -> Any:
    sharding = getattr(leaf, "sharding", None)
    return sharding.mesh if isinstance(sharding, NamedSharding) and sharding.mesh.size else None


def _shape_of(leaf: Any, on_target: Callable[[AbstractMesh], Mesh]) -> Any:
    """Keeps a sharding over several devices, and gives an abstract mesh the target's devices."""
    if not hasattr(leaf, "shape"):
        return leaf
    mesh = _mesh_of(leaf)
    sharding = leaf.sharding if mesh else None
    if isinstance(mesh, AbstractMesh):
        sharding = leaf.sharding.update(mesh=on_target(mesh))
    dtype = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
    weak_type = getattr(leaf, "weak_type", False)
    return jax.ShapeDtypeStruct(leaf.shape, dtype, sharding=sharding, weak_type=weak_type)


def _counterparts(used: list[jax.Device], mesh: Any, available: list[jax.Device]) -> list[Any]:
    """The target's devices for a program that was lowered for `used`."""
    _check_count(len(used), available)
    if used[0].device_kind == available[0].device_kind and all(
        device.id < len(available) and device.coords == available[device.id].coords
        for device in used
    ):
        return [available[device.id] for device in used]
    if mesh and mesh.size == len(used):
        return list(_mesh_on(mesh, available).devices.flat)
    return available[: len(used)]


def _is_known_integer(leaf: Any) -> bool:
    is_array = isinstance(leaf, np.ndarray | np.generic | jax.Array)
    return (
        is_array
        and not isinstance(leaf, jax.core.Tracer)
        and (jnp.issubdtype(leaf.dtype, np.integer) or leaf.dtype == bool)
    )


def _bind_integers(fn: Callable[..., Any], given: Any, arguments: Any, lowered: Any) -> list[Any]:
    """`fn` with the given integer arrays as constants, followed by its remaining arguments."""
    leaves = jax.tree.leaves(given)
    structure: Any = jax.tree.structure(given)
    shapes = jax.tree.leaves(arguments)
    free = [i for i, x in enumerate(leaves) if hasattr(x, "shape") and not _is_known_integer(x)]
    donated = [(x.shape, x.dtype) for x in jax.tree.leaves(lowered.args_info) if x.donated]
    donations = []
    for position, index in enumerate(free):
        if (kind := (shapes[index].shape, shapes[index].dtype)) in donated:
            donated.remove(kind)
            donations.append(position)

    def bound(*traced: Any) -> Any:
        # The barrier keeps the compiler from specialising the program for the values.
        merged = [
            jax.lax.optimization_barrier(np.asarray(x)) if _is_known_integer(x) else x
            for x in leaves
        ]
        for index, value in zip(free, traced, strict=True):
            merged[index] = value
        return fn(*jax.tree.unflatten(structure, merged))

    bound.__name__ = getattr(fn, "__name__", "bound")
    return [jax.jit(bound, donate_argnums=donations), *(shapes[index] for index in free)]


def estimate(
    fn: Callable[..., Any],
    *shapes: Any,
    target: str | None = None,
    trace: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """The summary of one call of `fn` on `target`, without computing values or allocating arrays.

    `shapes` are trees of arrays or jax.ShapeDtypeStruct. A sharding's mesh may be abstract, or lie
    on other devices: its like is made on the target. `fn` may be jitted, to donate arguments say.
    `trace` is a file to write the call's trace to.
    """
    available = devices(target)
    options = {"tpusim_summary": True} | ({"tpusim_trace": os.fspath(trace)} if trace else {})
    on_target = functools.cache(lambda mesh: _mesh_on(mesh, available))
    arguments = jax.tree.map(lambda leaf: _shape_of(leaf, on_target), shapes)
    mesh = next(filter(None, map(_mesh_of, jax.tree.leaves(arguments))), None)

    def lower(function: Any, *arguments: Any) -> Any:
        with jax.set_mesh(mesh) if mesh else jax.default_device(available[0]):
            return function.trace(*arguments).lower(lowering_platforms=("tpu",))

    def summarize(lowered: Any) -> dict[str, Any]:
        placed = _counterparts(private.devices_of(lowered), mesh, available)
        return _summarize(lowered, _target_name(target), placed, options)

    lowered = lower(fn if hasattr(fn, "trace") else jax.jit(fn), *arguments)
    has_values = any(map(_is_known_integer, jax.tree.leaves(shapes)))
    try:
        summary = summarize(lowered)
        if not has_values or all(w["kind"] != "assumed" for w in summary["warnings"]):
            return summary
    except jax.errors.JaxRuntimeError as error:
        if not has_values or "never computed" not in str(error):
            raise
    # Control flow needs values, and some were given.
    return summarize(lower(*_bind_integers(fn, shapes, arguments, lowered)))
