import asyncio
import http.client
import io
import mimetypes
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from support import BLUE, RED, ROOT, box_of, hear_signals, noise, save, square_finder, squares
from videos import make_video

from yolov3 import Detector, save_model
from yolov3.serving import work
from yolov3.serving.app import make_app
from yolov3.serving.limits import Budget, Limits

NAME = "<img src=x onerror=alert(1)>猫"


def encoded(pixels, format="png", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


IMAGE = encoded(squares((1, 1, RED), (5, 2, BLUE)))


def blank(size, format="png"):
    Image.new("L", size).save(file := io.BytesIO(), format)
    return file.getvalue()


def wait_for_queue(client, length):
    for _ in range(3000):
        if client.get("/health").json()["queued"] == length:
            return
        time.sleep(0.02)
    pytest.fail(f"the queue never held {length}")


@contextmanager
def server(model, *options, **environment):
    command = [sys.executable, "-m", "yolov3", "serve", "--model", model, "--port", "0", *options]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment, preexec_fn=hear_signals
    ) as process:
        try:
            url = next(match[0] for line in process.stderr if (match := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
                client.process = process
                yield client
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    save_model(square_finder(("red", NAME)), path := tmp_path_factory.mktemp("serve") / "m.safetensors")
    with server(path) as client:
        yield client


@pytest.fixture(scope="module")
def guarded(model_file):
    with server(model_file, "--max-upload", "0.1", "--max-queue", "2", YOLOV3_TOKEN="sesame") as client:
        client.headers["Authorization"] = "Bearer sesame"
        yield client


def test_a_body_or_a_form_gives_the_detectors_own_answer(guarded, detector):
    assert guarded.base_url.host == "127.0.0.1"
    for how in ({"content": IMAGE}, {"files": {"file": IMAGE}}, {"files": {"image": ("../x", IMAGE)}}):
        assert guarded.post("/detect", **how).json() == detector(IMAGE).to_dict()
    assert [x["name"] for x in guarded.post("/detect?classes=blue", content=IMAGE).json()["detections"]] == ["blue"]
    assert guarded.post("/detect?conf=1", content=IMAGE).json()["detections"] == []


def test_a_turned_photo_comes_back_upright_and_annotated(client):
    exif = Image.Exif()
    exif[274] = 6
    photo = encoded(np.rot90(squares((5, 2, RED))), "jpeg", exif=exif, quality=98)
    assert client.post("/detect", content=photo).json()["detections"][0]["xyxy"] == box_of(5, 2)
    drawn, plain = (Image.open(io.BytesIO(client.post(f"/annotate?conf={x}", content=photo).content)) for x in (0.5, 1))
    assert (drawn.format, drawn.size) == ("JPEG", (128, 64))
    assert np.asarray(drawn)[..., 1].sum() > 9 * np.asarray(plain)[..., 1].sum()


def test_bad_requests_are_refused_and_no_path_is_opened(client, tmp_path):
    path = str(save(squares((1, 1, RED)), tmp_path / "private.png"))
    bodies = [b"", IMAGE[:60], path.encode(), f"{client.base_url}health".encode()]
    assert {client.post("/detect", content=body).status_code for body in bodies} == {400}
    assert client.post("/detect", files={"file": (None, path)}).status_code == 400
    assert client.post("/detect", files=[("a", IMAGE), ("b", IMAGE)]).status_code == 400
    for kind in ("multipart/form-data", "multipart/form-data; boundary=x"):
        assert client.post("/detect", content=IMAGE, headers={"Content-Type": kind}).status_code == 400
    for query, status in {"conf=2": 422, "conf=nan": 422, f"source={path}": 422, "classes=dog": 400}.items():
        assert client.post(f"/detect?{query}", content=IMAGE).status_code == status
    assert client.get("/page/%2e%2e/app.py").status_code == 404
    assert client.get("/model", headers={"Host": "another.example"}).status_code == 403
    assert client.get("/health").json() == {"status": "ok", "queued": 0}


def test_a_video_is_named_as_one(client, tmp_path):
    for name in ("a.mp4", "a.mkv", "a.avi"):
        video = make_video(tmp_path / name, [squares()] * 2).read_bytes()
        assert "is a video" in client.post("/detect", content=video).json()["detail"]
    damaged_heic = (ROOT / "tests/stored/turned.heic").read_bytes()[:40]
    assert "video" not in client.post("/detect", content=damaged_heic).json()["detail"]


def test_the_token_guards_all_but_health_and_the_page(guarded):
    for wrong in ("Bearer wrong", "sesame", "Bearer ü".encode("latin-1")):
        headers = {"Authorization": wrong}
        assert guarded.post("/detect", content=IMAGE, headers=headers).status_code == 401
        statuses = [guarded.get(path, headers=headers).status_code for path in ("/model", "/health", "/")]
        assert statuses == [401, 200, 200]
    assert {"/detect", "/annotate", "/health"} <= set(guarded.get("/openapi.json").json()["paths"])


def test_uploads_and_the_queue_are_limited(guarded):
    large = bytes(200_000)
    for how in ({"content": large}, {"content": iter([large])}, {"files": {"file": large}}):
        assert guarded.post("/detect", **how).status_code == 413

    with ExitStack() as stack:
        for _ in range(2):
            stalled = http.client.HTTPConnection("127.0.0.1", guarded.base_url.port)
            stalled.request("POST", "/detect", b"x", {"Content-Length": "99", "Authorization": "Bearer sesame"})
            stack.callback(stalled.close)
        wait_for_queue(guarded, 2)
        refusal = guarded.post("/detect", content=IMAGE)
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
    wait_for_queue(guarded, 0)
    assert guarded.post("/detect", content=IMAGE).status_code == 200


def test_each_of_many_clients_gets_its_own_answer(client):
    def ask(cell):
        found = client.post("/detect", content=encoded(squares((*cell, RED)))).json()
        return [box["xyxy"] for box in found["detections"]]

    cells = list(np.ndindex(8, 4)) * 4
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, cells)) == [[box_of(*cell)] for cell in cells]


