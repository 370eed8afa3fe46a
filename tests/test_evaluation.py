import copy
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import REAL_MODELS, RED, save, square_dataset, square_finder, squares, voc_xml, write
from test_kernels import TARGETS

from yolov3 import Detector, Yolov3Error, evaluate, load_model, save_model
from yolov3.backends.native import Engine
from yolov3.detection.pipeline import Pipeline
from yolov3.evaluation.coco import FIGURES
from yolov3.evaluation.plots import NOTHING, confusion
from yolov3.evaluation.voc import Curve
from yolov3.model.graph import Graph
from yolov3.model.layers import Yolo


def pycocotools(truth, results):
    labels = COCO()
    labels.dataset = copy.deepcopy(truth) | {"info": {}}
    labels.createIndex()
    evaluation = COCOeval(labels, labels.loadRes(copy.deepcopy(results)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats


def twelve(scores):
    return [-1 if scores[name] is None else scores[name] for name in FIGURES]


def scored(folder, truth, results):
    return evaluate(write(folder / "truth.json", truth), results=write(folder / "results.json", results))


def test_real_results_equal_pycocotools(cli, data):
    paths = data / "coco-metric/truth.json", data / "coco-metric/results.json"
    truth, results = (json.loads(path.read_text()) for path in paths)
    ours = json.loads(cli("eval", paths[0], "--results", paths[1], "--json", "--out", "report").out)
    np.testing.assert_allclose(twelve(ours), pycocotools(truth, results["annotations"]), atol=1e-6)


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_ties_crowds_and_empty_images_equal_pycocotools(tmp_path, seed):
    rng = np.random.default_rng(seed)
    ids = rng.permutation(50)[:6].tolist()

    def rows(count, images):
        boxes = (rng.integers([0, 0, 0, 1], 5, (count, 4)) * rng.choice([8, 32, 48], (count, 1))).tolist()
        return [{"image_id": int(rng.choice(images)), "category_id": int(rng.choice([0, 4])), "bbox": x} for x in boxes]

    labels = rows(rng.integers(1, 40), ids[:4])
    results = [x | {"score": rng.integers(1, 5) / 4} for x in rows(rng.choice([5, 900]), ids[1:5]) + labels[::2] * 2]
    for number, row in enumerate(labels, 1):
        row |= {
            "id": number,
            "iscrowd": int(rng.random() < 0.2),
            "area": row["bbox"][2] * row["bbox"][3] * rng.choice([1, 0.5]),
        }
    assume(any(not row["iscrowd"] and row["bbox"][2] and max(row["bbox"][:2]) < 150 for row in labels))
    truth = {
        "images": [{"id": number, "file_name": f"{number}.jpg", "width": 200, "height": 150} for number in ids],
        "annotations": labels,
        "categories": [{"id": number, "name": name} for number, name in [(0, "cat"), (4, "b"), (9, "c")]],
    }
    np.testing.assert_allclose(twelve(scored(tmp_path, truth, results)), pycocotools(truth, results), atol=1e-6)


def on_paper(folder, places, detections, flags=()):
    """One image with 10-pixel boxes at the given x, and detections (x, class), best first."""
    labels = [
        {"id": n, "image_id": 1, "category_id": 1, "bbox": [x, 0, 10, 10]} | dict(flags).get(x, {})
        for n, x in enumerate(places)
    ]
    categories = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    truth = {"images": [{"id": 1, "width": 999, "height": 99}], "annotations": labels, "categories": categories}
    rows = [x if isinstance(x, tuple) else (x, 1) for x in detections]
    results = [
        {"image_id": 1, "category_id": c, "bbox": [x, 0, 10, 10], "score": 0.9 - n / 20}
        for n, (x, c) in enumerate(rows)
    ]
    return scored(folder, truth, results)


def test_voc_ap_worked_out_on_paper(tmp_path):
    # Hit, repeat, hit, stray, hit, of 4 boxes: precision 1, 2/3 and 3/5 at recall 1/4, 2/4 and 3/4.
    scores = on_paper(tmp_path, [0, 100, 200, 300], [0, 1, 100, 500, 200])
    assert scores.voc12 == pytest.approx((1 + 2 / 3 + 3 / 5) / 4)
    assert scores.voc07 == pytest.approx((3 * 1 + 3 * 2 / 3 + 2 * 3 / 5) / 11)
    a = scores["per_class"]["a"]
    # Any threshold under 0.7 keeps all five, and a single class gets the middle of that range.
    assert [a["threshold"], a["precision"], a["recall"], a["f1"]] == pytest.approx([0.35, 3 / 5, 3 / 4, 2 / 3])
    # Eight of the nine rates allow no false positive, and the last allows one.
    assert a["log_average_miss_rate"] == pytest.approx((0.75**8 * 0.5) ** (1 / 9))
    assert list(scores["per_class"]) == ["a"]


def test_voc_rules(tmp_path):
    assert on_paper(tmp_path, range(0, 1000, 100), [0, 100, 200]).voc07 == pytest.approx(
        4 / 11
    )  # recall is exactly 0.3
    assert on_paper(tmp_path, [0, 3], [0, 1]).voc12 == 0.5  # no second choice
    assert on_paper(tmp_path, [0, 100], [100, 100, 0], {100: {"difficult": 1}}).voc12 == 1
    assert on_paper(tmp_path, [0, 100], [150, 0], {100: {"iscrowd": 1, "bbox": [100, 0, 90, 90]}}).voc12 == 1
    assert on_paper(tmp_path, [0], [0], {0: {"bbox": [0, 0, 20, 10]}}).voc12 == 1  # an IoU of exactly 0.5 counts
    nothing = on_paper(tmp_path, [0], [])
    assert nothing.ap == nothing.voc07 == nothing.voc12 == 0


def test_a_weak_class_does_not_get_a_miss_rate_near_zero():
    """Its one object is found only after 40 false positives in 100 images."""
    curve = Curve(np.linspace(0.9, 0.1, 41), np.array([0] * 40 + [1]), ground_truths=1, images=100)
    assert curve.log_average_miss_rate == pytest.approx(0.5 ** (2 / 9))
    assert Curve(np.array([0.9]), np.array([1]), ground_truths=1, images=100).log_average_miss_rate == 0


@given(st.integers(0, 999), st.sampled_from([0, 0.001, 0.3, 0.3125]), st.sampled_from([1, 3, 7]))
def test_the_advised_threshold_gives_the_stated_figures(seed, conf, decimals):
    rng = np.random.default_rng(seed)
    scores = np.sort(rng.random(40).round(decimals).astype(np.float32))[::-1]
    scores = scores[scores > conf]
    is_hit = rng.random(len(scores)) < scores
    best = Curve(scores, np.cumsum(is_hit), ground_truths=40, images=9).best(conf)
    kept = is_hit[scores > best.threshold]
    assert best.threshold >= conf and (best.recall, best.precision) == (kept.sum() / 40, kept.mean())
    assert best.f1 == max(2 * is_hit[scores >= x].sum() / ((scores >= x).sum() + 40) for x in scores)


def test_the_last_row_holds_at_its_own_threshold(tmp_path):
    """Class a is best at a high threshold and class b at a low one, so no one threshold gives both their best."""
    scores = on_paper(tmp_path, [0, 100], [0, 300, 400, (100, 2)], {100: {"category_id": 2}})
    header, rows = scores.table()
    row = dict(zip(header, rows[-1]))
    assert [own["f1"] for own in scores.per_class.values()] == [1, 1]
    assert (row["P"], row["R"], row["F1"]) == ("66.7", "100.0", "75.0") and float(row["best conf"]) < 0.75


def test_crowded_images_are_scored_whole(cli, tmp_path, model_file):
    save(np.full((400, 400, 3), RED, np.uint8), tmp_path / "val/a.png")
    cells = [("red", x + 1, y + 1, x + 16, y + 16) for x in range(0, 400, 16) for y in range(0, 400, 16)]
    write(tmp_path / "val/a.xml", voc_xml(cells, (400, 400)))
    scores = evaluate(tmp_path, model_file, imgsz=400)
    assert scores.headline() == pytest.approx(dict.fromkeys(["AP", "AP50", "AP75", "VOC07", "VOC12"], 1))
    assert scores.per_class["red"]["ap50"] == pytest.approx(1) and scores.ar100 == pytest.approx(100 / 625)
    assert "AP50 100.00" in cli("eval", ".", "-m", model_file, "--imgsz", 400).out


def test_every_model_that_is_given_is_scored(cli, tmp_path, model_file):
    square_dataset(tmp_path / "d", 2)
    save_model(square_finder(("blue", "red")), tmp_path / "swapped.safetensors")
    lines = cli("eval", "d", "-m", model_file, "-m", "swapped.safetensors", "--json").out.splitlines()
    assert [json.loads(line)["protocol"]["model"] for line in lines] == [str(model_file), "swapped.safetensors"]
    assert json.loads(lines[0])["ap50"] > json.loads(lines[1])["ap50"]


def test_confusion(tmp_path):
    scores = on_paper(tmp_path, [0, 100, 200], [(100, 2), 500, 0])
    assert confusion(scores) == {(0, 0): 1, (0, 1): 1, (0, NOTHING): 1, (NOTHING, 0): 1}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image_id": 5}, "does not have"),
        ({"category_id": 5}, "does not have"),
        ({"bbox": [1]}, "not COCO"),
        ({"score": None}, "finite"),
    ],
)
def test_bad_results(tmp_path, change, cause):
    on_paper(tmp_path, [0], [0])
    (row,) = json.loads((tmp_path / "results.json").read_text())
    with pytest.raises(Yolov3Error, match=cause):
        evaluate(tmp_path / "truth.json", results=write(tmp_path / "results.json", [row | change]))


