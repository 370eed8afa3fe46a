"""Make the images of how-it-works.md and the README, from the PHOTO and the VIDEO that the README credits."""

import itertools
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from yolov3 import Detector, bundled
from yolov3.media.colours import class_colour
from yolov3.media.drawing import Mark, contact_sheet, draw_marks
from yolov3.ops.boxes import cxcywh_to_xyxy
from yolov3.ops.candidates import decode_heads
from yolov3.ops.size import Size

FOLDER, YELLOW, WHITE = Path(__file__).with_name("images"), (255, 214, 10), (255, 255, 255)
detector = Detector(bundled.MODEL_NAME)
graph = detector.model.graph
street, video = sys.argv[1:]
photo = Image.open(street).crop((0, 52, 430, 564))
photo = Image.fromarray(detector.model.resizer.fit(Size(*photo.size)).apply(np.asarray(photo)))
heads = [(graph.strides()[index], head) for index, head in graph.heads.items()]


def gridded(stride: int, cell: np.ndarray) -> Image.Image:
    image = photo.point(lambda level: 0.6 * level)
    draw = ImageDraw.Draw(image, "RGBA")
    for at in range(0, max(image.size), stride):
        draw.line([at, 0, at, image.height], (*WHITE, 70))
        draw.line([0, at, image.width, at], (*WHITE, 70))
    draw.rectangle([*cell * stride, *(cell + 1) * stride], (*YELLOW, 200))
    return image


def anchor_box(stride: int, cell: np.ndarray, anchor: tuple[float, float]) -> list[float]:
    return cxcywh_to_xyxy(np.array([*(cell + 0.5) * stride, *anchor])).tolist()


def titled(image: Image.Image, title: str) -> Image.Image:
    panel = Image.new("RGB", (image.width, image.height + 28), "white")
    panel.paste(image)
    ImageDraw.Draw(panel).text((image.width / 2, image.height + 14), title, "black", font_size=16, anchor="mm")
    return panel


def save(name: str, panels: list[Image.Image]) -> None:
    row = np.hstack([np.asarray(contact_sheet([panel])) for panel in panels])
    Image.fromarray(row).save(FOLDER / name, quality=85)


def grids() -> list[Image.Image]:
    panels = []
    for stride, head in heads:
        cell = np.array(photo.size) // stride // 2
        marks = [Mark(anchor_box(stride, cell, anchor), class_colour(n)) for n, anchor in enumerate(head.own_anchors)]
        panels.append(titled(draw_marks(gridded(stride, cell), marks), f"stride {stride}"))
    return panels


def decoding() -> list[Image.Image]:
    (stride, head), outputs = heads[0], [output[0] for output in detector.forward(np.asarray(photo)[None])]
    boxes, scores = decode_heads(outputs[:1], graph.head_layouts())
    best = scores.max(1).argmax()
    row, column, anchor = np.unravel_index(best, (*outputs[0].shape[:2], len(head.mask)))
    cell = np.array([column, row])
    marks = [
        Mark(boxes[best].clip(0, photo.size * 2), YELLOW, "box"),
        Mark(anchor_box(stride, cell, head.own_anchors[anchor]), WHITE, "anchor"),
    ]
    heat = detector(photo, heatmap=True, conf=1).draw()
    return [titled(draw_marks(gridded(stride, cell), marks), "the best prediction"), titled(heat, "objectness")]


def suppression() -> list[Image.Image]:
    before, after = detector(photo, conf=0.5, nms=False), detector(photo, conf=0.5)
    marks = [Mark(box, class_colour(label)) for box, label in zip(before.xyxy, before.class_id)]
    return [
        titled(draw_marks(photo.copy(), marks), f"{len(before)} candidates above 0.5"),
        titled(after.draw(), "after NMS"),
    ]


def animate_counting() -> None:
    results = detector.stream(video, classes="person", line=[250, 130, 250, 400])
    frames = [
        found.draw().resize((480, 360), Image.Resampling.LANCZOS) for found in itertools.islice(results, 160, 300, 2)
    ]
    frames[0].save(FOLDER / "counting.webp", save_all=True, append_images=frames[1:], duration=160, quality=40)


if __name__ == "__main__":
    save("grids.jpg", grids())
    save("decoding.jpg", decoding())
    save("nms.jpg", suppression())
    detector(street, conf=0.6).draw().save(FOLDER / "demo.jpg", quality=85)
    animate_counting()
