"""The settings as ROS parameters."""

import difflib
from collections.abc import Callable
from dataclasses import replace

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from evhdr_ros.config.schema import SettingError, SettingSpec
from evhdr_ros.node.settings import NodeSettings

BUILT_IN_PARAMETERS = ("use_sim_time", "start_type_description_service")


class NodeParameters:
    """Declares every setting on `node`, and calls `on_change` with the new `settings` after a valid change.

    Raises `SettingError` for an invalid or misspelled override.
    """

    def __init__(self, node: Node, on_change: Callable[[NodeSettings], None]) -> None:
        specs = NodeSettings.get_specs()
        # rclpy has no public access to overrides before they are declared, and it ignores misspelled ones.
        overrides = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
        for name in overrides.keys() - specs.keys() - set(BUILT_IN_PARAMETERS):
            if similar_names := difflib.get_close_matches(name, specs, 1, cutoff=0.7):
                raise SettingError(f"there is no parameter {name}; did you mean {similar_names[0]}?")
            # A wildcard in a shared file may set it for other nodes.
            node.get_logger().warning(f"ignoring the unknown parameter {name}; config/evhdr.yaml lists them all")
        self.settings = NodeSettings(**{name: value for name, value in overrides.items() if name in specs})
        self._on_change = on_change
        for name, spec in specs.items():
            node.declare_parameter(name, getattr(self.settings, name), _create_descriptor(spec), ignore_override=True)
        node.add_on_set_parameters_callback(self._apply_changes)

    def _apply_changes(self, parameters: list[Parameter]) -> SetParametersResult:
        specs = NodeSettings.get_specs()
        changes = {parameter.name: parameter.value for parameter in parameters if parameter.name in specs}
        try:
            self.settings = replace(self.settings, **changes)
        except SettingError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self._on_change(self.settings)
        return SetParametersResult(successful=True)


def _create_descriptor(spec: SettingSpec) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(description=spec.help, read_only=not spec.live)
    descriptor.type = Parameter.Type.from_parameter_value(spec.default).value
    if spec.choices:
        descriptor.additional_constraints = f"one of {', '.join(spec.choices)}"
    if spec.limits:
        minimum, maximum = spec.limits
        if isinstance(spec.default, float):
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(minimum), to_value=float(maximum))]
            descriptor.dynamic_typing = spec.live  # `ros2 param set /evhdr fps 60` sends an integer
        else:
            descriptor.integer_range = [IntegerRange(from_value=minimum, to_value=maximum)]
    return descriptor
