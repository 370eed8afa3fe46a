"""The life of a track: it starts at a strong box, is confirmed by being seen again, and ends when it stays away."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

SIGHTINGS_TO_CONFIRM = 3
SECONDS_TO_CONFIRM = 0.5  # where frames are so far apart, two sightings are enough
LOST_SECONDS = 5  # how long a confirmed track waits for its object
LOST_FRAMES = 2  # the least number of frames that any track waits
NEW_LOST_SECONDS = 0.2  # a track that is not yet confirmed waits for the shorter of these
NEW_LOST_FRAMES = 8


class Match(Enum):
    """How a track came by a box."""

    OVERLAP = auto()  # the box was where it was expected
    NEARBY = auto()
    GUESS = auto()  # it was so far away that only a third box can show the two to be one object


@dataclass(eq=False, slots=True)
class Track:
    first_xyxy: list[float]
    first_seen: float
    last_seen: float
    class_id: int  # the one with the most votes
    id: int = 0  # from 1, once it is confirmed
    sightings: int = 1
    misses: int = 0  # frames since it was last seen
    latest_match: Match = Match.OVERLAP
    has_ended: bool = False
    votes: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def is_guess(self) -> bool:
        return self.latest_match is Match.GUESS

    @property
    def is_proven(self) -> bool:
        has_lasted = self.last_seen - self.first_seen >= SECONDS_TO_CONFIRM
        return self.sightings >= SIGHTINGS_TO_CONFIRM or (has_lasted and not self.is_guess)

    def see(self, seconds: float, match: Match) -> None:
        self.last_seen = seconds
        self.sightings += 1
        self.misses = 0
        self.latest_match = match

    def vote(self, class_id: int, confidence: float) -> None:
        self.votes[class_id] += confidence
        if self.votes[class_id] > self.votes[self.class_id]:
            self.class_id = class_id

    def is_given_up(self, seconds: float) -> bool:
        if self.misses < LOST_FRAMES:
            return False
        unseen = seconds - self.last_seen
        if self.id:
            return unseen > LOST_SECONDS
        return unseen > NEW_LOST_SECONDS or self.misses >= NEW_LOST_FRAMES
