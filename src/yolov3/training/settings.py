"""The two recipes, and how a recipe, a file and flags combine into a run's settings."""

from collections.abc import Mapping
from typing import Any, cast

from yolov3.errors import Yolov3Error
from yolov3.model.limits import parse_size
from yolov3.options.declaration import members, select, validate
from yolov3.options.training import MachineOptions, Settings

PAPER: Settings = {
    "optimizer": "sgd",
    "lr": 0.001,
    "weight_decay": 0.0005,
    "schedule": "step",
    "warmup_power": 4,
    "clip": 0,
    "ema": False,
    "prior_init": False,
    "positives": 1,
    "match_by": "anchor",
    "ignore_iou": 0.5,
    "objectness": "one",
    "box_loss": "offsets",
    "loss_per": "image",
    "box_weight": 1,
    "zoom": (0.25, 2),
    "jitter": 0.3,
    "hue": 0.1,
    "exposure": 1.5,
    "mosaic": 0,
    "mixup": 0,
    "multi_scale": True,
}
RECIPES: dict[str, Settings] = {"modern": {}, "paper": PAPER}
LENGTHS = {"epochs", "minutes"}
# Changing one of these drops the values that an earlier layer, such as a run's settings.yaml, had for its sake.
DEPENDANTS = {"recipe": set(PAPER), "optimizer": {"lr", "weight_decay"}}
MAY_CHANGE_ON_RESUMING = {"data", *members(MachineOptions)}


def parse_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, checked and in one spelling. Values may be text, as they are in a file."""
    values = {str(key).replace("-", "_"): value for key, value in given.items()}
    values |= {name: None for name, value in values.items() if isinstance(value, str) and value in ("", "null")}
    if isinstance(values.get("zoom"), str):
        values["zoom"] = values["zoom"].strip("[]()").split(",")
    values = validate(members(Settings), values, from_text=True)
    if "zoom" in values:
        values["zoom"] = tuple(sorted(values["zoom"]))
    if "imgsz" in values:
        values["imgsz"] = str(parse_size(values["imgsz"]))
    if values.get("tile_size") and values.get("tile") is False:
        del values["tile_size"]
    if "device" in values:
        values["device"] = str(values["device"])
    if values.keys() >= LENGTHS:
        raise Yolov3Error("give the length of a run in epochs or in minutes, not both")
    return values


def chosen_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """What a user has set. Later layers overrule earlier ones."""
    chosen: dict[str, Any] = {}
    for values in map(parse_settings, layers):
        outdated = set(LENGTHS) if LENGTHS & values.keys() else set()
        for name, dependants in DEPENDANTS.items():
            if name in values and name in chosen and values[name] != chosen[name]:
                outdated |= dependants
        chosen = {name: value for name, value in chosen.items() if name not in outdated} | values
    return chosen


def make_settings(*layers: Mapping[str, Any]) -> Settings:
    """The chosen settings, over their recipe, over the declared defaults."""
    chosen = chosen_settings(*layers)
    recipe = RECIPES[chosen.get("recipe", "modern")]
    return _over_defaults(chosen_settings(recipe, chosen))


def resumed_settings(stored: Mapping[str, Any], chosen: Mapping[str, Any]) -> Settings:
    """The settings that a run began with. Only those that belong to the machine may change."""
    kept: dict[str, Any] = dict(_over_defaults(parse_settings(stored)))
    for name, value in chosen.items():
        if value != kept.get(name) and name not in MAY_CHANGE_ON_RESUMING:
            raise Yolov3Error(
                f"a resumed run keeps its settings, and {name} was {kept.get(name)}. "
                "To train on with others, start a new run with its last.safetensors as --model"
            )
    if chosen.get("device", kept["device"]) != kept["device"]:
        kept = {name: value for name, value in kept.items() if name not in members(MachineOptions)}
    return _over_defaults({**kept, **chosen})


def _over_defaults(values: Mapping[str, Any]) -> Settings:
    declared = {name: value for name, value in select(Settings, {}).items() if value is not None}
    return cast(Settings, {**declared, **values})
