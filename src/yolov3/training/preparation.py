"""From a job to a trainer, for a new run or a resumed one, and on to its result."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from yolov3.errors import DatasetError, Yolov3Error
from yolov3.evaluation.evaluate import save_evaluation
from yolov3.evaluation.result import Evaluation
from yolov3.formats.metadata import from_metadata, to_metadata
from yolov3.model.model import Model
from yolov3.options.training import Settings
from yolov3.training.backbones import backbone_layers
from yolov3.training.checkpoint import Checkpoint, RunState, pack_model, read_checkpoint, unpack_model
from yolov3.training.classification_task import ClassificationTask
from yolov3.training.detection_task import DetectionTask
from yolov3.training.devices import at_most_threads
from yolov3.training.distributed import process_group
from yolov3.training.job import Job
from yolov3.training.reporting import Log, ProgressBar, RunFiles
from yolov3.training.resolving import chosen_device, resolve, usable_threads
from yolov3.training.run_data import CHANGED, classification_data, data_title, detection_data, list_splits
from yolov3.training.run_folder import RunFolder
from yolov3.training.schedule import Position
from yolov3.training.settings import make_settings, resumed_settings
from yolov3.training.short_runs import cautions
from yolov3.training.starting import Start, starting_classifier, starting_detector
from yolov3.training.task import Task
from yolov3.training.trainer import Trainer
from yolov3.training.training_images import training_images
from yolov3.utils.files import new_run_folder
from yolov3.utils.process_group import ProcessGroup
from yolov3.utils.terminal import progress_bar


class Context(NamedTuple):
    job: Job
    group: ProcessGroup
    resumed: Checkpoint | None
    cleanup: ExitStack  # the folder's lock and any temporary files, held until the job ends


def run_job(job: Job) -> Any:
    """Train in this process, as one of several if it was started so."""
    device = chosen_device(job.chosen.get("device"))
    with process_group(device) as group, ExitStack() as cleanup:
        resumed = group.broadcast(lambda: _open_folder(job, cleanup))
        # Several processes use the device that they were started for, whatever a checkpoint says.
        chosen = job.chosen | {"device": device} if group.size > 1 else job.chosen
        settings = resumed_settings(resumed.settings, chosen) if resumed else make_settings(chosen)
        context = Context(replace(job, progress=job.progress and group.is_main), group, resumed, cleanup)
        return _train_detector(context, settings) if job.command == "train" else _train_classifier(context, settings)


def _train_detector(context: Context, settings: Settings) -> Evaluation:
    dataset = detection_data(settings, context.resumed, context.job.progress)
    start = _stored_start(context) or starting_detector(dataset, settings)
    settings = settings | {"threads": usable_threads(settings)}
    samples = training_images(dataset, start.model, settings, context.cleanup, context.job.progress)
    settings = _resolve(context, settings, start, len(samples))
    task = DetectionTask(replace(dataset, problems=()), start.model, settings, context.group, samples, start.kept)
    images = {name: [sample.image for sample in samples] for name, samples in dataset.splits.items()}
    trainer = _trainer(context, settings, start, task, images)
    del start  # the trainer has its own copy of the weights
    scores = cast(Evaluation, _run(context, trainer))
    skipped = sum(problem.severity == "skipped" for problem in dataset.problems)
    skipped += scores.skipped + len(task.store.damaged)  # those that were found only when they were used
    scores.figures.update(model=str(trainer.folder.best), skipped=skipped, history=list(trainer.history))
    scores.notes.extend(cautions(trainer.steps, trainer.epoch, trainer.is_pretrained, scores.boxes))
    if context.group.is_main and not (trainer.folder.path / "report.html").exists():
        save_evaluation(scores, dataset, trainer.folder.path)
    return scores


def _train_classifier(context: Context, settings: Settings) -> dict[str, Any]:
    folders = classification_data(settings, context.resumed)
    start = _stored_start(context) or starting_classifier(folders.names, settings)
    settings = _resolve(context, settings, start, len(folders.train))
    task = ClassificationTask(folders, start.model, settings, context.group)
    images = {"train": [path for path, _ in folders.train], "val": [path for path, _ in folders.val]}
    trainer = _trainer(context, settings, start, task, images)
    del start
    return {**_run(context, trainer), "model": str(trainer.folder.best)}


def _new_folder(command: str, cleanup: ExitStack) -> Path:
    path = new_run_folder(command)
    cleanup.enter_context(RunFolder(path).locked())
    return path


def _open_folder(job: Job, cleanup: ExitStack) -> Checkpoint | None:
    """Take the folder that the user named, and read its checkpoint if the job resumes one."""
    if job.folder is None:
        return None
    folder = RunFolder(job.folder)
    if job.resume:
        folder.refuse_if_no_run()
    cleanup.enter_context(folder.locked())
    if not (job.resume or (job.may_restart and folder.checkpoint.exists())):
        folder.refuse_if_used()  # another run may have come and gone while PyTorch loaded
        folder.remove_leftovers()
        return None
    checkpoint = read_checkpoint(folder.checkpoint)
    if checkpoint.command != job.command:
        raise Yolov3Error(f"resume {job.folder} with `yolov3 {checkpoint.command}`, which began it")
    folder.remove_leftovers()
    return checkpoint


def _stored_start(context: Context) -> Start | None:
    """Without weights, which come with the step's state."""
    if not context.resumed:
        return None
    folder = Path(str(context.job.folder))
    kept = unpack_model(context.resumed.kept, folder) if context.resumed.kept else None
    return Start(from_metadata(context.resumed.model, folder), 0, kept)


