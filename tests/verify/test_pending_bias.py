import numpy as np
import pytest
from onnx import parser

import finn_steps

SIGNED_QUANTIZER = """
<ir_version: 8, opset_import: ["" : 13, "qonnx.custom_op.general" : 1]>
quantizer (float[1, 3] x) => (float[1, 3] y) <float[1, 2] steps = {-0.5, 0.5}, float bias = {-1}> {
    count = qonnx.custom_op.general.MultiThreshold <out_dtype = "INT2"> (x, steps)
    y = OPERATOR (count, bias)
}
"""
INPUTS = {"x": np.float32([[-1, 0, 1]])}


def test_a_signed_type_may_wait_for_the_bias_that_finn_absorbs_later():
    model = parser.parse_model(SIGNED_QUANTIZER.replace("OPERATOR", "Add"))
    assert finn_steps.execute(model, INPUTS)["y"].tolist() == [[-1, 0, 1]]


def test_without_such_a_bias_the_type_must_hold():
    model = parser.parse_model(SIGNED_QUANTIZER.replace("OPERATOR", "Mul"))
    with pytest.raises(finn_steps.FinnStepsError, match=r"declared INT2 but spans 0\.\.2"):
        finn_steps.execute(model, INPUTS)
