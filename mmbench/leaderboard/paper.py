"""A paper's table: the rows and columns that a TOML file chooses, with deviations, the best in bold, and marks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any

from pydantic import Field

from mmbench.errors import UsageError, some_of, unknown
from mmbench.leaderboard.board import Board
from mmbench.leaderboard.cells import Table, caveats, format_score
from mmbench.leaderboard.comparing import Candidate, candidates
from mmbench.leaderboard.differences import Difference, holm, shared_ranks
from mmbench.leaderboard.formats import latex_text, markdown_text
from mmbench.leaderboard.query import Query
from mmbench.leaderboard.records import Row
from mmbench.leaderboard.reducers import higher_is_better
from mmbench.leaderboard.reported import origin_of, reported_rows
from mmbench.leaderboard.statistics import LEVEL, Sample
from mmbench.leaderboard.store import Store
from mmbench.options import Options

Key = Annotated[str, Field(pattern=r"^[\w:./+-]+(, ?[\w:./+-]+)*$")]  # goes into LaTeX as it is


class Line(Options):
    method: str  # as `compare` takes it
    name: str | None = None
    latex: str | None = None  # the name as LaTeX, which is not escaped
    cite: Key | None = None


class Quoted(Line):
    setting: str | None = None


class Column(Options):
    task: str
    metric: str | None = None
    name: str | None = None
    group: str | None = None  # the heading above it, by default the task
    protocol: str = ""  # the start of its key
    where: str = ""  # key=value pairs that choose among each method's rows


class Layout(Options):
    caption: str = "Results"
    label: Key | None = None
    against: str | None = None  # the method of the row that the marks refer to
    rows: list[Line] = Field(min_length=1)
    columns: list[Column] = Field(min_length=1)
    reported: list[Quoted] = Field(default_factory=list)


@dataclass(frozen=True)
class _Filled:
    """One column, under one protocol. Its cells are keyed by line."""

    column: Column
    metric: str
    rows: Mapping[int, Row]
    samples: Mapping[int, Sample]

    @property
    def higher(self) -> bool:
        return higher_is_better(self.metric, next(iter(self.samples.values())).reducer)

    @property
    def ranked(self) -> list[int]:
        return [line for line, sample in self.samples.items() if self.rows[line]["ranked"] and sample.mean is not None]

    @property
    def best(self) -> list[int]:
        means = {line: self.samples[line].mean or 0 for line in self.ranked}
        return [line for line, mean in means.items() if mean == (max if self.higher else min)(means.values())]


def paper_table(file: Mapping[str, Any], store: Store) -> Table:
    layout = Layout.parse("table", file)
    columns = [_fill(column, layout.rows, store) for column in layout.columns]
    if idle := [row.method for line, row in enumerate(layout.rows) if not any(line in each.rows for each in columns)]:
        raise UsageError(f"There is no result for {some_of(idle)} in any of the columns. See `mmbench runs list`.")
    marks, legend = _marks(layout, columns)
    body = [
        [row.name or row.method, *(_cell(each, line) + marks.get((line, at), "") for at, each in enumerate(columns))]
        for line, row in enumerate(layout.rows)
    ]
    quoted, origins = _quoted(layout.reported, columns)
    names = [cells[0] for cells in body + quoted]
    headings = [each.column.group or each.column.task for each in columns]
    return Table(
        layout.caption.removesuffix("."),
        ["Method", *(each.column.name or each.metric for each in columns)],
        body + quoted,
        1,
        [*_notes(columns), legend, *origins],
        bold=frozenset((line, 1 + at) for at, each in enumerate(columns) for line in each.best if len(each.ranked) > 1),
        spans=[("", 1), *((heading, len(list(run))) for heading, run in groupby(headings))],
        blocks={len(body): "As reported; not measured here"} if quoted else {},
        markup={line: _markup(names[line], row) for line, row in enumerate([*layout.rows, *layout.reported])},
        label=layout.label or "",
    )


def _fill(column: Column, lines: Sequence[Line], store: Store) -> _Filled:
    boards = Query(tasks=[column.task], protocols=[column.protocol], superseded=True).boards(store)
    options = [(board, found) for board in boards if (found := _found_on(board, column, lines))]
    options = [each for each in options if not each[0].protocol.partial] or options
    if len(options) != 1:
        keys = some_of(board.protocol.key for board, _ in options)
        trouble = f"results under several protocols, which never share a column: {keys}. Choose one with `protocol`"
        raise UsageError(f"On {column.task}, these rows have {trouble if options else 'no result'}.")
    ((board, found),) = options
    metric, by_entry = column.metric or board.protocol.main_metric, {row["entry"]: row for row in board.rows()}
    for line, own in found.items():
        if len(own) > 1:
            differing = [key for key, value in own[0].circumstances.items() if own[1].circumstances.get(key) != value]
            choices = (
                f"{c.entry.key[:8]} ({' '.join(f'{k}={c.circumstances.get(k)}' for k in differing)})" for c in own
            )
            raise UsageError(f"On {column.task}, {lines[line].method} could be: {some_of(choices)}. Say which.")
    rows = {line: by_entry[own[0].entry.key] for line, own in found.items()}
    if not (having := [line for line, row in rows.items() if metric in row["metrics"]]):
        raise unknown("metric", metric, (name for row in rows.values() for name in row["metrics"]))
    return _Filled(column, metric, rows, {line: board.sample(found[line][0].entry, metric) for line in having})


def _found_on(board: Board, column: Column, lines: Sequence[Line]) -> dict[int, list[Candidate]]:
    found = {line: candidates([board], f"{row.method} {column.where}", optional=True) for line, row in enumerate(lines)}
    return {line: own for line, own in found.items() if own}


def _cell(filled: _Filled, line: int) -> str:
    if line not in filled.samples or (summary := filled.rows[line]["metrics"][filled.metric])["mean"] is None:
        return "-"
    text, varies = format_score(filled.metric, summary["mean"]), not filled.rows[line]["deterministic"]
    if varies and summary["std"] is None:
        return f"{text} (1 seed)"
    return text + f" ± {format_score(filled.metric, summary['std'], summary['mean'])}" * varies


def _marks(layout: Layout, columns: Sequence[_Filled]) -> tuple[dict[tuple[int, int], str], str]:
    how = "at the 5% level over seeds and test examples, with Holm's correction"
    if layout.against is None:
        behind = [
            (line, at)
            for at, each in enumerate(columns)
            for line, rank in zip(
                each.ranked, shared_ranks([each.samples[n] for n in each.ranked], each.higher), strict=True
            )
            if rank > 1
        ]
        return dict.fromkeys(behind, "†"), f"† Worse than the best, {how} in each column."
    if layout.against not in (methods := [row.method for row in layout.rows]):
        raise unknown("row", layout.against, methods)
    base = methods.index(layout.against)
    differences = {
        (line, at): Difference(each.samples[line], each.samples[base])
        for at, each in enumerate(columns)
        for line in each.ranked
        if line != base and base in each.ranked
    }
    marks = {
        (line, at): "*" if ((difference.mean or 0) > 0) == columns[at].higher else "†"
        for ((line, at), difference), p in zip(
            differences.items(), holm([d.p for d in differences.values()]), strict=True
        )
        if p is not None and p <= LEVEL
    }
    return marks, f"* Better and † worse than {layout.rows[base].name or layout.against}, {how} over the table."


def _notes(columns: Sequence[_Filled]) -> list[str]:
    rows = [row for each in columns for row in each.rows.values()]
    seeds = " or ".join(map(str, sorted({len(row["seeds"]) for row in rows if len(row["seeds"]) > 1})))
    notes = [f"Mean ± standard deviation over {seeds} seeds."] * bool(seeds) + ["The best mean is in bold."]
    for each in columns:
        first, heading = next(iter(each.rows.values())), each.column.group or each.column.task
        marks = [mark for mark in ("synthetic", "partial", "development") if first[mark]] + first["deviations"]
        backbones = sorted({row["conditions"]["backbone"] for row in each.rows.values()} - {""})
        marks += [f"the rows have different backbones, {' and '.join(backbones)}"] * (len(backbones) > 1)
        notes += [f"{heading}: {'; '.join(marks)}."] * bool(marks)
    return list(dict.fromkeys(notes + caveats(rows)))


def _quoted(lines: Sequence[Quoted], columns: Sequence[_Filled]) -> tuple[list[list[str]], list[str]]:
    body, origins = [], dict[str, str]()
    tasks = {each.column.task for each in columns}
    known = [row for row in reported_rows() if row["task"] in tasks]
    for line in lines:
        own = [
            row for row in known if row["method"] == line.method and line.setting in (None, row["conditions"]["tuning"])
        ]
        if len({row["conditions"]["tuning"] for row in own}) != 1:
            choices = some_of(
                dict.fromkeys(f"{row['method']} ({row['conditions']['tuning']})" for row in own or known), 40, "; "
            )
            raise UsageError(
                f"{line.method} must be one reported method and setting. These tasks have: {choices or 'none'}."
            )
        figures = {(row["task"], name): each["mean"] for row in own for name, each in row["metrics"].items()}
        letters = dict.fromkeys(origins.setdefault(origin_of(row), chr(ord("a") + len(origins))) for row in own)
        cells = (str(figures.get((each.column.task, each.metric), "-")) for each in columns)
        body.append([f"{line.name or line.method} ({', '.join(letters)})", *cells])
    return body, [f"({letter}) {origin}" for origin, letter in origins.items()]


def _markup(name: str, line: Line) -> dict[str, str]:
    latex = latex_text(name) if line.latex is None else line.latex + name.removeprefix(line.name or line.method)
    keys = "; ".join(f"@{key.strip()}" for key in (line.cite or "").split(","))
    cited = bool(line.cite)
    return {"latex": latex + f"~\\cite{{{line.cite}}}" * cited, "markdown": markdown_text(name) + f" [{keys}]" * cited}
