"""A dataset's zip is unpacked once, into the cache, since training reads every image many times.

CACHE/unzipped/.DIGEST/NAME/...     its files; no search for images enters another zip's hidden folder
CACHE/unzipped/.DIGEST/.origin      where the zip was when it was last opened
"""

import hashlib
import logging
import os
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from yolov3.errors import DatasetError, summary
from yolov3.utils.files import cache_folder, replacing

log = logging.getLogger(__name__)

MAX_FILES = 2_000_000
MAX_DEPTH = 32
MAX_RATIO = 100  # photos hardly shrink, and labels to about a tenth
ALWAYS_ALLOWED_BYTES = 256 << 20
BLOCK_BYTES = 4096  # that even an empty file or a folder takes
KEPT_DAYS = 30
ORIGIN = ".origin"
ENCRYPTED = 1  # a bit of an entry's flags
Members = dict[PurePosixPath, ZipInfo]


class Location(NamedTuple):
    """Where a dataset is read from."""

    path: Path
    archive: Path | None = None
    unpacked: Path | None = None  # the folder that stands for `archive`

    def shown(self, text: object) -> str:
        """A path or a message as the user knows it, so that nobody mends the copy in the cache."""
        return str(text).replace(str(self.unpacked), str(self.archive)) if self.archive else str(text)


def locate(path: Path) -> Location:
    """`path` is a folder or a file, a zip, or a place in a zip, such as photos.zip/data.yaml."""
    zips = (place for place in [path, *path.parents] if place.suffix.lower() == ".zip")
    archive = next(filter(os.path.isfile, zips), None)
    if archive is None:
        return Location(path)
    unpacked = _unpacked(archive)
    inner = unpacked / path.relative_to(archive)
    if path == archive and len(entries := list(inner.iterdir())) == 1 and entries[0].is_dir():
        inner = entries[0]  # a zipped folder
    return Location(inner, archive, unpacked)


def folders_around(folder: Path) -> Iterator[Path]:
    """From the nearest. Outside a zip's files come the zip's own folders, since labels are often exported alone."""
    for parent in folder.parents:
        if parent.name.startswith(".") and (parent / ORIGIN).is_file():
            yield from Path(os.fsdecode((parent / ORIGIN).read_bytes())).parents
            return
        yield parent


def _unpacked(path: Path) -> Path:
    try:
        with _opened(path) as archive:
            members = _members(path, archive)
            listing = [path.stem, *((str(name), info.CRC, info.file_size) for name, info in members.items())]
            home = (
                cache_folder().absolute() / "unzipped" / f".{hashlib.sha256(ascii(listing).encode()).hexdigest()[:24]}"
            )
            folder = home / (path.stem.lstrip(".") or "dataset")
            if not _is_whole(folder, members):
                _unpack(path, archive, members, folder)
        with replacing(home / ORIGIN) as draft:
            draft.write_bytes(os.fsencode(path))
    except (BadZipFile, EOFError, NotImplementedError, ValueError, zlib.error) as error:
        raise DatasetError(f"{path} is not a whole zip file ({summary(error)}); download it again") from None
    except OSError as error:
        remedy = "unpack it yourself, or set YOLOV3_CACHE to another folder"
        raise DatasetError(f"{path} cannot be unpacked ({summary(error)}); {remedy}") from None
    return folder


def _opened(path: Path) -> ZipFile:
    try:
        return ZipFile(path, metadata_encoding="utf-8")  # macOS does not mark its names as UTF-8
    except UnicodeDecodeError:
        log.warning(
            "Some file names in %s are not UTF-8, so they are garbled. If labels then miss their images, or classes "
            "are named after folders, unpack it yourself and give the folder.",
            path,
        )
        return ZipFile(path)


def _members(path: Path, archive: ZipFile) -> Members:
    """The files to unpack, by their paths. Links are left out, so nothing can be written through one."""
    if len(archive.infolist()) > MAX_FILES:
        raise DatasetError(f"{path} has over {MAX_FILES:,} files, the limit for a zip; unpack it yourself")
    members: Members = {}
    for info in archive.infolist():
        text = info.filename.replace("\\", "/")
        name = PurePosixPath(text)
        if text.endswith("/") or stat.S_ISLNK(info.external_attr >> 16):
            continue
        if fault := _fault(name, info):
            raise DatasetError(f"{path} is not opened, because its file {info.filename[:200]!r} {fault}")
        if any(part.startswith((".", "__MACOSX")) for part in name.parts):
            continue
        if members.setdefault(name, info).CRC != info.CRC:
            raise DatasetError(f"{path} has two different files named {str(name)[:200]!r}; zip its folder again")
    if not members:
        raise DatasetError(f"{path} has no files")
    return members


def _fault(name: PurePosixPath, info: ZipInfo) -> str | None:
    is_climbing = any(not part.strip(". ") for part in name.parts)  # Windows drops the dots and spaces at a name's end
    if name.is_absolute() or is_climbing or not name.parts or any(PureWindowsPath(x).drive for x in name.parts):
        return "would be written outside its folder"
    if len(name.parts) > MAX_DEPTH:
        return f"is over {MAX_DEPTH} folders deep"
    if info.flag_bits & ENCRYPTED:
        return "has a password; unpack it yourself"
    if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # the others cannot be read in bounded memory
        return "has an unusual compression; unpack it yourself"
    return None


def _is_whole(folder: Path, members: Members) -> bool:
    """Something may have cleaned the cache since."""
    try:
        return all((folder / name).stat().st_size == info.file_size for name, info in members.items())
    except OSError:
        return False


def _unpack(path: Path, archive: ZipFile, members: Members, folder: Path) -> None:
    """The files are moved into place once they are whole. Several processes may be doing the same."""
    store = folder.parent.parent
    store.mkdir(parents=True, exist_ok=True)
    _delete_unused(store)
    _check_size(path, members, store)
    log.info("Unpacking %s into %s", path, folder)
    with tempfile.TemporaryDirectory(".part", ".", store) as aside:
        draft = Path(aside, "new")
        for name, info in members.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(info) as packed, (draft / name).open("xb") as file:  # it stops at the declared size
                shutil.copyfileobj(packed, file)
        folder.parent.mkdir(exist_ok=True)
        if folder.exists() and not _is_whole(folder, members):
            folder.rename(Path(aside, "old"))
        try:
            draft.rename(folder)
        except OSError:
            if not _is_whole(folder, members):
                raise


def _check_size(path: Path, members: Members, store: Path) -> None:
    entries = len(members) + len({parent for name in members for parent in name.parents})
    size = sum(info.file_size for info in members.values()) + BLOCK_BYTES * entries
    unpacks_to = f"{path} unpacks to {size >> 20:,} MB"
    if size > max(MAX_RATIO * path.stat().st_size, ALWAYS_ALLOWED_BYTES):
        raise DatasetError(f"{unpacks_to}, over the limit of {MAX_RATIO} times its size; if you trust it, unpack it")
    if size > shutil.disk_usage(store).free:
        raise DatasetError(f"{unpacks_to}, and {store} has no room for that; set YOLOV3_CACHE to another folder")


def _delete_unused(store: Path) -> None:
    """Each opening renews a folder's date, by replacing its origin file."""
    for home in store.glob(".*"):
        with suppress(OSError):
            if time.time() - home.stat().st_mtime > KEPT_DAYS * 24 * 3600:
                shutil.rmtree(home)
