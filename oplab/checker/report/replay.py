"""Writes the code that runs an example again, with the same dtypes and strides."""

from __future__ import annotations

import base64
import copy
import inspect
import itertools
import keyword
import math
import numbers
import os
import re
import sys
import tempfile
import zlib
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from oplab.checker.backends.adapter import Adapter
from oplab.checker.backends.lookup import backend_of
from oplab.checker.backends.numpy.backend import NUMPY
from oplab.checker.model.case import Calling, Case
from oplab.checker.model.domain import ORDINARY
from oplab.checker.model.example import Example, is_tensor
from oplab.checker.model.layouts import layout_name
from oplab.checker.model.report import Counterexample
from oplab.checker.report.sources import NoSource, source_of
from oplab.graph import Graph
from oplab.layout import Layout
from oplab.nesting import Record, leaves
from oplab.operators import Operator, registry
from oplab.types import BFLOAT16, FLOAT8_DTYPES, TensorType, dtype_name, is_inexact

LITERAL_ELEMENTS = 600
PACKED_BYTES = 20_000
FILL_IN = "...  # fill this in: it has no name to import it by"
_RESERVED = ("np", "oplab", "example", "base64", "zlib", "ml_dtypes", "torch", "jax", "jnp", "cupy", "functools")
_LONGEST_SOURCE = 30_000
_ALIASES = {"numpy": "np", "jax.numpy": "jnp"}


class TooLarge(Exception):
    """The example does not fit in a page of code."""


def caller_variables() -> Mapping[str, Any]:
    """What the code that called into oplab can see, so that a replay can use the same names."""
    frame: FrameType | None = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(
        ("oplab.checker", "oplab.campaigns", "oplab.goldens", "oplab.locating")
    ):
        frame = frame.f_back
    return ChainMap(dict(frame.f_locals), dict(frame.f_globals)) if frame else {}


