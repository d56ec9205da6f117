from argparse import Namespace

import numpy as np
import pytest
from qonnx.core.modelwrapper import ModelWrapper

from finn_steps import FinnStepsError, fix_shapes, step_fix_shapes
from finn_steps.shapes import shapes_for_build
from finn_steps.shapes.arguments import parse_pins
from tests.shapes.graphs import ops, parse, run, shape_of


def pair():
    return parse("(float[batch,seq,4] x, float[batch,seq,1] m) => (float[batch,seq,4] y) { y = Mul(x, m) }")


@pytest.mark.parametrize(
    "shapes",
    [
        {"x": (1, 6, 4)},
        {"seq": 6},
        {"seq": np.int64(6), "x": np.array([1, 6, 4])},
        {"m": [-1, 6, None]},
        [[1, 6, 4], [1, 6, 1]],
        [None, (1, 6, 1)],
    ],
)
def test_every_way_to_pin_gives_the_same_model(shapes):
    model = pair()
    fixed = fix_shapes(model, shapes)
    assert [shape_of(fixed, name) for name in "xmy"] == [(1, 6, 4), (1, 6, 1), (1, 6, 4)]
    assert model == pair()


def test_a_pinned_batch_reaches_the_other_inputs():
    assert shape_of(fix_shapes(pair(), {"x": [3, 2, 4]}), "m") == (3, 2, 1)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [("N,4", (1, 4)), ("?,4", (1, 4)), ("4,batch_size", (4, 1)), ("seq_len,4", None), ("S,S", None)],
)
def test_only_a_batch_becomes_one(declared, expected):
    model = parse(f"(float[{declared}] x) => (float[?,?] y) {{ y = Relu(x) }}")
    if expected:
        assert shape_of(fix_shapes(model), "y") == expected
    else:
        with pytest.raises(FinnStepsError, match="'x' has the open shape"):
            fix_shapes(model)


@pytest.mark.parametrize("leading", [(1,), (16,), (16, 1)])
@pytest.mark.parametrize("named", [True, False])
def test_samples_give_the_shape_of_one_sample(tmp_path, leading, named):
    arrays = {"x": np.zeros((*leading, 6, 4)), "m": np.zeros((*leading, 6, 1))}
    np.savez(tmp_path / "in.npz", *(() if named else arrays.values()), **(arrays if named else {}))
    assert shape_of(fix_shapes(pair(), tmp_path / "in.npz"), "y") == (1, 6, 4)


def test_a_build_reads_its_samples_only_for_what_is_open(tmp_path):
    samples = tmp_path / "in.npz"
    np.savez(samples, x=np.zeros((9, 6, 4)), m=np.zeros((9, 6, 1)))
    for shapes, length in ((None, 6), ({"seq": 3}, 3)):
        assert shape_of(fix_shapes(pair(), shapes_for_build(pair(), shapes, samples)), "y") == (1, length, 4)
    assert shapes_for_build(pair(), None, tmp_path / "absent.npy") == {}


@pytest.mark.parametrize(
    ("shapes", "said"),
    [
        (
            {"x": [1, 6, 4], "m": [1, 5, 1]},
            r"'seq' is 6 by input 'x' \[1, 6, 4\], but 5 by input 'm' \[1, 5, 1\]",
        ),
        ({"seq": 5, "x": [1, 6, 4]}, "'seq' is 5 by the pin of 'seq', but 6"),
        ({"x": [1, 6, 5]}, r"'x' is \[batch, seq, 4\], which conflicts with the pin, \[1, 6, 5\]"),
        ({"x": [6, 4]}, "conflicts"),
        ({"z": [1]}, r"neither an input \('x', 'm'\) nor a symbolic dimension of one \('batch', 'seq'\)"),
        ([[1, 6, 4]], "1 shapes are pinned by position, but the model has 2 inputs"),
        ({"x": [1, 2.5, 4]}, "whole numbers"),
        ({"x": np.zeros((1, 6, 4))}, "whole numbers"),
        ({"seq": -3}, "whole number"),
        ("absent.npz", "Cannot read absent.npz"),
        (__file__, "holds no numeric arrays"),
        (7, "Shapes are a mapping"),
    ],
)
def test_bad_pins_are_explained(shapes, said):
    with pytest.raises(FinnStepsError, match=said):
        fix_shapes(pair(), shapes)


