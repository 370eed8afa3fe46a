"""The named options that the command line and the Python API share. Importing them costs nothing."""

from typing import Literal

Resize = Literal["rect", "letterbox", "stretch"]
ResizeFilter = Literal["bilinear", "opencv", "nearest", "bicubic"]
BackendName = Literal["auto", "native", "torch", "onnx"]
ExportFormat = Literal["onnx", "darknet", "safetensors"]
TableFormat = Literal["parquet", "jsonl"]
Recipe = Literal["modern", "paper"]
Precision = Literal["auto", "int16", "int8", "fp32", "fp16", "bf16"]
