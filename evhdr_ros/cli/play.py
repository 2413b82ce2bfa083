"""The `evhdr play` command."""

from contextlib import suppress
from typing import Annotated

from typer import Option

from evhdr_ros.cli import options


def play(
    input_path: options.Input,
    loop: Annotated[bool, Option("--loop", help="Restart at the end of the recording.")] = False,
    rate: Annotated[float, Option(min=0.001, max=1000, help="Playback speed; 1 is real time.")] = 1.0,
    to: Annotated[str, Option(help="The topic to publish.")] = "/event_camera/events",
    clock: Annotated[
        bool, Option("--clock", help="Keep the recorded stamps; publish /clock and other topics.")
    ] = False,
    wait: Annotated[bool, Option(help="Wait for a subscriber before starting.")] = True,
    topic: options.Topic = None,
    size: options.Size = None,
    time_unit: options.Unit = None,
    columns: options.Columns = None,
) -> None:
    """Publish a recording as a live camera would. Only this command needs ROS."""
    from evhdr_ros.node.context import open_ros_context

    with (
        suppress(KeyboardInterrupt),
        options.open_input(input_path, topic, size, time_unit, columns) as recording,
        open_ros_context(),
    ):
        from evhdr_ros.node.player import Player

        player = Player(recording, to, clock)
        if wait:
            player.wait_for_subscriber()
        player.play_recording(rate)
        while loop:
            player.play_recording(rate)
        player.wait_for_delivery()
