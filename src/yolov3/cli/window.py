"""The live view of `detect --show`. It uses Tk, which comes with Python."""

import math
import time
from collections import deque

from PIL import Image

from yolov3.detection.detections import Detections
from yolov3.errors import Yolov3Error
from yolov3.media.video import Clip
from yolov3.utils.terminal import plain

SCREEN_SHARE = 0.85


class Window:
    def __init__(self) -> None:
        try:
            import tkinter
        except ImportError:
            raise Yolov3Error("--show needs Python's tkinter; on Debian and Ubuntu, install python3-tk") from None
        try:
            self._root = tkinter.Tk()
        except tkinter.TclError as error:
            raise Yolov3Error(f"--show needs a screen ({error}); without one, use `yolov3 serve`") from None
        self._panes: dict[Clip | None, tkinter.Label] = {}  # one for each live source, and one for all else
        self._photos: dict[Clip | None, object] = {}  # Tk keeps no reference of its own
        self._times: deque[float] = deque(maxlen=30)
        self._is_open = True
        self._is_waiting = False
        self._seconds = 0.0
        self._root.protocol("WM_DELETE_WINDOW", lambda: self._press("q"))
        self._root.bind("<Key>", lambda event: self._press(event.keysym))

    def show(self, found: Detections, image: Image.Image) -> bool:
        """An image stays until a key is pressed, and a file plays no faster than life. Returns whether to go on."""
        root = self._root
        wait = found.clip is None
        self._put(image, found.clip if found.clip and found.clip.is_live else None)
        name = found.source if len(self._panes) == 1 else f"{len(self._panes)} sources"
        if found.clip and not found.clip.is_live and found.frame:
            due = self._times[-1] + found.seconds - self._seconds
            time.sleep(min(max(due - time.perf_counter(), 0), 1))
        self._seconds = found.seconds
        self._times.append(time.perf_counter())
        rate = (len(self._times) - 1) / max(self._times[-1] - self._times[0], 1e-9)
        status = "any key for the next" if wait else f"{rate:.1f} frames a second"
        root.title(plain(f"{name} - {status} - Q to stop"))
        self._is_waiting = wait
        root.update()
        while self._is_waiting:
            time.sleep(0.02)
            root.update()
        return self._is_open

    def close(self) -> None:
        self._root.destroy()

    def _put(self, image: Image.Image, live_clip: Clip | None) -> None:
        import tkinter

        from PIL import ImageTk

        root = self._root
        is_new = live_clip not in self._panes
        if is_new:
            self._panes[live_clip] = tkinter.Label(root, borderwidth=0)
        columns = math.ceil(math.sqrt(len(self._panes)))
        if is_new:
            for place, pane in enumerate(self._panes.values()):
                pane.grid(row=place // columns, column=place % columns)
        share = SCREEN_SHARE / columns
        room = share * root.winfo_screenwidth(), share * root.winfo_screenheight()
        image.thumbnail(room, Image.Resampling.BILINEAR, reducing_gap=1)
        self._photos[live_clip] = photo = ImageTk.PhotoImage(image, master=root)
        self._panes[live_clip].configure(image=photo)

    def _press(self, key: str) -> None:
        self._is_open = self._is_open and key not in ("q", "Q", "Escape")
        self._is_waiting = False