def _resolve(context: Context, settings: Settings, start: Start, images: int) -> Settings:
    if not (context.resumed or start.pretrained_layers):
        settings = settings | {"fixed_stride": 0}  # random layers must learn, whatever a config file says
    settings = resolve(settings, start, images, context.group.size)
    if settings["device"] == "cpu" and len(set(context.group.all_gather(settings["precision"]))) > 1:
        settings["precision"] = "fp32"  # each process timed bfloat16 for itself, and a checkpoint keeps one choice
    _check_batch(settings["batch"], start.model, context.group.size)
    return settings


def _check_batch(batch: int, model: Model, processes: int) -> None:
    if batch % processes:
        raise Yolov3Error(f"--batch {batch} cannot be shared evenly among {processes} devices")
    if batch == processes and max(model.size) <= model.graph.stride:
        raise Yolov3Error("batch norm needs more values than one such small image gives; use a larger --batch")


def _trainer(
    context: Context, settings: Settings, start: Start, task: Task, images: Mapping[str, Sequence[Path]]
) -> Trainer:
    job, group, resumed, cleanup = context
    if resumed and resumed.fingerprint != task.fingerprint:
        raise DatasetError(f"{data_title(settings)} {CHANGED}")
    if len(set(group.all_gather(task.fingerprint))) > 1:
        raise DatasetError(f"{data_title(settings)} is not the same on every machine")
    graph = start.model.graph
    if resumed:
        checkpoint = replace(resumed, settings=settings, splits=list_splits(images))
        resumed.step = {}  # so that it is freed once the trainer has taken its values
    else:
        checkpoint = Checkpoint(
            command=task.command,
            fingerprint=task.fingerprint,
            splits=list_splits(images),
            settings=settings,
            model=to_metadata(start.model),
            state=RunState(
                backbone_layers=min(backbone_layers(graph), start.pretrained_layers or len(graph.layers)),
                is_pretrained=start.pretrained_layers > 0,
            ),
            position=Position(seconds=job.clock() - job.started),
            step={},
            kept=pack_model(start.kept) if start.kept else None,
        )
    folder = RunFolder(job.folder or group.broadcast(lambda: _new_folder(task.command, cleanup)))
    return Trainer(start.model, task, checkpoint, folder, group, job.clock)


def _run(context: Context, trainer: Trainer) -> Mapping[str, Any]:
    job = context.job
    with at_most_threads(trainer.settings["threads"]), progress_bar("Training", None, job.progress) as update:
        return trainer.run([RunFiles(), Log(), ProgressBar(update), *job.callbacks])
