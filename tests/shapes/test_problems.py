import numpy as np
import pytest

from finn_steps import FinnStepsError, fix_shapes
from finn_steps.graph.nodes import QONNX_DOMAIN
from finn_steps.shapes import diagnose
from tests.shapes.graphs import parse, shape_of


def ones(*shape):
    return np.ones(shape, np.float32)


def indices(*shape):
    return np.zeros(shape, np.int64)


@pytest.mark.parametrize(
    ("node", "a", "b", "said"),
    [
        ("Reshape(x, a)", [1, 1, 6], 0, "[1, 4, 6] (24 elements) into [1, 1, 6] (6)"),
        ("Reshape(x, a)", [0, 5, -1], 0, "into [1, 5, -1] (a multiple of 5)"),
        ("Reshape(x, a)", [-1, -1], 0, "does not fit"),
        ("Expand(x, a)", [3, 6], 0, "broadcast [1, 4, 6] with [3, 6]"),
        ("Add(x, a)", ones(5, 6), 0, "broadcast [1, 4, 6] with [5, 6]"),
        ("Add(x, a)", indices(6), 0, "int64"),
        (f"{QONNX_DOMAIN}.Quant(x, a, b, b)", ones(4), 0.0, "broadcast [1, 4, 6] with [4]"),
        ("MatMul(x, a)", ones(4, 6), 0, "multiply [1, 4, 6] by [4, 6]"),
        ("Gemm <transB = 1> (a, a, b)", ones(2, 3), ones(3), "add [3] to its product [2, 2]"),
        ('Einsum <equation = "btc,cd->btd"> (x, a)', ones(5, 2), 0, "label 'c' the sizes 6 and 5"),
        ("Conv(x, a)", ones(2, 3, 1), 0, "for 3 channels, but [1, 4, 6] has 4"),
        ("Conv(x, a, b)", ones(2, 4, 1), ones(3), "bias [3] for 2 output channels"),
        ("Conv(x, a)", ones(2, 4, 9), 0, "output of shape [1, 2, -2]"),
        ("MaxPool <kernel_shape = [2], strides = [0]> (x)", 0, 0, "strides [0]"),
        ("MaxPool <kernel_shape = [2, 2]> (x)", 0, 0, "kernel_shape [2, 2] for the spatial axes"),
        ("MaxUnpool <kernel_shape = [2]> (x, a)", indices(4), 0, "indices [4] for [1, 4, 6]"),
        ("SplitToSequence(x, a)", 0, 0, "into pieces of 0"),
        ("BatchNormalization(x, a, a, a, a)", ones(6), 0, "[6]"),
        ("LayerNormalization(x, a)", ones(4), 0, "broadcast [4] to [1, 4, 6]"),
        ("Concat <axis = 1> (x, a)", ones(1, 4, 5), 0, "'a' [1, 4, 5]"),
        ("Gather <axis = 1> (x, a)", [1, 4], 0, "index 4 for axis 1"),
        ("GatherElements(x, a)", indices(1, 5, 6), 0, "cannot index [1, 4, 6] with [1, 5, 6]"),
        ("ScatterElements(x, a, b)", indices(1, 2, 6), ones(1, 3, 6), "updates [1, 3, 6]"),
        ("ScatterND(x, a, b)", indices(1, 4, 2), ones(1, 1, 6), "updates [1, 1, 6] where indices [1, 4, 2]"),
        ("ScatterND(x, a, b)", [[0, 4]], ones(1, 6), "index [0, 4] outside [1, 4, 6]"),
    ],
)
def test_a_mismatch_names_the_node_and_both_shapes(node, a, b, said):
    model = parse(f"(float[1,4,6] source) => (float[] y) {{ x = Relu(source)  y = {node} }}", a=a, b=b)
    (problem,) = diagnose(model).problems
    assert problem.node == "y_node" and said in problem.message
    if "(x" in node:
        assert problem.inputs == ["source"] and "'x' [1, 4, 6], from input 'source'" in problem.message


