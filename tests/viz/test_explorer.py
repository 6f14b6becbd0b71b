"""The explorer in a real browser. Data can be right while a chart is blank, so these tests count pixels too."""

import asyncio
import contextlib
import http.client
import io
import os
import queue
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from PIL import Image

from beliefkit.viz.shapes import BLUE, GREEN, ORANGE, PURPLE, RED

serve = pytest.importorskip("beliefkit.viz.explorer.server", exc_type=ImportError).serve

COLUMN = "([name, key]) => Bokeh.documents[0].get_model_by_name(name).data[key]"
WEATHER = """# Two unrelated units.
states = ["temperature", "pressure"]
motion = {matrix = [[1, 0], [0, 1]], noise_cov = 0.001}
start = {mean = [20, 1013], cov = 1}
[sensor]
sees = ["temperature", "pressure"]
noise_cov = 0.09
"""


@pytest.fixture(scope="module")
def server():
    """One server for all the tests, and the list whose last entry it serves."""
    boards, started = [], queue.Queue()

    def run():
        with contextlib.suppress(asyncio.CancelledError):
            serve(lambda: boards[-1](), 0, lambda address: started.put((address, asyncio.current_task())))

    (thread := threading.Thread(target=run, daemon=True)).start()
    address, task = started.get(timeout=30)
    yield address, boards
    task.get_loop().call_soon_threadsafe(task.cancel)
    thread.join(30)


@pytest.fixture
def explore(page, server, board):
    def start(*arguments, files=None):
        server[1].append(board(*arguments, files=files))
        page.goto(server[0])
        page.locator(".facts").wait_for(timeout=60_000)

    return start


def eventually(page, test):
    deadline = time.monotonic() + 30
    while not (passed := test()) and time.monotonic() < deadline:
        page.wait_for_timeout(100)
    return passed


def settles(page, name, column, pick, expected):
    """Wait until `pick`, a JavaScript function of a plotted column, gives the expected numbers."""
    script = f"names => ({pick})(({COLUMN})(names))"
    return eventually(page, lambda: page.evaluate(script, [name, column]) == pytest.approx(expected, abs=1e-6))


def pixels(page, chart, colour, opacity=1.0):
    """Where the chart has this colour, as x and y in shares of its width and height."""
    picture = np.asarray(Image.open(io.BytesIO(page.locator(f".{chart}").screenshot())).convert("RGB")) / 255
    y, x = np.nonzero(np.abs(picture - 1 - opacity * (np.array(to_rgb(colour)) - 1)).max(axis=2) < 0.03)
    return x / picture.shape[1], y / picture.shape[0]


def spans(page, chart, colour, width, height):
    x, y = pixels(page, chart, colour)
    return len(x) > 20 and np.ptp(x) > width and np.ptp(y) > height


def slide(page, slider, presses):
    page.get_by_role("slider").nth(slider).focus()
    for _ in range(abs(presses)):
        page.keyboard.press("ArrowRight" if presses > 0 else "ArrowLeft")


def press(page, name):
    page.get_by_role("button", name=name).click()


def test_the_kayak_teaches_each_move_and_follows_the_sliders_even_when_zoomed(page, explore):
    explore("kayak")
    press(page, "Next")
    page.get_by_text("goes from 0 ± 3 to 2 ± 3.16").wait_for()
    press(page, "Next")
    page.get_by_text("the mean moves 71% of the way").wait_for()
    assert settles(page, "gain line0", "y", "y => y[0]", 5 / 7)
    slide(page, 2, 4)
    sensor = 4 * 10**0.4
    assert settles(page, "gain line0", "y", "y => y[0]", 10 / (10 + sensor))
    slide(page, 1, -2)
    predicted = 9 + 10**-0.2
    gain = predicted / (predicted + sensor)
    assert settles(page, "estimate band", "high", "y => y[0]", 2 + 1.5 * gain + 1.959964 * np.sqrt(gain * sensor))
    page.get_by_text(f"Sensor: noise_cov={sensor:.6g}").wait_for()

    box = page.locator(".estimate").bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 90)
    page.mouse.down()
    page.mouse.move(box["x"] + 500, box["y"] + 120, steps=2)
    page.mouse.up()
    assert settles(page, "estimate mean", "y", "y => +(y.length < 12)", 1)
    band = len(pixels(page, "estimate", BLUE, 0.2)[0])
    press(page, "Reset")
    page.get_by_text("Sensor: noise_cov=4.0").wait_for()
    assert eventually(page, lambda: 5000 < len(pixels(page, "estimate", BLUE, 0.2)[0]) != band)
    assert spans(page, "estimate", BLUE, 0.8, 0.3)


