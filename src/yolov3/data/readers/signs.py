"""What a file is, going by its suffix and its first lines."""

import re
from contextlib import suppress
from pathlib import Path

from yolov3.data.readers.tables import find_header
from yolov3.media.images import SUFFIXES

START_BYTES = 1 << 16
INDEX_SUFFIXES = (".yaml", ".yml", ".data")
TEXT_SUFFIXES = (".xml", ".json", ".txt", ".csv", *INDEX_SUFFIXES)

END_OF_PATH = re.compile(rf"(?i)({'|'.join(map(re.escape, sorted(SUFFIXES)))})(?=\s+[-\d]|\"?$)")
LINE_WITH_BOXES = re.compile(END_OF_PATH.pattern + r"\s+[-\d.]+(,\s*[-\d.]+){4}")
NUMBER = r"-?[\d.]+(e[-+]?\d+)?"
SPLIT_ENTRY = r"""(?im)(^|[{,])[ \t]*["']?(train(ing)?|val(id\w*)?|test(ing)?)["']?[ \t]*[:=]\s*"""

OPEN_IMAGES_COLUMNS = {
    "image": ("imageid",),
    "class": ("labelname",),
    **{corner: (corner,) for corner in ("xmin", "ymin", "xmax", "ymax")},
}
TENSORFLOW_COLUMNS = {
    "image": ("filename", "imagename", "imagepath", "image", "file", "filepath", "path", "imageid"),
    "class": ("classname", "labelname", "categoryname", "class", "label", "labels", "category", "name"),
    "xmin": ("xmin", "x1"),
    "ymin": ("ymin", "y1"),
    "xmax": ("xmax", "x2"),
    "ymax": ("ymax", "y2"),
}

# The first pattern that matches counts. Those whose names start with a capital are known, but cannot be read.
SIGNS = {
    ".xml": {
        "voc": r"(?i)<annotation[\s>/]",
        "cvat": r"\A(?=[\s\S]*?<annotations[\s>])[\s\S]*?<(version|meta|image|track)[\s>]",
        "Unknown XML": r"(?i)<(annotations|bndbox|xmin|box|object)[\s>]",
    },
    ".json": {
        "labelme": r'"shapes"\s*:',
        "label-studio": r'"(rectangle|polygon|ellipse)labels"\s*:'
        r'|\A(?=[\s\S]*?"data"\s*:\s*\{)(?=[\s\S]*?"(result|drafts|total_annotations)"\s*:)'
        r'(?=[\s\S]*?"(annotations|completions|predictions)"\s*:\s*\[)'
        r'|\A\s*\[[\s\S]*?"(original_width|annotation_id)"\s*:',
        "createml": r'\A\s*\[(?=[\s\S]*?"image(filename)?"\s*:\s*")'
        r'(?=[\s\S]*?("coordinates"\s*:\s*\{|"annotations?"\s*:\s*\[\s*\]))',
        "VIA JSON": r'"shape_attributes"\s*:',
        "Supervisely JSON": r'"classTitle"\s*:',
        "Datumaro JSON": r'"label_id"\s*:',
        "coco": r'\A(?!\s*\[)(?=[\s\S]*?"(images|annotations)"\s*:\s*\[)'
        r'(?=[\s\S]*?"(file_name|image_id|categories|coco_url)"\s*:)',
        "Unknown JSON": r'(?i)\A(?![\s\S]*?"(score|confidence)":)[\s\S]*?"(bbox|box2d|bndbox|xmin|bounding_?box)":',
    },
    ".txt": {
        "VisDrone": r"\A\s*(-?\d+,){7}\d+,?[ \t\r]*(\n|\Z)",
        "MOT": rf"\A\s*\d+,-?\d+(,{NUMBER}){{7,8}}[ \t\r]*(\n|\Z)",
        "kitti": rf"(?i)\A\s*[a-z][^\s:]*( [a-z]\S*){{0,5}}([ \t]+{NUMBER}){{14}}",
        "DOTA": rf"(?m)^({NUMBER} +){{8}}[A-Za-z]",
        "yolo": r"(?m)^[ \t]*\d+(\.0*)?(e\+00)?([ \t,;]+[-+.\deE]+){3}|\A\S+( 0?\.\d+){4}",
    },
    ".csv": {
        "CSV without a column for each of filename, class, xmin, ymin, xmax and ymax": (
            r"(?i)\A(.*(x_?min|bbox)|(?!.*(score|confidence)).*\bx1\b)"
        )
    },
    **{
        suffix: {"index": SPLIT_ENTRY + r"(?!\s|true\b|false\b|0?\.\d|\w+:\s)|^\w+: *\S+\.txt\s*$"}
        for suffix in INDEX_SUFFIXES
    },
}


def kind_of(path: Path) -> str | None:
    """A layout that can be read, in lower case; the name of one that cannot; or None."""
    suffix = path.suffix.lower()
    text = start_of(path) if suffix in SIGNS else ""
    if suffix == ".txt" and _is_list(text):
        return "list"
    if suffix == ".csv" and (layout := _table_layout(text.split("\n"))):
        return layout
    kind = next((kind for kind, pattern in SIGNS.get(suffix, {}).items() if re.search(pattern, text)), None)
    if suffix == ".json" and not kind and len(text) > START_BYTES // 4:  # its images may come after what was read
        return "coco" if re.match(r'\s*\{[\s\S]*?"(categories|licenses)"\s*:\s*\[', text) else None
    return kind


def is_readable(kind: str) -> bool:
    return kind.islower()


def start_of(path: Path) -> str:
    """Enough of a file to recognise it by, even in an encoding that its reader will then refuse by name."""
    with suppress(OSError), path.open("rb") as file:
        return (
            file.read(START_BYTES).decode("ascii", "ignore").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")
        )
    return ""


def _table_layout(lines: list[str]) -> str | None:
    """A table with scores holds a detector's results. In one with x3, the first two corners are only an edge."""
    if header := find_header(lines, OPEN_IMAGES_COLUMNS):
        return None if "score" in header.titles else "open-images"
    header = find_header(lines, TENSORFLOW_COLUMNS)
    return "tensorflow-csv" if header and {"score", "confidence", "conf", "x3"}.isdisjoint(header.titles) else None


def _is_list(text: str) -> bool:
    lines = (line.strip() for line in text.split("\n"))
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return END_OF_PATH.search(first) is not None
