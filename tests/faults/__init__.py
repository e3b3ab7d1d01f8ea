"""The fault suite: sound operators, faulty twins of them, and NumPy's and SciPy's own functions.

`tests/checker/test_fault_suite.py` runs it quickly, and `benchmarks/verdicts.py` at length.
"""
