"""The quick JPEG decoder, against Pillow."""

import io
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import ROOT, noise

from yolov3 import bundled
from yolov3.errors import ImageError
from yolov3.media.images import read_header, read_image
from yolov3.media.jpeg import open_plain_jpeg


def encoded(mode="RGB", size=(40, 24), **options):
    Image.fromarray(noise(*size)[0]).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def exif(orientation):
    (tags := Image.Exif())[0x112] = orientation
    return tags


@given(
    st.sampled_from(["RGB", "L"]),
    st.tuples(st.integers(64, 150), st.integers(64, 150)),
    st.sampled_from([0, 1, 2]),
    st.booleans(),
    st.sampled_from([1, 2, 3, 4, 8]),
)
def test_the_pixels_are_pillows(mode, size, subsampling, progressive, factor):
    data = encoded(mode, size, subsampling=subsampling, progressive=progressive, exif=exif(1))
    jpeg = open_plain_jpeg(data)
    image = Image.open(io.BytesIO(data))
    image.draft(None, (size[0] // factor, size[1] // factor))
    assert jpeg.size == size and np.array_equal(jpeg.decode(factor), image.convert("RGB"))


@pytest.mark.parametrize(
    "data",
    [
        encoded(exif=exif(6)),
        encoded(xmp=b'<x tiff:Orientation="3"/>'),
        encoded("CMYK"),
        encoded()[:-200],
        encoded()[:30],
        encoded().replace(bytes([0, 24, 0, 40]), bytes([200, 0, 200, 0]), 1),
        b"",
    ],
    ids=["turned", "turned by XMP", "CMYK", "cut short", "cut in its header", "too large", "empty"],
)
def test_anything_else_is_left_to_pillow(data):
    jpeg = open_plain_jpeg(data)
    assert jpeg is None or (jpeg.size == (40, 24) and jpeg.decode(1) is None)


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("profile", [b"", bytes(100_000)], ids=["short header", "long header"])
def test_a_files_header_reads_as_pillow_reads_it(tmp_path, orientation, profile):
    data = encoded(size=(400, 300), quality=100, exif=exif(orientation), icc_profile=profile)
    (tmp_path / "a.jpg").write_bytes(data)
    assert read_header(tmp_path / "a.jpg") == read_header(data) == ((400, 300), orientation)


def test_without_simplejpeg_pillow_gives_the_same_pixels(monkeypatch):
    expected = read_image(bundled.SAMPLE_PHOTO).pixels
    monkeypatch.setattr("yolov3.media.jpeg.simplejpeg", None)
    assert open_plain_jpeg(bundled.SAMPLE_PHOTO) is None
    np.testing.assert_array_equal(read_image(bundled.SAMPLE_PHOTO).pixels, expected)


def test_without_pillow_heif_a_heic_file_gets_a_message(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match="pip install pillow-heif"):
        read_image(ROOT / "tests/stored/turned.heic")
