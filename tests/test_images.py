"""The same image gives the same boxes, however it is stored and however it is passed."""

import io
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
from PIL import Image, ImageOps
from support import BLUE, RED, ROOT, WHITE, box_of, save, squares, write

from yolov3 import Yolov3Error
from yolov3.media.images import read_header, read_image

SCENE = squares((5, 1, WHITE))
EXPECTED = [box_of(5, 1)] * 2
PHOTO = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


def deepened(pixels, white):
    return (pixels * (white / 255)).round().astype(np.uint16)


def encoded_16_bit(samples, codec, **options):
    """By FFmpeg, since Pillow writes no 16-bit colour."""
    height, width, channels = samples.shape
    layout = {1: "gray16", 2: "ya16", 3: "rgb48", 4: "rgba64"}[channels] + ("be" if codec == "png" else "le")
    frame = av.VideoFrame(width, height, layout)
    frame.planes[0].update(samples.astype(">u2" if codec == "png" else "<u2").tobytes())
    encoder = av.CodecContext.create(codec, "w")
    encoder.width = width
    encoder.height = height
    encoder.pix_fmt = layout
    encoder.options = options
    return b"".join(map(bytes, encoder.encode(frame) + encoder.encode()))


def planar_tiff(samples, order, compress=False):
    height, width, _ = samples.shape
    planes = [samples[..., channel].astype(f"{order}u2").tobytes() for channel in range(3)]
    planes = [zlib.compress(plane) if compress else plane for plane in planes]
    sizes = [len(plane) for plane in planes]
    lists = struct.pack(f"{order}9I", 16, 16, 16, *np.cumsum([44, *sizes[:2]]), *sizes)
    tags = [(256, 1, width), (257, 1, height), (258, 3, 8), (259, 1, 8 if compress else 1), (262, 1, 2)]
    tags += [(273, 3, 20), (277, 1, 3), (279, 3, 32), (284, 1, 2)]
    directory = b"".join(struct.pack(f"{order}HHII", tag, 4, count, value) for tag, count, value in tags)
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 44 + sum(sizes))
    return header + lists + b"".join(planes) + struct.pack(f"{order}H", len(tags)) + directory + bytes(4)


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def with_chunk(png, kind, content):
    return png[:33] + png_chunk(kind, content) + png[33:]


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *(("RGB", f"a.{suffix}") for suffix in ("webp", "tiff", "bmp", "gif", "ppm", "JPG", "avif")),
        *((mode, "a.png") for mode in ("1", "L", "LA", "P", "RGBA")),
        *(("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("L", "a.jpg"), ("F", "a.tif"), ("I", "a.tif")),
    ],
)
def test_formats_and_modes(detector, tmp_path, mode, name):
    image = Image.fromarray(SCENE).convert(mode)
    image.save(tmp_path / name)
    assert detector(tmp_path / name).xyxy.tolist() == detector(image).xyxy.tolist() == EXPECTED


def test_heic(detector):
    found = detector(ROOT / "tests/stored/turned.heic")
    assert (found.size, found.xyxy.tolist()) == ((128, 64), EXPECTED)


@pytest.mark.parametrize("white", [65535, 4095])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_deep_images(tmp_path, name, white):
    levels = np.arange(256).reshape(16, 16)
    path = save((levels * white / 255).round().astype(np.uint16), tmp_path / name)
    assert (read_image(path).pixels == levels[..., None]).all()


@pytest.mark.parametrize("white", [1023, 4095, 16383, 65535])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("codec", "options"),
    [("png", {"pred": "paeth"}), ("tiff", {"compression_algo": "raw"}), ("tiff", {"compression_algo": "lzw"})],
)
def test_deep_files_with_hot_pixels(codec, options, channels, white):
    expected = PHOTO[..., :channels].copy()
    samples = deepened(expected, white)
    for hot in (np.s_[3, 5], np.s_[20:22, 30:32], np.s_[47, 63]):
        samples[hot] = 65535
        expected[hot] = 255
    content = encoded_16_bit(samples, codec, **options)
    image = Image.open(io.BytesIO(content))
    for source in (content, samples, image, image):
        assert (read_image(source).pixels == expected).all()


