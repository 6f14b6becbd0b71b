"""Whether each track follows a real object: the equations of JIPDA (Mušicki and Evans, 2004).

An object that exists is in view or occluded, as in the second Markov chain of Mušicki, Evans and Stanković (1994).
"""

from typing import NamedTuple

import numpy as np

SHOWN, CONFIRMED, FORGOTTEN = 0.5, 0.95, 0.01  # Probabilities of existence.
WORTH_KEEPING = 0.05  # A tentative track goes when it is this much less likely than one just born.
_REAPPEARING = 0.05  # An occlusion lasts twenty frames on average.
# A real detector's false readings are not independent: they recur for a few frames. So one frame multiplies a tentative
# track's odds by 30 at most, and a new track is 16 times as likely to end, an excess that each reading cuts by 30%.
# These figures serve the pedestrian sequences and the simulations of docs/objects.md alike.
_MOST_EVIDENCE, _INFANT_RISK, _MOST_INFANT_RISK, _MATURING = 30.0, 15.0, 0.15, 0.7
_TINY = 1e-12


class Existence(NamedTuple):
    """An entry for each track.

    Attributes:
        ids: 0 for a track that is still tentative.
        probs: The probability that its object exists.
        hidden: The probability that the object is occluded, if it exists.
        youth: 1 at birth, and less with each reading.
        floors: The probability below which the track is dropped.
        readings: The index of the last frame's reading that it more likely than not gave, or -1.
    """

    ids: np.ndarray
    probs: np.ndarray
    hidden: np.ndarray
    youth: np.ndarray
    floors: np.ndarray
    readings: np.ndarray

    @classmethod
    def known(cls, count: int) -> "Existence":
        zeros = np.zeros(count)
        return cls(np.arange(1, count + 1), zeros + 1, zeros, zeros, zeros + FORGOTTEN, np.full(count, -1))

    def predicted(self, survival: float, occlusion: float) -> "Existence":
        risk = min(_INFANT_RISK * (1 - survival), _MOST_INFANT_RISK)
        probs = self.probs * (survival - survival * risk * self.youth)
        return self._replace(probs=probs, hidden=occlusion + self.hidden * (1 - _REAPPEARING - occlusion))

    def detectable(self, detection: float) -> np.ndarray:
        """The probability that each track gives a reading, kept below 1 so that it has odds."""
        return self.probs * (1 - self.hidden) * (detection * (1 - _TINY))

    @property
    def unsettled(self) -> np.ndarray:
        """Whether each track is tentative or just born. Its belief may be so wide that a mixture would stay so."""
        return (self.ids == 0) | (self.youth == 1)

    def initiating(self, track: np.ndarray, ratios: np.ndarray, nis: np.ndarray) -> np.ndarray:
        """The likelihood ratios of pairs, where an unsettled track takes only its nearest reading.

        As in two-point initiation, the second reading only fixes the rates: a vague birth does not count against it.
        """
        least = np.full(len(self.ids), np.inf)
        np.fmin.at(least, track, nis)
        second = (self.youth == 1)[track] & (ratios > 0)
        ratios = np.where(second, np.maximum(ratios, np.exp(-nis / 2)), ratios)
        return np.where(self.unsettled[track] & (nis > least[track]), 0.0, ratios)

    def corrected(self, detectable: np.ndarray, detected: np.ndarray) -> "Existence":
        """From the probability that each track gives a reading, before the frame and after it."""
        # r = p + (1 − p) (r − q) / (1 − q), where q is `detectable` and p is `detected`
        missed = np.maximum(1 - detected, 0) / (1 - detectable)
        probs = np.minimum(np.maximum(detected + missed * (self.probs - detectable), _TINY), 1)
        hidden = np.minimum(missed * self.probs * self.hidden / probs, 1)
        return self._replace(probs=probs, hidden=hidden, youth=self.youth * _MATURING**detected)

    def tempered(self, earlier: "Existence") -> "Existence":
        """With no tentative track's odds far above its `earlier` ones."""
        most = _MOST_EVIDENCE * earlier.probs / (1 + (_MOST_EVIDENCE - 1) * earlier.probs)
        return self._replace(probs=np.where(self.ids, self.probs, np.minimum(self.probs, most)))

    def renewed(self, kept: np.ndarray, fresh: float, unexplained: np.ndarray, readings: np.ndarray) -> "Existence":
        """Those that are `kept`, and then a tentative track for each of some readings."""
        zeros, floor = np.zeros(len(readings), np.int64), min(WORTH_KEEPING * fresh, FORGOTTEN / 2)
        new = zeros, fresh * unexplained, zeros, zeros + 1, zeros + floor, readings
        return Existence(*(np.concatenate([old[kept], more]) for old, more in zip(self, new, strict=True)))

    def confirmed(self, last_id: int) -> tuple["Existence", int]:
        """With the next ids for the tentative tracks that are now likely enough; and the last id given."""
        (rows,) = ((self.probs > CONFIRMED) & (self.ids == 0)).nonzero()
        ids, floors = self.ids.copy(), self.floors.copy()
        ids[rows], floors[rows] = np.arange(last_id + 1, last_id + 1 + len(rows)), FORGOTTEN
        return self._replace(ids=ids, floors=floors), last_id + len(rows)
