"""`export` and `import`: between the database and result files, losing nothing on either side."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from mmbench.errors import UsageError, some_of
from mmbench.leaderboard.board import Board
from mmbench.leaderboard.formats import as_json
from mmbench.leaderboard.query import Query
from mmbench.leaderboard.records import Entry, Protocol, slug
from mmbench.leaderboard.result_files import Result, encode, read_result
from mmbench.leaderboard.site import page
from mmbench.leaderboard.store import Store
from mmbench.storage.atomic import write_atomically

OnConflict = Literal["error", "keep", "replace"]


def file_name(protocol: Protocol, entry: Entry) -> Path:
    return Path(slug(protocol.task), f"{slug(entry.method)}-{entry.key[:12]}.json")


def export_results(store: Store, query: Query, folder: Path) -> Counter[str]:
    """Count the files that were `written` and `unchanged`."""
    counts = Counter[str]()
    chosen = [(protocol, each, folder / file_name(protocol, each.entry)) for protocol, each in query.entries(store)]
    for _, each, path in chosen:
        if path.exists() and (only_there := {run.seed for run in read_result(path).runs} - store.seeds(each.entry)):
            raise UsageError(f"{path} has the seeds {sorted(only_there)}, which {store.path} lacks. Import it first.")
    for protocol, (entry, created, _, tags), path in chosen:
        content = encode(Result(protocol, entry, store.runs(entry), created, tags))
        if unchanged := path.exists() and path.read_bytes() == content:
            counts["unchanged"] += unchanged
        else:
            write_atomically(path, content)
            counts["written"] += 1
    return counts


def result_paths(places: Iterable[Path]) -> list[Path]:
    """Folders are searched at any depth. Hidden files, such as those that macOS adds to archives, are passed over."""
    paths = []
    for place in places:
        found = [place] if place.is_file() else sorted(place.rglob("*.[jJ][sS][oO][nN]"))
        found = [path for path in found if not any(part.startswith(".") for part in path.relative_to(place).parts)]
        if not found:
            raise UsageError(f"There is no .json file in {place}.")
        paths += found
    return list(dict.fromkeys(paths))


def import_results(paths: Sequence[Path], open_store: Callable[[], Store], on_conflict: OnConflict) -> Counter[str]:
    """Every file is checked before the first is stored. Count the runs: `added`, `present`, `kept` and `replaced`."""
    faults = []
    for path in paths:
        try:
            _try_showing(path, read_result(path))
        except UsageError as error:
            faults.append(str(error))
    if not faults:
        store = open_store()
        faults = _conflicts(paths, store, on_conflict)
    if faults:
        raise UsageError(f"Nothing was imported:\n  {some_of(faults, separator=chr(10) + '  ')}")
    counts, touched = Counter[str](), {}
    for result in map(read_result, paths):
        counts += _merge(store, result, on_conflict == "replace")
        touched[result.protocol.key] = result.protocol
    for protocol in touched.values():
        Board.stored(store, protocol).rows()  # derived now, so that the leaderboard need not wait
    return counts


def _merge(store: Store, result: Result, replace: bool) -> Counter[str]:
    stored = {run.seed: run for run in store.runs(result.entry)}
    fates = {
        run.seed: "added" if run.seed not in stored else "present" if run.scores_as(stored[run.seed]) else "conflict"
        for run in result.runs
    }
    fates = {seed: fate.replace("conflict", "replaced" if replace else "kept") for seed, fate in fates.items()}
    if new := [run for run in result.runs if fates[run.seed] in ("added", "replaced")]:
        store.add(result.protocol, result.entry, *new, created=result.created)
    if result.tags:
        store.retag(result.entry, add=result.tags)
    return Counter(fates.values())


def _conflicts(paths: Sequence[Path], store: Store, on_conflict: OnConflict) -> list[str]:
    """With the database, and between the files."""
    protocols, earlier, faults = {each.key: each for each in store.protocols()}, dict[str, list[Path]](), []
    for path in paths:
        result = read_result(path)
        known = protocols.setdefault(result.protocol.key, result.protocol)
        if _essence(known) != _essence(result.protocol):
            faults.append(f"{path}: its protocol has the key {known.key}, but other examples or marks than that has.")
        others = [run for other in earlier.get(result.entry.key, ()) for run in read_result(other).runs]
        others += store.runs(result.entry)
        earlier.setdefault(result.entry.key, []).append(path)
        if any(list(other.scores) != list(result.runs[0].scores) for other in others):
            faults.append(f"{path}: other runs of its entry have other metrics.")
        elif result.entry.deterministic and any(other.seed != result.runs[0].seed for other in others):
            faults.append(f"{path}: its method is deterministic, and already has a run under another seed.")
        seeds = {
            run.seed for run in result.runs for other in others if other.seed == run.seed and not run.scores_as(other)
        }
        if seeds and on_conflict == "error":
            faults.append(f"{path}: the seeds {sorted(seeds)} are known with other scores. See --on-conflict.")
    return faults


def _essence(protocol: Protocol) -> list[object]:
    return [protocol.family, protocol.main_metric, protocol.n, protocol.synthetic, dict(protocol.examples)]


def _try_showing(path: Path, result: Result) -> None:
    """A run's details are free in form. One that no table could show would break the tables of all the others."""
    try:
        rows = Board.of_runs(result.protocol, [(result.entry, result.runs)]).rows(with_runs=True)
        as_json(rows)
        page(rows, "")
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"{path}: its runs' details cannot be shown ({type(error).__name__}: {error}).") from None
