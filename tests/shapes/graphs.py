"""Small models from ONNX's text format, and seeded random ones."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from finn_steps.graph.index import GraphIndex
from finn_steps.graph.nodes import QONNX_DOMAIN


def parse(text, opset=17, **constants):
    """A model from `(inputs) => (outputs) { nodes }`. Nodes are named after their first output."""
    domains = f'"" : {opset}, "{QONNX_DOMAIN}" : 1, "local" : 1, "com.microsoft" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{domains}]> g {text}")
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    return model


def run(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    results = session.run(None, {port.name: feed[port.name] for port in session.get_inputs()})
    return dict(zip((port.name for port in session.get_outputs()), results))


def ops(model):
    return [node.op_type for node in model.graph.node]


def shape_of(model, name):
    return GraphIndex(model.graph).shape(name)


class RandomGraph:
    """Forks, joins, layout changes and shape arithmetic on inputs whose first two dimensions are open."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants = [], []
        shape = (int(self.rng.integers(1, 3)), *self.rng.integers(2, 5, self.rng.integers(2, 4)).tolist())
        self.feed = {name: self.rng.standard_normal(shape, np.float32) for name in ("a", "b")}
        self.shapes = dict.fromkeys(self.feed, shape)
        moves = (self.unary, self.join, self.transpose, self.flatten, self.halve, self.mask, self.table)
        for _ in range(self.rng.integers(3, 14)):
            source = self.pick(self.shapes)
            name, made = self.pick(moves)(source, self.shapes[source])
            self.shapes[name] = tuple(made)
        inner = list(self.shapes)[2:]
        self.outputs = list(dict.fromkeys([inner[-1], self.pick(inner)]))
        inputs = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", "seq", *shape[2:]]) for n in "ab"
        ]
        outputs = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, [None] * len(self.shapes[n]))
            for n in self.outputs
        ]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.constants)
        self.model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])

    def pick(self, items):
        return list(items)[self.rng.integers(len(items))]

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        operands = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, operands, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def size(self, x, axis):
        return self.node("Gather", self.node("Shape", x), [axis])

    def unary(self, x, shape):
        return self.node(self.pick(["Relu", "Tanh", "Softmax", "Identity", "Neg"]), x), shape

    def join(self, x, shape):
        other = self.pick([name for name, dims in self.shapes.items() if dims == shape])
        if self.rng.random() < 0.3:
            return self.node("Concat", x, other, axis=-1), (*shape[:-1], 2 * shape[-1])
        return self.node(self.pick(["Add", "Sub", "Max"]), x, other), shape

    def transpose(self, x, shape):
        perm = self.rng.permutation(len(shape)).tolist()
        return self.node("Transpose", x, perm=perm), [shape[axis] for axis in perm]

    def flatten(self, x, shape):
        target = self.node("Concat", self.size(x, 0), [-1], axis=0)
        return self.node("Reshape", x, target), (shape[0], int(np.prod(shape[1:])))

    def halve(self, x, shape):
        axis = int(self.rng.integers(len(shape)))
        end = self.node("Div", self.node("Add", self.size(x, axis), [1]), [2])
        made = [(d + 1) // 2 if i == axis else d for i, d in enumerate(shape)]
        return self.node("Slice", x, [0], end, [axis]), made

    def mask(self, x, shape):
        true = numpy_helper.from_array(np.ones(1, np.float32))
        lower = self.node("Trilu", self.node("ConstantOfShape", self.node("Shape", x), value=true), upper=0)
        return self.node("Where", self.node("Cast", lower, to=TensorProto.BOOL), x, np.float32(-2)), shape

    def table(self, x, shape):
        rows = self.rng.standard_normal((2, shape[-1]), np.float32)
        first, second = self.node("Split", rows, outputs=2)
        return self.node("Add", self.node("Mul", x, self.node("Sin", first)), second), shape
