"""Video is written with whichever encoder this build of FFmpeg has."""

from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from videos import make_video, moving_square, read_video

from yolov3 import Yolov3Error
from yolov3.media.video import codecs
from yolov3.media.video.reading import Video
from yolov3.media.video.writing import VideoWriter
from yolov3.ops.size import Size

TIMES = [0, 3003, 9009, 12012, 21021, 24024]


@pytest.mark.parametrize("width", [128, 127])
@pytest.mark.parametrize("encoder", ["libx264", "libopenh264", "h264_videotoolbox", "mpeg4"])
def test_each_encoder_keeps_the_frames_and_their_times(tmp_path, monkeypatch, encoder, width):
    if encoder not in av.codecs_available:
        pytest.skip(f"this build of FFmpeg has no {encoder}")
    frames = [moving_square(number) for number in range(len(TIMES))]
    source = list(Video(make_video(tmp_path / "in.mp4", frames, TIMES, codec="libvpx-vp9")))
    monkeypatch.setattr(av, "codecs_available", {encoder, "mpeg4"})
    writer = VideoWriter(replace(source[0].clip, size=Size(width, 64), time_base=Fraction(1, 90000)))
    with writer.writing(tmp_path / "out.mp4"):
        for frame, pixels in zip(source, frames):
            writer.add(np.ascontiguousarray(pixels[:, :width]), frame.seconds)
    times, written = read_video(tmp_path / "out.mp4")
    np.testing.assert_allclose(times, np.divide(TIMES, 90000), atol=1e-3)
    assert np.abs(np.array(written, int) - np.array(frames)[:, :, :width]).mean() < 3


def test_an_encoder_that_is_listed_but_cannot_start_is_passed_over(monkeypatch):
    monkeypatch.setattr(av, "codecs_available", {"mjpeg", "mpeg4"})
    monkeypatch.setattr(codecs, "OTHERS", (codecs.Codec("mjpeg"), codecs.Codec("mpeg4")))  # it refuses video's range
    assert codecs.choose_codec(Size(127, 64), Fraction(25)).name == "mpeg4"
    monkeypatch.setattr(av, "codecs_available", set())
    with pytest.raises(Yolov3Error, match="no encoder"):
        codecs.choose_codec(Size(127, 64), Fraction(25))
