"""What the facade raises. Caffe2's users catch `RuntimeError`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from oplab.errors import OplabError


class Caffe2Error(OplabError, RuntimeError):
    """An operator, a net or a blob was refused."""


class UnsupportedError(Caffe2Error, NotImplementedError):
    """Caffe2 may have this operator, argument or device, but the facade does not."""


def unsupported(what: str) -> str:
    return f"{what} is not supported by oplab's Caffe2 facade; docs/caffe2.md lists what is"


def missing_names(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for one of Caffe2's modules."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(unsupported(f"{module.removeprefix('oplab.')}.{name}"))

    return refuse
