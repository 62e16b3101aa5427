"""The errors that hglib raises on purpose. The command line shows them without a traceback."""

import difflib
from collections.abc import Callable
from typing import Any


class HglibError(Exception):
    """An error that the user can correct; the message names the cause.

    >>> str(HglibError("no such model"))
    'no such model'
    """


class InputError(HglibError, ValueError):
    """A setting, file or array cannot be used as it is. The message names the cause.

    >>> isinstance(InputError("y has NaN"), ValueError)
    True
    """


class NotEstimable(InputError):
    """The data cannot support this estimate. Tables show it as a result, with its reason.

    >>> NotEstimable("too few errors")
    NotEstimable('too few errors')
    """

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows: the reason, since no line of code is at fault."""
        return [f"Not estimable: {self}"]


def attempt[T](estimate: Callable[..., T], *args: Any, **kwargs: Any) -> T | NotEstimable:
    """Call a function, and return its `NotEstimable` in place of raising it.

    Args:
        estimate: Such as `conditional_gain`.
        *args, **kwargs: Its arguments.

    >>> import hglib as hg
    >>> attempt(hg.folds, [0, 0, 0])
    NotEstimable('there is only one class: each of the 3 records is correct')
    """
    try:
        return estimate(*args, **kwargs)
    except NotEstimable as error:
        return error


class CorruptFileError(HglibError):
    """A saved file is missing, truncated or altered."""


def format_unknown_name(kind: str, name: str, known: Any) -> str:
    """Return the message for a name that is not among `known`, with the nearest one."""
    names = [str(known_name) for known_name in known]
    nearest = difflib.get_close_matches(str(name), names, n=1)
    listed = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"there are: {listed}"
    return f"unknown {kind} {name!r}; {hint}"
