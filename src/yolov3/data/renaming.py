"""`--rename`: new names for the classes of one or several datasets."""

import re
from collections.abc import Mapping, Sequence

from yolov3.errors import Yolov3Error, check_choice
from yolov3.model.class_names import canonical, tidy_name
from yolov3.options.data import Rename


def renamed(name_lists: Sequence[Sequence[str]], rename: Rename) -> list[list[str | None]]:
    """For each dataset, the new name of each class, or None where it keeps its own. `a=b,b=a` swaps two."""
    new_names: list[list[str | None]] = [[None] * len(names) for names in name_lists]
    pairs = _pairs(rename)
    for old, new in pairs.items():
        places = [_places(old, names, pairs) for names in name_lists]
        if not any(places):
            check_choice("class", old, dict.fromkeys(name for names in name_lists for name in names))
        for own_names, own_places in zip(new_names, places):
            for place in own_places:
                own_names[place] = new
    return new_names


def _places(old: str, names: Sequence[str], pairs: Mapping[str, str]) -> list[int]:
    """Where `old` is among `names`: spelled the same, or else meaning the same and without a rule of its own."""
    exact = [place for place, name in enumerate(names) if name == old]
    alike = [place for place, name in enumerate(names) if canonical(name) == canonical(old) and name not in pairs]
    return exact or alike


def _pairs(rename: Rename) -> dict[str, str]:
    items = _parse(rename) if isinstance(rename, str) else (rename or {}).items()
    pairs: dict[str, str] = {}
    for written_old, written_new in items:
        old = tidy_name(str(written_old))
        new = tidy_name(written_new)
        if not old or not new:
            raise Yolov3Error(f"rename needs a name on both sides of '{old}={new}'; to drop a class, use --classes")
        if pairs.setdefault(old, new) != new:
            raise Yolov3Error(f"rename gives {old!r} two names, {pairs[old]!r} and {new!r}; keep one")
    return pairs


def _parse(text: str) -> list[tuple[str, str]]:
    """An old name may hold commas, as in `tench, Tinca tinca=fish`. A new one ends at the first comma."""
    pair = r"([^=]*)=([^=,]*)(?:,|\Z)"
    if not re.fullmatch(rf"(?:{pair})+\s*", text):
        raise Yolov3Error(f"rename must be pairs such as kitten=cat,puppy=dog, not {text[:80]!r}")
    return re.findall(pair, text)
