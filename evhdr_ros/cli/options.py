"""Options that commands share, and the generation of options from the settings' schema."""

import inspect
from collections.abc import Callable
from enum import Enum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evhdr_ros.cli.console import parse_size
from evhdr_ros.config.schema import SettingSpec
from evhdr_ros.config.settings import ApplicationSettings

if TYPE_CHECKING:
    from evhdr_ros.recordings import Recording

TimeUnit = Enum("TimeUnit", {unit: unit for unit in ("s", "ms", "us", "ns")})  # type: ignore[misc]
NETWORK_SETTINGS = ("weights", "lookahead", "backend", "precision", "threads", "compile")

INPUT_HELP = "A bag, RAW, DAT, AEDAT, HDF5, NumPy or text recording; - or a named pipe for a RAW stream."
Input = Annotated[Path, Argument(metavar="INPUT", help=INPUT_HELP)]
Force = Annotated[bool, Option("--force", help="Replace the output if it exists.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Topic = Annotated[str | None, Option(help="The event topic, camera or stream, if the file has several.")]
Size = Annotated[str | None, Option(metavar="WxH", help="The sensor's size.")]
Unit = Annotated[TimeUnit | None, Option(help="Unit of a text or array file's times.")]
Columns = Annotated[str | None, Option(help="Order of a text file's or a table's columns, such as x,y,p,t.")]


def open_input(path: Path, topic: str | None, size: str | None, unit: Enum | None, columns: str | None) -> "Recording":
    """Open the recording at `path` with the values of the `Topic`, `Size`, `Unit` and `Columns` options."""
    from evhdr_ros.recordings import ReadOptions, open_recording

    return open_recording(path, ReadOptions(topic, parse_size(size), unit.value if unit else None, columns))


def add_setting_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace a command's `settings` parameter by one option for each of `names`, or for every setting."""
    specs = {name: spec for name, spec in ApplicationSettings.get_specs().items() if name in names or not names}

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            settings = ApplicationSettings(**{name: arguments.pop(name) for name in specs})
            command(settings=settings, **arguments)

        declared = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in declared if parameter.name != "settings"]
        parameters += [_create_parameter(name, spec) for name, spec in specs.items()]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate_command


def _create_parameter(name: str, spec: SettingSpec) -> inspect.Parameter:
    metavar = "|".join(spec.choices) or None
    option = Option(help=spec.help, metavar=metavar, show_default=spec.default != "")
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=spec.default, annotation=Annotated[type(spec.default), option]
    )
