import re

import pytest

from beliefkit.cli import main

DOORS = """discount: 0.75
states: left right
actions: listen open-left open-right
observations: left right
T: * uniform  T: listen identity
O: * uniform  O: listen 0.85 0.15 0.15 0.85
R: * : * : * : * 10  R: listen : * : * : * -1
R: open-left : left : * : * -100  R: open-right : right : * : * -100
"""


@pytest.fixture
def solve(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "doors.pomdp").write_text(DOORS)

    def solve(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["solve", "doors.pomdp", *arguments])
        return ended.value.code, *capsys.readouterr()

    return solve


def numbers(label, text):
    return [float(x) for x in re.findall(r"-?\d+\.?\d*", re.search(f"^{label}(.*)", text, re.MULTILINE)[1])]


def test_a_saved_policy_scores_the_same_when_loaded(solve):
    code, found, _ = solve("-o", "doors.policy")
    assert (code, "First action  listen" in found) == (0, True)
    assert numbers("Best value", found) == pytest.approx([1.933439] * 2, abs=3e-4)
    mean, error, *_ = numbers("Simulated", found)
    assert mean == pytest.approx(1.933439, abs=3 * error)
    assert numbers("Simulated", solve("--policy", "doors.policy")[1]) == numbers("Simulated", found)


def test_qmdp_with_another_discount(solve):
    _, found, _ = solve("--qmdp", "--discount", "0.95", "--episodes", "0")
    assert (numbers("Best value", found), "Simulated" in found) == ([189], False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "doors.txt"], "end the name in .alpha"),
        (["-o", "doors.pomdp"], "would write over"),
        (["--discount", "1"], "needs a discount below 1"),
        (["--stop", "attic"], "'attic' is not one of"),
        (["--policy", "none.alpha", "-o", "out.alpha"], "No such file"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(solve, tmp_path, arguments, message):
    code, _, error = solve(*arguments)
    assert (code, error.count("\n"), message in error) == (1, 1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["doors.pomdp"]


def test_scoring_a_policy_without_a_discount_asks_for_one(solve, tmp_path):
    solve("-o", "doors.alpha", "--episodes", "0")
    (tmp_path / "doors.pomdp").write_text(DOORS.replace("discount: 0.75", ""))
    assert "no discount to score by" in solve("--policy", "doors.alpha", "--steps", "5")[2]
    assert solve("--policy", "doors.alpha", "--steps", "5", "--discount", "1")[0] == 0
