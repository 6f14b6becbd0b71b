"""Draws logs.png: a simulated drive, written as a ROS 2 bag and smoothed by the command. Needs the logs extra."""

import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

METRES = np.array([111_319.5, 110_574.3])  # In a degree east and north, at the equator.
rng, time = np.random.default_rng(1), np.arange(240)
heading = 0.75 * np.sin(time / 19) - 0.5 * np.sin(time / 45)
truth = np.cumsum(2.5 * np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)
stated = 0.5 + 11 * np.exp(-(((time - 80) / 24) ** 4))
fixes = truth + stated[:, None] * rng.normal(size=truth.shape)
has_fix = (time < 165) | (time >= 185)

store = get_typestore(Stores.LATEST)


def new(kind, *fields):
    return store.types[kind.replace("/", "/msg/")](*fields)


with tempfile.TemporaryDirectory() as folder:
    bag, output = Path(folder, "drive"), Path(folder, "drive.csv")
    with Writer(bag, version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        topic = writer.add_connection("/gps/fix", "sensor_msgs/msg/NavSatFix", typestore=store)
        for second, (east, north), std, good in zip(time + 1, fixes / METRES, stated, has_fix, strict=True):
            header = new("std_msgs/Header", new("builtin_interfaces/Time", second, 0), "gps")
            status = new("sensor_msgs/NavSatStatus", 0 if good else -1, 1)
            fix = new("sensor_msgs/NavSatFix", header, status, north, east, 0.0, np.eye(3).ravel() * std**2, 2)
            writer.write(topic, int(second) * 10**9, store.serialize_cdr(fix, topic.msgtype))
    subprocess.run([sys.executable, "-m", "beliefkit", "track", "gps", bag, "--smooth", "-o", output], check=True)
    track = pd.read_csv(output)[["longitude", "latitude"]].to_numpy() * METRES

figure, axes = plt.subplots(figsize=(9, 3), layout="constrained")
for place, std in zip(fixes[has_fix], stated[has_fix], strict=True):
    axes.add_patch(plt.Circle(place, std, color="#e69f00", alpha=0.13, linewidth=0))
axes.plot(*fixes[has_fix].T, ".", color="#c77700", markersize=4, label="/gps/fix, with its stated error")
axes.plot(*truth.T, "--", color="0.35", linewidth=1, label="truth")
gap = np.count_nonzero(time < 165)
axes.plot(*np.insert(track, gap, np.nan, axis=0).T, color="#0072b2", linewidth=2, label="smoothed")
for text, second, offset in (("between tall buildings", 80, (62, 35)), ("a tunnel: no fix", 175, (0, 22))):
    axes.annotate(text, truth[second], offset, textcoords="offset points", ha="center", color="0.25")
axes.set(aspect="equal", xlabel="east (m)", ylabel="north (m)")
axes.set_title("beliefkit track gps drive/ --smooth", family="monospace", loc="left")
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False, loc="lower left")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=120)
