"""How an object of any layer is shown in a notebook. The views are imported only when something is displayed."""

from __future__ import annotations

from typing import Any

from oplab.slots import Slot

mimebundle = Slot()
"""Takes an object and IPython's options, and gives the forms in which a notebook can show it."""
figure = Slot()
"""Takes a benchmark, and gives its Matplotlib figure."""
explorer = Slot()
"""Takes a failure, and gives its explorer. The graph view holds one, which can itself open a graph view."""


class Displayed:
    def _repr_mimebundle_(self, **options: Any) -> Any:
        return mimebundle.call(self, **options)
