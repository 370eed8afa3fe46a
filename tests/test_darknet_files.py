import struct
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import REAL_MODELS, error, noise, reference, write

from yolov3 import Detector, Yolov3Error, load_model, save_model
from yolov3.formats.cfg import read_cfg
from yolov3.formats.cfg_writing import format_cfg

CFG = """[net]
width=64
height=32
channels=3

[convolutional]
batch_normalize=1
filters=4
size=3
stride=2
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
filters=21
size=1
activation=linear

[yolo]
mask=0,1,2
anchors=10,14, 23,27, 37.5,58
classes=2
num=3
"""
FLOATS = 4 * 4 + 4 * 27 + 21 + 21 * 4
LONG_HEADER = struct.pack("<iiiq", 0, 2, 5, 1000)


def weights_file(folder, header=LONG_HEADER, floats=FLOATS, cfg=CFG, name="net.weights"):
    write(folder / "net.cfg", cfg)
    return write(folder / name, header + np.arange(floats, dtype="<f4").tobytes())


@pytest.mark.parametrize("header", [LONG_HEADER, struct.pack("<iiii", 0, 1, 0, 7), bytes(20)])
def test_layout_under_every_header(tmp_path, header):
    model = load_model(weights_file(tmp_path, header))
    first, last = model.weights[0], model.weights[2]
    assert [first.bias[0], first.gamma[0], first.mean[0], first.variance[0], first.kernel[1, 2, 0, 1]] == [
        0,
        4,
        8,
        12,
        62,
    ]
    assert [last.bias[0], last.kernel[-1, -1, 0, 0]] == [124, FLOATS - 1]
    assert (model.size, model.resize, model.names) == ((64, 32), "stretch", ("0", "1"))


@pytest.mark.parametrize(
    ("floats", "cause"),
    [(FLOATS - 1, "cut short"), (50, "cut short"), (FLOATS + 2, "too long"), (FLOATS + 3 * 15, "fit 5 classes")],
)
def test_weights_of_the_wrong_size(tmp_path, floats, cause):
    with pytest.raises(Yolov3Error, match=f"has {20 + 4 * floats:,} bytes.*needs {20 + 4 * FLOATS}.*{cause}"):
        load_model(weights_file(tmp_path, floats=floats))


@pytest.mark.parametrize("name", ["net.weights", "net.safetensors", "net.pth"])
@pytest.mark.parametrize(
    ("content", "cause"), [(b"\n<!DOCTYPE html><html>", "HTML"), (b"version https://git-lfs.github.com/spec/v1", "LFS")]
)
def test_failed_downloads(tmp_path, name, content, cause):
    with pytest.raises(Yolov3Error, match=f"{len(content)} bytes.*{cause}"):
        load_model(weights_file(tmp_path, content, 0, name=name))


def test_weights_that_are_not_finite(tmp_path):
    path = weights_file(tmp_path)
    path.write_bytes(path.read_bytes()[:-4] + struct.pack("<f", np.nan))
    with pytest.raises(Yolov3Error, match=r"layer 2.*diverged"):
        Detector(path)


def test_a_file_that_changes_is_not_read_half_old_and_half_new(tmp_path):
    model = load_model(path := weights_file(tmp_path))
    path.write_bytes(b"new")
    with pytest.raises(Yolov3Error, match="has changed"):
        model.weights[0]


