"""The one door from any layer to the notebook views, which are imported only when something is displayed."""

from __future__ import annotations

from typing import Any


class Displayed:
    def _repr_mimebundle_(self, **options: Any) -> Any:
        from oplab.views import mimebundle

        return mimebundle(self, **options)


def figure(shown: Any) -> Any:
    from oplab.views import figure

    return figure(shown)
