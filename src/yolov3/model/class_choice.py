"""The classes that a user chooses, by name or number."""

from collections.abc import Sequence

from yolov3.errors import Yolov3Error, check_choice
from yolov3.model.class_names import match_names
from yolov3.options.detection import Classes


def chosen_classes(classes: Classes, names: Sequence[str]) -> tuple[int, ...] | None:
    """Their ids, in the order given. Text may list several, with commas between them."""
    if classes is None:
        return None
    if isinstance(classes, str) and classes not in names:
        classes = [item.strip() for item in classes.split(",") if item.strip()]
    wanted = [classes] if isinstance(classes, str | int) else classes
    if not wanted:
        raise Yolov3Error("the list of classes is empty; leave it out to use them all")
    return tuple(dict.fromkeys(class_id(item, names) for item in wanted))


def class_id(wanted: str | int, names: Sequence[str]) -> int:
    if isinstance(wanted, str) and (place := match_names([wanted], names)[0]) is not None:
        return place
    text = str(wanted)[:80]
    if not (text.isdecimal() and int(text) < len(names)):
        check_choice("class", text, names)
        return names.index(text)
    return int(text)
