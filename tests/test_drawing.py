"""Labels in crowds, the colours of classes, and the options of drawing."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms
from support import BLUE, RED, squares

from yolov3 import Yolov3Error, load_model
from yolov3.media import drawing
from yolov3.media.colours import class_colours, track_colour
from yolov3.media.label_layout import MAX_COST, LabelLayout
from yolov3.model.class_names import COCO_NAMES
from yolov3.ops.size import Size


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 80), st.integers(100, 900), st.integers(30, 600))
def test_labels_touch_their_boxes_and_cover_no_label_and_little_else(seed, count, width, height):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, (width - 1, height - 1), (count, 2))
    boxes = np.hstack([corners, np.minimum(corners + rng.integers(1, 150, (count, 2)), (width, height))]).tolist()
    layout = LabelLayout(boxes, Size(width, height), Size(90, 18))
    taken = np.zeros((height, width), int)
    for index, (left, top, right, bottom) in enumerate(boxes):
        label_width = int(rng.integers(20, 91))
        corner = layout.place(boxes[index], label_width, may_cover=index == 0)
        assert corner or index
        if corner:
            x, y = corner
            label = np.zeros((height, width), bool)
            label[y : y + 18, x : x + label_width] = True
            taken += label
            assert label.sum() == 18 * label_width
            assert x <= right and left <= x + label_width and y <= bottom and top <= y + 18
            assert not index or sum(label[y1:y2, x1:x2].mean() for x1, y1, x2, y2 in boxes) < MAX_COST + 1e-9
    assert taken.max() == 1


def test_a_crowd_stays_in_sight_and_every_class_is_named(monkeypatch):
    xyxy = np.array([(x, y, x + 20, y + 40) for x in range(100, 500, 22) for y in range(100, 380, 42)], np.float32)
    class_id = np.zeros(len(xyxy), int)
    class_id[60] = 1
    texts = []
    tag = drawing.tag_image
    monkeypatch.setattr(drawing, "tag_image", lambda text, *rest: texts.append(text) or tag(text, *rest))
    drawn = drawing.draw_detections(Image.new("RGB", (640, 480)), xyxy, class_id, ["person", "dog"], xyxy[:, 0] / 500)
    insides = np.add(xyxy, (2, 2, -2, -2)).astype(int)
    covered = [np.asarray(drawn)[y1:y2, x1:x2].any(2).mean() for x1, y1, x2, y2 in insides]
    assert np.count_nonzero(covered) <= 4 and len(texts) > 10
    assert {"person", "dog"} <= {text.split()[0] for text in texts}


def least_distance(colours):
    """In CIELAB, where about 2 can just be seen."""
    strip = Image.fromarray(np.array([list(colours)], np.uint8))
    lab = ImageCms.profileToProfile(strip, *map(ImageCms.createProfile, ("sRGB", "LAB")), outputMode="LAB")
    points = [np.multiply(lab.getpixel((x, 0)), (100 / 255, 1, 1)) for x in range(lab.width)]
    return min(np.linalg.norm(a - b) for a, b in itertools.combinations(points, 2))


def test_common_classes_differ_clearly_and_look_the_same_in_every_model():
    voc_names = load_model().names
    voc = dict(zip(voc_names, class_colours(voc_names)))
    coco = dict(zip(COCO_NAMES, class_colours(COCO_NAMES)))
    assert (voc["person"], voc["motorbike"]) == (coco["person"], coco["motorcycle"])
    assert least_distance(voc.values()) > 20
    street = [coco[name] for name in ("person", "car", "bicycle", "motorcycle", "bus", "truck")]
    assert least_distance(street) > 45
    assert all(list(coco.values()).count(colour) == 1 for colour in street)
    assert len(set(class_colours(["helmet", "person", "vest", "car", *"abcdefghijklmnop"]))) == 20


def test_the_options_of_drawing(detector, tmp_path):
    image = squares((1, 2, RED), (5, 2, BLUE))
    found = detector(image)

    def ink(**options):
        return np.count_nonzero((np.asarray(found.draw(**options)) != image).any(2))

    assert ink(labels=False, line_width=3) == 2 * (16**2 - 10**2)
    assert ink(labels=False) < ink(scores=False) < ink() and ink(font_size=6) < ink()
    found.save(tmp_path / "a.png", colours={"red": "#00ff00", "blue": (1, 2, 3)})
    assert [Image.open(tmp_path / "a.png").getpixel((x, 40)) for x in (16, 80)] == [(0, 255, 0), (1, 2, 3)]
    tracked = replace(found[found.labels == "red"], track_id=np.array([7]))
    assert tracked.draw().getpixel((16, 40)) == track_colour(7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colours": {"red": "reddish"}}, "#rrggbb"),
        ({"colours": {"red": (0, 0, 300)}}, "0 to 255"),
        ({"colours": {"redd": "red"}}, "did you mean 'red'"),
        ({"colours": "red"}, "a mapping"),
        ({"colors": {}}, "did you mean 'colours'"),
        ({"line_width": 0}, "from 1 to"),
    ],
)
def test_a_bad_option_of_drawing_is_named(detector, options, message):
    with pytest.raises(Yolov3Error, match=message):
        detector(squares()).draw(**options)
