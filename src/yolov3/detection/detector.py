"""The detector: resize, run the network, decode, suppress."""

import io
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack, get_args

import numpy as np
from PIL import Image

from yolov3.backends import make_backend
from yolov3.boxes import area
from yolov3.choices import BackendName, Precision, Resize
from yolov3.class_names import match_names
from yolov3.detection.candidates import MAX_CANDIDATES, Decoder
from yolov3.detection.detections import Detections
from yolov3.detection.nms import nms
from yolov3.detection.sources import expand, is_collection
from yolov3.errors import ImageError, ModelError, Yolov3Error, check_choice
from yolov3.files import PathLike
from yolov3.formats import ModelLike, Names, load_model
from yolov3.graph import Size
from yolov3.images import ImageLike, read_picture
from yolov3.parallel import ordered_map
from yolov3.resizing import Fit, Resizer
from yolov3.validation import SizeLike, check_size

log = logging.getLogger(__name__)
OnError = Callable[[ImageError], object]
Classes = str | int | Sequence[str | int]


class FilterOptions(TypedDict, total=False):
    conf: float
    iou: float
    classes: Classes | None
    max_det: int
    nms: bool


@dataclass(frozen=True)
class Filter:
    """Which boxes to keep."""

    conf: float = 0.25  # the least score
    iou: float = 0.45  # the most that two boxes of a class may overlap
    classes: Classes | None = None  # names or numbers; all if None
    max_det: int = 300
    nms: bool = True

    def __post_init__(self) -> None:
        for name, value in {"conf": self.conf, "iou": self.iou}.items():
            if not 0 <= value <= 1:
                raise Yolov3Error(f"{name} is a fraction from 0 to 1, not {value}")
        if self.max_det < 1:
            raise Yolov3Error(f"max_det must be at least 1, not {self.max_det}")

    def class_ids(self, names: Sequence[str]) -> np.ndarray | None:
        if self.classes is None:
            return None
        wanted = [self.classes] if isinstance(self.classes, str | int | np.integer) else self.classes
        ids = []
        for item in wanted:
            found = match_names([item], names)[0] if isinstance(item, str) else None
            if found is None and not (str(item).isdecimal() and int(item) < len(names)):
                check_choice("class", str(item), names)
            ids.append(int(item) if found is None else found)
        if not ids:
            raise Yolov3Error("the list of classes is empty; leave it out to detect them all")
        return np.unique(ids)


