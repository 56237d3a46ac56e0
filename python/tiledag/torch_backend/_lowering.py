"""An FX graph in, Values out. An operator with no rule, or whose rule refuses, becomes a Call."""

import functools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.fx import Node, map_arg
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.symbol import SymT, symbol_is_type

from .._core import Error
from .._functions._operator import OPERATORS
from ._options import Options
from ._rules import _elementwise, _factories, _norms, _reductions  # noqa: F401  They fill the table.
from ._rules._hand_written import why_products_are_left
from ._rules._table import RULES, Rule, aten
from ._running._runtime import empty
from ._sizes import Shape, size_of, symbols_of
from ._values import (
    DTYPES,
    Call,
    Computed,
    Given,
    HostScalar,
    Input,
    Map,
    Number,
    Refusal,
    Spec,
    Value,
    View,
    cast,
    reshape,
)

MOST_DIMS = 12
_RESHAPES = {aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default,
             aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.alias.default,
             aten.detach.default}  # fmt: skip
_VIEWS = _RESHAPES | {aten.expand.default, aten.permute.default, aten.t.default, aten.transpose.int}
_RESTRIDE = torch.ops.prims.copy_strided.default
_SIZE_QUERIES = {aten.sym_size.int, aten.sym_numel.default}


@dataclass
class Graph:
    inputs: list[Input] = field(default_factory=list)
    #: Values, and constants such as None.
    outputs: list[Any] = field(default_factory=list)
    #: All that the outputs and the Calls need, in order.
    values: list[Value] = field(default_factory=list)
    #: Where each symbol is read: an input, and its "size" or "stride" along a dimension, or None.
    symbols: dict[Any, tuple[Input, tuple[str, int] | None]] = field(default_factory=dict)
    #: What each symbol is in the call that is being compiled.
    examples: dict[Any, int] = field(default_factory=dict)
    #: The operators that PyTorch runs, and why.
    left: list[tuple[str, str]] = field(default_factory=list)


def name_of(node: Node) -> str:
    target = node.target
    if isinstance(target, torch._ops.OpOverload):
        return str(target.overloadpacket).removeprefix("aten.")
    return str(getattr(target, "__name__", target))


def lower(module: Any, options: Options, refused: Mapping[Node, str]) -> Graph:
    """`refused` has the nodes that are to be left whatever their rules say, and why."""
    return _Lowering(module, options, refused).graph


@functools.cache
def _why_device_is_left(device: Any) -> str | None:
    if device.type == "cpu":
        return None
    if device.type != "cuda":
        return f"tiledag has no kernels for the {device.type} device"
    try:
        with _disable_current_modes():
            OPERATORS["neg"](torch.zeros(1, device=device))
    except Error as error:
        return str(error)
    return None


def _spec_of(example: Any) -> Spec | None:
    if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
        return None
    if example.is_nested:
        return None
    shape, strides = (tuple(map(size_of, sizes)) for sizes in (example.shape, example.stride()))
    return Spec(shape, strides, example.dtype, example.device)


def inferred_strides(value: Value) -> Shape | None:
    """A View has none of its own. These are its node's, if it is that node's result."""
    spec = _spec_of(value.origin.meta.get("val"))
    return spec.strides if spec and spec.shape == value.shape else None


def _number_like(example: Any) -> int | float | None:
    if isinstance(example, torch.SymInt) or type(example) is int:
        return 1
    return 1.0 if isinstance(example, torch.SymFloat | float) else None


def _needed_by(roots: Iterable[Any], is_known: Any = lambda value: False) -> list[Value]:
    found: set[Value] = set()
    waiting = [root for root in roots if isinstance(root, Value)]
    while waiting:
        value = waiting.pop()
        if value not in found and not is_known(value):
            found.add(value)
            waiting += value.operands
    return sorted(found, key=operator.attrgetter("serial"))


