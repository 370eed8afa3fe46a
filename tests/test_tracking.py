"""The tracker, lines and zones, on made-up detections whose right answers are known."""

import gc
import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scenes import CONFS, MIDDLE, NAMES, Mover, clip_of, detect, driver, result, tracked, traffic

from yolov3 import Yolov3Error
from yolov3.detection.tracking.association import _pairs_within
from yolov3.detection.tracking.drawing import LINE_COLOUR
from yolov3.detection.tracking.following import follow
from yolov3.detection.tracking.motion import ACCELERATION_NOISE, FIRST_VELOCITY_VARIANCE, MEASUREMENT_VARIANCE, Motion
from yolov3.detection.tracking.records import Crossing, Visit
from yolov3.detection.tracking.track import Track
from yolov3.ops.size import Size
from yolov3.options.video import parse_lines, parse_zones

PERFECT = {"jitter": 0, "blinks": 0, "wrong_class": 0}
SQUARE = ((400, 200), (800, 200), (800, 500), (400, 500))


def times(seconds, rate=12.5):
    return np.arange(0, seconds, 1 / rate)


def crossings(results):
    return [(crossing.name, crossing.direction) for found in results for crossing in found.tracking.crossings]


def wobble(x, reach, start=0):
    return [(start + step / 2, x + reach * (-1) ** step, 300) for step in range(8)]


@pytest.mark.parametrize(
    ("rate", "pillar", "seeds"),
    [
        (12.5, None, [0]),
        (5, (580, 700), [1]),
        pytest.param(25, None, range(10), marks=pytest.mark.sweep),
        pytest.param(25, (580, 700), range(10), marks=pytest.mark.sweep),
    ],
)
def test_traffic_that_overtakes_and_hides_is_counted_exactly(rate, pillar, seeds):
    for seed in seeds:
        movers = traffic(seed)
        truth = Counter((NAMES[mover.class_id], "right" if mover.path[0][1] < 0 else "left") for mover in movers)
        results = tracked(detect(movers, times(20, rate), seed, pillar=pillar))
        assert results[-1].tracking.lines[0].totals == Counter(crossings(results)) == truth


@pytest.mark.parametrize("other", [driver(1.6, 305, 500), driver(0, 305, -250)], ids=["overtaking", "oncoming"])
def test_objects_keep_their_ids_when_one_passes_behind_the_other(other):
    slow = driver(0, 300, 250)
    frames = times(5.5, 25)
    ids = {"slow": set(), "other": set()}
    for found in tracked(detect([slow, other], frames, jitter=0.01)):
        boxes = {"slow": slow.box(found.seconds), "other": other.box(found.seconds)}
        for xyxy, track_id in zip(found.xyxy, found.track_id.tolist()):
            owners = [name for name, box in boxes.items() if box is not None and abs(box - xyxy).max() < 90]
            if len(owners) == 1:
                ids[owners[0]].add(track_id)
    assert sorted(map(sorted, ids.values())) == [[1], [2]]


def test_motion_follows_real_times():
    """Frames come in bursts, and the two cars move farther in a gap than they are apart."""
    bursts = np.concatenate([start + times(0.3, 25) for start in np.arange(0, 6, 0.9)])
    cars = [Mover([(0, x, 300), (6, x + 1080, 300)]) for x in (50, 150)]
    results = tracked(detect(cars, bursts, **PERFECT))
    assert {tuple(found.track_id[found.xyxy[:, 0].argsort()]) for found in results} in ({(1, 2)}, {(2, 1)})


def test_a_small_object_that_never_overlaps_itself_is_one_track():
    results = tracked(detect([Mover([(0, 400, 300), (1, 900, 300)], size=(14, 14))], times(1, 25), **PERFECT))
    assert [found.track_id.tolist() for found in results] == [[1]] * 25


@pytest.mark.parametrize(
    ("rate", "speed", "size"), [(1, 300, (80, 50)), (25, 1500, (12, 12))], ids=["a frame a second", "tiny and fast"]
)
def test_objects_that_move_many_times_their_size_are_counted(rate, speed, size):
    movers = [driver(0, 100, speed, size=size), driver(0.3, 600, -speed, size=size)]
    results = tracked(detect(movers, times(1500 / speed + 1, rate), **PERFECT))
    assert sorted(crossings(results)) == [("car", "left"), ("car", "right")]
    assert results[-1].tracking.tracks == {"car": 2}


