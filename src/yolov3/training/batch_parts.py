"""How several processes agree to take each batch in parts, once one of them has run out of memory."""

from yolov3.errors import Yolov3Error

PARTS_VARIABLE = "YOLOV3_BATCH_PARTS"


class BatchTooLargeError(Yolov3Error):
    """One of several devices ran out of memory. Our launcher starts them again; torchrun's user reads the message."""

    def __init__(self, parts: int) -> None:
        super().__init__(f"out of memory; resume with {PARTS_VARIABLE}={parts} set, to take each batch in parts")
        self.parts = parts
