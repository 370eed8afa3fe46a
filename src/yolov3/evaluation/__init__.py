"""How well detections match a dataset's labels."""