class CodeWriter:
    def __init__(
        self, variables: Mapping[str, Any], calling: Calling | None = None, packed_bytes: int = PACKED_BYTES
    ) -> None:
        """With `calling`, arrays are written as that framework's. `packed_bytes` is the most that one may take."""
        self.variables, self.calling, self.packed_bytes = variables, calling, packed_bytes
        self.local_names: set[str] = set()
        """The variables that the code uses and that `__main__` does not have."""
        self._written: dict[int, tuple[Any, str | None]] = {}
        """By `id`: each value that was written out, and its name; `None` while that is going on."""
        self.imports = ["import numpy as np", "import oplab"]
        self.lines: list[str] = []
        self.taken = set(_RESERVED)

    def code(self) -> str:
        uses_numpy = self.calling is None or any("np." in line for line in self.lines)
        imports = [line for line in dict.fromkeys(self.imports) if uses_numpy or "numpy as np" not in line]
        return "\n".join([*imports, "", *self.lines])

    def assign(self, name: str, expression: str) -> str:
        self.lines.append(f"{(name := self._fresh(name))} = {expression}")
        return name

    def _fresh(self, name: str) -> str:
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        name = name if name.isidentifier() and not keyword.iskeyword(name) else f"x_{name}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def value(self, value: Any) -> str:
        if isinstance(value, np.ndarray):
            return self.tensor(value)
        if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device"):
            self.imports.append("import torch")
            return repr(value) if type(value).__name__ == "dtype" else f"torch.device({str(value)!r})"
        if type(value) is dict:
            return f"{{{', '.join(f'{self.value(key)}: {self.value(each)}' for key, each in value.items())}}}"
        if isinstance(value, np.generic):
            return f"{self.array(np.asarray(value))}[()]"
        if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
            return f"np.dtype({self.dtype(np.dtype(value))})"
        if isinstance(value, TensorType):
            return f"oplab.TensorType({dtype_name(value.dtype)!r}, {value.shape})"
        if isinstance(value, float) and not math.isfinite(value):
            return "np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf"
        if isinstance(value, list | tuple):
            items = ", ".join(map(self.value, value))
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        return repr(value) if isinstance(value, bool | int | float | str | bytes | None) else self.name_of(value)

    def dtype(self, dtype: np.dtype) -> str:
        if dtype != BFLOAT16 and dtype not in FLOAT8_DTYPES:
            return repr(dtype_name(dtype))
        self.imports.insert(0, "import ml_dtypes")
        return f"ml_dtypes.{dtype}"

    def tensor(self, array: np.ndarray, requires_grad: bool = False) -> str:
        if self.calling is None:
            return self.array(array)
        framework, device = self.calling.framework, self.calling.device
        self.imports.append({"jax": "import jax.numpy as jnp"}.get(framework, f"import {framework}"))
        if framework == "jax" and array.dtype != np.float64:
            return f"jnp.asarray({self.array(array)})"
        if framework == "jax":
            self.imports += ["import jax", "jax.config.update('jax_enable_x64', True)"]
            return f"jnp.asarray({self.array(array)})"
        layout, is_plain = Layout.of(array), layout_name(array) == "C"
        if framework == "cupy" and is_plain:
            return f"cupy.asarray({self.array(array)})"
        # One of the framework's views, on the elements in the order of memory.
        stored, first = array, 0
        if not is_plain:
            _, first, length = layout.extent(array.shape, array.itemsize)
            view, stored = layout.allocate(array.shape, array.dtype)
            stored[...], view[...] = np.zeros(length, array.dtype), array
        if framework == "cupy":
            flat = f"cupy.asarray({self.array(stored)})[{first}:]"
            return f"cupy.lib.stride_tricks.as_strided({flat}, {array.shape}, {array.strides})"
        options = f"dtype=torch.{array.dtype}" + f", device={device!r}" * (device != "cpu")
        if not stored.size or (stored.size > 4 and stored.tobytes() == stored.flat[:1].tobytes() * stored.size):
            filler = self._literal(np.asarray(stored.flat[0])) if stored.size else 0
            text = f"torch.full({stored.shape}, {filler}, {options})"
        elif stored.size <= LITERAL_ELEMENTS:
            text = f"torch.tensor({self._literal(stored)}, {options})"
        else:
            is_narrow = stored.itemsize < 4 and is_inexact(stored.dtype)  # PyTorch does not take NumPy's bfloat16.
            text = f"torch.tensor({self.array(stored.astype(np.float32) if is_narrow else stored)}, {options})"
        text += "" if is_plain else f".as_strided({array.shape}, {layout.strides}, {first})"
        return text + ".requires_grad_()" * requires_grad

    def array(self, array: np.ndarray) -> str:
        dtype = self.dtype(array.dtype)
        if not array.size:
            return f"np.empty({array.shape}, {dtype})"
        if array.size > 4 and array.tobytes() == array.flat[:1].tobytes() * array.size:
            values = f"np.full({array.shape}, {self._literal(np.asarray(array.flat[0]))}, {dtype})"
        elif array.size <= LITERAL_ELEMENTS:
            values = f"np.array({self._literal(array)}, {dtype})"
        elif len(packed := zlib.compress(array.tobytes(), 1)) <= self.packed_bytes:
            self.imports[:0] = ["import base64", "import zlib"]
            data = f"zlib.decompress(base64.b64decode({base64.b64encode(packed)!r}))"
            values = f"np.frombuffer({data}, {dtype}).reshape({array.shape})"
        else:
            raise TooLarge
        layout = Layout.of(array)
        offset = f", offset={layout.offset}" if layout.offset else ""
        return values if layout_name(array) == "C" else f"oplab.with_strides({values}, {layout.strides}{offset})"

    def _literal(self, array: np.ndarray) -> str:
        if array.ndim:
            return f"[{', '.join(self._literal(np.asarray(row, array.dtype)) for row in array)}]"
        if not is_inexact(array.dtype):
            return repr(array.item())
        if array.dtype.kind == "c":
            return f"complex({self._literal(np.asarray(array.real))}, {self._literal(np.asarray(array.imag))})"
        short = float(str(array[()]))
        return self.value(short if array.dtype.type(short) == array[()] else float(array))

    def name_of(self, value: Any) -> str:
        """How the user's own code would refer to a function, an operator or a graph."""
        if isinstance(value, Operator) and not value.key.startswith(registry.USER_PREFIX):
            public = getattr(sys.modules["oplab.ops"], value.name, None) is value
            return f"oplab.ops.{value.name}" if public else f"oplab.operators.registry.lookup({value.key!r})"
        if name := self._module(value):
            return name
        main = vars(sys.modules["__main__"])
        module_level = self.variables.maps[-1] if isinstance(self.variables, ChainMap) else self.variables
        if name := self._imported(value):
            self.taken.add(name.partition(".")[0])
            return name
        # A name is better than a copy of the source, which no repair reaches; but a local one is lost on pasting.
        name = self._variable(value, module_level) or self._variable(value, main, deep=False)
        if name is None and (expression := self._written_out(value)):
            return expression
        if name := name or self._variable(value, self.variables):
            self.taken.add(first := name.partition(".")[0])
            if first not in main or main[first] is not self.variables.get(first, main[first]):
                self.local_names.add(first)
            return name
        if isinstance(value, Adapter):
            return value.code(self.name_of)
        return self.assign(getattr(value, "__name__", type(value).__name__.lower()), FILL_IN)

    def _module(self, value: Any) -> str | None:
        if not isinstance(value, ModuleType) or not _can_import(name := value.__name__):
            return None
        alias = _ALIASES.get(name)
        self.imports.append(f"import {name}" + f" as {alias}" * bool(alias))
        self.taken.add(alias or name.partition(".")[0])
        return alias or name

    def _written_out(self, value: Any) -> str | None:
        """An expression for a partial, a lambda or a closure, jitted or not, with the values that it holds."""
        if id(value) in self._written:
            return self._written[id(value)][1]
        # One that was given signatures converts its arguments, which a fresh one would not.
        is_jitted = type(value).__name__ == "CPUDispatcher" and value._can_compile
        if type(value) is not partial and not isinstance(value, FunctionType) and not is_jitted:
            return None
        before = copy.deepcopy((self.imports, self.lines, self.taken, self.local_names)), dict(self._written)
        count, local_name = len(self.lines), self._variable(value, self.variables, deep=False)
        self._written[id(value)] = value, None
        try:
            if isinstance(value, FunctionType):
                if self.variables.get(value.__code__.co_name, value) is not value:
                    self.taken.add(value.__code__.co_name)
                name, definition = source_of(value, self._held, self._fresh)
                self.lines += definition
            elif is_jitted:
                self.imports.append("import numba")
                options = [f"{key}={self.value(each)}" for key, each in value.targetoptions.items() if each is not None]
                name = f"numba.jit({', '.join(options)})({self._held('kernel', value.py_func)})"
            else:
                self.imports.insert(0, "import functools")
                words = [self._held("argument", each) for each in (value.func, *value.args)]
                words += [f"{key}={self._held(key, each)}" for key, each in value.keywords.items()]
                name = f"functools.partial({', '.join(words)})"
            added = "".join(self.lines[count:])
            if len(added) > _LONGEST_SOURCE or (local_name and FILL_IN in added):
                raise NoSource
        except (NoSource, TooLarge, RecursionError):
            (self.imports, self.lines, self.taken, self.local_names), self._written = before
            return None
        self._written[id(value)] = value, name
        return name

    def _held(self, name: str, value: Any, is_global: bool = False) -> str:
        """What a function holds is made once, and not in each of its calls. Its arrays stay of their own kind."""
        if id(value) in self._written:
            if (known := self._written[id(value)][1]) is None:
                raise NoSource
            return known
        calling = self.calling
        try:
            self.calling, plain = None, value
            if (
                not isinstance(value, np.generic | type)
                and is_tensor(value)
                and (backend := backend_of(value)) is not NUMPY
            ):
                self.calling, plain = Calling(backend.name, str(backend.device or "")), np.asarray(backend.fetch(value))
            expression = self.value(plain)
        finally:
            self.calling = calling
        is_setting = is_global and isinstance(value, numbers.Number | str | tuple)
        is_built = expression.startswith(("numba.jit(", "functools.partial("))
        if not (is_setting or is_built or is_tensor(value) or isinstance(value, list | dict)) or isinstance(
            value, type
        ):
            return expression
        self._written[id(value)] = value, (name := self.assign(name, expression))
        return name

    def _imported(self, value: Any) -> str | None:
        module_name, name = getattr(value, "__module__", None) or "__main__", getattr(value, "__name__", "")
        module = sys.modules.get(module_name)
        if not _can_import(module_name) or not name.isidentifier() or getattr(module, name, None) is not value:
            return None
        while self.variables.get(name, value) is not value or name in self.taken:
            if f"from {module_name} import {name}" in self.imports:
                return name
            self.imports.append(f"import {module_name}")
            return f"{module_name}.{name}"
        self.imports.append(f"from {module_name} import {name}")
        return name

    def _variable(self, value: Any, variables: Mapping[str, Any], deep: bool = True) -> str | None:
        """One that holds the value or, if `deep`, has it as an attribute."""
        names = [name for name in list(variables) if name.isidentifier() and not re.fullmatch(r"_+\d*", name)]
        same = [name for name in names if variables[name] is value]
        if same:
            return getattr(value, "__name__", "") if getattr(value, "__name__", "") in same else same[-1]
        for name in reversed(names) if deep else ():
            owner = variables[name]
            if inspect.ismethod(value) and value.__self__ is owner:
                return f"{name}.{value.__name__}"
            submodules = owner.named_modules() if hasattr(type(owner), "named_modules") else ()  # PyTorch's
            if path := next((path for path, each in submodules if each is value), None):
                return f"{name}.get_submodule({path!r})"
            attributes = inspect.getattr_static(owner, "__dict__", None) and getattr(owner, "__dict__", {})
            for attribute, held in list((attributes or {}).items()):
                if held is value and isinstance(attribute, str) and attribute.isidentifier():
                    return f"{self._module(owner) or name}.{attribute}"
        return None

    def example(self, example: Example, prefix: str = "") -> str:
        names, places = iter(example.names), itertools.count()
        owed, keywords = (self.calling.owed, self.calling.keywords) if self.calling else ((), {})

        def argument(value: Any) -> str:
            if isinstance(value, Record):
                if value.kind is dict:
                    return f"{{{', '.join(f'{self.value(key)}: {argument(each)}' for key, each in value.items())}}}"
                fields = [(key, argument(each)) for key, each in value.items()]
                return f"{self.name_of(value.kind)}({', '.join(f'{key}={each}' for key, each in fields)})"
            if isinstance(value, list):
                return f"[{', '.join(map(argument, value))}]"
            if isinstance(value, tuple):
                return f"({''.join(argument(each) + ', ' for each in value)})"
            requires_grad = value is not None and next(places) in owed
            if isinstance(value, np.ndarray):
                return self.assign(prefix + next(names), self.tensor(value, requires_grad))
            return self.value(value)

        words = [argument(value) for value in example.inputs]
        attrs = {name: words[at] for name, at in keywords.items()}
        attrs |= {name: self.value(each) for name, each in example.attrs.items()}
        words = [word for at, word in enumerate(words) if at not in keywords.values()]
        if attrs:
            words.append(f"attrs={{{', '.join(f'{name!r}: {each}' for name, each in attrs.items())}}}")
        if example.upstream is not None:
            upstream = example.upstream[0] if len(example.upstream) == 1 else example.upstream
            words.append(f"upstream={self.assign('upstream', self.value(upstream))}")
        if example.earlier is not None:
            words.append(f"earlier={self.example(example.earlier, 'earlier_')}")
        if _ranges_matter(example):
            words.append(f"ranges={self.value([(role.low, role.high) for role in example.roles])}")
        return f"oplab.Example({', '.join(words)})"


