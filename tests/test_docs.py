import re
from dataclasses import replace

import cv2
import pytest
from support import RED, ROOT, save, square_dataset, squares
from videos import make_video

from yolov3 import export, load_model, save_model
from yolov3.options.declaration import members
from yolov3.options.training import Settings

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(replace(load_model(ROOT / "tests/stored/small.cfg", allow_untrained=True), names=("red",)), "my.weights")
    root = square_dataset(tmp_path / "my_dataset", 2, names=("red",))
    for path in root.glob("labels/*/*.txt"):
        path.write_text(path.read_text().splitlines()[0])
    for name in ("street.jpg", "photos/a.jpg"):
        save(squares((1, 1, RED)), tmp_path / name)
    make_video(tmp_path / "road.mp4", [squares()] * 3)
    text = page.read_text("utf-8")
    if "opencv4.onnx" in text:
        export("my.weights", out="opencv4.onnx", fixed_size=True, decode=True, imgsz=416)
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if "readNetFromONNX" not in example or int(cv2.__version__[0]) >= 5:
            exec(example, {})
    assert [link for link in re.findall(r"\]\((?!http|#)([^)#]+)", text) if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_linked_section_exists(page):
    for target, section in re.findall(r"\]\(([\w./-]+\.md)?#([\w-]+)\)", page.read_text("utf-8")):
        headings = re.findall(r"(?m)^#+ (.+)", (page.parent / (target or page.name)).read_text("utf-8"))
        assert section in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_each_linked_function_is_in_its_file():
    links = re.findall(r"\[`(?:\w+\.)?(\w+)`]\((\.\./src\S+\.py)\)", (ROOT / "docs/how-it-works.md").read_text("utf-8"))
    assert len(links) > 10
    assert [
        x for x, path in links if not re.search(rf"(def|class) {x}\b", (ROOT / "docs" / path).read_text("utf-8"))
    ] == []


def test_every_training_setting_is_documented():
    text = (ROOT / "docs/training.md").read_text("utf-8")
    assert [name for name in members(Settings) if not re.search(f"`(--)?{name}", text) and name != "data"] == []
