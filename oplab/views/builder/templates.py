"""Starting points for a new operator, and running what the user makes of one."""

from __future__ import annotations

import hashlib
import keyword
import linecache
import re
from string import Template

from oplab.errors import DefinitionError
from oplab.operators import Operator

_IMPORTS = "import numba\nimport numpy as np\n\nimport oplab\nfrom oplab import ops\n\n\n"

TEMPLATES = {
    "Elementwise": '''\
@oplab.op(oplab.floats("..."), out="...")
def $name(x):
    """`x * tanh(x)`."""
    return x * np.tanh(x)


@$name.kernel("cpu")
@numba.njit
def _(x, out):
    for i in np.ndindex(x.shape):
        out[i] = x[i] * np.tanh(x[i])


@$name.gradient
def _(grad, output, inputs):
    (x,) = inputs
    t = ops.tanh(x)
    return (grad * (t + x * (1 - t * t)),)
''',
    "Row reduction": '''\
@oplab.op(oplab.floats("n d"), out="n", attrs={"scale": oplab.number(0.5, 2.0)})
def $name(x, scale=1.0):
    """The sum of each row's squares, scaled."""
    return scale * np.square(x).sum(axis=1)


@$name.kernel("cpu")
@numba.njit
def _(x, out, scale):
    for row in range(x.shape[0]):
        total = 0.0
        for column in range(x.shape[1]):
            total += x[row, column] ** 2
        out[row] = scale * total


@$name.gradient
def _(grad, output, inputs, scale):
    (x,) = inputs
    return (2 * scale * x * ops.expand_dims(grad, 1),)
''',
    "Two inputs": '''\
@oplab.op(oplab.floats("n d"), oplab.floats("d"), out="n d")
def $name(x, weight):
    """Each column times its weight."""
    return x * weight


@$name.kernel("cpu")
@numba.njit
def _(x, weight, out):
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            out[row, column] = x[row, column] * weight[column]


@$name.gradient
def _(grad, output, inputs):
    x, weight = inputs
    return grad * weight, ops.sum(grad * x, axis=0)
''',
}


def fill(template: str, name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name) or name in ("np", "numba", "oplab", "ops", "_"):
        raise DefinitionError(f"{name!r} cannot name an operator; use a name such as my_op")
    return _IMPORTS + Template(TEMPLATES[template]).substitute(name=name)


def rename(source: str, old: str, new: str) -> str:
    """Only where the operator is defined and where its parts are attached: an input may have the same name."""
    return re.sub(rf"^(def |@){re.escape(old)}(?=[(.])", rf"\g<1>{new}", source, flags=re.MULTILINE)


def define(source: str) -> Operator:
    """Runs `source` in a namespace of its own, as a cell would, and returns the last operator that it defines."""
    filename = f"<editor {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
    # Tracebacks, Numba's messages and the export all read the source from here.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace = {"__name__": "__main__"}
    exec(compile(source, filename, "exec", dont_inherit=True), namespace)
    defined = [value for value in namespace.values() if isinstance(value, Operator) and not value.built_in]
    if not defined:
        raise DefinitionError("this code defines no operator; decorate the definition with @oplab.op")
    return defined[-1]