def test_each_split_keeps_its_own_category_ids(tmp_path):
    row = {"image_id": 1.0, "category_id": 1, "bbox": [0, 0, 9, 9]}
    for split, names in {"val": "ab", "test": "ba"}.items():
        categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
        write(tmp_path / f"d/{split}.json", {"images": [{"id": 1}], "annotations": [row], "categories": categories})
    results = write(tmp_path / "results.json", [row | {"score": 1}])
    assert [evaluate(tmp_path / "d", results=results, split=split).voc12 for split in ("val", "test")] == [1, 1]
    with pytest.raises(Yolov3Error, match="give --split"):
        evaluate(tmp_path / "d", results=results, split="all")


def test_classes_are_matched_by_name_or_refused(tmp_path):
    save(squares((1, 0, RED)), tmp_path / "val/a.png")
    write(tmp_path / "val/a.xml", voc_xml([("tvmonitor", 17, 1, 32, 16), ("Potted_Plant", 65, 1, 80, 16)]))
    per_class = evaluate(tmp_path, square_finder(("tv", "potted plant")))["per_class"]
    assert (per_class["tvmonitor"]["ap"], per_class["Potted_Plant"]["ap"]) == (pytest.approx(1), 0)
    with pytest.raises(Yolov3Error, match="no class 'Potted_Plant'"):
        evaluate(tmp_path, square_finder(("tv", "cat")))
    assert evaluate(tmp_path, square_finder(("tv", "cat")), classes="tv").ap == pytest.approx(1)
    with pytest.raises(Yolov3Error, match="--names"):
        evaluate(tmp_path, square_finder(("0", "1")))


