"""yolov3 train and pretrain"""

import json
import logging
import os
from pathlib import Path
from typing import Annotated, Any, Unpack

from typer import Argument, Context, Exit, Option

from yolov3.cli import options
from yolov3.cli.evaluate import print_scores
from yolov3.cli.flags import with_flags
from yolov3.errors import Interrupted, Yolov3Error
from yolov3.options.training import DATA_HELP, MODEL_HELP, Config, Out, Resume, TrainOptions

log = logging.getLogger(__name__)


@with_flags
def train(
    context: Context,
    data: Annotated[list[Path] | None, Argument(help=DATA_HELP)] = None,
    model: Annotated[str | None, Option("--model", "-m", metavar="M", help=MODEL_HELP)] = None,
    out: Out = None,
    resume: Resume = None,
    config: Config = None,
    overrides: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other setting.")] = None,
    as_json: options.Json = False,
    **flags: Unpack[TrainOptions],
) -> None:
    from yolov3.training import api
    from yolov3.training.malloc import keep_freed_memory
    from yolov3.training.settings import parse_settings

    other_settings = parse_settings(dict(map(_key_and_value, overrides or ())))
    settings = {"data": data or None, "model": model, **flags, **other_settings}
    function: Any = api.pretrain if context.info_name == "pretrain" else api.train
    keep_freed_memory()
    try:
        result = function(out=out, resume=resume, config=config, **settings)
    except Interrupted as stop:
        log.warning("%s", stop)
        raise Exit(128 + stop.signal) from None
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and int(os.environ.get("RANK", 0)):
        return  # under torchrun, the first process reports
    if function is api.pretrain:
        _print_backbone(result, as_json)
        return
    print_scores(result, as_json)
    if not as_json:
        print(f"The best model is {result.model}")
    raise Exit(1 if result.skipped and "TORCHELASTIC_RUN_ID" not in os.environ else 0)  # torchrun would start again


def _key_and_value(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not equals:
        raise Yolov3Error(f"--set takes a setting as KEY=VALUE, not {override!r}")
    return key.strip(), value.strip()


def _print_backbone(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    print(f"top-1 {100 * result['top1']:.1f}, top-5 {100 * result['top5']:.1f}")
    print(f"The backbone is {result['model']}")
