"""Takes part in each check, in the process that runs the test."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import shlex
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_oplab.importing import once_imported
from pytest_oplab.store import Store, fingerprint, read

if TYPE_CHECKING:
    from oplab import Counterexample, Report
    from oplab.checker.model.settings import Saved


@dataclass
class Record:
    """What one test's checks came to. It is plain data, and rides on the test's last report to xdist's controller."""

    reports: list[dict[str, Any]] = field(default_factory=list)
    """The fields of each `Report`, with its file in place of the counterexample."""
    ran: list[str] = field(default_factory=list)
    """The files that a check ran."""
    left_out: dict[str, str] = field(default_factory=dict)
    """By file, why a check that it belongs to did not."""
    damaged: dict[str, str] = field(default_factory=dict)
    """By file, why it does not open."""


@dataclass
class _Test:
    id: str
    record: Record = field(default_factory=Record)
    known: dict[str, Path] = field(default_factory=dict)
    """Files by fingerprint. The first of each is kept, since it has the shrinking that a rerun lacks."""
    created: list[Path] = field(default_factory=list)
    failed: bool = False


class Recorder:
    def __init__(self, config: pytest.Config, store: Store, profile: str | None, seed: int | None) -> None:
        self.config, self.store, self.profile, self.seed = config, store, profile, seed
        self.test = _Test("")
        self.opened: dict[Path, Counterexample] = {}
        self.stack = contextlib.ExitStack()
        config.add_cleanup(self.stack.close)
        self.stack.enter_context(once_imported("oplab", self._take_part))

    def _take_part(self) -> None:
        from oplab.checker.model import settings

        hooks = {"saved": self._saved, "verified": self._verified}
        self.stack.enter_context(settings.using(profile=self.profile, seed=self.seed, **hooks))

    def _saved(self, name: str) -> Iterator[Saved]:
        from oplab import FormatError
        from oplab.checker.model.settings import Saved

        for path in self.store.files_for(self.test.id):
            try:
                found = self.opened[path] = self.opened.get(path) or read(path)
            except (FormatError, OSError) as error:
                self.test.record.damaged[str(path)] = str(error)
                continue
            if found.name == name:
                self.test.known.setdefault(fingerprint(found), path)
                yield Saved(found.example, functools.partial(self._tried, path))

    def _tried(self, path: Path, why_not: str | None) -> None:
        if why_not is None:
            self.test.record.ran.append(str(path))
        else:
            self.test.record.left_out[str(path)] = why_not

    def _verified(self, report: Report) -> str | None:
        from oplab import FormatError

        fields = {each.name: getattr(report, each.name) for each in dataclasses.fields(report)}
        fields.update(name=f"{report.name} in {self.test.id}", counterexample=None)
        if not report.passed or self.config.getoption("oplab_html"):
            self.test.record.reports.append(fields)
        if report.counterexample is None:
            return None
        try:
            path = self._file_of(report.counterexample)
        except (FormatError, OSError) as error:
            return f"The counterexample could not be saved: {error}"
        fields["counterexample"] = str(path)
        return (
            f"Saved, and tried first from now on. To step through it in a notebook:\n"
            f"  oplab lab {shlex.quote(shown(self.config, path))}"
        )

    def _file_of(self, found: Counterexample) -> Path:
        key = fingerprint(found)
        if key not in self.test.known:
            self.test.known[key] = self.store.save(self.test.id, found)
            self.test.created.append(self.test.known[key])
        return self.test.known[key]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.test = _Test(nodeid)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self.test.failed |= report.failed
        verdict = getattr(call.excinfo and call.excinfo.value, "report", None)
        if replay := getattr(getattr(verdict, "counterexample", None), "replay", None):
            report.sections.append(("oplab replay, ready to paste", replay))  # the traceback starts each line with E
        if report.when == "teardown":
            if not self.test.failed:
                self._forget_expected_failures()
            if self.test.record != Record():
                report.oplab = json.dumps(vars(self.test.record), default=float)  # type: ignore[attr-defined]
            self.test = _Test("")
        return report

    def _forget_expected_failures(self) -> None:
        """A test that passes, or is an xfail, meant its checks to fail: its next run should start afresh."""
        for path in self.test.created:
            path.unlink(missing_ok=True)
        self.test.record.reports = [each for each in self.test.record.reports if each["verdict"] == "pass"]


def shown(config: pytest.Config, path: Path) -> str:
    here = config.invocation_params.dir
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
