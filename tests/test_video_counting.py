"""--track, --line, --zone and --every, from a video to the files."""

import csv
import json

import numpy as np
import pytest
from support import BLUE, RED, WHITE, save, squares, write
from videos import make_video, read_video

from yolov3 import Detector, bundled
from yolov3.detection.tracking.drawing import LINE_COLOUR
from yolov3.media.colours import track_colour
from yolov3.media.images import read_image

# A red square goes right and a blue one left, each a cell in two frames.
FRAMES = [squares((n // 2, 0, RED), (7 - n // 2, 3, BLUE)) for n in range(16)]


def table(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def road(tmp_path):
    return make_video(tmp_path / "road.mp4", FRAMES, rate=10).name


@pytest.mark.parametrize("every", [1, 2])
def test_lines_and_zones_are_counted_written_and_summed_up(cli, tmp_path, model_file, road, every):
    shapes = ["--line", "64,0,64,64", "--line", "0.25,0,0.25,0.5", "--zone", "32,0,96,0,96,32,32,32"]
    result = cli("detect", road, "-m", model_file, "--out", "out", "--every", every, "--save-csv", *shapes)
    assert result.status == 0 and result.out.splitlines()[1:] == [
        "  line 1: left 1 blue; right 1 red",
        "  line 2: left 0; right 1 red",
        "  zone 1: 1 visit of 0.8 s; at most 1 at once",
    ]
    crossings = table(tmp_path / "out/crossings.csv")
    assert list(crossings[0]) == ["source", "frame", "seconds", "line", "track_id", "name", "direction"]
    assert sorted((row["frame"], row["seconds"], row["line"], row["name"], row["direction"]) for row in crossings) == [
        ("4", "0.4", "2", "red", "right"),
        ("8", "0.8", "1", "blue", "left"),
        ("8", "0.8", "1", "red", "right"),
    ]
    [visit] = table(tmp_path / "out/zones.csv")
    assert (visit["source"], visit["seconds"], visit["name"], visit["duration"]) == (road, "0.4", "red", "0.8")
    assert [(row["frame"], row["count"]) for row in table(tmp_path / "out/occupancy.csv")] == [("4", "1"), ("12", "0")]
    reds = [row for row in table(tmp_path / "out/detections.csv") if row["name"] == "red"]
    times = [number / 10 for number in range(0, 16, every)]
    assert [float(row["seconds"]) for row in reds] == times and {row["track_id"] for row in reds} == {visit["track_id"]}
    assert read_video(tmp_path / "out/road.mp4")[0] == pytest.approx(times)


def test_json_stays_json_and_the_crossings_are_still_written(cli, tmp_path, model_file, road):
    result = cli("detect", road, "-m", model_file, "--json", "--line", "64,0,64,64")
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert [sorted(box["track_id"] for box in row["detections"]) for row in rows] == [[1, 2]] * 16
    assert "left 1 blue; right 1 red" in result.err
    assert [path.name for path in (tmp_path / "runs/detect").iterdir()] == ["crossings.csv"]


def test_each_video_has_its_own_tracks_and_a_cut_one_keeps_its_counts(cli, tmp_path, model_file):
    whole = make_video(tmp_path / "b.mkv", FRAMES + [squares()] * 60, rate=10).read_bytes()
    write(tmp_path / "a.mkv", whole[: len(whole) * 4 // 5])
    result = cli("detect", "a.mkv", "b.mkv", "-m", model_file, "--out", "out", "--line", "64,0,64,64")
    assert result.status == 1 and result.out.count("left 1 blue; right 1 red") == 2
    rows = sorted((row["source"], row["track_id"]) for row in table(tmp_path / "out/crossings.csv"))
    assert rows == [("a.mkv", "1"), ("a.mkv", "2"), ("b.mkv", "1"), ("b.mkv", "2")]


def test_an_object_with_two_labels_has_one_track(detector, tmp_path):
    path = make_video(tmp_path / "a.mp4", [squares((2, 1, WHITE))] * 4)
    assert [len(found) for found in detector.stream(path)] == [2] * 4
    assert [found.track_id.tolist() for found in detector.stream(path, track=True)] == [[1]] * 4


def test_trails_and_lines_are_drawn(detector, tmp_path, road):
    *_, found = detector.stream(tmp_path / road, line=np.array([[0, 40], [127, 40]]))
    drawn = np.asarray(found[found.labels == "red"].draw(labels=False))
    [track_id] = found.track_id[found.labels == "red"]
    assert tuple(drawn[8, 100]) == track_colour(track_id) and tuple(drawn[40, 100]) == LINE_COLOUR
    assert drawn[56, 100].max() < 20  # the blue one's trail is left out with it


def test_images_are_tracked_as_frames(cli, tmp_path, model_file, detector):
    for number, frame in enumerate(FRAMES):
        save(frame, tmp_path / f"frames/{number:02}.png")
    result = cli("detect", "frames", "-m", model_file, "--out", "out", "--line", "64,0,64,64")
    assert "left 1 blue; right 1 red" in result.out and "frames of one video" in result.err
    assert len(table(tmp_path / "out/crossings.csv")) == 2
    assert [sorted(found.track_id) for found in detector.stream(iter(FRAMES), track=True)] == [[1, 2]] * 16


def test_numbered_images_are_tracked_in_the_order_of_their_numbers(cli, tmp_path, model_file, detector):
    paths = [save(frame, tmp_path / f"frames/frame{number}.png") for number, frame in enumerate(FRAMES)]
    assert [found.source for found in detector.stream(tmp_path / "frames", track=True)] == list(map(str, paths))
    result = cli("detect", *sorted(paths), "-m", model_file, "--track", "--every", 2, "--json")
    rows = [(row["source"], row["frame"]) for row in map(json.loads, result.out.splitlines())]
    assert rows == [(str(paths[number]), number) for number in range(0, 16, 2)]


def test_two_people_who_walk_towards_each_other_are_two_tracks():
    person = read_image(bundled.SAMPLE_PHOTO).pixels[::2, :384:2]
    frames = np.full((12, 256, 640, 3), 128, np.uint8)
    for number, frame in enumerate(frames):
        for left in (7 * number, 440 - 7 * number):
            frame[:, left : left + 192] = person
    *_, last = Detector().stream(frames, track=True, classes="person")
    assert last.tracking.tracks == {"person": 2}


def test_only_a_run_with_a_video_has_seconds(cli, tmp_path, model_file, road):
    save(FRAMES[0], tmp_path / "a.png")
    cli("detect", "a.png", "-m", model_file, "--out", "still", "--save-csv")
    cli("detect", "a.png", road, "-m", model_file, "--out", "mixed", "--save-csv", "--no-pictures")
    assert "seconds" not in table(tmp_path / "still/detections.csv")[0]
    assert [row["seconds"] for row in table(tmp_path / "mixed/detections.csv")[:6:2]] == ["", "0.0", "0.1"]


@pytest.mark.parametrize("every", [100, 10**12])
def test_a_step_longer_than_the_video_gives_its_first_frame(cli, tmp_path, model_file, road, every):
    result = cli("detect", road, "-m", model_file, "--out", "out", "--every", every, "--track", "--json")
    assert result.status == 0 and len(json.loads(result.out)["detections"]) == 2
    assert len(read_video(tmp_path / "out/road.mp4")[0]) == 1


def test_mistakes_are_named(cli, model_file, road):
    assert "lies outside road.mp4" in cli("detect", road, "-m", model_file, "--line", "0,540,1920,540").err
    for flag, value in [("--line", "1,2,3"), ("--zone", "1,2,3,4"), ("--every", 0)]:
        result = cli("detect", road, "-m", model_file, flag, value)
        assert result.status == 2 and flag[2:] in result.err


@pytest.mark.parametrize("every", [pytest.param(1, marks=pytest.mark.sweep), 2])
def test_the_real_video_has_two_cars_each_way(cli, tmp_path, data, every):
    source = data / "video/car-detection.mp4"
    result = cli("detect", source, "--line", "0,216,768,216", "--every", every, "--out", "out")
    assert result.status == 0 and "up 2 car; down 2 car" in result.out
    rows = table(tmp_path / "out/crossings.csv")
    assert [row["direction"] for row in rows] == ["up", "down", "up", "down"]
    assert [int(row["frame"]) for row in rows] == pytest.approx([80, 207, 211, 332], abs=6)
    assert read_video(tmp_path / "out" / source.name)[0] == pytest.approx(read_video(source)[0][::every], abs=1e-4)
