"""Opens the backend that a group of settings selects."""

from dataclasses import asdict, dataclass
from pathlib import Path

from evhdr_ros.backends import Backend, BackendOptions, open_backend
from evhdr_ros.config.schema import SettingError
from evhdr_ros.config.settings import PipelineSettings
from evhdr_ros.network import DEFAULT_WEIGHTS


def create_backend_options(settings: PipelineSettings, build_in_background: bool = False) -> BackendOptions:
    """Return the options that `settings` imply. See `BackendOptions` for `build_in_background`."""
    weights = Path(settings.weights).expanduser() if settings.weights else DEFAULT_WEIGHTS
    return BackendOptions(
        weights, settings.lookahead, settings.precision, settings.threads, settings.compile, build_in_background
    )


def open_configured_backend(settings: PipelineSettings, build_in_background: bool = False) -> Backend:
    """Open `settings.backend`. Raises `BackendError` if it is unavailable, and `CheckpointError` for bad weights."""
    return open_backend(settings.backend, create_backend_options(settings, build_in_background))


def check_backend_settings(settings: PipelineSettings, backend: Backend) -> None:
    """Raise `SettingError` if a setting differs both from its default and from the value that `backend` runs with."""
    requested = asdict(create_backend_options(settings)) | {"backend": settings.backend}
    defaults = asdict(create_backend_options(PipelineSettings())) | {"backend": "auto"}
    actual = asdict(backend.options) | {"backend": backend.name, "precision": backend.precision}
    for options in (requested, defaults, actual):
        options["weights"] = Path(options["weights"]).resolve()
    for name, value in requested.items():
        if value not in (defaults[name], actual[name]):
            raise SettingError(
                f"settings has {name}={value}, but the given backend runs with {name}={actual[name]}; "
                "open the backend from the same settings"
            )


@dataclass(frozen=True, kw_only=True)
class Settings(PipelineSettings):
    """The settings of the Python API. Raises `SettingError` for an invalid value."""

    def open_backend(self) -> Backend:
        """Open a backend that several pipelines can share."""
        return open_configured_backend(self)
