"""A model as a `torch.nn.Module`, for a training loop of one's own."""

from collections.abc import Sequence
from dataclasses import replace

from yolov3.errors import ModelError
from yolov3.formats import ModelLike, load_model
from yolov3.model.model import Model
from yolov3.model.network import Network
from yolov3.training.settings import make_settings
from yolov3.training.starting import with_new_heads


class TorchModel(Network):
    """RGB in 0..1, [N, 3, H, W], to each head's raw output, [N, anchors × (5 + classes), rows, columns].

    `model` is a model, its file or a known name, by default yolov3-mobile. With `classes`, it is made ready to learn
    those, as `train` does: its heads keep what they know of boxes, objectness and classes of the same names.
    """

    def __init__(self, model: ModelLike | None = None, classes: Sequence[str] | None = None) -> None:
        source = load_model(model)
        if classes is not None:
            if isinstance(classes, str) or not classes or not all(isinstance(name, str) for name in classes):
                raise ModelError(f"classes must be a list of names, not {repr(classes)[:80]}")
            source = with_new_heads(source, classes, make_settings(), is_trained=True).model
        super().__init__(source.graph, source.weights)
        self.names = source.names
        self._description = replace(source, weights={})

    def to_model(self) -> Model:
        """With the weights as they are now, for `Detector`, `evaluate`, `calibrate`, `export` and `save_model`."""
        return replace(self._description, weights=self.weights())
