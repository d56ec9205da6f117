from finn_steps.graph.index import FreshNames, GraphIndex, ports
from finn_steps.graph.nodes import reads
from finn_steps.graph.order import prune, sorted_nodes
from tests.legalize.models import parse

BRANCH = "then_branch = t () => (float[2] p) { q = Neg(a) p = Add(q, w) }"


def graph_of(nodes):
    return parse(
        13, f"(float[2] x) => (float[2] y) <float w = {{1}}, float spare = {{2}}> {{ {nodes} }}"
    ).graph


def test_a_subgraph_reads_what_it_captures():
    graph = graph_of(f"y = If<{BRANCH}>(x) a = Relu(x)")
    assert reads(graph.node[0]) == ["x", "a", "w"]
    assert [node.op_type for node in sorted_nodes(graph)] == ["Relu", "If"]


def test_prune_keeps_only_what_outputs_need():
    graph = graph_of(f"a = Relu(x) dead = Add(a, spare) y = If<{BRANCH}>(x)")
    prune(graph)
    assert [node.op_type for node in graph.node] == ["Relu", "If"]
    assert [tensor.name for tensor in graph.initializer] == ["w"]


def test_index_finds_writers_readers_and_constants():
    graph = graph_of("a = Add(x, w) y = Mul(a, x)")
    graph.input.add(name="w")
    index = GraphIndex(graph)
    assert index.producers["a"].op_type == "Add"
    assert [node.op_type for node in index.consumers["x"]] == ["Add", "Mul"]
    assert (index.constant("w"), index.shape("x"), index.shape("a")) == (1, (2,), None)
    assert [port.name for port in ports(graph)] == ["x"]


def test_fresh_names_skip_taken_ones():
    fresh = FreshNames(["a", "a_1"])
    assert [fresh("a"), fresh("a"), fresh("b")] == ["a_2", "a_3", "b"]
