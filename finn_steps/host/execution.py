"""The host's own executor, for nodes that we have no rule for and for nodes set to cppsim or rtlsim."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from onnx import ModelProto, NodeProto, helper
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.custom_op.registry import getCustomOp

from finn_steps.graph.index import ports
from finn_steps.graph.nodes import HARDWARE_DOMAIN, abstract_type, attributes, is_hardware
from finn_steps.host.setup import prepare_finn

_pre_hook: ContextVar[Callable[..., None] | None] = ContextVar("pre_hook", default=None)


@contextmanager
def before_rtlsim(hook: Callable[..., None] | None) -> Iterator[None]:
    """Have the host call `hook` with its simulator, before it runs stitched RTL."""
    token = _pre_hook.set(hook)
    try:
        yield
    finally:
        _pre_hook.reset(token)


def runner(model: ModelProto) -> Callable[..., list[np.ndarray]]:
    """A function from one sample's inputs to the outputs. `model` is one custom node, or stitched RTL."""
    if any(node.domain.startswith("finn.") for node in model.graph.node):
        prepare_finn()
    wrapper = ModelWrapper(model)
    inputs = [port.name for port in ports(model.graph)]
    outputs = [port.name for port in model.graph.output]
    stitched = wrapper.get_metadata_prop("exec_mode") == "rtlsim"

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        feed = {name: np.array(array) for name, array in zip(inputs, arrays)}
        if stitched:
            from finn.core.onnx_exec import execute_onnx

            context = execute_onnx(wrapper, feed, **({"pre_hook": hook} if (hook := _pre_hook.get()) else {}))
        else:
            context = {**wrapper.make_empty_exec_context(), **feed}
            getCustomOp(_executable(wrapper.graph.node[0])).execute_node(context, wrapper.graph)
        return [np.asarray(context[name]) for name in outputs]

    return run


def _executable(node: NodeProto) -> NodeProto:
    """A specialized node runs only in a simulator. Unless it is set to one, take its abstract form."""
    if not is_hardware(node) or attributes(node).get("exec_mode") in ("cppsim", "rtlsim"):
        return node
    op_type = abstract_type(node.op_type)
    abstract = helper.make_node(op_type, node.input, node.output, node.name, domain=HARDWARE_DOMAIN)
    abstract.attribute.extend(a for a in node.attribute if a.name != "exec_mode")
    return abstract
