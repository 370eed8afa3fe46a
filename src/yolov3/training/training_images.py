"""The images that a detector learns from: the train split under the model's class numbers, whole or in tiles."""

import logging
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from yolov3.data.dataset import Dataset, Sample
from yolov3.data.joining import join_datasets
from yolov3.data.small_boxes import small_box_warning
from yolov3.detection.request import make_request
from yolov3.errors import DatasetError, listed
from yolov3.model.model import Model
from yolov3.options.training import Settings
from yolov3.training.tiling import cut_tiles, plan_tiles
from yolov3.utils.terminal import progress_bar

log = logging.getLogger(__name__)


def training_views(dataset: Dataset, model: Model, seed: int) -> list[Sample]:
    """The sizes and labels of `training_images`, without reading any."""
    samples = _train_split(dataset, model)
    tile = make_request(model, {}).tile
    return [planned.sample for planned in plan_tiles(samples, tile, model.resizer, seed)] if tile else samples


def training_images(
    dataset: Dataset, model: Model, settings: Settings, cleanup: ExitStack, show_progress: bool
) -> list[Sample]:
    """Tiles are temporary files, which last until `cleanup` closes."""
    samples = _train_split(dataset, model)
    tile = make_request(model, {}).tile
    if not tile:
        if warning := small_box_warning(samples, model.resizer):
            log.warning("warning: %s", warning)
        return samples
    tiles = plan_tiles(samples, tile, model.resizer, settings["seed"])
    log.info("Cutting %s images into %s tiles of %s pixels.", f"{len(samples):,}", f"{len(tiles):,}", tile)
    folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="yolov3-tiles-")))
    with progress_bar("Cutting tiles", len(tiles), show_progress) as update:
        return cut_tiles(tiles, folder, settings["threads"], lambda count: update(advance=count))


def _train_split(dataset: Dataset, model: Model) -> list[Sample]:
    if model.names == dataset.names:
        return dataset.split("train")
    # With `keep_classes`, the new pyramid learns only some of the data's classes.
    samples = list(join_datasets([dataset], model.names).splits["train"])
    if all(sample.labels.ignored.all() for sample in samples):
        raise DatasetError(f"the train split of {dataset.title} has no boxes of {listed(model.names)}")
    return samples
