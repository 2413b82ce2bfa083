"""The error type of this package."""

from evhdr_ros.errors import EvhdrError


class TrainingError(EvhdrError):
    """A recipe, a data directory or a run directory is invalid."""
