"""`--rename` and `--classes` for `label`: which of the model's classes are written, and under what names."""

from collections.abc import Sequence

from yolov3.data.renaming import renamed
from yolov3.model.class_choice import chosen_classes, class_id
from yolov3.model.class_names import are_numbers, match_names
from yolov3.options.confidence import OTHER_CLASSES, ConfLike, conf_entries
from yolov3.options.data import Rename
from yolov3.options.detection import Classes


class LabelClasses:
    """The user may call a class by its new name, or else by the model's name or number."""

    def __init__(self, model_names: Sequence[str], rename: Rename, classes: Classes) -> None:
        [new_names] = renamed([model_names], rename)
        self._model_names = model_names
        self._new_names = [new or old for old, new in zip(model_names, new_names)]
        wanted = self._chosen(classes)
        self.names = list(self._new_names)  # that a new dataset lists
        self.places = {index: index for index in wanted}  # of each of the model's wanted classes among `names`
        if (rename or classes is not None) and not are_numbers(self.names):  # a bare number must stay in its place
            self.names = list(dict.fromkeys(self._new_names[index] for index in wanted))
            self.places = {index: self.names.index(self._new_names[index]) for index in wanted}

    def model_conf(self, conf: ConfLike) -> dict[str, float]:
        """The same thresholds, under the model's names."""
        thresholds: dict[str, float] = {}
        for name, threshold in conf_entries(conf).items():
            own = [name] if name == OTHER_CLASSES else [self._model_names[index] for index in self._ids(name)]
            thresholds |= dict.fromkeys(own, threshold)
        return thresholds

    def _chosen(self, classes: Classes) -> list[int]:
        every_name = [*self._model_names, *(name for name in self._new_names if name not in self._model_names)]
        chosen = chosen_classes(classes, every_name)
        if chosen is None:
            return list(range(len(self._model_names)))
        return list(dict.fromkeys(index for place in chosen for index in self._ids(every_name[place])))

    def _ids(self, name: str) -> list[int]:
        [place] = match_names([name], self._new_names)
        if place is None:
            return [class_id(name, self._model_names)]
        return [index for index, new_name in enumerate(self._new_names) if new_name == self._new_names[place]]
