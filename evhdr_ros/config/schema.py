"""The definition of a setting. ROS parameters, CLI options and validation are all derived from it."""

from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, TypeVar

from evhdr_ros.errors import EvhdrError

Value = TypeVar("Value", bool, int, float, str)
TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}


class SettingError(EvhdrError):
    """A setting has an invalid name, type or value."""


@dataclass(frozen=True)
class SettingSpec:
    """One setting. Its type is that of `default`, and `limits` are inclusive."""

    default: Any
    help: str
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    live: bool = False  # may change while the pipeline runs

    def validate_value(self, name: str, value: Any) -> Any:
        """Return `value` as the setting's type, so that `fps: 30` means 30.0. Raises `SettingError`."""
        value_type = type(self.default)
        accepted_type = {int: Integral, float: Real}.get(value_type, value_type)
        if not isinstance(value, accepted_type) or (isinstance(value, bool) and value_type is not bool):
            raise SettingError(f"{name} must be {TYPE_DESCRIPTIONS[value_type]}, not {value!r}")
        value = value_type(value)
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise SettingError(f"{name} must be from {self.limits[0]:g} to {self.limits[1]:g}, not {value}")
        if self.choices and value not in self.choices:
            raise SettingError(f"{name} must be one of {', '.join(self.choices)}, not {value!r}")
        return value


def setting(
    default: Value,
    help: str,
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
    live: bool = False,
) -> Value:
    """Declare a field of a `Schema`, as `dataclasses.field` does. The arguments are those of `SettingSpec`."""
    return field(default=default, metadata={"spec": SettingSpec(default, help, limits, choices, live)})


@dataclass(frozen=True, kw_only=True)
class Schema:
    """Immutable settings; `__post_init__` validates each field, and raises `SettingError`."""

    @classmethod
    def get_specs(cls) -> dict[str, SettingSpec]:
        """Return each setting's definition by name, in the order of declaration."""
        return {setting_field.name: setting_field.metadata["spec"] for setting_field in fields(cls)}

    def __post_init__(self) -> None:
        for name, spec in self.get_specs().items():
            object.__setattr__(self, name, spec.validate_value(name, getattr(self, name)))
