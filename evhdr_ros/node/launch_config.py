"""The logic of the launch file, separated so that it can be tested without the `launch` package."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from evhdr_ros.config.schema import SettingError
from evhdr_ros.recordings import ReadOptions, open_recording

DEFAULT_TOPIC = "/event_camera/events"
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
ARGUMENTS = {  # default and description
    "events_topic": (DEFAULT_TOPIC, "The camera's event topic; with `bag`, which of several to play."),
    "bag": ("", "Play this bag, or any other recording that evhdr reads."),
    "rviz": ("false", "Show the images in RViz."),
    "params_file": ("", "Parameter file, such as a copy of config/evhdr.yaml."),
    "namespace": ("", "Namespace of the node and its images."),
    "backend": ("", "auto, torch, onnx, numba, triton or tensorrt; empty uses the parameter file's value."),
    "weights": ("", "Checkpoint file; empty uses the parameter file's value."),
    "use_sim_time": ("", "true or false; empty is true with `bag`."),
}


@dataclass
class LaunchConfig:
    namespace: str
    events_topic: str
    params_file: str
    parameters: dict[str, object]  # override those of `params_file`
    environment: dict[str, str]  # additional variables
    play_arguments: list[str]  # of the `evhdr` command; empty without a recording
    start_rviz: bool


def create_launch_config(
    arguments: Mapping[str, str], config_directory: Path, environment: Mapping[str, str]
) -> LaunchConfig:
    """Resolve `arguments`, which has a value for each of ARGUMENTS. Raises `SettingError` or `RecordingError`."""
    params_file = Path(arguments["params_file"] or config_directory / "evhdr.yaml").expanduser()
    if not params_file.is_file():  # launch would only warn, and use the defaults
        raise SettingError(f"params_file: {params_file} does not exist")
    parameters: dict[str, object] = {name: arguments[name] for name in ("backend", "weights") if arguments[name]}
    if arguments["use_sim_time"] or arguments["bag"]:
        parameters["use_sim_time"] = _parse_boolean("use_sim_time", arguments["use_sim_time"] or "true")
    topic, play_arguments = arguments["events_topic"], []
    if arguments["bag"]:
        bag_path = Path(arguments["bag"]).expanduser()
        selected_topic = None if topic == DEFAULT_TOPIC else topic
        with open_recording(bag_path, ReadOptions(topic=selected_topic)) as recording:
            topic = "/" + getattr(recording, "topic", topic).lstrip("/")
            parameters["width"], parameters["height"] = recording.size
        topic_option = [f"--topic={selected_topic}"] if selected_topic else []
        play_arguments = ["play", "--clock", f"--to={topic}", *topic_option, "--", str(bag_path)]
    has_user_profile = any(environment.get(name) for name in PROFILE_VARIABLES)
    variables = {} if has_user_profile else {PROFILE_VARIABLES[0]: str(config_directory / "fastdds.xml")}
    start_rviz = _parse_boolean("rviz", arguments["rviz"])
    return LaunchConfig(
        arguments["namespace"], topic, str(params_file), parameters, variables, play_arguments, start_rviz
    )


def _parse_boolean(name: str, text: str) -> bool:
    if text.lower() not in ("true", "1", "false", "0"):
        raise SettingError(f"{name} must be true or false, not {text!r}")
    return text.lower() in ("true", "1")
