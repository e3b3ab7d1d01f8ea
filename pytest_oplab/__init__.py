"""oplab's pytest plugin.

pytest loads it into every project in the environment, so it stands outside the `oplab` package, and imports that only
once the tests have done so, or a flag asks for it.
"""

from __future__ import annotations

from pathlib import Path

import pytest

from pytest_oplab.recorder import Recorder
from pytest_oplab.store import Store
from pytest_oplab.summary import Summary

__all__: list[str] = []

_DEFAULT_REGRESSIONS = "tests/counterexamples"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("oplab", "checking tensor operators with oplab")
    regressions = f"a folder of committed counterexamples to try first (default: {_DEFAULT_REGRESSIONS})"
    group.addoption(
        "--oplab-profile", metavar="NAME", help="how hard to look: dev, ci or thorough (default: OPLAB_PROFILE, or dev)"
    )
    group.addoption("--oplab-seed", metavar="N", type=int, help="the seed of every check that names none itself")
    group.addoption("--oplab-regressions", metavar="FOLDER", help=regressions)
    group.addoption("--oplab-html", metavar="FILE", help="write the report of every verify into one HTML file")
    group.addoption("--oplab-caffe2", action="store_true", help="make `import caffe2` resolve to oplab's facade")
    parser.addini("oplab_regressions", regressions)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.oplab_caffe2:
        import oplab.caffe2

        oplab.caffe2.install()


def pytest_configure(config: pytest.Config) -> None:
    store = Store(config.rootpath / ".oplab", _regressions(config))
    config.pluginmanager.register(Recorder(config, store, _profile(config), _seed(config)), "oplab-recorder")
    if not hasattr(config, "workerinput"):  # under xdist, only the controller sees every test
        config.pluginmanager.register(Summary(config, store), "oplab-summary")


def _profile(config: pytest.Config) -> str | None:
    name = config.getoption("oplab_profile")
    if name is not None:
        from oplab.checker.model.settings import PROFILES

        if name not in PROFILES:
            raise pytest.UsageError(f"--oplab-profile: there is no profile {name!r}; use one of {', '.join(PROFILES)}")
    return name


def _seed(config: pytest.Config) -> int | None:
    seed = config.getoption("oplab_seed")
    if seed is not None and seed < 0:
        raise pytest.UsageError(f"--oplab-seed: a seed is 0 or more, got {seed}")
    return seed


def _regressions(config: pytest.Config) -> Path:
    if given := config.getoption("oplab_regressions"):
        folder = config.invocation_params.dir / given
    elif given := config.getini("oplab_regressions"):
        folder = config.rootpath / given
    else:
        return config.rootpath / _DEFAULT_REGRESSIONS
    if not folder.is_dir():
        raise pytest.UsageError(f"oplab's regression cases are to be in {folder}, which is not a folder; create it")
    return folder
