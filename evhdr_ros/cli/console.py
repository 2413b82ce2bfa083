"""Terminal I/O of the commands: results on standard output; logs, progress and one-line errors on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from evhdr_ros.errors import EvhdrError
from evhdr_ros.process import keep_freed_memory, limit_openmp_spinning, raise_interrupts

ProgressCallback = Callable[[float, str], None]


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)  # not cached: a progress bar replaces sys.stderr


def create_app(description: str) -> typer.Typer:
    """Create a Typer application with plain-text help, since importing Rich would double the start-up time."""
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def attach_log_handler(package: str) -> None:
    """Print the log records of `package` from level INFO on standard error."""
    logger = logging.getLogger(package)
    logger.addHandler(_StderrHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False


def run_app(app: typer.Typer, *packages: str) -> None:
    """Configure the process, and run `app` with the logs of `packages`. A user error exits with status 1."""
    for package in packages:
        attach_log_handler(package)
    limit_openmp_spinning()
    keep_freed_memory()
    raise_interrupts()
    try:
        app()
    except (EvhdrError, OSError) as error:
        sys.exit(f"error: {error}")


@contextmanager
def show_progress(description: str) -> Iterator[ProgressCallback]:
    """Yield a callback that takes the completed fraction and a description. The bar appears only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True, markup=False)
    with Progress(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4) as bar:
        task = bar.add_task(description, total=1)
        yield lambda fraction, text: bar.update(task, completed=fraction, description=text)


def parse_size(text: str | None) -> tuple[int, int] | None:
    """Parse WIDTHxHEIGHT to (width, height). Raises `EvhdrError` for other text or an unsupported size."""
    from evhdr_ros.events import check_sensor_size

    if text is None:
        return None
    width, _, height = text.lower().partition("x")
    if not (width.isdecimal() and height.isdecimal()):
        raise EvhdrError(f"--size must be WIDTHxHEIGHT, such as 640x480, not {text!r}")
    check_sensor_size(int(width), int(height))
    return int(width), int(height)
