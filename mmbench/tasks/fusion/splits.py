"""Which samples train, validate and test. Every choice and order depends on ids alone."""

from dataclasses import dataclass, field

import numpy as np
import xxhash

from mmbench.errors import UsageError, some_of
from mmbench.tasks.fusion.samples import Samples

_SHARE = 0.15  # of the groups, for each split that has to be made


def id_hashes(ids: np.ndarray) -> np.ndarray:
    return np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in ids.tolist()], dtype=np.uint64)


@dataclass
class Division:
    rows: dict[str, np.ndarray]  # in an order that neither follows the file's nor gives an answer away
    made: list[str] = field(default_factory=list)  # how the splits depart from the data's own
    warnings: list[str] = field(default_factory=list)


def divide(samples: Samples) -> Division:
    order = id_hashes(samples.ids).argsort(kind="stable")
    rows = {str(split): order[samples.splits[order] == split] for split in np.unique(samples.splits)}
    division = Division(rows)
    _refuse_repeated_ids(samples)
    unit = samples.about.group_name if (samples.groups != samples.ids).any() else "samples"

    def hold_out(source: str, *new: str) -> str:
        groups = np.unique(samples.groups[rows[source]])
        if len(groups) <= len(new):
            raise UsageError(f"{len(groups)} {unit} are too few to divide into train and {' and '.join(new)}.")
        groups, size = groups[id_hashes(groups).argsort()], max(1, round(len(groups) * _SHARE))
        left = rows.pop(source)
        for index, split in enumerate(new):
            taken = np.isin(samples.groups[left], groups[index * size : (index + 1) * size])
            rows[split], left = left[taken], left[~taken]
        rows["train"] = left
        return f"{size:,} of its {len(groups):,} {unit}"

    if "all" in rows:
        division.made.append(f"the data has no splits, so {hold_out('all', 'test', 'val')} test and as many validate")
    if "test" not in rows or len(rows) == 1:
        raise UsageError(f"The data needs a train and a test split, but has samples only in {' and '.join(rows)}.")
    if "train" not in rows:
        division.made.append(f"there is no train split, so valid is trained on, less {hold_out('val', 'val')}")
    elif "val" not in rows:
        division.made.append(f"there is no valid split, so train gives up {hold_out('train', 'val')}")
    division.warnings = _overlaps(samples, np.concatenate([rows["train"], rows["val"]]), rows["test"])
    return division


def _refuse_repeated_ids(samples: Samples) -> None:
    names, counts = np.unique(samples.ids, return_counts=True)
    if len(repeated := names[counts > 1]):
        where = " and ".join(np.unique(samples.splits[samples.ids == repeated[0]]))
        raise UsageError(
            f"Each sample needs an id of its own, but these are repeated (the first in {where}): "
            f"{some_of(repeated.tolist(), 5)}. A sample may be in one split only."
        )


def _overlaps(samples: Samples, learned: np.ndarray, test: np.ndarray) -> list[str]:
    warnings = []
    if len(shared := np.intersect1d(samples.groups[learned], samples.groups[test])):
        unit = samples.about.group_name
        warnings.append(f"{len(shared):,} test {unit} also have training samples: {some_of(shared.tolist(), 5)}.")
    if len(copies := samples.ids[test[np.isin(samples.contents[test], samples.contents[learned])]]):
        listed = some_of(sorted(copies.tolist()), 5)
        warnings.append(f"{len(copies):,} test samples have the very inputs of a training sample: {listed}.")
    return warnings
