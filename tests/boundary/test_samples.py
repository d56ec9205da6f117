import numpy as np
import pytest
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.util.cleanup import cleanup_model

from finn_steps import FinnStepsError, adapt_io, fix_shapes
from finn_steps.boundary import adaptations, planned_adaptations
from tests.boundary.cases import passthrough
from tests.shapes.graphs import run

SPEC = {"*": {"dtype": "uint8", "layout": "NHWC", "scale": 1 / 128, "zero_point": 128}}
CODES = np.random.default_rng(0).integers(0, 256, (6, 4, 5, 3), np.uint8)
VALUES = ((CODES.astype(np.float32) - 128) / 128).transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    "samples",
    [
        CODES,
        CODES.astype(np.int64),
        CODES.astype(np.float32),
        CODES.transpose(0, 3, 1, 2),
        VALUES,
        VALUES.transpose(0, 2, 3, 1),
    ],
)
@pytest.mark.parametrize("index", [np.s_[:], np.s_[:1], np.s_[:, None]])
def test_samples_in_any_form_convert_both_ways(samples, index):
    port = planned_adaptations(passthrough(), SPEC)["x"]
    np.testing.assert_array_equal(port.as_port(samples[index]), CODES[index], strict=True)
    np.testing.assert_array_equal(port.as_original(samples[index]), VALUES[index], strict=True)


def test_the_type_tells_the_form_where_the_shape_cannot():
    port = planned_adaptations(passthrough("1,3,3,3"), SPEC)["x"]
    for samples in (CODES[:, :3, :3], VALUES[:, :, :3, :3]):
        np.testing.assert_array_equal(port.as_port(samples), CODES[:, :3, :3])


def test_the_axis_that_counts_samples_never_moves():
    port = planned_adaptations(passthrough("4,1,5"), {"*": {"perm": [1, 0, 2]}})["x"]
    samples = VALUES[:, 0]
    np.testing.assert_array_equal(port.as_original(samples), samples[:, :, None])


def test_arrays_convert_as_the_graph_does():
    x = np.random.default_rng(1).standard_normal((1, 3, 4, 5), np.float32)
    model = adapt_io(passthrough(), {"x": {}, "y": SPEC["*"]})
    port = adaptations(model)["y"]
    np.testing.assert_array_equal(port.to_port(x), run(model, {"x": x})["y"], strict=True)


def test_samples_of_neither_form_are_refused():
    with pytest.raises(FinnStepsError, match="fit neither"):
        planned_adaptations(passthrough(), SPEC)["x"].as_port(np.zeros((2, 5, 4, 3)))


def test_the_record_follows_ports_that_the_host_renames():
    model = fix_shapes(adapt_io(passthrough(), SPEC))
    planned = planned_adaptations(passthrough(), SPEC)
    assert adaptations(passthrough()) == {} and adaptations(model) == planned
    renamed = cleanup_model(ModelWrapper(model)).model
    assert adaptations(renamed) == {"global_in": planned["x"], "global_out": planned["y"]}
