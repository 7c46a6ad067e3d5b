"""Taking a whole split through a model, in passes that the processes share."""

from collections.abc import Callable, Sequence

import numpy as np

from mmbench.console import progress
from mmbench.runtime import Runtime


def over_split[K, L](
    runtime: Runtime,
    label: str,
    order: np.ndarray,
    size: int,
    load: Callable[[np.ndarray], L],
    work: Callable[[L], dict[K, np.ndarray]],
    answers: Sequence[int] | None = None,
) -> dict[K, np.ndarray]:
    """`work(load(places))` for `size` places of `order` at a time. Its named arrays come back in the split's order.

    They have a row for each example, or as many as `answers` gives for it.
    """
    passes, results = runtime.passes(order, size), []
    with progress(label, len(own := runtime.share(passes)), plain=False) as advance:
        for loaded in runtime.read_ahead(load, own):
            results.append(work(loaded))
            advance(1)
    results, places = runtime.unshare(results), np.concatenate(passes)
    back = (places if answers is None else places.repeat(np.asarray(answers)[places])).argsort(kind="stable")
    return {name: np.concatenate([each[name] for each in results])[back] for name in results[0]}
