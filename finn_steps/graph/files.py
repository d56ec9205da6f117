"""Loading and saving."""

from pathlib import Path

import onnx


def load_model(path: str | Path) -> onnx.ModelProto:
    return onnx.load(str(path))


def save_model(model: onnx.ModelProto, path: str | Path) -> None:
    onnx.save(model, str(path))


def write_text(path: str | Path, text: str) -> None:
    Path(path).write_text(text, encoding="utf-8")
