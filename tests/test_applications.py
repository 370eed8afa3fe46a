"""A detector inside someone's program or notebook: tensors, BGR frames, sizes, DataFrames and displays."""

import io
import re
import sys
from base64 import b64decode
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageShow
from support import BLUE, RED, box_of, save, square_finder, squares

from yolov3 import Detector, Yolov3Error
from yolov3.utils import notebook

IMAGE = squares((1, 1, RED), (5, 2, BLUE))


@pytest.fixture
def displayed(monkeypatch):
    """Stands in for a notebook's kernel, and lists the HTML that it is sent."""
    sent = []

    def display(bundle, **_):
        sent.append(bundle["text/html"])
        return SimpleNamespace(display_id="1")

    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1)))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    return sent


def test_tensors_give_the_boxes_of_the_array(detector):
    import torch

    expected = list(detector(IMAGE))
    channels_first = torch.tensor(IMAGE).permute(2, 0, 1)
    scaled = (channels_first / 255).requires_grad_()
    for tensor in (channels_first, scaled, scaled.bfloat16(), torch.tensor(IMAGE)):
        assert list(detector(tensor)) == list(detector.submit(tensor).result()) == expected
    assert detector(scaled).draw().size == (128, 64)
    assert list(detector(scaled.flip(0), bgr=True)) == expected
    with pytest.raises(Yolov3Error, match="0 to 1"):
        detector((scaled - 0.45) / 0.225)


@pytest.mark.parametrize("tile", [False, 64])
def test_bgr_applies_to_arrays_and_leaves_files_alone(detector, tmp_path, tile):
    bgr = IMAGE[..., ::-1]
    bgra = np.dstack([bgr, np.full((64, 128), 255, np.uint8)])
    images = [bgr, bgra, save(IMAGE, tmp_path / "a.png"), Image.fromarray(IMAGE)]
    expected = detector(IMAGE, tile=tile)
    results = [
        detector(bgr, bgr=True, tile=tile),
        detector.submit(bgr, bgr=True, tile=tile).result(),
        *detector(images, bgr=True, tile=tile),
        *detector.stream(images, bgr=True, tile=tile),
    ]
    assert all(list(found) == list(expected) and found.draw() == expected.draw() for found in results)


@pytest.mark.parametrize("backend", ["native", "onnx"])
def test_imgsz_holds_for_one_call(tmp_path, backend):
    detector = Detector(square_finder(), backend=backend)
    wide = save(squares((13, 1, RED), size=(256, 64)), tmp_path / "a.jpg", quality=98)
    for imgsz in (256, "256x64", (256, 64)):
        assert detector(wide, imgsz=imgsz).xyxy.tolist() == [box_of(13, 1)]
    assert len(detector(wide)) == 0
    assert len(detector(squares((13, 1, RED), size=(832, 256)), imgsz=256, tile=True)) == 1
    with pytest.raises(Yolov3Error, match="multiples of 16"):
        detector(wide, imgsz=250)


def test_data_frames_have_a_row_for_each_box(detector):
    pandas = pytest.importorskip("pandas")
    found = detector(IMAGE)
    table = pandas.concat([found.to_pandas(), detector(squares()).to_pandas()])
    assert list(table) == ["source", "frame", "name", "class_id", "confidence", "left", "top", "right", "bottom"]
    assert table["name"].tolist() == found.labels and table["class_id"].dtype == np.int64
    assert table[["left", "top", "right", "bottom"]].values.tolist() == found.xyxy.tolist()
    assert replace(found, track_id=np.array([7, 3])).to_pandas()["track_id"].tolist() == [7, 3]


def test_track_ids_follow_their_boxes(detector):
    tracked = replace(detector(IMAGE), track_id=np.array([7, 3]))
    assert [box["track_id"] for box in tracked[::-1].to_dict()["detections"]] == [3, 7]
    assert "track_id" not in next(iter(detector(IMAGE)))


def test_a_result_displays_itself_and_names_stay_text(tmp_path):
    path = save(IMAGE, tmp_path / "a.png")
    found = Detector(square_finder(("<b>$1$", "blue")))(path, classes=0)
    html = found._repr_html_()
    assert Image.open(io.BytesIO(b64decode(re.search('base64,(.*?)"', html)[1]))).size == (128, 64)
    assert "<b>" not in html and "&lt;b&gt;" in html and "$1$" not in html
    assert repr(found) == f"<Detections in {path}: 1 <b>$1$>"
    path.unlink()
    assert "<td>16</td>" in found._repr_html_()


def test_show_uses_the_notebook(detector, displayed):
    detector(IMAGE).show(labels=False)
    assert [html[:4] for html in displayed] == ["<img"]


def test_show_without_a_viewer_says_so(detector, monkeypatch):
    monkeypatch.setattr(ImageShow, "show", lambda _: False)
    with pytest.raises(Yolov3Error, match="no image viewer"):
        detector(IMAGE).show()


def test_a_long_call_shows_its_progress_in_a_notebook(detector, displayed, monkeypatch):
    monkeypatch.setattr(notebook, "FIRST_PROGRESS_SECONDS", 10**6)
    detector([IMAGE] * 4)
    assert not displayed
    monkeypatch.setattr(notebook, "FIRST_PROGRESS_SECONDS", 0)
    monkeypatch.setattr(notebook, "PROGRESS_SECONDS", 0)
    detector([IMAGE] * 4)
    assert re.findall(r"\d+%", "".join(displayed)) == ["25%", "50%", "75%", "100%"] and displayed[-1] == ""
