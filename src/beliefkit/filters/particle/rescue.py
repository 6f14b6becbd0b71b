"""Keeping a cloud from collapsing: when to move it, within what budget, and what a move does to its history."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from beliefkit.beliefs.history import Birth
from beliefkit.filters.particle.cloud import Cloud
from beliefkit.filters.particle.depletion import Families
from beliefkit.filters.particle.history import Recorder
from beliefkit.filters.particle.moves import Chains
from beliefkit.filters.particle.samples import tested_source
from beliefkit.filters.particle.tempering import Tempered, pick, temper
from beliefkit.filters.particle.window import Window, choose, probe_count

# Each tick of the filter pays for this many of replay, and up to `_CREDIT` may be owed. Past that, only a sharp reading
# is tempered, over a short window.
_INCOME, _CREDIT, _SHORT = 30, 20_000, 64
_SOUND = 0.7  # Where adjacent particles differ by this share of what distant ones do, they need not move.
_ANCHORS = 8  # In a window, once it has been rewritten.
_FOR_SMOOTHING = 2.5  # A smoother's windows are longer, so that later readings still move earlier states.


class Rescue:
    """`rewritten` is told of each move: the new paths' states before each step of its window."""

    def __init__(self, recorder: Recorder, cloud: Cloud, rng: np.random.Generator, on_card: bool) -> None:
        self.recorder, self.history, self.model, self.cloud = recorder, recorder.history, recorder.model, cloud
        self.rng, self._on_card = rng, on_card
        self.rewritten: Callable[[list[Any]], None] | None = None

    @property
    def is_overdrawn(self) -> bool:
        return self.history.paid_until - self.history.ticks > _CREDIT / _INCOME

    @property
    def can_refresh(self) -> bool:
        return not self.is_overdrawn and self.history.ticks >= self.history.idle_until

    def _pay(self, window: Window | None, count: int) -> None:
        """A model with no noise needs rare long moves, so only it can save up."""
        history = self.history
        since = max(history.paid_until, history.ticks) if history.is_noisy else history.paid_until
        history.paid_until = since + (0 if window is None else math.ceil(window.replay.cost / count / _INCOME))

    def _rest(self) -> None:
        """The cloud will go on looking worn, so do not try again at once."""
        self.history.idle_until = self.history.ticks + max(self.history.window, 8)

    def is_fixed(self, share: float) -> bool:
        """Whether the cloud began as bare samples, and has since moved with no noise."""
        history = self.history
        if history.is_noisy or not history.has_moved:
            return False
        if history.is_fixed is None:
            *_, first = None, *(stretch.rule for stretch in history.backwards())
            source = tested_source(first, self.cloud.space) if isinstance(first, Birth) else None
            # Uneven weights suggest a cloud that is moved by the caller, between the filter's steps.
            even = source is not None and share * len(source.weights) * (source.weights @ source.weights) <= 1
            history.is_fixed = bool(source and even and source.is_cloud and not source.counts[0])
        return history.is_fixed

    def _window(self, weights: np.ndarray) -> tuple[Window | None, np.ndarray]:
        """And the typical particles that it was chosen by."""
        if self._on_card:
            self.recorder.fetch()
        items = pick(weights, min(probe_count(self.cloud.space), self.cloud.count), self.rng)
        limits = _SHORT if self.is_overdrawn else math.inf, _FOR_SMOOTHING if self.rewritten else 1
        return choose(self.history, self.model, items, self.cloud.states[:, items], self.rng, *limits), items

    def temper(self, reach: float) -> Tempered | None:
        """For a reading whose weights are not yet accepted. The cloud stays as it is."""
        cloud, logs = self.cloud, self.cloud.log_weights
        window, typical = self._window(np.exp(logs))
        if window is None or window.uncovered:
            self._rest()
        tempered = window and temper(window, cloud.states, logs, cloud.scores(), typical, reach, self.rng)
        self._pay(window, cloud.count)
        return tempered

    def refresh(self, families: Families) -> Chains | None:
        """Resample and move a cloud that is worn down, if that can help and be paid for."""
        cloud = self.cloud
        if not self.can_refresh:
            return None
        weights, chains = np.exp(cloud.log_weights), None
        window, _ = self._window(weights)
        if window and not window.is_opaque and window.uncovered < families.rank:
            count = window.room(cloud.count)
            if count >= min(cloud.count, 4 * families.fewest):
                items = pick(weights, count, self.rng)
                chains = Chains(window, items, cloud.states[:, items], None, count, self.rng)
                chains = chains if chains.can_move else None
        if chains is not None:
            chains.mix(1.0, families.directions[families.counts < _SOUND * cloud.count])
        if window is None or window.uncovered or chains is None:
            self._rest()
        self._pay(window, cloud.count)
        return chains

    def adopt(self, chains: Chains) -> None:
        """Make the chains the cloud, and their paths its history."""
        replay, paths = chains.replay, chains.paths
        self.cloud.replace(chains.states.T, chains.ancestors)
        if chains.window.is_opaque:
            self.history.forget()
            return
        every = 1 + replay.moves // _ANCHORS
        first, *rest = (stretch for stretch, _ in replay.pieces(paths, every))
        if (before := replay.stretches[0].before) is not None and not chains.window.is_cut:
            first = first._replace(
                before=before, ancestors=paths.origins.astype(np.int32), size=first.size + 4 * len(paths.origins)
            )
        self.recorder.rewrite([first, *rest])
        if self.rewritten is not None:
            self.rewritten([stretch.states for stretch, is_cut in replay.pieces(paths, None) if is_cut])
