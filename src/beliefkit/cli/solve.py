"""`beliefkit solve`: find, save and score a policy for a model, or plan on it step by step."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from beliefkit.cli.listing import show
from beliefkit.cli.options import check_outputs, panel, split_names
from beliefkit.errors import ModelError

if TYPE_CHECKING:
    from beliefkit.decisions.tree_search.planner import Planner
    from beliefkit.models.discrete.model import DiscreteModel
    from beliefkit.models.discrete.policy import Policy

_scoring = panel("Scoring by simulation")
_SECONDS, _PLANNED_EPISODES, _SHOWN_ACTIONS = 10.0, 20, 8


def solve(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A model with rewards: .pomdp, .pomdpx, .toml or .py.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the policy: .alpha (pomdp-solve) or .policy (SARSOP).")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Search for at most this long: in all (10), or online at each step.")
    ] = None,
    simulations: Annotated[int | None, typer.Option(min=1, help="Plan online, with so many at each step.")] = None,
    tolerance: Annotated[float, typer.Option(min=0, help="Stop once the bounds are this close, relatively.")] = 1e-4,
    discount: Annotated[float | None, typer.Option(min=0, max=1, help="Use this instead of the file's.")] = None,
    qmdp: Annotated[bool, typer.Option("--qmdp", help="Use QMDP instead of searching.")] = False,
    policy: Annotated[Path | None, typer.Option(help="Load this policy instead of searching.")] = None,
    episodes: Annotated[
        int | None, _scoring(help="How many; 0 for none. By default 100 to 2,000; online, 20.", min=0)
    ] = None,
    steps: Annotated[int | None, _scoring(help="Of an episode. By default, while rewards still count.", min=1)] = None,
    stop: Annotated[str | None, _scoring(help="End an episode on reaching one of these states.", metavar="A,B")] = None,
    seed: Annotated[int, _scoring(help="By default 0.", min=0)] = 0,
) -> None:
    """Find a policy for a POMDP, bound the best possible value, and score the policy by simulation.

    A model that is not made of tables is planned for online: by tree search, at each step of each episode.
    """
    from beliefkit.decisions.evaluation import default_steps, evaluate
    from beliefkit.io.pomdp import policies
    from beliefkit.models.discrete.model import DiscreteModel

    check_outputs([file, policy], output, prints=True)
    if output:
        policies.is_xml_name(output)
    if qmdp and policy:
        raise ModelError("--qmdp and --policy each give the policy, so use only one")
    if episodes == 1:
        raise ModelError("--episodes: a standard error needs 2 or more")
    model, own, tracker = _read(file)
    model = model if discount is None else model.replace(discount=discount)
    if model.reward is None:
        raise ModelError(f"{file}: has no rewards, so there is nothing to plan for")
    is_discrete = isinstance(model, DiscreteModel)
    is_online = not is_discrete or simulations or not (qmdp or policy) and (own or not model.observation_tables)
    if is_online and (output or qmdp or policy):
        raise ModelError("--output, --qmdp and --policy are for a discrete model's policy, and online there is none")
    if model.discount is None and policy:
        raise ModelError(f"{file}: has no discount to score by. Give one with --discount")
    if model.discount is None or (model.discount == 1 and not (policy or is_online)):
        raise ModelError(f"{file}: planning needs a discount below 1. Give one, such as --discount 0.95")
    ends: list[Any] = split_names(stop) if stop else []
    if is_discrete:
        ends = [int(word) if word.isdecimal() and word not in model.states else word for word in ends]
        model.state_indices(ends)
    show("Model", f"{_sizes(model)}, discount {model.discount:g}")

    found: Any
    if is_online:
        if own and discount is not None:
            raise ModelError(f"--discount: {file} builds its own planner, so set this there")
        found, episodes = _planner(model, own, seconds, simulations, seed), _or(episodes, _PLANNED_EPISODES)
    else:
        found = _policy(model, policy, qmdp, _or(seconds, _SECONDS), tolerance)
    if output:
        policies.write_policy(found, output)
    if episodes != 0 and not steps and default_steps(model.discount) is None:
        show("Simulated", "not without --steps, since the discount is so near 1")
    elif episodes != 0:
        score = evaluate(model, found, episodes, steps, seed, ends, tracker=None if is_discrete else tracker)
        length = f"{'up to ' if ends or getattr(model, 'terminal', None) else ''}{score.steps:,} steps"
        sample = f"standard error; {score.episodes:,} episodes of {length}"
        show("Simulated", f"{score.mean:.6g} +/- {score.standard_error:.2g} ({sample})")


def _or(given: Any, default: Any) -> Any:
    return default if given is None else given


def _read(file: Path) -> tuple[Any, Any, Any]:
    """The model, and the planner and the filter that a Python file may build. Any other name is a .pomdp file's."""
    if file.suffix.lower() not in (".py", ".toml"):
        from beliefkit.io.pomdp.reader import read_pomdp

        return read_pomdp(file), None, None
    from beliefkit.io.models.files import open_model

    source = open_model(file)
    setup = source.setup()
    return setup.task, getattr(source, "planner", None), setup.tracker


def _sizes(model: Any) -> str:
    actions = f"{len(model.actions):,} actions" if hasattr(model.actions, "__len__") else "drawn actions"
    if not hasattr(model, "observations"):
        return f"{model.start.space.size:,} components, {actions}"
    seen = f"{len(model.observations):,} observations" if model.observation_tables else "continuous readings"
    return f"{len(model.states):,} states, {actions}, {seen}"


def _policy(model: "DiscreteModel", saved: Path | None, qmdp: bool, seconds: float, tolerance: float) -> "Policy":
    from beliefkit.decisions import mdp
    from beliefkit.decisions.point_based import solver
    from beliefkit.io.pomdp.policies import read_policy

    began = time.monotonic()
    if saved:
        found = read_policy(saved, model)
    elif qmdp:
        found = mdp.qmdp(model)
    else:
        found = solver.solve(model, seconds, tolerance)
    show("Policy", f"{len(found.vectors):,} vectors" + ("" if saved else f" in {time.monotonic() - began:.1f} s"))
    show("First action", found.action(model.start))
    if found.upper is None:
        show("Value", f"{found.value(model.start):.6g}, by the policy's own vectors")
    else:
        least = "at most" if found.lower is None else f"{found.lower:.6g} to"
        show("Best value", f"{least} {found.upper:.6g}")
    return found


def _planner(model: Any, own: Any, seconds: float | None, simulations: int | None, seed: int) -> "Planner":
    import numpy as np

    from beliefkit.decisions.tree_search.planner import Planner

    if own is not None and not isinstance(own, Planner):
        raise ModelError(f"planner: expected a bk.Planner, not {type(own).__name__}")
    planner = (own or Planner(model)).with_rng(np.random.default_rng(seed))
    if seconds is not None or simulations:
        planner = planner.with_budget(seconds, simulations)
    began = time.monotonic()
    plan = planner.plan(model.start)
    show("Search", f"{plan.simulations:,} simulations in {time.monotonic() - began:.2g} s")
    show("First action", plan.action)
    for i in np.argsort(-plan.visits, kind="stable")[:_SHOWN_ACTIONS]:
        show("", f"{plan.actions[i]}: value {plan.values[i]:.4g}, {plan.visits[i]:,} visits")
    return planner
