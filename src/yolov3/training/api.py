"""`train` and `pretrain`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolov3.errors import Yolov3Error, require
from yolov3.files import PathLike, read_yaml
from yolov3.training.settings import Settings, make_settings
from yolov3.validation import parse_size

if TYPE_CHECKING:
    from yolov3.evaluation.scoring import Evaluation
    from yolov3.training.runs import Session

MAY_CHANGE_ON_RESUME = ("data", "device", "precision")  # a run may move to another machine


def train(
    data: PathLike | None = None,
    model: PathLike | None = None,
    *,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    config: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> "Evaluation":
    """Train a detector on a dataset, and return the best model's scores, with its path under "model".

    Other keywords are `Settings`, such as epochs, minutes, imgsz and recipe. They overrule the YAML file `config`.
    """
    return _session({"data": data, "model": model, **settings}, out, resume, config, progress).train_detector()


def pretrain(
    data: PathLike | None = None,
    model: PathLike | None = None,
    *,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    config: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model's backbone as a classifier of class folders. Returns top1, top5, and the model for `train`."""
    given = {"data": data, "model": model, **settings}
    return _session(given, out, resume, config, progress).train_classifier()


def _session(
    given: dict[str, Any],
    out: PathLike | None,
    resume: PathLike | None,
    config: PathLike | None,
    progress: bool,
) -> "Session":
    started = time.monotonic()
    layers = [read_yaml(Path(config)) if config else {}, given]
    if data := given["data"] or layers[0].get("data"):
        layers.append({"data": Path(data).expanduser().absolute()})
    elif not resume:
        raise Yolov3Error("give the data to train on, or a run to resume")
    settings = make_settings(*layers)
    folder = Path(resume or out or "") if resume or out else None
    if folder and not resume and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Yolov3Error(f"{folder} is not empty; give a new folder, or continue its run with --resume")
    for package in ("torch", "tensorboard"):
        require(package, "train", "training")
    from yolov3.training.run_folder import RunFolder
    from yolov3.training.runs import Session

    if not (folder and resume):
        return Session(settings, folder, None, started, progress)
    if out and Path(out).resolve() != folder.resolve():
        raise Yolov3Error("a resumed run continues in its own folder; leave out --out")
    checkpoint = RunFolder(folder).read_checkpoint()
    stored = checkpoint["settings"]
    named = {
        str(key).replace("-", "_")
        for layer in layers
        for key, value in layer.items()
        if value not in (None, "null", "auto")
    }
    wanted = {key: value for key, value in asdict(settings).items() if key in named}
    if "imgsz" in wanted:
        wanted["imgsz"] = str(parse_size(wanted["imgsz"]))
    if changed := [key for key in wanted if wanted[key] != stored.get(key) and key not in MAY_CHANGE_ON_RESUME]:
        raise Yolov3Error(
            f"a resumed run keeps its settings, and {changed[0]} was {stored.get(changed[0])}. "
            f"To train on with others, start a new run from {folder / 'last.safetensors'}"
        )
    return Session(Settings(**stored | wanted), folder, checkpoint, started, progress)
