"""The viewer of logs."""

import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from ..support.processes import Deployment
from ..support.waiting import until

pytestmark = pytest.mark.services

LINES = 2_500_000
IN_VIEW = """(box) => {
    const { top, bottom } = box.getBoundingClientRect();
    const shows = (at) => at.bottom > top + 12 && at.top < bottom - 12;
    const lines = [...box.querySelectorAll("[data-at]")];
    return lines.filter((it) => shows(it.getBoundingClientRect())).map((it) => it.innerText);
}"""


def in_view(page):
    return page.get_by_role("log").evaluate(IN_VIEW)


def held(page):
    return page.locator(".log [data-at]").all_text_contents()


@pytest.fixture(scope="module")
def large(cluster):
    """19 MiB."""
    cluster.admin.wait(batch := cluster.admin.submit({"command": f"seq {LINES}"}))
    return f"/batches/{batch}/jobs/1"


def test_no_line_is_lost_and_colours_are_kept(person, cluster):
    written = {
        r"\033[01;31m\033[KERROR\r\033[m\033[K": "ERROR",
        r"1%%\r99%%\r": "99%",
        r"\033[38;5;208m256\033[48;2;1;2;3m true\033[0m": "256 true",
        r"\033[38:5:196mcolons\033[0m": "colons",
        r"\033]0;title\007\033[2J\033[1A\033(B<b>x</b>\033]": "<b>x</b>",
        r"\377 \033[": "\ufffd ",
        r"\033[1mbold\033[4m and underlined\033[0m": "bold and underlined",
        "": "",
        "last": "last",
    }
    job = cluster.admin.run(command="printf '{}'".format(r"\n".join(written)))
    log = person.sign_in(f"/batches/{job['batch_id']}/jobs/1").get_by_role("log")
    expect(log.locator("[data-at]")).to_have_text([*written.values()])
    expect(log.get_by_text("ERROR")).to_have_class("fg bold")
    expect(log.get_by_text("true")).to_have_css("color", "rgb(255, 135, 0)")
    expect(log.get_by_text("true")).to_have_css("background-color", "rgb(1, 2, 3)")
    expect(log.get_by_text("bold", exact=True)).to_have_class("bold")
    person.page.get_by_label("Redrawn lines").check()
    expect(log).to_contain_text("1%\n99%")


def test_start_end_and_search_land_on_their_lines(anyone, large):
    page = anyone.sign_in(large)
    until(lambda: in_view(page)[-1:] == [str(LINES)])
    anyone.press("Start")
    until(lambda: in_view(page)[0] == "1")
    anyone.type("Find in the log", "234567 ")
    for button, line in (("Next", "234567"), ("Next", "1234567"), ("Previous", "234567")):
        anyone.press(button)
        expect(page.locator(".found")).to_have_text(line)
        assert line in in_view(page)
    before = in_view(page)
    offset = page.locator(".log").get_by_text(before[0], exact=True).get_attribute("data-at")
    until(
        lambda: (
            abs(int(page.evaluate("new URL(location).searchParams.get('at')") or 0) - int(offset))
            < 8
        )
    )
    page.reload()
    until(lambda: in_view(page)[:2] and abs(int(in_view(page)[0]) - int(before[0])) <= 1)
    anyone.type("Find in the log", "absent")
    anyone.press("Next")
    anyone.sees("It is not in this log.")
    anyone.press("End")
    until(lambda: in_view(page)[-1:] == [str(LINES)])


def test_scrolling_meets_every_line_and_never_jumps(person, large):
    page = person.sign_in(f"{large}?at=9999999")
    top = int(until(lambda: in_view(page))[0])
    for lines in [-70] * 70 + [70] * 80:
        more = f"(box) => box.scrollTop + {lines * 19}"
        room = f"(box) => ({more})(box) > 0 && ({more})(box) < box.scrollHeight - box.clientHeight"
        until(lambda: page.get_by_role("log").evaluate(room))  # noqa: B023
        page.get_by_role("log").evaluate(f"(box) => {{ box.scrollTop += {lines * 19}; }}")
        assert int(in_view(page)[0]) == (top := top + lines)
    numbers = [*map(int, held(page))]
    assert ({b - a for a, b in pairwise(numbers)}, len(numbers) <= 4000) == ({1}, True)


def test_it_follows_until_the_reader_moves_and_again_at_the_end(anyone, cluster, tmp_path):
    wait = f"until [ -e {tmp_path}/$n ]; do sleep 0.1; done"
    batch = cluster.admin.submit(
        {"command": f'seq 900; for n in 1 2 3; do {wait}; seq -f "$n-%g" 30000; done'}
    )
    page = anyone.sign_in(f"/batches/{batch}/jobs/1")
    (tmp_path / "1").touch()
    until(lambda: in_view(page)[-1:] == ["1-30000"])
    anyone.reach(log := page.get_by_role("log"))
    log.evaluate("(box) => { box.scrollTop -= 500; }")
    expect(page.get_by_text("following")).to_have_count(0)
    before, size = in_view(page), page.get_by_text(re.compile("KiB · live")).inner_text()
    (tmp_path / "2").touch()
    expect(page.get_by_text(size)).to_have_count(0)
    assert in_view(page) == before
    page.keyboard.press("End") if anyone.way == "keyboard" else anyone.press("End")
    anyone.sees("live, following")
    (tmp_path / "3").touch()
    until(lambda: in_view(page)[-1:] == ["3-30000"])


def test_no_character_is_cut_in_half(person, cluster):
    job = cluster.admin.run(command="printf x; yes é漢😀 | head -n 40000 | tr -d '\\n'; echo End")
    page = person.sign_in(f"/batches/{job['batch_id']}/jobs/1?at=100003")
    for button in (None, "Start", "Later", "End", "Earlier"):
        before = until(lambda: held(page))
        if button:
            person.button(button).evaluate("(it) => it.click()")
            until(lambda: held(page) != before)  # noqa: B023
        assert re.fullmatch("x?(漢?😀)?(é漢😀)+(é漢?|End)?", "".join(held(page)))


def test_a_log_at_its_cap_or_removed_says_so(visit, tmp_path):
    with Deployment(tmp_path) as cluster:
        cluster.start_server("--keep-logs", "0").start_worker("--log-cap", "4Ki")
        batch = cluster.admin.submit({"command": "seq 700; sleep 600"})
        (person := visit(cluster.url)).sign_in(f"/batches/{batch}/jobs/1")
        person.sees("2 KiB · at its cap")
        person.submit("Cancel job…", "Cancel job")
        person.sees("This log has been removed")
        assert "--keep-logs" in cluster.cli("logs", batch).stderr
