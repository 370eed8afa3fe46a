"""Make the small and large inputs that scale.py and calls.py time: PHOTOS VIDEO FOLDER."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from streams import loop_video

from yolov3 import load_model, save_model
from yolov3.media.images import find_images
from yolov3.model.architectures import yolov3_mobile
from yolov3.model.model import Model, numbered_names, seeded_weights
from yolov3.ops.size import Size

IMAGES = {"64px": (64, 64), "5mp": (2740, 1826), "50mp": (8660, 5774)}
VIDEO_FRAMES = (300, 3000)
DATASETS = {  # images, classes, boxes in an image
    "n20": (20, 20, 3),
    "n500": (500, 20, 3),
    "n4000": (4_000, 20, 3),
    "n5000": (5_000, 20, 3),
    "n40000": (40_000, 20, 3),
    "c1": (100, 1, 1),
    "c601": (100, 601, 30),
    "b100": (100, 20, 100),
    "b1000": (100, 20, 1000),
}


def make_dataset(root: Path, photos: list[Path], images: int, names: tuple[str, ...], boxes: int) -> None:
    """Links to real photos, with random labels."""
    rng = np.random.default_rng(0)
    for part in ("images", "labels"):
        (root / part).mkdir(parents=True)
    (root / "classes.txt").write_text("\n".join(names))
    for number in range(images):
        (root / f"images/{number}.jpg").symlink_to(photos[number % len(photos)].absolute())
        class_id = rng.integers(len(names), size=boxes)
        centres = rng.uniform(0.2, 0.8, (boxes, 2))
        sizes = rng.uniform(0.02, 0.4, (boxes, 2))
        np.savetxt(root / f"labels/{number}.txt", np.column_stack([class_id, centres, sizes]), "%.4g")


def main(photo_folder: Path, video: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    photos = find_images(photo_folder)
    for name, size in IMAGES.items():
        Image.open(photos[0]).resize(size).save(folder / f"{name}.jpg")
    for frames in VIDEO_FRAMES:
        loop_video(video, folder / f"f{frames}.mp4", frames)
    save_model(load_model("yolov3", allow_untrained=True), folder / "full.weights")
    built_in = load_model("yolov3-mobile")
    save_model(built_in, folder / "copy.safetensors")
    for name, (images, classes, boxes) in DATASETS.items():
        names = built_in.names if classes == len(built_in.names) else numbered_names(classes)
        make_dataset(folder / name, photos, images, names, boxes)
        if names != built_in.names:
            graph = yolov3_mobile(classes)
            save_model(Model(graph, seeded_weights(graph), names, Size(384, 384)), folder / f"{name}.safetensors")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
