"""The one exception that stands for a fault in what the user gave us."""


class InputError(ValueError):
    """A file, cloud or setting cannot be used. The message is one line that names the cause."""
