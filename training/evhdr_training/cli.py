"""The `evhdr-train` command. Each subcommand imports its heavy dependencies only when it runs."""

import json
import math
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evhdr_ros.cli import console
from evhdr_ros.errors import EvhdrError

SHIPPED = "shipped"

app = console.create_app("Trains and evaluates the network that evhdr_ros runs.")

OutputOption = Annotated[Path, Option("--output", "-o", help="Output path.")]
ForceOption = Annotated[bool, Option("--force", help="Replace an earlier output of this command.")]
LpipsOption = Annotated[Path | None, Option("--lpips", help="Weights from `evhdr-train lpips`, instead of a download.")]
TopicOption = Annotated[str | None, Option(help="The event topic, if a bag has several.")]


@app.command("fit")
def fit_network(
    output_directory: OutputOption,
    recipe_name: Annotated[str, Option("--recipe", help="A shipped recipe's name, or a YAML file.")] = "default",
    minutes: Annotated[float | None, Option(min=0.01, help="Run for this time instead of training.epochs.")] = None,
    initial_weights: Annotated[str | None, Option("--init", help="Weights to start from, or `shipped`.")] = None,
    teacher_weights: Annotated[str | None, Option("--teacher", help="Weights to distill, or `shipped`.")] = None,
    data_paths: Annotated[
        list[Path] | None, Option("--data", help="A recording, or a directory of recordings or scenes. Repeatable.")
    ] = None,
    overrides: Annotated[list[str] | None, Option("--set", help="Override a recipe key, such as data.batch=8.")] = None,
    lpips_weights: LpipsOption = None,
    topic: TopicOption = None,
) -> None:
    """Train or resume, and write OUTPUT/weights.safetensors."""
    from evhdr_training.recipe import load_recipe

    recipe = load_recipe(recipe_name, overrides or ())
    from evhdr_training.job import WEIGHTS_NAME, TrainingJob
    from evhdr_training.trainer import run_training

    job = TrainingJob(
        recipe,
        output_directory,
        minutes,
        initial_weights=_resolve_weights(initial_weights),
        teacher_weights=_resolve_weights(teacher_weights),
        data_paths=tuple(data_paths or ()),
        lpips_weights=lpips_weights,
        topic=topic,
        recipe_path=Path(recipe_name),
    )
    progress = run_training(job)
    frame_rate = progress.updates * recipe.data.batch * recipe.data.frames / progress.seconds
    counts = f"{progress.updates} updates, {progress.skipped} skipped as not finite"
    print(f"{output_directory / WEIGHTS_NAME}: {counts}, {frame_rate:.0f} frames/s including start-up")


