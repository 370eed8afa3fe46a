"""yolov3 eval"""

import json
from typing import TYPE_CHECKING, Annotated, Unpack

from typer import Exit, Option

from yolov3.cli import options
from yolov3.cli.flags import with_flags
from yolov3.options.evaluation import EvalOptions
from yolov3.utils.files import new_run_folder
from yolov3.utils.terminal import plain, print_table

if TYPE_CHECKING:
    from yolov3.evaluation.scoring import Evaluation

Models = Annotated[
    list[str] | None, Option("--model", "-m", metavar="M", help=f"{options.MODEL_HELP} Repeat it to score several.")
]


@with_flags
def evaluate(
    data: options.Data,
    models: Models = None,
    out: options.Out = None,
    as_json: options.JsonOnly = False,
    **given: Unpack[EvalOptions],
) -> None:
    """Score a model on a dataset: COCO and VOC figures, curves, confusion and the worst images."""
    from yolov3.evaluation.evaluate import evaluate, open_for_scoring, save_evaluation

    dataset = open_for_scoring(data, given)
    chosen: list[str | None] = [*models] if models else [None]
    evaluations = [evaluate(dataset, model, progress=True, **given) for model in chosen]
    if out is None and not as_json:
        out = new_run_folder("eval")
    has_several = len(evaluations) > 1
    for number, scores in enumerate(evaluations, 1):
        if has_several and not as_json:
            print(plain(f"\nModel {number}: {scores.protocol['model']}"))
        print_scores(scores, as_json)
        if out:
            save_evaluation(scores, dataset, out / f"model-{number}" if has_several else out)
    raise Exit(1 if any(scores.skipped for scores in evaluations) else 0)


def print_scores(scores: "Evaluation", as_json: bool) -> None:
    if as_json:
        print(json.dumps(scores.figures))
        return
    print_table(*scores.table())
    headline = scores.headline()
    figures = ", ".join(f"{name} {100 * headline[name]:.2f}" for name in ("AP", "AP50", "VOC07"))
    print(f"\n{scores.images:,} images: {figures}")
    if whole := scores["protocol"].get("sample_of"):
        print(f"These are a sample of the split's {whole:,} images. `yolov3 eval` scores them all.")
    if scores.is_crowded:
        print(f"With COCO's limit of 100 boxes: AP {100 * scores.ap:.2f}, AP50 {100 * scores.ap50:.2f}")
    for note in scores.notes:
        print(plain(note))
