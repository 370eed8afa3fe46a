"""yolov3 export"""

from typing import Unpack

from yolov3.cli.flags import with_flags
from yolov3.cli.options import Model
from yolov3.options.export import ExportOptions, Format, Out
from yolov3.utils.signals import terminating_like_ctrl_c


@with_flags
def export(model: Model = None, format: Format = None, out: Out = None, **options: Unpack[ExportOptions]) -> None:
    """Write a model as ONNX, Darknet or safetensors files, and check them by running them."""
    from yolov3.exporting.export import export

    with terminating_like_ctrl_c():  # so that no draft is left behind
        print(export(model, format, out, progress=True, **options))
