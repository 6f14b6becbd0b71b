"""A signal may land between any two lines of training."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.neural import ModelVectorEnv, Trainer, replay, selection, training

MODEL = bk.DiscreteModel(np.eye(2), np.eye(2), reward={"a": [1, 2], "b": [0, 3]}, discount=0.01)
SETTINGS = {"updates": 3, "hidden": 2, "environments": 2, "batch": 2, "sequence": 2, "rng": 0}
WRITERS = {"training", "replay", "learner", "acting", "selection", "network"}

pytestmark = pytest.mark.filterwarnings("ignore:task. the agent is not clearly better")


@pytest.fixture(autouse=True)
def short_run_that_signals_stop(monkeypatch):
    monkeypatch.setattr(training, "_WARM_UP_STEPS", 3)
    monkeypatch.setattr(replay, "_MOST_STEPS", 64)
    monkeypatch.setattr(selection, "_LEAST_EPISODES", 2)
    monkeypatch.setattr(selection, "_MOST_ROUNDS", 1)
    before = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    after = [signal.signal(number, handler) for number, handler in before.items()]
    assert after == [signal.default_int_handler] * 2


def advance(trainer, path, at_line):
    """Train, calling `at_line` with each place that is reached in the modules that change what is saved."""

    def trace(frame, event, _):
        file = Path(frame.f_code.co_filename)
        if file.parent.name != "neural" or file.stem not in WRITERS:
            return None
        if event == "line" and frame.f_code.co_name not in ("advance", "suitable_threads", "<genexpr>"):
            at_line((file.stem, frame.f_lineno))
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        trainer.advance(checkpoint=path)
    finally:
        sys.settrace(before)


def stored(path):
    """What has been learned, and the replay, as bytes."""
    with np.load(path) as file:
        arrays = {name: file[name].tobytes() for name in file if name != "header"}
    experience = {name: arrays.pop(name) for name in list(arrays) if name.startswith("replay/")}
    return arrays, experience


def test_a_signal_at_any_line_leaves_a_checkpoint_that_an_undisturbed_run_passes_through(tmp_path, monkeypatch):
    path, reference, learned, replays = tmp_path / "run.npz", Trainer(MODEL, **SETTINGS), [], []

    def noting(method):
        def noted(*arguments):
            method(*arguments)
            reference.save(path)
            arrays, experience = stored(path)
            learned.append((reference.updates, arrays))
            replays.append(experience)

        return noted

    with monkeypatch.context() as patch:
        for owner, name in ((replay.Replay, "add"), (Trainer, "_update"), (Trainer, "advance")):
            patch.setattr(owner, name, noting(getattr(owner, name)))
        reference.advance(0)
        reference.advance()

    places = []
    advance(Trainer(MODEL, **SETTINGS), path, places.append)
    assert {name for name, _ in places} == WRITERS
    lasts = {place: index for index, place in enumerate(places)}
    firsts = {places.index(place) for place in lasts if place[0] in ("replay", "acting")}
    for target in sorted({*firsts, *lasts.values()}):

        def at_line(_, lines=count(), target=target):  # noqa: B008
            if next(lines) == target:
                signal.raise_signal(signal.SIGTERM if target % 2 else signal.SIGINT)

        path.unlink()
        trainer = Trainer(MODEL, **SETTINGS)
        with pytest.raises(KeyboardInterrupt):
            advance(trainer, path, at_line)
        arrays, experience = stored(path)
        assert Trainer.load(path, MODEL).updates == trainer.updates
        assert (trainer.updates, arrays) in learned and experience in replays, places[target]


def test_a_checkpoint_with_more_environments_than_steps_loads(tmp_path):
    Trainer(MODEL, **SETTINGS | {"environments": 100}).advance(2, tmp_path / "run.npz")
    assert Trainer.load(tmp_path / "run.npz", MODEL).advance().actions == 2


def test_a_signal_does_not_wait_for_the_task(tmp_path):
    class Stuck(ModelVectorEnv):
        def step(self, actions):
            signal.raise_signal(signal.SIGINT)
            pytest.fail("the signal was held back")

    with pytest.raises(KeyboardInterrupt):
        Trainer(Stuck(MODEL, 2), **SETTINGS).advance(checkpoint=tmp_path / "run.npz")
    assert Trainer.load(tmp_path / "run.npz", MODEL).updates == 0


def test_a_run_stopped_while_choosing_its_best_weights_chooses_them_once_on_resuming(tmp_path, monkeypatch):
    path, calls = tmp_path / "run.npz", []
    monkeypatch.setattr(training, "keep_best", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        Trainer(MODEL, **SETTINGS).advance(checkpoint=path)
    monkeypatch.setattr(training, "keep_best", lambda agent, earlier, *_: calls.append(len(earlier)))
    for _ in range(2):
        Trainer.load(path, MODEL).advance(checkpoint=path)
    assert calls == [5]


def test_training_runs_outside_the_main_thread(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(Trainer(MODEL, **SETTINGS).advance, checkpoint=tmp_path / "run.npz").result()
    assert Trainer.load(tmp_path / "run.npz", MODEL).updates == 3
