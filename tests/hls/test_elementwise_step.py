"""Each defect of the host's elementwise nodes, without and with the step."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from finn_steps import step_fix_elementwise_hls as fix
from finn_steps.errors import BuildError
from finn_steps.graph.nodes import attributes
from finn_steps.host.codegen import operator
from tests.hls.graphs import elementwise, graph, hardware_node, values_of

pytestmark = pytest.mark.host
ARRAY_OF_AP_INT = re.compile(r"ap_u?int<\d+> [lr]hs\[")
SHAPE = (1, 4, 8)


def generated(model):
    from finn.transformation.fpgadataflow.prepare_ip import PrepareIP

    op = operator(model.transform(PrepareIP("xcu55c-fsvh2892-2L-e", 5.0)).graph.node[0])
    return op, {file.name: file.read_text() for file in Path(op.get_nodeattr("code_gen_dir_ipgen")).iterdir()}


def minimized(model):
    from finn.builder.build_dataflow_steps import step_minimize_bit_width_initial

    return step_minimize_bit_width_initial(model, SimpleNamespace(minimize_bit_width=True))


def constant_add(side="rhs", **options):
    return elementwise("Add", ("INT2", SHAPE), ("INT2", SHAPE), "INT3", {side: np.ones(SHAPE)}, **options)


@pytest.mark.parametrize("side", ["lhs", "rhs"])
def test_no_array_of_ap_int(side):
    model = constant_add(side, PE=4)
    assert ARRAY_OF_AP_INT.search(generated(model)[1]["params.hpp"])
    files = generated(fix(model, None))[1]
    assert not ARRAY_OF_AP_INT.search("".join(files.values()))
    assert f"static const unsigned char {side}_rom0[8]" in files["params.hpp"]
    top = files["top_ElementwiseAdd_hls_0.cpp"]
    assert top.count("pipeline II=1") == top.count(f"{side}_rom0[") == 1
    assert "ARRAY_PARTITION" not in top


@pytest.mark.parametrize(
    ("kind", "lhs", "rhs", "needed"),
    [
        ("Add", "INT4", "UINT4", "INT6"),
        ("Sub", "INT4", "UINT4", "INT6"),
        ("Add", "BIPOLAR", "BIPOLAR", "INT3"),
        ("BitwiseOr", "INT4", "UINT4", "INT5"),
    ],
)
def test_output_type_holds_every_result(kind, lhs, rhs, needed):
    model = elementwise(kind, (lhs, SHAPE), (rhs, SHAPE), "INT32")
    results = operator(model.graph.node[0]).npy_op(
        *np.meshgrid(*(values_of(t).astype(int) for t in (lhs, rhs)))
    )
    narrow = minimized(model).get_tensor_datatype("out")
    assert not all(map(narrow.allowed, results.ravel().tolist()))
    for repaired in (fix(minimized(model), None), minimized(fix(model, None))):
        assert (
            repaired.get_tensor_datatype("out").name
            == attributes(repaired.graph.node[0])["out_dtype"]
            == needed
        )


def test_constant_of_zero_and_minus_one_is_not_bipolar():
    model = elementwise("Add", ("INT4", SHAPE), ("INT8", (8,)), "INT9", {"rhs": [0, -1] * 4})
    assert minimized(model).get_tensor_datatype("rhs").name == "BIPOLAR"
    assert minimized(fix(model, None)).get_tensor_datatype("rhs").name == "INT2"


def test_streamed_left_constant_has_a_memory_and_is_wired_to_its_port():
    constant = {"lhs": [1, 2, 3, 4, 5, 6, 7, 255]}
    model = elementwise(
        "Sub", ("UINT8", (8,)), ("INT2", SHAPE), "INT10", constant, PE=2, mem_mode="internal_decoupled"
    )
    assert "memblock.dat" not in generated(model)[1]
    op, files = generated(fix(model, None))
    assert files["memblock.dat"].split() == ["0201", "0403", "0605", "ff07"]
    wrapper = files["ElementwiseSub_hls_0_memstream_wrapper.v"]
    assert re.search(r"DEPTH\s*=\s*4\b", wrapper) and re.search(r"WIDTH\s*=\s*16\b", wrapper)
    (streamer,) = [line for line in op.code_generation_ipi() if "m_axis_0" in line]
    assert streamer.endswith("/in0_V]")
    assert op.get_verilog_top_module_intf_names()["s_axis"][1][0] == "in1_V"


def test_streamed_right_constant_has_the_hosts_memory_file():
    values = np.arange(-16, 16).reshape(SHAPE)
    model = elementwise("Add", ("INT2", SHAPE), ("INT5", SHAPE), "INT6", {"rhs": values}, PE=2)
    ours = generated(fix.with_options(stream_constants=True)(model, None))[1]
    operator(model.graph.node[0]).set_nodeattr("mem_mode", "internal_decoupled")
    assert ours["memblock.dat"] == generated(model)[1]["memblock.dat"]
    assert "_rom0" not in ours["params.hpp"]


def test_wide_stream_is_folded(caplog):
    shape = (1, 2, 768)
    model = elementwise("Add", ("FLOAT32", shape), ("FLOAT32", shape), "FLOAT32", PE=768)
    assert "AP_INT_MAX_W 24576" in generated(model)[1]["top_ElementwiseAdd_hls_0.cpp"]
    fixed = fix(model, None)
    assert "AP_INT_MAX_W 6144" in generated(fixed)[1]["top_ElementwiseAdd_hls_0.cpp"]
    assert "PE 192 instead of 768" in caplog.text
    operator(fixed.graph.node[0]).set_nodeattr("PE", 768)
    with pytest.raises(BuildError, match="after the folding steps"):
        generated(fixed)


def add_then_threshold(thresholds):
    add = elementwise("Add", ("INT4", SHAPE), ("UINT4", SHAPE), "INT32").graph.node[0]
    types = {"inputDataType": "INT32", "weightDataType": "INT32", "outputDataType": "UINT2"}
    sizes = {"NumChannels": 8, "PE": 1, "numSteps": 3, "numInputVectors": [1, 4]}
    quantize = hardware_node("Thresholding_hls", ["out", "t"], ["y"], **types, **sizes)
    tensors = {"lhs": "INT4", "rhs": "UINT4", "out": "INT32", "y": "UINT2"}
    tensors = {name: (dtype, SHAPE) for name, dtype in tensors.items()} | {"t": ("INT32", (8, 3))}
    return graph([add, quantize], tensors, {"t": np.tile(thresholds, (8, 1))})


def test_wider_type_reaches_the_next_node():
    fixed = fix(minimized(add_then_threshold([-3, 0, 3])), None)
    reader = attributes(fixed.graph.node[1])
    assert reader["inputDataType"] == "INT6"
    assert operator(fixed.graph.node[1]).get_input_datatype(1).max() >= 22


def test_thresholds_clipped_by_an_earlier_minimization_are_refused():
    model = add_then_threshold([0, 10, 20])
    assert minimized(fix(model, None)).get_initializer("t").max() == 20
    with pytest.raises(BuildError, match="before step_minimize_bit_width"):
        fix(minimized(model), SimpleNamespace(steps=["step_minimize_bit_width", fix]))


def test_second_run_changes_nothing_and_the_first_drops_stale_code():
    model = constant_add()
    model.graph.node[0].CopyFrom(generated(model)[0].onnx_node)
    untouched = model.model.SerializeToString()
    once = fix(model, None)
    assert model.model.SerializeToString() == untouched
    op, files = generated(once)
    assert "rhs_rom0" in files["params.hpp"]
    once.graph.node[0].CopyFrom(op.onnx_node)
    assert fix(once, None).model == once.model


def test_unexpected_host_code_is_reported(monkeypatch):
    from finn.custom_op.fpgadataflow import templates

    monkeypatch.setattr(
        templates, "ipgen_template", templates.ipgen_template.replace("$DOCOMPUTE$", "run();")
    )
    with pytest.raises(BuildError, match="not what step_fix_elementwise_hls expects"):
        fix(constant_add(), None)


def test_fraction_in_an_integer_constant_is_refused():
    with pytest.raises(BuildError, match="holds fractions"):
        fix(elementwise("Add", ("INT2", SHAPE), ("INT2", (1,)), "INT3", {"rhs": [0.5]}), None)
