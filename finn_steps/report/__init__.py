"""What a build says about itself: a summary for the terminal, and a page."""

from pathlib import Path

from onnx import ModelProto


def write_page(output_dir: str | Path, model: ModelProto | None) -> Path:
    """Write `report/index.html` from the reports. `model` is the last graph, also of a failed build."""
    return Path(output_dir, "report", "index.html")