def test_no_query_gives_a_server_error(detector):
    client = TestClient(make_app(detector))
    values = ["", "0", "1", "-1", ".5", "1e999", "nan", "9" * 5000, "٣", "²", "%00", "%ff", "%ed%a0%80", ",", "red,1"]
    for name in ("conf", "iou", "classes", "max_det", "agnostic", "tile", "heatmap", "keep_pixels", ""):
        for value in values:
            assert client.post(f"/annotate?{name}={value}", content=IMAGE).status_code in (200, 400, 422)
    statuses = {"conf=.5&tile=1": 200, "max_det=3000": 200, "max_det=3001": 422, "max_det=0": 422, "heatmap=1": 422}
    for query, status in statuses.items():
        assert client.post(f"/detect?{query}", content=IMAGE).status_code == status


def test_an_application_has_its_own_defaults_and_token(detector):
    client = TestClient(make_app(detector, {"conf": 0.4, "classes": ["blue"]}, token="sesame"))
    assert client.post("/detect", content=IMAGE).status_code == 401
    client.headers["Authorization"] = "Bearer sesame"
    assert client.get("/model").json()["conf"] == 0.4
    assert [box["name"] for box in client.post("/detect", content=IMAGE).json()["detections"]] == ["blue"]


def test_the_pages_types_do_not_depend_on_the_system(detector, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert TestClient(make_app(detector)).get("/page/main.js").headers["content-type"].startswith("text/javascript")


@pytest.mark.parametrize(
    ("path", "size", "limits", "message"),
    [
        ("/annotate?conf=0", (60_000, 8), {}, "proportions"),
        ("/detect?tile=true", (2_000_000, 1), {}, "on a side"),
        ("/detect", (2000, 1000), {"pixels": 10**6}, "1 megapixels"),
        ("/detect?tile=true", (2000, 1000), {"tiles": 100}, "100 tiles"),
        ("/detect", (2000, 1000), {"memory_bytes": 10**7}, "10 MB"),
    ],
)
def test_too_large_an_image_is_refused_from_its_header(detector, path, size, limits, message):
    header = blank(size)[:60]  # decoding it would give a 400
    answer = TestClient(make_app(detector, limits=Limits(**limits))).post(path, content=header)
    assert answer.status_code == 413 and message in answer.json()["detail"]


def test_a_jpeg_counts_at_the_size_at_which_it_is_decoded(detector):
    client = TestClient(make_app(detector, limits=Limits(pixels=10**6)))
    photo = blank((2000, 1000), "jpeg")
    assert [client.post(path, content=photo).status_code for path in ("/detect", "/annotate")] == [200, 413]


def test_a_large_answer_arrives_whole(client):
    answer = client.post("/annotate?conf=1", content=encoded(noise(900, 700)[0], "bmp"))
    assert len(answer.content) > 500_000 and np.asarray(Image.open(io.BytesIO(answer.content))).shape == (700, 900, 3)


def test_the_boxes_of_tiles_are_capped_and_the_answer_says_so(detector, monkeypatch):
    client = TestClient(make_app(detector))
    image = encoded(squares(*((column, 1, RED) for column in range(0, 24, 2)), size=(416, 128)))
    assert client.post("/detect?tile=true", content=image).json() == detector(image, tile=True).to_dict()
    monkeypatch.setattr(work, "MAX_MERGED_BOXES", 5)
    capped = client.post("/detect?tile=true", content=image).json()
    assert len(capped["detections"]) == 5 and capped["capped"]


def test_a_budget_is_never_overdrawn_and_comes_back_whole():
    budget = Budget(10)
    rng = np.random.default_rng(0)
    peaks = []

    async def use(amount):
        async with budget.reserved(amount):
            peaks.append(budget.used)
            for _ in range(amount):
                await asyncio.sleep(0)

    async def crowd():
        tasks = [asyncio.create_task(use(int(amount))) for amount in rng.integers(1, 11, 200)]
        for index in rng.choice(200, 100):
            await asyncio.sleep(0)
            tasks[index].cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    asyncio.run(crowd())
    assert len(peaks) >= 100 and max(peaks) == 10 and budget.used == 0


def test_the_tiles_of_a_client_that_has_left_are_dropped(model_file, monkeypatch):
    detector = Detector(model_file)
    detect = detector.backend.detect
    has_begun = threading.Event()
    may_go_on = threading.Event()
    tiles = []

    def gated(batch, *options):
        tiles.extend(batch)
        has_begun.set()
        may_go_on.wait()
        return detect(batch, *options)

    messages = [{"type": "http.request", "body": blank((2000, 2000))}]

    async def receive():
        if messages:
            return messages.pop()
        await asyncio.to_thread(has_begun.wait)
        return {"type": "http.disconnect"}

    async def send(_):
        may_go_on.set()

    monkeypatch.setattr(detector.backend, "detect", gated)
    scope = {"type": "http", "method": "POST", "path": "/detect", "query_string": b"tile=true", "headers": []}
    asyncio.run(make_app(detector)(scope, receive, send))
    for thread in threading.enumerate():
        if thread.name == "yolov3-tiles":
            thread.join()
    assert 0 < len(tiles) < 300  # of about 700


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 0), (signal.SIGHUP, -signal.SIGTERM)])
def test_it_stops_with_a_request_under_way(model_file, number, status):
    with server(model_file) as client, closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port)) as slow:
        slow.request("POST", "/detect", b"x", {"Content-Length": "99"})
        wait_for_queue(client, 1)
        client.process.send_signal(number)
        assert client.process.wait(60) == status


def test_a_taken_port_gets_a_message(cli, model_file):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", "--model", model_file, "--port", taken.getsockname()[1])
    assert result.status == 2 and "--port" in result.err
