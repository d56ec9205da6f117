"""Plain operations on the ONNX protobuf. Imports no sibling package."""
