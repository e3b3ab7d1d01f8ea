from scripts.operator_reference import PAGE, reference


def test_the_operator_reference_is_current():
    is_current = PAGE.read_text(encoding="utf-8") == reference()  # A diff of the whole page would take minutes.
    assert is_current, "run: python scripts/operator_reference.py"