def window():
    return parse(
        """(float[8,2] x, int64[1] offset) => (float[?,2] y) {
            end = Add(offset, one)
            row = Slice(x, offset, end)  again = Slice(row, zero, end)  y = Relu(again)
        }""",
        one=[1],
        zero=[0],
    )


def test_a_shape_that_depends_on_a_value_names_the_first_node_and_the_remedies():
    with pytest.raises(FinnStepsError) as error:
        fix_shapes(window())
    said = str(error.value)
    assert "Slice node 'row_node'" in said and "input 'offset'" in said and "again" not in said
    assert "--value offset=" in said and "Gather, Where and a mask" in said


@pytest.mark.parametrize("value", [3, [3], 3.0, np.array([3], np.int32)])
def test_a_pinned_value_becomes_a_constant(value):
    fixed = fix_shapes(window(), values={"offset": value})
    x = np.arange(16, dtype=np.float32).reshape(8, 2)
    assert [port.name for port in fixed.graph.input] == ["x"] and "Add" not in ops(fixed)
    np.testing.assert_array_equal(run(fixed, {"x": x})["y"], x[3:4])


def test_a_mismatch_traces_back_to_a_pinned_value():
    model = parse("(float[4] x, int64[1] n) => (float[?] y) { y = Reshape(x, n) }")
    with pytest.raises(FinnStepsError, match=r"'n' \[1\], from input 'n'"):
        fix_shapes(model, values={"n": 3})


@pytest.mark.parametrize(
    ("values", "said"),
    [({"offset": 1.5}, "holds int64"), ({"offset": [1, 2]}, "conflicts"), ({"off": 1}, "which is no input")],
)
def test_bad_values_are_explained(values, said):
    with pytest.raises(FinnStepsError, match=said):
        fix_shapes(window(), values=values)


def decoder():
    text = """(float[batch,past] cache, int64[1] offset, float[batch,fresh] new, float[batch,T] mask)
        => (float[?,?] y) { all = Concat <axis = 1> (cache, new)  kept = Mul(all, mask)
                            y = Slice(kept, offset, end, one) }"""
    model = parse(text, end=[99], one=[1])
    model.graph.input[3].type.tensor_type.shape.dim[1].dim_param = "past + fresh"
    return model


@pytest.mark.parametrize("shapes", [{"past": 3, "fresh": 1}, [[1, 3], [1], [1, 1], None]])
def test_a_sum_of_symbols_follows_from_them_and_the_same_pins_again_change_nothing(shapes):
    step = step_fix_shapes.with_options(shapes=shapes, values={"offset": 1})
    fixed = step(ModelWrapper(decoder()), None)
    assert (shape_of(fixed.model, "mask"), shape_of(fixed.model, "y")) == ((1, 4), (1, 3))
    assert step(fixed, None).model == fixed.model


@pytest.mark.parametrize(("shapes", "values"), [({"past": 4}, None), (None, {"offset": 2})])
def test_other_pins_on_a_fixed_model_are_refused(shapes, values):
    fixed = fix_shapes(decoder(), {"past": 3, "fresh": 1}, {"offset": 1})
    with pytest.raises(FinnStepsError, match="is pinned for"):
        fix_shapes(fixed, shapes, values)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("1 8", [1, 8]),
        ("1 x 8", [1, 8]),
        ("?x8", [None, 8]),
        ("(None, 8)", [None, 8]),
        ("(8,)", [8]),
        ("True", True),
        ("[true, false]", [True, False]),
        (".5", 0.5),
        ("-inf", -np.inf),
    ],
)
def test_typed_spellings(text, meant):
    assert parse_pins(decoder(), Namespace(shape=[], value=[f"a={text}"]))[1] == {"a": meant}


def test_a_typed_dictionary_keeps_its_names():
    typed = Namespace(shape=["{'info (1x2)': (1, 8)}"], value=[])
    assert parse_pins(decoder(), typed)[0] == {"info (1x2)": [1, 8]}
