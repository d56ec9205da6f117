"""What holds for the model as a whole: imports, notes, order, subgraphs and functions."""

import logging

import numpy as np
import pytest
from onnx import helper

from finn_steps import FinnStepsError, legalize
from finn_steps.graph.annotations import annotate, datatypes, origin
from tests.legalize.models import assert_computes, assert_same, converted, ops, parse, random_feed, run

SQUEEZE = "(float[1,4] x) => (float[4] y) { r = Relu(x) y = Squeeze<axes = [0]>(r) }"
LOCAL = '<domain: "local", opset_import: ["" : 11, "local" : 1]>'


def test_custom_nodes_notes_and_names_stay():
    nodes = "q = qonnx.custom_op.general.Quant<signed = 1>(x, s, s, s) y = Softmax<axis = 0>(q)"
    model = parse(11, f"(float[2,4] x) => (float[2,4] y) <float s = {{1}}> {{ {nodes} }}")
    model.opset_import.insert(0, helper.make_opsetid("my.ops", 3))
    model.graph.node[1].name, model.graph.node[1].doc_string = "softmax", "a note"
    helper.set_model_props(model, {"author": "me"})
    for name in "qy":
        annotate(model.graph, name, "finn_datatype", "INT4")
    result = converted(model, 19)
    imports = [(entry.domain, entry.version) for entry in result.opset_import]
    assert imports == [("", 19), ("my.ops", 3), ("qonnx.custom_op.general", 1)]
    assert result.graph.node[0] == model.graph.node[0]
    assert [node.doc_string for node in result.graph.node if node.name == "softmax"] == ["a note"]
    assert {origin(node) for node in result.graph.node[1:]} == {"softmax"}
    assert datatypes(result.graph) == {"q": "INT4", "y": "INT4"}
    assert result.metadata_props == model.metadata_props


def test_each_change_is_logged(caplog):
    with caplog.at_level(logging.INFO, "finn_steps"):
        legalize(parse(11, SQUEEZE))
    assert caplog.messages == [
        "Opset 11 became 19.",
        "the Squeeze node that writes 'y': moved axes from attribute to input.",
    ]


def test_header_and_order_are_repaired():
    model = parse(11, SQUEEZE)
    model.ir_version, model.opset_import[0].domain, model.graph.node[0].domain = 99, "ai.onnx", "ai.onnx"
    model.graph.node.sort(key=lambda node: node.op_type, reverse=True)
    assert_same(converted(model, 19), parse(11, SQUEEZE))


def test_a_missing_opset_is_refused_only_where_it_matters():
    squeeze, softmax = (
        parse(11, SQUEEZE),
        parse(11, "(float[2,2,2] x) => (float[2,2,2] y) { y = Softmax(x) }"),
    )
    del squeeze.opset_import[:], softmax.opset_import[:]
    assert_same(converted(squeeze, 19), parse(11, SQUEEZE))
    with pytest.raises(FinnStepsError, match="meaning of the Softmax node"):
        legalize(softmax)


@pytest.mark.parametrize("opset", [6, 999, "19", None])
def test_a_target_out_of_range_is_refused(opset):
    with pytest.raises(FinnStepsError, match="Choose one from 7 to"):
        legalize(parse(11, SQUEEZE), opset)


@pytest.mark.parametrize("opset", [6, 999])
def test_a_declared_opset_out_of_range_is_refused(opset):
    model = parse(11, SQUEEZE)
    model.opset_import[0].version = opset
    with pytest.raises(FinnStepsError, match=f"declares opset {opset}"):
        legalize(model)


@pytest.mark.parametrize("target", [11, 19])
@pytest.mark.parametrize("condition", [True, False])
def test_subgraphs_see_outer_constants_and_shapes(target, condition):
    model = parse(
        13,
        """(float[2,3,4] x, bool c) => (float[2,3,4] y) <int64[1] a = {0}> {
            r = Relu(x)
            y = If(c) <
                then_branch = t () => (float[2,3,4] p) { u = Unsqueeze(r, a) p = Squeeze(u, a) },
                else_branch = e () => (float[2,3,4] q) { m = ReduceMax<axes = [0]>(r) s = Sub(r, m)
                                                         q = Softmax<axis = 1>(s) }>
        }""",
    )
    feed = random_feed(model) | {"c": np.array(condition)}
    assert_computes(converted(model, target), feed, run(model, feed))


@pytest.mark.parametrize("target", [9, 13, 19])
def test_functions_are_shared_where_their_calls_allow(target):
    model = parse(
        11,
        """(float[2,3,4] x) => (float[?,?,?] y) {
            a = local.Leak<slope = 0.5>(x)  b = local.Leak<slope = 0.25>(a)
            c = local.Outer<along = [0]>(b) d = local.Outer<along = [-1]>(c) y = local.Outer<along = [0]>(d)
        }""",
        f"""{LOCAL} Leak <slope> (i) => (o) {{ l = LeakyRelu<alpha: float = @slope>(i) o = Softmax(l) }}
            {LOCAL} Mean <axes> (i) => (o) {{ o = ReduceMean<axes: ints = @axes>(i) }}
            {LOCAL} Outer <along> (i) => (o) {{ m = local.Mean<axes: ints = @along>(i) o = Add(i, m) }}""",
    )
    result = converted(model, target)
    assert ops(result)[:2] == ["Leak", "Leak"]
    assert ops(result)[2:] == ["Outer", "Outer" if target == 13 else "Outer_1", "Outer"]
    assert_same(result, model)


def test_a_function_that_nothing_calls_is_converted():
    model = parse(11, SQUEEZE, f"{LOCAL} Spare (i) => (o) {{ o = Squeeze<axes = [0]>(i) }}")
    (function,) = converted(model, 19).functions
    assert [node.op_type for node in function.node] == ["Constant", "Squeeze"]


def test_a_function_that_calls_itself_is_refused():
    graph = "(float[4] x) => (float[4] y) { y = local.Again(x) }"
    with pytest.raises(FinnStepsError, match=r"Again node.*calls itself"):
        legalize(parse(11, graph, f"{LOCAL} Again (i) => (o) {{ o = local.Again(i) }}"))
