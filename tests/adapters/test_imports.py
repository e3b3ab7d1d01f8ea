import subprocess
import sys

import pytest

from oplab import adapters


def test_no_framework_is_loaded_until_it_is_used():
    code = "import sys, oplab; oplab.adapters.from_torch; assert not {'torch', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.parametrize(("maker", "extra"), [("from_torch", "torch"), ("to_torch", "torch"), ("from_jax", "jax")])
def test_a_missing_framework_says_how_to_install_it(maker, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ModuleNotFoundError, match=f"pip install {extra}"):
        getattr(adapters, maker)(abs)
