"""The server's page, in Chromium, behind a proxy that serves it under a path and can fail on request."""

import http.client
import io
import json
import shutil
import socket
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import uvicorn
from PIL import Image
from support import BLUE, RED, box_of, square_finder, squares
from videos import make_video

from yolov3 import Detector, bundled
from yolov3.media.colours import class_colour
from yolov3.serving.app import make_app
from yolov3.serving.limits import Limits

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium")
sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

PREFIX = "/tools/yolo"
NAME = "<img src=x onerror=alert(1)>猫"
TWO = squares((1, 1, RED), (5, 2, (0, 0, 200)))
OLD_SAFARI = """
    delete Map.groupBy; delete Object.groupBy; delete Object.hasOwn; delete AbortSignal.timeout; delete AbortSignal.any;
    for (const name of ["toReversed", "toSorted", "at", "findLast"]) delete Array.prototype[name];
    for (const name of ["OffscreenCanvas", "createImageBitmap"]) delete window[name];
    delete HTMLVideoElement.prototype.requestVideoFrameCallback;
    delete CanvasRenderingContext2D.prototype.roundRect;
"""
SPY = """
    window.streams = [];
    const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    navigator.mediaDevices.getUserMedia = async (wish) => streams[streams.push(await getUserMedia(wish)) - 1];
    const fillText = CanvasRenderingContext2D.prototype.fillText;
    CanvasRenderingContext2D.prototype.fillText = function (...values) {
        const zoom = this.getTransform().a * this.canvas.clientWidth / this.canvas.width;
        window.letterSize = parseFloat(this.font.match(/[\\d.]+px/)) * zoom;
        fillText.apply(this, values);
    };
"""


class Forward(BaseHTTPRequestHandler):
    def do_POST(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if proxy.holds(body):
            proxy.released.wait(120)
        with suppress(OSError):  # the page may have dropped the request
            if not self.path.startswith(f"{PREFIX}/"):
                proxy.strays.append(self.path)
                self.send_error(404)
            elif proxy.failure == "502":
                self.send_error(502)
            elif proxy.failure != "reset":
                self.forward(body)

    do_GET = do_POST

    def forward(self, body):
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as connection:
            connection.request(self.command, self.path.removeprefix(PREFIX), body, dict(self.headers))
            answer = connection.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())

    def log_message(self, *_):
        pass


