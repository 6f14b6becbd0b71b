"""`beliefkit track` on long CSV logs, beside a pandas and statsmodels script: whole-process time and peak memory."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

MODEL = """
[motion]
kind = "constant_velocity"
dimensions = 2
noise_density = 0.003
[sensor]
sees = ["x", "y"]
noise_cov = 4
columns = ["east", "north"]
[start]
mean = 0
cov = [25, 25, 1, 1]
"""
PEER = """
import numpy as np, pandas as pd
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter
log = pd.read_csv("log.csv")
noise = 0.003 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
tracker = KalmanFilter(2, 4, design=np.eye(2, 4), obs_cov=4 * np.eye(2), selection=np.eye(4), state_cov=noise,
                       transition=np.kron([[1, 1], [0, 1]], np.eye(2)))
tracker.bind(np.ascontiguousarray(log[["east", "north"]]))
tracker.initialize_known(np.zeros(4), np.diag([25.0, 25, 1, 1]))
run = tracker.filter()
table = np.column_stack([log.time, run.filtered_state.T, np.sqrt(np.diagonal(run.filtered_state_cov)), run.llf_obs])
pd.DataFrame(table).to_csv("peer.csv", index=False)
"""
# A child's peak memory starts from its parent's, so a small go-between starts it.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_log(folder, rows, tracks=1):
    rng = np.random.default_rng(0)
    readings = (np.cumsum(rng.normal(0, 0.3, (rows, 2)), axis=0) + rng.normal(0, 2, (rows, 2))).round(3)
    readings[rng.random(rows) < 0.1] = np.nan
    east, north = readings.T
    time, track = np.divmod(np.arange(rows), tracks)
    frame = pl.DataFrame({"time": time, "east": east, "north": north, "id": track}).fill_nan(None)
    frame.write_csv(folder / "log.csv")
    degrees = {"lat": (45 + pl.col("north") / 111e3).round(7), "lon": (14 + pl.col("east") / 79e3).round(7)}
    frame.select(time=pl.from_epoch(pl.col("time") + 1_700_000_000), **degrees).write_csv(folder / "gps.csv")


def measure(folder, *arguments):
    """Seconds and megabytes."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *arguments]
    seconds, peak = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout.split()
    return float(seconds), int(peak) / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    rows = 100_000 if parser.parse_args().quick else 1_000_000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "buoy.toml").write_text(MODEL)

        def track(*options, files=("buoy.toml", "log.csv")):
            return measure(folder, "-m", "beliefkit", "track", *files, "-q", "-o", "ours.csv", *options)

        write_log(folder, 100)
        track()  # Fills Numba's cache.
        results = {"track, 100 rows": track()}
        write_log(folder, rows)
        results[f"track, {rows:,} rows"] = track()
        results[f"pandas and statsmodels, {rows:,} rows"] = measure(folder, "-c", PEER)
        ours, peer = (pl.read_csv(folder / file).to_numpy()[:, :10] for file in ("ours.csv", "peer.csv"))
        np.testing.assert_allclose(ours, peer, atol=1e-6)
        results[f"track --smooth, {rows:,} rows"] = track("--smooth")
        results[f"track gps, {rows:,} rows"] = track(files=("gps", "gps.csv"))
        write_log(folder, rows, tracks=1000)
        results[f"track, {rows:,} rows of 1,000 interleaved tracks"] = track("--track", "id")
        write_log(folder, 5 * rows)
        results[f"track, {5 * rows:,} rows"] = track()
    print("| Job | Time | Peak memory |\n|---|---|---|")
    for job, (seconds, megabytes) in results.items():
        print(f"| {job} | {seconds:.2f} s | {megabytes:.0f} MB |")


if __name__ == "__main__":
    main()
