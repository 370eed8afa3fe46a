"""A comparison of models as one HTML page."""

from collections.abc import Sequence
from pathlib import Path

from yolov3.evaluation.comparison import Comparison
from yolov3.evaluation.error_images import LEGEND, describe_errors, draw_errors
from yolov3.evaluation.plots import plot_model_curves
from yolov3.evaluation.speed import TIMED_IMAGES
from yolov3.media.report import Report
from yolov3.utils.files import create_unused


def write_comparison_report(comparison: Comparison, own_reports: Sequence[Path], folder: Path) -> Path:
    first = comparison[0]
    report = Report("Comparison of models")
    report.paragraph(f"On {first.images:,} images of {first.protocol['data']} ({first.protocol['split']}).")
    for caveat in comparison.caveats():
        report.notice(caveat)
    report.table(*comparison.model_table())
    report.paragraph(
        f"The time is from an image's file to its boxes, one at a time: the median of up to {TIMED_IMAGES} images."
    )
    report.section("Classes", "A dash marks a class that the model does not know. Click a heading to sort.")
    report.table(*comparison.class_table())
    report.section("Errors", "Each model is at its own best threshold, here and in the images.")
    report.table(*comparison.error_table())
    _add_differences(report, comparison)
    report.section("Curves", "The mean over the classes, at IoU 0.5.")
    plot_model_curves(report, comparison.compared, create_unused(folder / "curves.png"))
    report.section("Each model's own report")
    for model, path in zip(comparison.models, own_reports):
        report.link(model, path.relative_to(folder))
    report.save(path := create_unused(folder / "report.html"))
    return path


def _add_differences(report: Report, comparison: Comparison) -> None:
    report.section("Where they differ most")
    differences = comparison.most_different()
    if not differences:
        report.paragraph("In every image, the models find the same objects and have as many false positives.")
        return
    report.legend(LEGEND)
    for difference in differences:
        captioned = []
        for number, (scores, sample) in enumerate(zip(comparison.compared, difference.samples), 1):
            if image := draw_errors(scores, sample):
                captioned.append((image, f"#{number}: {describe_errors(scores.verdicts[sample], scores.names)}"))
        report.subsection(difference.image.name)
        report.images(captioned, side_by_side=True)
