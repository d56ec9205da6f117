import numpy as np
import onnx
import pytest

from finn_steps import FinnStepsError, fix_shapes
from tests.shapes.graphs import ops, parse, run, shape_of

X = np.array([[1, -2, 3]], np.float32)
FUNCTION = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'


def fixed_alike(model, **feed):
    fixed = fix_shapes(model)
    onnx.checker.check_model(fixed, full_check=True)
    assert fix_shapes(fixed) == fixed
    before, after = run(model, {"x": X, **feed}), run(fixed, {"x": X, **feed})
    np.testing.assert_array_equal(after["y"], before["y"])
    assert shape_of(fixed, "y") == before["y"].shape
    return fixed


def test_a_branch_that_shapes_decide_is_inlined():
    text = """(float[N,3] x) => (float[?] y) {
        s = Shape <end = 1> (x)
        single = Equal(s, one)
        y = If (single) <
            then_branch = a () => (float[?] t) <int64[1] axis = {0}> { t = Squeeze(x, axis) },
            else_branch = b () => (float[?] e) { e = ReduceMax <axes = [0], keepdims = 0> (x) }>
    }"""
    assert ops(fixed_alike(parse(text, one=[1]))) == ["Squeeze"]


def branches(otherwise):
    return parse(f"""(float[N,3] x, bool flag) => (float[?,?] y) {{
        s = Shape(x)
        y = If (flag) <
            then_branch = a () => (float[?,?] t) {{ ones = ConstantOfShape(s)  t = Add(x, ones) }},
            else_branch = b () => (float[?,?] e) {{ e = {otherwise} }}>
    }}""")


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("otherwise", ["Reshape(x, s)", "ConstantOfShape(s)"])
def test_branches_of_one_shape_stay(otherwise, flag):
    assert ops(fixed_alike(branches(otherwise), flag=np.array(flag))) == ["If"]


def test_branches_of_two_shapes_depend_on_the_condition():
    with pytest.raises(FinnStepsError, match=r"If node 'y_node' .* value of input 'flag'"):
        fix_shapes(branches("Transpose(x)"))


def loop(step, limit="three"):
    text = f"""(float[N,3] x, int64 count) => (float[?,?,?] y) {{
        last, y = Loop ({limit}, yes, x) <
            body = b (int64 i, bool go, float[?,?] v) => (bool more, float[?,?] w, float[?,?] each) {{
                more = Identity(go)  w = {step}  each = Neg(v)
            }}>
    }}"""
    return parse(text, three=3, yes=True)


def test_a_counted_loop_has_static_shapes():
    fixed_alike(loop("Add(v, x)"), count=np.array(0))


def test_loops_without_static_shapes_are_refused():
    with pytest.raises(FinnStepsError, match=r"changes 'x' from \[1, 3\] to \[2, 3\]"):
        fix_shapes(loop("Concat <axis = 0> (v, x)"))
    with pytest.raises(FinnStepsError, match="value of input 'count'"):
        fix_shapes(loop("Add(v, x)", limit="count"))


def test_local_functions_are_inlined_with_their_attributes():
    text = f"""(float[N,3] x) => (float[?,?] y) {{ t = local.Outer <slope = 0.5> (x)  y = local.Outer(t) }}
        {FUNCTION} Outer <slope> (a) => (b) {{
            t = LeakyRelu <alpha: float = @slope> (a)  b = local.Inner(t)
        }}
        {FUNCTION} Inner (a) => (b) {{ t = Shape(a)  b = Reshape(a, t) }}"""
    fixed = fixed_alike(parse(text))
    assert ops(fixed) == ["LeakyRelu", "Reshape"] * 2 and not fixed.functions


def test_recursion_is_refused():
    text = f"(float[1] x) => (float[1] y) {{ y = local.F(x) }} {FUNCTION} F (a) => (b) {{ b = local.F(a) }}"
    with pytest.raises(FinnStepsError, match="calls itself"):
        fix_shapes(parse(text))


@pytest.mark.parametrize(
    "nodes",
    [
        "parts = SplitToSequence <axis = 1> (x, sizes)  y = SequenceAt(parts, one)",
        "parts = SplitToSequence <axis = 1> (x, two)  y = SequenceAt(parts, one)",
        """none = SequenceEmpty()  a = SequenceInsert(none, x)  b = SequenceInsert(a, x)
           y = ConcatFromSequence <axis = 1> (b)""",
        """parts = SplitToSequence <axis = 1, keepdims = 0> (x)  rest = SequenceErase(parts, one)
           y = ConcatFromSequence <axis = -1, new_axis = 1> (rest)""",
        "parts = SequenceConstruct(x, x)  y = ConcatFromSequence <axis = 0> (parts)",
        """parts = SplitToSequence <axis = 1> (x)  n = SequenceLength(parts)  dims = Mul(n, sizes)
           wide = ConstantOfShape(dims)  y = MatMul(x, wide)""",
    ],
)
def test_sequences_of_static_tensors(nodes):
    fixed_alike(parse(f"(float[N,3] x) => (float[?,?] y) {{ {nodes} }}", sizes=[1, 2], one=1, two=2))


@pytest.mark.parametrize("axes", ["", "scan_input_axes = [-1], scan_output_axes = [1],"])
def test_shape_arithmetic_in_a_scan(axes):
    text = f"""(float[N,3] x) => (float[?,?] y) {{
        total, y = Scan <{axes} num_scan_inputs = 1,
            body = b (float before, float[?] row) => (float after, float[?] shifted) {{
                size = Shape(row)  wide = Expand(before, size)  shifted = Add(row, wide)
                after = ReduceSum <keepdims = 0> (shifted)
            }}> (start, x)
    }}"""
    body = fixed_alike(parse(text, start=1.0)).graph.node[0].attribute[-1].g
    assert "Shape" not in [node.op_type for node in body.node]
