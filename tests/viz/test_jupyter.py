import pytest

nbclient = pytest.importorskip("nbclient")
notebooks = pytest.importorskip("nbformat.v4")

CELLS = (
    "import beliefkit as bk\n"
    "run = bk.KalmanFilter(bk.Model(bk.Motion(1, 1), bk.Sensor(1, 4))).run(bk.Gaussian(0, 9), [3.5, 4.0])\n"
    "run",
    "run.final",
    "bk.plot(run);",
    "bk.animate(run, frames=2)",
)


def test_a_real_kernel_shows_a_run_a_belief_a_plot_and_a_film_once_each(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = notebooks.new_notebook(cells=list(map(notebooks.new_code_cell, CELLS)))
    nbclient.execute(notebook, cwd=tmp_path, kernel_name="python3", timeout=120)
    (run,), (belief,), (plot,), (film,) = ([output["data"] for output in cell.outputs] for cell in notebook.cells)
    assert "<img" in run["text/html"] and "<img" in belief["text/html"] and "<th>std</th>" in belief["text/html"]
    assert "image/png" in plot and "<script" in film["text/html"]