@pytest.mark.parametrize("order", "<>")
def test_planar_tiff(order):
    assert (read_image(planar_tiff(deepened(PHOTO, 4095), order)).pixels == PHOTO).all()
    assert (read_image(planar_tiff(deepened(PHOTO, 65535), order, compress=True)).pixels == PHOTO).all()
    with pytest.raises(Yolov3Error, match="compressed planes"):
        read_image(planar_tiff(deepened(PHOTO, 4095), order, compress=True))


def test_a_deep_png_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    content = with_chunk(encoded_16_bit(deepened(PHOTO, 4095), "png"), b"eXIf", exif.tobytes()[6:])
    pixels, size = read_image(content)
    assert size == (48, 64) and (pixels == np.rot90(PHOTO, -1)).all()


def test_a_dark_photo_stays_dark_if_anything_shows_that_it_has_16_bits():
    night = np.tile(deepened(PHOTO, 3000), (4, 4, 1))
    with_lamp = night.copy()
    with_lamp[10:15, 10:15] = 60000
    with_profile = with_chunk(encoded_16_bit(night, "png"), b"sRGB", b"\0")
    widened = deepened(PHOTO // 22, 65535)
    for source in (with_lamp, with_profile, widened):
        assert np.median(read_image(source).pixels) == pytest.approx(6, abs=1)


@pytest.mark.parametrize("white", [1, 255])
def test_floats_that_overshoot(tmp_path, white):
    values = (PHOTO[..., 0] / 255 * 1.16 - 0.06).astype(np.float32)
    values[0, :2] = 5000, np.nan
    expected = np.nan_to_num(values).clip(0, 1) * 255
    for source in (values * white, save(values * white, tmp_path / "a.tif")):
        assert abs(read_image(source).pixels[..., 0] - expected).max() < 0.51


def test_alpha_is_composited_on_white(tmp_path):
    rgba = np.dstack([PHOTO, PHOTO[::-1, :, 0]])
    image = Image.fromarray(rgba)
    expected = np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]
    sources = [rgba, rgba / 255, image, image.convert("RGBa")]
    sources += [save(rgba, tmp_path / f"a.{suffix}", lossless=True) for suffix in ("png", "tif", "webp")]
    sources += [encoded_16_bit(deepened(rgba, 65535), "png"), encoded_16_bit(deepened(rgba, 4095), "tiff")]
    sources += [np.dstack([deepened(PHOTO, 1023), deepened(rgba[..., 3], 65535)])]
    for source in sources:
        assert abs(read_image(source).pixels.astype(int) - expected).max() <= 1
    grey = rgba[..., 2:]
    for source in (
        grey,
        Image.fromarray(grey),
        Image.fromarray(grey).convert("La"),
        encoded_16_bit(deepened(grey, 65535), "png"),
    ):
        assert abs(read_image(source).pixels.astype(int) - expected[..., 2:]).max() <= 1


def test_a_transparent_colour_is_white(tmp_path):
    ink = np.full((8, 8), 7, np.uint8)
    ink[2:4, 3:6] = 0
    sources = []
    for name, mode, key in [("p.png", "P", 7), ("p.gif", "P", 7), ("l.png", "L", 7), ("rgb.png", "RGB", (7, 7, 7))]:
        Image.fromarray(ink).convert(mode).save(tmp_path / name, transparency=key)
        sources.append(tmp_path / name)
    for channels in (1, 3):
        deep = encoded_16_bit(np.tile(ink[..., None], (1, 2, channels)), "png")
        sources.append(with_chunk(deep, b"tRNS", b"\0\7" * channels))
    for source in sources:
        assert (read_image(source).pixels[:, :8] == np.where(ink, 255, 0)[..., None]).all()


def test_a_png_named_jpg(detector, tmp_path):
    assert detector(save(SCENE, tmp_path / "照片 [1].jpg", format="PNG")).xyxy.tolist() == EXPECTED


