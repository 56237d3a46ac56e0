from collections.abc import Callable, Iterable, Sequence
from typing import Any, final

from ._dtypes import DType

_Shape = tuple[int, ...]

version: str

class Error(ValueError):
    """A fault of the caller. Nothing has been written when it is raised."""

@final
class Tensor:
    """An array on the CPU or on a GPU. tiledag.asarray makes one."""

    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> _Shape: ...
    @property
    def strides(self) -> _Shape:
        """In elements, not in bytes."""
    @property
    def ndim(self) -> int: ...
    @property
    def device(self) -> str:
        """'cpu', or such as 'cuda:0'."""
    def to(self, device: object) -> Tensor:
        """The tensor itself if it is on that device, else a copy there."""
    def numpy(self) -> Any:
        """A NumPy array: a view on the CPU, and a copy from a GPU. bf16 and f8 need ml_dtypes."""
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def kind_of(value: object) -> int: ...
def describe(array: object) -> tuple[str, _Shape] | None: ...
def tensor_of_array(array: object, /) -> Tensor: ...
def tensor_of_capsule(
    capsule: object, stream: int, stream_owner: object, is_read_only: bool
) -> Tensor: ...
def empty_tensor(dtype: str, shape: _Shape, contents: bytes | None = None) -> Tensor: ...
def reinterpreted(tensor: Tensor, dtype: str, /) -> Tensor: ...
def bytes_of(tensor: Tensor, /) -> bytes: ...
def synchronize(tensor: Tensor, /) -> None: ...
def parse_dtype(name: str, /) -> str: ...

class Graph:
    name: str
    inputs: list[tuple[str, str]]
    vars: list[tuple[str, str]]
    outputs: list[tuple[str, str]]
    seed_count: int
    uses_fresh_seed: bool
    @staticmethod
    def load(path: bytes, /) -> Graph: ...
    @staticmethod
    def parse(text: str, /) -> Graph: ...
    def save(self, path: bytes, /) -> None: ...
    def text(self) -> str: ...
    def without_vars(self, numbers: Sequence[int], /) -> Graph: ...
    def gradient(self, outputs: Sequence[int], inputs: Sequence[int], /) -> Graph: ...

class Program:
    graph: Graph
    results: list[int]
    returns_tuple: bool
    writes: list[int]
    axes: _Shape
    keepdim: bool
    backward: dict[object, Program]
    def __init__(
        self,
        graph: Graph,
        results: Sequence[int],
        returns_tuple: bool,
        writes: Sequence[int] = (),
        axes: Iterable[int] = (),
        keepdim: bool = False,
    ) -> None: ...
    def run(
        self,
        arrays: Iterable[Any],
        numbers: Iterable[Any] = (),
        out: Any = None,
        tracked: bool = True,
    ) -> Any: ...
    def inspect(self, stage: int, arrays: Iterable[Any], target: str, /) -> str: ...
    def shaped_nodes(
        self, shapes: Iterable[_Shape], /
    ) -> tuple[list[tuple[str, list[int], int, _Shape]], list[int]]: ...

class Guards:
    def add(self, watch: int, owner: object, key: object = None) -> None: ...

class Value:
    dtype: str
    ndim: int
    is_number: bool

class Builder:
    def __init__(self, name: str, fast_math: bool, /) -> None: ...
    def input(self, name: str, dtype: str, rank: int, /) -> Value: ...
    def number(self, name: str, example: object, /) -> Value: ...
    def constant(self, number: object, /) -> Value: ...
    def finish(self, outputs: Sequence[Value], names: Sequence[str], /) -> Graph: ...

class Definition:
    name: str
    summary: str
    dtypes: str
    example: str
    parameters: list[tuple[str, int, bool, bool, bool, str]]
    results: list[tuple[str, bool]]
    def call(self, given: tuple[Any, ...], keywords: tuple[str, ...], /) -> Any: ...
    def resolve(
        self, given: tuple[Any, ...], keywords: tuple[str, ...], /
    ) -> tuple[Program, tuple[Any, ...], tuple[Any, ...]]: ...
    def trace(
        self, given: tuple[Any, ...], keywords: tuple[str, ...], to_value: Callable[[Any], Value], /
    ) -> tuple[list[Value], list[Any]]: ...

class Dispatcher:
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

def definitions() -> list[Definition]: ...
def stand_for(dispatcher: Dispatcher, definition: Definition, /) -> None: ...
def remember(
    dispatcher: Dispatcher,
    given: tuple[Any, ...],
    keywords: tuple[str, ...],
    program: Program,
    pinned: Sequence[int],
    guards: Guards,
    /,
) -> None: ...
def fresh_seed() -> int: ...
def compile_count() -> int: ...
def launch_count() -> int: ...
def borrow_torch_threads(count: int, /) -> int: ...
def thread_count() -> int: ...
def set_thread_count(threads: int, /) -> None: ...
def report(program: Program, arrays: Sequence[Any], target: str, /) -> str: ...
def export(
    program: Program, graph: Graph, arrays: Sequence[Any], folder: bytes, name: str, target: str, /
) -> list[bytes]: ...
def to_svg(graph: Graph, /) -> str: ...
def write_file(path: bytes, text: str, /) -> None: ...
def check(
    described: tuple[Any, ...], arrays: Sequence[Any], seed: int, samples: int, /
) -> tuple[Any, ...]: ...
def diff(
    first: tuple[Any, ...],
    second: tuple[Any, ...],
    arrays: Sequence[Any],
    seed: int,
    samples: int,
    /,
) -> tuple[Any, ...]: ...
