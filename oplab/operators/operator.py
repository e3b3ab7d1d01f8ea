"""An operator: one object that collects a definition, a shape rule, kernels and a gradient."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from oplab.display import Displayed
from oplab.errors import DefinitionError, DeviceError, InputError
from oplab.inputs import ListOf, Optional, Signature
from oplab.inputs.matching import require_indexing_values
from oplab.nesting import map_leaves
from oplab.operators import changes, dispatch
from oplab.operators.declared import DeclaredOutputs
from oplab.operators.kernel import Hook, Kernel
from oplab.operators.keys import NoKey, attribute_key
from oplab.operators.launching import BareKernel, is_cuda_kernel
from oplab.types import TensorType

Function = TypeVar("Function", bound=Callable[..., Any])

DEVICES = {"cpu": "cpu", "cuda": "cuda", "cuda-sim": "cuda"}
"""Each device, and the device whose kernels it runs."""
REQUIRED: Any = inspect.Parameter.empty
USER_PREFIX = "user."
_CATALOGUE_PACKAGE = "oplab.ops."
_REMEMBERED_CALLS = 256


def require_device_name(device: Any) -> None:
    if not isinstance(device, str) or device not in DEVICES:
        raise DeviceError(f"{device!r} is not a device; use {' or '.join(map(repr, DEVICES))}")


class Operator(Displayed):
    """Made by `oplab.op`. Call it on arrays or on traced values; its decorators add the other parts."""

    def __init__(self, definition: Callable[..., Any], signature: Signature, out: Any, name: str) -> None:
        functools.update_wrapper(self, definition, updated=())
        self.name = self.__name__ = name
        self.built_in = (definition.__module__ or "").startswith(_CATALOGUE_PACKAGE)
        self.key = name if self.built_in else USER_PREFIX + name
        self.definition = definition
        self.parameters = inspect.signature(definition)
        parameters = list(self.parameters.parameters.values())
        count = len(signature.arguments)
        if len(parameters) < count or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            raise DefinitionError(
                f"{name}{self.parameters} does not fit its {count} input description(s); "
                "give each input and attribute a parameter of its own, without * or **"
            )
        self.input_names = tuple(p.name for p in parameters[:count])
        self.attributes: dict[str, Any] = {p.name: p.default for p in parameters[count:]}
        self._defaults = tuple(p.default for p in parameters[:count])
        self.signatures: list[Signature] = []
        self._add_signature(signature)
        self.kernels: dict[str, Kernel] = {}
        self.last_resort = Kernel(Hook(definition, tuple(self.attributes)), writes=False)
        self.gradient_rule: Hook | None = None
        self._declared = None if out is None else DeclaredOutputs(out, signature)
        self._shape_rule: Hook | None = None
        self._validator: Hook | None = None
        self._sizer: Hook | None = None
        self._inferred: dict[Hashable, Any] = {}

    # The parts

    def kernel(self, device: str = "cpu", *, launch: Any = None) -> Callable[[Function], Function]:
        """Decorates the kernel for a device: `(*inputs, *outputs)`, or `(*inputs)` with a result.

        It is used as it is, so put `@numba.njit` below this decorator. It gets the attributes that it names.
        For "cuda" it is a function that gets device arrays, or a bare `@cuda.jit` kernel with its `launch`:
        `(blocks, threads)`, or a function of the kernel's arguments that gives them.
        """
        if device not in DEVICES.values():
            known = "'cpu', or 'cuda', whose kernel the simulator runs too"
            raise DeviceError(f"{self.name}: {device!r} is not a device ({known}); write @{self.name}.kernel('cpu')")

        def attach(function: Function) -> Function:
            called: Callable[..., Any] = function
            if is_cuda_kernel(function) and device == "cuda":
                called = BareKernel(function, launch, self.name, len(self.input_names), self.attributes)
            elif is_cuda_kernel(function) or launch is not None:
                raise DefinitionError(
                    f"{self.name}: launch= and @cuda.jit go together; write @{self.name}.kernel('cuda', launch=...) "
                    "above @cuda.jit, or launch the kernel yourself from a plain function"
                )
            self.kernels[device] = Kernel.of(called, self.name, self.input_names, self.attributes)
            self._changed()
            return function

        return attach

    def shape(self, rule: Function) -> Function:
        """Decorates the shape rule, which is the operator's validator: `TensorType`s in, `TensorType`s out."""
        self._shape_rule = Hook.of(rule, self.attributes)
        self._changed()
        return rule

    def validate(self, validator: Function) -> Function:
        """Decorates a test of the inputs' values, run before any kernel: for indices and lengths."""
        self._validator = Hook.of(validator, self.attributes)
        self._changed()
        return validator

    def sizing(self, sizer: Function) -> Function:
        """Decorates the step that gives exact output types from the input arrays, where sizes depend on data."""
        self._sizer = Hook.of(sizer, self.attributes)
        self._changed()
        return sizer

    def gradient(self, rule: Function) -> Function:
        """Decorates the gradient rule: `rule(grad, output, inputs)` returns one gradient or `None` per input.

        Written with `oplab.ops`, it serves arrays and graphs alike.
        """
        # The rule's first three parameters are never attributes, whatever they are called.
        own = [p.name for p in inspect.signature(rule).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD][:3]
        self.gradient_rule = Hook.of(rule, [name for name in self.attributes if name not in own])
        return rule

    def also(
        self, *inputs: Any, attrs: Mapping[str, Any] | None = None, sizes: Mapping[str, Any] | None = None
    ) -> None:
        """Describes a further family of valid calls for checks to draw from."""
        self._add_signature(Signature(inputs, attrs, sizes))

    def _add_signature(self, signature: Signature) -> None:
        if len(signature.arguments) != len(self.input_names):
            raise DefinitionError(f"{self.name} has the inputs ({', '.join(self.input_names)}); describe each once")
        if sum(isinstance(description, ListOf) for description in signature.arguments) > 1:
            raise DefinitionError(f"{self.name}: only one input may be a list; join the lists into one")
        if unknown := set(signature.attrs) - set(self.attributes):
            raise DefinitionError(f"{self.name}: attrs has {min(unknown)!r}; add it to the definition's parameters")
        self.signatures.append(signature)

    def _changed(self) -> None:
        self._inferred.clear()
        changes.note()

    # Calls

    def __call__(self, *args: Any, device: str | None = None, **kwargs: Any) -> Any:
        return dispatch.run_operator.call(self, *self.bind(args, kwargs), device)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A call's inputs, and all its attributes with defaults filled in."""
        count = len(self.input_names)
        given = dict(zip(self.attributes, args[count:], strict=False), **kwargs) if len(args) > count else kwargs
        inputs = (*args[:count], *self._defaults[len(args) :])
        if len(given) == len(kwargs) + max(len(args) - count, 0) and given.keys() <= self.attributes.keys():
            attrs = {**self.attributes, **given}
            if id(REQUIRED) not in map(id, (*inputs, *attrs.values())):
                return inputs, attrs
        try:
            bound = self.parameters.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self!r}: {error}") from None
        bound.apply_defaults()
        values = tuple(bound.arguments.values())
        return values[:count], dict(zip(self.attributes, values[count:], strict=True))

    @functools.cached_property
    def list_position(self) -> int | None:
        """Which input is a list of tensors, if one is."""
        return next((i for i, each in enumerate(self.signatures[0].arguments) if isinstance(each, ListOf)), None)

    def is_optional(self, position: int) -> bool:
        default = self.parameters.parameters[self.input_names[position]].default
        return default is None or isinstance(self.signatures[0].arguments[position], Optional)

    @property
    def has_shape_rule(self) -> bool:
        return self._shape_rule is not None or self._declared is not None

    def infer(self, inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> Any:
        """The output types, nested as the result is. Inputs need only a dtype and a shape."""
        if not self.built_in:  # A user's rule may read a notebook's variables, so its answers are not remembered.
            return self._infer(inputs, attrs)
        try:
            key = (*map(_type_key, inputs), *attrs, *map(attribute_key, attrs.values()))
        except NoKey:
            return self._infer(inputs, attrs)
        types = self._inferred.get(key)
        if types is None:
            if len(self._inferred) >= _REMEMBERED_CALLS:
                self._inferred.clear()
            types = self._inferred[key] = self._infer(inputs, attrs)
        return types

    def _infer(self, inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> Any:
        types = map_leaves(TensorType.of, inputs)
        with self._naming_errors:
            if self._shape_rule:
                return self._shape_rule(types, attrs)
            if self._declared:
                return self._declared(self.signatures[0], dict(zip(self.input_names, types, strict=True)), attrs)
        raise DefinitionError(f"{self.name} has no shape rule; pass out=... to oplab.op, or add @{self.name}.shape")

    @property
    def reads_values_before_launch(self) -> bool:
        """Whether `prepare` may answer differently for inputs of the same types."""
        return bool(self._validator or self._sizer or (self._describes_indexing and not self._shape_rule))

    @property
    def has_sizing(self) -> bool:
        return self._sizer is not None

    @functools.cached_property
    def _describes_indexing(self) -> bool:
        return any(array.below or array.total for array in self.signatures[0].arrays)

    def data_inputs(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """The inputs whose elements matter. In the catalogue, one named `like` gives only its shape and dtype."""
        if not self.built_in or "like" not in self.input_names:
            return inputs
        return tuple(entry for name, entry in zip(self.input_names, inputs, strict=True) if name != "like")

    def prepare(self, inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> Any:
        """Everything that comes before a kernel: refuses invalid arrays, and gives the exact output types."""
        types = self.infer(inputs, attrs)
        if not self.reads_values_before_launch:
            return types
        with self._naming_errors:
            if self._validator:
                self._validator(inputs, attrs)
            elif self._describes_indexing and not self._shape_rule:
                require_indexing_values(self.signatures[0], dict(zip(self.input_names, inputs, strict=True)), attrs)
            return self._sizer(inputs, attrs) if self._sizer else types

    def kernel_for(self, device: str) -> Kernel:
        if device == "cpu":
            return self.kernels.get(device, self.last_resort)
        require_device_name(device)
        if DEVICES[device] not in self.kernels:
            raise DeviceError(f"{self.name} has no kernel for {device!r}; run it with device='cpu'")
        return self.kernels[DEVICES[device]]

    def settings(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """A call's attributes, as they are shown."""
        return dict(attrs)

    def missing_gradient(self) -> str:
        return f"{self.name} has no gradient; add one with @{self.name}.gradient"

    @functools.cached_property
    def _naming_errors(self) -> _NamingErrors:
        return _NamingErrors(self.name)

    def __repr__(self) -> str:
        parameters = [p.replace(annotation=p.empty) for p in self.parameters.parameters.values()]
        return f"{self.name}{inspect.Signature(parameters)}"


def _type_key(entry: Any) -> Hashable:
    if isinstance(entry, list | tuple):
        return (list, *map(_type_key, entry))
    return None if entry is None else (entry.dtype, entry.shape)


class _NamingErrors:
    """Puts the operator's name before a refusal, so that no rule has to."""

    def __init__(self, name: str) -> None:
        self.prefix = f"{name}: "

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError) and not str(error).startswith(self.prefix):
            error.args = (self.prefix + str(error),)
