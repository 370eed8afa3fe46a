"""The `conf` option: one threshold for all classes, one for each of some classes, or both."""

import math
import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

from yolov3.errors import Yolov3Error

OTHER_CLASSES = "*"
MAX_LETTERS = 100_000
EXPECTED = "a number from 0 to 1, or one for each class, such as 0.3,person=0.4,car=0.2"

ConfLike = float | str | Mapping[Any, float]
Confidence = float | dict[str, float]  # keyed by a class's name or number, or by OTHER_CLASSES


def parse_conf(value: object) -> Confidence:
    """From 0.3, "0.3,person=0.4" or {"*": 0.3, "person": 0.4}, or from the texts of a repeated flag."""
    if isinstance(value, list) and value and all(isinstance(text, str) for text in value):
        return parse_conf(reduce(_overlaid, map(conf_entries, value)))
    if isinstance(value, str) and len(value) <= MAX_LETTERS:
        pairs = [item.rpartition("=")[::2] for item in re.split("[,，]", value) if item.strip()]
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        pairs = [(OTHER_CLASSES, value)]
    thresholds = {str(name).strip() or OTHER_CLASSES: _number(number) for name, number in pairs}
    if not all(0 <= number <= 1 for number in thresholds.values()) or (isinstance(value, str) and not pairs):
        raise Yolov3Error(f"conf must be {EXPECTED}, not {repr(value)[:80]}")
    if len(thresholds) < len(pairs):
        raise Yolov3Error(f"conf gives a class two thresholds in {repr(value)[:80]}; it must be {EXPECTED}")
    return thresholds[OTHER_CLASSES] if list(thresholds) == [OTHER_CLASSES] else thresholds


def layered(base: ConfLike, given: ConfLike | None) -> Confidence:
    """`given`, and `base` for the classes that it leaves out."""
    own = {} if given is None else conf_entries(given)
    inherited = {} if OTHER_CLASSES in own else conf_entries(base)
    return parse_conf(_overlaid(inherited, own))


def as_text(conf: ConfLike) -> str:
    """As it is written on the command line."""
    entries = conf_entries(conf).items()
    return ",".join(f"{number:g}" if name == OTHER_CLASSES else f"{name}={number:g}" for name, number in entries)


def conf_entries(conf: ConfLike) -> dict[str, float]:
    parsed = parse_conf(conf)
    return parsed if isinstance(parsed, dict) else {OTHER_CLASSES: parsed}


def _overlaid(earlier: dict[str, float], later: dict[str, float]) -> dict[str, float]:
    """The later entries also come last. One class may be named in two ways, and then the last entry holds."""
    return {name: number for name, number in earlier.items() if name not in later} | later


def _number(value: Any) -> float:
    """NaN for what is no number."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
