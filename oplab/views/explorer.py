"""The counterexample explorer: step through the shrinking, try other values, and rerun, save or copy the result."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from oplab.checker import Counterexample, Report
from oplab.checker.model.failure import format_index
from oplab.errors import DefinitionError, InputError
from oplab.loading import load
from oplab.views import variables
from oplab.views.base import Event, Panel, Surface, hold, row, set_visible
from oplab.views.edits import Edits
from oplab.views.markup import Html, code_block, standalone, tag
from oplab.views.replays import call_in, counterexample_of, regression_test, slug
from oplab.views.reports import counterexample_html, failure_headline, findings_html, headline
from oplab.views.steps import has_slopes, input_tensors, named_arrays, step_caption, step_groups, timeline
from oplab.views.tensor_view import TensorView
from oplab.views.tensors import Group, Index, Tensor, format_element

_PLAY_INTERVAL_MS = 600


class Explorer(Panel):
    """Made by `oplab.views.explore`, or by displaying a failing report. Set `step` to move through the shrinking."""

    def __init__(
        self, found: Report | Counterexample | str | os.PathLike[str], target: Any = None, **keywords: Any
    ) -> None:
        path = os.fspath(found) if isinstance(found, str | os.PathLike) else None
        counterexample = counterexample_of(load(path) if path else found)
        super().__init__()
        self.counterexample = counterexample
        self.report: Report | None = None
        """Of the latest run from here."""
        self._default_name = f"oplab.load({path!r})" if path else "counterexample"
        self._call = call_in(counterexample.replay)
        self._given = ({} if target is None else {"target": target}) | keywords
        self._inputs: list[Tensor] = []
        self._picked: tuple[str, Index] | None = None
        self._headline, self._findings = Surface(), Surface()
        self._tensors = TensorView(self, on_pick=self._pick)
        self._findings.show(findings_html(counterexample))
        parts = self._stepper(), self._tensors, self._editor(), self._findings, *self._actions()
        self.lay_out(self._headline, *parts)
        self._show_step()

    # What a click does, for Python

    @property
    def step(self) -> int:
        return int(self._player.value)

    @step.setter
    def step(self, step: int) -> None:
        count = len(self.counterexample.steps)
        if not -count <= step < count:
            raise InputError(f"there is no step {step}; they run from 0 to {count - 1}")
        self._player.value = step % count

    def edit(self, name: str, index: Sequence[int], value: Any) -> Report:
        """Changes one element of this step's inputs, on top of earlier edits, and runs the example again."""
        arguments, words = self._code_to_run()
        self._edits.set(name, tuple(index), value)
        self._picked = name, tuple(index)
        example = self._edits.example()
        self.report = report = self.counterexample.rerun(example=example, **arguments)
        if report.counterexample:
            self._show_tensors(step_groups(report.counterexample.steps[0], self.counterexample.steps[self.step]))
        else:
            self._show_tensors([("inputs, edited", input_tensors(example, self._edits.original))])
        self._edit_outcome.show(_outcome(report, "with this edit"))
        set_visible(self._undo, True)
        call = f"{self._name}.rerun({', '.join(['example=example', *words])})"
        self.show_line(f"{self._edits.code(f'{self._name}.steps[{self.step}].example')}\n{call}")
        return report

    def rerun(self) -> Report:
        """Runs the smallest example on the code that the notebook now has under the names in the boxes."""
        arguments, words = self._code_to_run(repaired=True)
        self.report = self.counterexample.rerun(**arguments)
        self._outcome.show(_outcome(self.report, "on the smallest example"))
        self.show_line(f"{self._name}.rerun({', '.join(words)})")
        return self.report

    def static(self) -> tuple[str, Html]:
        return repr(self.counterexample), standalone(counterexample_html(self.counterexample))

    def close(self) -> None:
        with contextlib.suppress(AttributeError):  # a widget is closed again when it is collected
            del self.counterexample, self.report, self._inputs, self._edits
        super().close()

    @property
    def _name(self) -> str:
        return variables.name_of(self.counterexample, self._default_name)

    # Stepping

    def _stepper(self) -> widgets.Widget:
        last = len(self.counterexample.steps) - 1
        self._player = widgets.Play(last, max=last, interval=_PLAY_INTERVAL_MS, show_repeat=False, tooltip="Play")
        self.watch(self._player, self._stepped)
        self._timeline, self._caption = Surface(), Surface()
        self._timeline.on_event(self.guarded(self._on_timeline))
        buttons = [
            self.button("First", lambda: self._go(0), tooltip="The first failure found"),
            self.button("Back", lambda: self._go(self.step - 1), tooltip="The step before"),
            self.button("Next", lambda: self._go(self.step + 1), tooltip="The next step"),
            self.button("Smallest", lambda: self._go(last), tooltip="The smallest failure"),
        ]
        stepper = widgets.VBox([row(self._player, *buttons, self._timeline).add_class("oplab-stepper"), self._caption])
        set_visible(stepper, last > 0)
        return stepper

    def _go(self, step: int) -> None:
        self._player.playing = False
        self._player.value = min(max(step, 0), self._player.max)

    def _on_timeline(self, event: Event) -> None:
        self._go(int(event["step"]) if event["act"] == "step" else self.step + event["right"] - event["down"])

    def _stepped(self, step: int) -> None:
        self._show_step()
        self.show_line(f"{self._name}.steps[{step}]")

    def _show_step(self) -> None:
        steps, at = self.counterexample.steps, self.step
        self._edits, self._picked = Edits(steps[at].example), None
        self._headline.show(failure_headline(self.counterexample.name, steps[at]))
        self._timeline.show(timeline(steps, at, live=True))
        self._caption.show(step_caption(steps, at))
        self._edit_outcome.show()
        set_visible(self._undo, False)
        self._show_tensors(step_groups(steps[at], steps[at - 1] if at else None))

    def _show_tensors(self, groups: Sequence[Group]) -> None:
        inputs = next(items for title, items in groups if title.startswith("inputs"))
        self._inputs = [each for each in inputs if isinstance(each, Tensor) and each.array.size]
        name, index = self._picked or ("", ())
        tensor = next((each for each in self._inputs if each.name == name), next(iter(self._inputs), None))
        self._tensors.show_groups(groups, tensor)
        set_visible(self._edit_row, tensor is not None)
        if tensor and self._picked:
            self._tensors.pick(tensor, index)
        elif tensor:
            self._pick(tensor, self._tensors.cursor(tensor))

    # Editing

    def _editor(self) -> widgets.Widget:
        self._value = _box("")
        run = self.guarded(lambda *_: self._picked and self.edit(*self._picked, self._value.value))
        self._value.on_msg(lambda _box, message, _buffers: message.get("event") == "submit" and run())
        self._undo = self.button("Undo edits", self._show_step)
        self._edit_outcome = Surface()
        again = self.button("Run with this value", run, tooltip="Click any input's cell, change it here, and run")
        self._edit_row = row(self._value, again, self._undo, self._edit_outcome)
        return self._edit_row

    def _pick(self, tensor: Tensor, index: Index) -> None:
        """A click on a result chooses the same element of an input of that shape."""
        alike = [each for each in self._inputs if each.array.shape == tensor.array.shape]
        if alike:
            name = tensor.name if tensor in alike else alike[0].name
            self._picked = name, index
            self._value.description = f"{name}{format_index(index)} ="
            self._value.value = format_element(named_arrays(self._edits.example())[name][index])

    # The actions

    def _actions(self) -> list[widgets.Widget]:
        found = self.counterexample
        names = self._call.names | ({} if found.can_rerun or len(self._call.names) > 1 else {"reference": ""})
        self._boxes = {}
        for role, name in names.items():
            is_at_hand = found.can_rerun or role in self._given
            value = "" if role in self._given or (is_at_hand and not variables.is_defined(name)) else name
            self._boxes[role] = _box(
                "kernel" if role == "target" else role, value, "as checked" if is_at_hand else "name"
            )
        self._file = _box("file", f"{slug(found.name)}.oplab")
        self._drawers = {
            "rerun": row(*self._boxes.values(), self.button("Rerun", self.rerun, primary=True)),
            "save": row(self._file, self.button("Save", self._save, primary=True)),
        }
        self._outcome, self._inner = Surface(), widgets.VBox()
        buttons = [
            self.button("Rerun on a repair…", lambda: self._open("rerun"), icon="redo"),
            self.button("Save as…", lambda: self._open("save"), icon="save"),
            self.button("Copy as a test", self._copy_test, icon="copy"),
        ]
        if any(map(has_slopes, found.steps)):
            buttons.append(self.button("Gradient plots", self._show_gradients, icon="chart-line"))
        if found.graph is not None and found.cause is not None:
            buttons.append(self.button("Node at fault", self._show_node, icon="project-diagram"))
        self._open(None)
        return [row(*buttons).add_class("oplab-actions"), *self._drawers.values(), self._outcome, self._inner]

    def _open(self, drawer: str | None, *inner: widgets.Widget) -> None:
        for name, each in self._drawers.items():
            set_visible(each, name == drawer)
        if drawer == "rerun":
            for box in self._boxes.values():
                box.options = variables.callables()
        self._outcome.show()
        self.show_line("")
        hold(self._inner, *inner)

    def _code_to_run(self, repaired: bool = False) -> tuple[dict[str, Any], list[str]]:
        """The arguments of `Counterexample.rerun`, and how to write them.

        The boxes name a repair. Anything else runs the code that failed, if that is at hand.
        """
        found = self.counterexample
        arguments = ({} if found.can_rerun else self._call.options) | self._given
        words = {
            role: variables.name_of(each, role) if callable(each) else repr(each) for role, each in arguments.items()
        }
        for role, box in self._boxes.items():
            if (name := box.value.strip()) and (repaired or not found.can_rerun):
                if not variables.is_defined(name):
                    set_visible(self._drawers["rerun"], True)
                arguments[role], words[role] = variables.look_up(name), name
        if not found.can_rerun and "target" not in arguments:
            set_visible(self._drawers["rerun"], True)
            raise DefinitionError("a saved file holds no code; define the kernel in a cell, and name it in the box")
        return arguments, [f"{role}={name}" for role, name in words.items()]

    def _save(self) -> None:
        path = Path(self._file.value.strip()).expanduser()
        if path.exists():
            raise InputError(f"{path} exists; choose another name, or replace it with .save({str(path)!r})")
        self.counterexample.save(path)
        self._outcome.show(tag("div.outcome", "Saved ", tag("b.mono", path.resolve()), ", with every step."))
        self.show_line(f"{self._name}.save({str(path)!r})")

    def _copy_test(self) -> None:
        self._open(None)
        advice = tag("div.faint", "Paste it into a test file, and import there whatever this notebook defines.")
        self._outcome.show(tag("div.outcome", code_block(regression_test(self.counterexample), at_once=True), advice))
        self.show_line(f"print(oplab.views.regression_test({self._name}))")

    def _show_gradients(self) -> None:
        from oplab.studies import study_gradient
        from oplab.views.gradient_view import GradientView

        arguments, words = self._code_to_run()
        source = f"oplab.views.gradients({', '.join([*words, f'inputs={self._name}', f'step={self.step}'])})"
        study = study_gradient(inputs=self.counterexample, step=self.step, **arguments)
        self._open(None, GradientView(study, source))
        self.show_line(source)

    def _show_node(self) -> None:
        from oplab.views.graph import GraphView

        found = self.counterexample
        assert found.graph is not None
        node = found.node if found.node and found.node in found.graph else None  # A rewrite may have removed it.
        self._open(None, GraphView(found.graph, found.cause, node=node))
        self.show_line(f"oplab.views.graph_view({self._name}.graph, {self._name}.cause, node={node!r})")


def counterexample_bundle(found: Counterexample) -> dict[str, Any]:
    return Explorer(found)._repr_mimebundle_()


def _box(label: str, value: str = "", placeholder: str = "") -> widgets.Combobox:
    box = widgets.Combobox(value=value, description=label, placeholder=placeholder, layout={"width": "auto"})
    return box.add_class("oplab-mono").add_class("oplab-fit")


def _outcome(report: Report, where: str) -> Html:
    if report.counterexample:
        failure = report.counterexample.steps[0]
        words = f" {where}, {failure.part}: {failure.message}"
    else:
        words = f" {where}" if report.passed else f" {where}: {report.summary}"
    return tag("div.outcome", headline(report.verdict, report.name, words), role="status")
