"""The formats that `data convert` and `label` write. Boxes are on the upright image, as each tool shows it."""

from yolov3.data.writers import coco, cvat, label_studio, labelme, voc, yolo
from yolov3.data.writers.base import Writer

WRITERS: dict[str, Writer] = {
    "yolo": yolo.WRITER,
    "voc": voc.WRITER,
    "coco": coco.WRITER,
    "labelme": labelme.WRITER,
    "cvat": cvat.WRITER,
    "label-studio": label_studio.WRITER,
}
