"""The text of a Darknet cfg, as sections whose errors name their line."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, get_args

from yolov3.errors import ModelError, located
from yolov3.model.layers import Activation
from yolov3.utils.files import read_lines

ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
    "gaussian_yolo": "Gaussian_yolo",
}
# Values that the forks spell in several ways, here in lower case and without _ or -.
SPELLINGS = {
    **dict.fromkeys(["hardswish", "hswish"], "hard_swish"),
    **dict.fromkeys(["hardsigmoid", "hsigmoid", "hardlogistic", "hlogistic"], "hard_sigmoid"),
    "silu": "swish",
    "revleaky": "leaky",
    "perlayer": "per_feature",
    "avgrelu": "relu",
}

# Keys that change the arithmetic or the layout of the weights, each with the one value that changes nothing.
UNSUPPORTED: dict[str, dict[str, float | str | None]] = {
    "convolutional": dict.fromkeys(
        "binary xnor bin_output flipped antialiasing coordconv dontload dontloadscales numload "
        "sway rotate stretch stretch_sway".split(),
        0,
    )
    | {"share_index": None},
    "shortcut": {"alpha": 1, "beta": 1},
    "maxpool": {"maxpool_depth": 0, "antialiasing": 0},
    "upsample": {"scale": 1},
    "softmax": {"groups": 1, "temperature": 1, "spatial": 0, "tree": None},
    "reorg": {"reverse": 0, "flatten": 0, "extra": 0},
    "reorg3d": {"reverse": 0},
    "region": {"coords": 4, "tree": None, "background": 0, "classfix": 0},
    "Gaussian_yolo": {"yolo_point": "center"},
}


@dataclass
class Section:
    path: Path
    line: int
    name: str
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)

    def fail(self, cause: str, key: str = "") -> NoReturn:
        raise ModelError(located(self.path, self.lines.get(key, self.line), f"[{self.name}] {cause}"))

    def numbers(self, key: str, default: list[float] | None = None) -> list[float]:
        if key not in self.values:
            return self.fail(f"needs {key}=") if default is None else default
        items = self.values[key].rstrip(",").split(",")
        if not all(re.fullmatch(r"[-+]?(\d{1,15}(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?", item) for item in items):
            self.fail(f"{key}={self.values[key][:80]} is not a number or a list of numbers", key)
        return [float(item) for item in items]

    def number(self, key: str, default: float | None = None) -> float:
        first, *more = self.numbers(key, None if default is None else [default])
        return self.fail(f"{key}={self.values[key][:80]} must be one number", key) if more else first

    def integer(self, key: str, default: int | None = None) -> int:
        return int(self.number(key, default))

    def layers(self, key: str, index: int) -> tuple[int, ...]:
        """References to layers, where a negative one counts back from layer `index`."""
        return tuple(int(value) + (index if value < 0 else 0) for value in self.numbers(key))

    def choice(self, key: str, default: str, choices: Collection[str]) -> Any:
        name = self.values.get(key, default)
        name = SPELLINGS.get(name.lower().replace("_", "").replace("-", ""), name)
        if name not in choices:
            self.fail(f"{key}={name[:80]} is not supported; these are: {', '.join(choices)}", key)
        return name

    def activation(self, default: Activation) -> Activation:
        return self.choice("activation", default, get_args(Activation))

    def stride(self) -> int:
        across, down = (self.integer(key, self.integer("stride", 1)) for key in ("stride_x", "stride_y"))
        if across != down:
            self.fail("stride_x and stride_y that differ are not supported", "stride_x")
        return across

    def refuse_unsupported(self) -> None:
        for key, harmless in UNSUPPORTED.get(self.name, {}).items():
            if key in self.values and (self.number(key) if isinstance(harmless, int) else self.values[key]) != harmless:
                self.fail(f"{key}={self.values[key]} is not supported", key)


def read_sections(path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, raw in read_lines(path, limit=1 << 20):
        line = "".join(re.split("[#;]", raw)[0].split())
        key, equals, value = line.partition("=")
        if header := re.fullmatch(r"\[(.+)\]", line):
            sections.append(Section(path, number, ALIASES.get(header[1], header[1])))
        elif line and not (equals and sections):
            raise ModelError(located(path, number, f"expected [section] or key=value, found {raw[:60]!r}"))
        elif value and key not in sections[-1].values:  # Darknet keeps the first of a repeated key
            sections[-1].values[key] = value
            sections[-1].lines[key] = number
    return sections
