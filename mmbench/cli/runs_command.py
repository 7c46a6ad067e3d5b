import re
from dataclasses import replace
from pathlib import Path

import click

from mmbench import registry
from mmbench.cli.shared import db_option, json_option, query_options, seeds_of
from mmbench.errors import UsageError
from mmbench.leaderboard import formats
from mmbench.leaderboard.cells import Table, as_text, estimate, method_label
from mmbench.leaderboard.comparing import Candidate
from mmbench.leaderboard.facts import facts_of
from mmbench.leaderboard.inspection import curves_of, find, most_wrong, sparkline
from mmbench.leaderboard.plots import Plot, Point
from mmbench.leaderboard.query import Query
from mmbench.leaderboard.reproduce import command_of
from mmbench.leaderboard.store import Store
from mmbench.leaderboard.tables import result_tables
from mmbench.specs import MethodSpec
from mmbench.storage.locations import database_path

task_option = click.option("--task", help="Only results on this task.")


@click.group("runs")
def command() -> None:
    """List, inspect, tag and remove results. A RUN is an id, a tag or a method's name, as in `compare`."""


@command.command("list")
@query_options
@json_option
def list_runs(query: Query, db: str | None, as_json: bool) -> None:
    """Every stored entry with its id, newest last."""
    rows = replace(query, superseded=True).rows(Store.if_there(database_path(db)), with_runs=as_json)
    rows = sorted((row for row in rows if row["created"]), key=lambda row: row["created"])
    body = [
        [
            row["entry"][:8],
            row["created"][:16].replace("T", " "),
            row["task"] + " (development)" * row["development"],
            " ".join([method_label(row), *(f"{key}={as_text(value)}" for key, value in row["changed"].items())]),
            as_text(row["tags"]),
            "-" if row["deterministic"] else as_text(row["seeds"]),
            row["main_metric"],
            estimate(row["main_metric"], row["metrics"][row["main_metric"]]),
        ]
        for row in rows
    ]
    table = Table(
        str(database_path(db)),
        ["id", "created (UTC)", "task", "method", "tags", "seeds", "metric", "score"],
        body,
        7,
        [],
    )
    click.echo(formats.as_json(rows) if as_json else formats.for_terminal([table]))


@command.command()
@click.argument("run")
@task_option
@click.option("--seed", type=int, help="Default: all for the scores and examples, and the lowest for the curves.")
@click.option("--worst", type=click.IntRange(0), default=10, show_default=True, help="Examples to list for each set.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Also draw the curves, as PDF or PNG.")
@click.option("--toml", "as_toml", is_flag=True, help="Print only its resolved options, for `eval --options`.")
@db_option
@json_option
def show(
    run: str,
    task: str | None,
    seed: int | None,
    worst: int,
    plot: Path | None,
    as_toml: bool,
    db: str | None,
    as_json: bool,
) -> None:
    """A result's scores, options, provenance, training curves and worst examples."""
    store, (found,) = _found(db, run, task)
    if not (runs := found.board.runs(found.entry, None if seed is None else [seed])):
        raise UsageError(f"{run} has the seeds {sorted(store.seeds(found.entry))}, and no {seed}.")
    (row,) = found.board.rows_of([(found.entry, [each.seed for each in runs])])
    if as_toml:
        from mmbench.engine.option_files import options_as_toml

        click.echo(options_as_toml(row), nl=False)
        return
    curves, wrong = {each.seed: curves_of(store, each) for each in runs}, most_wrong(found.board.protocol, runs, worst)
    if plot:
        from mmbench.leaderboard.plot_files import write_plots

        points = {
            name: [Point(f"seed {each}", y, x=x) for each, own in curves.items() for x, y in own.get(name, ())]
            for name in curves[runs[0].seed]
        }
        write_plots([Plot("lines", name, name, own, "step") for name, own in points.items()], plot)
    if as_json:
        click.echo(formats.as_json(row | {"curves": curves[runs[0].seed], "worst": wrong, "command": command_of(row)}))
        return
    facts = [
        f"{title}: {', '.join(f'{k}={as_text(v)}' for k, v in own.items())}" for title, own in facts_of(row).items()
    ]
    tables = [replace(result_tables([row], scores_only=True)[0], sentences=[f"$ {command_of(row)}", *facts])]
    series = {name: [value for _, value in own] for name, own in curves[runs[0].seed].items()}
    body = [
        [name, sparkline(own), *(f"{v:.4g}" for v in (own[0], own[-1], min(own), max(own)))]
        for name, own in series.items()
    ]
    tables.append(Table(f"Training, seed {runs[0].seed}", ["", "curve", "first", "last", "least", "most"], body, 2, []))
    body = [[each["id"], each["metric"], f"{each['value']:.4g}"] for each in wrong]
    tables.append(Table("Most wrong", ["example", "metric", "mean over seeds"], body, 2, []))
    click.echo(formats.for_terminal([table for table in tables if table.body]))


@command.command()
@click.argument("run")
@click.argument("tags", metavar="TAG...", nargs=-1, required=True)
@task_option
@click.option("--remove", is_flag=True, help="Take these tags off it.")
@db_option
def tag(run: str, tags: tuple[str, ...], task: str | None, remove: bool, db: str | None) -> None:
    """Give a result further names, which work wherever a method is named. A tag may mark results on several tasks."""
    store, (found,) = _found(db, run, task)
    methods = {spec.name for spec in registry.installed().all(MethodSpec)}
    methods |= {entry.method for protocol in store.protocols() for entry in store.entries(protocol)}
    for name in () if remove else tags:
        if name in methods or not re.fullmatch(r"\w[\w.+-]{0,99}", name) or re.fullmatch("[0-9a-f]{6,}", name):
            raise UsageError(f"{name!r} cannot be a tag: it must be one word, and neither a method's name nor an id.")
    store.retag(found.entry, *(((), tags) if remove else (tags, ())))
    click.echo(f"{found.entry.key[:8]}, {found.entry.method}: {'removed' if remove else 'tagged'} {', '.join(tags)}.")


@command.command()
@click.argument("run")
@task_option
@click.option("--seeds", callback=seeds_of, help="Only these. Default: all.")
@click.option("--all", "several", is_flag=True, help="Remove every entry that RUN fits, if there are several.")
@db_option
def rm(run: str, task: str | None, seeds: list[int] | None, several: bool, db: str | None) -> None:
    """Remove a result for good, with the weights and logs that no other run uses."""
    store, found = _found(db, run, task, several=True)
    if len(found) > 1 and not several:
        raise UsageError(f"{run!r} fits {', '.join(each.entry.key[:8] for each in found)}. Give one id, or --all.")
    for each in found:
        if absent := set(seeds or ()) - store.seeds(each.entry):
            raise UsageError(f"{each.entry.key[:8]} has no seed {min(absent)}. Nothing was removed.")
    for each in found:
        store.remove(each.entry, gone := seeds or sorted(store.seeds(each.entry)))
        click.echo(
            f"Removed {each.entry.key[:8]}, {each.entry.method} on {each.board.protocol.task}: seeds {as_text(gone)}."
        )


def _found(db: str | None, run: str, task: str | None, several: bool = False) -> tuple[Store, list[Candidate]]:
    if not (store := Store.if_there(database_path(db))):
        raise UsageError(f"There is no database at {database_path(db)}. See --db.")
    return store, find(store, run, task, several)
