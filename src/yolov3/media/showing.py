"""An image in a notebook, or in the system's viewer."""

import io
from base64 import b64encode

from PIL import Image

from yolov3.errors import Yolov3Error
from yolov3.utils.notebook import display_html, in_notebook

NOTEBOOK_SIDE = 1024  # a notebook's file holds every image that it shows


def show_image(image: Image.Image) -> None:
    if in_notebook():
        display_html(html_image(image))
        return
    from PIL import ImageShow  # it looks for viewers as it is imported

    if not ImageShow.show(image):
        raise Yolov3Error("this machine has no image viewer; write the image with save(path) instead")


def html_image(image: Image.Image) -> str:
    small = image.copy()
    small.thumbnail((NOTEBOOK_SIDE, NOTEBOOK_SIDE))
    small.save(file := io.BytesIO(), "jpeg", quality=85)
    return f'<img src="data:image/jpeg;base64,{b64encode(file.getvalue()).decode()}" style="max-width: 100%">'