def test_two_distant_flickers_are_no_track():
    clip = clip_of(1)
    frames = [[(400, 300, 480, 350, 0.9, 0)], [(800, 300, 880, 350, 0.9, 0)], [], []]
    for count in (2, 4):
        results = tracked(result(boxes, number, number, clip) for number, boxes in enumerate(frames[:count]))
        assert not results[-1].tracking.tracks


@pytest.mark.parametrize(("rate", "size"), [(25, (20, 20)), (10, (60, 40))])
def test_an_object_that_turns_back_keeps_its_id(rate, size):
    ball = Mover([(turn, 640 + 250 * (-1) ** turn, 300) for turn in range(4)], size=size)
    results = tracked(detect([ball], times(3, rate), **PERFECT))
    assert results[-1].tracking.tracks == {"car": 1} and len(crossings(results)) == 3


def test_a_walker_who_is_hidden_for_four_seconds_is_counted():
    walker = Mover([(0, 400, 300), (10, 900, 300)], size=(30, 80), class_id=2)
    assert crossings(tracked(detect([walker], times(10, 5), pillar=(540, 740)))) == [("person", "right")]


def test_after_a_lost_connection_only_what_has_stayed_keeps_its_id():
    parked = Mover([(0, 300, 300), (32, 300, 300)])
    gone = Mover([(0, 600, 300), (3, 600, 300)])
    newcomer = Mover([(20, 690, 300), (32, 690, 300)])
    results = tracked(detect([parked, gone, newcomer], np.concatenate([times(1), 30 + times(1)]), blinks=0))
    assert crossings(results) == [] and results[-1].tracking.tracks.total() == 3


def test_the_filter_is_a_kalman_filter():
    """Against the textbook's matrices, on one axis."""
    rng = np.random.default_rng(0)
    motion = Motion()
    motion.add(np.array([[5.0, 0, 10, 10]]))
    state = np.array([5.0, 0])
    covariance = np.diag([MEASUREMENT_VARIANCE, FIRST_VELOCITY_VARIANCE])
    for step, x in zip(rng.uniform(0.01, 1, 20), rng.normal(0, 20, 20)):
        motion.predict(step)
        motion.correct(np.array([0]), np.array([[x, 0, 10, 10]]))
        transition = np.array([[1, step], [0, 1]])
        noise = ACCELERATION_NOISE * np.array([[step**3 / 3, step**2 / 2], [step**2 / 2, step]])
        observation = np.array([[1, 0]])
        state = transition @ state
        covariance = transition @ covariance @ transition.T + noise
        gain = covariance @ observation.T / (observation @ covariance @ observation.T + MEASUREMENT_VARIANCE)
        state = state + gain @ (x - observation @ state)
        covariance = (np.eye(2) - gain @ observation) @ covariance
        assert [motion.cxcywh[0, 0], motion.velocity[0, 0]] == pytest.approx(state)


def test_nearby_pairs_are_those_that_comparing_all_finds():
    rng = np.random.default_rng(0)
    for count, other_count in rng.integers(0, 12, (50, 2)):
        points, others = rng.integers(0, 20, (count, 2)), rng.integers(0, 20, (other_count, 2))
        radius = rng.integers(0, 10, count)
        expected = np.nonzero(abs(points[:, None] - others).max(2) <= radius[:, None])
        assert sorted(zip(*_pairs_within(points, radius, others))) == sorted(zip(*expected))


def scripted(frames, is_live=False):
    clip = clip_of(is_live=is_live)
    return tracked(result(boxes, number, number / 25, clip) for number, boxes in enumerate(frames))


def test_weak_boxes_continue_a_track_and_start_none():
    results = scripted([[(100, 100, 200, 200, score, 0), (500, 100, 600, 200, 0.2, 0)] for score in [0.9, *[0.15] * 9]])
    assert [found.track_id.tolist() for found in results] == [[1]] * 10


