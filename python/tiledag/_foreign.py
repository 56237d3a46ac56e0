"""Arrays of JAX, CuPy, Paddle and any other library that speaks DLPack's Python protocol."""

import sys
from typing import Any

from . import _core
from ._arrays import derives_from, is_dask
from ._core import Error, Tensor

_CUDA_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged
_LEGACY_DEFAULT_STREAM = 1


def _library_of(array: object) -> str:
    name = type(array).__module__.partition(".")[0]
    return "jax" if name == "jaxlib" else name


def _current_stream(array: object, device: int) -> tuple[int, object] | None:
    """The stream that an array's library works on now, and the object that owns that stream."""
    library = _library_of(array)
    if library == "cupy":
        stream = sys.modules["cupy"].cuda.get_current_stream(device)
        return stream.ptr or _LEGACY_DEFAULT_STREAM, stream
    if library == "paddle":
        stream = sys.modules["paddle"].device.current_stream(f"gpu:{device}")
        return stream.stream_base.cuda_stream or _LEGACY_DEFAULT_STREAM, stream
    return None


def _capsule_of(array: Any, stream: int | None) -> object:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(stream=stream)


def to_tensor(array: Any, who: str) -> Tensor:
    """A view. On a GPU it follows the library's current stream, or else the default stream."""
    library = _library_of(array)
    if is_dask(array):
        raise Error(f"{who}: needs an array in memory here; pass a block of the Dask array")
    if derives_from(type(array), "jax.core", "Tracer"):
        raise Error(f"{who}: cannot run inside jax.jit, grad or vmap; use jax.pure_callback")
    if library == "paddle" and not array.stop_gradient and sys.modules[library].is_grad_enabled():
        raise Error(f"{who}: Paddle's autograd does not see it; detach the tensor, and use td.vjp")
    try:
        if library == "paddle":
            array = array.detach()
        device_type, device = array.__dlpack_device__()
        stream, owner = None, None
        if device_type in _CUDA_DEVICE_TYPES:
            stream, owner = _current_stream(array, device) or (_LEGACY_DEFAULT_STREAM, None)
        return _core.tensor_of_capsule(
            _capsule_of(array, stream), stream or 0, owner, library == "jax"
        )
    except (AttributeError, BufferError, RuntimeError, Error) as error:
        raise Error(f"{who}: cannot take this {type(array).__name__}: {error}") from error


def has_own_stream(array: Any) -> bool:
    """Whether its library orders its own later work, and its frees, after our kernel."""
    device_type, device = array.__dlpack_device__()
    return device_type not in _CUDA_DEVICE_TYPES or _current_stream(array, device) is not None


def note_write(array: Any) -> None:
    if _library_of(array) == "paddle":
        array._bump_inplace_version()


def like(array: Any, result: Tensor) -> Any:
    """A result as an array of the same library. It stays a Tensor where that cannot be."""
    if hasattr(array, "__array_namespace__"):
        library = array.__array_namespace__()
    else:
        library = sys.modules.get(_library_of(array))
    return library.from_dlpack(result) if hasattr(library, "from_dlpack") else result
