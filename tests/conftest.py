import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from support import DATA, square_finder

from yolov3 import Detector, save_model
from yolov3.backends import has_gpu
from yolov3.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("YOLOV3_CACHE", str(Path(__file__).parents[1] / ".kernel_cache"))
if not has_gpu():
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported, which PyTorch may do at any time

# `make test` runs two processes. Each has fixed files, so that the order of the tests is the same every time.
ARITHMETIC = {
    "against_opencv",
    "compiling",
    "darknet_layers",
    "fused_first_use",
    "fused_selection",
    "engine",
    "evaluation",
    "fused",
    "fuzz",
    "kernels",
    "native_training",
    "options",
    "optimizers",
    "training",
    "export",
    "bundled",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        group = "arithmetic" if item.path.stem.removeprefix("test_") in ARITHMETIC else "commands"
        item.add_marker(pytest.mark.xdist_group(group))


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in `tmp_path`. Any exception but an exit, and so any traceback, fails the test."""
    monkeypatch.chdir(tmp_path)
    log = logging.getLogger("yolov3")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["yolov3", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code or 0, *capsys.readouterr())

    yield run
    log.handlers = []
    log.propagate = True
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("needs the real datasets and weights; set YOLOV3_TEST_DATA")
    return DATA


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "squares.safetensors"
    save_model(square_finder(), path)
    return path


@pytest.fixture(scope="session")
def detector(model_file):
    return Detector(model_file)
