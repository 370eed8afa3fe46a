"""Video files, cameras and streams. These types cost nothing to import; reading and writing load FFmpeg."""

import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from yolov3.ops.size import Size

SUFFIXES = frozenset(
    ".mp4 .m4v .mov .3gp .mkv .webm .avi .wmv .asf .flv .mpg .mpeg .vob .ts .mts .m2ts .ogv .mxf .y4m "
    ".h264 .264 .h265 .265 .hevc .mjpeg .mjpg .dav".split()
)
SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "udp", "tcp")
SLOWEST_RATE = Fraction(1, 3600)
MAX_DENOMINATOR = 10**6  # FFmpeg keeps a rate as two 32-bit numbers


@dataclass(frozen=True, repr=False)
class Address:
    """A stream's URL, or a camera's number or device."""

    location: str
    namesake: int = 1  # 2 for the second source of a run that is shown by the same name, and so on

    @property
    def is_camera(self) -> bool:
        return "://" not in self.location

    @property
    def names_a_file(self) -> bool:
        """Whether it is a web address that ends as a video file does. A few of those are live all the same."""
        is_web = self.location.lower().startswith("http")
        return is_web and PurePosixPath(self.public).suffix.lower() in SUFFIXES - {".mjpeg", ".mjpg"}

    def __repr__(self) -> str:
        return self.public if self.namesake == 1 else f"{self.public}#{self.namesake}"

    @property
    def public(self) -> str:
        """Without the login, the query and an RTMP key, where sources take their passwords."""
        scheme, separator, rest = self.location.partition("://")
        before_secrets = re.split(r"\?|(?<=[/&_;])(?i:password|passwd|pwd)=", rest)[0]
        rest = before_secrets.rpartition("@")[2]
        if not re.match(r"(\[.*]|[^/:]*)(:\d+)?(/|$)", rest):  # the cut fell inside a login
            rest = ""
        if scheme.startswith("rtmp"):  # the key follows the host and the application
            rest = "/".join(rest.split("/")[:2])
        return scheme + separator + rest


@dataclass(eq=False)
class Clip:
    """What holds for all the frames of a video."""

    source: Path | Address
    size: Size  # upright
    rate: Fraction  # frames a second, as it declares
    time_base: Fraction  # its times are multiples of this
    start: float  # what its own clock says when it begins
    frames: int  # 0 if it does not say
    end: float  # when its last frame ends; 0 if it does not say
    is_live: bool
    pixel_aspect: Fraction
    colours: tuple[int, int, int]  # FFmpeg's numbers for the matrix, the primaries and the transfer curve
    has_ended: bool = False  # its last result has been given out

    def thinned(self, every: int) -> "Clip":
        """The clip of every so many of its frames."""
        rate = max(self.rate / every, SLOWEST_RATE).limit_denominator(MAX_DENOMINATOR)
        return self if every == 1 else replace(self, rate=rate, frames=math.ceil(self.frames / every))


class Frame(NamedTuple):
    pixels: np.ndarray  # upright uint8 RGB
    clip: Clip
    number: int
    seconds: float  # since the video began
