"""The trials on a small sensor, with the default backend and settings."""

import json
import math

import pytest
from typer.testing import CliRunner

from evhdr_ros.pipeline import Settings
from evhdr_ros.recordings.images import decode_image
from evhdr_training.cli import app
from evhdr_training.evaluation import trials
from evhdr_training.evaluation.reference_sensor import UNBALANCED_SENSOR, ReferenceSensor
from evhdr_training.evaluation.trials import Trials, create_scenarios

LIMITS = {
    Trials.run_lamp: {"lamp_up_stops": (2.4, 3.6), "lamp_down_stops": (-2.6, -1.4)},
    Trials.run_darkening: {"darkening_stops": (-2.8, -1.6)},
    Trials.run_large_step: {"step_up_stops": (11.4, 12.6), "step_down_stops": (-0.6, 0.6)},
    Trials.run_occlusion: {"occlusion_correlation": (0.85, 1), "occlusion_detail_correlation": (0.85, 1)},
    Trials.run_stop: {"stop_correlation_worst": (0.99, math.inf)},
    Trials.run_small_object: {"still_background_stops": (0, 1)},
    Trials.run_flicker: {"flicker_correlation": (0.8, 1), "flicker_detail_correlation": (0.8, 1)},
    Trials.run_slow_motion: {"slow_correlation": (0.8, 1)},
    Trials.run_blink: {"blink_stops": (1.4, 2.5)},
    Trials.run_wide_range: {"range_slope": (0.8, 1.2), "range_error_stops": (0, 1)},
}


@pytest.fixture(scope="module")
def scenarios():
    return create_scenarios(0, size=(128, 96))


@pytest.mark.parametrize("run_trial", LIMITS, ids=lambda function: function.__name__)
def test_scores_are_within_their_limits(scenarios, backend, run_trial):
    scores = run_trial(Trials(scenarios, Settings(), backend, ReferenceSensor())).scores
    for name, (low, high) in LIMITS[run_trial].items():
        assert low <= scores[name] <= high, scores


def test_frame_rate_does_not_change_the_quality(scenarios, backend):
    scores = Trials(scenarios, Settings(), backend, ReferenceSensor()).run_frame_rates().scores
    assert min(scores.values()) >= max(scores["pan_correlation_30_fps"] - 0.02, 0.85), scores


@pytest.mark.parametrize(("name", "minimum"), [("occlusion", 0.85), ("flicker", 0.6)])
def test_background_survives_the_drift_of_an_unbalanced_sensor(scenarios, backend, name, minimum):
    result = getattr(Trials(scenarios, Settings(), backend, UNBALANCED_SENSOR), f"run_{name}")()
    assert result.scores[f"{name}_correlation"] >= minimum


def test_command_prints_scores_and_writes_the_comparison(tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "TRIALS", (Trials.run_darkening,))
    arguments = ["trials", "--precision", "auto", "--scene-count", "2", "--picture", str(tmp_path / "trials.png")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert json.loads(result.stdout) == {"darkening_stops": pytest.approx(-2.2, abs=0.3)}
    assert decode_image((tmp_path / "trials.png").read_bytes()).shape == (360, 240)