class _Lowering:
    def __init__(self, module: Any, options: Options, refused: Mapping[Node, str]) -> None:
        self.graph = Graph()
        self._options = options
        self._refused = refused
        #: For each node, a Value, a tuple of them, or a constant.
        self._lowered: dict[Node, Any] = {}

        calls: list[Value] = []
        for node in module.graph.nodes:
            if node.op == "output":
                self.graph.outputs = list(self._substituted(node.args[0]))
                continue
            if node.op == "placeholder":
                lowered: Any = self._input(node)
            elif node.op == "get_attr":
                lowered = Call(getattr, self._attribute(module, node), spec=self._spec(node))
            else:
                lowered = self._operator(node)
            self._lowered[node] = lowered
            results = lowered if isinstance(lowered, tuple) else [lowered]
            for value in _needed_by(results, lambda value: value.origin is not None):
                value.origin = node
                # One that draws random numbers or checks something runs though it is not used.
                if isinstance(value, Call) and (value is lowered or value.target is not empty):
                    calls.append(value)
        self.graph.values = _needed_by([*self.graph.inputs, *calls, *self.graph.outputs])

    @staticmethod
    def _attribute(module: Any, node: Node) -> list[Any]:
        *path, name = node.target.split(".")
        return [functools.reduce(getattr, path, module), name]

    @staticmethod
    def _spec(node: Node) -> Spec | None:
        return _spec_of(node.meta.get("val"))

    def _substituted(self, arguments: Any) -> Any:
        return map_arg(arguments, self._lowered.__getitem__)

    def _input(self, node: Node) -> Input:
        example, spec = node.meta.get("val"), self._spec(node)
        value = Input(spec=spec)
        value.example = _number_like(example)
        self.graph.inputs.append(value)
        places: list[tuple[Any, tuple[str, int] | None]] = []
        if isinstance(example, torch.SymInt):
            places.append((size_of(example), None))
        elif spec:
            for query, sizes in (("size", spec.shape), ("stride", spec.strides)):
                places += [(size, (query, dim)) for dim, size in enumerate(sizes)]
        for size, place in places:
            if isinstance(size, sympy.Symbol) and symbol_is_type(size, SymT.SIZE):
                # A saved tensor may come back with other strides, but never with other sizes.
                known = self.graph.symbols.get(size)
                if known is None or (known[1] and known[1][0] == "stride"):
                    self.graph.symbols[size] = value, place
                symbolic = getattr(example, place[0])(place[1]) if place else example
                self.graph.examples[size] = symbolic.node.hint or 1
        return value

    def _is_known(self, sizes: Iterable[Any]) -> bool:
        return symbols_of(sizes) <= self.graph.symbols.keys()

    def _operator(self, node: Node) -> Any:
        args, kwargs = self._substituted((node.args, node.kwargs))
        example = node.meta.get("val")
        if node.target is operator.getitem and isinstance(args[0], tuple):
            return args[0][args[1]]
        if node.target in _SIZE_QUERIES and self._is_known([size_of(example)]):
            return Number(size_of(example))
        if node.target is _RESTRIDE and self._is_its_own(node, args[0]):
            args[0].strides = self._spec(node).strides  # type: ignore[union-attr]
            return args[0]
        try:
            if node.target in _VIEWS:
                return self._view(node, *args)
            if node.target not in RULES:
                raise Refusal(self._why_no_rule(node))
            return self._by_rule(node, RULES[node.target], args, kwargs)
        except Refusal as refusal:
            return self._call(node, args, kwargs, str(refusal))

    @staticmethod
    def _is_its_own(node: Node, source: Value) -> bool:
        """Whether nothing else sees the operand, which can then be made with the wanted strides."""
        return isinstance(source, Call | Map) and len(node.all_input_nodes[0].users) == 1

    @staticmethod
    def _why_no_rule(node: Node) -> str:
        is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if is_seeded and "attention" not in name_of(node):
            return "PyTorch draws its random numbers"
        return "tiledag has no such operator"

    def _call(self, node: Node, args: Sequence[Any], kwargs: Any, reason: str) -> Call:
        target, example = node.target, node.meta.get("val")
        if node.op == "call_method":
            target = functools.partial(_call_method, target)
        call = Call(target, args, dict(kwargs), self._spec(node))
        call.example = _number_like(example)
        is_aten = isinstance(target, torch._ops.OpOverload)
        is_opaque = isinstance(target, torch._ops.HigherOrderOperator) or node.op == "call_method"
        call.mutates = target._schema.is_mutable if is_aten else is_opaque
        if is_opaque or (is_aten and not target.is_view and "sym_" not in name_of(node)):
            self.graph.left.append((name_of(node), reason))
        return call

    def _checked_spec(self, example: Any) -> Spec:
        if isinstance(example, torch.SymBool):
            raise Refusal("one of its numbers is dynamic")
        spec = _spec_of(example)
        if spec is None or example.is_neg():
            raise Refusal("a tensor has no plain memory")
        if spec.dtype not in DTYPES:
            raise Refusal(f"a tensor is of {spec.dtype}")
        if len(spec.shape) > MOST_DIMS:
            raise Refusal(f"a tensor has more than {MOST_DIMS} dimensions")
        if not self._is_known(spec.shape + spec.strides):
            raise Refusal("a size depends on the data")
        return spec

    def _view(self, node: Node, source: Value, *more: Any) -> View:
        shape = self._checked_spec(node.meta.get("val")).shape
        if 0 in shape or node.kwargs or not source.is_tensor:
            raise Refusal("it is no plain view")
        if node.target in _RESHAPES:
            view = View("reshape", source, shape)
        elif node.target is aten.expand.default:
            view = View("expand", source, shape)
        else:
            order = list(range(source.rank))
            if node.target is aten.permute.default:
                order = [order[dim] for dim in more[0]]
            elif source.rank > 1:
                a, b = more or (0, 1)
                order[a], order[b] = order[b], order[a]
            view = View("permute", source, shape, order)
        view.written = node.target, more
        view.operands += [x for x in tree_leaves(more) if isinstance(x, Value)]
        return view

    def _by_rule(self, node: Node, rule: Rule, args: Sequence[Any], kwargs: Any) -> Any:
        if node in self._refused:
            raise Refusal(self._refused[node])
        example = node.meta.get("val")
        examples = example if isinstance(example, tuple | list) else [example]
        specs = [None if each is None else self._checked_spec(each) for each in examples]
        first = next(filter(None, specs), None)
        if first is None:
            raise Refusal("it has no result")
        self._check_operands(node, first)
        if rule.is_product:
            self._check_product(first)
        if rule.is_factory and not _is_read_by_rules_alone(node):
            raise Refusal("PyTorch or the caller needs it in memory")

        arguments = [
            HostScalar(x, first.device) if _is_tensor(x) and x.device != first.device else x
            for x in self._arguments(node, args, kwargs, rule, first)
        ]
        results = rule.function(*[first] * rule.takes_result, *arguments)
        if examples is not example:
            return _as_eager(results, first)
        return tuple(
            spec and _as_eager(result, spec) for result, spec in zip(results, specs, strict=True)
        )

    def _check_operands(self, node: Node, result: Spec) -> None:
        if reason := _why_device_is_left(result.device):
            raise Refusal(reason)
        specs = [result]
        for operand in node.all_input_nodes:
            example = operand.meta.get("val")
            if _number_like(example) is None:
                spec = self._checked_spec(example)
                if spec.device != result.device and not _is_host_scalar(node, spec):
                    raise Refusal("its tensors are on several devices")
                # In eval mode, batch norm's saved statistics are empty, and are not read.
                if node.target is not aten.native_batch_norm_backward.default:
                    specs.append(spec)
        if any(0 in spec.shape for spec in specs):
            raise Refusal("a tensor is empty")

    def _check_product(self, result: Spec) -> None:
        if self._options.products is False:
            raise Refusal("the option 'products' is off")
        if self._options.products is None and (
            reason := why_products_are_left(result.dtype, result.device)
        ):
            raise Refusal(reason)

    @staticmethod
    def _arguments(
        node: Node, args: Sequence[Any], kwargs: Any, rule: Rule, result: Spec
    ) -> list[Any]:
        rest = node.target._schema.arguments[len(args) :]
        arguments = [*args, *(kwargs.get(each.name, each.default_value) for each in rest)]
        tensors = [x for x in arguments if _is_tensor(x)]
        has_tensor = rule.is_factory or any(x.device == result.device for x in tensors)
        if not has_tensor or any(isinstance(x, complex) for x in arguments):
            raise Refusal("it has no tensor, or has a complex number")
        if any(isinstance(x, Given) and not x.is_tensor for x in arguments):
            # A kernel would refuse a number that a small integer cannot hold.
            are_wide = all(x.dtype.is_floating_point or x.dtype == torch.int64 for x in tensors)
            if not (rule.takes_symbols and are_wide):
                raise Refusal("one of its numbers is dynamic")
        for parameter, x in zip(node.target._schema.arguments, arguments, strict=True):
            if _is_converted(parameter) and _may_overflow(x, result.dtype):
                raise Refusal("eager may raise an error for a number that the dtype cannot hold")
        return arguments


