"""Real builds on the host."""

import dataclasses

import numpy as np
import onnx
import pytest
from qonnx.core.modelwrapper import ModelWrapper

import finn_steps
from finn_steps.errors import BuildError
from finn_steps.graph.annotations import origin
from finn_steps.host.boards import Target
from finn_steps.host.builder import build_config
from tests.models import Spec, export
from tests.verify import builds, faults

pytestmark = pytest.mark.host


def run(model, cfg):
    from finn.builder.build_dataflow import build_dataflow_cfg

    from finn_steps.host.builder import _console_and_logging_kept

    with _console_and_logging_kept():
        return build_dataflow_cfg(str(model), cfg)


def step_edit(model, cfg):
    return model


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Two inputs, sequence first, on unfiltered samples. Stopped before its last step."""
    finn_steps.prepare_finn()
    folder, case = (
        tmp_path_factory.mktemp("build"),
        export(Spec(memory_tokens=5, batch_first=False, bits=3), 200),
    )
    model, inputs, expected = case.write(folder)
    cfg = build_config(
        folder / "out",
        Target("xcu55c-fsvh2892-2L-e"),
        steps=finn_steps.verified(
            [*finn_steps.transformer_steps()[:7], step_edit, "step_generate_estimate_reports"]
        ),
        synth_clk_period_ns=10.0,
        verify_input_npy=str(inputs),
        verify_expected_output_npy=str(expected),
        stop_step="step_edit",
    )
    assert run(model, cfg) == 0
    return case, cfg, folder / "out/intermediate_models", builds.report(cfg)


def test_every_step_is_checked_up_to_the_stop_step(built):
    report = built[3]
    assert report["verified"] and report["steps"][-1]["step"] == "step_edit"
    assert all(step["status"] in ("pass", "ties") and step["samples"] == 200 for step in report["steps"])


def test_a_restarted_build_names_a_faulty_node_as_it_was_exported(built):
    _, cfg, checkpoints, _ = built
    lowered = onnx.load(checkpoints / "step_convert_layers_to_hw.onnx")
    exported = {node.output[0]: origin(node) for node in lowered.graph.node}
    wanted = {}

    def step_edit(model, cfg):
        wanted["node"] = faults.weight(model.model, np.random.default_rng(0))
        wanted["exported_node"] = exported[model.get_node_from_name(wanted["node"]).output[0]]
        return model

    steps = finn_steps.verified([*finn_steps.transformer_steps()[:7], step_edit])
    with pytest.raises(BuildError, match="step_edit"):
        run("", dataclasses.replace(cfg, steps=steps, start_step="step_edit"))
    *earlier, failure = builds.report(cfg)["steps"]
    assert len(earlier) == 7 and {key: failure[key] for key in wanted} == wanted


def test_execute_parent_and_verify_step_run_a_specialized_partition(built):
    case, cfg, checkpoints, _ = built
    parent, child = checkpoints / "dataflow_parent.onnx", checkpoints / "step_specialize_layers.onnx"
    many = finn_steps.execute_parent(parent, child, case.inputs)
    assert np.isclose(many, case.expected, atol=1e-3).all(axis=(1, 2, 3)).mean() > 0.8
    context = finn_steps.execute_parent(parent, child, [x[3] for x in case.inputs.values()], True)
    (partition,) = ModelWrapper(str(parent)).get_nodes_by_op_type("StreamingDataflowPartition")
    assert np.array_equal(context["y"], many[3])
    assert f"{partition.name}_{onnx.load(child).graph.node[0].output[0]}" in context

    finn_steps.verify_step(ModelWrapper(str(child)), cfg, "mine", need_parent=True)
    assert len(list(checkpoints.parent.glob("verification_output/verify_mine_*_SUCCESS.npy"))) == 200