@pytest.mark.parametrize(("is_live", "unconfirmed"), [(False, 0), (True, 2)])
def test_a_flicker_gets_no_id_and_only_a_file_waits_for_confirmation(is_live, unconfirmed):
    car = (100, 100, 200, 200, 0.9, 0)
    results = scripted([[(700, 500, 750, 550, 0.95, 2), car], *[[car]] * 11], is_live)
    assert [found.track_id.tolist() for found in results] == [[]] * unconfirmed + [[1]] * (12 - unconfirmed)


def test_a_box_round_part_of_an_object_starts_no_second_track():
    whole, part, pedestrian = (100, 100, 400, 300, 0.9, 0), (100, 100, 210, 300, 0.6, 1), (330, 200, 360, 290, 0.5, 2)
    assert scripted([[whole, part, pedestrian]] * 5)[-1].labels == ["car", "person"]


def test_a_missed_object_does_not_jump_to_a_second_box_of_its_neighbour():
    left, right = (580, 100, 630, 220, 0.9, 2), (650, 100, 700, 220, 0.9, 2)
    frames = [[left, right]] * 5 + [[left, (580, 100, 620, 160, 0.3, 2)]] + [[left, right]] * 5
    assert crossings(scripted(frames)) == []


def test_a_lost_track_does_not_pass_to_something_of_another_class_and_shape():
    person, car = (590, 255, 630, 345, 0.9, 2), (630, 275, 710, 325, 0.9, 0)
    assert crossings(scripted([[person]] * 5 + [[]] * 5 + [[car]] * 5)) == []


def test_a_box_that_flickers_to_part_of_its_object_does_not_cross_again_and_again():
    whole, part = (606, 200, 686, 400, 0.9, 2), (606, 200, 632, 400, 0.9, 2)
    assert len(crossings(scripted([[whole], [whole], [part], [part]] * 5))) <= 1


def test_a_live_track_counts_a_crossing_that_it_made_before_it_was_confirmed():
    frames = [[(580 + 30 * n, 100, 680 + 30 * n, 200, 0.9, 0)] for n in range(5)]
    assert crossings(scripted(frames, is_live=True)) == [("car", "right")]


def test_a_crossing_takes_the_class_that_wins_the_vote_soon_after():
    frames = [[(500 + 10 * n, 100, 600 + 10 * n, 200, 0.8, int(n < 15))] for n in range(65)]
    results = scripted(frames)
    assert results[10].tracking.lines[0].totals == {("bus", "right"): 1}
    assert results[-1].tracking.lines[0].totals == {("car", "right"): 1} and crossings(results) == [("car", "right")]
    assert results[-1].tracking.tracks == {"car": 1}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ([(0, 400, 300), *wobble(640, 25, 2), (7, 900, 300)], ["right"]),
        ([(0, 400, 300), *wobble(640, 25, 2)], ["right"]),
        ([(0, 400, 300), *wobble(640, 25, 2), (7, 400, 300)], ["right", "left"]),
        (wobble(640, 8), []),
        ([(0, 400, 300), (2, 800, 300), (4, 400, 300), (6, 800, 300)], ["right", "left", "right"]),
        ([(0, 630, 300), (2, 900, 300)], ["right"]),
        ([(0, 400, 300), (2, 800, 300), (3, 800, 550), (5, 400, 550), (6, 400, 300), (8, 800, 300)], ["right"] * 2),
    ],
    ids=["hovers and goes on", "hovers", "hovers and goes back", "parked", "to and fro", "starts close", "goes round"],
)
def test_an_object_that_hovers_on_a_line_counts_once(path, expected):
    results = tracked(detect([Mover(path)], times(path[-1][0])), lines=[((640, 100), (640, 400))])
    assert [direction for _, direction in crossings(results)] == expected


@pytest.mark.parametrize(("end", "direction"), [((640, 60), "up"), ((940, 360), "right"), ((340, 360), "left")])
def test_directions_are_as_they_look_whichever_end_comes_first(end, direction):
    start = 1280 - end[0], 720 - end[1]
    line = ((0, 300), (1280, 420)) if direction == "up" else ((600, 0), (680, 720))
    results = tracked(detect([Mover([(0, *start), (2, *end)])], times(2), **PERFECT), lines=[line, line[::-1]])
    assert crossings(results) == [("car", direction)] * 2


