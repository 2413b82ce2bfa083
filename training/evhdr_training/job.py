"""The arguments of a training run, and their validation before any slow work."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from evhdr_ros.network import Architecture, read_architecture
from evhdr_ros.recordings import find_recordings
from evhdr_ros.recordings.output_guard import OutputGuard, OutputType
from evhdr_training.checkpoint import MANIFEST_NAME, Checkpoint, load_checkpoint
from evhdr_training.errors import TrainingError
from evhdr_training.recipe import Recipe, find_changed_keys
from evhdr_training.simulator.scene_files import find_scene_files

RECIPE_NAME = "recipe.yaml"
WEIGHTS_NAME = "weights.safetensors"
METHOD_KEYS = ("neighbours", "alignment", "attention", "lstm")
# These select how a run executes, and may change when it resumes.
EXECUTION_KEYS = ("training.graphs", "training.compile", "training.gpu_simulator", "training.duty_cycle")


class DataPaths(NamedTuple):
    """`TrainingJob.data_paths`, classified by content."""

    scene_directories: list[Path]
    recordings: list[Path]


@dataclass(frozen=True)
class TrainingJob:
    """The arguments of `evhdr-train fit`."""

    recipe: Recipe
    output_directory: Path
    minutes: float | None = None  # replaces `training.epochs` as the length of the run
    initial_weights: Path | None = None
    teacher_weights: Path | None = None
    data_paths: tuple[Path, ...] = ()  # recordings, directories of recordings, and directories of scenes
    lpips_weights: Path | None = None
    topic: str | None = None
    recipe_path: Path | None = None  # protected from being overwritten

    def resolve_recipe(self) -> Recipe:
        """Return the recipe with the architecture of `initial_weights`.

        Raises `TrainingError` if the recipe requests a method that those weights or the teacher's do not have.
        """
        recipe = self.recipe
        if self.initial_weights:
            architecture = read_architecture(self.initial_weights)
            for key in METHOD_KEYS:
                requested = getattr(recipe.network, key)
                if requested not in (getattr(architecture, key), getattr(Architecture(), key)):
                    raise TrainingError(
                        f"{self.initial_weights}: not trained with network.{key}={requested}; omit --init"
                    )
            recipe = replace(recipe, network=architecture)
        radius = recipe.network.neighbours
        if self.teacher_weights and read_architecture(self.teacher_weights).neighbours != radius:
            raise TrainingError(f"{self.teacher_weights}: the teacher must also have network.neighbours={radius}")
        return recipe

    def classify_data(self) -> DataPaths:
        """Raises `TrainingError` for a path without recordings or scenes, and `RecordingError` if it is missing."""
        paths = DataPaths([], [])
        for path in self.data_paths:
            if recordings := find_recordings(path):
                paths.recordings.extend(recordings)
            elif find_scene_files(path):
                paths.scene_directories.append(path)
            else:
                raise TrainingError(f"{path}: not a recording, nor a directory with recordings, images or videos")
        return paths

    def open_output_directory(self, recipe: Recipe) -> Checkpoint | None:
        """Return the checkpoint to resume from, if there is one. Nothing is written.

        Raises `OutputError` if the run would replace an input or a file that no run wrote, and `TrainingError` if the
        directory holds a run of another recipe.
        """
        directory = self.output_directory
        inputs = [self.initial_weights, self.teacher_weights, self.lpips_weights, *self.data_paths]
        if not (directory / MANIFEST_NAME).exists():  # a resumed run does not rewrite its recipe, so it may read it
            inputs.append(self.recipe_path)
        OutputGuard(directory, OutputType.TRAINING_RUN, force=True, inputs=inputs)
        checkpoint = load_checkpoint(directory)
        if checkpoint:
            changed_keys = [
                key for key in find_changed_keys(recipe, directory / RECIPE_NAME) if key not in EXECUTION_KEYS
            ]
            if changed_keys:
                raise TrainingError(
                    f"{directory}: holds a run of another recipe ({', '.join(changed_keys)}); choose another directory"
                )
        return checkpoint
