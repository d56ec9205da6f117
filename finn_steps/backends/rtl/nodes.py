"""What FINN asks of an RTL node, and what the executor asks. Importing this registers our nodes with both."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
from onnx import GraphProto, NodeProto, helper

from finn_steps.backends.definition import CONSTANT, DEFINITION
from finn_steps.backends.rtl import finn_wrapper, writer
from finn_steps.backends.rtl.assembly import PARTITION, WHOLE, design_in
from finn_steps.backends.rtl.design import Design, Link
from finn_steps.backends.rtl.layers import NARROW_DSPS, RtlLayer, op_types, technology_attributes
from finn_steps.backends.rtl.modules import implementations
from finn_steps.backends.stream_node import StreamNode
from finn_steps.backends.vivado import block_design
from finn_steps.deploy.runtime.bench import FILE_LIST
from finn_steps.devices import DEFAULT_TECHNOLOGY
from finn_steps.execute import register_node
from finn_steps.graph.bounds import Bounds
from finn_steps.graph.files import write_text
from finn_steps.graph.nodes import MEMORY_FILES, MEMORY_PORTS
from finn_steps.host.overrides import add_rtl_nodes
from finn_steps.host.tools import PLAIN_PATH
from finn_steps.ops.attention import Attention
from finn_steps.ops.lookup import Lookup
from finn_steps.ops.matmul import MatMul
from finn_steps.ops.rescale import Rescale
from finn_steps.ops.spline import Spline
from finn_steps.ops.threshold import Threshold

if TYPE_CHECKING:
    from qonnx.core.modelwrapper import ModelWrapper


class DesignNode(StreamNode):
    """A node whose hardware is a `Design`: one layer, or a whole accelerator."""

    @cached_property
    def design(self) -> Design:
        return design_in(self.onnx_node)

    @property
    def inputs(self) -> Sequence[Link]:
        return self.design.inputs

    @property
    def outputs(self) -> Sequence[Link]:
        return self.design.outputs

    def get_nodeattr_types(self) -> dict[str, tuple]:
        memories = {MEMORY_PORTS: ("ints", False, []), MEMORY_FILES: ("s", False, "")}
        return {
            **super().get_nodeattr_types(),
            **memories,
            DEFINITION: ("s", False, ""),
            PARTITION: ("t", False, None),
        }

    def get_exp_cycles(self) -> int:
        return self.design.cycles

    def node_res_estimation(self, fpgapart: str) -> dict[str, int]:
        return self.design.resources.named()

    def execute_node(self, context: dict[str, np.ndarray], graph: GraphProto) -> None:
        node = self.onnx_node
        if self.get_nodeattr("exec_mode") == "rtlsim":
            super().execute_node(context, graph)
            return
        values = self.design.compute([context[name] for name in node.input])
        for name, link in zip(node.output, self.design.outputs):
            context[name] = values[link][0].astype(helper.tensor_dtype_to_np_dtype(link.stream.elem_type))

    def get_verilog_top_module_intf_names(self) -> dict[str, list]:
        inputs = [(f"in{k}_V", 8 * port.word_bytes) for k, port in enumerate(self.design.input_ports)]
        outputs = [(f"out{k}_V", 8 * port.word_bytes) for k, port in enumerate(self.design.output_ports)]
        control = [finn_wrapper.CONTROL] if block_design.memory_ports(self.onnx_node) else []
        ours = {"s_axis": inputs, "m_axis": outputs, "axilite": control}
        return {**super().get_verilog_top_module_intf_names(), **ours}

    def write_design(self, folder: Path, top: str) -> list[str]:
        """Gives the names of the sources."""
        return writer.write(self.design, folder, top)

    def generate_hdl(self, model: ModelWrapper, fpgapart: str, clk: float) -> None:
        folder = Path(self.get_nodeattr("code_gen_dir_ipgen")).absolute()
        top = re.sub(r"\W", "_", self.get_verilog_top_module_name(), flags=re.ASCII)
        names, masters = self.get_verilog_top_module_intf_names(), block_design.memory_ports(self.onnx_node)
        sources = self.write_design(folder, f"{top}_design")
        sources += finn_wrapper.write(folder, top, names["s_axis"], names["m_axis"], masters)
        write_text(folder / FILE_LIST, "".join(f"{name}\n" for name in dict.fromkeys(sources)))
        self.set_nodeattr(MEMORY_FILES, " ".join(sorted(file.name for file in folder.glob("*.hex"))))
        for name, value in (("gen_top_module", top), ("ipgen_path", str(folder)), ("ip_path", str(folder))):
            self.set_nodeattr(name, value)

    def get_rtl_file_list(self, abspath: bool = False) -> list[str]:
        """The shared modules are named in the package, so that Vivado is given each only once.

        FINN's scripts quote no path, so the node's own copies serve where the package's would need that.
        """
        folder = Path(self.get_nodeattr("code_gen_dir_ipgen"))
        names = (folder / FILE_LIST).read_text(encoding="utf-8").split()
        shared = writer.LIBRARY if PLAIN_PATH.fullmatch(str(writer.LIBRARY)) else folder
        places = (shared if (shared / name).exists() else folder for name in names)
        return [str(place / name) for place, name in zip(places, names)] if abspath else names

    def get_verilog_paths(self) -> list[str]:
        return [self.get_nodeattr("code_gen_dir_ipgen")]

    def code_generation_ipi(self) -> list[str]:
        files = (f"add_files -norecurse {path}" for path in self.get_rtl_file_list(abspath=True))
        return [*files, *block_design.stitching_commands(self.onnx_node, self.get_nodeattr("gen_top_module"))]

    def prepare_rtlsim(self, *args: object, **options: object) -> None:
        """Abstract in the oldest FINN, which then does nothing."""
        super().prepare_rtlsim(*args, **options)


class LayerNode(DesignNode):
    """It declares its operator's folding and choices, so that a folding file can set them."""

    @cached_property
    def _default(self) -> RtlLayer:
        return RtlLayer.default_of(self.onnx_node)

    def get_nodeattr_types(self) -> dict[str, tuple]:
        if not hasattr(self, "onnx_node"):  # asked of the type, when a folding file is checked
            return super().get_nodeattr_types()
        choices = implementations()[type(self._default.op)].choices
        return {
            **super().get_nodeattr_types(),
            **{
                key: ("s" if isinstance(default, str) else "i", False, default)
                for key, default in technology_attributes(DEFAULT_TECHNOLOGY).items()
            },
            NARROW_DSPS: ("i", False, 0, {0, 1}),
            **{a.name: ("t", True, None) for a in self.onnx_node.attribute if a.name.startswith(CONSTANT)},
            **{key: ("i", False, least) for key, least in self._default.folding.items()},
            **{key: ("s", False, values[0], set(values)) for key, values in choices.items()},
        }

    def set_nodeattr(self, name: str, value: object) -> None:
        super().set_nodeattr(name, value)
        self.__dict__.pop("design", None)

    def get_op_and_param_counts(self) -> dict[str, int]:
        op, inputs = self._default.op, self._default.inputs
        if not isinstance(op, MatMul):
            return {}
        bits = sorted([inputs[0].range.bits, weight := Bounds.of(op.weights).bits])
        return {f"op_mac_{bits[0]}bx{bits[1]}b": op.work(inputs), f"param_weight_{weight}b": op.weights.size}


