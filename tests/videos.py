"""Small videos, and a stream of them on this machine."""

import io
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from support import RED, squares


def moving_square(number):
    return squares((number % 8, 1, RED))


FRAMES = [moving_square(number) for number in range(30)]
UNEVEN = np.cumsum([0, *np.random.default_rng(0).integers(900, 20000, 29)]).tolist()


def make_video(
    path, frames, times=None, rate=25, sound=None, turn=None, codec="h264", aspect=None, options=None, hertz=48000
):
    """`times` are in 1/90000 s. `turn` is degrees anticlockwise, and whether to mirror."""
    with av.open(path, "w", options=options) as file:
        stream = file.add_stream(
            codec, rate, {"crf": "10", "g": "10"} if codec == "h264" else {"b": "2000000", "g": "12"}
        )
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = "yuv444p" if context.width % 2 else "yuv420p"
        context.time_base = Fraction(1, 90000) if times else 1 / Fraction(rate)
        if turn:
            stream.set_display_rotation(*turn)
        if aspect:
            context.sample_aspect_ratio = aspect
        if sound:
            audio = file.add_stream(sound, hertz, layout="mono")
            audio.metadata["title"] = "TITLE"
            samples = int(48000 * len(frames) / rate)
            tone = (9000 * np.sin(np.arange(samples) * 0.05)).astype(np.int16)
            for start in range(0, samples, 960):
                chunk = av.AudioFrame.from_ndarray(tone[None, start : start + 960], "s16", "mono")
                chunk.sample_rate = 48000
                chunk.pts = start
                file.mux(audio.encode(chunk))
            file.mux(audio.encode())
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = times[number] if times else number
            frame.time_base = context.time_base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def read_video(path):
    """Each frame's time from the file's start, and its pixels."""
    with av.open(path) as file:
        start = (file.start_time or 0) / 1e6
        frames = [(frame.time - start, frame.to_ndarray(format="rgb24")) for frame in file.decode(video=0)]
    return [seconds for seconds, _ in frames], [pixels for _, pixels in frames]


def shown_frame(path):
    """The first, turned as a player turns it."""
    with av.open(path) as file:
        frame = next(file.decode(video=0))
        return np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90)


def read_sound(path):
    """When it starts, after the first frame, and its samples."""
    with av.open(path) as file:
        first = next(file.decode(video=0)).time
    with av.open(path) as file:
        chunks = list(file.decode(audio=0))
    return chunks[0].time - first, np.hstack([chunk.to_ndarray() for chunk in chunks])


def zeroed(content, start, end):
    """With zeros from one share of its length to another."""
    first, last = (int(share * len(content)) for share in (start, end))
    return content[:first] + bytes(last - first) + content[last:]


def top_level_boxes(mp4):
    kinds = []
    while mp4:
        kinds.append(mp4[4:8])
        mp4 = mp4[int.from_bytes(mp4[:4]) :]
    return kinds


def make_certificate(path):
    """A self-signed one for this machine, with its key."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes".split()
    command += ["-subj", f"/CN={path.stem}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", path.with_suffix(".key"), "-out", path], check=True, capture_output=True)
    return path


class Site(SimpleHTTPRequestHandler):
    def do_GET(self):
        if not self.path.startswith("/redirect?"):
            return super().do_GET()
        self.send_response(302)
        self.send_header("Location", self.path.partition("?")[2])
        return self.end_headers()

    def guess_type(self, path):
        return "application/vnd.apple.mpegurl" if path.endswith("list") else super().guess_type(path)

    def log_message(self, *_):
        pass


@contextmanager
def web_server(folder, certificate=None):
    """Serves `folder`, and sends /redirect?URL on to that URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, directory=folder)) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def camera(connections, rate=100):
    """An IP camera's MJPEG over HTTP. It sends so many frames on each connection, and then goes away."""
    from PIL import Image

    def run():
        with listener, suppress(OSError):
            for count in connections:
                with listener.accept()[0] as client:
                    client.recv(4096)
                    client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=f\r\n\r\n")
                    for _ in range(count):
                        Image.fromarray(moving_square(len(sent))).save(jpeg := io.BytesIO(), "jpeg", quality=95)
                        head = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
                        client.sendall(head + jpeg.getvalue() + b"\r\n")
                        sent.append(time.monotonic())
                        time.sleep(1 / rate)

    sent = []
    listener = socket.create_server(("127.0.0.1", 0))
    listener.settimeout(30)
    url = f"http://admin:secret@127.0.0.1:{listener.getsockname()[1]}/video?key=secret"
    threading.Thread(target=run, daemon=True).start()
    yield url, sent
    listener.close()
