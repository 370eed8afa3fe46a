"""`train` and `pretrain`. Their arguments are checked before PyTorch is imported."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from yolov3.errors import Yolov3Error, require
from yolov3.options.declaration import checked
from yolov3.options.training import Config, Out, Resume, StartingModel, TrainOptions
from yolov3.training.callbacks import Callback
from yolov3.training.job import Job
from yolov3.training.launching import launch
from yolov3.training.run_folder import RunFolder
from yolov3.training.settings import chosen_settings
from yolov3.utils.files import PathLike, new_run_folder, read_yaml

if TYPE_CHECKING:
    from yolov3.evaluation.result import Evaluation


@checked
def train(
    data: PathLike | Sequence[PathLike] | None = None,
    model: StartingModel = None,
    *,
    out: Out = None,
    resume: Resume = None,
    config: Config = None,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    **options: Unpack[TrainOptions],
) -> "Evaluation":
    """Train a detector on a dataset or a list of them, and return the best model's scores.

    Those hold the model's path as `model`, and the rows of results.csv as `history`.
    Keywords overrule the YAML file `config`, which overrules the recipe.
    """
    return _run("train", {"data": data, "model": model, **options}, out, resume, config, progress, callbacks)


@checked
def pretrain(
    data: PathLike | None = None,
    model: StartingModel = None,
    *,
    out: Out = None,
    resume: Resume = None,
    config: Config = None,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    **options: Unpack[TrainOptions],
) -> dict[str, Any]:
    """Train a backbone as a classifier of class folders, with the options of `train`. Returns top1, top5 and model."""
    return _run("pretrain", {"data": data, "model": model, **options}, out, resume, config, progress, callbacks)


def _run(
    command: Literal["train", "pretrain"],
    given: Mapping[str, Any],
    out: PathLike | None,
    resume: PathLike | None,
    config: PathLike | None,
    progress: bool,
    callbacks: Sequence[Callback],
) -> Any:
    if not isinstance(callbacks, Sequence) or not all(isinstance(callback, Callback) for callback in callbacks):
        raise Yolov3Error("callbacks must be a list of instances of yolov3.Callback")
    chosen = chosen_settings(read_yaml(Path(config).expanduser()) if config else {}, given)
    if "data" in chosen:
        chosen["data"] = _absolute(chosen["data"])
    elif not resume:
        raise Yolov3Error("give the data to train on, or a run to resume")
    if command == "pretrain":
        _refuse_detector_options(chosen)
    # torchrun restarts a run with its first command. The first process then looks for the checkpoint.
    may_restart = int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", 0)) > 0
    job = Job(command, chosen, _folder(out, resume, may_restart), bool(resume), may_restart, progress, callbacks)
    for package in ("torch", "tensorboard"):
        require(package, "train", "training")
    if "," in chosen.get("device", ""):
        job = _run_on_several_devices(job)
    from yolov3.training.preparation import run_job

    return run_job(job)


def _absolute(data: str | Sequence[str]) -> str | list[str]:
    """One path, or a list of several."""
    paths = [str(Path(path).expanduser().absolute()) for path in ([data] if isinstance(data, str) else data)]
    if not paths:
        raise Yolov3Error("the list of datasets is empty")
    return paths if len(paths) > 1 else paths[0]


def _refuse_detector_options(chosen: Mapping[str, Any]) -> None:
    if isinstance(chosen.get("data"), list):
        raise Yolov3Error("pretrain takes one folder of classes")
    if given := [name for name in ("classes", "rename", "keep_classes", "tile", "tile_size") if chosen.get(name)]:
        raise Yolov3Error(f"--{given[0].replace('_', '-')} is for train, and not for pretrain")


def _folder(out: PathLike | None, resume: PathLike | None, may_restart: bool) -> Path | None:
    folders = [Path(path).expanduser() for path in (out, resume) if path]
    if len({folder.resolve() for folder in folders}) > 1:
        raise Yolov3Error("a resumed run continues in its own folder; leave out --out")
    if not folders:
        if may_restart:
            raise Yolov3Error("with torchrun --max-restarts, give --out, so that a restart finds its checkpoint")
        return None
    if not (resume or may_restart):
        RunFolder(folders[0]).refuse_if_used()
    return folders[0]


def _run_on_several_devices(job: Job) -> Job:
    """Returns the job that resumes the finished run, which only gives its scores."""
    devices = job.chosen["device"]
    if job.callbacks:
        raise Yolov3Error(
            f"callbacks cannot reach the processes that device={devices!r} starts. "
            'Start your program with torchrun instead, and give device="cuda"'
        )
    job = replace(job, folder=job.folder or new_run_folder(job.command))
    launch(job)
    return replace(job, chosen={"device": devices.partition(",")[0]}, resume=True)
