import re

import pytest

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

SETUP = "import numpy as np, oplab\nfrom oplab import ops, views\n"


def press(output, name):
    output.get_by_role("button", name=name, exact=True).click()


def test_search_edit_time_check_build_and_export(lab):
    output = lab.run(SETUP + "views.operator_builder(workspace=oplab.Workspace({'<b>w': np.float32([[7, 8]])}))")
    result, x = output.locator(".oplab-tensor td"), output.locator(".oplab-field").first
    output.get_by_placeholder("Search operators").fill("cumsu")
    expect(output.locator(".oplab-catalogue option").first).to_have_text("cumsum")
    output.locator(".oplab-catalogue option").first.click()
    expect(output.locator(".oplab-operator")).to_contain_text("cumsum(x, axis=None)")

    x.locator("input").fill("[[1, 2], [3, 4]]")
    expect(result).to_have_text(["1.0", "3.0", "6.0", "10.0"])
    axis = output.locator(".oplab-attribute input")
    axis.fill("5")
    expect(output.get_by_role("alert")).to_contain_text(re.compile("cumsum: .*5"))
    expect(result).to_have_count(0)
    axis.fill("1")
    expect(result).to_have_text(["1.0", "3.0", "3.0", "7.0"])
    x.locator("select").first.select_option("blob <b>w")
    expect(result).to_have_text(["7.0", "15.0"])
    expect(output.locator(".oplab-line")).to_contain_text("oplab.ops.cumsum(x, axis=1)")

    press(output, "Time")
    expect(output.locator(".oplab-outcome")).to_contain_text(re.compile(r"definition.*float32\[1, 2\].* ±"))
    press(output, "Check")
    expect(output.locator(".oplab-outcome")).to_contain_text("PASS")

    press(output, "Append")
    expect(output.locator("g.input")).to_have_text("<b>w")
    press(output, "Append")
    expect(output.locator("g.forward")).to_have_count(2)
    expect(output.locator(".oplab-line")).to_contain_text("graph.add('cumsum', 'cumsum', axis=1")
    press(output, "Undo")
    expect(output.locator("g.forward")).to_have_count(1)

    press(output, "As Python")
    code = output.locator("pre", has_text="import oplab")
    expect(code).to_contain_text("print(graph(")
    expect(lab.run(code.inner_text())).to_have_text(re.compile(r"(\[\[ 7\. 15\.\]\]\s*){2}"))


def test_a_new_operator_is_checked_where_it_is_written(lab):
    output = lab.run(SETUP + "views.operator_builder('negative')")
    press(output, "New operator")
    editor = output.locator("textarea")
    source = editor.input_value().replace("@numba.njit\n", "")
    editor.fill(source.replace("out[i] = x[i] *", "out[i] = abs(x[i]) *"))
    press(output, "Define and check")
    expect(output.locator(".oplab-nested")).to_contain_text(re.compile("FAIL.*my_op, forward"))
    expect(output.locator(".oplab-catalogue option:checked")).to_have_text("my_op (yours)")
    editor.fill(source + "def (")
    press(output, "Define and check")
    expect(output.get_by_role("alert")).to_contain_text("SyntaxError")
