"""Rules for elementwise operators and their gradients."""

from typing import Any

import torch

from ... import _operators as td
from ..._functions._operator import OPERATORS
from .._running._runtime import draw_mask, draw_mask_on_gpu, empty
from .._sizes import dense_strides
from .._values import (
    Call,
    Computed,
    Formula,
    Map,
    Refusal,
    Spec,
    Value,
    base_of,
    cast,
    converted,
    in_dtype,
    reshape,
    wide,
    widened,
)
from ._library import gradient_of
from ._table import aten, lowers


def _is_tensor(argument: object) -> bool:
    return isinstance(argument, Value) and argument.is_tensor


def _promoted(result: Spec, formula: Formula, *arguments: Any) -> Map:
    """In the result's dtype. But a tensor of rank 0, such as a loss scale, is never narrowed."""
    has_scalar = any(_is_tensor(x) and x.rank == 0 and x.dtype != result.dtype for x in arguments)
    dtype = widened(result.dtype) if has_scalar else result.dtype
    return in_dtype(dtype, formula, *arguments, result=result.dtype)


def _promotes(names: str, formula: Formula | None = None) -> None:
    """With no formula, each is the library's operator of its name."""
    for name in names.split():
        chosen = formula or OPERATORS[name.partition(".")[0]]

        @lowers(name, takes_result=True, takes_symbols=True)
        def rule(result: Spec, *arguments: Any, formula: Formula = chosen) -> Value:
            return _promoted(result, formula, *arguments)


def _in_floats(name: str, formula: Formula) -> None:
    lowers(name)(lambda *arguments: wide(formula, *arguments))


_promotes("""
    abs neg sign reciprocal sqrt rsqrt floor ceil trunc round exp exp2 expm1 log log2 log10 log1p
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv atan2 hypot
    logaddexp logit xlogy.Tensor copysign.Tensor copysign.Scalar mul.Tensor mul.Scalar div.Tensor
    div.Scalar maximum minimum clamp clamp.Tensor lerp.Scalar lerp.Tensor nan_to_num
    bitwise_not bitwise_and.Tensor bitwise_and.Scalar
    bitwise_or.Tensor bitwise_or.Scalar bitwise_xor.Tensor bitwise_xor.Scalar
    bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor
    bitwise_right_shift.Tensor_Scalar relu threshold hardtanh leaky_relu celu sigmoid softplus
    hardsigmoid hardswish hardshrink softshrink gelu silu mish
""")
_promotes("add.Tensor add.Scalar", lambda a, b, alpha: td.add(a, b, alpha=alpha))
_promotes("sub.Tensor sub.Scalar", lambda a, b, alpha: td.sub(a, b, alpha=alpha))
_promotes("rsub.Tensor rsub.Scalar", lambda a, b, alpha: td.sub(b, a, alpha=alpha))
_promotes("addcmul", lambda x, a, b, value: td.addcmul(x, a, b, value=value))
_promotes("addcdiv", lambda x, a, b, value: td.addcdiv(x, a, b, value=value))
_promotes("clamp_min clamp_min.Tensor", lambda x, low: td.clamp(x, low))
_promotes("clamp_max clamp_max.Tensor", lambda x, high: td.clamp(x, None, high))
_promotes("sgn", td.sign)
_promotes("frac", lambda x: x - td.trunc(x))
_promotes("_prelu_kernel", lambda x, slope: td.where(x > 0, x, x * slope))
_promotes("elu", lambda x, a, scale, rate: td.where(x > 0, x, td.expm1(x * rate) * a) * scale)

# Eager has these forms too, with their own values at -0 and -inf.
_POWERS: dict[float, Formula] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: td.sqrt,
    -0.5: td.rsqrt,
    -1: td.reciprocal,
    -2: lambda x: 1 / (x * x),
}


@lowers("pow.Tensor_Scalar", takes_result=True, takes_symbols=True)
def _power(result: Spec, x: Value, exponent: Any) -> Value:
    if result.dtype.is_floating_point and exponent in _POWERS:
        return _promoted(result, _POWERS[exponent], x)
    if not result.dtype.is_floating_point and (isinstance(exponent, Value) or exponent < 0):
        raise Refusal("eager raises an error for a negative power of integers")
    return _promoted(result, td.pow, x, exponent)


@lowers("pow.Tensor_Tensor pow.Scalar", takes_result=True, takes_symbols=True)
def _power_by_tensor(result: Spec, x: Any, exponent: Value) -> Value:
    if not result.dtype.is_floating_point and exponent.rank == 0:
        raise Refusal("eager lets a tensor of rank 0 be a negative power of integers")
    return _promoted(result, td.pow, x, exponent)


def _divides(names: str, formula: Formula) -> None:
    @lowers(names, takes_result=True, takes_symbols=True)
    def rule(result: Spec, a: Any, b: Any, *more: Any) -> Value:
        if not result.dtype.is_floating_point and (isinstance(b, Value) or b == 0):
            raise Refusal("eager raises an error for an integer divisor of 0")
        if widened(result.dtype) != result.dtype:
            raise Refusal("in 16 bits, eager's whole quotient depends on where it rounds")
        return _promoted(result, formula, a, b, *more)


_divides("remainder.Tensor remainder.Scalar", td.remainder)
_divides("fmod.Tensor fmod.Scalar", td.fmod)
_divides("floor_divide", td.floor_divide)
_divides("div.Tensor_mode div.Scalar_mode", lambda a, b, mode: td.div(a, b, rounding_mode=mode))


def _category(dtype: Any) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


