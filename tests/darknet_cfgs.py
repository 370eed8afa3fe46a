"""Small cfgs that between them have the layers and heads of YOLOv2, EfficientNet, BiFPN, YOLOv7 and Gaussian YOLO."""

from support import write

from yolov3 import load_model


def section(name, **keys):
    return f"[{name}]\n" + "".join(f"{key.rstrip('_')}={value}\n" for key, value in keys.items()) + "\n"


def conv(filters, size=1, stride=1, activation="leaky", **keys):
    return section("convolutional", filters=filters, size=size, stride=stride, pad=1, activation=activation, **keys)


def head(name="yolo", values=5, activation="linear", **keys):
    anchors = {"mask": "0,2", "anchors": "6,9, 14,10, 20,24", "num": 3}
    return conv(2 * (values + 3), activation=activation) + section(name, classes=3, **anchors, **keys)


STEM = section("net", width=48, height=32, channels=3) + conv(8, 3, 2, batch_normalize=1)
SQUEEZE = section("avgpool") + conv(4)
# OpenCV 4 reads the first three. Of a shortcut's several layers, it would add only the first.
CFGS = {
    "yolov2": [
        *(STEM, section("reorg", stride=2), section("route", layers=0), conv(6, 3, 2), section("route", layers="1,3")),
        conv(16, activation="linear"),
        section("region", anchors="1.5,2.25, 4,3", classes=3, num=2, coords=4, softmax=1, thresh=0),
    ],
    "attention": [
        *(STEM, SQUEEZE, conv(8, activation="logistic"), section("scale_channels", from_=-4)),
        *(conv(8, activation="logistic"), section("sam", from_=-2)),
        head(),
    ],
    "new_coords": [STEM, conv(8, 3, 2), head(activation="logistic", new_coords=1, scale_x_y=2, nms_kind="diounms")],
    "hard": [
        *(STEM, conv(8, 3, activation="hard_swish", groups=8), SQUEEZE, conv(8, activation="hard_sigmoid")),
        *(section("scale_channels", from_=-4), conv(8, activation="hard_mish"), section("reorg3d", stride=2)),
        *(conv(1, activation="logistic"), section("scale_channels", from_=-2, scale_wh=1, activation="relu6")),
        head("Gaussian_yolo", values=9, scale_x_y=1.1, nms_kind="diounms", beta_nms=0.8),
    ],
    "weighted": [
        *(STEM, conv(5), conv(12), conv(8)),
        section("shortcut", from_="0,1,2", weights_type="per_channel", weights_normalization="relu", activation="mish"),
        section("shortcut", from_=1, weights_type="per_feature", weights_normalization="softmax"),
        section("shortcut", from_="-1,2", weights_type="per_feature"),
        section("shortcut", from_="-2,0", activation="leaky"),
        head(nms_kind="greedynms"),
    ],
}


def seeded_model(name, folder):
    """Its cfg is `folder`/source.cfg."""
    return load_model(write(folder / "source.cfg", "".join(CFGS[name])), allow_untrained=True).in_memory()
