"""The notebook in examples/ runs from top to bottom."""

import json
import re

from PIL import ImageShow
from support import ROOT

NOTEBOOK = ROOT / "examples/photos_to_server.ipynb"
QUICK_TRAINING = {"epochs": 1, "imgsz": 64, "threads": 1, "workers": 0, "acceleration": "none"}


def test_the_notebook_leads_from_photos_to_a_served_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(ImageShow, "show", lambda _: True)
    names = {}
    try:
        for cell in json.loads(NOTEBOOK.read_text("utf-8"))["cells"]:
            source = "".join(cell["source"])
            if cell["cell_type"] == "markdown":
                assert all((NOTEBOOK.parent / link).exists() for link in re.findall(r"\]\((\.[^)#]+)", source))
                continue
            exec(source, names)
            if "parameters" in cell["metadata"].get("tags", ()):
                names["TRAINING"] = QUICK_TRAINING
    finally:
        if "server" in names:
            names["server"].kill()
    assert "person" in names["scores"]._repr_html_()
    assert names["answer"]["detections"] == list(names["detector"](names["results"][0].source))
