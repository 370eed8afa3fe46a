"""`train` and `pretrain`. Their arguments are checked before PyTorch is imported."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolov3.errors import Yolov3Error, require
from yolov3.files import PathLike, read_yaml
from yolov3.training.settings import chosen_settings

if TYPE_CHECKING:
    from yolov3.evaluation.scoring import Evaluation
    from yolov3.training.runs import Session


def train(data: PathLike | None = None, model: PathLike | None = None, **options: Any) -> "Evaluation":
    """Train a detector on a dataset, and return the best model's scores, with its path under "model".

    The options are `out`, `resume`, `progress`, and any of `Settings`, such as `epochs`, `minutes`, `imgsz` and
    `recipe`. Those overrule the YAML file `config`.
    """
    return _session("train", data=data, model=model, **options).train_detector()


def pretrain(data: PathLike | None = None, model: PathLike | None = None, **options: Any) -> dict[str, Any]:
    """Train a backbone as a classifier of class folders, with the options of `train`. Returns top1, top5 and model."""
    return _session("pretrain", data=data, model=model, **options).train_classifier()


def _session(
    command: str,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    config: PathLike | None = None,
    progress: bool = True,
    **given: Any,
) -> "Session":
    started = time.monotonic()
    chosen = chosen_settings(read_yaml(Path(config).expanduser()) if config else {}, given)
    if "data" in chosen:
        chosen["data"] = str(Path(chosen["data"]).expanduser().absolute())
    elif not resume:
        raise Yolov3Error("give the data to train on, or a run to resume")
    folders = {Path(path).expanduser().resolve(): Path(path).expanduser() for path in (out, resume) if path}
    if len(folders) > 1:
        raise Yolov3Error("a resumed run continues in its own folder; leave out --out")
    folder = next(iter(folders.values()), None)
    if folder and not resume and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Yolov3Error(f"{folder} is not empty; give a new folder, or continue its run with --resume")
    for package in ("torch", "tensorboard"):
        require(package, "train", "training")
    from yolov3.training.runs import Session

    return Session(command, chosen, folder, bool(resume), started, progress)
