"""Writing a cloud's history as it goes through a series, and keeping that within bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from beliefkit import memory
from beliefkit.beliefs.continuous import Continuous
from beliefkit.beliefs.history import FLAGS, SEED, WITNESS, Birth, History, Stretch, linked
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.source import Source
from beliefkit.filters.particle.cloud import Cloud
from beliefkit.filters.particle.cloud_kernels import WEIGH
from beliefkit.filters.particle.injection import source_of
from beliefkit.filters.particle.models import NativeModel

LEAST_BYTES = 64 << 20  # The cap for a small cloud. A large one may hold four copies of itself, or one and 80 MB.
_MORE_BYTES = 80 << 20
_NUMBERS = 1024  # From this many to twice as many of each particle's random numbers are remembered.
_LONGEST_GAP = 4096  # In random numbers, between two copies of the cloud.
_IDLE = 64  # The least ticks between copies of a cloud that has never been moved.
_LARGEST_SHARED = 1 << 20  # The bytes of a series that a belief may keep alive for the sake of its last rows.
_BLOCK, _FEWEST_IN_BLOCKS = 1 << 22, 1 << 13  # In ancestors.
_NO_BLOCK = np.empty(0, np.int32)


class Recorder:
    """It notes steps in batches: those from `first` on are not yet in the history."""

    def __init__(self, history: History, model: NativeModel, cloud: Cloud) -> None:
        self.history, self.model, self.cloud = history, model, cloud
        self.layout, rows = model.as_rows()
        self.take(rows)
        self._moves, self._ticks = model.counts()
        slots = model.passes.slots
        self._numbers, self._tick_size = slots.length + slots.keyed, self.layout.tick_size(self.rows)
        size = 8 * cloud.size * cloud.room
        self._cap = max(LEAST_BYTES, min(4 * size, size + _MORE_BYTES))
        self._gap = min(256, 8 + size // 16384)  # In ticks, between copies. They then cost little beside the steps.
        self._block: np.ndarray = _NO_BLOCK
        self._states: Any = None  # The particles before the steps to come, if they have been kept.
        if not model.passes.launcher.constants.compiled and slots.keyed:  # Python may draw in ways of its own.
            history.is_fragile = True

    def take(self, rows: np.ndarray) -> None:
        """These are the steps to come."""
        whole = rows.view(np.uint64)
        self.first, self.rows, self.seeds, self.flags = 0, rows, whole[:, SEED], whole[:, FLAGS]

    def start_from(self, belief: Continuous) -> None:
        """The cloud is this belief, or has just been drawn from it."""
        space = self.cloud.space
        if isinstance(belief, Particles):
            self.start(Source.samples(belief.states, belief.weights, space), belief.states.T, is_tested=False)
        elif (source := source_of(belief, space)) is not None:
            self.start(source, self.cloud.copy_of_states())
        else:
            self.start_from(Particles(self.cloud.points, rotations=space.rotations))

    def start(self, source: Source, states: np.ndarray, is_tested: bool = True) -> None:
        """Forget what came before: the particles, as columns, were just drawn from this source."""
        history = self.history
        history.forget()
        history.is_due = history.has_moved = history.is_noisy = False
        history.is_fixed = None
        self._append(Birth(source, is_tested=is_tested).stretch(states))

    def prepare(self, step: int, given: np.ndarray | None = None) -> int:
        """Keep the particles if that is due, and give how many steps can go by before it may be due again.

        `given` are the same particles, if they need no copying.
        """
        history, cap = self.history, self._cap
        is_due = history.is_due or history.is_fragile or history.numbers - history.kept_numbers >= _LONGEST_GAP
        if history.size > cap or (is_due and self.model.moves[step]):
            if history.size > cap or history.numbers > 2 * _NUMBERS:
                self._trim((cap - 8 * self.cloud.size * self.cloud.count) // 2)
            self._states = self.cloud.copy_of_states() if given is None else given
            history.kept_at, history.kept_numbers, history.is_due = history.ticks, history.numbers, False
            history.size += 8 * self.cloud.size * self.cloud.count
        if history.is_due or history.is_fragile:
            return 1
        by_numbers = (_LONGEST_GAP - history.numbers + history.kept_numbers) // max(1, self._numbers)
        return max(1, min(by_numbers, (cap - history.size) // (2 * self._tick_size)))

    def _trim(self, room: int) -> None:
        """Drop the oldest stretches, up to one at which a replay can begin."""
        history, stretches, count, numbers, size = self.history, [], 0, 0, 0
        for stretch in history.backwards():
            numbers, size = numbers + stretch.numbers, size + stretch.size
            if size > room:
                break
            stretches.append(stretch)
            if stretch.is_anchor:
                count = len(stretches)
                if numbers >= _NUMBERS:
                    break
        kept = stretches[:count][::-1]
        history.last, history.ancestors = linked(kept), history.ancestors if kept else None
        history.numbers, history.size = sum(each.numbers for each in kept), sum(each.size for each in kept)
        history.size += 0 if history.ancestors is None else 4 * len(history.ancestors)

    def add(self, end: int, rows: np.ndarray | None = None) -> None:
        """Note the steps before `end`. `rows` stand for theirs."""
        first, history, self.first = min(self.first, end), self.history, end
        moves, ticks = self._moves[end] - self._moves[first], self._ticks[end] - self._ticks[first]
        if end > first:
            numbers, rows = moves * self._numbers, self.rows[first:end] if rows is None else rows
            history.has_moved |= moves > 0
            history.is_noisy |= numbers > 0
            size = ticks * self._tick_size
            self._append(Stretch(None, None, None, self.layout, rows, None, None, ticks, numbers, size))

    def _append(self, stretch: Stretch) -> None:
        history, (_, _, states, rule, rows, draws, keys, ticks, numbers, size) = self.history, stretch
        history.ticks += ticks
        history.numbers += numbers
        history.size += size
        if self._states is not None:
            states, size = self._states, size + 8 * self.cloud.size * self.cloud.count
        if history.ancestors is not None:
            size += 4 * len(history.ancestors)
        history.last = Stretch(history.last, history.ancestors, states, rule, rows, draws, keys, ticks, numbers, size)
        history.ancestors = self._states = None

    def add_birth(self, step: int, source: Source, draws: np.ndarray) -> None:
        """Note a step whose particles were injected between its move and its reading."""
        moved, weighed = self.rows[[step, step], None]
        moved.view(np.int64)[0, FLAGS] &= ~WEIGH
        self.add(step + 1, moved)
        self._append(Birth(source, is_start=False).stretch(None, draws))
        weighed.view(np.int64)[0, FLAGS] = WEIGH
        self._append(Stretch(None, None, None, self.layout, weighed))

    def reject(self) -> None:
        """The last reading was not used."""
        if self.history.last is not None and self.history.last.rows is not None:
            self.history.last.rows.view(np.int64)[-1, FLAGS] &= ~WEIGH

    def witness(self, step: int) -> None:
        """Note what the reading, which is not yet accepted, did to one particle."""
        self.cloud.witness(self.rows[step, WITNESS:])

    def _kept(self, ancestors: np.ndarray) -> np.ndarray:
        """A copy. Those of a large cloud share blocks of large pages, since small pages are slow to touch."""
        count = len(ancestors)
        if not (
            _FEWEST_IN_BLOCKS <= count < _BLOCK // 4 and self.model.steps > 8 and isinstance(ancestors, np.ndarray)
        ):
            return ancestors.astype(np.int32)
        if len(self._block) < count:
            self._block = memory.empty(_BLOCK // 2 - 1).view(np.int32)
        kept, self._block = self._block[:count], self._block[count:]
        kept[:] = ancestors
        return kept

    def resampled(self, ancestors: np.ndarray) -> None:
        history = self.history
        if history.last is not None:
            earlier, later = history.ancestors, self._kept(ancestors)
            history.size += 4 * (len(later) - (0 if earlier is None else len(earlier)))
            history.ancestors = later if earlier is None else on_host(earlier)[on_host(later)]
        history.is_due |= history.ticks - history.kept_at >= (
            self._gap if history.paid_until else max(self._gap, _IDLE)
        )

    def rewrite(self, new: Sequence[Stretch]) -> None:
        """Put new stretches in the place of the latest ones. The first of the new says what comes before it."""
        history = self.history
        history.last, history.ancestors, history.is_due = linked(new, new[0].before), None, True
        history.numbers, history.size = (
            sum(each.numbers for each in history.backwards()),
            sum(each.size for each in history.backwards()),
        )

    def fetch(self) -> None:
        """Bring to the host what a GPU has kept."""
        history = self.history
        stretches = list(history.backwards())[::-1]
        history.last = linked(
            each._replace(states=on_host(each.states), ancestors=on_host(each.ancestors)) for each in stretches
        )
        history.ancestors = on_host(history.ancestors)

    def finish(self, on_card: bool) -> None:
        """Leave nothing in the history that a belief should not keep alive."""
        history = self.history
        if on_card:
            self.fetch()
        if self.rows.nbytes > _LARGEST_SHARED:
            stretches = list(history.backwards())[::-1]
            history.last = linked(
                each if each.rows is None else each._replace(rows=each.rows.copy()) for each in stretches
            )


def on_host(array: Any) -> Any:
    return array if array is None or isinstance(array, np.ndarray) else array.get()
