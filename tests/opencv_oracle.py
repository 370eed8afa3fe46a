"""Run under OpenCV 4: CFG WEIGHTS BATCH.npy OUT.npz. Saves each head's raw output and its decoded rows."""

import sys

import cv2
import numpy as np

cfg, weights, batch, out = sys.argv[1:]
net = cv2.dnn.readNetFromDarknet(cfg, weights)
net.enableWinograd(False)
net.setInput(np.load(batch).transpose(0, 3, 1, 2).astype(np.float32) / 255)
heads = sorted(int(name.split("_")[1]) for name in net.getUnconnectedOutLayersNames())
names = [name for head in heads for name in (f"conv_{head - 1}", f"yolo_{head}")]
np.savez(out, **dict(zip(names, net.forward(names))))
