"""Gathers what all the tests recorded: the section at the end of the run, and the HTML report."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_oplab.recorder import Record, shown
from pytest_oplab.store import Store, has_owner, read

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter


class Summary:
    def __init__(self, config: pytest.Config, store: Store) -> None:
        self.config, self.store = config, store
        self.whole = Record()
        self.html_outcome = ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if text := getattr(report, "oplab", None):
            record = Record(**json.loads(text))
            self.whole.reports += record.reports
            self.whole.ran += record.ran
            self.whole.left_out |= record.left_out
            self.whole.damaged |= record.damaged

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A regression case that could not run must not leave the run green.
        # One that belongs to no test may be for a check that was deselected.
        owed = [*self.whole.damaged, *filter(has_owner, self._left_out())]
        is_complete = not any(Path(path).is_relative_to(self.store.regressions) for path in owed)
        if file := self.config.getoption("oplab_html"):
            try:
                self._write_html(self.config.invocation_params.dir / file)
                self.html_outcome = f"HTML report: {file}"
            except (OSError, ValueError) as error:  # a test may have removed or damaged a saved file
                self.html_outcome, is_complete = f"the HTML report could not be written: {error}", False
        if not is_complete and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _left_out(self) -> dict[str, str]:
        """The regression cases that were handed to checks, of which none ran them."""
        never_ran = set(map(str, self.store.committed)) - set(self.whole.ran)
        return {path: reason for path, reason in self.whole.left_out.items() if path in never_ran}

    def _write_html(self, path: Path) -> None:
        from oplab import Report
        from oplab.views import html_report
        from oplab.writing import write_atomically

        reports = []
        for fields in sorted(self.whole.reports, key=lambda fields: fields["name"]):
            reports.append(report := Report(**fields))
            report.counterexample = read(Path(file)) if (file := fields["counterexample"]) else None
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, html_report(reports).encode(errors="backslashreplace"))

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        lines = [*self._failures(), *self._regressions(), *filter(None, [self.html_outcome])]
        if lines or self.whole.damaged:
            terminalreporter.section("oplab")
        for problem in self.whole.damaged.values():
            terminalreporter.line(f"NOT TRIED  {problem}", red=True)
        for path, reason in self._left_out().items():
            terminalreporter.line(f"NOT TRIED  {shown(self.config, Path(path))}: {reason}", red=True)
        for line in lines:
            terminalreporter.line(line)

    def _failures(self) -> Iterator[str]:
        # Under `@given`, one test's check fails many times over, and the last is the smallest.
        files = {fields["name"]: fields["counterexample"] for fields in self.whole.reports if fields["counterexample"]}
        for name, file in files.items():
            yield f"{name}\n  oplab lab {shlex.quote(shown(self.config, Path(file)))}"
        if any(Path(file).is_relative_to(self.store.failures) for file in files.values()):
            yield f"To keep one as a regression case, move it into {shown(self.config, self.store.regressions)}"

    def _regressions(self) -> Iterator[str]:
        if not (cases := self.store.committed):
            return
        ran = set(self.whole.ran)
        unmatched = [path for path in cases if str(path) not in ran]
        hint = "; -v lists the others" if unmatched and self.config.get_verbosity() < 1 else ""
        yield f"{len(cases) - len(unmatched)} of {len(cases)} regression cases ran{hint}"
        if not hint:
            yield from (f"  not run: {shown(self.config, path)}" for path in unmatched)
