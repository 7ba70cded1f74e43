"""The error for bad input, which commands print without a traceback."""


class InputError(ValueError):
    """Something the user gave can't be used. The message names the cause."""


class EngineError(InputError):
    """The endpoint behind `--engine-url` is slow, down or misconfigured."""
