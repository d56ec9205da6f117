"""Models that disagree with their opset or with their own declarations."""

import numpy as np
import onnx
import pytest

from finn_steps import FinnStepsError, adapt_io, fix_shapes, legalize
from finn_steps.shapes import diagnose
from tests.shapes.graphs import parse, run

X = np.arange(8, dtype=np.float32).reshape(1, 2, 4)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Squeeze <axes = [0]> (x)", X[0]),
        ("y = Squeeze(x, scalar)", X[0]),
        ("y = Squeeze <axes = [0]> (x, scalar)", X[0]),
        ("y = Unsqueeze(x, narrow)", X[None]),
        ("y, rest = Split <axis = 2> (x)", X[..., :2]),
    ],
)
def test_nodes_of_another_opset_are_repaired(nodes, expected):
    model = parse(f"(float[N,2,4] x) => (float[] y) {{ {nodes} }}", 18, scalar=0, narrow=np.int32([0]))
    fixed = fix_shapes(model)
    onnx.checker.check_model(fixed, full_check=True)
    assert fixed.opset_import[0].version == 18 and fix_shapes(fixed) == fixed
    np.testing.assert_array_equal(run(fixed, {"x": X})["y"], expected, strict=True)


def test_a_node_beyond_repair_does_not_hide_its_namesake():
    text = """(float[1,2] x) => (float[] y, float[] z) {
        a = Foo(x)  y = Reshape(x, a)  b = Squeeze <axes = [0]> (x)  z = Reshape(b, seven)
    }"""
    model = parse(text, seven=[7])
    for node in model.graph.node:
        node.name = "same"
    found = [(problem.kind, problem.repairable) for problem in diagnose(model).problems]
    assert found == [("opset", False), ("opset", True), ("mismatch", False)]


def test_a_node_that_only_a_later_opset_can_say_is_not_called_repairable():
    model = parse('(float[2] x) => (float[] y) { y = Einsum <equation = "i->"> (x) }', 11)
    (problem,) = diagnose(model).problems
    assert not problem.repairable and "opset 12" in problem.message


def test_a_wrongly_declared_element_type_is_listed():
    (problem,) = diagnose(parse("(float[N,2] x) => (int64[N,2] y) { y = Relu(x) }")).problems
    assert problem.repairable and "declared as int64, but computed as float" in problem.message


@pytest.mark.parametrize("function", [legalize, fix_shapes, lambda model: adapt_io(model, {})])
def test_a_path_in_place_of_a_model_is_explained(function):
    with pytest.raises(FinnStepsError, match=r"onnx\.load"):
        function("model.onnx")
