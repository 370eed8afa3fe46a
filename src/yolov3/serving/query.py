"""The options that a request may give in its URL, made from their one declaration."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from yolov3.errors import Yolov3Error
from yolov3.options.confidence import layered
from yolov3.options.declaration import alternatives, members, option_of
from yolov3.options.detection import DetectOptions

DETECT_OPTIONS = ("conf", "iou", "classes", "max_det", "agnostic", "tile")
ANNOTATE_OPTIONS = (*DETECT_OPTIONS, "heatmap")
# A client may ask for less than a program may.
BOUNDS: dict[str, dict[str, Any]] = {"max_det": {"le": 3000}, "classes": {"max_length": 10_000}}


def query_model(title: str, names: tuple[str, ...]) -> type[BaseModel]:
    fields: dict[str, Any] = {name: _field(name) for name in names}
    return create_model(title, __config__=ConfigDict(extra="forbid"), **fields)


def merged(defaults: DetectOptions, query: BaseModel) -> DetectOptions:
    asked = {name: value for name, value in query if value is not None}
    options: Any = {**defaults, **asked}
    if "conf" in defaults:
        options["conf"] = layered(defaults["conf"], asked.get("conf"))
    if asked.get("tile") is False:  # or the server's own size would turn tiles on again
        options.pop("tile_size", None)
    return options


def _field(name: str) -> tuple[Any, Any]:
    """A URL holds the option's first type. Left out, it is None, and the server's own value holds."""
    annotation = members(DetectOptions)[name]
    option = option_of(annotation)
    assert option
    if option.parse:
        parsed: Any = Annotated[str, AfterValidator(partial(_parsed, option.parse))]
        return parsed | None, Field(None, description=option.help)
    kind = alternatives(annotation)[0]
    bounds = {}
    if get_origin(kind) is Annotated:
        kind, limits = get_args(kind)
        bounds = {"ge": limits.ge, "le": limits.le}
    return kind | None, Field(None, description=option.help, **bounds | BOUNDS.get(name, {}))


def _parsed(parse: Callable[[str], Any], text: str) -> Any:
    try:
        return parse(text)
    except Yolov3Error as error:
        raise ValueError(str(error)) from None  # which Pydantic reports as it does any other bad value
