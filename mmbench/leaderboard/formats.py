"""Tables for the terminal, Markdown, LaTeX, CSV and JSON. A user's text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from mmbench.leaderboard.cells import Table
from mmbench.leaderboard.rows import Row
from mmbench.leaderboard.tables import result_tables

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "\n": " ",
}


def print_tables(tables: Sequence[Table]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    for table in tables:
        # A narrow terminal loses whole columns. None is ever squeezed, which would cut numbers short.
        for left_out in ((), ("_r5", "f1_non0", "acc7"), ("_r5", "_r10", "f1_non0", "acc7", "corr")):
            grid = _grid(table, left_out)
            width = console.measure(grid, options=console.options.update_width(9999)).maximum
            if width <= console.width or not console.is_terminal:
                break
        grid.width = width
        console.print(table.title, style="bold", soft_wrap=True)
        console.print(grid, crop=False)
        for footnote in table.footnotes:
            console.print(footnote, style="dim", soft_wrap=True)
        console.print()


def _grid(table: Table, left_out: tuple[str, ...]) -> RichTable:
    shown = [index for index, name in enumerate(table.header) if not name.endswith(left_out)]
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index in shown:
        grid.add_column(table.header[index], justify="left" if index < table.labels else "right", no_wrap=True)
    for line in table.body:
        grid.add_row(*(line[index] for index in shown))
    return grid


def as_json(rows: Sequence[Row]) -> str:
    return json.dumps(rows, indent=2, allow_nan=False)


def as_markdown(rows: Sequence[Row]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(escape, cells))} |"

    blocks = []
    for table in result_tables(rows):
        rule = ["---" if index < table.labels else "---:" for index in range(len(table.header))]
        lines = [line(table.header), line(rule), *map(line, table.body)]
        blocks += [f"**{escape(table.title)}**", "\n".join(lines), escape(" ".join(table.footnotes))]
    return "\n\n".join(blocks)


def as_latex(rows: Sequence[Row]) -> str:
    """The tables need the booktabs package."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells)

    blocks = []
    for table in result_tables(rows):
        alignment = "l" * table.labels + "r" * (len(table.header) - table.labels)
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{line([' '.join([f'{table.title}.', *table.footnotes])])}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            rf"{line(table.header)} \\",
            r"\midrule",
            *(rf"{line(cells)} \\" for cells in table.body),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def as_csv(rows: Sequence[Row]) -> str:
    """One line for each row and metric."""

    def text(value: str) -> str:
        # A spreadsheet would run a cell that starts like a formula.
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value

    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    words = "task protocol method backbone modalities tuning preprocessing changed seeds"
    writer.writerow(f"{words} standard n metric mean std ci_low ci_high caveat checkpoint".split())
    for row in rows:
        conditions = row["conditions"]
        labels = [row["task"], row["protocol"], row["method"], conditions["backbone"]]
        labels += ["+".join(conditions["modalities"]), conditions["tuning"], json.dumps(conditions["preprocessing"])]
        labels += [json.dumps(row["changed"]), " ".join(map(str, row["seeds"]))]
        last = [row["caveat"], conditions.get("checkpoint", {}).get("protocol", "")]
        for name, metric in row["metrics"].items():
            numbers = [metric["mean"], metric["std"], *metric["ci"]]
            writer.writerow([*map(text, labels), row["standard"], row["n"], text(name), *numbers, *map(text, last)])
    return output.getvalue().rstrip("\n")


FORMATS: dict[str, Callable[[Sequence[Row]], str]] = {
    "markdown": as_markdown,
    "csv": as_csv,
    "latex": as_latex,
    "json": as_json,
}
