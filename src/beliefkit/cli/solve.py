"""`beliefkit solve`: find, save and score a policy for a `.pomdp` or POMDPX file."""

import time
from pathlib import Path
from typing import Annotated

import typer

from beliefkit.cli.listing import show
from beliefkit.cli.options import check_outputs, panel, split_names
from beliefkit.errors import ModelError

_scoring = panel("Scoring by simulation")


def solve(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A model in Cassandra's .pomdp format, or POMDPX.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the policy: .alpha (pomdp-solve) or .policy (SARSOP).")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="Search for at most this long.")] = 10.0,
    tolerance: Annotated[float, typer.Option(min=0, help="Stop once the bounds are this close, relatively.")] = 1e-4,
    discount: Annotated[float | None, typer.Option(min=0, max=1, help="Use this instead of the file's.")] = None,
    qmdp: Annotated[bool, typer.Option("--qmdp", help="Use QMDP instead of searching.")] = False,
    policy: Annotated[Path | None, typer.Option(help="Load this policy instead of searching.")] = None,
    episodes: Annotated[int | None, _scoring(help="How many; 0 for none. By default 100 to 2,000.", min=0)] = None,
    steps: Annotated[int | None, _scoring(help="Of an episode. By default, while rewards still count.", min=1)] = None,
    stop: Annotated[str | None, _scoring(help="End an episode on reaching one of these states.", metavar="A,B")] = None,
    seed: Annotated[int, _scoring(help="By default 0.", min=0)] = 0,
) -> None:
    """Find a policy for a POMDP, bound the best possible value, and score the policy by simulation."""
    from beliefkit.io.pomdp import policies
    from beliefkit.io.pomdp.reader import read_pomdp

    check_outputs([file, policy], output, prints=True)
    if output:
        policies.is_xml_name(output)
    if qmdp and policy:
        raise ModelError("--qmdp and --policy each give the policy, so use only one")
    if episodes == 1:
        raise ModelError("--episodes: a standard error needs 2 or more")
    model = read_pomdp(file)
    model = model if discount is None else model.replace(discount=discount)
    if model.rewards is None:
        raise ModelError(f"{file}: has no rewards, so there is nothing to plan for")
    if model.discount is None and policy:
        raise ModelError(f"{file}: has no discount to score by. Give one with --discount")
    if model.discount is None or (model.discount == 1 and not policy):
        raise ModelError(f"{file}: planning needs a discount below 1. Give one, such as --discount 0.95")
    words = split_names(stop) if stop else []
    ends = [int(word) if word.isdecimal() and word not in model.states else word for word in words]
    model.state_indices(ends)

    from beliefkit.decisions import episodes as simulation
    from beliefkit.decisions import mdp
    from beliefkit.decisions.point_based import solver

    sizes = f"{len(model.states):,} states, {len(model.actions):,} actions, {len(model.observations):,} observations"
    show("Model", f"{sizes}, discount {model.discount:g}")
    began = time.monotonic()
    if policy:
        found = policies.read_policy(policy, model)
    else:
        found = mdp.qmdp(model) if qmdp else solver.solve(model, seconds, tolerance)
    show("Policy", f"{len(found.vectors):,} vectors" + ("" if policy else f" in {time.monotonic() - began:.1f} s"))
    show("First action", found.action(model.start))
    if found.upper is None:
        show("Value", f"{found.value(model.start):.6g}, by the policy's own vectors")
    else:
        least = "at most" if found.lower is None else f"{found.lower:.6g} to"
        show("Best value", f"{least} {found.upper:.6g}")
    if output:
        policies.write_policy(found, output)
    if episodes != 0 and not steps and simulation.default_steps(model.discount) is None:
        show("Simulated", "not without --steps, since the discount is so near 1")
    elif episodes != 0:
        score = simulation.evaluate(model, found, episodes, steps, seed, ends)
        sample = f"standard error; {score.episodes:,} episodes of {'up to ' if ends else ''}{score.steps:,} steps"
        show("Simulated", f"{score.mean:.6g} +/- {score.standard_error:.2g} ({sample})")
