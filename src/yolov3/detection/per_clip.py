"""Something that each video has of its own, such as its file, while the frames of several come mixed."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Generic, Self, TypeVar

from yolov3.media.video import Clip

Own = TypeVar("Own")


class PerClip(Generic[Own]):
    """A clip's context is entered at its first frame, and left when it has ended. Images share that of None."""

    def __init__(self, context_for: Callable[[Any], AbstractContextManager[Own]]) -> None:
        self._context_for = context_for
        self._open: dict[Clip | None, tuple[Own, ExitStack]] = {}

    def of(self, clip: Clip | None) -> Own:
        self.close_ended(clip)
        if clip not in self._open:
            stack = ExitStack()
            self._open[clip] = stack.enter_context(self._context_for(clip)), stack
        return self._open[clip][0]

    def close_ended(self, current: Clip | None = None) -> None:
        for clip in [clip for clip in self._open if clip is not current and (clip is None or clip.has_ended)]:
            self._open.pop(clip)[1].close()

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        remaining = ExitStack()  # which closes the others even if one fails
        for _, stack in reversed(self._open.values()):
            remaining.push(stack)
        self._open.clear()
        remaining.__exit__(*error)
