"""The repair of the LayerNorm node: its C++ gets the epsilon that was verified in Python."""

from __future__ import annotations

from typing import Any

from onnx import NodeProto
from qonnx.core.modelwrapper import ModelWrapper

from finn_steps.graph.nodes import is_hardware, label
from finn_steps.hls import repair
from finn_steps.host.codegen import header_folders

HEADER = "layernorm.hpp"
# By these, the header multiplies a row by its length, and adds its argument to the variance of that.
SCALED_VARIANCE = ("TN(N*x)-TN(m)", "(sum1,coeff1,eps)", "TO(src.read())+eps)")
HOST_CALL, CALL = "layernorm<N>(in0_V, out0_V);", "layernorm<N>(in0_V, out0_V, SCALED_EPSILON);"


def fix_layernorm(model: ModelWrapper, cfg: Any) -> ModelWrapper:
    for node in model.graph.node:
        if node.op_type == "LayerNorm_rtl":
            repair.log.warning("%s adds no epsilon to the variance. Specialize it to HLS.", label(node))
    if any(map(LayerNormRepair.applies_to, model.graph.node)) and _header_is_unknown():
        # A header that has been mended since would be broken by the repair.
        repair.log.warning(
            "step_fix_layernorm_hls does not know this finn-hlslib's %s, and changes nothing. "
            "Check the LayerNorm nodes with step_simulate_cpp.",
            HEADER,
        )
        return model
    return repair.apply(LayerNormRepair, model)


def _header_is_unknown() -> bool:
    """False without a header, since nothing can be compiled then."""
    header = header_folders()["finn-hlslib"] / HEADER
    if not header.is_file():
        return False
    code = "".join(header.read_text(errors="replace").split())
    return not all(sign in code for sign in SCALED_VARIANCE)


class LayerNormRepair(repair.Repair, name="layernorm"):
    @classmethod
    def applies_to(cls, node: NodeProto) -> bool:
        return is_hardware(node) and node.op_type in ("LayerNorm", "LayerNorm_hls")

    def settle(self, model: ModelWrapper) -> None:
        self.set_nodeattr("preferred_impl_style", "hls")

    def widest_word(self) -> int:
        return max(self.get_instream_width(), self.get_outstream_width())

    def relies_on(self) -> list[str]:
        return [CALL]

    def generate_params(self, model: ModelWrapper, path: str) -> None:
        if _header_is_unknown():
            raise self.unexpected_host(f"it has another {HEADER}")
        scaled = self.get_nodeattr("epsilon") * self.get_nodeattr("ifm_dim")[-1] ** 2
        self.write_params(path, [f"constexpr float SCALED_EPSILON = {scaled:.9e}f;"])

    def global_includes(self) -> None:
        super().global_includes()
        self.code_gen_dict["$GLOBALS$"].append(f'#include "{repair.PARAMS}"')

    def docompute(self) -> None:
        super().docompute()
        lines = self.code_gen_dict["$DOCOMPUTE$"]
        lines[:] = [line.replace(HOST_CALL, CALL) for line in lines]
