"""The colours of classes and tracks."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, cycle

from PIL import ImageColor

from yolov3.errors import Yolov3Error, check_choice
from yolov3.model.class_names import canonical

Colour = tuple[int, int, int]

# These classes have the same colour in every model. The commonest come first, and differ the most.
COMMON_CLASSES: dict[str, Colour] = {
    "person": (41, 121, 255),
    "car": (255, 140, 0),
    "bicycle": (0, 224, 90),
    "motorcycle": (255, 47, 208),
    "bus": (255, 238, 0),
    "truck": (0, 229, 255),
    "chair": (245, 34, 45),
    "bottle": (122, 31, 224),
    "diningtable": (255, 179, 199),
    "dog": (166, 240, 0),
    "cat": (194, 24, 91),
    "horse": (255, 224, 163),
    "pottedplant": (10, 143, 60),
    "couch": (201, 160, 255),
    "boat": (160, 82, 45),
    "bird": (184, 255, 158),
    "tv": (176, 176, 0),
    "cow": (0, 137, 123),
    "sheep": (27, 58, 158),
    "train": (158, 201, 240),
    "airplane": (85, 85, 85),
}
PALETTE = tuple(COMMON_CLASSES.values())
NEVER_SHARED = 9  # so many of the first keep their colours to themselves, however many classes a model has


def class_colour(class_id: int) -> Colour:
    """For a class whose name is not known."""
    return PALETTE[class_id % len(PALETTE)]


def track_colour(track_id: int) -> Colour:
    return PALETTE[(track_id - 1) % len(PALETTE)]


def class_colours(names: Sequence[str]) -> tuple[Colour, ...]:
    """A colour for each of a model's classes. None is used twice until all are in use."""
    return _class_colours(tuple(names))


@lru_cache(maxsize=16)
def _class_colours(names: tuple[str, ...]) -> tuple[Colour, ...]:
    fixed = [COMMON_CLASSES.get(canonical(name)) for name in names]
    unused = [colour for colour in PALETTE if colour not in fixed]
    shared = [colour for place, colour in enumerate(PALETTE) if place >= NEVER_SHARED or colour in unused]
    others = chain(unused, cycle(shared))
    return tuple(colour or next(others) for colour in fixed)


def parse_colours(given: Mapping[str, str | Colour], names: Sequence[str]) -> dict[int, Colour]:
    """A user's colours for some classes, by class id."""
    colours = {}
    for name, colour in given.items():
        check_choice("class", name, names)
        try:
            red, green, blue = ImageColor.getrgb(colour)[:3] if isinstance(colour, str) else bytes(colour)
        except ValueError:
            raise Yolov3Error(f"a colour is a name, #rrggbb or three numbers from 0 to 255, not {colour!r}") from None
        colours[names.index(name)] = red, green, blue
    return colours


def is_light(colour: Colour) -> bool:
    """Whether black letters read better on it than white ones."""
    red, green, blue = colour
    return 0.299 * red + 0.587 * green + 0.114 * blue > 140
