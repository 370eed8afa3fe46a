import re
from dataclasses import fields, replace

import pytest
from support import RED, ROOT, save, square_dataset, squares

from yolov3 import load_model, save_model
from yolov3.training.settings import Settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(replace(load_model(ROOT / "tests/stored/small.cfg", allow_untrained=True), names=("red",)), "my.weights")
    root = square_dataset(tmp_path / "my_dataset", 2, names=("red",))
    for path in root.glob("labels/*/*.txt"):
        path.write_text(path.read_text().splitlines()[0])
    for name in ("street.jpg", "photos/a.jpg"):
        save(squares((1, 1, RED)), tmp_path / name)
    text = page.read_text("utf-8")
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, {})
    assert [link for link in re.findall(r"\]\((?!http|#)([^)#]+)", text) if not (page.parent / link).exists()] == []


def test_every_training_setting_is_documented():
    text = (ROOT / "docs/training.md").read_text("utf-8")
    assert [x.name for x in fields(Settings) if not re.search(f"`(--)?{x.name}", text) and x.name != "data"] == []
