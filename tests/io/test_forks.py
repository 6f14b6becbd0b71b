import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PROGRAM = """
import multiprocessing, warnings
import polars as pl
{imports}

def read(source):
    import beliefkit as bk
    model = bk.Model(bk.Motion(lambda x: x, noise_cov=1), bk.Sensor(1, noise_cov=1))
    return bk.read_log(source, model, observation="z")["observations"].ravel().tolist()

def work():
    with warnings.catch_warnings(record=True) as said:
        try:
            return {call}, [str(warning.message) for warning in said]
        except Exception as error:
            return type(error).__name__, str(error)

{parent}
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(work).get(100))
"""


@pytest.fixture
def in_worker(tmp_path):
    """What a call gives in a forked worker, as text."""
    (tmp_path / "log.csv").write_text("z\n1\n2\n")
    (tmp_path / "bad.csv").write_text("z\n1\noops\n")
    (tmp_path / "mixed.csv").write_text("id,z\n" + "a,1\nb,2\n" * 8)
    (tmp_path / "stations.csv").write_text("name,lat,lon,height\nhome,1,2,3\n")

    def run(call, parent="read('log.csv')", imports=""):
        program = PROGRAM.format(call=call, parent=parent, imports=imports)
        done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def test_a_worker_reads_files_and_tables_after_its_parent_has(in_worker):
    assert in_worker("read('log.csv') + read({'z': ['3']})") == "([1.0, 2.0, 3.0], [])"


@pytest.mark.parametrize("imports", ["", "import beliefkit"])
def test_a_worker_reads_after_its_parent_used_polars_for_something_else(in_worker, imports):
    assert in_worker("read('log.csv')", "pl.read_csv('log.csv')", imports) == "([1.0, 2.0], [])"


def test_errors_and_warnings_reach_the_worker(in_worker):
    assert in_worker("read('bad.csv')").startswith("('FormatError', \"bad.csv, line 3")
    assert "all rows were taken for one track" in in_worker("read('mixed.csv')")


def test_a_polars_frame_fails_with_the_cause(in_worker):
    assert "was forked" in in_worker("read(frame)", "frame = pl.read_csv('log.csv')")


def test_a_worker_reads_the_tables_of_satellite_work(in_worker):
    pytest.importorskip("erfa")
    call = "space.read_stations('stations.csv')[0].name"
    assert in_worker(call, imports="from beliefkit import space") == "('home', [])"
