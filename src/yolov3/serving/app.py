"""The server's routes."""

import io
import itertools
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, cast

import msgspec
from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import FileResponse, JSONResponse, Response

from yolov3.detection.detections import Detections
from yolov3.detection.detector import Detector
from yolov3.detection.request import make_request, resolved_conf
from yolov3.detection.rows import VIDEO_FIELDS, ImageRow
from yolov3.errors import Yolov3Error
from yolov3.media.colours import class_colours
from yolov3.media.drawing import write_image
from yolov3.options.confidence import OTHER_CLASSES, conf_entries
from yolov3.options.declaration import members, validate
from yolov3.options.detection import DetectOptions
from yolov3.serving.guards import SafetyHeaders, token_check
from yolov3.serving.limits import Budget, Limits
from yolov3.serving.query import ANNOTATE_OPTIONS, DETECT_OPTIONS, merged, query_model
from yolov3.serving.transfers import Answer, read_upload, while_connected
from yolov3.serving.work import Work

PAGE = Path(__file__).with_name("page")
# Not guessed, since Windows's registry may call a script text/plain, which a browser then refuses to run.
PAGE_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
PAGE_FILES = {path.name: path for path in PAGE.iterdir() if path.suffix in PAGE_TYPES}
FILE = {"type": "string", "format": "binary"}
UPLOAD = {
    "requestBody": {
        "required": True,
        "description": "The image: the whole body, or one file of a form.",
        "content": {
            "application/octet-stream": {"schema": FILE},
            "multipart/form-data": {"schema": {"type": "object", "properties": {"file": FILE}}},
        },
    }
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "Not an image, or an unknown class"},
    401: {"description": "The token is missing or wrong"},
    408: {"description": "The upload stalled"},
    413: {"description": "The upload or its image is too large"},
    503: {"description": "The server is busy; try again"},
}
DetectQuery: Any = Annotated[query_model("DetectQuery", DETECT_OPTIONS), Query()]
AnnotateQuery: Any = Annotated[query_model("AnnotateQuery", ANNOTATE_OPTIONS), Query()]


def make_app(
    detector: Detector, defaults: DetectOptions | None = None, token: str | None = None, limits: Limits | None = None
) -> FastAPI:
    """An ASGI application. Without a token, it answers only under the host names in `limits`."""
    limits = limits or Limits()
    usual = cast(DetectOptions, validate(members(DetectOptions), defaults or {}))
    description = _description(detector, usual) | {"max_upload_bytes": limits.upload_bytes}
    work = Work(detector, limits)
    queue = Budget(limits.queue, f"{limits.queue} requests are waiting already")
    transfers = Budget(limits.transfer_bytes, "too many large uploads or answers are under way")

    # FastAPI's own documentation pages load scripts from other sites.
    app = FastAPI(title="yolov3-toolkit", version=version("yolov3-toolkit"), docs_url=None, redoc_url=None)
    app.add_middleware(SafetyHeaders, hosts=None if token else limits.hosts)
    guarded = [Depends(token_check(token))] if token else []
    takes_upload: dict[str, Any] = {"dependencies": guarded, "openapi_extra": UPLOAD}

    async def answer(
        request: Request, options: DetectOptions, render: Callable[[Detections], bytes], media_type: str
    ) -> Response:
        with queue.account() as take_place, transfers.account() as hold:
            take_place(1)
            upload = await read_upload(request, limits, hold)
            async with while_connected(request):
                content = await work.run(upload, options, render)
        return Answer(content, media_type, transfers, limits.upload_seconds)

    @app.exception_handler(Yolov3Error)
    async def refuse(_: Request, error: Yolov3Error) -> Response:
        return JSONResponse({"detail": str(error)}, 400)

    @app.post("/detect", responses={200: _described_row(), **REFUSALS}, **takes_upload)
    async def detect(request: Request, query: DetectQuery) -> Response:
        """The boxes in an image, in pixels of the upright image."""
        options = merged(usual, query) | {"keep_pixels": False, "heatmap": False}
        return await answer(request, options, _as_json, "application/json")

    @app.post("/annotate", response_class=JpegResponse, responses=REFUSALS, **takes_upload)
    async def annotate(request: Request, query: AnnotateQuery) -> Response:
        """The image with its boxes drawn on it."""
        options = merged(usual, query) | {"keep_pixels": True}
        return await answer(request, options, _as_jpeg, JpegResponse.media_type)

    @app.get("/model", dependencies=guarded)
    async def model() -> dict[str, Any]:
        """The classes and their colours, the input size, and the thresholds that hold unless a request gives others."""
        return {**description, "backend": detector.backend.description}

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Answers however long the queue is, and without a token."""
        return {"status": "ok", "queued": queue.used}

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return await page_file("index.html")

    @app.get("/page/{name}", include_in_schema=False)
    async def page_file(name: str) -> Response:
        if (path := PAGE_FILES.get(name)) is None:
            raise HTTPException(404)
        # After an upgrade, a browser would otherwise run some old modules beside new ones.
        return FileResponse(path, media_type=PAGE_TYPES[path.suffix], headers={"Cache-Control": "no-cache"})

    return app


class JpegResponse(Response):
    media_type: str = "image/jpeg"


def _description(detector: Detector, defaults: DetectOptions) -> dict[str, Any]:
    request = make_request(detector.model, defaults)
    conf = conf_entries(resolved_conf(detector.model, defaults))[OTHER_CLASSES]
    thresholds = request.thresholds.class_conf or [request.thresholds.conf] * len(detector.names)
    return {
        "names": detector.names,
        "colours": class_colours(detector.names),
        **detector.model.size._asdict(),
        "conf": conf,
        "class_conf": {name: own for name, own in zip(detector.names, thresholds) if own != conf},
        "iou": request.thresholds.iou,
        "tile": request.tile is not None,
    }


def _as_json(found: Detections) -> bytes:
    return msgspec.json.encode(found.to_dict())


def _as_jpeg(found: Detections) -> bytes:
    file = io.BytesIO()
    write_image(found.draw(), file, "jpeg")
    return file.getvalue()


def _described_row() -> dict[str, Any]:
    """The answer of /detect, for OpenAPI."""
    _, schemas = msgspec.json.schema_components([ImageRow])
    for schema, name in itertools.product(schemas.values(), VIDEO_FIELDS):
        schema["properties"].pop(name, None)
    row = schemas["ImageRow"]
    row["properties"]["detections"]["items"] = schemas["BoxRow"]
    return {"content": {"application/json": {"schema": row}}}
