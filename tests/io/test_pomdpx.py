import itertools
import subprocess
import sys

import numpy as np
import pytest

import beliefkit as bk
from beliefkit.models.discrete.tables import dense

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*fully observed robot_0")


def table(variable, parents, *entries, tag="CondProb"):
    body = "ProbTable" if tag == "CondProb" else "ValueTable"
    rows = "".join(f"<Entry><Instance>{at}</Instance><{body}>{values}</{body}></Entry>\n" for at, values in entries)
    return f"<{tag}><Var>{variable}</Var><Parent>{parents}</Parent><Parameter>\n{rows}</Parameter></{tag}>\n"


def state(name, size, seen=False):
    names = f'vnamePrev="{name}0" vnameCurr="{name}1" fullyObs="{str(seen).lower()}"'
    return f"<StateVar {names}><NumValues>{size}</NumValues></StateVar>\n"


def other(tag, name, values):
    return f'<{tag} vname="{name}"><ValueEnum>{values}</ValueEnum></{tag}>\n'


def document(variables, start, moves, readings, rewards):
    tags = "Variable", "InitialStateBelief", "StateTransitionFunction", "ObsFunction", "RewardFunction"
    parts = zip(tags, (variables, start, moves, readings, rewards), strict=True)
    sections = "".join(f"<{tag}>{part}</{tag}>" for tag, part in parts if part)
    return f"<pomdpx><Discount>0.5</Discount>\n{sections}</pomdpx>"


# A coin is tossed in plain view, and naming it pays 1.
COIN = document(
    state("coin", 2, seen=True) + other("ActionVar", "call", "heads tails"),
    table("coin0", "null", ("-", "1 0")),
    table("coin1", "coin0", ("* -", "uniform")),
    "",
    table("pay", "call coin0", ("- -", "1 0 0 1"), tag="Func"),
)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "model.pomdpx").write_text(text)
        return bk.read_pomdp(tmp_path / "model.pomdpx")

    return read


def test_the_agent_sees_a_fully_observed_variable(read):
    assert bk.solve(read(COIN)).lower == pytest.approx(2, abs=1e-3)


def test_a_start_that_hides_a_fully_observed_variable_warns(read):
    with pytest.warns(UserWarning, match="fully observed coin0"):
        model = read(COIN.replace(">1 0<", ">uniform<"))
    assert bk.solve(model).lower == pytest.approx(1.5, abs=1e-3)


def test_later_entries_override_earlier_ones(read):
    entries = ("* * *", "0.9"), ("* - -", "identity"), ("b s0 -", "0 0.5 0.5"), ("b s2 *", "uniform")
    variables = state("x", 3) + other("ActionVar", "u", "a b") + other("ObsVar", "z", "none")
    model = read(document(variables, "", table("x1", "u x0", *entries), table("z", "null", ("*", 1)), ""))
    np.testing.assert_allclose(model.transition["a"], np.eye(3))
    np.testing.assert_allclose(model.transition["b"], [[0, 0.5, 0.5], [0, 1, 0], [1 / 3] * 3])


