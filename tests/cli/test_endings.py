"""However a run ends, nothing that was there is lost, and the rows written match the state saved."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import beliefkit as bk

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, links and pipes")

COMMAND = [sys.executable, "-m", "beliefkit"]
KEEP = ["-q", "-o", "out.csv", "--save", "state.bk"]
WALK = """
motion = {kind = "random_walk", dimensions = 1, noise_density = 1}
sensor = {matrix = 1, noise_cov = 1, columns = "z"}
start = {mean = 0, cov = 1}
"""
HEADER = "time,boat,z\n"
# The sensor is called back in Python, and does `{}` on the row at time 30.
HOOKED = """
import os, signal, time
import beliefkit as bk

def sense(x, t):
    if float(t) == 30 and not os.path.exists("calm"):
        {}
    return x

model, belief = bk.Model(bk.Motion(1, noise_cov=1), bk.Sensor(sense, noise_cov=1)), bk.Gaussian([0], 1)
columns = {{"observation": "z"}}
"""


def rows(count):
    return [f"{t},{'ab'[t % 2]},{z:.3f}\n" for t, z in enumerate(np.random.default_rng(0).normal(size=count))]


def lines(name="out.csv"):
    return Path(name).read_text().splitlines()


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("the command never got that far")


def answered():
    """How many rows the scratch file for out.csv holds."""
    try:
        return sum(path.read_bytes().count(b"\n") - 1 for path in Path().glob(".out.csv.*"))
    except FileNotFoundError:
        return 0


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.toml").write_text(WALK)
    yield
    assert not list(tmp_path.glob("*.part"))


@pytest.fixture
def start():
    """Start `track` as a process, with pipes for the streams that are not given."""
    processes = []

    def launch(*arguments, **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen([*COMMAND, "track", *arguments], bufsize=0, **pipes | streams))
        return processes[-1]

    yield launch
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def piped(command):
    """Run `track` in this process on text that comes through a pipe."""

    def run(model, text, *options):
        source, sink = os.pipe()
        with open(source, "rb"):
            with open(sink, "wb") as stream:
                stream.write(text.encode(errors="surrogateescape"))
            return command("track", model, f"/dev/fd/{source}", *options)

    return run


@pytest.fixture
def goes_on_exactly(command):
    """Check that out.csv, and then the rest of the log from state.bk, give the rows of a run that never stopped."""

    def check(log, model="m.toml", *options, kept=None, header=HEADER):
        kept = kept or lines()
        whole = command("track", model, *options, stdin=header + "".join(log)).out.splitlines()
        rest = command("track", model, *options, "--resume", "state.bk", stdin=header + "".join(log[len(kept) - 1 :]))
        assert rest.status == 0, rest.err
        assert kept + rest.out.splitlines()[1:] == whole
        return len(kept) - 1

    return check


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_ends_an_idle_pipe_at_its_last_whole_line(start, goes_on_exactly, name):
    process, log = start("m.toml", *KEEP), rows(60)
    process.stdin.write((HEADER + "".join(log[:40]) + log[40][:-3]).encode())
    wait_for(lambda: answered() == 40)
    process.send_signal(getattr(signal, name))
    assert (process.wait(60), process.stderr.read()) == (128 + getattr(signal, name), b"")
    assert goes_on_exactly(log) == 40


def test_a_closed_terminal_still_gets_its_report_and_its_status(start):
    process = start("m.toml", "-o", "out.csv", "--report", "page.html", "--check")
    process.stdin.write((HEADER + "".join(rows(40))).encode())
    wait_for(lambda: answered() == 40)
    process.stderr.close()
    process.send_signal(signal.SIGHUP)
    assert process.wait(120) == 129
    assert len(lines()) == 41
    assert "40 rows" in Path("page.html").read_text()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("options", [[], ["--smooth"]])
def test_signals_in_mid_block_let_the_block_finish(start, command, name, options):
    Path("m.py").write_text(HOOKED.format("open('calm', 'w').close(); " + f"signal.raise_signal(signal.{name}); " * 2))
    process, text = start("m.py", *KEEP, *options), HEADER + "".join(rows(60))
    process.stdin.write(text.encode())
    if options:
        process.stdin.close()
    assert process.wait(120) == 128 + getattr(signal, name)
    assert lines() == command("track", "m.py", *options, stdin=text).out.splitlines()
    assert bk.load("state.bk")["beliefs"][0].mean[0] == pytest.approx(pd.read_csv("out.csv").x0.iloc[-1])


def test_a_later_signal_abandons_a_block_that_is_stuck(start, goes_on_exactly):
    Path("m.py").write_text(HOOKED.format("open('calm', 'w').close(); time.sleep(1000)"))
    process, log = start("m.py", *KEEP), rows(60)
    process.stdin.write((HEADER + "".join(log[:20])).encode())
    wait_for(lambda: answered() == 20)
    process.stdin.write("".join(log[20:]).encode())
    wait_for(Path("calm").exists)
    wait_for(lambda: process.terminate() or process.poll() is not None)
    assert process.returncode in (143, -signal.SIGTERM)
    assert goes_on_exactly(log, "m.py") == 20


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_over_a_named_log_leaves_the_old_outputs(start, name):
    Path("m.py").write_text(HOOKED.format(f"signal.raise_signal(signal.{name})"))
    for path, text in {"log.csv": HEADER + "".join(rows(60)), "out.csv": "old", "state.bk": "old"}.items():
        Path(path).write_text(text)
    assert start("m.py", "log.csv", *KEEP).wait(120) == 128 + getattr(signal, name)
    assert lines() == lines("state.bk") == ["old"]


@pytest.mark.parametrize(
    "bad", ["37,a,oops", "3,a,1", "37,a,1,1,1", "a note", "37,\udcff,1", '37,"a"b,1', "37,,1", "Total,a,1"]
)
@pytest.mark.parametrize("options", [[], ["--particles", 50], ["--window", 4]])
def test_a_bad_row_in_a_pipe_keeps_every_row_before_it(piped, goes_on_exactly, bad, options):
    log, options = rows(60), ["--track", "boat", *options]
    outcome = piped("m.toml", HEADER + "".join(log[:37]) + bad + "\n" + "".join(log[37:]), *KEEP, *options)
    assert outcome.status == 1
    assert "line 39" in outcome.error
    assert goes_on_exactly(log, "m.toml", *options) == 37


def test_an_error_in_the_model_keeps_every_row_before_it(piped, goes_on_exactly):
    Path("m.py").write_text(HOOKED.format("raise KeyError('no map here')"))
    assert "no map here" in piped("m.py", HEADER + "".join(rows(60)), *KEEP).err
    Path("calm").touch()
    assert goes_on_exactly(rows(60), "m.py") == 30


def test_a_pipe_with_no_good_row_leaves_the_old_outputs(piped):
    Path("out.csv").write_text("old")
    assert "line 2" in piped("m.toml", HEADER + "0,a,oops\n1,a,1\n", *KEEP).error
    assert lines() == ["old"]
    assert not Path("state.bk").exists()


def test_a_row_may_be_late_across_the_end_of_a_pipe(piped):
    log, options = rows(60), ["--window", 5, "--particles", 50]
    log.insert(41, log.pop(38))
    whole = piped("m.toml", HEADER + "".join(log), *options).out.splitlines()
    assert piped("m.toml", HEADER + "".join(log[:40]), *KEEP, *options).status == 0
    assert len(lines()) == 41
    rest = piped("m.toml", HEADER + "".join(log[40:]), "--resume", "state.bk", *options)
    assert rest.out.splitlines()[1:] == [whole[39], *whole[42:]]
    assert "20 rows" in rest.err


@pytest.mark.parametrize("cut", [10, 50])
def test_the_gps_preset_goes_on_learning_where_a_pipe_ended(piped, goes_on_exactly, cut):
    places = 50 + 1e-4 * (np.arange(70)[:, None] + np.random.default_rng(0).normal(size=(70, 2)))
    log, header = [f"{t},{a:.6f},{b:.6f}\n" for t, (a, b) in enumerate(places)], "time,lat,lon\n"
    assert "latitude" in piped("gps", header + "".join(log[:cut]) + f"{cut},99,0\n", *KEEP).error
    assert goes_on_exactly(log, "gps", header=header) == cut


def test_the_state_follows_the_rows_that_a_closed_pipe_took(start, command):
    log = rows(4000)
    process = start("m.toml", "--save", "state.bk")
    process.stdin.write((HEADER + "".join(log)).encode())
    assert process.stdout.readline().startswith(b"time,")
    process.stdout.close()
    assert process.wait(60) == 141
    count = int(process.stderr.read().split(b"after the ")[1].split()[0].replace(b",", b""))
    assert 0 < count < len(log)
    means = command("track", "m.toml", stdin=HEADER + "".join(log)).table.x
    assert bk.load("state.bk")["beliefs"][0].mean[0] == pytest.approx(means[count - 1])


def test_a_full_disk_keeps_the_rows_that_fit(start, goes_on_exactly):
    import resource

    process = start("m.toml", *KEEP, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)))
    log = rows(2000)
    assert b"out.csv: File too large" in process.communicate((HEADER + "".join(log)).encode())[1]
    assert 400 < goes_on_exactly(log) < 2000


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("blocking", [True, False])
def test_no_row_is_lost_to_a_short_write(start, command, unbuffered, blocking):
    whole = command("track", "m.toml", "log.csv", files={"log.csv": HEADER + "".join(rows(5000))}).out
    source, sink = os.pipe()
    os.set_blocking(sink, blocking)
    process = start("m.toml", "log.csv", stdout=sink, env=os.environ | {"PYTHONUNBUFFERED": unbuffered})
    os.close(sink)
    with open(source, "rb", buffering=0) as stream:
        text = stream.read(1)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        text += stream.readall()
    assert (process.wait(60), text.decode()) == (0, whole)


def test_an_idle_input_that_does_not_block_has_not_ended(start):
    source, sink = os.pipe()
    os.set_blocking(source, False)
    process = start("m.toml", stdin=source)
    os.close(source)
    with open(sink, "wb", buffering=0) as stream:
        stream.write(HEADER.encode())
        for row in rows(20):
            stream.write(row.encode())
            line = process.stdout.readline()
            assert (process.stdout.readline() if line.startswith(b"time") else line).startswith(row[:2].encode())
    assert process.wait(60) == 0


@pytest.mark.parametrize(
    "line",
    [
        "track m.toml /dev/stdin --save log.csv < log.csv",
        "track m.toml -o /dev/stdin < log.csv",
        "track gps --report soft.csv < hard.csv",
        "track m.toml soft.csv -o hard.csv",
        "track m.toml log.csv -o /dev/stdout >> log.csv",
        "track m.toml log.csv >> m.toml",
        "track m.toml log.csv --resume old >> old",
        "track m.toml log.csv --save old >> old",
        "track m.toml log.csv --save /dev/stdout",
        "track m.toml log.csv -o new --save dangling",
        "fit m.toml < log.csv >> log.csv",
        "explore m.toml log.csv --no-browser >> log.csv",
        "solve old -o new.alpha >> old",
        "train old -o new >> old",
        "orbit log.csv --station old --residuals new >> old",
        "conjunction log.csv >> hard.csv",
        "manoeuvres soft.csv -o hard.csv",
        "demo light -o old.png >> old.png",
    ],
)
def test_no_output_goes_to_another_file_of_the_command(line):
    for name in ("log.csv", "old", "old.png"):
        Path(name).write_text(HEADER + "0,a,1\n")
    os.link("log.csv", "hard.csv")
    os.symlink("log.csv", "soft.csv")
    before = {path: path.read_text() for path in Path().iterdir()}
    os.symlink("new", "dangling")
    done = subprocess.run(["sh", "-c", f'"$@" {line}', "sh", *COMMAND], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "would write over" in done.stderr or "this command reads" in done.stderr
    assert {path: path.read_text() for path in Path().iterdir() if path.exists()} == before


def test_a_name_for_standard_output_adds_to_the_file_behind_it(start):
    Path("all.csv").write_text("old\n")
    with open("all.csv", "a") as stream:
        process = start("m.toml", "-o", "/dev/stdout", stdout=stream)
        process.communicate(b"time,z\n7,1\n")
    assert [line.split(",")[0] for line in lines("all.csv")] == ["old", "time", "7"]


def test_a_fitted_model_is_not_appended_to_its_own_file():
    before = Path("m.toml").read_text()
    with open("m.toml", "a") as stream:
        arguments = [sys.executable, "-m", "beliefkit", "fit", "m.toml"]
        done = subprocess.run(arguments, input=b"time,z\n0,1\n1,2\n", stdout=stream, stderr=subprocess.PIPE)
    assert b"a file that this command reads" in done.stderr and Path("m.toml").read_text() == before


@pytest.mark.parametrize("name", ["nowhere/x", "m.toml/x", "loop", "x" * 300, "."])
@pytest.mark.parametrize("option", ["-o", "--save", "--report"])
def test_an_output_that_cannot_be_written_is_found_before_the_log_is_read(command, option, name):
    os.symlink("loop", "loop")
    assert f"error: {name}: " in command("track", "m.toml", option, name, stdin="time,z\n0,oops\n").error


def test_an_output_may_have_the_longest_name(command):
    assert command("track", "m.toml", "-o", "x" * 255, stdin="time,z\n0,1\n").status == 0
    assert len(lines("x" * 255)) == 2


def test_a_kill_writes_the_checkpoint_of_training():
    pytest.importorskip("torch")
    from beliefkit.neural.training import Trainer

    Path("m.pomdp").write_text(
        "discount: 0.5\nvalues: reward\nstates: 1\nactions: 2\nobservations: 1\n"
        "T: * identity\nO: * uniform\nR: 0 : * : * : * 1\n"
    )
    with subprocess.Popen([*COMMAND, "train", "m.pomdp", "--checkpoint", "run.npz", "--updates", "1000000"]) as process:
        try:
            wait_for(Path("run.npz").exists)
            os.link("run.npz", "first.npz")
        finally:
            process.terminate()
        assert process.wait(120) == 143
    assert not os.path.samefile("run.npz", "first.npz")
    assert Trainer.load("run.npz", bk.read_pomdp("m.pomdp")).settings.updates == 1_000_000