@pytest.mark.parametrize(
    "array", [SCENE[..., 0], SCENE / 255, SCENE.astype(int), np.dstack([SCENE, 0 * SCENE[..., 0]]), SCENE[..., ::-1]]
)
def test_arrays(detector, array):
    assert detector(array).xyxy.tolist() == EXPECTED


@pytest.mark.parametrize(
    "thing", [SCENE.transpose(2, 0, 1), SCENE[:0], SCENE * np.nan, SCENE - 128.0, SCENE / 54 - 2.1, None, 7, b"junk"]
)
def test_what_is_not_an_image(detector, thing):
    with pytest.raises(Yolov3Error):
        detector(thing)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_orientation_by_every_entry_point(detector, tmp_path, orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = squares((1, 3, RED), (0, 0, BLUE), size=(128, 64), scale=8)
    path = save(stored, tmp_path / name, exif=exif, quality=95)
    upright = Image.fromarray(stored)
    upright.info["exif"] = exif.tobytes()
    expected = detector(np.asarray(ImageOps.exif_transpose(upright)))
    assert len(expected) == 2
    for found in [detector(path), detector(Image.open(path)), detector(path.read_bytes()), *detector(tmp_path)]:
        assert sorted(found.xyxy.tolist()) == sorted(expected.xyxy.tolist())
        assert found.size == expected.size == found.draw().size
    size, turn = read_header(path)
    assert (size[::-1] if turn > 4 else size) == expected.size


@pytest.mark.parametrize("size", [(1, 1), (5000, 20), (3, 4000)])
def test_extreme_shapes(detector, size):
    found = detector(Image.new("RGB", size, "white"), conf=0.0)
    assert len(found) and found.size == found.draw().size == size
    assert (found.xyxy >= 0).all() and (found.xyxy <= size * 2).all()


def test_a_large_jpeg_is_decoded_small_with_the_same_boxes(detector, tmp_path):
    pixels = squares((5, 1, WHITE), scale=32)
    path = save(pixels, tmp_path / "large.jpg")
    assert read_image(path, detector.model.resizer.reduction).pixels.shape == (256, 512, 3)
    assert detector(path).xyxy.tolist() == detector(pixels).xyxy.tolist() == (np.array(EXPECTED) * 32).tolist()


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_an_image_over_the_limit_is_refused_from_its_header(detector, tmp_path, side):
    content = save(SCENE, tmp_path / "a.png").read_bytes()
    bomb = content[:8] + png_chunk(b"IHDR", struct.pack(">II", side, side) + content[24:29]) + content[33:]
    with pytest.raises(Yolov3Error, match="250 megapixels"):
        detector(write(tmp_path / "bomb.png", bomb))
    with ThreadPoolExecutor() as pool, pytest.raises(Yolov3Error, match="250 megapixels"):
        pool.submit(read_header, bomb).result()


@pytest.mark.parametrize(
    ("name", "options"), [("a.jpg", {}), ("a.png", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"})]
)
@pytest.mark.filterwarnings("error")
def test_the_limit_is_ours_and_not_pillows(tmp_path, monkeypatch, name, options):
    path = save(SCENE, tmp_path / name, **options)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(path).size == read_header(path.read_bytes())[0] == (128, 64)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_pillow_is_left_as_it_was_found():
    code = """if True:
        import sys
        from PIL import Image
        Image.init()
        before = Image.MAX_IMAGE_PIXELS, set(Image.OPEN), set(Image.EXTENSION)
        from yolov3.media.images import read_image
        read_image(sys.argv[1])
        assert "pillow_heif" not in sys.modules
        read_image(sys.argv[2])
        assert before == (Image.MAX_IMAGE_PIXELS, set(Image.OPEN), set(Image.EXTENSION))
    """
    subprocess.run(
        [sys.executable, "-c", code, ROOT / "docs/images/speed.png", ROOT / "tests/stored/turned.heic"], check=True
    )
