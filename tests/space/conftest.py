from importlib.util import find_spec

import numpy as np
import pytest

from beliefkit.cli import main

collect_ignore_glob = [] if find_spec("erfa") and find_spec("sgp4") else ["test_*.py"]

AXES = ("R", "T", "N", "RDOT", "TDOT", "NDOT")


@pytest.fixture(scope="session")
def data(shared):
    return shared / "data" / "space"


@pytest.fixture
def save(tmp_path):
    """Write text to a new file and give its path."""

    def write(text, name="message.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return tmp_path / name

    return write


@pytest.fixture
def shell(capsys):
    """Run the command, and give its status, its output and its messages."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return ending.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def cdm():
    """Two circular orbits that cross at right angles, 20 m apart, each with 100 m^2 on every position axis."""
    lines = ["CCSDS_CDM_VERS = 1.0", "TCA = 2024-03-01T12:00:00.000", "MISS_DISTANCE = 20 [m]", "COMMENT HBR = 10 [m]"]
    for number, state in enumerate(([7000, 0, 0, 0, 7.546, 0], [7000.02, 0, 0, 0, 0, 7.546]), 1):
        lines += [f"OBJECT = OBJECT{number}", f"OBJECT_NAME = SAT {number}", "REF_FRAME = GCRF"]
        for key, value in zip(("X", "Y", "Z", "X_DOT", "Y_DOT", "Z_DOT"), state, strict=True):
            lines.append(f"{key} = {value} [{'km/s' if 'DOT' in key else 'km'}]")
        for row, column in zip(*np.tril_indices(6), strict=True):
            lines.append(f"C{AXES[row]}_{AXES[column]} = {(100 if row < 3 else 1e-4) * (row == column)}")
    return "\n".join(lines) + "\n"


@pytest.fixture(scope="session")
def mutations():
    """Seeded damage to a text: lines dropped, repeated and swapped, odd tokens put in, and the end cut off."""
    tokens = [
        "",
        "NaN",
        "-1",
        "0",
        "1e999",
        "1e300",
        "1e-320",
        "9" * 400,
        "=",
        "[",
        "<",
        ">",
        "&",
        "\0",
        "é",
        "\n",
        "٣",
    ]

    def damage(text, count):
        rng = np.random.default_rng(len(text))
        for _ in range(count):
            lines = text.split("\n")
            for _ in range(rng.integers(1, 4)):
                (i, j), token, kind = rng.integers(len(lines), size=2), rng.choice(tokens), rng.integers(7)
                cut = rng.integers(len(lines[i]) + 1)
                if kind == 0:
                    lines[i], lines[j] = lines[j], lines[i]
                elif kind == 1 and rng.random() < 0.3:
                    lines = [*lines[:i], lines[i][:cut]]
                else:
                    value = lines[i].replace(">", "=", 1).rpartition("=")[2].partition("<")[0]
                    spliced = lines[i][:cut] + token + lines[i][cut + 1 :]
                    lines[i] = ["", lines[j], spliced, lines[i].replace(value, token) if value else ""][kind % 4]
            yield "\n".join(lines)

    return damage
