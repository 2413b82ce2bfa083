import signal
import sys
from typing import NamedTuple

import numpy as np
import pytest

from evhdr_ros.cli import main
from evhdr_ros.events import SECOND
from formats import write_event_utils
from support import create_moving_square


class CommandResult(NamedTuple):
    status: int | str  # the exit status, or the error message
    stdout: str


@pytest.fixture
def run_evhdr(monkeypatch, capsys, tmp_path):
    """A function that runs `evhdr` in this process, with `tmp_path` as the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("evhdr_ros.cli.console.attach_log_handler", lambda _: None)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["evhdr", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code, capsys.readouterr().out)

    return run_command


@pytest.fixture
def recording_path(tmp_path):
    """`create_moving_square()` on a 64x48 sensor, with reference frames at 1.125 s and 1.25 s."""
    reference_frames = [(SECOND + index * SECOND // 8, np.zeros((48, 64), np.uint8)) for index in (1, 2)]
    return write_event_utils(tmp_path / "in.h5", create_moving_square(), (64, 48), reference_frames)
