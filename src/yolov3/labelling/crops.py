"""Likely mistakes in the dataset's report: each one cropped, with the label beside the model's opinion."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from yolov3.labelling.mistakes import Box, Suspect, path_shortener
from yolov3.media.drawing import Mark, draw_marks, legible
from yolov3.media.images import read_image
from yolov3.media.report import Report
from yolov3.ops.boxes import centres, sizes

MAX_CROPS = 60
MAX_ROWS = 500
SIDE = 360  # of each half of a picture
GAP = 6
MARGIN = 1.35  # the crop's side, over that of the boxes
LEAST_CROP = 64  # pixels of the image, so that a tiny box is seen in its surroundings
LABEL_COLOUR = (255, 205, 30)
MODEL_COLOUR = (30, 144, 255)
BACKGROUND = (236, 239, 244)


def report_suspects(report: Report, suspects: Sequence[Suspect]) -> None:
    if not suspects:
        report.section("Likely mistakes", "The model has no strong objection to any label.")
        return
    report.section(
        "Likely mistakes", "The likeliest come first. Stop when the model is wrong more often than the label."
    )
    short_path = path_shortener(suspects)
    report.legend({"left: the label": LABEL_COLOUR, "right: the model": MODEL_COLOUR})
    report.images(
        (side_by_side(suspect), f"{rank}. {short_path(suspect)}: {suspect.description}")
        for rank, suspect in enumerate(suspects[:MAX_CROPS], 1)
    )
    if len(suspects) > MAX_CROPS:
        rest = "" if len(suspects) <= MAX_ROWS else f" `data check --json` lists all {len(suspects):,}."
        report.paragraph(f"These are less likely.{rest}")
        rows = ([short_path(x), f"{x.description}, at {x.place}"] for x in suspects[MAX_CROPS:MAX_ROWS])
        report.table(["Image", "Suspicion"], rows, left=2)


def side_by_side(suspect: Suspect) -> Image.Image:
    corners = np.array([box.xyxy for box in (suspect.label, suspect.opinion) if box])
    bounds = np.concatenate([corners[:, :2].min(0), corners[:, 2:].max(0)])
    side = max(MARGIN * sizes(bounds).max(), LEAST_CROP)
    pixels, size = read_image(suspect.file, lambda _: max(int(side // SIDE), 1))
    extent = np.minimum(side, size)
    origin = (centres(bounds) - extent / 2).clip(0, size - extent)
    scale = SIDE / extent.max()
    width, height = np.ceil(extent * scale).astype(int).clip(1, SIDE).tolist()
    decoded_scale = np.divide(pixels.shape[1::-1], size)
    left, top, right, bottom = np.ravel([origin, origin + extent] * decoded_scale).clip(0, pixels.shape[1::-1] * 2)
    crop = Image.new("RGB", (SIDE, SIDE), BACKGROUND)
    offset = ((SIDE - width) // 2, (SIDE - height) // 2)
    crop.paste(Image.fromarray(pixels).resize((width, height), box=(left, top, right, bottom)), offset)

    def marked(box: Box | None, colour: tuple[int, int, int]) -> Image.Image:
        if box is None:
            return crop
        xyxy = (np.array(box.xyxy) - np.tile(origin, 2)) * scale + np.tile(offset, 2)
        text = legible(box.name, box.class_id) + ("" if box.confidence is None else f" {box.confidence:.0%}")
        return draw_marks(crop.copy(), [Mark(xyxy.tolist(), colour, text)], line_width=3, font_size=20)

    picture = Image.new("RGB", (2 * SIDE + GAP, SIDE), "white")
    picture.paste(marked(suspect.label, LABEL_COLOUR), (0, 0))
    picture.paste(marked(suspect.opinion, MODEL_COLOUR), (SIDE + GAP, 0))
    return picture
