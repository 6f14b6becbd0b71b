"""A belief as weighted particles that sample some components and each hold a Gaussian over the rest."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from beliefkit.beliefs import checks
from beliefkit.beliefs.continuous import Continuous, brief
from beliefkit.beliefs.copies import with_copies
from beliefkit.beliefs.gaussian import Gaussian
from beliefkit.beliefs.mixture import Mixture
from beliefkit.beliefs.particles import Particles
from beliefkit.beliefs.step import Step
from beliefkit.errors import ModelError
from beliefkit.numerics.spaces import Space

_NUDGE = 1e-4  # Of a standard deviation, for central differences.


class Block(NamedTuple):
    """Components that, within each particle, are independent of all the others.

    `roots` has a square matrix U for each particle, for which their covariance is U' U.
    """

    components: tuple[int, ...]
    roots: np.ndarray


def _square(roots: np.ndarray) -> np.ndarray:
    """Roots of the same covariances, with as many rows as columns."""
    missing = max(0, roots.shape[2] - roots.shape[1])
    return np.asarray(np.linalg.qr(np.pad(roots, [(0, 0), (0, missing), (0, 0)]), "r"))


class GaussianParticles(Continuous):
    """What a `RaoBlackwellizedFilter` gives: particles for the `sampled` components, each with a Gaussian for the rest.

    Attributes:
        cloud: `Particles` whose states are the sampled values, and the Gaussians' means.
        sampled: The indices of the sampled components.
    """

    __slots__ = ("cloud", "sampled", "_blocks", "_gate", "_founders")

    def __init__(self, cloud: Particles, sampled: Sequence[int], blocks: Sequence[Block], gate: Any = ()) -> None:
        self.cloud, self.sampled, self._blocks, self._gate = cloud, tuple(sampled), blocks, gate
        self._founders = np.arange(len(cloud))  # Each one's ancestor when a move last touched every block.

    @classmethod
    def _drawn(
        cls, belief: Continuous, sampled: Sequence[int], space: Space, count: int, rng: "np.random.Generator"
    ) -> Self:
        """Exact for a Gaussian, a mixture and a cloud. Of any other belief, the rest keeps its mean and covariance."""
        from scipy.sparse.csgraph import connected_components

        states, rest = belief.sample(count, rng), np.delete(np.arange(space.size), sampled)
        own, others = space.places(sampled), space.places(rest.tolist())
        modes = belief.components if isinstance(belief, Mixture) else [] if type(belief) is Particles else [belief]
        picks = rng.choice(len(modes), count, p=belief.weights) if isinstance(belief, Mixture) else np.zeros(count, int)
        covs = np.zeros((max(1, len(modes)), len(others), len(others)))
        for index, mode in enumerate(modes):
            drawn, scale = mode.sample(int((picks == index).sum()), rng), np.where(mode.std > 0, mode.std, 1)
            cov, steps = mode.cov, space._replace(angles=()).minus(drawn, mode.mean)
            inverse = np.linalg.pinv((cov / scale / scale[:, None])[np.ix_(own, own)], hermitian=True)
            gain = (inverse / scale[own] / scale[own, None]) @ cov[np.ix_(own, others)]
            steps[:, others] = steps[:, own] @ gain
            drawn[:, rest] = space.plus(mode.mean, steps)[:, rest]
            states[picks == index], covs[index] = drawn, cov[np.ix_(others, others)] - cov[np.ix_(others, own)] @ gain

        inner, linked, blocks = space.select(rest.tolist()), np.asarray(covs.any(axis=0)), []
        for place in map(inner.place, inner.rotations):
            linked[place, place : place + 3] = True
        groups, labels = connected_components(linked, directed=False)
        by_component = labels[[inner.place(i) for i in range(inner.size)]]
        for group in range(groups):
            cov = covs[:, labels == group][:, :, labels == group]
            scale = np.sqrt(np.maximum(cov.diagonal(axis1=1, axis2=2), np.finfo(float).tiny))[:, None]
            variances, axes = np.linalg.eigh(cov / scale / scale.mT)
            roots = (axes * np.sqrt(variances.clip(0))[:, None]).mT * scale
            blocks.append(Block(tuple(rest[by_component == group].tolist()), roots[picks]))
        return cls(Particles(space.normalize(states), angles=space.angles, rotations=space.rotations), sampled, blocks)

    def _with(self, **changes: Any) -> Self:
        twin = copy.copy(self)
        for name, value in changes.items():
            setattr(twin, name, value)
        return twin

    def _blocks_of(self, components: Sequence[int]) -> list[Block]:
        wanted = set(components)
        return [block for block in self._blocks if not wanted.isdisjoint(block.components)]

    def _roots(self, components: Sequence[int]) -> np.ndarray:
        """For each particle, a root of the covariance of some components, which hold their blocks whole."""
        places = {place: column for column, place in enumerate(self.space.places(components))}
        roots = np.zeros((len(self), len(places), len(places)))
        for block in self._blocks_of(components):
            own = np.array([places[place] for place in self.space.places(block.components)])
            roots[:, own[:, None], own] = block.roots
        return roots

    @property
    def weights(self) -> np.ndarray:
        """Shape (particles,), summing to 1."""
        return self.cloud.weights

    @property
    def step(self) -> Step | None:
        """What the correction that led here found, or None if there was none."""
        return self.cloud.step

    @property
    def space(self) -> Space:
        return self.cloud.space

    @property
    def mean(self) -> np.ndarray:
        return self.cloud.mean

    @property
    def cov(self) -> np.ndarray:
        cov, weights = self.cloud.cov.copy(), self.weights
        for components, roots in self._blocks:
            places, rows = self.space.places(components), np.concatenate(roots * np.sqrt(weights)[:, None, None])
            cov[np.ix_(places, places)] += rows.T @ rows
        return checks.frozen(cov)

    @property
    def std(self) -> np.ndarray:
        variances, weights = np.square(self.cloud.std), self.weights
        for components, roots in self._blocks:
            variances[self.space.places(components)] += weights @ np.square(roots).sum(axis=1)
        return np.sqrt(variances)

    def gaussian(self, particle: int) -> Gaussian:
        """One particle's belief, such as its map. The sampled components have no variance."""
        blocks = [Block(components, roots[particle, None]) for components, roots in self._blocks]
        one = Particles(self.cloud.states[particle, None], rotations=self.rotations)
        (root,) = GaussianParticles(one, self.sampled, blocks)._roots(range(self.space.size))
        return Gaussian(self.cloud.states[particle], root.T @ root, self.rotations)

    def augment(
        self,
        new: Gaussian | None = None,
        function: Callable[..., Any] | None = None,
        rotations: Sequence[int] = (),
        angles: Sequence[int] = (),
    ) -> Self:
        """As `Gaussian.augment`, in each particle. The new components are not sampled."""
        if not (isinstance(new, Gaussian) or (new is None and function is not None)):
            raise ModelError(f"new: expected a Gaussian, not {type(new).__name__}")
        states, count, read = self.cloud.states, len(self), list[Block]()
        if function is None:
            assert new is not None
            space = checks.space(new.space.size, angles, new.rotations)
            added, roots = np.tile(new.mean, (count, 1)), np.tile(new._root, (count, 1, 1))
        else:
            space, added, read, roots = self._linearized(function, new, angles, rotations)
        whole, size = self.space.extended(space), self.space.size
        components = (*(i for block in read for i in block.components), *range(size, whole.size))
        if read:
            earlier = self._roots(components[: -space.size])
            roots = np.concatenate([np.pad(earlier, [(0, 0), (0, roots.shape[1] - len(earlier[0])), (0, 0)]), roots], 2)
        cloud = Particles._of(np.hstack([states, added]), self.cloud.log_weights, whole)
        kept = [block for block in self._blocks if all(block is not each for each in read)]
        return self._with(cloud=cloud, _blocks=(*kept, Block(components, _square(roots))))

    def _linearized(
        self, function: Callable[..., Any], new: Gaussian | None, angles: Sequence[int], rotations: Sequence[int]
    ) -> tuple[Space, np.ndarray, list[Block], np.ndarray]:
        """Where the function's results live; those at the means; the blocks that it reads; and for each particle, what
        each row of their roots and then of `new`'s adds to its result."""

        def evaluated(states: np.ndarray, draw: np.ndarray | None = None) -> np.ndarray:
            given = [] if new is None else [new.mean if draw is None else draw]
            try:
                results = [np.ravel(function(x, *given)) for x in states.copy()]
            except Exception as error:
                raise ModelError(f"function: raised {type(error).__name__}: {error}") from error
            return checks.finite("function", results)

        def reads(blocks: Sequence[Block]) -> bool:
            moved, components = states[:2].copy(), [i for block in blocks for i in block.components]
            moved[:, components] += 1e-6 * (1 + np.abs(moved[:, components])) * np.cos(components)
            return bool((evaluated(moved) != values[:2]).any())

        states, values = self.cloud.states, evaluated(self.cloud.states)
        told = checks.space(values.shape[1], angles, rotations)
        space = with_copies(told, lambda x: evaluated(x[None]), self.space, states[0])
        read = [block for block in self._blocks if reads([block])] if reads(self._blocks) else []
        ends = []
        for components, roots in read:
            for row in roots.swapaxes(0, 1):
                steps = np.zeros((len(self), self.space.dof))
                steps[:, self.space.places(components)] = _NUDGE * row
                ends.append([evaluated(self.space._replace(angles=()).plus(states, sign * steps)) for sign in (1, -1)])
        if new is not None:
            for row in new._root:
                ends.append([evaluated(states, new.space.plus(new.mean, sign * _NUDGE * row)) for sign in (1, -1)])
        rows = np.reshape([space.minus(*pair) / (2 * _NUDGE) for pair in ends], (-1, len(self), space.dof))
        return space, checks.points("function", values, space), read, rows.swapaxes(0, 1)

    def marginal(self, components: Any) -> Self:
        """The belief over some components, in the order given: indices, a slice or a mask."""
        chosen = checks.components(components, self.space)
        places, blocks = {old: new for new, old in enumerate(chosen)}, []
        for block in self._blocks:
            if kept := [k for k, i in enumerate(block.components) if i in places]:
                roots = block.roots
                if len(kept) < len(block.components):
                    roots = _square(roots[:, :, self.space.select(block.components).places(kept)])
                blocks.append(Block(tuple(places[block.components[k]] for k in kept), roots))
        sampled = tuple(sorted(places[i] for i in self.sampled if i in places))
        return self._with(cloud=self.cloud.marginal(chosen), sampled=sampled, _blocks=tuple(blocks))

    def _draw(self, count: int, rng: "np.random.Generator") -> np.ndarray:
        picks, steps = rng.choice(len(self), count, p=self.weights), np.zeros((count, self.space.dof))
        for components, roots in self._blocks:
            draws = rng.standard_normal((count, 1, roots.shape[1]))
            steps[:, self.space.places(components)] = (draws @ roots[picks])[:, 0]
        return self.space.plus(self.cloud.states[picks], steps)

    def __len__(self) -> int:
        return len(self.cloud)

    def __repr__(self) -> str:
        return f"GaussianParticles({len(self)} particles, mean={brief(self.mean)}, std={brief(self.std)})"

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.cloud.to_arrays() | {
            "order": np.array([*self.sampled, *(i for block in self._blocks for i in block.components)], np.int64),
            "lengths": np.array([len(self.sampled), *(len(block.components) for block in self._blocks)], np.int64),
            "roots": np.concatenate([np.empty(0), *(block.roots.ravel() for block in self._blocks)]),
            "founders": self._founders,
            "gate": np.array(self._gate, float),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        cloud, roots, blocks = Particles.from_arrays(arrays), checks.finite("roots", arrays["roots"]), []
        sampled, *groups = (tuple(part.tolist()) for part in np.split(arrays["order"], arrays["lengths"].cumsum()[:-1]))
        if sorted(arrays["order"].tolist()) != list(range(cloud.space.size)):
            raise ModelError("order: does not list each component once")
        for components in groups:
            dof = len(cloud.space.places(checks.components(components, cloud.space)))
            own, roots = np.split(roots, [len(cloud) * dof**2])
            blocks.append(Block(components, own.reshape(len(cloud), dof, dof)))
        founders = np.unique(arrays["founders"].reshape(len(cloud)), return_inverse=True)[1]
        return cls(cloud, sampled, blocks, arrays["gate"].tolist())._with(_founders=founders)
