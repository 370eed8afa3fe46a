"""Files to boxes on other runtimes, in the pipeline that an expert would write for throughput.

Each core decodes, runs and suppresses its own images. Images are padded only to the stride, as ours are, and each
shape has its own compiled network, which takes bytes as they are decoded. Compiling is not timed.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
from opencv_detect import suppress
from peers import THREADS, cv2, onnxruntime, openvino

from yolov3 import Model
from yolov3.formats.onnx import to_onnx
from yolov3.ops.decoding import logit, sigmoid
from yolov3.ops.resizing import Placement
from yolov3.ops.size import Size

CONF = 0.25
Network = Callable[[np.ndarray], Sequence[np.ndarray]]  # a BGR canvas to raw heads, [1, channels, rows, columns]
MakeNetwork = Callable[[Size], Network]


def openvino_networks(model: Model) -> MakeNetwork:
    core = openvino.Core()
    original = core.read_model(to_onnx(model).SerializeToString())
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": THREADS, "INFERENCE_NUM_THREADS": THREADS}

    @cache
    def compiled(canvas: Size) -> openvino.CompiledModel:
        network = original.clone()
        network.reshape([1, 3, canvas.height, canvas.width])
        steps = openvino.preprocess.PrePostProcessor(network)
        steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
        steps.input().preprocess().convert_element_type(openvino.Type.f32).reverse_channels().scale(255)
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        return core.compile_model(steps.build(), "CPU", settings)

    def make(canvas: Size) -> Network:
        request = compiled(canvas).create_infer_request()
        return lambda bgr: request.infer(bgr[None], share_inputs=True, share_outputs=True).to_tuple()

    return make


def onnxruntime_networks(model: Model) -> MakeNetwork:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda _: lambda bgr: session.run(None, {"images": cv2.dnn.blobFromImage(bgr, 1 / 255, swapRB=True)})


def padded(bgr: np.ndarray, placement: Placement) -> np.ndarray:
    left, top = placement.corner
    width, height = placement.content
    canvas = np.full((placement.canvas.height, placement.canvas.width, 3), placement.padding, np.uint8)
    cv2.resize(bgr, placement.content, canvas[top : top + height, left : left + width])
    return canvas


def folder_pipeline(model: Model, make_network: MakeNetwork, paths: Sequence[Path]) -> Callable[[], list[np.ndarray]]:
    pool = ThreadPoolExecutor(THREADS)
    network_of = cache(lambda thread, canvas: make_network(canvas))
    resizer = model.resizer
    layouts = model.graph.head_layouts()

    def detect(path: Path) -> np.ndarray:
        bgr = cv2.imread(str(path))
        placement = resizer.fit(Size(bgr.shape[1], bgr.shape[0]))
        heads = network_of(threading.get_ident(), placement.canvas)(padded(bgr, placement))
        parts = []
        for head, layout in zip(heads, layouts):
            raw = head.reshape(len(layout.anchors), -1, *head.shape[2:])
            anchor, row, column = np.nonzero(raw[:, 4] > logit(CONF))
            passed = raw[anchor, :, row, column]
            centre = (sigmoid(passed[:, :2]) + np.column_stack([column, row])) * layout.stride
            size = np.exp(passed[:, 2:4]) * np.array(layout.anchors)[anchor]
            parts.append(np.hstack([centre - size / 2, size, sigmoid(passed[:, 4:5]) * sigmoid(passed[:, 5:])]))
        rows = np.concatenate(parts)
        box, class_id = np.nonzero(rows[:, 4:] > CONF)
        return suppress(rows[box, :4], rows[box, 4 + class_id], class_id)

    def run() -> list[np.ndarray]:
        cv2.setNumThreads(1)
        try:
            return list(pool.map(detect, paths))
        finally:
            cv2.setNumThreads(THREADS)

    return run