def _is_tensor(argument: object) -> bool:
    return isinstance(argument, Value) and argument.is_tensor


def _is_read_by_rules_alone(node: Node) -> bool:
    return all(
        _is_read_by_rules_alone(user) if user.target in _VIEWS else user.target in RULES
        for user in node.users
    )


def _is_host_scalar(node: Node, operand: Spec) -> bool:
    is_elementwise = torch.Tag.pointwise in node.target.tags
    return is_elementwise and not operand.shape and operand.device.type == "cpu"


def _is_converted(parameter: Any) -> bool:
    """Whether eager converts the number with a check. One that stands for a tensor has none."""
    return str(parameter.type) in ("number", "Optional[number]") and parameter.name != "other"


def _may_overflow(number: Any, dtype: Any) -> bool:
    if isinstance(number, Value):
        return dtype is torch.float16
    if not isinstance(number, int | float) or dtype == torch.bool:
        return False
    if dtype.is_floating_point:
        return math.isfinite(number) and abs(number) > torch.finfo(dtype).max
    return not torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max


def _call_method(name: str, owner: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def _as_eager(result: Value | None, spec: Spec) -> Value:
    """Gives a rule's result the shape, the dtype and the memory of eager's."""
    if 0 in spec.shape:
        return Call(empty, [spec.shape, spec.strides, spec.dtype, spec.device], spec=spec)
    if result is None:
        raise Refusal("it has a result that tiledag does not compute")
    result = reshape(result, spec.shape)
    is_new = result.origin is None and result.dtype == spec.dtype
    if is_new and isinstance(result, Call):
        return result
    if not (is_new and isinstance(result, Map) and result.strides is None):
        result = cast(result, spec.dtype)
    assert isinstance(result, Computed)
    result.shape, result.strides = spec.shape, spec.strides
    return result
