"""yolov3 eval"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from typer import Argument, Exit, Option

from yolov3.cli import options
from yolov3.cli.flags import with_flags
from yolov3.options.evaluation import EvalOptions
from yolov3.utils.files import new_run_folder
from yolov3.utils.terminal import plain, print_table

if TYPE_CHECKING:
    from yolov3.evaluation.comparison import Comparison
    from yolov3.evaluation.result import Evaluation

Datasets = Annotated[
    list[Path],
    Argument(metavar="DATA...", help="A dataset's folder, zip or index file. Several are joined by class name."),
]
Models = Annotated[
    list[str] | None, Option("--model", "-m", metavar="M", help=f"{options.MODEL_HELP} Repeat it to compare models.")
]


@with_flags
def evaluate(
    data: Datasets,
    models: Models = None,
    out: options.Out = None,
    as_json: options.JsonOnly = False,
    **given: Unpack[EvalOptions],
) -> None:
    """Score a model on a dataset, or compare models: AP, the advised threshold, the errors and the worst images."""
    from yolov3.evaluation.evaluate import evaluate, save_evaluation
    from yolov3.evaluation.scored_split import open_for_scoring

    dataset = open_for_scoring(data, given)
    given.pop("rename", None)  # that is done now
    result: Evaluation | Comparison
    if models and len(models) > 1:
        result = evaluate(dataset, models, progress=True, **given)
        print_comparison(result, as_json)
        skipped = any(scores.skipped for scores in result)
    else:
        result = evaluate(dataset, models[0] if models else None, progress=True, **given)
        print_scores(result, as_json)
        skipped = result.skipped
    if out or not as_json:
        save_evaluation(result, dataset, out or new_run_folder("eval"))
    raise Exit(1 if skipped else 0)


def print_scores(scores: "Evaluation", as_json: bool) -> None:
    if as_json:
        print(json.dumps(scores.figures))
        return
    print_table(*scores.table())
    print()
    for line in scores.summary():
        print(plain(line))


def print_comparison(comparison: "Comparison", as_json: bool) -> None:
    if as_json:
        for scores in comparison:
            print_scores(scores, as_json)
        return
    print_table(*comparison.class_table())
    print()
    print_table(*comparison.model_table())
    for line in comparison.caveats():
        print(line)
    if differences := comparison.most_different(3):
        print(plain(f"They differ most on {', '.join(difference.image.name for difference in differences)}."))
