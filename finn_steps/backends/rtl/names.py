"""The name of a design's top module, with which the names of its own files begin too."""

from __future__ import annotations

import re

from onnx import ModelProto

from finn_steps.errors import FinnStepsError
from finn_steps.graph.annotations import metadata, set_metadata

DEFAULT_NAME = "accelerator"
_KEY = "finn_steps.rtl.name"
_LONGEST = 48  # so that the names of the memory files stay within what simulators take
# SystemVerilog's keywords, its package std, and the tops of a Verilator build.
_RESERVED = """
accept_on alias always always_comb always_ff always_latch and assert assign assume automatic before begin
bind bins binsof bit break buf bufif0 bufif1 byte case casex casez cell chandle checker class clocking cmos
config const constraint context continue cover covergroup coverpoint cross deassign default defparam design
disable dist do edge else end endcase endchecker endclass endclocking endconfig endfunction endgenerate
endgroup endinterface endmodule endpackage endprimitive endprogram endproperty endsequence endspecify
endtable endtask enum event eventually expect export extends extern final first_match for force foreach
forever fork forkjoin function generate genvar global highz0 highz1 if iff ifnone ignore_bins illegal_bins
implements implies import incdir include initial inout input inside instance int integer interconnect
interface intersect join join_any join_none large let liblist library local localparam logic longint
macromodule matches medium modport module nand negedge nettype new nexttime nmos nor noshowcancelled not
notif0 notif1 null or output package packed parameter pmos posedge primitive priority program property
protected pull0 pull1 pulldown pullup pulsestyle_ondetect pulsestyle_onevent pure rand randc randcase
randsequence rcmos real realtime ref reg reject_on release repeat restrict return rnmos rpmos rtran rtranif0
rtranif1 s_always s_eventually s_nexttime s_until s_until_with scalared sequence shortint shortreal
showcancelled signed small soft solve specify specparam static string strong strong0 strong1 struct super
supply0 supply1 sync_accept_on sync_reject_on table tagged task this throughout time timeprecision timeunit
tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type typedef union unique unique0 unsigned until
until_with untyped use uwire var vectored virtual void wait wait_order wand weak weak0 weak1 while wildcard
wire with within wor xnor xor std bench TOP
"""
_PORTS = r"ap_(clk|rst_n)|memory_(base|error)|MEMORY_FOLDER|[sm]_axis?_\d+_\w+"


def checked_name(name: str) -> str:
    if (
        not isinstance(name, str)
        or not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name)
        or len(name) > _LONGEST
    ):
        raise FinnStepsError(
            f"{name!r} cannot name a Verilog module. Give --name, or name=, up to {_LONGEST} letters, "
            "digits and single underscores, with a letter first and no underscore last."
        )
    if name in _RESERVED.split() or name.lower().startswith("fs_") or re.fullmatch(_PORTS, name):
        raise FinnStepsError(
            f"The name {name!r} is taken, by SystemVerilog, a port or the library's modules fs_*. "
            "Give --name, or name=, another."
        )
    return name


def record_name(model: ModelProto, name: str) -> None:
    set_metadata(model, _KEY, checked_name(name))


def name_in(model: ModelProto) -> str:
    return metadata(model, _KEY) or DEFAULT_NAME
