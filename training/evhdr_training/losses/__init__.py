"""The training objective and its learned components."""