class Detector:
    """Finds objects in pictures. One detector may be called from any number of threads.

    `model` is a model file or an official name; `cfg`, `names` and `anchors` add what a file does not say.
    `imgsz` is 416 or (width, height). It and `resize` default to what the model was trained with.
    """

    def __init__(
        self,
        model: ModelLike,
        cfg: PathLike | None = None,
        names: Names | None = None,
        *,
        anchors: PathLike | None = None,
        imgsz: SizeLike | None = None,
        resize: Resize | None = None,
        backend: BackendName = "auto",
        precision: Precision = "auto",
        device: str | None = None,
        threads: int | None = None,
    ) -> None:
        loaded = load_model(model, cfg, names, anchors, imgsz=imgsz)
        self.model, size = replace(loaded, resize=resize or loaded.resize), loaded.size
        check_choice("resize rule", self.model.resize, get_args(Resize))
        self.names = loaded.names
        self.resizer = Resizer.of(self.model)
        self.backend = make_backend(self.model, backend, precision, device, threads)
        self._decoder, self._checked_sizes = Decoder(loaded.graph), {size}

    def __call__(self, source: ImageLike | Iterable[ImageLike], **options: Unpack[FilterOptions]) -> Any:
        """`Detections` for a path, a PIL image or an RGB array; a list of them for a list, a folder or a pattern.

        The options are conf=0.25, iou=0.45, classes=None, max_det=300 and nms=True.
        """
        if _is_single(source):
            picture = expand(source)[0] if isinstance(source, str | os.PathLike) else source
            return self._detect(picture, self._filter(options))  # type: ignore[arg-type]
        # A list's results must line up with it, so there a bad picture is an error. In a folder it is skipped.
        return list(self.stream(source, log.warning if isinstance(source, str | os.PathLike) else _raise, **options))

    def stream(
        self,
        source: ImageLike | Iterable[ImageLike],
        on_error: OnError = log.warning,
        **options: Unpack[FilterOptions],
    ) -> Iterator[Detections]:
        """Detections for each picture in turn, in flat memory. One that cannot be read goes to `on_error`."""
        return self._stream(_pictures(source, on_error), self._filter(options), on_error)

    def _stream(self, pictures: Iterator[ImageLike], keep: Filter, on_error: OnError) -> Iterator[Detections]:
        first = list(itertools.islice(pictures, self.backend.streams))

        def detect(picture: ImageLike) -> Detections | ImageError:
            try:
                return self._detect(picture, keep, sharing=len(first))
            except ImageError as error:
                return error

        for result in ordered_map(detect, itertools.chain(first, pictures), max(len(first), 1)):
            if isinstance(result, ImageError):
                on_error(result)
            else:
                yield result

    def forward(self, batch: np.ndarray) -> list[np.ndarray]:
        """The network alone: uint8 RGB [N, H, W, 3] to float32 [N, H / stride, W / stride, channels] for each head."""
        batch = np.asarray(batch)
        if batch.dtype != np.uint8 or batch.ndim != 4 or batch.shape[3] != 3:
            raise ImageError(f"a batch is uint8 RGB of shape [N, H, W, 3], not {batch.dtype} {list(batch.shape)}")
        if (size := Size(batch.shape[2], batch.shape[1])) not in self._checked_sizes:
            check_size(self.model.graph, size)
            self._checked_sizes.add(size)
        return self.backend.forward(np.ascontiguousarray(batch))

    def _filter(self, options: FilterOptions) -> Filter:
        if not self.model.graph.heads:
            raise ModelError("this model is a backbone or a classifier: it has no [yolo] heads to detect with")
        keep = Filter(**options)
        keep.class_ids(self.names)
        return keep

    def _detect(self, image: ImageLike, keep: Filter, sharing: int = 1) -> Detections:
        pixels, size = read_picture(image, self.resizer.reduction)
        fit = self.resizer.fit(size)
        outputs = self.backend.forward(fit.apply(pixels)[None], sharing)
        return self.postprocess([output[0] for output in outputs], fit, keep, image)

    def postprocess(self, outputs: Sequence[np.ndarray], fit: Fit, keep: Filter, image: ImageLike) -> Detections:
        """One picture's head outputs to its detections."""
        classes = keep.class_ids(self.names)
        found = self._decoder.candidates(outputs, keep.conf, classes, max(MAX_CANDIDATES, 10 * keep.max_det))
        best = float(found.confidence[0]) if len(found.confidence) else self._decoder.best_score(outputs, classes)
        found = found.take(nms(found.xyxy, found.class_id, keep.iou, keep.max_det) if keep.nms else slice(keep.max_det))
        found = found._replace(xyxy=fit.to_picture(found.xyxy))
        found = found.take(area(found.xyxy) > 0)  # not wholly in the padding
        return Detections(*found, self.names, fit.picture, image, best)


def _is_single(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return not is_collection(source)
    if isinstance(source, np.ndarray):
        return source.ndim != 4
    return isinstance(source, bytes | io.IOBase) or hasattr(source, "shape") or not isinstance(source, Iterable)


def _pictures(source: Any, on_error: OnError) -> Iterator[ImageLike]:
    if isinstance(source, str | os.PathLike):
        yield from expand(source)
    elif _is_single(source):
        yield source
    else:
        # Pictures are taken ahead of their turn, and meanwhile a camera or an animation may refill the same one.
        is_borrowed = not isinstance(source, list | tuple | np.ndarray)
        for item in source:
            try:
                is_reused = is_borrowed and isinstance(item, np.ndarray | Image.Image)
                yield from _pictures(read_picture(item).pixels.copy() if is_reused else item, on_error)
            except ImageError as error:
                on_error(error)


def _raise(error: ImageError) -> None:
    raise error
