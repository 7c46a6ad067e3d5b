import shlex
from pathlib import Path

import pytest

import mmbench
from mmbench.leaderboard.reproduce import command_of
from mmbench.leaderboard.site.drawing import Axis
from result_builders import HOSTILE, add, protocol


@pytest.fixture
def visit(cli, browser, tmp_path):
    """Open the page from its file, offline. An error in it, or a request for anything else, fails the test."""
    add("m", 60, details={"control": "m:plain", "notes": [HOSTILE]}), add("m:plain", 30), add(HOSTILE, 9)
    add("other", 80, protocol("didemo"))
    cli("site", tmp_path / "site", "--title", Path("<img src=x>"))
    address, faults = (tmp_path / "site/index.html").as_uri(), []

    def opened(**context):
        page = browser.new_page(offline=True, **context)
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda fault: faults.append(str(fault)))
        page.goto(address)
        return page

    yield opened
    assert not faults


@pytest.mark.browser
def test_a_reader_finds_sorts_filters_and_opens_rows(visit):
    page = visit()
    assert page.locator(".card").count() == 4 and page.inner_text("h1") == "<img src=x>"
    assert "better m against m:plain" in page.inner_text("#overview")
    page.get_by_role("link", name="msrvtt with b").click()
    task = page.locator("article", has_text="msrvtt with b")
    names = task.locator(".open:visible")
    names.first.wait_for()
    assert names.all_inner_texts() == ["m", "m:plain", HOSTILE] and not page.is_visible("#overview")
    for expected in (["m", "m:plain", HOSTILE], [HOSTILE, "m:plain", "m"]):  # as text, 9 would come after 60
        task.locator(".scores").get_by_role("button", name="t2v_r1").click()
        assert names.all_inner_texts() == expected
    names.last.click()
    assert "mmbench eval --method m --task msrvtt" in task.locator("pre:visible").inner_text()
    titles = task.locator("figcaption").all_inner_texts()
    assert {"t2v_r1 with its 95% interval", "m minus each control", "t2v_r1 against trained parameters"} <= set(titles)
    page.fill("input", "PLAIN")
    assert page.locator(".open:visible").all_inner_texts() == ["m:plain"]


@pytest.mark.browser
def test_it_fits_a_phone_in_light_and_dark_and_without_its_script(visit):
    colours = set()
    for scheme in ("light", "dark"):
        page = visit(viewport={"width": 360, "height": 700}, color_scheme=scheme)
        page.get_by_role("navigation").get_by_text("Retrieval").click()
        page.locator(".open:visible").last.click()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2
    assert visit(java_script_enabled=False).locator("pre:visible").count() == 4


def test_another_page_is_not_overwritten(cli, tmp_path):
    add("m", 50)
    cli("site", tmp_path), cli("site", tmp_path)
    (tmp_path / "index.html").write_text("mine")
    assert "would be lost" in cli("site", tmp_path, code=2).stderr and (tmp_path / "index.html").read_text() == "mine"


def test_a_rows_command_names_the_same_entry(cli, tmp_path):
    sizes = {"task.train_items": 16, "task.val_items": 4, "task.test_items": 8, "task.epochs": 1}
    settings = sizes | {"method.rank": 2, "task.modalities": ["text", "audio"]}
    for row in mmbench.evaluate(["lmf", "constant"], "demo-fusion", seeds=[4], settings=settings, limit=5):
        assert "Every run is already in" in cli(" ".join(shlex.split(command_of(row))[1:])).stderr


@pytest.mark.parametrize("values", [[5, 5], [0, 0], [-0.004, 0.001], [12.5, 98], [3e4, 5e6], [1000, 1100]])
def test_an_axis_holds_its_values_and_has_round_ticks(values):
    for axis in [Axis(values)] + [Axis(values, log=True) for _ in range(min(values) > 0)]:
        assert all(0 < axis.at(value) < 100 for value in values)
        assert 2 <= len(ticks := dict(axis.ticks())) == len(set(ticks.values())) <= 7
