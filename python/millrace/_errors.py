class Error(RuntimeError):
    """Something failed while Millrace was working."""

    __module__ = "millrace"


class InputError(Error, OSError, ValueError):
    """A file or an argument is wrong. The message names it. Pillow raises `OSError` for the one and
    PyTorch `ValueError` for the other, so handlers of either keep working."""

    __module__ = "millrace"


class TimedOutError(Error):
    """No batch came within the loader's `timeout`."""