@pytest.mark.parametrize("rate", [25, 5])
def test_a_zone_gives_occupancy_and_time_spent(rate):
    movers = [driver(0, 250, 200), driver(1, 450, -400, class_id=1), driver(0, 600, 300)]
    results = tracked(detect(movers, times(8, rate), **PERFECT), zones=[SQUARE])
    visits = [visit for found in results for visit in found.tracking.visits]
    assert {visit.name: visit.duration for visit in visits} == pytest.approx({"car": 2, "bus": 1}, abs=1.01 / rate)
    assert [results[round(rate * seconds)].tracking.zones[0].occupancy.total() for seconds in (2, 3, 4, 5)] == [
        0,
        2,
        1,
        0,
    ]
    zone = results[-1].tracking.zones[0]
    assert (zone.visits, zone.most_at_once) == (2, 2) and all(visit.is_final for visit in visits)
    assert zone.time_spent == pytest.approx(sum(visit.duration for visit in visits))


def test_hovering_on_a_zones_edge_is_one_visit_and_a_hollow_is_outside():
    hollow = ((100, 100), (1200, 100), (1200, 200), (200, 200), (200, 600), (100, 600))
    results = tracked(detect([Mover(wobble(400, 15))], times(3.5), blinks=0.3), zones=[SQUARE, hollow])
    assert [zone.visits for zone in results[-1].tracking.zones] == [1, 0]


def test_a_lost_connection_is_no_time_spent():
    frames = np.concatenate([times(1), 60 + times(1)])
    results = tracked(detect([Mover([(60, 500, 300), (61, 600, 300)])], frames, **PERFECT), zones=[SQUARE])
    assert results[-1].tracking.zones[0].time_spent == pytest.approx(1, abs=0.1)


def test_a_change_of_resolution_moves_nothing():
    results = [
        replace(found, xyxy=found.xyxy / 2, size=Size(640, 360)) if found.frame > 12 else found
        for found in detect([Mover([(0, 900, 300), (4, 400, 300)])], times(4), **PERFECT)
    ]
    results = tracked(results)
    [crossing] = [crossing for found in results for crossing in found.tracking.crossings]
    assert crossing.seconds == pytest.approx(2.08, abs=0.1) and results[-1].tracking.tracks == {"car": 1}
    assert results[-1].draw(np.zeros((360, 640, 3), np.uint8)).getpixel((320, 350)) == LINE_COLOUR


def test_nothing_is_kept_of_objects_that_have_gone():
    clip = clip_of(5)
    frames = (result([(n % 8 * 90 + 300, 0, n % 8 * 90 + 450, 700, 0.9, 0)], n, n / 5, clip) for n in itertools.count())
    results = follow((found if found.frame % 24 < 8 else found[:0] for found in frames), CONFS, [MIDDLE], [SQUARE])
    [last] = itertools.islice(results, 719, 720)
    assert last.tracking.lines[0].totals.total() == last.tracking.zones[0].visits == 30
    gc.collect()
    assert sum(type(item) in (Track, Crossing, Visit) for item in gc.get_objects()) <= 3


@pytest.mark.parametrize(
    "line",
    ["1,2,3,4", " 1, 2, 3.0, 4 ", "[(1, 2), (3, 4)]", ["1 2 3 4"], [1, 2, 3, 4], [(1, 2), (3, 4)], [[1, 2, 3, 4]]],
)
def test_a_line_may_be_written_in_any_usual_way(line):
    assert parse_lines(line) == parse_lines(parse_lines(line)) == (((1, 2), (3, 4)),)


@pytest.mark.parametrize(
    ("parse", "value", "message"),
    [
        (parse_lines, "1,2,3", "X1,Y1,X2,Y2"),
        (parse_lines, "", "X1,Y1,X2,Y2"),
        (parse_lines, "1,2,3,nan", "X1,Y1,X2,Y2"),
        (parse_lines, "a,b,c,d", "X1,Y1,X2,Y2"),
        (parse_lines, "1,2,1,2", "two different points"),
        (parse_lines, ["1,2,3,4"] * 101, "up to 100"),
        (parse_zones, "0,0,10,10", "3 to 1,000 corners"),
        (parse_zones, "0,0,5,5,10,10", "no area"),
        (parse_zones, "0,0,10,0,0,10,10,10", "in order"),
    ],
)
def test_a_bad_line_or_zone_is_refused(parse, value, message):
    with pytest.raises(Yolov3Error, match=message):
        parse(value)