def test_the_tram_starts_flat_among_its_tunnels_on_a_steady_axis_and_fits_a_phone(page, explore):
    page.set_viewport_size({"width": 390, "height": 800})
    explore("tram")
    stop_6 = "bars => bars[5][1]"
    assert settles(page, "belief shown", "ys", stop_6, 1 / 12)
    flat = np.ptp(pixels(page, "belief", BLUE, 0.7)[1])
    assert len(np.flatnonzero(np.diff(np.unique(pixels(page, "belief", "#e8e8e8")[0])) > 0.04)) >= 2  # Three tunnels.
    press(page, "Next")
    assert settles(page, "belief shown", "ys", stop_6, 0.2 / 5.9)
    press(page, "Next")
    assert settles(page, "belief shown", "ys", stop_6, 0.83 / 5.9)
    press(page, "Corrected")
    assert settles(page, "belief shown", "ys", stop_6, 0.22952)
    assert np.ptp(pixels(page, "belief", BLUE, 0.7)[1]) / flat == pytest.approx(0.22952 * 12, rel=0.2)
    for words in ("normalizer: 0.4903, how likely", "likeliest stop: 6 (23%)", "one stop on", "★ truth"):
        page.get_by_text(words).first.wait_for()
    slide(page, 2, 6)
    page.get_by_text("explains the readings worse").wait_for()
    assert not page.get_by_text("looks tuned").count()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator(".heat").bounding_box()["width"] > 360


def test_the_rover_has_its_beacon_in_the_middle_of_its_ring(page, explore):
    explore("rover")
    press(page, "Next")
    page.get_by_text("range (m) = 5").wait_for()
    beacon, ring = (np.column_stack(pixels(page, "plane", colour)) for colour in (ORANGE, BLUE))
    assert len(beacon) > 30 and np.abs((ring.min(0) + ring.max(0)) / 2 - beacon.mean(0)).max() < 0.05


def test_a_real_ride_is_a_path_over_its_fixes_with_the_least_sure_one_marked(page, explore, command, shared):
    explore("gps", log := shared / "data/general/gps/around-visnjan-with-car.gpx")
    assert eventually(page, lambda: spans(page, "plane", ORANGE, 0.4, 0.6))
    assert spans(page, "plane", BLUE, 0.3, 0.5) and len(pixels(page, "plane", PURPLE)[0]) > 20
    table = command("track", "gps", log).table[3:]
    widest = table.loc[table.position_std.idxmax()]
    page.get_by_text(f"{pd.Timestamp(widest.time):%H:%M:%S}: ± {widest.position_std:.3g}").wait_for()


