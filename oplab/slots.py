"""How a lower layer calls a higher one without importing it. `oplab/__init__.py` fills every slot."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import Any


class Slot:
    """Stands for a function of a higher layer. Use it as `slot.call(...)`."""

    call: Callable[..., Any]

    def fill(self, function: Callable[..., Any] | str) -> None:
        """A name such as `"oplab.views:figure"` is imported on the first call, for modules that are slow to load."""

        def load_and_call(*arguments: Any, **keywords: Any) -> Any:
            self.call = pkgutil.resolve_name(str(function))
            return self.call(*arguments, **keywords)

        self.call = load_and_call if isinstance(function, str) else function
