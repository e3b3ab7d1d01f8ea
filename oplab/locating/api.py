"""`locate`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from oplab.checker.report import replay
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.locating.results import Location


def locate(
    model: Any,
    inputs: Any,
    *,
    reference: Any,
    attrs: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    precision: str | None = None,
    order: int = 1,
    seed: int | None = None,
    isolate: bool | None = None,
    timeout: float | None = None,
) -> Location:
    """Where does a PyTorch model differ from a plain one?

    Each submodule that both have is judged alone, forward and backward, on the inputs that reach it in `model`. So an
    error that it inherits is not its own. The other arguments are those of `check`.
    """
    torch = sys.modules.get("torch")
    for name, each in (("model", model), ("reference", reference)):
        if not (torch and isinstance(each, torch.nn.Module)):
            raise DefinitionError(f"locate: {name} must be a PyTorch module, got {type(each).__name__}; or use check")
    if order not in (0, 1):
        raise DefinitionError(f"locate: order must be 1, or 0 for no gradient; got {order!r}")
    arguments = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
    options: dict[str, Any] = {"rtol": rtol, "atol": atol, "precision": precision, "order": order}
    options |= {"isolate": isolate, "timeout": timeout, "variables": replay.caller_variables()}
    from oplab.locating.search import Search  # It loads PyTorch.

    return Search(Request(model, arguments, reference, attrs=attrs or {}, seed=seed, **options)).run()