@pytest.mark.parametrize("seed", range(3))
def test_a_random_network_multiplies_out_as_einsum_does(read, seed, monkeypatch):
    monkeypatch.setattr("beliefkit.io.pomdp.network._BLOCK", 7)
    rng = np.random.default_rng(seed)

    def draw(*shape):
        weights = rng.random(shape)
        weights *= weights >= np.median(weights, axis=-1, keepdims=True)
        return weights / weights.sum(axis=-1, keepdims=True)

    def whole(variable, parents, values, tag="CondProb"):
        return table(variable, parents, ("- " * values.ndim, " ".join(map(str, values.ravel()))), tag=tag)

    x, y, p, q, start = draw(2, 2, 3, 3), draw(3, 2, 4, 4), draw(4, 2, 2), draw(3, 2, 2), draw(12).reshape(4, 3)
    first, second = rng.normal(size=(4, 2)), rng.normal(size=(2, 3, 4))
    variables = (
        state("x", 3) + state("y", 4, seen=True) + other("ActionVar", "u", "a b") + other("ActionVar", "v", "c d")
    )
    text = document(
        variables + other("ObsVar", "p", "e f") + other("ObsVar", "q", "g h"),
        whole("y0 x0", "null", start),
        whole("y1", "x1 v y0", y) + whole("x1", "u v x0", x),
        whole("p", "y1 u", p) + whole("q", "x1 p", q),
        whole("r", "y0 v", first, "Func")
        + whole("s", "q x0 y1", second, "Func")
        + table("t", "null", ("", 5), tag="Func"),
    )
    with pytest.warns(UserWarning, match="y0"):
        model = read(text)
    moves, readings = np.einsum("uvxX,XvyY->uvxyXY", x, y), np.einsum("Yup,Xpq->uXYpq", p, q)
    rewards = np.einsum("uvxyXY,uXYpq,qxY->uvxy", moves, readings, second) + first.T[:, None] + 5
    seen = np.einsum("uXYpq,YZ->uXYpqZ", readings, np.eye(4)).reshape(2, 12, 16).repeat(2, axis=0)
    np.testing.assert_allclose(model.transitions, moves.reshape(4, 12, 12))
    np.testing.assert_allclose(model.observation_tables, seen)
    np.testing.assert_allclose(model.rewards, rewards.reshape(4, 12))
    np.testing.assert_allclose(model.start.probs, start.T.ravel())
    assert (model.states[1], model.actions[1], model.observations[1]) == ("s0/s1", "a/d", "e/g/s1")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<Parameter>", '<Parameter type="DD">', "line 4: decision diagrams"),
        ("<Variable>", "<TerminalState/><Variable>", "line 2: <TerminalState> is not supported in <pomdpx>"),
        ("<pomdpx>", "<!DOCTYPE pomdpx><pomdpx>", "line 1: .* no DOCTYPE"),
        ("</pomdpx>", "", "not well-formed"),
        (">2<", ">1000000000000<", "line 2: .* limit of 1,000,000 states"),
        ("<Variable>", "<Variable>" + "".join(state(f"v{i}_", 2) for i in range(99)), "limit of 1,000,000 states"),
        (">2<", ">2.5<", "coin0 needs one or more values"),
        ("heads tails", "heads heads", "line 3: call needs"),
        (">* -<", ">s2 -<", "line 8: 's2' is not a value of coin0"),
        (">* -<", ">-<", "a value for each of: coin0 coin1"),
        (">* -<", ">s0 -<", "line 7: the distribution of coin1 given coin0 = s1 is missing"),
        (">uniform<", ">0.5 0.4<", "coin0 = s0 sums to 0.9, not 1"),
        (">uniform<", ">0 0<", "missing or all zero"),
        (">uniform<", ">0,5 0,5<", "line 8: <ProbTable>: .* decimals with a point"),
        (">uniform<", ">1<", "has 1 numbers, and needs 2"),
        (">uniform<", ">identity<", "identity needs"),
        ("<Parent>coin0", "<Parent>coin1", "each variable once"),
        ("<Parent>coin0", "<Parent>die0", "'die0' is not declared"),
        ("<Variable>", "<Variable>" + state("die", 6), "no <CondProb> for die1"),
        (">0.5<", ">2<", "discount must be from 0 to 1"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_names_its_line_and_cause(read, old, new, message):
    with pytest.raises(bk.FormatError, match=f"model.pomdpx, .*{message}"):
        read(COIN.replace(old, new))


def test_a_cycle_and_a_dense_product_are_refused(read, monkeypatch):
    variables = state("x", 40, seen=True) + state("y", 40) + other("ActionVar", "u", "a")

    def moves(*parents):
        return "".join(table(*pair, ("* -", "uniform")) for pair in zip(("x1", "y1"), parents, strict=True))

    with pytest.raises(bk.FormatError, match="depends on itself"):
        read(document(variables, "", moves("y1", "x1"), "", ""))
    monkeypatch.setattr("beliefkit.io.pomdp.network.MOST_ENTRIES", 100_000)
    with pytest.raises(bk.FormatError, match=r"multiplied out, .* 100,000"):
        read(document(variables, "", moves("x0", "y0"), "", ""))


@pytest.mark.parametrize(
    ("name", "twin", "differing"),  # The two published Tag files move the target differently from four states.
    [("Tiger", "tiger.95", []), ("Hallway", "hallway", []), ("TagAvoid", "tag_avoid", [589, 773, 834, 837])],
)
def test_published_files_agree_with_their_twins(shared, name, twin, differing):
    model = bk.read_pomdp(shared / f"data/general/pomdpx/{name}.pomdpx")
    flat = bk.read_pomdp(shared / f"data/general/pomdp/{twin}.pomdp")
    gaps = [abs(dense(a - b)).max(axis=1) for a, b in zip(model.transitions, flat.transitions, strict=True)]
    assert np.flatnonzero(np.max(gaps, axis=0) > 1e-5).tolist() == differing
    for ours, theirs in zip(model.observation_tables, flat.observation_tables, strict=True):
        np.testing.assert_allclose(dense(ours).reshape(*theirs.shape, -1).sum(axis=2), dense(theirs))
    np.testing.assert_allclose(model.rewards, flat.rewards)
    np.testing.assert_allclose(model.start.probs, flat.start.probs)


def test_rock_sample_is_sparse_and_checks_rocks_as_published(shared):
    model = bk.read_pomdp(shared / "data/general/pomdpx/RockSample_7_8.pomdpx")
    assert [matrix.nnz for matrix in model.transitions] == [12_800] * 13
    belief = bk.DiscreteFilter(model).update(model.start, "ogood/s03", "ac1")
    good = ["/".join(("s03", *rocks)) for rocks in itertools.product(["bad", "good"], repeat=8) if rocks[1] == "good"]
    assert belief.probs[model.state_indices(good)].sum() == pytest.approx((1 + 2 ** (-2 / 20)) / 2, abs=1e-5)


def test_the_command_tracks_with_a_pomdpx_file(tmp_path):
    (tmp_path / "coin.pomdpx").write_text(COIN)
    (tmp_path / "log.csv").write_text("action,observation\nheads,s0\nheads,s1\n")
    command = [sys.executable, "-m", "beliefkit", "track", "coin.pomdpx", "log.csv"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "s1" in result.stdout.splitlines()[-1]
