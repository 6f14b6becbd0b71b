import base64
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

NAME = "</p><img src=x onerror=alert(1)>$\\x$"
MODEL = f"""
states = [{json.dumps(NAME)}]
motion = {{matrix = 1, noise_cov = 1}}
sensor = {{matrix = 1, noise_cov = 1}}
start = {{mean = [0], cov = 1}}
"""


def walk(noise, steps=300):
    rng = np.random.default_rng(0)
    return rng.normal(size=steps).cumsum() + noise * rng.normal(size=steps)


def read(page):
    """The report's text, and each picture's, once the browser has shown that it can draw them all."""
    page.goto(Path("report.html").resolve().as_uri())
    images = page.evaluate("[...document.images].map(image => [image.naturalWidth, image.src])")
    assert all(width > 300 for width, _ in images) and not page.locator("script, link").count()
    drawn = (ElementTree.fromstring(base64.b64decode(source.partition(",")[2])) for _, source in images)
    return page.inner_text("body"), [" ".join(picture.itertext()) for picture in drawn]


@pytest.mark.parametrize(("noise", "verdict"), [(1, "The filter looks tuned"), (3, "sensor noise looks too small")])
def test_a_tracks_report_has_the_verdict_and_pictures_and_changes_no_output(command, page, noise, verdict):
    files = {"model.toml": MODEL, "log.csv": {"observation": walk(noise)}}
    outcome = command("track", "model.toml", "log.csv", "--report", "report.html", files=files)
    text, (belief, fit) = read(page)
    assert verdict in text and "300 rows" in text
    assert NAME in belief and "readings" in belief and "NIS" in fit
    assert outcome == command("track", "model.toml", "log.csv")


def test_interleaved_tracks_each_get_pictures_under_their_own_names(command, page):
    files = {"model.toml": MODEL, "log.csv": {"id": [NAME, "b"] * 10, "observation": walk(1, 20)}}
    command(
        "track", "model.toml", "log.csv", "--track", "id", "--particles", 50, "--report", "report.html", files=files
    )
    text, pictures = read(page)
    assert f"Track {NAME}: belief" in text and "Track b: belief" in text and "No tuning verdict" in text
    assert len(pictures) == 4 and "effective sample size" in pictures[1]


def test_a_discrete_model_with_one_row_gets_a_heat_map(command, page):
    model = f"states = [{json.dumps(NAME)}, 'b']\ntransition = [[1, 0], [0, 1]]\nobservation = [[1, 0], [0, 1]]\n"
    command(
        "track", "m.toml", "log.csv", "--report", "report.html", files={"m.toml": model, "log.csv": "observation\n0\n"}
    )
    (picture,) = read(page)[1]
    assert NAME in picture and "probability" in picture


def test_a_real_gps_file_with_untimed_tracks_is_drawn_where_it_has_times(command, page, shared):
    log = shared / "data/general/gps/korita-zbevnica.gpx"
    assert command("track", "gps", log, "-o", "out.csv", "--report", "report.html").status == 0
    pictures = read(page)[1]
    assert "north (m)" in pictures[0] and "manoeuvre" in pictures[1]


def test_a_wild_reading_is_named_and_a_phone_gets_pictures_whose_labels_can_be_read(command, page):
    seen = np.where(np.arange(40) == 20, 9999, walk(1, 40))
    files = {"model.toml": MODEL.replace("1}\nstart", "1, gate = 0.9999}\nstart"), "log.csv": {"observation": seen}}
    command("track", "model.toml", "log.csv", "--report", "report.html", files=files)
    page.set_viewport_size({"width": 390, "height": 800})
    assert "line 22: observation = 9999; the gate rejected it" in read(page)[0]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for width, source in page.evaluate("[...document.images].map(image => [image.width, image.currentSrc])"):
        picture = base64.b64decode(source.partition(",")[2]).decode()
        scale = width / float(ElementTree.fromstring(picture).get("viewBox").split()[2])
        assert scale * min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", picture))) > 11


def test_a_failed_track_leaves_no_report_and_a_report_never_replaces_an_input(command):
    files = {"model.toml": MODEL, "log.csv": "observation\n1\nwet\n"}
    assert "line 3" in command("track", "model.toml", "log.csv", "--report", "report.html", files=files).error
    assert "would write over" in command("track", "model.toml", "log.csv", "--report", "log.csv").error
    assert sorted(path.name for path in Path().iterdir()) == ["log.csv", "model.toml"]


def test_a_conjunction_report_ranks_and_draws_each_encounter_and_names_the_failed_file(command, page, shared):
    pytest.importorskip("beliefkit.space", exc_type=ImportError)
    first, second = sorted((shared / "data/space/conjunctions/cara_real").glob("000020580*"))[:2]
    files = {"a.cdm": first.read_text(), "b.cdm": second.read_text().replace("HST", NAME)}
    command("conjunction", "a.cdm", "b.cdm", "c.cdm", "--method", "2d", "--report", "report.html", files=files)
    text, pictures = read(page)
    assert text.index(NAME) < text.index("DIAMANT") and "c.cdm: No such file" in text
    assert "1,275 m" in pictures[0] and "12,303 m" in pictures[1]


def test_an_orbit_report_has_the_verdict_the_residuals_and_the_state(command, page, shared):
    pytest.importorskip("beliefkit.space", exc_type=ImportError)
    folder = shared / "data/space/tracking/gps_optical"
    outcome = command(
        *("orbit", *folder.glob("*.tdm"), "--station", folder / "station.csv", "--report", "report.html"),
        *(
            "--state",
            "17171140.9,-4118933.5,19471690.6,-774.0908,3547.6340,1460.9433",
            "--epoch",
            "2020-09-17T04:14:42",
        ),
    )
    text, (picture,) = read(page)
    assert "The fit is good" in text and f"{json.loads(outcome.out)['state'][0]:.4f}" in text
    assert "dec (arcsec)" in picture and "NIS" in picture
