"""Writes the straight-line Python that runs a graph. It frees each value after its last use.

The source holds only names of our own and numbers. All other objects are in its globals.
"""

import itertools
import linecache
import math
import operator
import re
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from ._fuser._kernel import Kernel, Operand
from ._fuser._regions import Region
from ._lowering import Graph
from ._running import _runtime
from ._sizes import dense_order, dense_strides, is_same_shape, symbols_of
from ._values import Call, Computed, Given, Number, Value, View

_VARIABLE = re.compile(r"\bv\d+\b")
_HELPERS = ("empty", "empty_on_cpu", "expanded_true", "launch", "with_order", "with_strides")
_file_numbers = itertools.count()


class Writer:
    def __init__(self, graph: Graph, regions: list[Region]) -> None:
        #: In the order in which they run.
        self.regions: list[Region] = []
        self._globals: dict[str, Any] = {name: getattr(_runtime, name) for name in _HELPERS}
        self._globals |= {"math": math, "torch": torch}
        self._constants: dict[int, str] = {}
        self._names: dict[Value, str] = {}
        self._lines: list[str] = []
        self._printer = PythonPrinter()

        # The caller's list is emptied, so that a saved tensor dies at its last use.
        inputs = "".join(f"{self._new_name(value)}, " for value in graph.inputs)
        self._lines += [f"[{inputs}] = inputs", "inputs.clear()"]
        for symbol, (holder, place) in graph.symbols.items():
            query = f".{place[0]}({place[1]})" if place else ""
            self._lines.append(f"{symbol} = {self._names[holder]}{query}")

        ending_at: dict[Value, Region] = {region.members[-1].value: region for region in regions}
        for value in graph.values:
            if value in ending_at:
                self._write_region(ending_at[value])
            elif isinstance(value, Call):
                call = self._call(value)
                self._lines.append(f"{self._new_name(value)} = {call}")
            if isinstance(value, Given) and value.needs_restriding:
                self._restride(value, graph)
        outputs = self._text(graph.outputs)
        body = _with_frees([*self._lines, f"return {outputs}"])
        self.source = "def run(inputs):\n" + "".join(f"    {line}\n" for line in body)

    def function(self, kind: str) -> Callable[[list[Any]], Any]:
        file = f"<tiledag {kind} {next(_file_numbers)}>"
        exec(compile(self.source, file, "exec"), self._globals)
        run = self._globals.pop("run")
        # For tracebacks.
        linecache.cache[file] = len(self.source), None, self.source.splitlines(True), file
        weakref.finalize(run, linecache.cache.pop, file, None)
        return _runtime.entry_to(run)

    def _restride(self, value: Value, graph: Graph) -> None:
        name, strides = self._names[value], value.strides or ()
        if symbols_of(strides) <= graph.symbols.keys():
            self._lines.append(f"{name} = with_strides({name}, {self._text(strides)})")
        elif order := dense_order(value.shape, strides):
            self._lines.append(f"{name} = with_order({name}, {self._text(order)})")

    def _new_name(self, value: Value) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _constant(self, thing: Any, hint: str = "") -> str:
        if id(thing) not in self._constants:
            word = re.sub(r"[^0-9A-Za-z]+", "_", hint).strip("_")
            name = self._constants[id(thing)] = f"c{len(self._constants)}_{word}".rstrip("_")
            self._globals[name] = thing
        return self._constants[id(thing)]

    def _text(self, thing: Any) -> str:
        if isinstance(thing, Number):
            return self._text(thing.size)
        if isinstance(thing, View) and thing not in self._names:
            # Only now, since a view that lies within a region is never made.
            view = self._view(thing)
            self._lines.append(f"{self._new_name(thing)} = {view}")
        if isinstance(thing, Value):
            return self._names[thing]
        if isinstance(thing, list):
            return f"[{', '.join(map(self._text, thing))}]"
        if isinstance(thing, tuple):
            return self._tuple(map(self._text, thing))
        if isinstance(thing, dict):
            items = (f"{self._text(key)}: {self._text(item)}" for key, item in thing.items())
            return f"{{{', '.join(items)}}}"
        if isinstance(thing, slice):
            return f"slice{self._text((thing.start, thing.stop, thing.step))}"
        if isinstance(thing, sympy.Expr):
            return f"({self._printer.doprint(thing)})"
        if thing is None or type(thing) in (bool, int):
            return repr(thing)
        if type(thing) is float and math.isfinite(thing):
            return repr(thing)
        return self._constant(thing, str(thing) if isinstance(thing, torch.dtype) else "")

    @staticmethod
    def _tuple(items: Iterable[str]) -> str:
        listed = list(items)
        return f"({', '.join(listed)}{',' * (len(listed) == 1)})"

    def _call(self, call: Call) -> str:
        return self._applied(call.target, call.args, call.kwargs)

    def _applied(self, target: Any, args: Iterable[Any], kwargs: Any = None) -> str:
        # A Call with no origin stands for an expression inside another.
        texts = [
            self._call(x) if isinstance(x, Call) and x.origin is None else self._text(x)
            for x in args
        ]
        if target is operator.getitem:
            return f"{texts[0]}[{texts[1]}]"
        if kwargs:
            texts.append(f"**{self._text(kwargs)}")
        return f"{self._constant(target, getattr(target, '__name__', ''))}({', '.join(texts)})"

    def _view(self, view: View) -> str:
        if view.is_pinned and view.written:
            target, more = view.written
            return self._applied(target, [view.source, *more])
        sizes = view.order if view.method == "permute" else view.shape
        return f"{self._text(view.source)}.{view.method}({self._text(sizes)})"

    def _operand(self, operand: Operand, method: str, device: Any) -> str:
        value = operand.value
        if value is None:
            return f"expanded_true({self._text(operand.shape)}, {self._text(device)})"
        while isinstance(value, View) and value.method == "reshape":
            value = value.source
        text = self._text(value)
        if not is_same_shape(value.shape, operand.shape):
            text += f".{method}({self._text(operand.shape)})"
        return f"{text}.permute({operand.order})" if operand.order else text

    def _write_region(self, region: Region) -> None:
        kernel = Kernel(region)
        device = region.members[0].value.device
        inputs = self._tuple(self._operand(x, "reshape", device) for x in kernel.inputs)
        for output in kernel.outputs:
            assert output.value
            self._allocate(output.value)
        outputs = self._tuple(self._operand(x, "view", device) for x in kernel.outputs)
        program = self._constant(kernel.program, kernel.program.graph.name)
        numbers = self._text(tuple(kernel.numbers))
        self._lines.append(f"launch({program}, {inputs}, {numbers}, {outputs})")
        self.regions.append(region)

    def _allocate(self, value: Value) -> None:
        if isinstance(value, Computed) and value.stored_over:
            memory = self._applied(_runtime.writable, [value.stored_over])
            self._lines.append(f"{self._new_name(value)} = {memory}")
            return
        layout = [value.shape, value.strides or dense_strides(value.shape), value.dtype]
        is_on_cpu = value.device.type == "cpu"
        arguments = ", ".join(map(self._text, layout if is_on_cpu else [*layout, value.device]))
        maker = "empty_on_cpu" if is_on_cpu else "empty"
        self._lines.append(f"{self._new_name(value)} = {maker}({arguments})")


def _with_frees(lines: list[str]) -> list[str]:
    last_uses = {
        name: place for place, line in enumerate(lines) for name in _VARIABLE.findall(line)
    }
    dying: list[list[str]] = [[] for _ in lines]
    for name, place in last_uses.items():
        dying[place].append(name)
    result = []
    for line, names in zip(lines[:-1], dying, strict=False):
        result += [line, f"del {', '.join(names)}"] if names else [line]
    return [*result, lines[-1]]
