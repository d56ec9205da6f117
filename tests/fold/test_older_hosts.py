import pytest
from onnx import helper

from finn_steps.fold.choices import Layer
from finn_steps.host.codegen import HLS_DOMAIN, operator

pytestmark = pytest.mark.host


def test_an_option_that_the_node_lacks_is_off():
    """The MVAU of AMD's main branch has no pumping options."""

    def layer(op_type, **options):
        return Layer(operator(helper.make_node(op_type, ["x"], ["y"], domain=HLS_DOMAIN, **options)), ())

    assert layer("MVAU_hls", pumpedMemory=1).is_on("pumpedMemory")
    assert not layer("MVAU_hls").is_on("pumpedMemory")
    assert not layer("LabelSelect_hls").is_on("pumpedMemory")