def test_the_command_and_its_report(cli, tmp_path, model_file):
    root = square_dataset(tmp_path / "d", 4, names=("<i>red", "蓝"))
    write(root / "labels/val/val0.txt", "0 0.5 0.5 0.5 0.5\n")
    save(squares(), root / "images/val/background.png")
    write(root / "images/val/broken.png", (root / "images/val/val1.png").read_bytes()[:60])
    done = cli("eval", "d", "--model", model_file, "--names", write(tmp_path / "n.txt", "<i>red\n蓝"))
    scores = json.loads((tmp_path / "runs/eval/scores.json").read_text())
    assert (done.status, scores["images"], scores["skipped"]) == (1, 5, 1) and "broken.png" in done.err
    page = (tmp_path / "runs/eval/report.html").read_text("utf-8")
    assert (
        "&lt;i&gt;red" in page
        and "<i>" not in page
        and "val0.png: 1 missed" in page
        and "COCO's" in page.replace("&#x27;", "'")
    )
    assert {source[:10] for source in re.findall(r'(?:src|href)="(.*?)"', page)} == {"data:image"}
    (root / "images/val/broken.png").unlink()
    again = json.loads(cli("eval", "d", "--results", "runs/eval/coco-results.json", "--json").out)
    assert again["ap"] == pytest.approx(scores["ap"]) and 0 < again["ap"] < 1


@pytest.mark.parametrize(("name", "opencv"), [(REAL_MODELS[0], (15.57, 31.77)), (REAL_MODELS[1], (14.53, 29.86))])
def test_real_models(data, tmp_path, name, opencv):
    model = load_model(data / "models" / f"{name}.weights", names=data / "models/coco.names")
    plain = tuple(replace(x, diou_beta=0) if isinstance(x, Yolo) else x for x in model.graph.layers)
    model = replace(model, graph=Graph(plain))  # OpenCV ignores the cfg's nms_kind
    exact, default = evaluate(data / "coco", model, precision="fp32"), evaluate(data / "coco", model, out=tmp_path)
    assert [100 * default.ap, 100 * default.ap50] == pytest.approx(opencv, abs=0.1)
    assert default.ap == pytest.approx(exact.ap, abs=0.001)
    truth = json.loads((data / "coco/annotations/instances_val2017.json").read_text())
    assert default.ap == pytest.approx(
        pycocotools(truth, json.loads((tmp_path / "coco-results.json").read_text()))[0], abs=1e-4
    )


@pytest.mark.parametrize("name", [pytest.param(REAL_MODELS[0], marks=pytest.mark.sweep), REAL_MODELS[1]])
def test_int8_keeps_the_ap_of_real_models(data, name):
    model = load_model(data / "models" / f"{name}.weights", names=data / "models/coco.names")
    exact = evaluate(data / "coco", model, precision="fp32")
    detector = Detector(model)
    detector.backend = Engine(model, "int8", target=TARGETS["avx512-vnni"])
    detector.pipeline = Pipeline(detector.backend, detector.names)
    assert "int8" in detector.backend.description
    assert evaluate(data / "coco", detector).ap == pytest.approx(exact.ap, abs=0.005)
