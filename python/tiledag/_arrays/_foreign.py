"""Arrays of JAX, CuPy, Paddle and any other library that speaks DLPack's Python protocol."""

import sys
from traceback import walk_stack
from typing import Any

from .. import _core
from .._base._libraries import package_of
from .._base._programs import copy_of
from .._core import Error, Tensor
from ._kinds import is_dask, labelled_library

_CUDA_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged
_LEGACY_DEFAULT_STREAM = 1
_REMEDIES = {
    "pandas": "pass its .to_numpy()",
    "xarray": "pass its .data, or give the function to xarray.apply_ufunc",
}


def _library_of(array: object) -> str:
    name = package_of(type(array).__module__)
    return "jax" if name == "jaxlib" else name


def _current_stream(library: str, device: int) -> tuple[int, object] | None:
    """The stream that a library works on now, and the object that owns that stream."""
    if library == "cupy":
        stream = sys.modules["cupy"].cuda.get_current_stream(device)
        return stream.ptr or _LEGACY_DEFAULT_STREAM, stream
    if library == "paddle":
        stream = sys.modules["paddle"].device.current_stream(f"gpu:{device}")
        return stream.stream_base.cuda_stream or _LEGACY_DEFAULT_STREAM, stream
    return None


def owner_of_stream(stream: int, device: int) -> object:
    """What keeps a consumer's stream alive. PyTorch and JAX never destroy theirs."""
    current = _current_stream("cupy", device) if "cupy" in sys.modules else None
    return current[1] if current and current[0] == stream else None


def _capsule_of(array: Any, stream: int | None) -> object:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(stream=stream)


def _cupy_bytes(count: int, device: int) -> Any:
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(device):
        return cupy.empty(count, "uint8")


def _jax_bytes(count: int, device: int) -> Any:
    jax = sys.modules["jax"]
    place = next(d for d in jax.local_devices(backend="cuda") if d.local_hardware_id == device)
    # JAX compiles for each size, so there are only sixteen to an octave.
    grain = 1 << max(count.bit_length() - 5, 8)
    # A call on concrete arrays may be made while JAX is tracing.
    with jax.ensure_compile_time_eval(), jax.default_device(place):
        return jax.numpy.empty(-(-count // grain) * grain, "uint8")


_NEW_BYTES = {"cupy": _cupy_bytes, "jax": _jax_bytes}


def _allocating_from(library: str, tensor: Tensor, stream: int) -> Tensor:
    """A call that starts with the result takes all its memory from the library, which may have
    reserved most of the GPU's. That memory is held for as long as the result is."""
    held: list[Tensor] = []
    device = tensor.__dlpack_device__()[1]

    def allocate(count: int) -> Tensor:
        capsule = _capsule_of(_NEW_BYTES[library](count, device), stream)
        held.append(_core.tensor_of_capsule(capsule, stream, None, False))
        return held[-1]

    return _core.with_allocator(tensor, allocate)


def safe_to_lend(tensor: Tensor, stream: int) -> Tensor:
    """What __dlpack__ hands to its caller, of a tensor on that stream of a GPU.

    JAX reads on another stream than the one that it names, and lets go once the last read is
    enqueued. Only its own allocator knows when the memory is free, so it gets a copy in that.
    """
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    callers = (name for name in modules if not name.startswith(("tiledag.", "torch._dynamo")))
    if not next(callers, "").startswith("jax."):
        return tensor
    copy = copy_of(_allocating_from("jax", tensor, stream))
    _core.synchronize(copy)
    return copy


def to_lasting_tensor(array: Any, who: str) -> Tensor:
    """A view for any number of calls, which return before their work ends."""
    tensor, _ = _view_of(array, who)
    return tensor if has_own_stream(array) else _core.waited_for_on_release(tensor)


def to_tensor(array: Any, who: str) -> Tensor:
    """A view for one call. Unless the array has_own_stream, the caller waits for that call."""
    tensor, stream = _view_of(array, who)
    library = _library_of(array)
    return _allocating_from(library, tensor, stream) if stream and library in _NEW_BYTES else tensor


def _view_of(array: Any, who: str) -> tuple[Tensor, int | None]:
    """And its stream. On a GPU that is the library's current one, or else the default stream."""
    library = _library_of(array)
    if is_dask(array):
        raise Error(f"{who}: needs an array in memory here; pass a block of the Dask array")
    if maker := labelled_library(type(array)):
        raise Error(
            f"{who}: this {maker}.{type(array).__name__} would lose its labels, and its rules for "
            f"NaN; {_REMEDIES[maker]}"
        )
    if library == "paddle" and not array.stop_gradient and sys.modules[library].is_grad_enabled():
        raise Error(f"{who}: Paddle's autograd does not see it; detach the tensor, and use td.vjp")
    try:
        if library == "paddle":
            array = array.detach()
        device_type, device = array.__dlpack_device__()
        stream, owner = None, None
        if device_type in _CUDA_DEVICE_TYPES:
            stream, owner = _current_stream(library, device) or (_LEGACY_DEFAULT_STREAM, None)
        capsule = _capsule_of(array, stream)
        return _core.tensor_of_capsule(capsule, stream or 0, owner, library == "jax"), stream
    except (AttributeError, BufferError, RuntimeError, Error) as error:
        raise Error(f"{who}: cannot take this {type(array).__name__}: {error}") from error


def has_own_stream(array: Any) -> bool:
    """Whether its library orders its own later work, and its frees, after our kernel."""
    device_type, device = array.__dlpack_device__()
    return device_type not in _CUDA_DEVICE_TYPES or bool(
        _current_stream(_library_of(array), device)
    )


def gpu_of(array: Any) -> int | None:
    """The number of the GPU that an array of any library lies on."""
    if not hasattr(array, "__dlpack_device__") or getattr(array, "is_meta", False):
        return None
    device_type, device = array.__dlpack_device__()
    return int(device) if device_type in _CUDA_DEVICE_TYPES else None


def note_write(array: Any) -> None:
    if _library_of(array) == "paddle":
        array._bump_inplace_version()


def like(array: Any, result: Tensor, who: str) -> Any:
    """A result as an array of the same library. It stays a Tensor where that cannot be."""
    if hasattr(array, "__array_namespace__"):
        library = array.__array_namespace__()
    else:
        library = sys.modules.get(_library_of(array))
    if not hasattr(library, "from_dlpack"):
        return result
    made = library.from_dlpack(result)
    is_wide = _library_of(array) == "jax" and result.dtype.name.endswith("64")
    if is_wide and made.dtype.itemsize < 8:
        _refuse_narrowing(result, made, who)
    return made


def _refuse_narrowing(result: Tensor, made: Any, who: str) -> None:
    """JAX holds a result of 64 bits in 32. That is let pass only if no element changes."""
    numpy = sys.modules["numpy"]
    wide, narrow = result.numpy(), numpy.asarray(made)
    changed = wide[(wide != narrow) & (wide == wide)]
    if changed.size:
        raise Error(
            f"{who}: the result is {result.dtype}, and JAX would narrow it to {made.dtype}, which "
            f"cannot hold its element {changed[0]}; turn on jax_enable_x64, or narrow the operands "
            "or the result with td.cast"
        )
