"""Tables for the terminal, Markdown, LaTeX, CSV and JSON. A user's text stays text in each."""

import csv
import io
import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import click
from rich.cells import cell_len

from mmbench.leaderboard.cells import Table
from mmbench.leaderboard.records import Row
from mmbench.leaderboard.tables import result_tables

FORMATS = ("table", "markdown", "csv", "latex", "json")

_CONTROLS = dict.fromkeys([*range(32), *range(127, 160), 0x2028, 0x2029], " ")  # they would act, and not be shown
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
    }
)


def render(rows: Sequence[Row], form: str, metrics: Sequence[str] = (), scores_only: bool = False) -> str:
    if form in ("json", "csv"):
        return as_json(rows) if form == "json" else as_csv(rows, metrics)
    writer = {"table": for_terminal, "markdown": as_markdown, "latex": as_latex}[form]
    return writer(result_tables(rows, metrics, scores_only))


def plain(text: str) -> str:
    return text if text.isprintable() else text.translate(_CONTROLS)


def for_terminal(tables: Sequence[Table]) -> str:
    """With styles, which `click.echo` leaves out unless it writes to a terminal."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    blocks = []
    for table in tables:
        # A narrow terminal loses whole columns. None is ever squeezed, which would cut numbers short.
        for left_out in ((), ("_r5", "f1_non0", "acc7"), ("_r5", "_r10", "f1_non0", "acc7", "corr")):
            if len((grid := list(_grid(table, left_out)))[1]) <= room:
                break
        notes = [click.style(plain(footnote), dim=True) for footnote in table.footnotes]
        blocks.append([click.style(plain(table.title), bold=True), *grid, *map(plain, table.sentences), *notes])
    return "\n\n".join("\n".join(block) for block in blocks)


def _grid(table: Table, left_out: tuple[str, ...]) -> Iterator[str]:
    columns = []
    for index, column in enumerate(zip(table.header, *table.body, strict=True)):
        if not column[0].endswith(left_out):
            cells = list(map(plain, column))
            sizes = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
            width = max(sizes)
            pad = str.ljust if index < table.labels else str.rjust
            columns.append((width, [pad(c, width + len(c) - size) for c, size in zip(cells, sizes, strict=True)]))
    header, *body = ("  ".join(line).rstrip() for line in zip(*(cells for _, cells in columns), strict=True))
    yield from (header, "─" * (sum(width + 2 for width, _ in columns) - 2), *body)


def as_json(rows: Sequence[Row] | Row) -> str:
    return json.dumps(rows, indent=2, allow_nan=False)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(plain(text).split()))


def as_markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        rule = ["---" if index < table.labels else "---:" for index in range(len(table.header))]
        body = _cells(table, "markdown", markdown_text, "**{}**")
        for line, title in sorted(table.blocks.items(), reverse=True):
            body.insert(line, [f"*{markdown_text(title)}*", *[""] * (len(rule) - 1)])
        above = [heading for heading, count in table.spans for _ in range(count)] or [""] * len(rule)
        header = [markdown_text(" ".join(pair)) for pair in zip(above, table.header, strict=True)]
        lines = [f"| {' | '.join(cells)} |" for cells in (header, rule, *body)]
        findings = "\n".join(f"- {markdown_text(sentence)}" for sentence in table.sentences)
        blocks += [f"**{markdown_text(table.title)}**", "\n".join(lines), findings]
        blocks.append(markdown_text(" ".join(table.footnotes)))
    return "\n\n".join(filter(None, blocks))


def latex_text(text: str) -> str:
    escaped = plain(text).translate(_LATEX).replace("--", "-{}-")
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", escaped)


def as_latex(tables: Sequence[Table]) -> str:
    """The tables need the booktabs package. With graphicx, one that is wider than the line shrinks to fit."""
    blocks = []
    for table in tables:
        body = [rf"{' & '.join(cells)} \\" for cells in _cells(table, "latex", latex_text, r"\textbf{{{}}}")]
        for line, title in sorted(table.blocks.items(), reverse=True):
            body[line:line] = [
                r"\midrule",
                rf"\multicolumn{{{len(table.header)}}}{{l}}{{\emph{{{latex_text(title)}}}}} \\",
            ]
        alignment = "l" * table.labels + "r" * (len(table.header) - table.labels)
        notes = latex_text(" ".join([*table.sentences, *table.footnotes]))
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{latex_text(table.title)}.}}" + rf"\label{{{table.label}}}" * bool(table.label),
            r"\providecommand{\resizebox}[3]{#3}",
            rf"\sbox0{{\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *_latex_spans(table.spans),
            rf"{' & '.join(map(latex_text, table.header))} \\",
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\resizebox{\ifdim\wd0>\linewidth\linewidth\else\wd0\fi}{!}{\usebox0}",
            *[rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize\raggedright {notes}}}"] * bool(notes),
            r"\end{table}",
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _cells(table: Table, form: str, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    body = [
        [(bold if (line, column) in table.bold else "{}").format(escape(cell)) for column, cell in enumerate(cells)]
        for line, cells in enumerate(table.body)
    ]
    for line, markup in table.markup.items():
        body[line][0] = markup[form]
    return body


def _latex_spans(spans: Sequence[tuple[str, int]]) -> list[str]:
    ends = accumulate(count for _, count in spans)
    headings = [rf"\multicolumn{{{count}}}{{c}}{{{latex_text(heading)}}}" for heading, count in spans]
    rules = [
        rf"\cmidrule(lr){{{end - count + 1}-{end}}}"
        for (heading, count), end in zip(spans, ends, strict=True)
        if heading
    ]
    return [rf"{' & '.join(headings)} \\", "".join(rules)] if spans else []


def as_csv(rows: Sequence[Row], metrics: Sequence[str] = ()) -> str:
    """One line for each row and metric."""
    words = "task protocol method backbone modalities tuning preprocessing changed seeds"
    lines: list[Sequence[object]] = [
        f"{words} standard n metric mean std ci_low ci_high caveat checkpoint rank entry source".split()
    ]
    for row in rows:
        conditions = row["conditions"]
        labels = [row["task"], row["protocol"], row["method"], conditions["backbone"]]
        labels += ["+".join(conditions["modalities"]), conditions["tuning"], json.dumps(conditions["preprocessing"])]
        labels += [json.dumps(row["changed"]), " ".join(map(str, row["seeds"])), row["standard"], row["n"]]
        last = [row["caveat"], conditions.get("checkpoint", {}).get("protocol", "")]
        last += [row["rank"], row.get("entry"), row.get("source")]
        for name, metric in row["metrics"].items():
            if name in (metrics or [name]):
                lines.append([*labels, name, metric["mean"], metric["std"], *metric["ci"], *last])
    return csv_text(lines).rstrip("\n")


def csv_text(lines: Sequence[Sequence[object]]) -> str:
    def inert(value: object) -> object:
        # A spreadsheet would run a cell that starts like a formula.
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(inert, line) for line in lines)
    return output.getvalue()
