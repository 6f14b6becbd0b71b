"""A cloud's diversity: counting its families, moving it when it is worn, and saying when it is depleted."""

from functools import cached_property
from typing import TYPE_CHECKING

from beliefkit.beliefs.history import Birth, History
from beliefkit.filters.particle.cloud import Cloud
from beliefkit.filters.particle.depletion import Families, WearTest, fewest_independent, founders, least_share
from beliefkit.filters.particle.models import CloudModel
from beliefkit.filters.particle.moves import Chains
from beliefkit.filters.particle.rescue import Rescue

if TYPE_CHECKING:
    from beliefkit.filters.particle.filter import ParticleFilter

_FOR_ODDS = 3  # The odds of static discrete states take this many times more particles than a mean does.


class Upkeep:
    """For a cloud that is meant to have `count` particles. Its verdict is `history.rank`."""

    def __init__(
        self,
        settings: "ParticleFilter",
        model: CloudModel,
        cloud: Cloud,
        history: History,
        rescue: Rescue | None,
        count: int,
    ) -> None:
        self.settings, self.model, self.cloud, self.history, self.rescue = settings, model, cloud, history, rescue
        self._fewest = fewest_independent(count)

    @cached_property
    def _is_worn(self) -> WearTest:
        return WearTest(self.cloud.space)

    def is_fixed(self) -> bool:
        """Whether nothing at all is random, so that weights give the exact answer and resampling could only hurt."""
        if self.history.is_noisy or self.settings.roughening or self.settings.inject is not None:
            return False
        return self.rescue.is_fixed(self.settings.resample_below) if self.rescue else self.model.is_deterministic

    def survey(self, ess: float) -> Families | None:
        """The cloud's families, if a reading with this effective sample size has it resampled, and it may be worn."""
        cloud = self.cloud
        if not ess < self.settings.resample_below * cloud.count or self.is_fixed():
            return None
        if self.history.rank or ess < self._fewest or self._is_worn(*cloud.sample_of_states(), cloud.count):
            return Families.of(cloud.points, cloud.space)
        return None

    def refresh(self, families: Families | None, ess: float) -> bool:
        """Before resampling: judge whether the cloud is depleted, and move it if it is worn. Gives whether it moved."""
        cloud, history = self.cloud, self.history
        is_bare, history.is_bare = history.is_bare, False
        if families is None:
            return False
        if is_bare and families.fewest < cloud.count / 2:  # They came in order, and are not relatives.
            self._shuffle()
            families = Families.of(cloud.points, cloud.space)
        self._judge(families.independent(ess, cloud.count), families.rank)
        is_worn = history.rank or families.fewest < least_share(cloud.count) * cloud.count
        chains = self.rescue.refresh(families) if self.rescue and is_worn else None
        if chains is not None:
            self.move(chains)
        return chains is not None

    def move(self, chains: Chains) -> None:
        """Make the cloud that of these chains."""
        assert self.rescue is not None
        self.rescue.adopt(chains)
        self.history.is_bare, families = False, Families.of(self.cloud.points, self.cloud.space)
        self._judge(min(chains.founders(), families.fewest), families.rank)

    def judge_fixed(self, ess: float) -> None:
        """The weights of a full list of states are exact, however few of them are left."""
        self.history.rank = int(ess < self._fewest)
        if self.history.rank and self.rescue is not None:
            *_, start = self.history.backwards()
            self.history.rank = int(not (isinstance(start.rule, Birth) and start.rule.is_exhaustive))

    def judge_classes(self) -> None:
        """For a discrete model in which some states can never be reached from others."""
        if self.model.classes is not None and self.settings.inject is None:
            self.history.rank = int(founders(self.model.classes, self.history, self.cloud) < _FOR_ODDS * self._fewest)

    def _judge(self, independent: float, rank: int) -> None:
        """A depleted cloud stays so until it is worth enough particles again, in as many directions as before."""
        history = self.history
        history.rank = max(history.rank, rank, 1) if independent < self._fewest or rank < history.rank else 0

    def _shuffle(self) -> None:
        cloud, logs, order = self.cloud, self.cloud.log_weights, self.settings.rng.permutation(self.cloud.count)
        cloud.take(order)
        cloud.settle(logs[order])
        cloud.summarize()
        if self.rescue is not None:
            self.rescue.recorder.resampled(order)
