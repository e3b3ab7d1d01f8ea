"""How long the widgets keep you waiting, from the click in a real JupyterLab to the new picture.

    python benchmarks/views.py

It needs Playwright and Chromium, as the browser tests do. docs/explorer.md and docs/graph-view.md give the figures.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

CLICKS = 11

MILLION = """
import numpy as np, oplab
from oplab import ops

def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)

x = np.random.default_rng(0).standard_normal((1000, 1000), dtype=np.float32)
x[765, 432] = 500
explorer = oplab.views.explore(oplab.check(softmax, [x], reference=ops.softmax.definition, seed=0))
explorer
"""
SENT = "explorer.step = 0\nprint(sum(len(getattr(each, 'html', '')) for each in explorer.children) // 1000)"

TEN_THOUSAND = """
def residual(state, weight):
    for _ in range(2500):
        state = state + ops.tanh(ops.matmul(ops.relu(state), weight))
    return state

graph = oplab.trace(residual, np.ones((1, 4), "float32"), np.ones((4, 4), "float32"))
"""

# The page holds the stopwatch, so that Playwright's own polling is left out.
UNTIL_SHOWN = """async (control, [selector, words, typed]) => {
    const output = control.closest(".jp-OutputArea"), start = performance.now();
    if (typed) {
        control.value = typed;
        control.dispatchEvent(new Event("change", {bubbles: true}));
    } else control.click();
    while (!output.querySelector(selector)?.textContent.includes(words)) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


def summary(milliseconds: list[float]) -> str:
    return f"median {statistics.median(milliseconds):.0f} ms, slowest {max(milliseconds):.0f} ms"


def explorer(lab) -> None:
    output, times = lab.run(MILLION), []
    first, smallest = (output.get_by_role("button", name=name) for name in ("First", "Smallest"))
    for _ in range(CLICKS):
        times.append(first.evaluate(UNTIL_SHOWN, [".oplab-groups", "of 1,000,000 wrong"]))
        smallest.evaluate(UNTIL_SHOWN, [".oplab-caption", "the smallest"])
    print(f"explorer, a step to a million elements: {summary(times)}, {lab.run(SENT).inner_text().strip()} kB sent")


def graph_view(lab) -> None:
    lab.run(TEN_THOUSAND)
    start = time.perf_counter()
    output = lab.run("oplab.views.graph_view(graph, node='tanh_1250')")
    output.locator("g.selected").wait_for()
    print(f"graph view, a cell that opens it on 10,000 nodes: {1000 * (time.perf_counter() - start):.0f} ms")
    box = output.get_by_placeholder("Go to a node by name")
    names = [f"tanh_{100 + 200 * at}" for at in range(CLICKS)]
    times = [box.evaluate(UNTIL_SHOWN, ["g.selected", name, name]) for name in names]
    print(f"graph view, going to another neighbourhood: {summary(times)}")


def main() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from tests.views.jupyterlab import JupyterLab, missing_requirement

    if reason := missing_requirement():
        sys.exit(reason)
    with tempfile.TemporaryDirectory() as home, JupyterLab(home) as lab:
        explorer(lab)
        graph_view(lab)


if __name__ == "__main__":
    main()
