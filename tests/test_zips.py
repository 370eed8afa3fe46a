"""A dataset opens from its zip, and nothing in it can write elsewhere."""

import os
import shutil
import stat
import zipfile

import pytest
from label_files import BOX, XML, build, contents
from support import ROOT, save, square_dataset, squares

from yolov3 import Yolov3Error, load_model, open_dataset, train
from yolov3.data import archives
from yolov3.data.class_folders import open_class_folders
from yolov3.training.callbacks import Callback


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "cache_folder", lambda: tmp_path / "cache")  # and not the kernels too
    return tmp_path / "cache/unzipped"


def zipped(path, files, compression=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def png(tmp_path):
    return save(squares(), tmp_path / "plain/x.png").read_bytes()


@pytest.mark.parametrize("top", [".", "d"])
def test_a_zip_gives_what_its_folder_does(tmp_path, top):
    folder = square_dataset(tmp_path / "d", 2)
    path = shutil.make_archive(tmp_path / "export", "zip", folder if top == "." else tmp_path, top)
    for source in (path, f"{path}/{top}/data.yaml"):
        assert contents(open_dataset(source)) == contents(open_dataset(folder))


def test_it_is_unpacked_once_and_again_when_either_side_changes(tmp_path, png):
    files = {"/": "", "猫\\a.png": png, "猫\\a.xml": XML, "__MACOSX/._a.xml": "\0"}
    path = zipped(tmp_path / "d.zip", files)
    [image] = [sample.image for sample in open_dataset(path).samples()]
    inode = image.stat().st_ino
    assert open_dataset(path).split("all")[0].image.stat().st_ino == inode
    image.unlink()
    assert contents(open_dataset(path)) == {"a": [("dog", BOX)]}
    zipped(path, files | {"猫\\a.xml": XML.replace("dog", "cat")})
    os.utime(image.parents[2], (0, 0))
    assert open_dataset(path).names == ("cat",)
    assert not image.exists()  # it had not been opened for years


def test_labels_alone_find_the_images_beside_the_zip_and_never_another_zips(tmp_path, png):
    open_dataset(zipped(tmp_path / "other.zip", {"a.png": png, "a.xml": XML}))
    labels = zipped(tmp_path / "w/x/y/z/labels.zip", {"a.xml": XML})
    [problem] = open_dataset(labels).problems
    assert (problem.file, "was not found" in problem.message) == (labels / "a.xml", True)
    build(labels.parent, {"images/a.png": None})
    assert open_dataset(labels).split("all")[0].image == labels.parent / "images/a.png"


@pytest.mark.parametrize("name", ["../x.txt", "a/../../x.txt", "..\\x.txt", "C:x.txt", "a/.. /x.txt", "{}/x.txt"])
def test_a_path_that_leaves_the_folder_is_refused(tmp_path, png, name):
    path = zipped(tmp_path / "d.zip", {"a.png": png, "a.xml": XML, name.format(tmp_path): "x"})
    with pytest.raises(Yolov3Error, match="outside its folder"):
        open_dataset(path)
    assert not list(tmp_path.rglob("x.txt"))


def test_a_link_is_not_made(tmp_path, png, store):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    files = {link: str(tmp_path / "plain"), "link/a.png": png, "link/a.xml": XML}
    assert contents(open_dataset(zipped(tmp_path / "d.zip", files))) == {"a": [("dog", BOX)]}
    assert not any(path.is_symlink() for path in store.rglob("*"))
    assert not (tmp_path / "plain/a.xml").exists()


def test_what_cannot_be_unpacked_leaves_nothing(tmp_path, png, store, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    whole = zipped(tmp_path / "whole.zip", {"a.png": png, "a.xml": XML}, zipfile.ZIP_STORED).read_bytes()
    build(tmp_path, {"cut.zip": whole[:-30], "changed.zip": whole.replace(b"dog", b"cat")})
    faults = {
        tmp_path / "cut.zip": "not a whole zip",
        tmp_path / "changed.zip": "not a whole zip",
        zipped(tmp_path / "zeros.zip", {"a.txt": bytes(2 << 20)}): "100 times its size",
        zipped(tmp_path / "deep.zip", {"a/" * 40 + "a.xml": XML}): "folders deep",
        zipped(tmp_path / "bzip.zip", {"a.xml": XML}, zipfile.ZIP_BZIP2): "unusual compression",
        zipped(tmp_path / "twice.zip", {"a.xml": XML, "./a.xml": ""}): "two different files",
        zipped(tmp_path / "clash.zip", {"a": "", "a/b.xml": XML}): "cannot be unpacked",
    }
    for path, message in faults.items():
        with pytest.raises(Yolov3Error, match=message):
            open_dataset(path)
    assert not list(store.iterdir())


def test_names_that_are_not_utf8_still_pair_up_and_are_explained(tmp_path, png, caplog):
    path = zipped(tmp_path / "d.zip", {"NAME.png": png, "NAME.xml": XML})
    path.write_bytes(path.read_bytes().replace(b"NAME", "安全".encode("gbk")))
    assert list(contents(open_dataset(path)).values()) == [[("dog", BOX)]]
    assert "are not UTF-8" in caplog.text


def test_a_zip_of_zips_says_so(tmp_path, png):
    inner = zipped(tmp_path / "inner.zip", {"a.png": png, "a.xml": XML})
    with pytest.raises(Yolov3Error, match=r"outer\.zip.train\.zip"):
        open_dataset(zipped(tmp_path / "outer.zip", {"train.zip": inner.read_bytes()}))


def test_class_folders_open_from_a_zip(tmp_path, png):
    files = {f"pets/{split}/{name}/a.png": png for split in ("train", "val") for name in ("cat", "dog")}
    assert open_class_folders(zipped(tmp_path / "pets.zip", files)).names == ("cat", "dog")


@pytest.mark.sweep
def test_a_run_on_two_zips_resumes_after_the_cache_is_emptied(tmp_path, store):
    class PowerCut(Callback):
        def on_step(self, trainer, *_):
            if (tmp_path / "run/last.safetensors").exists():
                raise SystemError

    folders = [square_dataset(tmp_path / name, 3, names=("red", name)) for name in ("blue", "green")]
    zips = [shutil.make_archive(folder, "zip", folder) for folder in folders]
    options = {"epochs": 20, "batch": 3, "threads": 1, "rename": "red=rose"}
    with pytest.raises(SystemError):
        train(zips, ROOT / "tests/stored/small.cfg", out=tmp_path / "run", callbacks=[PowerCut()], **options)
    shutil.rmtree(store)
    train(resume=tmp_path / "run")
    assert load_model(tmp_path / "run/last.safetensors").names == ("rose", "blue", "green")