def _compared_dtype(a: Value, b: Any) -> Any:
    if not _is_tensor(b):
        is_float = isinstance(getattr(b, "example", b), float)
        return torch.get_default_dtype() if is_float and _category(a.dtype) < 2 else a.dtype
    if (a.rank == 0) != (b.rank == 0):
        scalar, other = (a, b) if a.rank == 0 else (b, a)
        if _category(scalar.dtype) <= _category(other.dtype):
            return other.dtype
    return torch.promote_types(a.dtype, b.dtype)


def _compares(name: str) -> None:
    @lowers(f"{name}.Tensor {name}.Scalar", takes_symbols=True)
    def rule(a: Value, b: Any) -> Value:
        dtype = _compared_dtype(a, b)
        if type(b) is int and _category(dtype) == 1:
            limits = torch.iinfo(dtype)
            if not limits.min <= b <= limits.max:
                raise Refusal("eager wraps a number that the dtype cannot hold")
        return in_dtype(dtype, OPERATORS[name], a, b, result=torch.bool)


def _tests(name: str) -> None:
    lowers(name)(lambda *arguments: Map(OPERATORS[name], arguments, torch.bool))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _compares(_name)
for _name in ("isnan", "isinf", "logical_and", "logical_or", "logical_xor", "logical_not"):
    _tests(_name)


@lowers("where.self", takes_result=True)
def _where(result: Spec, mask: Value, a: Any, b: Any) -> Value:
    def formula(mask: Any, a: Any, b: Any) -> Any:
        return td.where(mask, converted(a, result.dtype), converted(b, result.dtype))

    return Map(formula, [mask, a, b], result.dtype)


@lowers("masked_fill.Scalar masked_fill.Tensor", takes_result=True)
def _masked_fill(result: Spec, x: Value, mask: Value, fill: Any) -> Value:
    if _is_tensor(fill):
        if torch.promote_types(fill.dtype, x.dtype) != x.dtype:
            raise Refusal("eager raises an error for a value that the dtype cannot hold")
        return _where(result, mask, fill, x)
    return Map(td.masked_fill, [x, mask, fill], x.dtype)


@lowers("clone _to_copy", takes_result=True)
def _copy(result: Spec, x: Value, *options: Any) -> Value:
    if len(options) > 1 and options[3]:
        raise Refusal("it pins memory")
    return cast(x, result.dtype)


@lowers("native_dropout", takes_result=True)
def _dropout(result: Spec, x: Value, p: float, is_training: bool | None) -> tuple[Value, Value]:
    """PyTorch draws the mask, so that a seed gives what it gives in eager."""
    is_on_cpu = x.device.type == "cpu"
    # On a GPU, drawing the mask costs as much as all of dropout, so it must spare storing x.
    if is_training is False or not 0 < p < 1 or not (is_on_cpu or isinstance(base_of(x), Computed)):
        raise Refusal("PyTorch draws its random numbers")
    spec = Spec(x.shape, result.strides, torch.bool, x.device)
    if is_on_cpu:
        mask = Call(draw_mask, [spec.shape, spec.strides, 1 - p], spec=spec)
    else:
        like = Call(empty, [x.shape, result.strides, x.dtype, x.device])
        mask = Call(draw_mask_on_gpu, [like, p], spec=spec)
    return wide(_masked, x, mask, 1 / (1 - p)), mask


def _masked(x: Any, mask: Any, scale: float) -> Any:
    return x * (mask * scale)


def _elu_gradient(g: Any, a: float, scale: float, rate: float, is_result: bool, x: Any) -> Any:
    below = rate * (x + a * scale) if is_result else td.exp(x * rate) * (rate * a * scale)
    return td.where(x <= 0, g * below, g * scale)


def _hardswish_gradient(g: Any, x: Any) -> Any:
    return td.where(x <= -3, 0, td.where(x < 3, g * (x / 3 + 0.5), g))


def _softplus_gradient(g: Any, x: Any, beta: float, threshold: float) -> Any:
    return td.where(x * beta > threshold, g, g * td.sigmoid(x * beta))


_in_floats("native_dropout_backward", _masked)
_in_floats("gelu_backward", gradient_of(td.gelu))
_in_floats("silu_backward", gradient_of(td.silu))
_in_floats("mish_backward", gradient_of(td.mish))
_in_floats("elu_backward", _elu_gradient)
_in_floats("hardswish_backward", _hardswish_gradient)
_in_floats("softplus_backward", _softplus_gradient)
_in_floats("tanh_backward", lambda g, y: g * (1 - y * y))
_in_floats("sigmoid_backward", lambda g, y: g * (1 - y) * y)
_in_floats("hardsigmoid_backward", lambda g, x: td.where((x > -3) & (x < 3), g / 6, 0))
_in_floats("hardtanh_backward", lambda g, x, low, high: td.where((x <= low) | (x >= high), 0, g))
_in_floats("leaky_relu_backward", lambda g, x, slope, _: td.where(x > 0, g, g * slope))
_in_floats("threshold_backward", td.threshold_grad_v2_d)


@lowers("nll_loss_backward")
def _nll_loss_gradient(
    g: Value, x: Value, target: Value, weight: Any, reduction: int, ignored: int, total: Value
) -> Value:
    """It is nearly all zeros, which never reach memory if log_softmax's gradient follows."""
    if weight is not None or x.rank != 2:
        raise Refusal("it is taken for a batch with no class weights")
    rows, classes = x.shape
    spec = Spec((classes,), dense_strides((classes,)), torch.int64, x.device)
    numbers = Call(aten.arange.default, [classes], {"device": x.device}, spec)
    is_mean = reduction == 1

    def formula(g: Any, total: Any, target: Any, number: Any) -> Any:
        return td.where((number == target) & (target != ignored), -g / total if is_mean else -g, 0)

    g = reshape(g, (rows, 1)) if g.rank else g
    return Map(formula, [g, total, reshape(target, (rows, 1)), numbers], x.dtype)
