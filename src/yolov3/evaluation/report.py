"""An evaluation as one HTML page, with the plots and the raw figures beside it. What to do next comes first."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from yolov3.evaluation.coco import FIGURES, SIZES
from yolov3.evaluation.error_images import LEGEND, describe_errors, draw_errors
from yolov3.evaluation.error_kinds import ERROR_KINDS, ErrorKind, in_words
from yolov3.evaluation.plots import plot_class_curves, plot_confusion
from yolov3.evaluation.result import SIDE_FILES, Evaluation, Table, percent
from yolov3.media.report import Report
from yolov3.utils.files import create_unused

WEAKEST_CLASSES = 5
WORST_IMAGES = 12
PROTOCOL = (
    "AP is COCO's: the mean over IoU 0.50 to 0.95 and 101 recalls, with up to 100 boxes for each class and image. "
    "VOC07 is the 11-point and VOC12 the all-point AP at IoU 0.5. Difficult boxes and crowds are ignore regions. "
    "Classes without ground-truth boxes count in no mean."
)
EXPLANATIONS: dict[ErrorKind, str] = {
    "missed": "No detection is on the object. More examples help, and for small objects --tile or a larger --imgsz.",
    "wrong_class": "The object is detected as another class. Check its labels, and add examples of both classes.",
    "loose_box": "The class is right, but the IoU is only 0.1 to 0.5. Train longer, and check that labels are tight.",
    "duplicate": "The object has a better detection already. A lower --iou removes more of these.",
    "false_alarm": "Nothing is labelled there. Look for missing labels, and add images of such backgrounds.",
}


def write_report(scores: Evaluation, folder: Path) -> Path:
    scores_file = create_unused(folder / "scores.json")
    scores_file.write_text(json.dumps(scores.figures, indent=2), encoding="utf-8")
    report = Report("Evaluation")
    _add_advice(report, scores, scores_file)
    _add_errors(report, scores)
    if worst := list(_worst_images(scores)):
        report.section("Worst images", "Click an image to enlarge it.")
        report.legend(LEGEND)
        report.images(worst)
    report.section(
        "Errors of each class", "A wrong class counts under the object's true class. Click a heading to sort."
    )
    _add_table_with_sums(report, scores.error_table())
    report.section(
        "Classes",
        "P, R and F1 are at IoU 0.5 and at each class's best threshold. The last row has one threshold "
        "for all classes. The miss rate is the log average.",
    )
    _add_table_with_sums(report, scores.table())
    report.section(
        "AP by size", "A small object covers under 32 × 32 pixels of its image, and a large one over 96 × 96."
    )
    _add_table_with_sums(report, _size_table(scores))
    report.section("Curves", "At IoU 0.5.")
    plot_class_curves(report, scores, create_unused(folder / "curves.png"))
    report.section(
        "Confusion", "Each detection is paired with the ground-truth box that it overlaps most, of any class."
    )
    plot_confusion(report, scores, create_unused(folder / "confusion.png"))
    _add_protocol(report, scores)
    report.save(path := create_unused(folder / "report.html"))
    return path


def _add_advice(report: Report, scores: Evaluation, scores_file: Path) -> None:
    protocol = scores["protocol"]
    subject = scores.get("model") or protocol.get("model") or protocol.get("results") or "The model"
    report.paragraph(f"{subject} on {scores.images:,} images of {protocol['data']} ({protocol['split']}).")
    for caveat in scores.caveats():
        report.notice(caveat)
    headline = {name: percent(scores.headline()[name]) for name in ("AP", "AP50")}
    report.figures({"advised --conf": f"{scores.best_threshold:g}", **headline})
    report.paragraph(
        f"The classes' mean F1 is highest at --conf {scores.best_threshold:g}, which finds {scores.found:,} of "
        f"{scores.boxes:,} objects. The errors below are counted there."
    )
    report.section("Weakest classes")
    report.table(["class", "commonest error", "AP"], _weakest_classes(scores), left=2)
    if "results" not in protocol:
        report.paragraph("To make each class's advised threshold the model's default, export it with this evaluation:")
        model = scores.get("model") or protocol.get("model", "MODEL")
        files = [word for name in SIDE_FILES if name in protocol for word in (f"--{name}", protocol[name])]
        arguments = ["-m", model, *files, "--conf", str(scores_file), "--out", "tuned.safetensors"]
        report.command(f"yolov3 export {shlex.join(arguments)}")


def _weakest_classes(scores: Evaluation) -> Iterator[list[str]]:
    mistaken_for: dict[int, Counter[str]] = defaultdict(Counter)
    for sample, verdicts in scores.verdicts.items():
        detected = scores.predictions[sample].class_id
        for verdict in verdicts:
            if verdict.kind == "wrong_class":
                mistaken_for[verdict.class_id][scores.names[int(detected[verdict.detection])]] += 1
    classes = sorted(zip(scores.curves, scores.per_class.items()), key=lambda pair: pair[1][1]["ap"])
    for index, (name, own) in classes[:WEAKEST_CLASSES]:
        kind = max(ERROR_KINDS, key=own.get)
        error = f"{in_words(kind)}: {own[kind]:,}" if own[kind] else "none"
        if kind == "missed" and own[kind]:
            error += f" of {own['boxes']:,}"
        elif kind == "wrong_class":
            error += f", most often {mistaken_for[index].most_common(1)[0][0]}"
        yield [name, error, percent(own["ap"])]


def _add_errors(report: Report, scores: Evaluation) -> None:
    report.section("Errors")
    commonest_first = Counter(scores.errors).most_common()
    report.definitions({f"{in_words(kind)}: {count:,}": EXPLANATIONS[kind] for kind, count in commonest_first})


def _worst_images(scores: Evaluation) -> Iterator[tuple[Image.Image, str]]:
    errors = Counter(sample for sample, verdicts in scores.verdicts.items() for x in verdicts if x.kind != "found")
    for sample, _ in errors.most_common(WORST_IMAGES):
        if image := draw_errors(scores, sample):
            yield image, f"{sample.image.name}: {describe_errors(scores.verdicts[sample], scores.names)}"


def _size_table(scores: Evaluation) -> Table:
    classes = [*scores.per_class.items(), ("all", scores)]
    return ["class", *SIZES], [[name, *(percent(own[f"ap_{size}"]) for size in SIZES)] for name, own in classes]


def _add_table_with_sums(report: Report, table: Table) -> None:
    header, rows = table
    report.table(header, rows[:-1], footer=rows[-1])


def _add_protocol(report: Report, scores: Evaluation) -> None:
    report.section("Protocol", PROTOCOL)
    if scores.is_crowded:
        report.paragraph("Some images hold over 100 objects, so only COCO's twelve figures, below, keep that limit.")
    report.table(FIGURES, [[percent(scores[key]) for key in FIGURES]], left=0)
    report.table(["setting", "value"], scores["protocol"].items(), left=2)
