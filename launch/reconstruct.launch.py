"""Starts the node and, optionally, the playback of a recording and RViz."""

import os
import sys
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, Shutdown
from launch_ros.actions import Node

from evhdr_ros.node.launch_config import ARGUMENTS, create_launch_config
from launch import LaunchContext, LaunchDescription


def create_actions(context: LaunchContext) -> list:
    config_directory = Path(get_package_share_directory("evhdr_ros"), "config")
    arguments = {name: context.launch_configurations[name] for name in ARGUMENTS}
    config = create_launch_config(arguments, config_directory, os.environ)
    node_options = {"namespace": config.namespace, "additional_env": config.environment, "output": "screen"}
    actions = [
        Node(
            package="evhdr_ros",
            executable="reconstruct",
            name="evhdr",
            parameters=[config.params_file, config.parameters],
            remappings=[("events", config.events_topic)],
            on_exit=Shutdown(),
            **node_options,
        )
    ]
    if config.play_arguments:
        command = [sys.executable, "-m", "evhdr_ros.cli", *config.play_arguments]
        actions.append(ExecuteProcess(cmd=command, name="play", additional_env=config.environment, output="screen"))
    if config.start_rviz:
        parameters = {"use_sim_time": config.parameters.get("use_sim_time", False)}
        rviz_arguments = ["-d", str(config_directory / "evhdr.rviz")]
        actions.append(
            Node(package="rviz2", executable="rviz2", arguments=rviz_arguments, parameters=[parameters], **node_options)
        )
    return actions


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_actions)])
