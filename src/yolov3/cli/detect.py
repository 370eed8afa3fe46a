"""yolov3 detect"""

import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from yolov3.cli import options
from yolov3.errors import ImageError
from yolov3.files import new_run_folder
from yolov3.terminal import plain, progress_bar

if TYPE_CHECKING:
    from yolov3.detection.detections import Detections

log = logging.getLogger(__name__)


def detect(
    sources: Annotated[
        list[str], Argument(metavar="SOURCE...", help="Pictures, folders, or patterns such as '*.jpg'.")
    ],
    model: options.Model,
    cfg: options.Cfg = None,
    names: options.Names = None,
    anchors: options.Anchors = None,
    imgsz: options.Imgsz = None,
    resize: options.Resize = None,
    conf: options.Conf = 0.25,
    iou: options.Iou = 0.45,
    classes: options.Classes = None,
    max_det: options.MaxDet = 300,
    nms: Annotated[bool, Option(help="Suppress overlapping boxes.")] = True,
    backend: options.Backend = "auto",
    precision: options.Precision = "auto",
    device: options.Device = None,
    threads: options.Threads = None,
    out: options.Out = None,
    as_json: options.JsonOnly = False,
    pictures: Annotated[bool, Option(help="Write annotated pictures.")] = True,
    crop: Annotated[bool, Option("--crop", help="Write each box as a picture, in a folder for its class.")] = False,
    save_json: Annotated[bool, Option("--save-json", help="Write detections.jsonl.")] = False,
    save_csv: Annotated[bool, Option("--save-csv", help="Write detections.csv.")] = False,
    save_txt: Annotated[bool, Option("--save-txt", help="Write YOLO labels, one file for each picture.")] = False,
    save_coco: Annotated[bool, Option("--save-coco", help="Write coco-results.json.")] = False,
) -> None:
    """Find objects in pictures."""
    from yolov3.detection.detector import Detector
    from yolov3.detection.outputs import write_results

    failures: list[ImageError] = []

    def skip(error: ImageError) -> None:
        failures.append(error)
        log.warning("skipped: %s", error)

    paths = _find_pictures(sources, out, skip)
    detector = Detector(
        model, cfg, names, anchors=anchors, imgsz=imgsz, resize=resize,
        backend=backend, precision=precision, device=device, threads=threads,
    )  # fmt: skip
    results = detector.stream(
        paths, skip, conf=conf, iou=iou, classes=options.listed(classes), max_det=max_det, nms=nms
    )
    flags = {"pictures": pictures and bool(out or not as_json), "crops": crop, "txt": save_txt}
    flags |= {"json": save_json, "csv": save_csv, "coco": save_coco}
    if wanted := [name for name, is_set in flags.items() if is_set]:
        out = out or new_run_folder("detect")
        out.mkdir(parents=True, exist_ok=True)
        results = write_results(results, out, wanted, paths, skip)
    if not _report(results, len(paths), as_json, conf):
        raise ImageError("none of the pictures could be read")
    if wanted:
        log.info("Results are in %s", out)
    raise Exit(1 if failures else 0)


def _find_pictures(sources: list[str], out: Path | None, skip: Callable[[ImageError], None]) -> list[Path]:
    from yolov3.detection.sources import expand

    paths = []
    for source in sources:
        try:
            found = expand(source)
            if out and out.is_dir() and Path(source).resolve() in out.resolve().parents:  # earlier results are no input
                found = [path for path in found if not path.resolve().is_relative_to(out.resolve())]
            paths += found
        except ImageError as error:
            if len(sources) == 1:
                raise
            skip(error)
    if not paths:
        raise ImageError("no pictures were found")
    return paths


def _report(results: Iterable["Detections"], total: int, as_json: bool, conf: float) -> int:
    """Print each result and then a summary. Returns the number of pictures."""
    counts: Counter[str] = Counter()
    done, best, start = 0, 0.0, time.perf_counter()
    with progress_bar("Detecting", total) as update:
        for found in results:
            done, best = done + 1, max(best, found.best_score)
            counts += (own_counts := found.counts())
            summary = _listed(own_counts) or f"nothing (best score {found.best_score:.2g})"
            print(json.dumps(found.to_dict()) if as_json else plain(f"{found.source}: {summary}"), flush=True)
            update(advance=1)
    if done and not counts:
        log.warning("No box reached --conf %g. The best score was %.2g.", conf, best)
    elif done > 1:
        log.info("%s pictures in %.1f s: %s", f"{done:,}", time.perf_counter() - start, _listed(counts))
    return done


def _listed(counts: Counter[str]) -> str:
    return ", ".join(
        f"{count:,} of class {name}" if name.isdecimal() else f"{count:,} {name}"
        for name, count in counts.most_common()
    )
