import csv

import pytest

import mmbench
import quick
from result_builders import HOSTILE, add, protocol

LAYOUT = f"""
caption = "Recall & more"
label = "tab:main"
rows = [
    {{ method = "base", name = '''{HOSTILE}''' }},
    {{ method = "ours", name = "Ours", cite = "me2027,you2026" }},
    {{ method = "twin", latex = '$\\beta = 0$' }},
]
columns = [
    {{ task = "msrvtt", name = "R@1", group = "MSR-VTT" }},
    {{ task = "msrvtt", metric = "t2v_meanr", group = "MSR-VTT" }},
    {{ task = "didemo" }},
]
reported = [{{ method = "GRAM", setting = "fine-tuned, video+audio", cite = "gram" }}]
"""


@pytest.fixture
def table(cli, tmp_path):
    add("base", 30), add("ours", 60), add("twin", 59), add("base", 40, protocol("didemo"))
    add("ours", 90, protocol("didemo"), seeds=[0])

    def run(form, layout=LAYOUT, code=0):
        (tmp_path / "t.toml").write_text(layout)
        result = cli("table --format", form, tmp_path / "t.toml", code=code)
        return result.stderr if code else result.stdout

    return run


def cells(markdown):
    return [line.strip("| ").split(" | ") for line in markdown.splitlines() if line.startswith("|")]


def test_it_has_deviations_the_best_in_bold_marks_and_a_block_of_reported_figures(table):
    header, _, base, ours, twin, block, quoted = cells(table("markdown"))
    metric = mmbench.results("msrvtt")[0]["metrics"]["t2v_r1"]
    assert header == ["Method", "MSR-VTT R@1", r"MSR-VTT t2v\_meanr", r"didemo t2v\_r1"]
    assert ours[:2] == ["Ours [@me2027; @you2026]", f"**{metric['mean']:.1f} ± {metric['std']:.1f}**"]
    assert ours[2].startswith("**") and ours[3].endswith("(1 seed)") and twin[3] == "-"  # a lower rank is better
    assert [line[1].endswith("†") for line in (base, ours, twin)] == [True, False, False]
    assert "reported" in block[0] and quoted == ["GRAM (a) [@gram]", "58.4", "-", "67.3"]


def test_marks_may_refer_to_one_row(table):
    _, _, base, ours, twin, *_ = cells(table("markdown", f'against = "twin"\n{LAYOUT}'))
    assert ["†" in line[1] for line in (base, ours, twin)] == [True, False, False]
    assert cells(table("markdown", f'against = "base"\n{LAYOUT}'))[3][2].endswith(r"\***")


@pytest.mark.latex
def test_it_compiles(table, typeset):
    latex = table("latex")
    assert r"Ours~\cite{me2027,you2026}" in latex and r"\cmidrule(lr){2-3}" in latex and r"\label{tab:main}" in latex
    text = typeset(latex)
    assert all(each in text for each in ("Recall & more", "<script>", "β", "58.4"))


def test_what_is_ambiguous_or_absent_is_an_error(table):
    assert "no result for twim" in table("latex", LAYOUT.replace('"twin"', '"twim"'), 2)
    assert "one reported method and setting" in table("latex", LAYOUT.replace("video+audio", "x"), 2)
    assert "table.rows.1.nmae" in table("latex", LAYOUT.replace('name = "Ours"', 'nmae = "Ours"'), 2)
    assert "should match pattern" in table("latex", LAYOUT.replace('"gram"', '"a}b"'), 2)
    add("ours", 10, modalities=["audio"])
    assert "modalities=audio" in table("latex", code=2)
    table("latex", LAYOUT.replace('group = "MSR-VTT"', 'where = "modalities=video"'))
    add("base", 10, protocol(budget={"epochs": 1}))
    assert "several protocols" in table("latex", code=2)


@pytest.mark.parametrize(
    ("kind", "form"), [("intervals", "pdf"), ("controls", "png"), ("cost", "pdf"), ("volume", "png")]
)
def test_a_plot_comes_with_its_data(cli, tmp_path, kind, form):
    add(HOSTILE, 60, details={"control": f"{HOSTILE}:x"}), add(f"{HOSTILE}:x", 30)
    cli("plot", kind, path := tmp_path / f"p.{form}")
    assert path.read_bytes()[1:4] == form.upper().encode()
    first, row = next(csv.DictReader((tmp_path / f"p.{form}.csv").read_text().splitlines(True))), mmbench.results()[0]
    metric = (row["gain"] if kind == "controls" else row)["metrics"]["t2v_r1"]
    assert [float(first[key]) for key in ("value", "low", "high")] == [metric["mean"], *metric["ci"]]
    assert "has what a robustness plot shows" in cli("plot robustness", path, code=2).stderr


def test_gap_domain_and_robustness_plots_draw_what_real_runs_store(cli, tmp_path, shared_cache):
    cli("eval --method zero-shot", quick.words("demo-retrieval"))
    cli("eval --method constant", quick.words("demo-fusion", task_noise="per-step"))
    cli(
        "eval --method gapl --method gapl:first-order --seeds 0",
        quick.words("demo-base-to-novel", task_protocol="domains"),
    )
    for kind, series in (("gap", {"zero-shot"}), ("robustness", {"constant"}), ("domains", {"source", "night"})):
        cli("plot", kind, tmp_path / "p.svg")
        assert {
            line["series"] for line in csv.DictReader((tmp_path / "p.svg.csv").read_text().splitlines(True))
        } == series
