"""`beliefkit train`: train, save and score a DRQN."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beliefkit.cli.listing import show
from beliefkit.cli.options import check_outputs, panel
from beliefkit.errors import ModelError

if TYPE_CHECKING:
    from beliefkit.models.discrete.model import DiscreteModel
    from beliefkit.models.model import Model
    from beliefkit.neural.network import DRQN

_MODEL_FILES = (".pomdp", ".pomdpx", ".toml", ".py")
_setting = panel("Training")


def train(
    task: Annotated[
        str,
        typer.Argument(metavar="TASK", help="A model with rewards (.pomdp, .pomdpx, .toml, .py) or a Gymnasium id."),
    ],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the agent, as .npz.")] = None,
    checkpoint: Annotated[Path | None, typer.Option(help="Keep the whole run here, every 30 s and if stopped.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from --checkpoint.")] = False,
    agent: Annotated[Path | None, typer.Option(help="Score this agent instead of training one.")] = None,
    episodes: Annotated[
        int | None, typer.Option(min=0, help="Score over this many; 0 for none. By default 2,000, or 256 for an id.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="One seed gives one agent.")] = 0,
    device: Annotated[str, typer.Option(help="A PyTorch device, such as cuda.")] = "cpu",
    updates: Annotated[int | None, _setting(help="Gradient steps in the whole run. By default 8,000.")] = None,
    discount: Annotated[float | None, _setting(help="By default the model's, or 0.99.")] = None,
    hidden: Annotated[int | None, _setting(help="The LSTM's width. By default 32.")] = None,
    recurrent: Annotated[bool | None, _setting(help="Without recurrence the agent has no memory.")] = None,
    sequence: Annotated[int | None, _setting(help="Steps in a replayed sequence. By default 64.")] = None,
    learning_rate: Annotated[float | None, _setting(help="At the start. By default 0.003.")] = None,
    exploration: Annotated[float | None, _setting(help="The least share of random actions. By default 0.1.")] = None,
) -> None:
    """Train a recurrent agent that acts from observations alone, and score it. Needs the neural extra."""
    given = {"updates": updates, "discount": discount, "hidden": hidden, "recurrent": recurrent, "sequence": sequence}
    given |= {"learning_rate": learning_rate, "exploration": exploration}
    settings = {name: value for name, value in given.items() if value is not None}
    check_outputs([task, agent], output, checkpoint, prints=True)
    if episodes == 1:
        raise ModelError("--episodes: a standard error needs 2 or more")
    if agent and (output or checkpoint or settings.keys() - {"discount"}):
        raise ModelError("--agent only scores an agent. To train one further, use --checkpoint and --resume")
    if resume and (not checkpoint or settings.keys() - {"updates"}):
        raise ModelError("--resume needs --checkpoint, and takes every setting but --updates from it")
    if checkpoint and checkpoint.is_file() and not resume:
        raise ModelError(f"{checkpoint}: is already there. Add --resume to go on from it, or choose another name")

    from beliefkit.neural.network import DRQN
    from beliefkit.neural.training import Trainer

    found = _task(task)
    if agent:
        network = DRQN.load(agent, device)
    else:
        if resume and checkpoint:
            trainer = Trainer.load(checkpoint, found, updates=updates, device=device)
        else:
            trainer = Trainer(found, rng=seed, device=device, **settings)
        before, began, discount = trainer.updates, time.monotonic(), trainer.settings.discount
        network = trainer.advance(checkpoint=checkpoint)
        trainer.copies.close()
        earlier = f", after {before:,} earlier" if before else ""
        show("Trained", f"{trainer.updates - before:,} updates in {time.monotonic() - began:.1f} s{earlier}")
        if output:
            network.save(output)
    if episodes != 0:
        _score(network, found, episodes, discount, seed)


def _task(name: str) -> "Model | DiscreteModel | str":
    """The model in a file, or a Gymnasium id."""
    if Path(name).suffix.lower() not in _MODEL_FILES and not Path(name).exists():
        return name
    from beliefkit.io.models.files import open_model

    model = open_model(name).setup().task
    if model.reward is None:
        raise ModelError(f"{name}: training needs a model with rewards")
    return model


def _score(
    agent: "DRQN", task: "Model | DiscreteModel | str", episodes: int | None, discount: float | None, seed: int
) -> None:
    from beliefkit.decisions.evaluation import default_steps
    from beliefkit.models.discrete.model import DiscreteModel
    from beliefkit.neural.probing import probe
    from beliefkit.neural.scoring import evaluate

    if isinstance(task, str):
        score, kind = evaluate(agent, task, episodes, discount=1, rng=seed), "undiscounted"
    else:
        if discount is None:
            discount = 0.99 if task.discount is None else task.discount
        score = evaluate(agent, task, episodes, default_steps(discount) or 1000, discount, seed)
        kind = f"up to {score.steps:,} steps, discount {discount:g}"
    sample = f"standard error; {score.episodes:,} episodes, {kind}"
    show("Simulated", f"{score.mean:.6g} +/- {score.standard_error:.2g} ({sample})")
    if isinstance(task, DiscreteModel):
        try:
            held = probe(agent, task, rng=seed)
            show("Belief held", f"R2 {held.trained:.3f} by a linear probe ({held.untrained:.3f} untrained)")
        except ModelError as error:
            show("Belief held", f"not measured ({error})")
