"""What is checked, on which inputs and how hard: in one form, whatever the user passed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from hypothesis.strategies import SearchStrategy

from oplab.checker.model.example import Example
from oplab.checker.model.precision import Arithmetic, Tolerance
from oplab.inputs import Signature
from oplab.operators.kernel import Hook, Kernel

MAX_ELEMENTS = 300_000
VARIATIONS = ("values", "layouts", "sizes")
OutputTypes = Callable[[tuple[Any, ...], Mapping[str, Any]], Any]


@dataclass(frozen=True)
class Described:
    """Inputs as descriptions. Strategies and concrete values may stand among them."""

    signatures: tuple[Signature, ...]
    least_size: int = 0
    max_elements: int = MAX_ELEMENTS
    is_wide: bool = False
    """Whether values may leave the usual range, which takes a reference to say where that is valid."""
    shapes: int | None = None
    """How many shapes the examples share, where each new one costs a compilation."""


@dataclass(frozen=True)
class Drawn:
    """Inputs as a Hypothesis strategy, for the one argument or for a tuple of all of them."""

    arguments: SearchStrategy[Any]
    attrs: Mapping[str, Any]


@dataclass(frozen=True)
class Varied:
    """Inputs as arrays, which are checked as they are and then varied."""

    example: Example
    vary: tuple[str, ...]
    sizes: Mapping[str, Sequence[int]]
    """Those that a variation may have."""
    ranges: Mapping[str, tuple[float | None, float | None]]
    """By array: the bounds that were asked for."""
    layouts: tuple[str, ...]
    max_elements: int = MAX_ELEMENTS
    shapes: int | None = None
    """How many shapes the variations share, where each new one costs a compilation."""
    is_open: bool = True
    """Whether nothing narrows the variations."""


@dataclass(frozen=True)
class Calling:
    """How bare functions were called. A counterexample keeps it, so that they are called in that way again."""

    framework: str
    device: str
    keywords: Mapping[str, int] = field(default_factory=dict)
    """The arguments that are passed by keyword, and their places among an example's inputs."""
    owed: tuple[int, ...] = ()
    """The leaves of the inputs that required a gradient."""


@dataclass(frozen=True)
class Case:
    """One kernel, and everything that is claimed about it."""

    name: str
    argument_names: tuple[str, ...]
    kernel: Kernel
    output_types: OutputTypes | None = None
    """Declares the outputs. It raises `InputError` for a call that is outside the domain."""
    reference: Hook | None = None
    backward: Hook | None = None
    reference_backward: Hook | None = None
    inputs: Described | Drawn | Varied | Example = field(default_factory=Example)
    calling: Calling | None = None
    mutates: frozenset[int] = frozenset()
    """The positions of the arguments that the kernel writes on purpose, which are results."""
    tolerance: Tolerance = field(default_factory=Tolerance)
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    """What is coarser than the dtypes say, by `precision=` or by the framework's settings."""
    second_order: Hook | None = None
    """With `order=2`: the kernel as an adapter, whose backend differentiates its backward."""
    is_fused: bool = False
    """Whether the reference defines operators, each of which computes 16-bit values in 32 bits."""
    is_built_in: bool = False
    """Whether the backward is the catalogue's, where one that gives no gradient does so on purpose."""
    free_ties: str = "unstable"
    """Where a choice among equal elements is open: in `"all"` selections, the `"unstable"` ones, or `"none"`."""
    is_chained: bool = False
    """Whether the backward is the chain rule over a graph."""
    is_backward_given: bool = False
    """Whether it is `backward=`, and not one that came with the target."""
    is_saved: bool = False
    """Whether the inputs are a counterexample, of which it is only asked if it still fails."""
    failed_part: str = ""
    """Of a counterexample, edited or not. There is no pass unless that part has run again."""
    failed_values: bool = False
    """Whether it was that part's values that were wrong, so that they have to be compared again too."""
    device: str | None = None
    notes: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()

    @property
    def is_replay(self) -> bool:
        """Whether it only asks if one example fails, with nothing varied or shrunk."""
        return isinstance(self.inputs, Example) and self.inputs.domain.opaque


@dataclass(frozen=True)
class Effort:
    """How much to try, and where."""

    seed: int
    examples: int
    seconds: float | None = None
    isolate: bool | None = None
    """Whether the kernel runs in a worker process. `None` means wherever it can be sent to one."""
    timeout: float | None = None
    executor: Executor | None = None
