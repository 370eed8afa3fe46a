"""The files that come with the package. docs/yolov3-mobile.md gives their origin and terms."""

from pathlib import Path

MODEL_NAME = "yolov3-mobile"
MODEL_FILE = Path(__file__).with_name(f"{MODEL_NAME}.safetensors")
SAMPLE_PHOTO = Path(__file__).with_name("sample.jpg")
