"""Estimating the position bias from a click log."""

from random import Random

import numpy as np
import pytest

from h2ce.data.files.labels import read_labelled
from tests.click_logs import log, reading_of, rows_of
from tests.support import write_lines


@pytest.mark.parametrize("exponent", [0, 0.5, 1.5])
def test_the_bias_is_found_from_results_that_moved(tmp_path, exponent):
    bias = read_labelled(
        write_lines(tmp_path / "log", log(3000, exponent)), reading=reading_of("rating")
    ).bias
    assert bias.exponent == pytest.approx(exponent, abs=0.12)
    assert bias.basis.startswith("estimated")


@pytest.mark.parametrize(("exponent", "assumed"), [(2.5, 1), (0, 0)])
def test_without_any_it_is_assumed_but_no_steeper_than_the_clicks(tmp_path, exponent, assumed):
    bias = read_labelled(
        write_lines(tmp_path / "log", log(500, exponent, queries=500)), reading=reading_of("rating")
    ).bias
    assert (bias.exponent, bias.basis[:7]) == (assumed, "assumed")


def city_log(pages, exponent, share_shuffled, queries):
    """Near places are shown first and are more relevant, which would pass for a steep bias."""
    random, places = np.random.default_rng(0), np.random.default_rng(1).uniform(0, 0.05, (8, 2))
    for number, user in enumerate(random.uniform(0, 0.05, (pages, 2))):
        km = 111 * np.hypot(*(places - user).T)
        is_shuffled = random.random() < share_shuffled
        shown = (
            random.permutation(8) if is_shuffled else np.argsort(km * random.lognormal(0, 0.5, 8))
        )
        clicks = random.random(8) < np.arange(1, 9) ** -float(exponent) / (1 + km[shown] / 4)
        candidates = [
            {"id": int(index), "lat": places[index, 0], "lon": places[index, 1]}
            | {"shown_at": rank, "clicked": bool(clicks[rank])}
            for rank, index in enumerate(shown)
        ]
        asked = {"query": f"bar {number % queries}", "position": user.tolist()}
        yield asked | {"shuffled": is_shuffled, "candidates": candidates}


@pytest.mark.parametrize("exponent", [0.5, 1, 1.5])
@pytest.mark.parametrize(
    ("pages", "share_shuffled", "queries", "source"),
    [(500, 1, 500, "shuffled pages"), (1000, 0, 4, "results that moved")],
)
def test_the_bias_is_found_from_users_all_over_a_city(
    tmp_path, exponent, pages, share_shuffled, queries, source
):
    file = write_lines(tmp_path / "log", city_log(pages, exponent, share_shuffled, queries))
    bias = read_labelled(file).bias
    assert bias.exponent == pytest.approx(exponent, abs=0.15)
    assert bias.basis.endswith(f"from {source}")


def test_a_tenth_of_shuffled_pages_shows_a_bias_that_is_not_the_usual(tmp_path):
    bias = read_labelled(write_lines(tmp_path / "log", city_log(4000, 0.5, 0.1, 40))).bias
    assert bias.exponent == pytest.approx(0.5, abs=0.1)
    assert "from shuffled pages" in bias.basis


@pytest.mark.parametrize(("first_pages", "is_whole"), [(2000, False), (10, True)])
def test_a_log_is_read_for_its_bias_until_that_is_sure(
    tmp_path, monkeypatch, first_pages, is_whole
):
    monkeypatch.setattr("h2ce.data.clicks._FIRST_PAGES", first_pages)
    file = write_lines(tmp_path / "log", [*log(first_pages, 0.5, noise=3), *log(300, 3, noise=3)])
    bias = read_labelled(file, reading=reading_of("rating")).bias
    assert (bias.exponent == pytest.approx(0.5, abs=0.1)) != is_whole


def test_counts_show_the_bias_as_single_showings_do(tmp_path):
    rows = [("Sol", 1, 1000, 400), ("Sol", 4, 3000, 600), ("Mar", 1, 90, 9), ("Mar", 9, 900, 30)]
    keys = "name", "shown_at", "views", "clicks"
    counts = [dict(zip(keys, row, strict=True), query="bar") for row in rows]
    assert read_labelled(write_lines(tmp_path / "log", counts)).bias.exponent == 0.5


def test_a_place_that_moves_down_when_it_closes_says_nothing_of_the_bias(tmp_path):
    random, pages = Random(0), []
    for _ in range(3000):
        places = [{"id": number, "open_now": random.random() < 0.5} for number in range(6)]
        places.sort(key=lambda place: random.gauss(-place["open_now"], 0.5))
        for rank, place in enumerate(places, 1):
            chance = rank**-0.5 * (0.6 if place["open_now"] else 0.05)
            place |= {"shown_at": rank, "clicked": random.random() < chance}
        pages.append({"query": "bar", "candidates": places})
    assert read_labelled(write_lines(tmp_path / "log", pages)).bias.exponent == pytest.approx(
        0.5, abs=0.1
    )


@pytest.mark.parametrize("by_result", [True, False])
def test_what_the_user_did_does_not_hide_the_bias(tmp_path, by_result):
    pages, reading = log(1000, 1.5), reading_of("rating")
    expected = read_labelled(write_lines(tmp_path / "plain", pages), reading=reading).bias
    for place in (place for each in pages for place in each["candidates"]):
        place |= dict.fromkeys(["is_clicked", "booked", "viewed"], place.pop("clicked"))
    file = write_lines(tmp_path / "log", rows_of(pages) if by_result else pages)
    assert read_labelled(file, reading=reading).bias == expected
