"""A library operator, with its signature and documentation from the registry."""

import ast
import functools
import inspect
from typing import Any

from .. import _core
from .._arrays import _kinds
from .._arrays._conversion import Runner
from .._base._calls import Args, Kwargs, Request, Resolved, values_of
from .._base._libraries import Library, library_of
from .._tracing import _rules, _trace
from .._tracing._call_trace import CallTrace, warn_of_broadcast
from .._tracing._rules import Screen
from .._tracing._stand_in import is_stand_in
from . import _spellings
from ._function import Function


class _Annotation(str):
    """Prints without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def _default_of(text: str) -> object:
    if not text:
        return inspect.Parameter.empty
    try:
        return ast.literal_eval(text)
    except ValueError:
        return float(text)  # inf


class Operator(Function):
    """One of the library's operators."""

    def __init__(self, definition: _core.Definition) -> None:
        self._definition = definition
        self.__name__ = self.__qualname__ = definition.name
        self.__doc__ = f"{definition.summary}\n\nDtypes: {definition.dtypes}."
        self._screens = _rules.screens_of(definition.name)
        _core.stand_for(self, definition, sum(self._screens))

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        of = inspect.Parameter
        parameters = []
        for each in self._definition.parameters:
            adds_none = each.takes_none and each.type not in ("Any", "object")
            annotation = _Annotation(each.type + " | None" * adds_none)
            place = of.KEYWORD_ONLY if each.is_keyword_only else of.POSITIONAL_OR_KEYWORD
            default = _default_of(each.default_text)
            parameters.append(of(each.name, place, default=default, annotation=annotation))
        if self.__name__ in _spellings.TAKE_INPLACE:
            count = sum(parameter.kind != of.KEYWORD_ONLY for parameter in parameters)
            inplace = of("inplace", of.POSITIONAL_OR_KEYWORD, default=False)
            parameters.insert(count, inplace.replace(annotation=_Annotation("bool")))
        parameters.append(of("out", of.KEYWORD_ONLY, default=None, annotation=_Annotation("Any")))
        return inspect.Signature(parameters, return_annotation=_Annotation("Any"))

    # With this, help() shows it as a function. As a class's attribute it takes no self.
    def __get__(self, instance: object, owner: object = None) -> "Operator":
        return self

    def __repr__(self) -> str:
        return f"<operator tiledag.{self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__

    def _respelled(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        return _spellings.respelled(self._definition, args, kwargs)

    def _may_draw(self) -> bool:
        return any(each.name == "seed" for each in self._definition.parameters)

    def _call_cold(self, /, *args: Any, **kwargs: Any) -> Any:
        if Screen.UNEQUAL_SHAPES in self._screens:
            self._warn_of_broadcast(args, kwargs)
        return super()._call_cold(*args, **kwargs)

    def _warn_of_broadcast(self, args: Args, kwargs: Kwargs) -> None:
        pair = [*args[:2], *(kwargs.get(name) for name in ("input", "target")[len(args) :])]
        trace = _trace.current()
        if not all(map(_kinds.is_array, pair)):
            return
        if not any(map(is_stand_in, pair)):
            warn_of_broadcast(self.__name__, *(tuple(getattr(x, "shape", ())) for x in pair))
        elif trace is not None:
            trace.warn_if_broadcast(self.__name__, *pair)

    def _resolve(self, args: Args, kwargs: Kwargs, request: Request) -> Resolved:
        given = values_of(args, kwargs)
        if request.is_deferred:
            return self._traced(args, kwargs, request)[0]._replace(guards=None)
        if self._may_have_other_rules(given, request):
            call, has_own_rules = self._traced(args, kwargs, request)
            # A graph that is kept has a Var for each default too, unless it is traced.
            if not (has_own_rules and request.assumes_grad):
                return call
        return Resolved(*self._definition.resolve(given, tuple(kwargs)))

    def _may_have_other_rules(self, given: Args, request: Request) -> bool:
        first = next(filter(_kinds.is_array, given), None)
        library = library_of(request.class_of(first))
        if library is Library.OTHER:
            return False
        is_autocast = Screen.CUDA_AUTOCAST in self._screens and library is Library.TORCH
        return Screen.MIXED_DTYPES in self._screens or (
            (Screen.NO_AXES in self._screens and any(map(_rules.is_empty, given)))
            or (is_autocast and _rules.is_autocast_on())
        )

    def _traced(self, args: Args, kwargs: Kwargs, request: Request) -> tuple[Resolved, bool]:
        names = [*self.__signature__.parameters, *[""] * len(args)][: len(args)]
        with CallTrace(self.__name__, request) as trace:
            given = trace.stand_ins_for((*names, *kwargs), values_of(args, kwargs))
            named = dict(zip(kwargs, given[len(args) :], strict=True))
            result = trace.apply(self.__name__, *given[: len(args)], **named)
            return trace.resolved(result, _core.Guards()), trace.has_own_rules

    def _runner(self, call: Resolved, args: Args, kwargs: Kwargs) -> Runner:
        if call.prelude is not None:
            return super()._runner(call, args, kwargs)
        # The warm call, since it also sees an operator's status.
        return lambda arrays, out: self._definition.call(
            (*values_of(args, kwargs), out), (*kwargs, "out")
        )

    def _join(self, args: Args, kwargs: Kwargs, out: Any) -> Any:
        stand_in = next(filter(is_stand_in, values_of(args, kwargs)), None)
        trace = _trace.current() or getattr(stand_in, "_trace", None)
        if trace is None:
            raise _trace.outside_its_function()
        return trace.apply(self.__name__, *args, out=out, **kwargs)


OPERATORS = {name: Operator(definition) for name, definition in _trace.DEFINITIONS.items()}