def test_an_engineer_gets_from_a_log_with_a_wild_reading_to_a_tuned_file(page, explore, command):
    rng = np.random.default_rng(1)
    seen = ([20, 1013] + rng.normal(0, 0.1, (80, 2)).cumsum(axis=0) + rng.normal(0, 0.3, (80, 2))).round(2)
    seen[0, 0], seen[50, 0] = np.nan, 9999
    log = {"time": 10 * np.arange(80), "temp": seen[:, 0], "press": seen[:, 1]}
    explore("m.toml", "log.csv", "--observation", "temp,press", files={"m.toml": WEATHER, "log.csv": log})
    page.get_by_text(f"temp = blank, press = {seen[0, 1]}").wait_for()
    page.get_by_text("line 52, time 500: temp = 9999; the filter used it").wait_for()
    assert spans(page, "plane", BLUE, 0.5, 0.1) and not page.get_by_text("path").count()
    press(page, "Reject outliers")
    press(page, "Fit")
    page.get_by_text("converged").wait_for()
    page.get_by_text("line 52, time 500: temp = 9999; the gate rejected it").wait_for()
    assert eventually(page, lambda: spans(page, "estimate", BLUE, 0.8, 0.1))
    x, y = pixels(page, "estimate", RED)
    assert x[y < 0.2].min() == pytest.approx(0.62, abs=0.04)
    assert settles(page, "gain line0", "y", "y => y[49]", 0)

    slide(page, 2, 1)
    page.wait_for_timeout(200)
    with page.expect_download() as download:
        press(page, "Download")
    download.value.save_as(download.value.suggested_filename)
    page.get_by_text(words := "beliefkit track m-tuned.toml log.csv --observation temp,press").wait_for()
    assert settles(
        page, "estimate mean", "y", "y => Array.from(y)", command(*words.split()[1:]).table.temperature.tolist()
    )
    with open("m.toml") as given, open("m-tuned.toml") as tuned:
        assert given.read() == WEATHER and tuned.read().startswith("# Two unrelated units.")


def test_the_worst_outlier_comes_first_in_the_component_that_shows_it_and_the_track_is_named(page, explore):
    model = """motion = {kind = "constant_velocity", dimensions = 2, noise_density = 0.01}
    sensor = {sees = ["x", "y"], columns = ["east", "north"], noise_cov = 1, gate = 0.9999}
    start = {mean = 0, cov = 100}
    """
    east, north = np.arange(50) + np.random.default_rng(0).normal(size=(2, 50))
    east[10], north[30] = -5, 9999
    log = {"time": pd.date_range("2024", periods=50, freq="s", tz="CET"), "id": ["a"] * 40 + ["b"] * 10}
    explore(
        "m.toml", "log.csv", "--track", "id", files={"m.toml": model, "log.csv": log | {"east": east, "north": north}}
    )
    for words in ("times in UTC: track a, one of 2", "judges 40 of the log's 50 steps"):
        page.get_by_text(words).wait_for()
    press(page, "Go to an outlier")
    page.get_by_text("how far y moves").wait_for()
    page.locator(".facts").get_by_text("line 32, time 2023-12-31 23:00:30").wait_for()
    for chart in ("plane", "estimate"):  # A ring is under 20 pixels wide, and the number stands beside it.
        x, y = pixels(page, chart, RED)
        assert np.ptp(x[y < y.min() + 0.06]) * page.locator(f".{chart}").bounding_box()["width"] > 35


def test_many_objects_are_drawn_with_their_trails(page, explore):
    model = """motion = {kind = "constant_velocity", dimensions = 2, noise_density = 0.01}
    sensor = {sees = ["x", "y"], columns = ["x", "y"], noise_cov = 0.25}
    start = {mean = 0, cov = 1}
    objects = {}
    """
    frames = np.repeat(np.arange(20), 2)
    explore("m.toml", "log.csv", files={"m.toml": model, "log.csv": {"frame": frames, "x": frames, "y": [0, 30] * 20}})
    page.get_by_text("Frames: 20. Tracks confirmed: 2.").wait_for()
    assert eventually(page, lambda: spans(page, "objects", ORANGE, 0, 0.6))
    corrected = len(pixels(page, "objects", BLUE, 0.2)[0])
    slide(page, 2, 8)
    assert eventually(page, lambda: len(pixels(page, "objects", BLUE, 0.2)[0]) > 3 * corrected > 0)