def _can_import(module: str) -> bool:
    return module != "__main__" and module in sys.modules and all(part.isidentifier() for part in module.split("."))


def _ranges_matter(example: Example) -> bool:
    """Whether the range keeps the judges from the ordinary values that they would otherwise try."""
    roles = [example.roles[position] for position in example.float_positions]
    return any(not role.guessed and (role.low > ORDINARY[0] or role.high < ORDINARY[1]) for role in roles)


def attach(
    found: Counterexample, case: Case, target: Any, keywords: dict[str, Any], variables: Mapping[str, Any]
) -> None:
    """Gives a counterexample what it takes to run again: the call that found it, and replay code."""
    example, can_pass = found.example, case.reference is not None
    found._call = target, dict(keywords)
    types = case.output_types(example.inputs, example.attrs) if case.output_types else None
    found._outputs = tuple(leaves(types)) if case.kernel.writes else ()
    is_declared = isinstance(target, Operator | Graph) or "like" in keywords or callable(keywords.get("out"))
    if types is not None and not is_declared:
        keywords = keywords | {"out": types}  # an example has no named sizes for dims to refer to
    try:
        found.replay = _replay_code(writer := CodeWriter(variables, case.calling), example, target, keywords, can_pass)
    except TooLarge:
        descriptor, path = tempfile.mkstemp(".oplab", "counterexample-")
        os.close(descriptor)
        replace(found, steps=found.steps[-1:], trigger=[]).save(path)
        found.replay = _replay_code(writer := CodeWriter(variables), example, target, keywords, can_pass, path)
    found._local_names = frozenset(writer.local_names)


def _replay_code(
    writer: CodeWriter,
    example: Example,
    target: Any,
    keywords: Mapping[str, Any],
    can_pass: bool,
    file: str | None = None,
) -> str:
    """`can_pass` is false with nothing to compare with: then a repaired kernel is `inconclusive` at best."""
    called = writer.value(target)
    options: Sequence[str] = [f"{name}={writer.value(value)}" for name, value in keywords.items()]
    writer.lines.append(f"example = {writer.example(example) if file is None else f'oplab.load({file!r})'}")
    arguments = ", ".join([called, "example", *options])
    writer.lines.append(
        f"oplab.verify({arguments})" if can_pass else f"assert oplab.check({arguments}).verdict != 'fail'"
    )
    return writer.code()
