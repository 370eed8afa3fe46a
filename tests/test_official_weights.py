"""Downloading by name, from a server on this machine."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import square_dataset, write

from yolov3 import Yolov3Error, load_model, open_dataset
from yolov3.formats.official import RELEASES, Release
from yolov3.training.settings import make_settings
from yolov3.training.starting import starting_detector

CONTENT = bytes(RELEASES["yolov3-tiny"].size)


@pytest.fixture
def mirrors(monkeypatch, tmp_path):
    """Call it with the kinds of mirror to try. It returns the list of requests made."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(kind := self.path.split("/")[1])
            body = {"good": CONTENT, "cut": CONTENT[:999], "wrong": b"\1" + CONTENT[1:], "page": b"<html>"}.get(
                kind, b""
            )
            self.send_response(404 if kind == "missing" else 200)
            self.send_header("Content-Length", str(len(CONTENT if kind == "cut" else body)))
            self.end_headers()
            self.wfile.write(body)

    def use(*kinds):
        urls = tuple(f"http://127.0.0.1:{server.server_port}/{kind}/" for kind in kinds)
        monkeypatch.setitem(RELEASES, "yolov3-tiny", Release(len(CONTENT), hashlib.sha256(CONTENT).hexdigest(), urls))
        return requests

    monkeypatch.setenv("YOLOV3_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield use
        server.shutdown()


def test_bad_mirrors_are_passed_over_and_the_file_comes_once(mirrors):
    kinds = ["missing", "page", "cut", "wrong", "good"]
    requests = mirrors(*kinds)
    for _ in range(3):
        model = load_model("yolov3-tiny")
    assert requests == kinds
    assert (model.names[16], [head.mask for head in model.graph.heads.values()]) == ("dog", [(3, 4, 5), (1, 2, 3)])


def test_offline_the_message_says_which_file_to_put_where(mirrors, tmp_path):
    mirrors("missing", "page", "cut", "wrong")
    path = tmp_path / "weights/yolov3-tiny.weights"
    with pytest.raises(Yolov3Error) as failure:
        load_model("yolov3-tiny")
    assert f"put it at {path}" in str(failure.value) and not list(path.parent.iterdir())
    assert "404 Client Error" in str(failure.value)
    write(path, CONTENT)
    assert len(load_model("yolov3-tiny").names) == 80
    write(path, CONTENT[:-4])
    with pytest.raises(Yolov3Error, match="not the official file"):
        load_model("yolov3-tiny")


def test_only_a_name_that_was_asked_for_downloads(mirrors, cli, tmp_path):
    requests, dataset = mirrors("good"), open_dataset(square_dataset(tmp_path / "d", 2))
    assert cli("info", "--model", "yolov3-tiny").status == 0
    assert starting_detector(dataset, make_settings({}))[1] == 103
    for given in [{"scratch": True}, {"model": "yolov3-tiny", "scratch": True}]:
        assert starting_detector(dataset, make_settings(given))[1] == 0
    assert not requests
    assert starting_detector(dataset, make_settings({"model": "yolov3-tiny"}))[1] == 24 and requests == ["good"]


@pytest.mark.parametrize("name", [name for name in RELEASES if name.startswith("yolov3")])
def test_the_published_sizes_fit_our_graphs(name):
    graph = load_model(name, allow_untrained=True).graph
    statistics = sum(2 * conv.filters for _, conv, _ in graph.convolutions() if conv.batch_norm)
    assert 20 + 4 * (sum(graph.parameters().values()) + statistics) == RELEASES[name].size
