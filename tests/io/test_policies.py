import numpy as np
import pytest

import beliefkit as bk

MODEL = bk.DiscreteModel({"a": np.eye(2), "b": np.eye(2)}, np.eye(2))
XML = '<Policy>\n<AlphaVector vectorLength="2" numObsValue="1" numVectors="1">\n{}\n</AlphaVector></Policy>'


def test_policies_from_other_solvers_have_their_known_values(shared):
    folder = shared / "data/general/pomdp"
    for name, count, value in [("voicemail.policy", 47, 2.728931), ("three_state.alpha", 7, 20.826568)]:
        model = bk.read_pomdp(folder / f"{name.split('.')[0]}.pomdp")
        policy = bk.read_policy(folder / "policies" / name, model)
        assert (len(policy.vectors), policy.value(model.start)) == (count, pytest.approx(value, abs=2e-6))


@pytest.mark.parametrize("name", ["p.alpha", "p.policy"])
def test_a_policy_survives_a_write_exactly(tmp_path, name):
    policy = bk.Policy(MODEL, [[1 / 3, -1e-30], [0.1, 2e30]], [1, 0])
    bk.write_policy(policy, tmp_path / name)
    copy = bk.read_policy(tmp_path / name, MODEL)
    assert (copy.vectors == policy.vectors).all()
    assert [copy.action(belief) for belief in ([1, 0], [0, 1])] == ["b", "a"]


def test_sparse_vectors_are_read(tmp_path):
    (tmp_path / "p").write_text(XML.format('<SparseVector action="1"><Entry>1 2.5</Entry></SparseVector>'))
    assert bk.read_policy(tmp_path / "p", MODEL).vectors.tolist() == [[0, 2.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: the file holds no vectors"),
        ("0\n1 2\n\n2\n1 2", "line 4: expected an action, from 0 to 1"),
        ("0\n1 2 3", "line 2: expected 2 numbers"),
        ("0\n1 nan", "line 2: the vector holds NaN"),
        ("0\n1,5 2", "line 2: expected numbers"),
        ("0\n1 2\n1\n", "line 3: this action has no vector"),
        (XML.format('<Vector action="0">1</Vector>'), "line 3: expected 2 numbers"),
        (XML.format('<Vector action="0" obsValue="1">1 2</Vector>'), "line 3: .*fully observed"),
        (XML.format("<Entry>0 1</Entry>"), "line 3: <Entry> does not belong"),
        (XML.format('<Vector action="0">1 2'), "line 4: this is not well-formed"),
        (XML.format(""), "line 2: numVectors is '1'"),
        ("<!DOCTYPE Policy><Policy/>", "line 1: a policy file has no DOCTYPE"),
    ],
)
def test_a_malformed_policy_names_its_line(tmp_path, text, message):
    (tmp_path / "p").write_text(text)
    with pytest.raises(bk.FormatError, match=f"p, {message}"):
        bk.read_policy(tmp_path / "p", MODEL)
