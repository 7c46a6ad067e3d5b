"""`mmbench data check`: everything that is wrong with a dataset, in one report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmbench.errors import some_of

# With any of these, no method would run under default settings.
FAULTS = ("missing or undecodable", "repeated ids", "ids in several splits", "refused")


@dataclass(frozen=True)
class Specimen:
    id: str
    content: str = ""  # a hash, if it has any
    faults: Sequence[str] = ()
    remarks: Sequence[str] = ()  # each is a heading of the report, such as "without sound"


@dataclass
class Inventory:
    """A dataset as its reader found it, before anything is checked, held out or limited."""

    splits: Mapping[str, Sequence[Specimen]]
    deviations: Sequence[str] = ()  # from the published counts
    counts: Mapping[str, int] | None = None  # if they are not the sizes of `splits`


def audit(inventory: Inventory) -> dict[str, Any]:
    everything = [(split, each) for split, own in inventory.splits.items() for each in own]
    findings: dict[str, list[str]] = defaultdict(list, {"non-standard": list(inventory.deviations)})
    for split, each in everything:
        findings[FAULTS[0]] += [f"{split}: {each.id}: {fault}" for fault in each.faults]
        for remark in each.remarks:
            findings[remark].append(f"{split}: {each.id}")
    for group in _groups(everything, lambda each: each.id):
        splits = sorted({split for split, _ in group})
        findings[FAULTS[1 + (len(splits) > 1)]].append(f"{group[0][1].id} ({', '.join(splits)})")
    for group in _groups(everything, lambda each: each.content):
        if len({each.id for _, each in group}) > 1:
            heading = "equal content in several splits" if len({split for split, _ in group}) > 1 else "duplicates"
            findings[heading].append(some_of((f"{split}: {each.id}" for split, each in group), 6, " = "))
    found = {heading: sorted(lines) for heading, lines in findings.items() if lines}
    return {
        "counts": inventory.counts or {split: len(own) for split, own in inventory.splits.items()},
        "findings": found,
    }


def _groups(pairs: Iterable[tuple[str, Specimen]], key: Callable[[Specimen], str]) -> list[list[tuple[str, Specimen]]]:
    groups = defaultdict(list)
    for pair in pairs:
        groups[key(pair[1])].append(pair)
    return [group for name, group in groups.items() if name and len(group) > 1]
