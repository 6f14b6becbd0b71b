import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

pytest.importorskip("bokeh")

COLUMN = "([name, key]) => Bokeh.documents[0].get_model_by_name(name).data[key]"


@pytest.fixture
def explore(page, tmp_path):
    """Start the command and open its page. It must end quietly on Ctrl-C."""
    if os.name != "posix":
        pytest.skip("stops the server with SIGINT")
    servers = []

    def start(*arguments):
        command = [sys.executable, "-m", "beliefkit", "explore", "--no-browser", *arguments]
        servers.append(
            subprocess.Popen(
                command,
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        )
        address = servers[-1].stdout.readline().strip()
        assert address.startswith("http://127.0.0.1:")
        page.goto(address)
        page.get_by_text("normalizer:").wait_for(timeout=60_000)
        return servers[-1]

    yield start
    page.goto("about:blank")
    for server in servers:
        server.send_signal(signal.SIGINT)
        try:
            assert server.communicate(timeout=20)[1] == "Press Ctrl-C to stop.\n" and server.returncode == 130
        finally:
            server.kill()


def settles(page, name, column, pick, expected):
    """Wait until `pick`, a JavaScript function of a plotted column, gives the expected numbers."""
    deadline = time.monotonic() + 30
    while True:
        found = page.evaluate(f"names => ({pick})(({COLUMN})(names))", [name, column])
        if np.allclose(found, expected, atol=1e-6) or time.monotonic() > deadline:
            return found == pytest.approx(expected, abs=1e-6)
        page.wait_for_timeout(50)


def slide(page, slider, presses):
    page.get_by_role("slider").nth(slider).focus()
    for _ in range(abs(presses)):
        page.keyboard.press("ArrowRight" if presses > 0 else "ArrowLeft")


def test_the_sliders_change_the_kayaks_gain_and_band_as_the_algebra_says(page, explore):
    explore("kayak")
    assert settles(page, "gain 0", "y", "y => y[0]", 5 / 7)
    slide(page, 2, 4)
    sensor = 4 * 10**0.4
    assert settles(page, "gain 0", "y", "y => y[0]", 10 / (10 + sensor))
    slide(page, 1, -2)
    predicted = 9 + 10**-0.2
    gain = predicted / (predicted + sensor)
    assert settles(page, "band", "high", "y => y[0]", 2 + 1.5 * gain + 1.959964 * np.sqrt(gain * sensor))


def test_stepping_shows_the_tram_after_predicting_and_then_after_correcting(page, explore):
    explore("tram")
    stop_6 = "bars => bars[5][1]"
    assert settles(page, "belief", "ys", stop_6, 0.2 / 5.9)
    page.get_by_role("button", name="Next").click()
    assert settles(page, "belief", "ys", stop_6, 0.83 / 5.9)
    page.get_by_role("button", name="After correcting").click()
    assert settles(page, "belief", "ys", stop_6, 0.22952)
    page.get_by_text("normalizer: 0.4903").wait_for()


def test_a_users_model_and_log_are_served_on_loopback_alone_with_names_as_text(page, explore, tmp_path):
    psutil = pytest.importorskip("psutil")
    name = "<img src=x onerror=alert(1)> $$a$$"
    (tmp_path / "model.py").write_text(
        "import beliefkit as bk\n"
        f"model = bk.Model(bk.Motion(1, lambda dt: dt), bk.Sensor(1, 4), states=[{name!r}])\n"
        "belief = bk.Gaussian([0], 4)\n"
    )
    (tmp_path / "log.csv").write_text(
        "time,observation\n2024-01-01 10:00:00,2\n2024-01-01 10:00:02,\n2024-01-01 10:00:04,6\n"
    )
    server = explore("model.py", "log.csv")
    assert settles(page, "estimate", "y", "y => Array.from(y)", [1, 1, 4])
    slide(page, 1, 2)
    predicted = 2 + 4 * 10**0.2
    assert settles(page, "estimate", "y", "y => y[2]", 1 + 5 * predicted / (predicted + 4))
    page.get_by_text(f"{name}: 1 ± 1.41").wait_for()
    assert {link.laddr.ip for link in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}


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
