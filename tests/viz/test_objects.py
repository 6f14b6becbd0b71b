import numpy as np
import pytest

import beliefkit as bk

TRUTH = np.array([[0, 0], [50, 0]]) + np.arange(20)[:, None, None] * np.array([[1, 1], [-1, 2]])


def history_of(frames, size=2):
    model = bk.Model(bk.Motion.constant_velocity(size, 0.01), bk.Sensor(np.eye(size, 2 * size), noise_cov=0.01))
    tracker = bk.MultiTracker(bk.KalmanFilter(model), lambda z: bk.Gaussian([*z, *0 * z], 2), clutter=0)
    return tracker.run(None, frames, dt=1)


def test_each_track_has_a_path_and_its_id_and_a_gap_is_dotted():
    ax = bk.plot(history_of([frame[: 1 if 8 < t < 15 else 2] for t, frame in enumerate(TRUTH)]), truth=TRUTH)
    solid, dotted = (np.array(lines.get_segments()) for lines in ax.collections[:2])
    assert {text.get_text(): tuple(np.round(text.xy)) for text in ax.texts} == {"1": (19, 19), "2": (31, 38)}
    assert len(dotted) == 1 and np.ptp(solid, axis=1).max() < 2.5 < np.ptp(dotted, axis=1).max()
    assert len(ax.lines[0].get_xdata()) == 40 and (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")


def test_one_dimension_is_drawn_over_time():
    ax = bk.plot_objects(list(history_of(TRUTH[..., 0], 1)), readings=TRUTH[..., 0], times=np.arange(20) / 2)
    assert ax.get_xlabel() == "time" and [text.xy[0] for text in ax.texts] == [9.5, 9.5]


def test_one_frame_is_drawn_and_so_are_frames_with_no_track():
    assert len(bk.plot(history_of(TRUTH).final, truth=TRUTH[-1]).patches) == 2
    assert not bk.plot(history_of([[], []])).texts
    assert "TrackSet(2 confirmed" in history_of(TRUTH).final._repr_html_()


def test_marks_of_another_length_are_refused():
    with pytest.raises(bk.ModelError, match="truth: has 3 entries for 20 frames"):
        bk.plot(history_of(TRUTH), truth=TRUTH[:3])
