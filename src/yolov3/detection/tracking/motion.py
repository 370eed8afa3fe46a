"""Where each track's box is expected to be: a Kalman filter with constant velocity, over real time.

The two axes move independently and have the same noise, so one 2×2 covariance of position and velocity serves both.
Noise is measured in the box's own size, so near and far objects behave alike.

An object that goes behind something gets an ever smaller box, whose centre moves at half its speed. So a track is slow
to shrink, and a smaller box moves it only as far as it takes to hold that box.
"""

import math

import numpy as np

MEASUREMENT_VARIANCE = 0.05**2  # of a detected centre
ACCELERATION_NOISE = 0.5  # the variance that a velocity, in sizes a second, gains in a second
FIRST_VELOCITY_VARIANCE = 20.0**2  # a new object may be moving at any speed
GROWTH_GAIN = 0.5  # how far a width or height moves towards a larger one that is detected
SHRINKING_SECONDS = 1  # how long it takes to follow a smaller one


class Motion:
    """Parallel arrays, with a row for each track."""

    def __init__(self) -> None:
        self.cxcywh = np.empty((0, 4))
        self.velocity = np.empty((0, 2))  # pixels a second
        self.covariance = np.empty((0, 2, 2))
        self._shrinking_gain = 0.0

    @property
    def uncertainty(self) -> np.ndarray:
        """The standard deviation of each centre, in the object's sizes."""
        return np.sqrt(self.covariance[:, 0, 0])

    def predict(self, elapsed: float) -> None:
        transition = np.array([[1, elapsed], [0, 1]])
        noise = ACCELERATION_NOISE * np.array([[elapsed**3 / 3, elapsed**2 / 2], [elapsed**2 / 2, elapsed]])
        self.cxcywh[:, :2] += self.velocity * elapsed
        self.covariance = transition @ self.covariance @ transition.T + noise
        self._shrinking_gain = 1 - math.exp(-elapsed / SHRINKING_SECONDS)

    def doubt_velocity(self, rows: list[int], unseen: np.ndarray) -> None:
        """These tracks may have taken any new course since they were last seen, so many seconds ago."""
        effect = np.stack([unseen, np.ones_like(unseen)], 1)  # of a change of velocity, on position and velocity
        self.covariance[rows] += FIRST_VELOCITY_VARIANCE * effect[:, :, None] * effect[:, None, :]

    def correct(self, rows: np.ndarray, cxcywh: np.ndarray) -> None:
        """These tracks were seen at these boxes."""
        covariance = self.covariance[rows]
        gain = covariance[:, :, 0] / (covariance[:, :1, 0] + MEASUREMENT_VARIANCE)
        residual = cxcywh - self.cxcywh[rows]
        shift = residual[:, :2]
        growth = residual[:, 2:]
        slack = np.maximum(-growth / 2, 0)
        shift = np.sign(shift) * np.maximum(abs(shift) - slack, 0)
        size_gain = np.where(growth > 0, max(GROWTH_GAIN, self._shrinking_gain), self._shrinking_gain)
        self.cxcywh[rows] += np.concatenate([gain[:, :1] * shift, size_gain * growth], 1)
        self.velocity[rows] += gain[:, 1:] * shift
        self.covariance[rows] = covariance - gain[:, :, None] * covariance[:, None, 0]

    def add(self, cxcywh: np.ndarray) -> None:
        covariance = np.diag([MEASUREMENT_VARIANCE, FIRST_VELOCITY_VARIANCE])
        self.cxcywh = np.concatenate([self.cxcywh, cxcywh])
        self.velocity = np.concatenate([self.velocity, np.zeros((len(cxcywh), 2))])
        self.covariance = np.concatenate([self.covariance, np.tile(covariance, (len(cxcywh), 1, 1))])

    def keep(self, mask: np.ndarray) -> None:
        self.cxcywh = self.cxcywh[mask]
        self.velocity = self.velocity[mask]
        self.covariance = self.covariance[mask]
