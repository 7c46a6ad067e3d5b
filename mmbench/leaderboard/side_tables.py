"""The tables that follow the scores, for the rows that have what each shows."""

from collections.abc import Iterator

from mmbench.leaderboard.cells import PART, Table, estimate, format_p, format_score, headline_metrics
from mmbench.leaderboard.records import Row
from mmbench.leaderboard.robustness import REFERENCE, TOGETHER


def gains_of(row: Row) -> list[Row]:
    """Over each control, the main one first."""
    return [*filter(None, [row.get("gain")]), *row.get("other_gains", ())]


def gain_tables(rows: dict[str, Row]) -> Iterator[Table]:
    """One for each method whose controls have run, since Holm's correction covers one table."""
    for label, row in rows.items():
        if not (gains := gains_of(row)):
            continue
        main = row["main_metric"]
        metrics = [main, *(name for name in headline_metrics(row) if name != main and not name.endswith(("r5", "r10")))]
        body = [
            [
                f"{label} minus {gain['over']}",
                gain["verdict"],
                format_p(gain["p_holm"]),
                "-" if row["deterministic"] else str(len(gain["seeds"]) or "unpaired"),
                format_score(main, gain["metrics"][main]["std"]),
                *(estimate(name, gain["metrics"].get(name)) for name in metrics),
            ]
            for gain in gains
        ]
        notes = [
            "Differences are paired by seed and test example, and ± spans their 95% interval.",
            f"The verdict, p and the deviation over seeds (sd) are of {main}"
            + (f"; p has Holm's correction for these {len(gains)} comparisons." if gains[1:] else "."),
        ]
        title = f"Gain over the {'control' if len(gains) == 1 else 'controls'}"
        yield Table(
            title, ["", "verdict", "p", "seeds", "sd", *metrics], body, 2, notes, [g["sentence"] for g in gains]
        )


def side_tables(rows: dict[str, Row]) -> Iterator[Table]:
    """`rows` are those of one table of scores, by their labels there."""
    if boxed := {label: row for label, row in rows.items() if "missing_boxes" in row["diagnostics"]}:
        yield _boxes_table(boxed)
    makers = {
        "parts": _parts_table,
        "recall_by_kind": _kinds_table,
        "robustness": _robustness_table,
        "cost": _cost_table,
    }
    for key, make in makers.items():
        if chosen := {label: row for label, row in rows.items() if row.get(key)}:
            yield make(chosen)


def _boxes_table(rows: dict[str, Row]) -> Table:
    columns = ("acc75", "acc90", "miou")
    splits = [name.removesuffix("_acc50") for name in headline_metrics(next(iter(rows.values())))]
    body = [
        [split, label, *(estimate(name, row["metrics"].get(f"{split}_{name}")) for name in columns)]
        for split in splits
        for label, row in rows.items()
    ]
    notes = []
    for label, row in rows.items():
        counts = {kind: row["diagnostics"][f"{kind}_boxes"] for kind in ("missing", "non_finite", "inverted")}
        if listing := ", ".join(
            f"{round(count, 1):,g} {kind.replace('_', '-')}" for kind, count in counts.items() if count
        ):
            notes.append(f"{label} gave boxes that count as misses, in a run on average: {listing}.")
    return Table("Stricter measures", ["split", "method", *columns], body, 2, notes)


def _kinds_table(rows: dict[str, Row]) -> Table:
    """Each method's whole model. An arm's parts are left to its JSON, unless it stands without its method."""
    methods = {row["method"] for row in rows.values()}
    columns = list(dict.fromkeys(kind for row in rows.values() for kind in row["recall_by_kind"][""]))
    body = [
        [label, part or "all", *(format_score("r1", own.get(kind)) for kind in columns)]
        for label, row in rows.items()
        for part, own in row["recall_by_kind"].items()
        if not part or ":" not in row["method"] or row["method"].partition(":")[0] not in methods
    ]
    title = f"{next(iter(rows.values()))['main_metric']} by branch and kind of caption"
    note = "Means over seeds. A caption that several pictures share can find only one of them first."
    return Table(title, ["method", "branch", *(kind.removeprefix("kind ") for kind in columns)], body, 2, [note])


def _parts_table(rows: dict[str, Row]) -> Table:
    metrics = headline_metrics(next(iter(rows.values())))
    body = [
        [label, part, *(estimate(name, row["metrics"].get(f"{name}{PART}{part}")) for name in metrics)]
        for label, row in rows.items()
        for part in row["parts"]
    ]
    return Table("Each part alone", ["method", "part", *metrics], body, 2, [])


def _robustness_table(rows: dict[str, Row]) -> Table:
    main = next(iter(rows.values()))["main_metric"]
    removed = list(dict.fromkeys(name for row in rows.values() for name in row["robustness"]["without"]))
    body = []
    for label, row in rows.items():
        metrics, effective = row["metrics"], row["robustness"]["effective"][TOGETHER]
        relative = estimate(main, metrics[f"relative_robustness_{TOGETHER}"])
        without = [estimate(main, metrics[key]) if (key := f"{main}_without_{m}") in metrics else "" for m in removed]
        body.append([label, relative, "-" if effective is None else format_score(main, effective), *without])
    notes = [
        "With noise from 0 to 0.9 in all modalities: relative is the area under the curve, and effective how much "
        f"less it falls than {REFERENCE}'s. For both, higher is better."
    ]
    if any(line[2] == "-" for line in body):
        notes.append(f"- Run {REFERENCE} with the same settings to get effective robustness.")
    kinds = {name: kind for row in rows.values() for name, kind in row["robustness"]["noise"].items()}
    if kinds.get("text", "typos") != "typos":
        notes.append("Text is given as features here, so it gets feature noise and not typos.")
    header = ["method", "relative", "effective", *(f"without {name}" for name in removed)]
    return Table(f"Robustness of {main}", header, body, 1, notes)


def _cost_table(rows: dict[str, Row]) -> Table:
    columns = {
        "parameters": "{parameters:,.0f}",
        "epochs": "{epochs:.0f}",
        "training": "{training_seconds:,.1f} s",
        "inference": "{inference_seconds:,.3f} s",
        "activations": "{activation_mb:,.1f} MB",
        "peak memory": "{peak_mb:,.0f} MB",
    }
    body = []
    for label, row in rows.items():
        cost = row["cost"]
        sizes = {"activation_mb": cost["activation_bytes"] / 1e6, "peak_mb": cost["peak_memory_bytes"] / 1e6}
        body.append([label, *(form.format(**cost, **sizes) for form in columns.values())])
    machines = {machine for row in rows.values() for machine in row["machines"]}
    notes = [
        "Means over seeds. Inference is one pass over the test split, and activations are what a training step keeps "
        "for its gradient. Peak memory is the GPU's. On a CPU it is the whole process's, with what earlier runs left.",
        f"Hardware: {'; '.join(sorted(machines))}.",
    ]
    return Table("Cost", ["method", *columns], body, 1, notes)
