"""One step of a filter in words, for someone who has not seen one before."""

import numpy as np

from beliefkit.beliefs.categorical import Categorical
from beliefkit.beliefs.particles import Particles
from beliefkit.filters.ensemble import Ensemble
from beliefkit.viz.beliefs import as_categorical
from beliefkit.viz.experiment import Experiment, Phases
from beliefkit.viz.explorer.page import BEFORE, CORRECTED, PREDICTED

_MOST_NAMED = 6


def _likeliest(belief: Categorical) -> str:
    best = np.flatnonzero(belief.probs > belief.probs.max() * (1 - 1e-9))
    chance = "over 99.9%" if 0.9995 <= belief.probs.max() < 1 else f"{100 * belief.probs.max():.3g}%"
    if len(best) > _MOST_NAMED:
        return f"any of {len(best):,} ({chance} each)"
    return " or ".join(str(belief.states[i]) for i in best.tolist()) + f" ({chance}{' each' if len(best) > 1 else ''})"


class Narration:
    """For one step's `beliefs`, as they are shown, and the chosen component's place and name."""

    def __init__(self, experiment: Experiment, step: int, beliefs: Phases, component: int, name: str) -> None:
        self._scenario, self._run, self._step = experiment.scenario, experiment.run, step
        self._beliefs, self._component, self._name = beliefs, component, name
        self._is_discrete, self._is_cloud = experiment.run.mean is None, isinstance(beliefs.corrected, Particles)
        self._is_rejected = "rejected" in self._run.steps and self._run.steps.rejected[step]

    def _value(self, phase: int) -> str:
        belief = self._beliefs[phase]
        if (discrete := as_categorical(belief)) is not None:
            return _likeliest(discrete)
        mean, std = belief.mean[self._component], belief.std[self._component]
        digits = int(np.clip(3 + np.floor(np.log10(abs(mean) or 1)) - np.floor(np.log10(std or 1e-4)), 1, 12))
        return f"{mean:.{digits}g} ± {std:.3g}"

    def _change(self, phase: int) -> str:
        subject = f"The likeliest {self._name}" if self._is_discrete else f"The estimate of {self._name}"
        return f"{subject} goes from {self._value(phase - 1)} to {self._value(phase)}."

    def lesson(self, phase: int, direct: bool) -> str:
        """`direct` says whether the reading is simply the chosen component."""
        if phase == BEFORE:
            then = "the last reading has been taken in" if self._step else "nothing has been read yet"
            kind = "state is" if self._is_discrete else "value is. It is summed up as its mean ± its standard deviation"
            return f"The belief says how likely each {kind}. Here {then}."
        return self._predicting() if phase == PREDICTED else self._correcting(direct)

    def _predicting(self) -> str:
        if not (self._step or self._scenario.predict_first):
            return "Nothing moves before the first reading, so there is nothing to predict."
        if "dt" in self._scenario.keywords and not self._scenario.keywords["dt"][self._step]:
            return "No time has passed, so nothing moves and there is nothing to predict."
        how = "Each particle is a guess, and each moves with noise of its own." if self._is_cloud else ""
        if self._is_discrete:
            how = f"Each {self._name} passes its probability on to those that may follow it."
        elif self._beliefs.predicted.std[self._component] > 1.01 * self._beliefs.before.std[self._component]:
            how = f"{how} The motion is uncertain, so the belief spreads out.".lstrip()
        sentences = "Predicting moves the belief as the model says that the state moves. It uses no reading.", how
        return " ".join(filter(None, (*sentences, self._change(PREDICTED))))

    def _correcting(self, direct: bool) -> str:
        if not self._scenario.seen[self._step]:
            return "There is no reading at this step, so there is nothing to correct, and the prediction stands."
        if self._is_rejected:
            text = "The gate rejected this reading as too far from the prediction, so it does not move the estimate."
            is_lost = "lost" in self._run.steps and self._run.steps.lost[self._step]
            return (
                f"{text} After so many rejections the track may be lost. {self._change(CORRECTED)}" if is_lost else text
            )
        if "outlier" in self._scenario.modes and self._run.steps.outlier[self._step]:
            return f"This reading is so far from the prediction that it counts for little. {self._change(CORRECTED)}"
        how = "The surer of the two counts for more."
        if self._is_discrete:
            how = f"Each {self._name}'s probability is multiplied by how well it explains the reading."
        elif isinstance(self._beliefs.corrected, Ensemble):
            how += " Each of the ensemble's particles is moved, and all keep the same weight."
        elif self._is_cloud:
            how = "Particles that explain the reading gain weight, and the others die out."
        elif direct and self._run.probs is None and np.shape(self._run.steps.get("gain", 0))[2:] == (1,):
            # The gain is per unit of the reading, which may be a multiple of the component: K H = 1 - P⁺ / P⁻.
            before, after = (belief.std[self._component] for belief in self._beliefs[PREDICTED:])
            gain, share = (
                self._run.steps.gain[self._step, self._component, 0],
                1 - (after / before) ** 2 if before else 0,
            )
            how += f" The gain is {gain:.2g}: the mean moves {share:.0%} of the way to the reading."
        return f"Correcting weighs the prediction against the reading. {how} {self._change(CORRECTED)}"

    def facts(self, phase: int) -> list[str]:
        scenario, step = self._scenario, self._step
        facts = [scenario.where(step)] if step or phase else ["the start"]
        if phase and "action" in scenario.keywords:
            facts.append(f"action: {scenario.action(step)}")
        if phase == CORRECTED and scenario.seen[step]:
            sensor = f" of {scenario.sensor(step)}" if scenario.sensor(step) else ""
            facts.append(f"reading{sensor}: {', '.join(scenario.reading(step))}")
            if self._is_discrete:
                chance = np.exp(self._run.steps.log_likelihood[step])
                meaning = "how likely the prediction made this reading. The products are divided by it, to sum to 1"
                facts.append(f"normalizer: {chance:.4g}, {meaning}")
        if phase == CORRECTED and scenario.modes:
            probs = self._run.probs[step]
            facts.append(f"likeliest mode: {scenario.modes[probs.argmax()]} ({probs.max():.0%})")
        return [*facts, f"{'likeliest ' if self._is_discrete else ''}{self._name}: {self._value(phase)}"]