def _compute_layer(node: NodeProto, *arrays: np.ndarray) -> list[np.ndarray]:
    layer = RtlLayer.default_of(node)  # no folding changes a result
    count = max(map(len, arrays))
    inputs = [
        np.broadcast_to(x.astype(np.int64).reshape(-1, *stream.shape), (count, *stream.shape))
        for x, stream in zip(arrays, layer.inputs)
    ]
    return [y for model in (layer.module.model, layer.module.levels) if model for y in model(inputs)]


def _is_quantizer_or_table(node: NodeProto) -> bool:
    op = RtlLayer.default_of(node).op
    by_channel = isinstance(op, Rescale) and op.limits and len(op.multiplier) == len(op.offset) == 1
    return isinstance(op, Threshold | Spline) or bool(by_channel)


def _rows(node: NodeProto) -> np.ndarray:
    return cast(Lookup, RtlLayer.default_of(node).op).table


def _compute_whole(node: NodeProto, *arrays: np.ndarray) -> list[np.ndarray]:
    values = (design := design_in(node)).compute(arrays)
    return [values[link] for link in design.outputs]


for _name, _kind in op_types().items():
    register_node(
        _name,
        _compute_layer,
        inner=_kind is Attention,
        pointwise=_is_quantizer_or_table,
        reads=[DEFINITION, *(CONSTANT + field.name for field in dataclasses.fields(_kind))],
        table=_rows if _kind is Lookup else None,
        product=_kind in (MatMul, Attention),
        bounds=lambda node: [stream.range for stream in RtlLayer.default_of(node).inputs],
    )
register_node(WHOLE, _compute_whole, reads=[DEFINITION, PARTITION])
add_rtl_nodes({**dict.fromkeys(op_types(), LayerNode), WHOLE: DesignNode})
