"""KernelBench's files: `Model`, `get_inputs` and `get_init_inputs` in a problem, and `ModelNew` in a solution."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from oplab.errors import DefinitionError
from oplab.nesting import map_leaves


def run_file(path: Path, name: str) -> ModuleType:
    """Triton needs its kernels' module and source, so this is an import, under a name of ours."""
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise DefinitionError(f"{path} is not a Python file; name one such as problem.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Problem:
    def __init__(self, path: Path, seed: int, device: str) -> None:
        self.path, self.seed, self.device = path, seed, device
        try:
            self.module = run_file(path, "oplab_problem")
            if missing := [name for name in ("Model", "get_inputs") if not hasattr(self.module, name)]:
                raise DefinitionError(f"{path} has no {missing[0]}; a problem defines Model and get_inputs")
            self.model = self.built(self.module.Model)
            torch.manual_seed(seed)
            self.inputs = map_leaves(self._placed, list(self.module.get_inputs()))
        except DefinitionError:
            raise
        except (Exception, SystemExit) as error:
            raise DefinitionError(f"the problem {path} raised {type(error).__name__}: {error}; fix it") from error

    def built(self, kind: Any) -> torch.nn.Module:
        """Every model starts from the same seed, as in KernelBench."""
        torch.manual_seed(self.seed)
        arguments = map_leaves(self._placed, list(getattr(self.module, "get_init_inputs", list)()))
        torch.manual_seed(self.seed)
        return kind(*arguments).to(self.device)

    def _placed(self, value: Any) -> Any:
        return value.to(self.device) if torch.is_tensor(value) else value
