"""The one exception that stands for a fault in what the user gave us."""


class InputError(ValueError):
    """A file, cloud or setting cannot be used. The message is one line that names the cause."""


def describe(error: BaseException) -> str:
    """One line for the user."""
    if isinstance(error, ModuleNotFoundError):
        return f"this needs the Python package '{error.name}'; install it with pip"
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError | OSError) else f"{type(error).__name__}: {text}"