def test_a_rotation_is_drawn_as_the_bodys_axes(page, explore):
    model = """import beliefkit as bk, numpy as np
model = bk.Model(bk.Motion(np.eye(4), 0.1, rotations=[0]), bk.Sensor(np.eye(4), 1e-6, rotations=[0]))
belief = bk.Gaussian([1, 0, 0, 0], 0.1, rotations=[0])
"""
    explore("m.py", "log.csv", "--observation", "a,b,c,d", files={"m.py": model, "log.csv": "a,b,c,d\n1,0,0,0.05\n"})
    page.get_by_text(f"roll (rad): {2 * np.arctan2(1, 0.05):.5f}"[:-1]).wait_for()
    assert eventually(page, lambda: spans(page, "attitude", BLUE, 0, 0.3))
    assert pixels(page, "attitude", BLUE)[1].min() > 0.45 and len(pixels(page, "attitude", GREEN)[0])  # Upside down.


def test_only_loopback_names_are_answered(server):
    def status(host, path, **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as link:
            link.request("GET", path, headers={"Host": f"{host}:{port}", "Origin": server[0][:-1], **headers})
            return link.getresponse().status

    port, script = int(server[0].rpartition(":")[2][:-1]), "/static/js/bokeh.min.js"
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade"}
    upgrade |= {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "A" * 22 + "=="}
    for host in ("127.0.0.1", "localhost"):
        assert (status(host, script), status(host, "/ws", **upgrade)) == (200, 101)
    for host in ("other.invalid", "localhost.invalid", "127.0.0.1.invalid", "a.localhost"):
        assert {status(host, "/"), status(host, script), status(host, "/ws", **upgrade)} == {404}


def test_a_users_model_and_log_are_served_on_loopback_alone_with_names_as_text(page, tmp_path):
    psutil = pytest.importorskip("psutil")
    if os.name != "posix":
        pytest.skip("stops the server with SIGINT")
    name = "<img src=x onerror=alert(1)> $$a$$"
    (tmp_path / "model.py").write_text(
        "import beliefkit as bk\n"
        f"model = bk.Model(bk.Motion(1, lambda dt: dt), bk.Sensor(1, 4), states=[{name!r}])\n"
        "belief = bk.Gaussian([0], 4)\n"
    )
    (tmp_path / "log.csv").write_text(
        f"time,{name}\n2024-01-01 10:00:00,2\n2024-01-01 10:00:02,\n2024-01-01 10:00:04,6\n"
    )
    process = subprocess.Popen(
        [sys.executable, "-m", "beliefkit", "explore", "--no-browser", "model.py", "log.csv", "--observation", name],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        assert (address := process.stdout.readline().strip()).startswith("http://127.0.0.1:")
        page.goto(address)
        page.get_by_text(f"{name}: 1 ± 1.41").wait_for(timeout=60_000)
        assert settles(page, "estimate mean", "y", "y => Array.from(y)", [1, 1, 4])
        slide(page, 1, 2)
        predicted = 2 + 4 * 10**0.2
        assert settles(page, "estimate mean", "y", "y => y[2]", 1 + 5 * predicted / (predicted + 4))
        assert {link.laddr.ip for link in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
        page.goto("about:blank")
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=20)[1] == "Press Ctrl-C to stop.\n" and process.returncode == 130
    finally:
        process.kill()


@pytest.mark.portability
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["canoe"], "one of the demos buoy, tram"),
        (["kayak", "--particles", 9], "takes only --seed"),
        (["model.toml", "log.csv"], "log.csv, line 3"),
    ],
)
def test_bad_input_is_refused_before_anything_is_served(command, arguments, cause):
    model = "transition = [[1, 0], [0, 1]]\nobservation = [[1, 0], [0, 1]]\n"
    assert cause in command("explore", *arguments, files={"model.toml": model, "log.csv": "observation\n0\n1\n"}).error
