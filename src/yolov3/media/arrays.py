"""Images that a program holds in memory in another layout than ours: PyTorch's tensors and OpenCV's BGR frames."""

import sys
from typing import Any, Protocol

import numpy as np
from PIL import Image

from yolov3.media.images import read_image

MAX_CHANNELS = 4


class Tensor(Protocol):
    """A PyTorch tensor, named without importing PyTorch."""

    def detach(self) -> Any: ...


def is_tensor(image: object) -> bool:
    return isinstance(image, getattr(sys.modules.get("torch"), "Tensor", ()))


def in_rgb_layout(image: Any, bgr: bool = False) -> Any:
    """A tensor or an array as an array with its channels last, in RGB order. Any other image stays as it is."""
    if is_tensor(image):
        image = _from_tensor(image)
    if bgr and isinstance(image, np.ndarray) and image.ndim == 3 and image.shape[2] in (3, 4):
        blue, green, red, *alpha = np.moveaxis(image, 2, 0)
        return np.stack([red, green, blue, *alpha], axis=2)  # several times as fast as copying a reversed view
    return image


def snapshot(image: Any) -> Any:
    """A copy of an image in memory, whose owner may refill it while we are still at work on it."""
    if is_tensor(image):
        return image.detach().clone()
    if isinstance(image, Image.Image):
        return Image.fromarray(read_image(image).pixels)
    return image.copy() if isinstance(image, np.ndarray) else image


def _from_tensor(tensor: Any) -> np.ndarray:
    """Channels come first, as is PyTorch's habit, unless the shape rules that out."""
    tensor = tensor.detach().cpu()
    array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()  # NumPy has no bfloat16
    return np.moveaxis(array, 0, 2) if array.ndim == 3 and len(array) <= MAX_CHANNELS else array
