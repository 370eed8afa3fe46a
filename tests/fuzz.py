"""Mangle each kind of file that we parse, under a memory cap. Anything but our own errors ends it: [ROUNDS [SEED]]."""

import json
import logging
import os
import random
import re
import resource
import shutil
import signal
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import onnx
from support import ROOT, save, square_dataset, squares, voc_xml, write

from yolov3 import Yolov3Error, evaluate, load_model, open_dataset, save_model
from yolov3.data.writing import write_dataset
from yolov3.formats.onnx import to_onnx

MEMORY, SECONDS = 3 << 30, 10
ODD = [
    *b"0 -1 1 2 0.5 1.0 99999 2147483648 1e309 -1e9 nan NaN inf null true".split(),
    *b"[] {} [[1]] [0,0] .. / \\ = , : - &a *a".split(),
    *(b"", b'""', b'"x"', b"\n", b"\0", b"\xff", b"9" * 5000, b"[" * 3000, b"a/" * 3000, b"~nobody", b"\\ud800"),
    *("²٣猫".encode(), "²".encode(), b'{"a":1}'),
]


def mangled(data, rng):
    parts = re.split(rb'("[^"\n]*"|[-\w.]+)' if rng.random() < 0.5 else rb"([-\w.]+)", data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, kind = rng.randrange(len(parts)), rng.random()
        if kind < 0.65:
            parts[min(at | 1, len(parts) - 1)] = rng.choice(ODD if kind < 0.5 else parts)
        elif kind < 0.8:
            parts[at : at + rng.randrange(1, 30)] = [b""]
        elif kind < 0.95:
            parts[at:at] = parts[rng.randrange(len(parts)) :][: rng.randrange(30)]
        else:
            parts[at:] = [b""]
    return b"".join(parts)


def mangled_bytes(data, rng):
    """Without moving any, so that a zip's offsets still lead to the damage."""
    changed = bytearray(data)
    for _ in range(rng.choice([1, 2, 8])):
        changed[rng.randrange(len(data))] = rng.choice([0, 1, 255, rng.randrange(256)])
    return bytes(changed)


def mangled_metadata(data, rng):
    """One value of a safetensors header, so that the damage gets past that library to our own reader."""
    end = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:end])
    key = rng.choice([*header["__metadata__"], *["layers"] * 9])
    header["__metadata__"][key] = mangled(header["__metadata__"][key].encode(), rng).decode(errors="replace")
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data[end:]


def mangled_onnx(data, rng):
    model = onnx.load_from_string(data)
    item = rng.choice(model.metadata_props)
    item.value = mangled(item.value.encode(), rng).decode(errors="replace")
    return model.SerializeToString()


def use_model(path):
    model = load_model(path, allow_untrained=True)
    if path.suffix != ".cfg":
        model.in_memory()
    return model.graph.flops(model.size), model.graph.head_layouts(), "".join(model.names).encode()