@app.command("evaluate")
def evaluate_weights(
    recording_path: Annotated[Path, Argument(metavar="RECORDING", help="A recording with frames.")],
    protocol: Annotated[str, Option(help="fitted or evreal.")] = "fitted",
    image_path: Annotated[Path | None, Option("--picture", "-o", help="The comparison PNG.")] = None,
    start: Annotated[float, Option(help="Score only frames from this many seconds into the recording.")] = 0.0,
    end: Annotated[float, Option(help="Score only frames up to this many seconds.")] = math.inf,
    contrast_threshold: Annotated[float, Option(help="The sensor's threshold, for the error in stops.")] = 0.25,
    skip_lpips: Annotated[bool, Option("--no-lpips", help="Omit LPIPS, and download nothing.")] = False,
    weights: Annotated[list[str] | None, Option(help="A weights file, or `shipped`. Repeat it to compare.")] = None,
    precision: Annotated[str, Option(help="Arithmetic of the network, as for `evhdr reconstruct`.")] = "auto",
    lpips_weights: LpipsOption = None,
    topic: TopicOption = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON: one line for each --weights.")] = False,
    force: ForceOption = False,
) -> None:
    """Score weights against a recording's own frames."""
    from evhdr_ros.network import read_architecture
    from evhdr_ros.recordings.output_guard import OutputGuard, OutputType

    weights = [name or SHIPPED for name in weights or [SHIPPED]]
    labels = _label_weights(weights)
    inputs = [recording_path, lpips_weights, *map(_resolve_weights, weights)]
    guards = []
    for name, label in zip(weights, labels, strict=True):
        if name != SHIPPED:
            read_architecture(Path(name).expanduser())  # fails before the first evaluation instead of after it
        if image_path is None:
            suffix = "" if weights == [SHIPPED] else f"-{label}"
            path = _find_unused_path(Path(f"{recording_path.stem}-{protocol}{suffix}.png"))
        else:
            path = image_path if len(weights) == 1 else image_path.with_stem(f"{image_path.stem}-{label}")
        guards.append(OutputGuard(path, OutputType.PNG, force=force, inputs=inputs))

    from evhdr_ros.pipeline import Settings
    from evhdr_ros.recordings import ReadOptions, open_recording
    from evhdr_ros.recordings.images import encode_image
    from evhdr_training.evaluation.scoring import evaluate_recording, format_reports
    from evhdr_training.losses.perceptual import PerceptualDistance

    reports = {}
    with open_recording(recording_path, ReadOptions(topic=topic)) as recording:
        perceptual = None if skip_lpips else PerceptualDistance(lpips_weights)
        for name, label, guard in zip(weights, labels, guards, strict=True):
            weights_setting = "" if name == SHIPPED else name
            settings = Settings(weights=weights_setting, precision=precision, contrast_threshold=contrast_threshold)
            reports[label] = report = evaluate_recording(recording, settings, protocol, perceptual, (start, end))
            with guard.stage_output() as staging_path:
                staging_path.write_bytes(encode_image(report.comparison_image))
            if as_json:
                print(json.dumps(report.to_dict() | {"weights": name, "picture": str(guard.path)}), flush=True)
    if not as_json:
        print(format_reports(reports), *(f"image: {guard.path}" for guard in guards), sep="\n")


@app.command("trials")
def run_simulated_trials(
    weights: Annotated[str, Option(help="A weights file; the shipped weights by default.", show_default=False)] = "",
    precision: Annotated[str, Option(help="Arithmetic of the network, as for `evhdr reconstruct`.")] = "float32",
    seed: Annotated[int, Option(min=0, help="Selects the first scene.")] = 0,
    scene_count: Annotated[int, Option(min=1, max=1000, help="Scenes over which the scores are averaged.")] = 3,
    scene_directories: Annotated[
        list[Path] | None, Option("--scenes", help="A directory whose validation split is used; procedural by default.")
    ] = None,
    unbalanced: Annotated[bool, Option("--unbalanced", help="Use a noisier sensor with unequal thresholds.")] = False,
    image_path: Annotated[Path | None, Option("--picture", help="A PNG of the first scene's results.")] = None,
    force: ForceOption = False,
) -> None:
    """Score the whole pipeline in simulated situations: static cameras, changing light, slow motion and more."""
    from evhdr_ros.recordings.output_guard import OutputGuard, OutputType

    inputs = [weights, *(scene_directories or ())]
    guard = OutputGuard(image_path, OutputType.PNG, force=force, inputs=inputs) if image_path else None
    from evhdr_ros.pipeline import Settings
    from evhdr_ros.recordings.images import encode_image
    from evhdr_training.evaluation import trials
    from evhdr_training.evaluation.reference_sensor import UNBALANCED_SENSOR, ReferenceSensor
    from evhdr_training.simulator.scene_files import select_scene_files

    settings = Settings(weights=weights, precision=precision)
    sensor = UNBALANCED_SENSOR if unbalanced else ReferenceSensor()
    scene_files = select_scene_files(scene_directories or (), held_out=True)
    results = []
    with console.show_progress("running trials") as update_bar:
        for result in trials.run_trials(settings, sensor, range(seed, seed + scene_count), scene_files):
            results.append(result)
            update_bar(len(results) / (scene_count * len(trials.TRIALS)), "running trials")
    print(json.dumps(trials.summarize_scores(results), indent=1))
    if guard:
        with guard.stage_output() as staging_path:
            staging_path.write_bytes(encode_image(trials.render_comparison(results[: len(trials.TRIALS)])))


