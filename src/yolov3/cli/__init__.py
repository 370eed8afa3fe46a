"""The `yolov3` command. Each subcommand imports what it needs only when it runs, so that help is instant."""

import logging
import os
import sys
import warnings
from functools import partial
from typing import Annotated

import typer

from yolov3.cli import bench, bulk, data, detect, evaluate, export, info, label, serve, train
from yolov3.cli.flags import Command
from yolov3.errors import Yolov3Error
from yolov3.utils.terminal import plain

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
command = partial(app.command, cls=Command)
command()(detect.detect)
command()(label.label)
command(help="Train a detector on labelled images.")(train.train)
command("eval")(evaluate.evaluate)
command()(export.export)
command()(serve.serve)
command()(bulk.bulk)
app.add_typer(data.app, name="data")
command("pretrain", help="Train a backbone as a classifier, for `train` to start from.")(train.train)
command()(info.info)
command()(bench.bench)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"yolov3-toolkit {version('yolov3-toolkit')}")
        raise typer.Exit


@app.callback()
def _yolov3(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """YOLOv3 in Python. Exit status: 0 done, 1 some inputs failed, 2 nothing could be done."""


class _StandardError(logging.Handler):
    """Looks up the stream each time, since a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(plain(record.getMessage()), file=sys.stderr)


log = logging.getLogger("yolov3")


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads would spin on the engine's cores
    log.handlers = [_StandardError()]
    log.propagate = False
    log.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", module="PIL")  # about odd files that it reads all the same
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="yolov3")
    except (Yolov3Error, OSError) as error:
        log.error("error: %s", error)
        sys.exit(2)
    except MemoryError:
        log.error("error: out of memory; try a smaller --imgsz")
        sys.exit(2)
