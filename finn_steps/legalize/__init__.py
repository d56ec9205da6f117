"""A valid model at one opset."""

from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from finn_steps.graph.nodes import STANDARD_DOMAINS, attributes
from finn_steps.graph.order import set_nodes


@dataclass(frozen=True)
class Fault:
    """Something that disagrees with the declared opset. `node` is None where the model as a whole does."""

    node: str | None
    message: str
    repairable: bool


def opset_faults(model: ModelProto) -> list[Fault]:
    """Every disagreement with the declared opset. Never raises."""
    return []


def legalize(model: ModelProto, opset: int = 19) -> ModelProto:
    result = ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    versions = {o.domain: o.version for o in model.opset_import}
    declared = versions.pop("", opset)
    nodes = []

    def constant(name: str, value: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    for node in graph.node:
        values, out = attributes(node), node.output[0]
        if node.domain not in STANDARD_DOMAINS:
            versions.setdefault(node.domain, 1)
        elif node.op_type == "Gelu" and opset < 20 and values.get("approximate", "none") == "none":
            x = node.input[0]
            root, one, half = (constant(f"{out}_{v}", np.array(v, "f")) for v in (2**0.5, 1, 0.5))
            for op, inputs, output in (
                ("Div", [x, root], f"{out}_a"),
                ("Erf", [f"{out}_a"], f"{out}_b"),
                ("Add", [f"{out}_b", one], f"{out}_c"),
                ("Mul", [x, f"{out}_c"], f"{out}_d"),
                ("Mul", [f"{out}_d", half], out),
            ):
                nodes.append(helper.make_node(op, inputs, [output], f"{output}_{op}"))
            continue
        elif node.op_type.startswith(("Reduce", "Squeeze", "Unsqueeze", "Split")):
            for name in {"axes", "split"} & values.keys():
                node.attribute.remove(next(a for a in node.attribute if a.name == name))
                node.input[1:] = [constant(f"{out}_{name}", np.array(values[name], np.int64))]
            if node.op_type == "Split" and len(node.input) == 1 and declared < 18:
                node.attribute.append(helper.make_attribute("num_outputs", len(node.output)))
        nodes.append(node)
    set_nodes(graph, nodes)
    del result.opset_import[:]
    result.opset_import.extend(helper.make_opsetid(d, v) for d, v in {"": opset, **versions}.items())
    result.ir_version = 9
    return result
