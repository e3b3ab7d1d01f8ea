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
from oplab.errors import InputError, OplabError
from oplab.loading import load
from oplab.views import variables
from oplab.views.base import Event, Panel, Surface, TextBox, hold, row, set_visible
from oplab.views.code_boxes import Code, CodeBoxes
from oplab.views.edits import Edits
from oplab.views.markup import Html, code_block, error_html, standalone, tag
from oplab.views.replays import counterexample_of, regression_test, slug, what_a_test_needs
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
        given = ({} if target is None else {"target": target}) | keywords
        self._code = CodeBoxes(self, counterexample, given, self.rerun)
        self._wants_plots = False
        self._edits = Edits(counterexample.example)
        self._inputs: list[Tensor] = []
        self._picked: tuple[str, Index] | None = None
        self._headline, self._findings = Surface(), Surface()
        self._tensors = TensorView(self, on_pick=self._pick)
        self._findings.show(findings_html(counterexample))
        parts = self._stepper(), self._tensors, self._editor(), self._findings, *self._actions()
        self.lay_out(self._headline, *parts)
        self._show_step()
        if not counterexample.can_rerun:  # Which code runs is the file's word, so it is in sight before any does.
            self._open("rerun")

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
        code = self._code_to_run()
        edits = self._edits.with_value(name, tuple(index), value)
        example, step = edits.example(), self.counterexample.steps[self.step]
        self._edit_outcome.show()
        self.report = report = self.counterexample.rerun(example=example, **code.arguments)
        self._edits, self._picked = edits, (name, tuple(index))
        if report.counterexample:
            self._show_tensors(step_groups(report.counterexample.steps[0], step))
        else:
            self._show_tensors([("inputs, edited", input_tensors(example, step.example))])
        self._headline.show(_headline(report, f"on step {self.step}, edited"))
        self._edit_outcome.show(_outcome(report, "with this edit", code))
        set_visible(self._undo, True)
        self._update_plots()
        self.show_line(self._call(f"{self._name}.rerun", code, edited=True))
        return report

    def rerun(self) -> Report:
        """Runs the smallest example on the code that the notebook now has under the names in the boxes."""
        self._outcome.show()
        code = self._code_to_run()
        self.report = self.counterexample.rerun(**code.arguments)
        self._outcome.show(_outcome(self.report, "on the smallest example", code))
        self.show_line(self._call(f"{self._name}.rerun", code))
        return self.report

    def static(self) -> tuple[str, Html]:
        return repr(self.counterexample), standalone(counterexample_html(self.counterexample))

    def close(self) -> None:
        with contextlib.suppress(AttributeError):  # a widget is closed again when it is collected
            del self.counterexample, self.report, self._inputs, self._edits, self._code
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
        self._show_tensors(step_groups(steps[at], steps[at - 1] if at else None))
        self._headline.show(failure_headline(self.counterexample.name, steps[at]))
        self._timeline.show(timeline(steps, at, live=True))
        self._caption.show(step_caption(steps, at))
        self._edit_outcome.show()
        set_visible(self._undo, False)
        self._update_plots()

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
        run = self.guarded(lambda: self._picked and self.edit(*self._picked, self._value.value))
        self._value: TextBox = TextBox(on_enter=run)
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
            label, value = f"{name}{format_index(index)} =", named_arrays(self._edits.example())[name][index]
            # What was just typed stays as it is, since the user may be typing on.
            if label != self._value.description or self._edits.latest != (name, index, self._value.value):
                self._value.fill(description=label, value=format_element(value))

    # The actions

    def _actions(self) -> list[widgets.Widget]:
        found = self.counterexample
        self._file = TextBox("file", f"{slug(found.name)}.oplab", on_enter=self.guarded(self._save))
        self._drawers = {"rerun": self._code, "save": row(self._file, self.button("Save", self._save, primary=True))}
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
        actions = row(*buttons).add_class("oplab-actions")
        return [actions, *self._drawers.values(), self.problem, self._outcome, self._inner]

    def _open(self, drawer: str | None, *inner: widgets.Widget) -> None:
        for name, each in self._drawers.items():
            set_visible(each, name == drawer)
        if drawer == "rerun":
            self._code.refresh()
        self._outcome.show()
        self.show_line("")
        self._wants_plots = False
        hold(self._inner, *inner)

    def _code_to_run(self) -> Code:
        try:
            return self._code.read()
        except OplabError:
            set_visible(self._code, True)
            raise

    def _call(self, function: str, code: Code, *words: str, edited: bool = False) -> str:
        """Python for a call of `function` with that code, and on the edited example if it is for that."""
        call = f"{function}({', '.join([*words, *['example=example'] * edited, *code.words])})"
        edits = [self._edits.code(f"{self._name}.steps[{self.step}].example")] if edited else []
        return "\n".join([*variables.imports_for(call), *edits, call])

    def _save(self) -> None:
        self._outcome.show()
        if not (name := self._file.value.strip()):
            raise InputError(f"the file needs a name, such as {slug(self.counterexample.name)}.oplab")
        path = Path(os.path.expanduser(name))
        try:
            if path.is_dir():
                raise InputError(f"{path} is a folder; add the name of a file to it")
            if os.path.lexists(path):
                raise InputError(f"{path} exists; choose another name, or replace it with .save({str(path)!r})")
            if not path.parent.is_dir():
                raise InputError(f"there is no folder {path.parent.absolute()}; make it first, or choose another")
            self.counterexample.save(path)
        except OplabError:
            raise
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{name!r} could not be written: {reason}; choose another name or folder") from None
        saved = ["Saved ", tag("b.mono", path.resolve()), ", with every step", self._without_edits, "."]
        self._outcome.show(tag("div.outcome", saved))
        self.show_line(f"{self._name}.save({str(path)!r})")

    @property
    def _without_edits(self) -> str:
        return ", and without your edits" * bool(self._edits.values)

    def _copy_test(self) -> None:
        self._open(None)
        try:
            test = regression_test(self.counterexample)
        except OSError as error:
            raise InputError(
                f"the example is too large for a test to hold, and {error.filename} could not be written: "
                f"{error.strerror}; call oplab.views.regression_test({self._name}, folder=...)"
            ) from None
        steps = "; ".join(["Paste it into a test file", *what_a_test_needs(test)])
        advice = tag("div.faint", f"The smallest example{self._without_edits}. {steps}.")
        self._outcome.show(tag("div.outcome", code_block(test, at_once=True), advice))
        self.show_line(f"print(oplab.views.regression_test({self._name}))")

    def _show_gradients(self) -> None:
        self._open(None)
        self._wants_plots = True
        self.show_line(self._update_plots())

    def _update_plots(self) -> str:
        """They are always of the example on show, or else gone. Gives the Python that makes them."""
        if not self._wants_plots:
            return ""
        from oplab.studies import study_gradient
        from oplab.views.gradient_view import GradientView

        is_edited = bool(self._edits.values)
        hold(self._inner, waiting := Surface())
        waiting.show(tag("div.outcome.faint", "Measuring the gradient…"))
        try:
            code, example = self._code_to_run(), self._edits.example() if is_edited else None
            study = study_gradient(inputs=self.counterexample, step=self.step, example=example, **code.arguments)
            words = f"inputs={self._name}", f"step={self.step}"
            source = self._call("oplab.views.gradients", code, *words, edited=is_edited)
            plots = GradientView(study, source, f"step {self.step}{', edited' * is_edited}")
        except (Exception, KeyboardInterrupt) as error:
            waiting.show(error_html(error))
            return ""
        hold(self._inner, plots)
        return source

    def _show_node(self) -> None:
        from oplab.views.graph import GraphView

        found = self.counterexample
        assert found.graph is not None
        node = found.node if found.node and found.node in found.graph else None  # A rewrite may have removed it.
        self._open(None, GraphView(found.graph, found.cause, node=node))
        self.show_line(f"oplab.views.graph_view({self._name}.graph, {self._name}.cause, node={node!r})")


def counterexample_bundle(found: Counterexample) -> dict[str, Any]:
    return Explorer(found)._repr_mimebundle_()


def _headline(report: Report, where: str) -> Html:
    if report.counterexample:
        failure = report.counterexample.steps[0]
        words = f" {where}, {failure.part}: {failure.message}"
    else:
        words = f" {where}" if report.passed else f" {where}: {report.summary}"
    return headline(report.verdict, report.name, words)


def _outcome(report: Report, where: str, code: Code) -> Html:
    remarks = [*code.remarks, *(report.skipped if report.passed else ())]
    status = tag("div", _headline(report, where), role="status")
    return tag("div.outcome", status, (tag("div.faint", each) for each in remarks))