def test_an_omitted_last_input_does_not_crash_folding():
    model = parse("() => (float[] y) { y = ReduceSum(a) }", a=ones(2, 0))
    model.graph.node[0].input.append("")
    assert shape_of(fix_shapes(model), "y") == (1, 1)


@pytest.mark.parametrize(("a", "b"), [(4, 0), (-(2**63), -1)])
@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_divisions_that_trap_are_not_run(op, a, b):
    with pytest.raises(FinnStepsError, match="divides"):
        fix_shapes(parse(f"() => (int64 y) {{ y = {op}(a, b) }}", a=a, b=b))


def test_problems_behind_and_beside_the_first_are_found_and_none_twice():
    text = """(float[1,1,8] token, float[1,4,8] cache, float[2,len] other) => (float[] y, float[] z) {
        wide = Expand(token, full)
        row = Reshape(wide, single)
        stored = ScatterND(cache, places, row)
        y = Softmax(stored)
        dims = Shape(other)
        same = Reshape(other, dims)
        z = Add(other, three)
    }"""
    model = parse(text, full=[1, 4, 8], single=[1, 1, 8], places=indices(1, 4, 2), three=ones(3, 1))
    found = [(problem.kind, problem.node) for problem in diagnose(model).problems]
    assert found == [("open-dimension", None), *(("mismatch", f"{n}_node") for n in ("row", "stored", "z"))]


@pytest.mark.parametrize("node", ["NonZero(x)", "Unique(x)", "Compress(x, keep)"])
def test_a_declared_shape_does_not_hide_a_dependence_on_values(node):
    model = parse(f"(float[4] x, bool[4] keep) => (int64[] y) {{ t = {node}  y = Shape(t) }}")
    (problem,) = diagnose(model).problems
    assert (problem.kind, problem.node) == ("value-dependent", "t_node")


def test_a_stale_declaration_is_repaired():
    model = parse("(float[2,3] x) => (float[2,3] y) { y = Transpose(x) }")
    assert [problem.repairable for problem in diagnose(model).problems] == [True]
    assert shape_of(fix_shapes(model), "y") == (3, 2)


@pytest.mark.parametrize(
    ("nodes", "said"),
    [
        ("y = Foo(x)", "no such operator"),
        ("y = Reshape(x)", "lacks the input 'shape'"),
        ("y = Einsum(x)", "equation"),
        ("y = If(x)", "_branch"),
        ("t = Relu(y)  y = Relu(t)", "depends on its own output"),
        ("y = Relu(ghost)", "'ghost'"),
        ("t = Relu(x)", "output 'y'"),
    ],
)
def test_malformed_graphs_are_refused_by_name(nodes, said):
    with pytest.raises(FinnStepsError, match=said):
        fix_shapes(parse(f"(float[1,2] x) => (float[] y) {{ {nodes} }}"))


@pytest.mark.parametrize(
    ("node", "k", "said"),
    [
        ("Transpose <perm = [1, 0]> (x)", 0, "cannot permute"),
        ("DepthToSpace <blocksize = 2> (x)", 0, "blocks of 2"),
        ("SpaceToDepth <blocksize = 3> (x)", 0, "blocks of 3"),
        ("GatherND(x, k)", [[0, 9]], "index [0, 9] outside"),
        ("Clip(x, k)", [1.0, 2.0], "one number"),
        ("QuantizeLinear(x, k)", [1.0, 2.0], "scales [2] for axis 1"),
        ("LayerNormalization <axis = 9> (x, k)", [1.0], "no axis 9"),
        ("Conv(x, k)", np.ones((1, 6, 5, 5)), "[1, 1, 0, 0]"),
        ("Conv <kernel_shape = [1, 1]> (x, k)", np.ones((1, 6, 3, 3)), "kernel_shape"),
        ("Conv <group = 2> (x, k)", np.ones((3, 3, 3, 3)), "group"),
    ],
)
def test_attributes_and_parameters_that_do_not_fit_the_data(node, k, said):
    (problem,) = diagnose(parse(f"(float[1,6,4,4] x) => (float[] y) {{ y = {node} }}", k=k)).problems
    assert (problem.kind, problem.node) == ("mismatch", "y_node") and said in problem.message
