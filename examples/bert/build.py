"""Builds the quantized BERT-Tiny into out/, beside this file, and checks every step against PyTorch."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent

if __name__ == "__main__":
    if not (HERE / "model.onnx").exists():
        subprocess.run([sys.executable, HERE / "export.py"], check=True)
    command = ["build", "model.onnx", "--input", "input.npz", "--expected", "expected.npy", "-o", "out"]
    sys.exit(subprocess.run([sys.executable, "-m", "finn_steps", *command], cwd=HERE).returncode)
