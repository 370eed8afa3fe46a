"""Choose the settings that were left open, to suit the model, the data and the machine."""

import os

import torch

from yolov3.backends.native.target import host_target
from yolov3.model.model import Model
from yolov3.model.network import best_device, find_device
from yolov3.options.training import Settings
from yolov3.training.backbones import has_mobile_backbone
from yolov3.training.cpu_precision import is_bfloat16_faster
from yolov3.training.starting import Start
from yolov3.utils.cores import usable_cores

LEARNING_RATES = {"muon": 0.003, "adamw": 0.002, "sgd": 0.01}
WEIGHT_DECAYS = {"muon": 0.05, "adamw": 0.05, "sgd": 0.0005}
PRETRAINED_RATE = 0.5
PRETRAINED_FREEZE = 0.1
MOBILE_FIXED_STRIDE = 8  # its first layers hold 3% of its backbone's weights, and would take nearly half of each step

IMAGES_SEEN = 20_000
MIN_EPOCHS = 30
MAX_EPOCHS = 300
MAX_WORKERS = 12

CPU_BATCH = 8
GPU_BATCHES = (16, 32, 64)
CLASSIFIER_BATCH_FACTOR = 4
MIN_STEPS_PER_EPOCH = 100  # with fewer, a larger batch would learn less in the same epochs
GPU_BYTES_PER_PIXEL = 3000  # YOLOv3's activations in 16 bits, held once by a plain step and once by a recorded one

# Searching cuDNN's algorithms and compiling take minutes, which only a run of this length repays.
LONG_RUN_MINUTES = 30
LONG_RUN_IMAGES = 2_000_000


def resolve(settings: Settings, start: Start, images: int, processes: int) -> Settings:
    """`settings`, with a value for each one. `images` is the number to train on."""
    device_name = chosen_device(settings.get("device"))
    device = find_device(device_name)
    threads = usable_threads(settings)
    is_pretrained = start.pretrained_layers > 0
    is_mobile = has_mobile_backbone(start.model.graph)
    suitable: Settings = {
        "batch": processes * default_batch(start.model, images // processes, _gpu_memory(device)),
        "workers": 0 if device.type == "cpu" else min(max(threads - 1, 1), MAX_WORKERS),
        "lr": LEARNING_RATES[settings["optimizer"]] * (PRETRAINED_RATE if is_pretrained else 1),
        "weight_decay": WEIGHT_DECAYS[settings["optimizer"]],
        "freeze": PRETRAINED_FREEZE if is_pretrained else 0.0,
        "fixed_stride": MOBILE_FIXED_STRIDE if is_pretrained and is_mobile else 0,
    }
    if "minutes" not in settings:
        suitable["epochs"] = min(max(IMAGES_SEEN // images, MIN_EPOCHS), MAX_EPOCHS)
    resolved = suitable | settings
    resolved["device"] = device_name
    resolved["threads"] = threads
    if "keep_classes" in settings:
        resolved["freeze"] = 1.0  # the old pyramids read the same backbone
    if not start.model.graph.heads:
        resolved["calibrate"] = False
    resolved["imgsz"] = str(start.model.size)
    if resolved["precision"] == "auto":
        _choose_precision(resolved, device, is_mobile)
    return resolved


def usable_threads(settings: Settings) -> int:
    cores = max(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    return min(settings.get("threads", cores), cores)


def chosen_device(wish: str | int | None) -> str:
    return best_device() if wish in (None, "auto") else str(wish)


def default_batch(model: Model, images: int, gpu_memory: int | None) -> int:
    """The batch of one device, which trains on `images` in each epoch."""
    factor = 1 if model.graph.heads else CLASSIFIER_BATCH_FACTOR
    if gpu_memory is None:
        return factor * CPU_BATCH
    fitting = gpu_memory // (GPU_BYTES_PER_PIXEL * model.size.width * model.size.height)
    largest = min(fitting, images // MIN_STEPS_PER_EPOCH)
    return factor * max((batch for batch in GPU_BATCHES if factor * batch <= largest), default=GPU_BATCHES[0])


def is_long_run(settings: Settings, images: int) -> bool:
    if "minutes" in settings:
        return settings["minutes"] >= LONG_RUN_MINUTES
    return settings["epochs"] * images >= LONG_RUN_IMAGES


def _gpu_memory(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return None if device.type == "cpu" else 0


def _choose_precision(settings: Settings, device: torch.device, is_mobile: bool) -> None:
    """16 bits where the hardware has them. Emulated, they are far slower than float32."""
    if device.type == "cuda":
        settings["precision"] = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    elif device.type == "cpu" and host_target().has("avx512bf16"):
        is_faster = settings["acceleration"] == "none" or is_bfloat16_faster(has_depthwise=is_mobile)
        settings["precision"] = "bf16" if is_faster else "fp32"
    else:
        settings["precision"] = "fp32"
