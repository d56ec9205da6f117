"""Inner values that change while every output stays as it was."""

import numpy as np
import pytest

from tests.verify.builds import build, config, giving, statuses
from tests.verify.graphs import model_of, node, qonnx

RNG = np.random.default_rng(0)
X = RNG.integers(-2, 3, (16, 1, 3, 4)).astype(np.float32)
W = RNG.integers(-1, 2, (4, 6)).astype(np.float32)
T = np.tile(np.float32([-1, 0, 2]), (6, 1))


def blind(w=W, t=T, bias=0.0):
    """Its last node hides all that comes before."""
    nodes = [
        node("MatMul", "x w", "sums"),
        qonnx("MultiThreshold", "sums t", "levels", out_dtype="INT4", out_bias=bias, data_layout="NWC"),
        node("Max", "levels nine", "y"),
    ]
    return model_of(nodes, {"x": (1, 3, 4)}, {"y": (1, 3, 6)}, {"w": w, "t": t, "nine": 9})


def moved(table):
    table = table.copy()
    table[2, 1] += 1
    return table


@pytest.mark.parametrize(
    ("edit", "faulty"), [({"t": moved(T)}, "make_levels"), ({"w": moved(W)}, "make_sums")]
)
def test_a_fault_that_no_output_shows_fails_its_node(tmp_path, edit, faulty):
    steps = [giving(blind(**edit))]
    (record,), error = build(blind(), steps, config(tmp_path, X))
    assert (record["status"], record["node"]) == ("fail", faulty) and faulty in str(error)
    assert record["expected"] != record["actual"] and (tmp_path / record["reproducer"]).exists()
    assert statuses(build(blind(), steps, config(tmp_path, X, verification_atol=0.5))[0]) == ["pass"]


DOUBLED = np.float32([1, 2, 1, 1, 1, 1])


@pytest.mark.parametrize(
    "rewrite",
    [
        {"t": T - 0.5},
        {"w": W * DOUBLED, "t": T * DOUBLED[:, None]},
        {"w": W[:, [1, 0, 2, 3, 4, 5]]},
        {"bias": -2.0},
    ],
)
def test_rescaled_shifted_and_reordered_channels_are_no_fault(tmp_path, rewrite):
    assert statuses(build(blind(), [giving(blind(**rewrite))], config(tmp_path, X))[0]) == ["pass"]