@app.command("simulate")
def simulate_recording(
    output: OutputOption,
    seconds: Annotated[float, Option(min=0.1, max=3600)] = 4.0,
    size: str = "346x260",
    scene_directories: Annotated[
        list[Path] | None, Option("--scenes", help="A directory of images or videos; procedural by default.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    varied: Annotated[bool, Option("--varied", help="Sample the sensor, motion and light as training does.")] = False,
    force: ForceOption = False,
) -> None:
    """Write a recording (.h5) with HDR reference frames."""
    from evhdr_ros.recordings.output_guard import OutputGuard, OutputType

    if output.suffix not in (".h5", ".hdf5"):
        raise EvhdrError(f"{output}: the file name must end in .h5 or .hdf5")
    guard = OutputGuard(output, OutputType.SIMULATED_RECORDING, force=force, inputs=scene_directories or ())
    width, height = console.parse_size(size) or (0, 0)
    from evhdr_training.simulator import export
    from evhdr_training.simulator.config import SimulatorConfig
    from evhdr_training.simulator.scene_simulator import SceneSimulator
    from evhdr_training.simulator.sensor_simulator import BatchShape
    from evhdr_training.simulator.texture_bank import TextureBank

    config, sensor = (SimulatorConfig(), None) if varied else (export.STEADY_MOTION, export.TYPICAL_SENSOR)
    bank = TextureBank(8, scene_directories or (), seed)
    simulator = SceneSimulator(bank, config, BatchShape(1, height, width), [seed], sensor)
    with guard.stage_output() as staging_path, console.show_progress("simulating") as update_bar:
        window_count = round(seconds * export.FPS)
        export.write_recording(
            simulator, window_count, staging_path, lambda fraction: update_bar(fraction, "simulating")
        )


@app.command("lpips")
def export_lpips_weights(
    output: OutputOption,
    stages: Annotated[int, Option(min=1, max=5, help="VGG-16 stages: 5 take 29 MB, and 4 take 15 MB.")] = 5,
    force: ForceOption = False,
) -> None:
    """Save the weights that LPIPS needs, for a machine that is offline."""
    from evhdr_ros.recordings.output_guard import OutputGuard, OutputType

    guard = OutputGuard(output, OutputType.LPIPS_WEIGHTS, force=force)
    from evhdr_training.losses.perceptual import save_lpips_weights

    with guard.stage_output() as staging_path:
        save_lpips_weights(staging_path, stages)


@app.command("probe", hidden=True)
def export_validation_clips(output: OutputOption, force: ForceOption = False) -> None:
    """Write validation clips in the format of evhdr_ros/backends/probe.npz."""
    from evhdr_ros.recordings.output_guard import OutputGuard, OutputType

    guard = OutputGuard(output, OutputType.VALIDATION_CLIPS, force=force)
    from evhdr_training.simulator.export import write_validation_clips

    with guard.stage_output() as staging_path:
        write_validation_clips(staging_path)


def _resolve_weights(name: str | None) -> Path | None:
    from evhdr_ros.network import DEFAULT_WEIGHTS

    if not name:
        return None
    return DEFAULT_WEIGHTS if name == SHIPPED else Path(name)


def _label_weights(names: Sequence[str]) -> list[str]:
    """Return a distinct label for each: the file's stem or, for a run's `weights.safetensors`, its directory's name."""
    paths = [Path(name).absolute() for name in names]
    labels = [path.parent.name if path.stem == "weights" else path.stem for path in paths]
    if len(set(labels)) < len(labels):
        return [f"{number}-{label}" for number, label in enumerate(labels, 1)]
    return labels


def _find_unused_path(path: Path) -> Path:
    candidates = (path.with_stem(f"{path.stem}-{number}") if number else path for number in count())
    return next(candidate for candidate in candidates if not candidate.exists())


def main() -> None:
    console.run_app(app, "evhdr_ros", "evhdr_training")
