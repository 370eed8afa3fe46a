"""An image with a model's errors drawn on it."""

from collections import Counter
from collections.abc import Sequence

from PIL import Image

from yolov3.data.dataset import Sample
from yolov3.errors import ImageError
from yolov3.evaluation.error_kinds import ERROR_KINDS, Kind, Verdict, in_words
from yolov3.evaluation.result import Evaluation
from yolov3.media.colours import Colour
from yolov3.media.drawing import Mark, draw_marks, legible, preview

SIDE = 960
LINE_WIDTH = 4
MAX_TAGS_ALIKE = 2  # of one kind and class
MAX_NAMED_CLASSES = 3  # for each kind of error, in a caption
# In the order in which they lie on top of each other and get their tags.
COLOURS: dict[Kind, Colour] = {
    "missed": (255, 215, 0),
    "wrong_class": (220, 70, 255),
    "false_alarm": (240, 40, 45),
    "loose_box": (0, 200, 255),
    "duplicate": (165, 165, 175),
    "found": (40, 200, 90),
}
LEGEND = {in_words(kind): colour for kind, colour in COLOURS.items()}


def draw_errors(scores: Evaluation, sample: Sample) -> Image.Image | None:
    """None without the image, which scoring a results file does not need.

    The colour tells the kind, so a tag only names the class, and is left out where it would hide a box.
    """
    try:
        image, scale = preview(sample.image, SIDE)
    except ImageError:
        return None
    found = scores.predictions[sample]
    verdicts = sorted(scores.verdicts[sample], key=lambda verdict: list(COLOURS).index(verdict.kind))
    marks = []
    tags: Counter[tuple[Kind, int]] = Counter()
    for verdict in verdicts:
        if verdict.detection is None:
            xyxy = sample.labels.xyxy[verdict.gt_index]
            class_id = verdict.class_id
        else:
            xyxy = found.xyxy[verdict.detection]
            class_id = int(found.class_id[verdict.detection])
        tags[verdict.kind, class_id] += 1
        text = ""
        if verdict.kind != "found" and tags[verdict.kind, class_id] <= MAX_TAGS_ALIKE:
            name = legible(scores.names[class_id], class_id)
            text = f"as {name}" if verdict.kind == "wrong_class" else name
        marks.append(Mark(xyxy * scale, COLOURS[verdict.kind], text, is_essential=False))
    return draw_marks(image, marks, LINE_WIDTH)


def describe_errors(verdicts: Sequence[Verdict], names: Sequence[str]) -> str:
    """Such as "3 missed (2 person, 1 dog); 1 false alarm (car); 4 found"."""
    parts = []
    for kind in ERROR_KINDS:
        counts = Counter(names[verdict.class_id] for verdict in verdicts if verdict.kind == kind)
        if not counts:
            continue
        classes = [f"{count} {name}" for name, count in counts.most_common(MAX_NAMED_CLASSES)]
        if len(counts) > MAX_NAMED_CLASSES:
            classes.append("...")
        parts.append(f"{counts.total()} {in_words(kind)} ({', '.join(classes if len(counts) > 1 else counts)})")
    return "; ".join([*parts, f"{sum(verdict.kind == 'found' for verdict in verdicts)} found"])
