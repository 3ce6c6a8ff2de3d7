"""Detectors from outside the project: a Python function, or an ONNX file from another tool."""
