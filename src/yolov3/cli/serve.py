"""yolov3 serve"""

from contextlib import suppress
from typing import Annotated

from typer import Option

from yolov3.cli import options
from yolov3.errors import require


def serve(
    model: options.Model = None,
    cfg: options.Cfg = None,
    names: options.Names = None,
    anchors: options.Anchors = None,
    imgsz: options.Imgsz = None,
    resize: options.Resize = None,
    conf: options.Conf = 0.25,
    iou: options.Iou = 0.45,
    classes: options.Classes = None,
    max_det: options.MaxDet = None,
    backend: options.Backend = "auto",
    precision: options.Precision = "auto",
    device: options.Device = None,
    threads: options.Threads = None,
    host: Annotated[str, Option(help="The address to listen on. 0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    token: Annotated[
        str | None, Option(envvar="YOLOV3_TOKEN", help="Clients must send this as a bearer token.")
    ] = None,
    max_upload: Annotated[float, Option(min=0, max=2000, metavar="MB", help="Larger uploads get 413.")] = 50,
    max_queue: Annotated[int, Option(min=1, metavar="N", help="Requests beyond so many at once get 503.")] = 64,
) -> None:
    """Detect over HTTP, with a page for trying photos and the camera."""
    for package in ("fastapi", "uvicorn", "python_multipart"):
        require(package, "serve", "serving")
    from yolov3.detection.detector import Detector
    from yolov3.detection.options import OptionKeywords
    from yolov3.serving.guards import Limits
    from yolov3.serving.server import serve

    detector = Detector(
        model, cfg, names, anchors=anchors, imgsz=imgsz, resize=resize,
        backend=backend, precision=precision, device=device, threads=threads,
    )  # fmt: skip
    defaults = OptionKeywords(conf=conf, iou=iou, classes=options.listed(classes), max_det=max_det)
    with suppress(KeyboardInterrupt):
        serve(detector, defaults, host, port, token, Limits(round(max_upload * 1e6), queue=max_queue))