@contextmanager
def proxied(app):
    """Gives the proxy. Its `app` may be replaced, as if the server had been restarted."""

    async def current_app(scope, receive, send):
        await proxy.app(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadingHTTPServer(("127.0.0.1", 0), Forward) as proxy:
        proxy.app = app
        proxy.upstream = listener.getsockname()[1]
        proxy.failure = None
        proxy.strays = []
        proxy.holds = lambda _: False
        proxy.released = threading.Event()
        server = uvicorn.Server(uvicorn.Config(current_app, log_config=None, lifespan="off", ws="none"))
        threads = [threading.Thread(target=server.run, args=[[listener]])]
        threads.append(threading.Thread(target=proxy.serve_forever, args=[0.02]))
        for thread in threads:
            thread.start()
        try:
            yield proxy
        finally:
            proxy.released.set()
            proxy.shutdown()
            server.should_exit = True
            for thread in threads:
                thread.join()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its camera shows the bundled photo."""
    film = tmp_path_factory.mktemp("camera") / "photo.mjpeg"
    Image.open(bundled.SAMPLE_PHOTO).resize((240, 320)).save(film, "jpeg")
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream", "--disable-quic"]
    expect.set_options(timeout=60_000)
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=BROWSER, args=[*flags, f"--use-file-for-fake-video-capture={film}"]
        )


@pytest.fixture(scope="module")
def named_detector():
    return Detector(square_finder(("red", NAME)))


@pytest.fixture
def visit(browser):
    @contextmanager
    def visit(app, **device):
        with proxied(app) as proxy, closing(browser.new_page(**device)) as page:
            problems = []
            origin = f"http://127.0.0.1:{proxy.server_port}"
            page.set_default_timeout(60_000)
            page.on("pageerror", lambda error: problems.append(error))
            page.on("request", lambda request: origin in request.url or problems.append(request.url))
            page.add_init_script(OLD_SAFARI + SPY)
            page.goto(f"{origin}{PREFIX}/")
            yield page, proxy
            assert not problems and not proxy.strays

    return visit


def upload(pixels, format="png", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return {"name": f"photo.{format}", "mimeType": f"image/{format}", "buffer": file.getvalue()}


def saved(page, button):
    with page.expect_download() as download:
        page.click(button)
    return download.value.path()


def test_a_photo_is_listed_filtered_and_saved(visit, named_detector):
    with visit(make_app(named_detector)) as (page, _):
        page.set_input_files("#file", upload(TWO))
        expect(page.locator("#counts li")).to_have_text(["red1", f"{NAME}1"])
        boxes = list(named_detector(TWO))
        expect(page.locator("#boxes li")).to_have_text([f"{box['name']}{box['confidence']:.0%}" for box in boxes])
        page.locator("#counts button").last.click()
        expect(page.locator("#boxes li")).to_have_count(1)
        assert json.loads(saved(page, "#save-boxes").read_text())["detections"] == boxes[1:]
        picture = Image.open(saved(page, "#save-picture"))
        assert picture.size == (128, 64) and max(picture.getpixel((20, 2))) < 40  # the red square has no label
        assert np.allclose(np.median(np.asarray(picture)[15:31, 60:120], (0, 1)), class_colour(1), atol=60)
        page.locator("#counts button").last.click()

        page.set_input_files("#file", {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"text"})
        expect(page.locator("#error")).to_contain_text("notes.txt: the data is not an image")
        page.locator("#conf").fill("0.9")
        expect(page.locator("#counts li")).to_have_text(["red1"])
        expect(page.locator("#error")).to_be_hidden()

        drop = """bytes => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped"));
            document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }"""
        page.evaluate(drop, list(upload(squares((0, 0, RED), (3, 3, RED)), "tiff", compression="tiff_lzw")["buffer"]))
        expect(page.locator("#counts li")).to_have_text(["red2"])

        exif = Image.Exif()
        exif[274] = 3
        xmp = b'<x tiff:Orientation="3"/>'
        upside_down = np.rot90(squares((5, 2, RED)), 2)
        for format, turn in [("webp", {"exif": exif}), ("jpeg", {"exif": exif}), ("jpeg", {"xmp": xmp})]:
            page.set_input_files("#file", upload(squares()))
            expect(page.locator("#status")).to_contain_text("0 objects")
            page.set_input_files("#file", upload(upside_down, format, quality=98, **turn))
            expect(page.locator("#counts li")).to_have_text(["red1"])
            assert json.loads(saved(page, "#save-boxes").read_text())["detections"][0]["xyxy"] == box_of(5, 2)
            assert Image.open(saved(page, "#save-picture")).getpixel((88, 40))[0] > 200


def test_on_a_phone_with_a_token(visit, named_detector):
    app = make_app(named_detector, {"max_det": 1}, token="sesame", limits=Limits(upload_bytes=10_000))
    phone = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True, "device_scale_factor": 2}
    with visit(app, **phone) as (page, _):
        with page.expect_file_chooser() as chooser:
            page.tap("#stage")
        chooser.value.set_files(upload(TWO))
        expect(page.locator("#error")).to_contain_text("needs its token")
        for token, message in {"wrong": "is wrong", "“sesame”": "curly quotes", " sesame ": ""}.items():
            page.fill("#token", token)
            page.click("#login button")
            expect(page.locator("#error")).to_contain_text(message)
        expect(page.locator("#counts li")).to_have_text(["red1"])
        expect(page.locator("#capped")).to_contain_text("capped")
        assert page.evaluate("letterSize") >= 12 and page.evaluate("document.documentElement.scrollWidth") <= 360

        page.locator("#boxes").scroll_into_view_if_needed()
        page.set_input_files("#file", upload(TWO, "bmp"))
        expect(page.locator("#error")).to_contain_text("limit for an upload")
        expect(page.locator("#error")).to_be_in_viewport(ratio=1)


def test_a_slow_picture_never_replaces_a_later_one(visit, named_detector):
    with visit(make_app(named_detector)) as (page, proxy):
        slow = upload(TWO, "tiff")
        proxy.holds = lambda body: body == slow["buffer"]
        page.set_input_files("#file", slow)
        expect(page.locator("#busy")).to_be_visible()
        page.set_input_files("#file", upload(squares((0, 0, RED), (3, 3, RED))))
        expect(page.locator("#counts li")).to_have_text(["red2"])
        proxy.released.set()
        with page.expect_response("**/detect*") as answer:
            page.locator("#iou").fill("0.5")
        assert [box["name"] for box in answer.value.json()["detections"]] == ["red", "red"]
        expect(page.locator("#busy")).to_be_hidden()


@pytest.mark.parametrize(
    "failure", ["reset", pytest.param("502", marks=pytest.mark.sweep), pytest.param("hang", marks=pytest.mark.sweep)]
)
def test_it_says_when_the_server_has_gone_and_recovers(visit, named_detector, failure):
    with visit(make_app(named_detector)) as (page, proxy):
        page.set_input_files("#file", upload(TWO))
        expect(page.locator("#boxes li")).to_have_count(2)
        proxy.failure = failure
        proxy.holds = lambda _: failure == "hang"
        page.locator("#iou").fill("0.5")
        expect(page.locator("#error")).to_contain_text("not answering" if failure == "hang" else "cannot be reached")
        expect(page.locator("#boxes li")).to_have_count(0)
        expect(page.locator("#save-boxes")).to_be_disabled()

        proxy.app = make_app(Detector(square_finder(("cat", "dog"), (128, 64))), {"conf": "dog=0.9"})
        proxy.failure = None
        proxy.released.set()
        expect(page.locator("#model")).to_have_text("2 classes at 128×64")
        expect(page.locator("#counts li")).to_have_text(["cat1"])
        expect(page.locator("#conf-value")).to_have_text("by class")
        expect(page.locator("#error")).to_be_hidden()


def test_a_camera_shows_real_objects_until_it_is_lost(visit):
    with visit(make_app(Detector(imgsz=256, threads=1))) as (page, _):
        page.click("#camera")
        expect(page.locator("#status")).to_contain_text("frames a second")
        expect(page.locator("#counts")).to_contain_text("person")
        page.evaluate("streams[0].getVideoTracks()[0].stop()")
        expect(page.locator("#error")).to_contain_text("camera was lost")
        expect(page.locator("#status")).to_contain_text(" ms")
        page.click("#camera")
        expect(page.locator("#status")).to_contain_text("frames a second")
        page.click("#camera")
        expect(page.locator("#camera")).to_have_text("Start the camera")
        assert page.evaluate("streams[1].getVideoTracks()[0].readyState") == "ended"


@pytest.mark.sweep
def test_a_video_plays_with_its_boxes_or_is_named_as_one(visit, named_detector, tmp_path):
    frames = [squares((1, 1, RED))] * 3 + [squares((2, 2, BLUE), (5, 2, BLUE))] * 3
    with visit(make_app(named_detector)) as (page, _):
        page.set_input_files("#file", make_video(tmp_path / "a.webm", frames, codec="libvpx-vp9"))
        expect(page.locator("#counts li")).to_have_text([f"{NAME}2"])
        expect(page.locator("#camera")).to_have_text("Start the camera")
        page.set_input_files("#file", old := make_video(tmp_path / "a.avi", frames, codec="msmpeg4v2"))
        expect(page.locator("#error")).to_contain_text("cannot play a.avi")
        page.set_input_files(
            "#file", {"name": "clip", "mimeType": "application/octet-stream", "buffer": old.read_bytes()}
        )
        expect(page.locator("#error")).to_contain_text("is a video")
