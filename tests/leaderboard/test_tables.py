import csv
import io
import json
import subprocess
import sys

import pytest

import mmbench
from result_builders import HOSTILE, add, protocol


@pytest.fixture
def board(cli):
    return lambda *words: json.loads(cli("leaderboard --format json", *words).stdout)


def test_methods_that_cannot_be_told_apart_share_a_rank(cli, board):
    for name, rate in (("low", 20), ("top", 70), ("twin", 70), ("middle", 45)):
        add(name, rate)
    add("once", 99, seeds=[0])
    assert {row["method"]: row["rank"] for row in board()} == {"top": 1, "twin": 1, "middle": 3, "low": 4, "once": None}
    assert [line.split()[0] for line in cli("leaderboard").stdout.splitlines()[3:8]] == ["1=", "1=", "3", "4", "-"]
    assert [(row["method"], row["rank"]) for row in board("--method low --method m*")] == [("middle", 3), ("low", 4)]


def test_a_new_run_changes_what_was_derived(board):
    add("a", 50), add("b", 50)
    assert [row["rank"] for row in board()] == [1, 1]
    add("b", 90)
    assert [(row["method"], row["rank"]) for row in board()] == [("b", 1), ("a", 2)]


def test_other_protocols_and_backbones_are_never_ranked_together(board):
    add("a", 90), add("b", 50, protocol(budget={"epochs": 1})), add("c", 10, backbone="c", revision="s")
    assert [row["rank"] for row in board()] == [1, 1, 1]
    assert [row["method"] for row in board("--backbone c")] == ["c"]


def test_compare_gives_a_verdict_and_names_what_else_differs(cli, rows):
    add("a", 70), add("b", 40, protocol(order=-1, budget={"epochs": 1}), order=-1, backbone="c", revision="s")
    add("a2", 40)
    found, plain = rows("compare a b --task msrvtt"), mmbench.compare("a", "a2", "msrvtt")
    assert found["verdict"] == "better" and found["p"] < 0.001 and found["ci"][0] < 30 < found["ci"][1]
    assert found["differs"] == {"backbone": ["b", "c"], "epochs": ["none", "1"]} and plain["differs"] == {}
    assert found["ci"] == pytest.approx(plain["ci"], abs=1.5)  # so the reversed examples were paired by id
    assert rows("compare b a --task msrvtt")["verdict"] == "worse"
    assert rows("compare a b --task msrvtt --metric t2v_meanr")["verdict"] == "better"
    assert "They also differ in: backbone, epochs" in cli("compare a b --task msrvtt").stdout


def test_a_bare_name_is_the_newest_entry_with_default_options(rows):
    old, tuned = add("a", 10), add("a", 90, changed={"lr": 0.001})
    new = add("a", 50, code="v2")
    add("b", 50)
    for selector, entry in (("a", new), ("a lr=1e-3", tuned), (old.key[:8], old)):
        assert mmbench.compare(selector, "b", "msrvtt")["a"]["entry"] == entry.key


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a fewer --task msrvtt", "not scored on the same test examples"),
        ("a a --task msrvtt", "the same result"),
        ("a fewr --task msrvtt", "Did you mean 'fewer'"),
        ("a fewer --task msrvtt --metric r1", "Unknown metric"),
        ("a fewer --task didemo", "no results for didemo"),
    ],
)
def test_compare_refuses(cli, words, message):
    add("a", 50), add("fewer", 50, protocol(count=100))
    assert message in cli("compare", words, code=2).stderr


def test_gains_over_several_controls_have_holms_correction(board):
    add("m", 60, details={"control": "m:x", "other_controls": ["m:y"]})
    add("m:x", 57), add("m:y", 30)
    row = board()[0]
    assert row["other_gains"][0]["p_holm"] == pytest.approx(2 * row["other_gains"][0]["p"])
    assert (row["gain"]["over"], row["gain"]["p_holm"]) == ("m:x", row["gain"]["p"])


def test_an_average_exists_only_for_a_method_with_every_task(cli, board):
    add("both", 80), add("both", 40, protocol("didemo", 100)), add("one", 99)
    (row,) = board("--task msrvtt --task didemo --average")
    singles = [each["metrics"]["t2v_r1"]["mean"] for each in board("--method both")]
    assert row["method"] == "both" and row["metrics"]["average"]["mean"] == pytest.approx(sum(singles) / 2)
    assert "No average for one" in cli("leaderboard --task msrvtt --task didemo --average").stderr


def test_reported_figures_stand_apart(cli, board):
    add("gram", 50)
    assert len(board("--task msrvtt")) == 1
    measured, *quoted = board("--task msrvtt --reported --method gram")
    assert measured["rank"] == 1 and {row["rank"] for row in quoted} == {None}
    assert max(row["metrics"]["t2v_r1"]["mean"] for row in quoted) == 64.0
    assert all(row["source"] and row["caveat"] for row in board("--reported --task mosi --task refcoco --task eurosat"))
    assert "884" in cli("leaderboard --reported").stdout


def test_a_users_text_stays_text_in_every_format(cli):
    add(HOSTILE, 25)
    text = {form: cli(f"leaderboard --format {form}").stdout for form in ("table", "markdown", "csv", "json")}
    assert HOSTILE in text["table"] and json.loads(text["json"])[0]["method"] == HOSTILE
    assert r"| =a\|b\_c%\&\<script\>alert(1)\</script\>\[red\]\$^{\#\~\\'; DROP TABLE runs |" in text["markdown"]
    assert next(csv.DictReader(io.StringIO(text["csv"])))["method"] == f"'{HOSTILE}"


@pytest.mark.latex
def test_latex_compiles_and_shows_the_names_as_they_are(cli, typeset):
    add(HOSTILE, 60, protocol("a_b & c"), details={"control": f"{HOSTILE}:x", "caveat": "100% #1"})
    add(f"{HOSTILE}:x", 30, protocol("a_b & c")), add("[1] --x", 10)
    text = typeset(cli("leaderboard --format latex --reported").stdout)
    assert all(each in text for each in ("=a|b_c%&<script>alert(1)</script>[red]$", "100% #1", "[1] --x", "VAST"))


def test_reading_results_imports_neither_torch_nor_scipy(cli):
    add("a", 50), add("b", 60)
    cli("leaderboard")
    code = "import sys, mmbench; assert mmbench.results() and not {'torch', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
