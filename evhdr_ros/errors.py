"""The base class of the errors that a user can cause and correct."""


class EvhdrError(Exception):
    """An error whose message is one line, with the cause and, where one exists, the remedy."""
