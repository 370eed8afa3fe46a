"""Declared options as command-line flags."""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand

from yolov3.errors import Yolov3Error
from yolov3.options.declaration import Option, alternatives, option_of, spelled_out, validate

GIVEN_ONCE = {
    "model": "give one",
    "classes": "put commas between the names",
    "keep_classes": "put commas between the names",
    "rename": "put commas between the pairs",
}


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give Typer a flag for each option that `command` takes. The command gets only those that the user gave."""
    parameters = []
    declared = {}
    for parameter in spelled_out(command).parameters.values():
        option = option_of(parameter.annotation)
        if option is None:
            parameters.append(parameter)
        elif option.has_flag:
            declared[parameter.name] = parameter.annotation
            parameters.append(_flag(parameter, option))

    @wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in declared}
        command(**arguments, **validate(declared, given))

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _flag(parameter: inspect.Parameter, option: Option) -> inspect.Parameter:
    kind = list[str] if option.is_repeatable else _flag_type(parameter.annotation)
    name = parameter.name.replace("_", "-")
    flag = f"--{name}/--no-{name}" if option.default is True or option.has_off_flag else f"--{name}"
    shows_default = option.default is not None and kind is not bool
    help_text = f"{option.help} Default: {option.default}." if shows_default else option.help
    settings = typer.Option(flag, help=help_text, metavar=option.metavar, show_default=False)
    return parameter.replace(annotation=Annotated[kind | None, settings], default=None)


def _flag_type(annotation: Any) -> Any:
    """What a flag's text is read as: text if the option takes any, and otherwise its first type."""
    kinds = [get_args(kind)[0] if get_origin(kind) is Annotated else kind for kind in alternatives(annotation)]
    if str in kinds:
        return str
    return kinds[0] if kinds[0] in (bool, int, float) or get_origin(kinds[0]) is Literal else str


class Command(TyperCommand):
    """A later value of a flag usually replaces an earlier one. With those below, the user meant both."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(occurrences).items():
            if count > 1 and flag.name in GIVEN_ONCE and not getattr(flag, "multiple", False):
                raise Yolov3Error(f"{flag.opts[0]} is given more than once; {GIVEN_ONCE[flag.name]}")
        return super().parse_args(ctx, args)
