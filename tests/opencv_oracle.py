"""Run under OpenCV 4: CFG WEIGHTS BATCH.npy OUT.npz HEAD... Saves each head's raw output and its decoded rows."""

import sys

import cv2
import numpy as np

cfg, weights, batch, out, *heads = sys.argv[1:]
net = cv2.dnn.readNetFromDarknet(cfg, weights)
net.enableWinograd(False)
net.setInput(np.load(batch).transpose(0, 3, 1, 2).astype(np.float32) / 255)
is_region = "detection_out" in net.getLayerNames()
names = [name for head in heads for name in (f"conv_{int(head) - 1}", "detection_out" if is_region else f"yolo_{head}")]
np.savez(out, *net.forward(names))
