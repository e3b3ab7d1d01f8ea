"""The boxes that say which code the explorer runs: one for the kernel, and one for each other function of the check."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ipywidgets as widgets

from oplab.checker import Counterexample
from oplab.errors import DefinitionError
from oplab.views import variables
from oplab.views.base import Event, Panel, Surface, TextBox, row
from oplab.views.markup import Html, tag
from oplab.views.replays import Replay, free_names

_UNDER_TEST = ("target", "backward")


@dataclass(frozen=True)
class Code:
    arguments: dict[str, Any]
    """For `Counterexample.rerun`."""
    words: list[str]
    """The same, as Python."""
    remarks: list[str]
    """What the user could not tell from a function's name."""


class CodeBoxes(widgets.VBox):
    """A box holds an expression, which is evaluated in the notebook for each run, so that a repair is what runs.

    Of a saved file's code only names go into a box unasked.
    """

    def __init__(self, owner: Panel, found: Counterexample, given: Mapping[str, Any], run: Callable[[], Any]) -> None:
        """`given` takes the place of what the check had."""
        super().__init__()
        self._replay, self._is_saved, self._local = Replay.read(found.replay), not found.can_rerun, found._local_names
        self._given, self._checked = dict(given), {"target": found._call[0], **found._call[1]} if found._call else {}
        self._given_names = {role: variables.name_of(each, "") for role, each in given.items() if callable(each)}
        roles = ["target", *self._replay.sources, *self._given_names]
        if self._is_saved and len(self._replay.sources) < 2:
            roles += ["reference"] + ["backward"] * (not self._replay.sources and found.failure.part == "backward")
        self._boxes = {role: TextBox(_label(role), on_enter=owner.guarded(run)) for role in dict.fromkeys(roles)}
        self._suggested = dict.fromkeys(self._boxes, "")
        self._hints = Surface()
        self._hints.on_event(owner.guarded(self._use))
        self.children = row(*self._boxes.values(), owner.button("Rerun", run, primary=True)), self._hints

    def close(self) -> None:
        self._given, self._checked = {}, {}
        super().close()

    def refresh(self, offer_names: bool = True) -> None:
        """Cells may have run since. A box that the user has changed is left alone."""
        for role, box in self._boxes.items():
            suggestion = self._suggestion(role)
            value = suggestion if box.value == self._suggested[role] else box.value
            placeholder = "as checked" if self._is_at_hand(role) else "a name or a lambda"
            box.fill(value=value, placeholder=placeholder, **{"options": variables.callables()} if offer_names else {})
            self._suggested[role] = suggestion
        self._hints.show(map(self._hint, self._boxes))

    def read(self) -> Code:
        self.refresh(offer_names=False)
        arguments = (self._replay.options if self._is_saved else {}) | self._given
        words = {role: self._given_names.get(role, repr(each)) or role for role, each in arguments.items()}
        remarks = []
        for role, box in self._boxes.items():
            if text := box.value.strip():
                value = variables.evaluate(text)
                if value is not None and not callable(value) and role not in ("launch", "out"):
                    raise DefinitionError(
                        f"the {_label(role)} must be a function, and {text} is a {type(value).__name__}"
                    )
                if role in self._given or role not in self._checked or value is not self._checked[role]:
                    arguments[role], words[role] = value, text
                    if role in self._checked and text.replace(".", "_").isidentifier():
                        remarks.append(
                            f"{_label(role)}: {text} as the notebook now has it, not the one that was checked"
                        )
            elif self._is_at_hand(role):
                remarks += [f"{_label(role)}: the one that was {'given' if role in self._given else 'checked'}"] * (
                    role in _UNDER_TEST
                )
            elif role == "target" or role in self._replay.sources:
                raise DefinitionError(self._why_missing(role))
        return Code(arguments, [f"{role}={text}" for role, text in words.items()], remarks)

    def _is_at_hand(self, role: str) -> bool:
        return role in self._given or not self._is_saved

    def _why_missing(self, role: str) -> str:
        source = self._replay.sources.get(role, "")
        had = f"the check had {source} as its {_label(role)}, and " * (0 < len(source) < 80)
        leave = "; None leaves it out" * (role != "target")
        return f"{had}a saved file holds no code; define the {_label(role)} in a cell, and name it in the box{leave}"

    # What the check had, in the notebook's words

    def _suggestion(self, role: str) -> str:
        if role in self._given:
            return self._given_names.get(role, "")
        if self._is_saved and not _dotted(self._source(role)):
            return ""
        return self._translated(role) or ""

    def _source(self, role: str) -> ast.expr:
        return ast.parse(self._replay.sources.get(role, "None"), mode="eval").body

    def _translated(self, role: str) -> str | None:
        """`None` if it uses something that the notebook does not have."""
        if role not in self._replay.sources:
            return None
        source = self._source(role)
        free, is_complete = free_names(source), True
        spelled = self._spelled

        class Translation(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> Any:
                nonlocal is_complete
                if not (path := _dotted(node)) or path.partition(".")[0] not in free:
                    return self.generic_visit(node)
                name = spelled(path, role)
                is_complete &= name is not None
                return ast.Name(name or path)

        text = ast.unparse(Translation().visit(source))
        return text if is_complete and (not _dotted(source) or callable(variables.look_up(text))) else None

    def _spelled(self, path: str, role: str) -> str | None:
        root, dot, rest = path.partition(".")
        if root in self._replay.own or root in self._local:
            return None
        here = path if variables.look_up(path) is not None else None
        if root not in self._replay.imports:
            return here
        imported = variables.spelling(self._replay.imports[root] + dot + rest)
        # A cell may repair an imported kernel under its name. A `tanh` in a cell is no repair of NumPy's, though.
        return (here or imported) if role in _UNDER_TEST else (imported or here)

    def _hint(self, role: str) -> Html | None:
        if self._boxes[role].value or self._is_at_hand(role) or role not in self._replay.sources:
            return None
        source = self._replay.sources[role]
        if translated := self._translated(role):
            action: Any = tag("button.copy", "Put it in the box", type="button", data_act="use", data_role=role)
        else:
            origin = self._replay.imports.get(source, "").rpartition(".")[0]
            action = f", from {origin}" * bool(origin) + ". Define or import it in a cell, or name another."
        return tag("div.hint", f"The {_label(role)} was ", tag("span.mono", translated or source), action)

    def _use(self, event: Event) -> None:
        self._boxes[event["role"]].value = self._translated(event["role"]) or ""
        self.refresh(offer_names=False)


def _label(role: str) -> str:
    return "kernel" if role == "target" else role


def _dotted(node: ast.AST) -> str:
    """The name, if that is all that it is."""
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
