"""Events in, stamped HDR frames out. The node, the command line and Python programs all run this."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evhdr_ros.config.schema import SettingError
from evhdr_ros.events import Events
from evhdr_ros.pipeline.settings import Settings

if TYPE_CHECKING:
    from evhdr_ros.pipeline.frame import Frame
    from evhdr_ros.pipeline.pipeline import Pipeline

__all__ = ["Events", "Frame", "Pipeline", "SettingError", "Settings"]


def __getattr__(name: str) -> Any:
    # These two load Numba, which `evhdr --help` has no time for.
    if name in ("Frame", "Pipeline"):
        return getattr(import_module(f"{__name__}.{name.lower()}"), name)
    raise AttributeError(name)
