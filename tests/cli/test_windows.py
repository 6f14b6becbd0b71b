"""The command as a process, where Windows differs most. Each test runs on every platform that it can."""

import os
import signal
import subprocess
import sys

import pytest

import beliefkit as bk
from beliefkit.files import WholeWriter

pytestmark = pytest.mark.portability

COMMAND = [sys.executable, "-m", "beliefkit"]
WALK = """
motion = {matrix = 1, noise_cov = 1}
sensor = {matrix = 1, noise_cov = 1, columns = "z"}
start = {mean = 0, cov = 1}
"""
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
windows = pytest.mark.skipif(os.name != "nt", reason="only Windows locks an open file")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.toml").write_text(WALK)
    (tmp_path / "log.csv").write_text("z\n3\n")
    return tmp_path


def run(*arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **more):
    return subprocess.run([*COMMAND, *arguments], stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, **more)


def test_redirected_text_is_utf_8_whatever_the_code_page():
    legacy = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "Łódź.csv: No such file" in run("track", "m.toml", "Łódź.csv", env=legacy).stderr.decode()
    done = run("demo", "light", "-o", "Łódź.svg", env=legacy)
    assert done.returncode == 0, done.stderr
    assert done.stdout.decode().splitlines()[-1] == "Saved Łódź.svg"


def test_the_null_device_takes_any_number_of_outputs():
    done = run("track", "m.toml", "log.csv", "-o", os.devnull, "--save", os.devnull)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr
    assert b"1 row" in done.stderr
    assert sorted(os.listdir()) == ["log.csv", "m.toml"]


@windows
@pytest.mark.parametrize("option", ["-o", "--save"])
def test_a_locked_output_is_found_before_the_log_is_read(command, option):
    with open("taken", "w"):
        assert "error: taken: " in command("track", "m.toml", option, "taken", stdin="z\noops\n").error
    assert sorted(os.listdir()) == ["log.csv", "m.toml", "taken"]


def test_a_read_only_output_is_found_before_the_log_is_read(command, folder):
    (folder / "old.csv").write_text("old")
    (folder / "old.csv").chmod(0o444)
    assert "old.csv: is read-only" in command("track", "m.toml", "-o", "old.csv", stdin="z\noops\n").error


def test_a_log_on_standard_input_is_neither_replaced_nor_added_to(folder):
    with open("log.csv") as log:
        assert b"would write over" in run("track", "m.toml", "-o", "log.csv", stdin=log).stderr
    with open("log.csv", "a") as log:
        assert b"standard output: goes to a file" in run("track", "m.toml", "log.csv", stdout=log).stderr
    assert (folder / "log.csv").read_text() == "z\n3\n"


@pytest.mark.skipif(sys.platform not in ("win32", "darwin"), reason="names differ by case here")
def test_two_outputs_do_not_differ_only_in_case(command):
    assert "would write over" in command("track", "m.toml", "log.csv", "-o", "a.csv", "--save", "A.CSV").error


def test_a_closed_pipe_ends_it_quietly_with_the_state_of_the_rows_written():
    with subprocess.Popen([*COMMAND, "track", "m.toml", "-q", "--save", "state.bk"], bufsize=0, **PIPES) as process:
        process.stdin.write(b"z\n3\n")
        assert process.stdout.readline().startswith(b"x0,")
        assert process.stdout.readline().startswith(b"2")
        process.stdout.close()
        process.stdin.write(b"100\n")
        assert (process.wait(60), process.stderr.read()) == (141, b"")
    assert bk.load("state.bk")["beliefs"][0].mean == pytest.approx([2])


# A console's keys reach every process on it, so the signal is raised from within, by a thread that the model starts.
SIGNALLING = """
import pathlib, signal, threading, time
import beliefkit as bk
from beliefkit.files import WholeWriter

def press():
    while not any(path.stat().st_size for path in pathlib.Path().glob(".out.csv.*")):
        time.sleep(0.02)
    signal.raise_signal(signal.{})

threading.Thread(target=press, daemon=True).start()
model, belief = bk.Model(bk.Motion(1, noise_cov=1), bk.Sensor(1, noise_cov=1)), bk.Gaussian([0], 1)
"""


@pytest.mark.parametrize("name", [name for name in ("SIGINT", "SIGBREAK") if hasattr(signal, name)])
def test_a_key_ends_an_idle_pipe_and_keeps_its_rows_and_state(folder, name):
    (folder / "m.py").write_text(SIGNALLING.format(name))
    arguments = ["track", "m.py", "-q", "-o", "out.csv", "--save", "state.bk"]
    with subprocess.Popen([*COMMAND, *arguments], bufsize=0, **PIPES) as process:
        process.stdin.write(b"observation\n3\n")
        assert (process.wait(120), process.stderr.read()) == (128 + getattr(signal, name), b"")
    assert (folder / "out.csv").read_text().splitlines()[1].startswith("2")
    assert bk.load("state.bk")["beliefs"][0].mean == pytest.approx([2])
    assert not list(folder.glob("*.part"))


def test_a_wrapped_stream_is_no_terminal_once_it_is_closed():
    with open(os.devnull, "wb") as stream:
        writer = WholeWriter(stream)
    assert writer.isatty() is False  # Colorama asks this at exit.
