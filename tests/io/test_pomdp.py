import csv
import re
import subprocess
import sys
import time

import numpy as np
import pytest
from scipy import sparse

import beliefkit as bk

pytestmark = pytest.mark.filterwarnings("error")

HEAD = "discount: 0.9\nvalues: reward\nstates: left mid right\nactions: L R\nobservations: left O\n"
BODY = "T: * identity\nO: * uniform\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "model.pomdp").write_bytes(text if isinstance(text, bytes) else text.encode())
        return bk.read_pomdp(tmp_path / "model.pomdp")

    return read


def stacked(matrices):
    return np.array([matrix.toarray() if sparse.issparse(matrix) else matrix for matrix in matrices])


def assert_same(one, other):
    for name in ("states", "actions", "observations", "discount"):
        assert getattr(one, name) == getattr(other, name)
    for name in ("transitions", "observation_tables"):
        assert all(abs(a - b).max() == 0 for a, b in zip(getattr(one, name), getattr(other, name), strict=True))
    np.testing.assert_array_equal(one.rewards, other.rewards)
    assert one.start.probs == pytest.approx(other.start.probs, rel=1e-14)


def test_every_regular_file_loads_and_survives_a_write(shared, tmp_path):
    folder = shared / "data/general/pomdp"
    rows = list(csv.DictReader((folder / "reference.csv").read_text().splitlines()))
    assert {row["file"] for row in rows} == {path.name for path in folder.glob("*.pomdp")}
    for row in rows:
        model = bk.read_pomdp(folder / row["file"])
        for kind in ("states", "actions", "observations"):
            assert len(getattr(model, kind)) == int(row[kind])
        assert model.discount == float(row["discount"])
        if row["qmdp_bound"]:
            assert bk.qmdp(model).upper == pytest.approx(float(row["qmdp_bound"]), abs=6e-4, rel=1e-5), row["file"]
        bk.write_pomdp(model, tmp_path / "copy.pomdp")
        assert_same(model, bk.read_pomdp(tmp_path / "copy.pomdp"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_tag_loads_sparse_in_under_a_second_and_200_megabytes(shared):
    code = (
        "import sys, time, beliefkit; read = beliefkit.read_pomdp; began = time.thread_time(); m = read(sys.argv[1]);"
        "print(time.thread_time() - began, m.transitions[0].nnz, open('/proc/self/status').read().split('VmHWM:')[1])"
    )
    path = shared / "data/general/pomdp/tag_avoid.pomdp"
    seconds, entries, kilobytes = subprocess.check_output([sys.executable, "-c", code, path]).split()[:3]
    assert (float(seconds) < 1, int(entries) < 5 * 870, int(kilobytes) < 200_000) == (True, True, True)


def test_irregular_files_load_with_their_plain_meaning_or_name_the_line(shared):
    folder = shared / "data/general/pomdp/irregular"
    assert bk.read_pomdp(folder / "light_maze.pomdp").start["start-rewardleft"] == 0.5
    assert bk.qmdp(bk.read_pomdp(folder / "tiger_extra_colon.pomdp")).upper == pytest.approx(189)
    for name, message in [
        ("ejs7", "line 20: .* sums to 1.1"),
        ("paint_bad_sums", "line 79: .* sums to 2"),
        ("floatreset", "line 41: 'OO:'"),
    ]:
        with pytest.raises(bk.FormatError, match=f"{name}.pomdp, {message}"):
            bk.read_pomdp(folder / f"{name}.pomdp")


@pytest.mark.parametrize("seed", range(40))
def test_random_statements_equal_plain_assignment_to_dense_tables(read, seed):
    rng, names = np.random.default_rng(seed), [["L", "R"], ["left", "mid", "right"], ["left", "O"]]
    start, text = np.array([0.25, 0, 0.75]), HEAD + "start: .25 0 7.5E-1\n" + BODY
    tables = {"T": np.array([np.eye(3)] * 2), "O": np.full((2, 3, 2), 0.5), "R": np.zeros((2, 3, 3, 2))}
    axes = {"T": [0, 1, 1], "O": [0, 1, 2], "R": [0, 1, 1, 2]}

    def write(key, cell, body):
        words = [
            "*" if i < 0 else rng.choice([names[axis][i], str(i)]) for axis, i in zip(axes[key], cell, strict=False)
        ]
        body = body if isinstance(body, str) else rng.choice([" ", "\n"]).join(map(repr, np.ravel(body).tolist()))
        return rng.choice([":", " : ", "\n:\t"]).join([key, *words]) + " " + body + rng.choice([" ", " # é: 1\n"])

    for key in rng.choice(["T", "O", "R", "R"], 14):
        table = tables[key]
        cell = [rng.integers(-1, size) for size in table.shape[: table.ndim - rng.integers(key != "R", 3)]]
        where, shape = tuple(slice(None) if i < 0 else i for i in cell), table.shape[len(cell) :]
        form = rng.choice(["numbers", "entries", "uniform", "reset", "identity"])
        if key == "R":
            values = body = rng.integers(-2, 3, shape) * 1.5
        elif form == "uniform":
            values, body = 1 / shape[-1], form
        elif (key, form, len(shape)) in (("T", "reset", 1), ("T", "identity", 2)):
            values, body = start if form == "reset" else np.eye(3), form
        else:
            values = body = rng.multinomial(2, np.full(shape[-1], 1 / shape[-1]), shape[:-1]) / 2
        table[where] = values
        if form == "entries" and key != "R":
            text += "".join(write(key, [*cell, *rest], value) for rest, value in np.ndenumerate(values))
        else:
            text += write(key, cell, body)
    model = read((text + "\nR: 0 : 0 : 0 : 0 2").replace("\n", rng.choice(["\n", "\r\n", "\r"])))
    tables["R"][0, 0, 0, 0] = 2
    assert stacked(model.transitions) == pytest.approx(tables["T"])
    assert stacked(model.observation_tables) == pytest.approx(tables["O"])
    assert model.rewards == pytest.approx(np.einsum("ast,ato,asto->as", *tables.values()))


@pytest.mark.parametrize(
    ("start", "weights"),
    [
        ("", [1, 1, 1]),
        ("start: uniform", [1, 1, 1]),
        ("start: 0.333 0.333 0.333", [1, 1, 1]),
        ("start: 0 1 0", [0, 1, 0]),
        ("start: right", [0, 0, 1]),
        ("start: 1", [0, 1, 0]),
        ("start include: left 2", [1, 0, 1]),
        ("start\nexclude :0", [0, 1, 1]),
    ],
)
def test_each_form_of_start(read, start, weights):
    assert read(f"{start}\n{HEAD}{BODY}").start.probs == pytest.approx(np.divide(weights, sum(weights)))


def test_costs_are_negative_rewards_and_a_byte_order_mark_is_skipped(read):
    model = read(b"\xef\xbb\xbf# \xe9\n" + (HEAD.replace("reward", "cost") + BODY + "R: R : * : * : * 3").encode())
    assert model.rewards.tolist() == [[0, 0, 0], [-3, -3, -3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: 'states:' is missing"),
        ("My model\n" + HEAD + BODY, "line 1: expected a statement"),
        (HEAD.replace("0.9", "0,9") + BODY, "line 1: .*with a point"),
        (HEAD.replace("0.9", "1.1") + BODY, "line 1: the discount"),
        (HEAD.replace("reward", "gain") + BODY, "line 2: values must"),
        (HEAD.replace("mid", "\nleft") + BODY, "line 4: the name 'left' appears twice"),
        (HEAD + "states: 2\n" + BODY, "line 6: states is given twice"),
        (HEAD + "start: 0.5 0.4 0\n" + BODY, "line 6: start sums to 0.9"),
        (HEAD + "start: 3\n" + BODY, "line 6: '3' is not one of the 3 states"),
        (HEAD + "start exclude: *\n" + BODY, "line 6: start excludes every"),
        (HEAD + BODY + "T: L :\nup : 0 1", "line 9: 'up' is not one of the 3 states"),
        (HEAD + BODY + "T: L\n1 0 0\n0 x 0\n0 0 1", "line 10: expected a number, not 'x'"),
        (HEAD + BODY + "T: L\n1 0 0\n0 1 0\n\nO: L uniform", "line 10: expected 9 numbers, found 6"),
        (HEAD + BODY + "T: L : 0 : 0\n\nO: L uniform", "line 8: expected 1 number, found 0"),
        (HEAD + BODY + "T: L : 0 1.5 -0.5 0", "line 8: 1.5 is not a probability"),
        (HEAD + BODY + "T: R : mid : 0 0.01", "line 8: the row of T for action 'R' and state 'mid' sums to 1.01"),
        (HEAD + BODY + "R: L : 0 : 0 : 0 nan", "line 8: expected a number"),
        (HEAD + BODY + "R: L 1", "line 8: R takes 2 to 4 indices"),
        (HEAD + BODY + "T: L : 0 reset\nstart: 0", "line 9: start must come before"),
        (HEAD + "T: * identity\n", "line 6: the row of O .* is missing"),
        (HEAD.encode("utf-16"), "line 1: this is not UTF-8"),
        ("states: 99999999999999999999999", "line 1: expected from 1 to 1,000,000 states"),
        ("states: 1000000\nactions: 10000", "line 2: states times actions is over"),
        ("states: 100000\nactions: 1\nobservations: 1\nT: * uniform\nO: * uniform", "line 4: T is over the limit"),
        ("states: 100000\nactions: 1\nobservations: 1\nT: * 1 0", "line 4: expected 10000000000 numbers"),
    ],
)
def test_a_malformed_file_names_its_line_at_once(read, text, message):
    began = time.thread_time()
    with pytest.raises(bk.FormatError, match=f"model.pomdp, {message}"):
        read(text)
    assert time.thread_time() - began < 1


def test_seeded_damage_gives_a_model_or_a_format_error(read):
    text = (
        HEAD
        + "start include: 0 1\n"
        + BODY
        + "T: L : 0 reset\nO: R\n1 0 0 1 .5 .5\nR: * : 0 : 1 1 2\nR: L : 1 : * : * -1\n"
    )
    words, rng, outcomes = re.findall(r"\s+|:|[^\s:]+", text), np.random.default_rng(0), set()
    spare = [*words, "-1", "1e999", "1e308", "1e-320", "9" * 5000, "²", "٣", "\0", "#", "exclude", "0", "inf", "1_0"]
    for _ in range(1500):
        damaged = list(words)
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(len(damaged))
            damaged[at : at + rng.integers(3)] = [spare[i] for i in rng.integers(len(spare), size=rng.integers(3))]
        try:
            assert stacked(read("".join(damaged)).transitions).sum(axis=2) == pytest.approx(1)
            outcomes.add("loaded")
        except bk.FormatError as error:
            assert re.search(r"line \d+: ", str(error))
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}


def test_a_model_that_the_format_cannot_hold_leaves_no_file(tmp_path):
    for model in (bk.DiscreteModel([[1]], [[1]], states=["two words"]), bk.DiscreteModel([[1]], lambda z: [0])):
        with pytest.raises(bk.ModelError, match="pomdp file"):
            bk.write_pomdp(model, tmp_path / "model.pomdp")
    assert not list(tmp_path.iterdir())