def test_cfg_and_names_are_found_beside_darknets_own_file_names(tmp_path):
    write(tmp_path / "net.names", "\ufeff猫 \r\n\r\ntraffic light\r\n\r\n")
    assert load_model(weights_file(tmp_path, name="net_final.weights")).names == ("猫", "traffic light")
    with pytest.raises(Yolov3Error, match="give --cfg"):
        load_model(weights_file(tmp_path, name="other.weights"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [("猫\n狗".encode("gbk"), "UTF-8"), ("a\nb".encode("utf-16-le"), "UTF-8"), (b"a", "has 1 names")],
)
def test_bad_names(tmp_path, content, cause):
    with pytest.raises(Yolov3Error, match=f"my.names.*{cause}"):
        load_model(weights_file(tmp_path), names=write(tmp_path / "my.names", content))


def test_partial_file(tmp_path):
    model = load_model(weights_file(tmp_path, floats=124, name="net.conv.2"))
    assert (len(model.graph.layers), list(model.weights)) == (2, [0])


def test_a_grey_network_sees_luma(tmp_path):
    path = weights_file(tmp_path, floats=FLOATS - 72, cfg=CFG.replace("channels=3", "channels=1"))
    kernel = load_model(path).weights[0].kernel
    np.testing.assert_allclose(kernel.sum(1).ravel(), np.arange(16, 52), rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CFG.replace("\n", " \r\n"),
        CFG.replace("=", "\t= "),
        CFG.replace("leaky", "leaky # the usual").replace("[yolo]", "; a note\n[yolo] # head"),
        CFG.replace("[convolutional]", "[conv]").replace("[net]", "[network]"),
        CFG.replace("filters=4", "filters=4.0\nfilters=99\nunknown=1\nxnor=0\ngroups="),
        CFG.replace(",58", ",58,"),
    ],
)
def test_cfg_as_people_save_it(tmp_path, text):
    assert read_cfg(write(tmp_path / "a.cfg", text)) == read_cfg(write(tmp_path / "b.cfg", CFG))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[maxpool]", "[crnn]", r"line 14: \[crnn\]"),
        ("pad=1", "xnor=1", "line 11.*xnor"),
        ("leaky", "gelu", "line 12.*gelu"),
        ("num=3", "new_coords=1", "line 23.*new_coords"),
        ("classes=2", "classes=3", "line 23.*filters=24"),
        (",58", "", "line 25.*6 anchor values"),
        ("filters=4", "filters=four", "line 8.*not a number"),
        ("filters=4", "filters=4000000000", "line 6.*filters must be"),
        ("filters=4\nsize=3", "filters=99999\n[conv]\nfilters=99999\nsize=3", "parameters; the limit"),
        ("width=64", "width=6400000", "sides must be"),
        ("[maxpool]", "[route]\nlayers=5\n[maxpool]", "line 14.*layer must be 0 to 0"),
    ],
)
def test_cfg_refusals_name_the_line(tmp_path, old, new, message):
    with pytest.raises(Yolov3Error, match=message):
        read_cfg(write(tmp_path / "a.cfg", CFG.replace(old, new)))


PIECES = [*CFG.split("\n"), "[route]", "[shortcut]", "[upsample]", "[softmax]", "[avgpool]", "layers=-1,0", "from=-9"]
PIECES += ["[reorg]", "[reorg3d]", "[region]", "[sam]\nfrom=-1", "[shortcut]\nfrom=-1,0", "weights_type=per_channel"]
KEYS = [
    "size",
    "stride",
    "filters",
    "groups",
    "padding",
    "dilation",
    "layers",
    "from",
    "mask",
    "num",
    "classes",
    "width",
]
LINES = st.sampled_from(PIECES) | st.builds("{}={}".format, st.sampled_from(KEYS), st.integers(-3, 9) | st.floats())


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 28), LINES), max_size=4))
def test_a_mangled_cfg_is_refused_or_written_back_the_same(tmp_path, insertions):
    lines = CFG.split("\n")
    for place, line in insertions:
        lines.insert(place, line)
    config = None
    with suppress(Yolov3Error):
        config = read_cfg(write(tmp_path / "a.cfg", "\n".join(lines)))
    assert config is None or read_cfg(write(tmp_path / "b.cfg", format_cfg(config))) == config


@pytest.mark.parametrize("name", ["copy.weights", "copy.safetensors"])
def test_round_trip(tmp_path, name):
    model = replace(load_model(weights_file(tmp_path), names=["猫", "a b"]), resize="letterbox")
    save_model(model, tmp_path / name)
    copy = load_model(tmp_path / name)
    assert (copy.graph, copy.names, copy.size, copy.resize) == (model.graph, model.names, model.size, model.resize)
    assert error(reference(copy, noise(64, 32)), reference(model, noise(64, 32))) == 0


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_weights_are_written_back_byte_for_byte(data, tmp_path, name):
    original = data / "models" / f"{name}.weights"
    save_model(load_model(original), tmp_path / "copy.weights")
    assert (tmp_path / "copy.weights").read_bytes()[20:] == original.read_bytes()[20:]
    assert read_cfg(tmp_path / "copy.cfg") == read_cfg(original.with_suffix(".cfg"))
