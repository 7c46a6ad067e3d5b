"""The errors mmbench raises on purpose. The command line prints them without a traceback."""

import difflib
import traceback
from collections.abc import Iterable


class MMBenchError(Exception):
    """A run that went wrong, such as a diverged loss or NaN scores."""

    exit_code = 1


class UsageError(MMBenchError):
    """A mistake in the request or its data. The message names the cause and the remedy."""

    exit_code = 2


class NotApplicable(UsageError):
    """A method that cannot run on this data. `ablate` says so and goes on with the other arms."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for it on a GPU, and only words on a CPU."""
    return type(error).__name__.endswith("MemoryError") or "can't allocate memory" in str(error)


def explained(error: BaseException) -> str:
    """Our own errors speak for themselves. Any other is a fault in some code, which is found for its author."""
    if isinstance(error, MMBenchError | OSError):
        return str(error)
    if is_out_of_memory(error):
        return "Out of memory. --accumulate N takes a training batch in N parts; in retrieval, lower task.batch_size."
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "mmbench" in frame.filename or "site-packages" not in frame.filename]
    where = f" (in {own[-1].name}, {own[-1].filename}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}. --debug shows the traceback."


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest match and the choices."""
    choices = sorted(set(known))
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UsageError(f"Unknown {what} {name!r}.{hint} Choices: {', '.join(choices) or 'none'}.")


def some_of(names: Iterable[str], most: int = 20, separator: str = ", ") -> str:
    """Join names for a message, counting those past the first `most`."""
    listed = list(names)
    rest = [f"and {len(listed) - most:,} more"] if len(listed) > most else []
    return separator.join(listed[:most] + rest)
