"""Runs ONNX's own node tests through `oplab.load`, for the tests and the benchmark."""

import warnings

import numpy as np
import onnx

import oplab
from oplab.operators.opaque import Opaque

NEAR_ZERO = "test_logsoftmax_small_log_probability"
"""These want a log-probability of -3e-8 to three digits. The catalogue rounds it to 0, as PyTorch does."""


def node_cases():
    """Those of one node, on tensors of numbers."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = [
            case for case in collect_testcases() if "_expanded" not in case.name and len(case.model.graph.node) == 1
        ]
    return [case for case in cases if all(_is_numeric(each) for side in case.data_sets[0] for each in side)]


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _is_numeric(value):
    return isinstance(value, np.ndarray | np.generic | onnx.TensorProto) and _array(value).dtype.kind not in "OSU"


def op_type(case):
    return case.model.graph.node[0].op_type


def load(case, folder):
    """The graph and its inputs. Shapes, axes and bounds become initializers, as they are in an exported model."""
    model, fed = onnx.ModelProto(), []
    model.CopyFrom(case.model)
    formal = onnx.defs.get_schema(op_type(case), domain=model.graph.node[0].domain).inputs
    for info, array in zip(model.graph.input, map(_array, case.data_sets[0][0]), strict=True):
        position = list(model.graph.node[0].input).index(info.name)
        role = formal[min(position, len(formal) - 1)]
        is_fixed = role.differentiation_category.name == "NonDifferentiable" and role.name.lower() != "indices"
        if (position and is_fixed and role.type_str != formal[0].type_str) or (op_type(case), position) in _FIXED:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
        else:
            fed.append(array)
    onnx.save(model, folder / "case.onnx")
    return oplab.load(folder / "case.onnx"), fed


_FIXED = {("Clip", 1), ("Clip", 2), ("Pad", 2), ("ConstantOfShape", 0), ("Range", 0), ("Range", 1), ("Range", 2)}


def is_mapped(graph):
    return not any(isinstance(node.operator, Opaque) for node in graph.nodes)


def compare(case, results):
    """With the case's own tolerances, which ONNX's runner widens for bfloat16 as this does."""
    results = results if isinstance(results, tuple) else (results,)
    for got, expected in zip(results, map(_array, case.data_sets[0][1]), strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), case.name
        rtol = max(case.rtol, 2**-6) if expected.dtype == "bfloat16" else case.rtol
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(got, expected, case.name)
        else:
            np.testing.assert_allclose(
                got.astype(complex), expected.astype(complex), rtol, case.atol, err_msg=case.name
            )
