import numpy as np
import onnx

from finn_steps import adapt_io
from tests.shapes.graphs import parse

FRAME = np.random.default_rng(0).integers(0, 256, (1, 4, 5, 3), np.uint8)


def passthrough(dims="1,3,4,5", kind="float", opset=17):
    return parse(f"({kind}[{dims}] x) => ({kind}[{dims}] y) {{ y = Identity(x) }}", opset)


def adapted(model, spec):
    """The adapted model, which must be valid and final, and must leave the given one as it was."""
    before = model.SerializeToString()
    result = adapt_io(model, spec)
    onnx.checker.check_model(result, full_check=True)
    assert model.SerializeToString() == before and adapt_io(result, spec) == result
    for side in ("input", "output"):
        assert [p.name for p in getattr(result.graph, side)] == [p.name for p in getattr(model.graph, side)]
    return result


def dims_of(port):
    return [d.dim_param or d.dim_value for d in port.type.tensor_type.shape.dim]


def net(x, y=None, names=("x", "y")):
    """A model_net.json with one input and one output."""
    plain = {"data_type": 0x0232, "dims": [1, 3, 4, 5]}
    tensors = {names[0]: {"type": 0, **plain, **x}, names[1]: {"type": 1, **plain, **(x if y is None else y)}}
    return {"model.cpp": "model.cpp", "graph": {"tensors": {**tensors, "weights": {"type": 4}}, "nodes": {}}}


def fixed_point(code, scale, offset):
    return {"data_type": code, "quant_params": {"scale_offset": {"scale": scale, "offset": offset}}}