def targets(root):
    """Each file, how to mangle it, and what reads it."""
    model = load_model(ROOT / "tests/stored/small.cfg", allow_untrained=True)
    save_model(model, root / "m.weights")
    save_model(model, root / "m.safetensors")
    write(root / "m.onnx", to_onnx(model).SerializeToString())
    found = [
        (root / f"m.{kind}", mangled, lambda: use_model(root / "m.weights")) for kind in ("cfg", "names", "weights")
    ]
    for kind, way in [("cfg", mangled), ("safetensors", mangled_metadata), ("onnx", mangled_onnx)]:
        found += [
            (root / f"m.{kind}", x, lambda kind=kind: use_model(root / f"m.{kind}"))
            for x in dict.fromkeys([mangled, way])
        ]
    labelled = open_dataset(square_dataset(root / "x/y/z/yolo", 2))
    for layout in ("voc", "coco", "cvat", "label-studio"):
        write_dataset(labelled, root / "x/y/z" / layout, layout)
    shape = {"label": "red", "points": [[1, 2], [30, 40]], "shape_type": "rectangle"}
    rectangle = {"x": 10, "y": 20, "width": 8, "height": 6}
    regions = [
        rectangle | {"rotation": 30, "original_width": 128, "original_height": 64, "rectanglelabels": ["red"]},
        {"points": [[1, 2], [30, 4], [5, 60]], "polygonlabels": ["red"]},
    ]
    others = {
        "labelme/a.json": {
            "shapes": [shape, shape | {"shape_type": "circle"}],
            "imagePath": "a.png",
            "imageWidth": 128,
        },
        "list/train.txt": "a.png 1,2,30,40,0 5,5,20,20,1\n",
        "parts/a.xml": voc_xml([("red", 1.5, 2, 30, 40, "<difficult>1</difficult>")]),
        "detect/labels/a.txt": "0 0.5 0.5 0.2 0.2\n",
        "detect/labels/sources.jsonl": {"label": "a.txt", "image": str(root / "x/y/z/darknet/a.png")},
        "tracks/a.xml": (
            "<annotations><meta><task><size>1</size><start_frame>0</start_frame></task></meta>"
            '<track label="red"><box frame="0" outside="0" xtl="1" ytl="2" xbr="30" ybr="40" rotation="5"/>'
            '<polygon frame="2" points="1,2;30,4;5,60"/><ellipse frame="3" cx="9" cy="9" rx="4" ry="3"/></track>'
            "</annotations>"
        ),
        "json-min/a.json": [{"image": "/data/upload/1/0a1b2c3d-a.png", "annotation_id": 1, "label": regions}],
        "createml/a.json": [{"image": "a.png", "annotations": [{"label": "red", "coordinates": rectangle}]}],
        "tensorflow/a.csv": "filename;width;height;class;xmin;ymin;xmax;ymax\na.png;128;64;red;1,5;2;30;40\n",
        "open-images/a.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,/m/01,0.1,0.5,0.2,0.6,1\n",
        "open-images/classes.csv": '/m/01,"red"\n',
        "kitti/a.txt": "".join(f"{name} 0 0 -1 1 2 30 40 1 1 3 0 1 46 -1.5\n" for name in ("red", "DontCare")),
        "kitti/unlabelled_classes.json": [{"unlabelled": ["red"], "files": ["a.png"]}],
        "darknet/obj.data": "classes=1\ntrain=train.txt\nnames=obj.names\n",
        "darknet/train.txt": "a.png\n",
        "darknet/obj.names": "red\n",
        "darknet/a.txt": "0 0.1 0.1 0.5 0.1 0.5 0.5\n",
    }
    for name, content in others.items():
        save(squares(), write(root / "x/y/z" / name, content).with_name("a.png"))
    for folder in sorted((root / "x/y/z").iterdir()):
        files = sorted(path for path in folder.rglob("*.*") if path.suffix != ".png")
        found += [(path, mangled, lambda folder=folder: "".join(open_dataset(folder).names).encode()) for path in files]
    os.environ["YOLOV3_CACHE"] = str(root / "cache")
    archive = Path(shutil.make_archive(str(root / "zipped"), "zip", root / "x/y/z/parts"))
    found += [(archive, way, lambda: open_dataset(archive)) for way in (mangled, mangled_bytes)]
    results = write(root / "r.json", [{"image_id": "val0", "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}] * 2)
    return sorted(
        [*found, (results, mangled, lambda: evaluate(labelled, results=results))], key=lambda x: (x[0], x[1].__name__)
    )


def too_slow(*_):
    raise AssertionError("too slow")


def fuzz(rounds=20, seed=0):
    logging.disable()
    signal.signal(signal.SIGPROF, too_slow)
    rng, failures = random.Random(seed), {}
    with tempfile.TemporaryDirectory() as root:
        for path, mangle, read in targets(Path(root)):
            original = path.read_bytes()
            read()
            for _ in range(rounds):
                path.write_bytes(content := mangle(original, rng))
                signal.setitimer(signal.ITIMER_PROF, SECONDS)
                try:
                    with suppress(Yolov3Error):
                        read()
                except Exception as error:
                    where = error.__traceback__
                    while where.tb_next:
                        where = where.tb_next
                    failures[where.tb_frame.f_code.co_qualname, where.tb_lineno] = (
                        path.name,
                        repr(error)[:120],
                        content[:200],
                    )
            path.write_bytes(original)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return failures


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    sys.exit("\n".join(map(str, fuzz(*map(int, sys.argv[1:])).items())) or None)
