"""Short runs: what they cannot afford on a large dataset, and when their scores say little."""

from collections.abc import Sequence

import numpy as np

from yolov3.data.dataset import Sample
from yolov3.options.training import Settings

# Counts and not timings decide, so that every process and a resumed run decide alike.
ALWAYS_CHECKED = 2_000
CHECKED_PER_MINUTE = 4_000  # which takes two cores about two seconds
ALWAYS_VALIDATED = 1_000
VALIDATED_PER_MINUTE = 300
LEAST_VALIDATED = 300
LEAST_VALIDATED_IN_TILES = 4

# With fewer, the scores depend more on the length of the run than on its data or its settings.
FEW_STEPS = 150
FEW_STEPS_FROM_SCRATCH = 2_000
FEW_BOXES = 30


def checks_on_first_use(settings: Settings, images: int) -> bool:
    """`images` counts those for training and for validation."""
    return "minutes" in settings and images > max(ALWAYS_CHECKED, CHECKED_PER_MINUTE * settings["minutes"])


def validation_sample(held_out: Sequence[Sample], settings: Settings, tiles_per_image: int = 1) -> list[Sample]:
    """All of `held_out`, or an even share of the images of each mix of classes. A tile costs as much as an image."""
    if "minutes" not in settings or len(held_out) * tiles_per_image <= ALWAYS_VALIDATED:
        return list(held_out)
    count = max(round(VALIDATED_PER_MINUTE * settings["minutes"]), LEAST_VALIDATED)
    if tiles_per_image > 1:
        count = max(count // tiles_per_image, LEAST_VALIDATED_IN_TILES)
    count = min(count, len(held_out))
    shuffled = np.random.default_rng(0).permutation(len(held_out)).tolist()  # runs with any seed can be compared
    by_classes = sorted(shuffled, key=lambda index: sorted(held_out[index].labels.classes))
    places = np.linspace(0, len(held_out) - 1, count).round().astype(int)
    return [held_out[index] for index in sorted(by_classes[place] for place in places)]


def cautions(steps: int, epochs: float, is_pretrained: bool, validation_boxes: int) -> list[str]:
    """Sentences for the report of a run whose scores should not be taken at their word."""
    notes = []
    needed = FEW_STEPS if is_pretrained else FEW_STEPS_FROM_SCRATCH
    remedy = "Train for longer before you judge the data or the model."
    if steps < needed:
        start = "A pretrained model" if is_pretrained else "A model that starts from random weights"
        notes.append(
            f"This run was too short for its scores to mean much: it ended at step {steps:,}. "
            f"{start} needs at least {needed:,} steps, and gains from many more. {remedy}"
        )
    elif epochs < 1:
        notes.append(f"This run was too short to see all its images: it saw {int(100 * epochs)}% of them. {remedy}")
    if validation_boxes < FEW_BOXES:
        notes.append(
            f"With fewer than {FEW_BOXES} validation boxes (here {validation_boxes}), "
            "chance moves the scores by many points. Label more images for validation."
        )
    return notes
