"""The errors that a user can put right. The command line prints them without a traceback."""

from collections.abc import Collection
from difflib import get_close_matches
from importlib.util import find_spec


class Yolov3Error(Exception):
    """Bad input or a bad setting. The message names the cause and, where there is one, the way out."""


class ModelError(Yolov3Error):
    """A model that cannot be read, run or written."""


class ImageError(Yolov3Error):
    """A picture that cannot be read."""


def require(package: str, extra: str, purpose: str) -> None:
    if find_spec(package) is None:
        raise Yolov3Error(f"{purpose} needs {package}: pip install 'yolov3-toolkit[{extra}]'")


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        shown = choices if len(choices) <= 20 else get_close_matches(str(value), choices) or [*[*choices][:10], "..."]
        raise Yolov3Error(f"unknown {what} {value!r}; choose from {', '.join(shown)}")
