"""Weights by name: the official ones, and MobileNetV2. Each is downloaded once, checked, and kept in the cache."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from yolov3.errors import ModelError
from yolov3.formats.cfg import Config
from yolov3.formats.darknet import read_darknet
from yolov3.formats.timm import read_mobilenet
from yolov3.model.architectures import ARCHITECTURES
from yolov3.model.class_names import COCO_NAMES
from yolov3.model.graph import Graph
from yolov3.model.model import Model
from yolov3.ops.size import Size
from yolov3.utils.files import cache_folder
from yolov3.utils.process import only_errors_from
from yolov3.utils.terminal import progress_bar

log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 20


class Release(NamedTuple):
    size: int
    sha256: str
    mirrors: tuple[str, ...]  # folders that hold the file
    file: str = "{name}.weights"


# Each file's list starts with the mirrors that other projects record with its hash, or use most.
AUTHOR = "https://data.pjreddie.com/files/"
HANK_AI = "https://github.com/hank-ai/darknet/releases/download/v2.0/"  # the maintained fork of Darknet
ULTRALYTICS = "https://github.com/ultralytics/yolov3/releases/download/v8/"
HUGGING_FACE = "https://huggingface.co/"
AUTHOR_BEFORE = "https://pjreddie.com/media/files/"  # last, since it is reported to answer with a web page or 403
RELEASES = {
    "yolov3": Release(
        248_007_048,
        "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
        (HANK_AI, AUTHOR, f"{HUGGING_FACE}spaces/Epitech/Scarecrow/resolve/main/", ULTRALYTICS, AUTHOR_BEFORE),
    ),
    "yolov3-tiny": Release(
        35_434_956,
        "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
        (AUTHOR, ULTRALYTICS, HANK_AI, f"{HUGGING_FACE}ggml-org/models-moved/resolve/main/yolo/", AUTHOR_BEFORE),
    ),
    "yolov3-spp": Release(
        252_209_544,
        "87a1e8c85c763316f34e428f2295e1db9ed4abcec59dd9544f8052f50de327b4",
        (ULTRALYTICS, AUTHOR, AUTHOR_BEFORE),
    ),
    "mobilenetv2": Release(
        14_184_144,
        "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
        (f"{HUGGING_FACE}timm/mobilenetv2_100.ra_in1k/resolve/main/",),
        "model.safetensors",
    ),
}


def official_model(name: str) -> Model:
    if name == "mobilenetv2":
        return read_mobilenet(_fetch(name))
    graph = ARCHITECTURES[name]()
    if name == "yolov3-tiny":  # trained with this mask, which the cfg lost later; the cfg's halves its accuracy
        graph = Graph((*graph.layers[:-1], replace(graph.heads[23], mask=(1, 2, 3))))
    return replace(read_darknet(_fetch(name), Config(graph, Size(416, 416), "rect")), names=COCO_NAMES)


def _fetch(name: str) -> Path:
    release = RELEASES[name]
    file = release.file.format(name=name)
    path = cache_folder() / "weights" / (name + Path(file).suffix)
    if _is_genuine(path, release):
        return path
    import pooch
    import requests

    failures = []
    if path.exists():
        failures.append(f"  {path}: it is there, but is not the official file")
    for url in (mirror + file for mirror in release.mirrors):
        log.warning("Downloading %s (%d MB)", url, release.size // 10**6)
        try:
            with progress_bar(path.name, release.size) as update, only_errors_from(pooch.get_logger()):
                downloader = pooch.HTTPDownloader(_Meter(update, release.size), 1 << 18, timeout=TIMEOUT_SECONDS)
                return Path(
                    pooch.retrieve(url, f"sha256:{release.sha256}", path.name, path.parent, downloader=downloader)
                )
        except ValueError:
            failures.append(f"  {url}: sent something else, such as a web page or part of the file")
        except requests.HTTPError as error:
            failures.append(f"  {error}")  # it names the status and the address
        except OSError as error:
            failures.append(f"  {url}: {error.strerror or type(error).__name__}")
    raise ModelError(
        "\n".join([f"{path.name} could not be downloaded:", *failures])
        + f"\nFetch it elsewhere (SHA-256 {release.sha256}) and put it at {path}. To train without it, add --scratch"
    )


def _is_genuine(path: Path, release: Release) -> bool:
    """Hashing takes as long as the rest of a start, so a note beside the file says that it has passed."""
    if not path.is_file():
        return False
    note = path.with_suffix(".checked")
    stamp = f"{release.sha256} {path.stat().st_size} {path.stat().st_mtime_ns}"
    if note.is_file() and note.read_bytes() == stamp.encode():
        return True
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != release.sha256:
            return False
    with suppress(OSError):  # the cache may be read-only
        note.write_text(stamp)
    return True


@dataclass
class _Meter:
    """The progress bar that Pooch expects. It also ends a download that outgrows the file."""

    show: Callable[..., object]
    limit: int
    done: int = 0

    def update(self, count: int) -> None:
        self.done += count
        if self.done > 2 * self.limit + (1 << 20):  # Pooch counts whole chunks, however short they arrive
            raise ValueError
        self.show(completed=self.done)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        self.show(completed=self.limit)
