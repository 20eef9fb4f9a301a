"""The model that ships in the package, through a live Triton."""

import json
from pathlib import Path

import pytest

from h2ce import Reranker
from h2ce.evaluate.orders import orders_in
from h2ce.export.run import export
from h2ce.models.checkpoint import load_model
from h2ce.models.hub import locate
from tests import reference
from tests.places import invented_places
from tests.support import SAME, assert_same_ranking, data_file, logits_of, served

FOLDER = locate("starter").folder
ASKING_FOR_A_BAKERY = [
    ("nearest bakery", "best bakery"),
    ("panadería más cercana", "mejor panadería"),
    ("boulangerie la plus proche", "meilleure boulangerie"),
    ("padaria mais próxima", "melhor padaria"),
    ("nächste Bäckerei", "beste Bäckerei"),
    ("panetteria più vicina", "migliore panetteria"),
    ("dichtstbijzijnde bakker", "beste bakker"),
]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter")
    export(load_model("starter"), folder)
    with served(folder) as client:
        yield client


def test_it_is_under_20_mb():
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 20e6


@pytest.mark.parametrize("half_matrix", [False, True])
def test_both_stages_equal_the_plain_reference(client, half_matrix):
    query, places = "best cafe near me", invented_places(14)
    order, logits, wins = reference.TwoStages(FOLDER).rerank(query, places, 6, half_matrix)

    ranking = client.rerank(query, places, top_k=6, half_matrix=half_matrix)
    assert ranking.order == order
    assert logits_of(ranking) == pytest.approx(logits, abs=SAME)
    assert [result.copeland for result in ranking[:6]] == pytest.approx(wins, abs=SAME)


@pytest.mark.parametrize(("nearest", "best"), ASKING_FOR_A_BAKERY)
def test_the_query_decides_what_wins(client, nearest, best):
    def place(name, kind, km, rating, reviews):
        numbers = {"distance_km": km, "rating": rating, "review_count": reviews}
        return {"id": name, "name": name, "categories": [kind]} | numbers

    places = [
        place("Iron & Nail", "hardware_store", 0.05, 4.9, 900),
        place("Forno Antico", "bakery", 0.9, 4.8, 1400),
        place("Corner Crumbs", "bakery", 0.4, 3.1, 60),
        place("Miga", "bakery", 0.7, 5.0, 2),
        place("Pane Vivo", "bakery", 260, 2.6, 25),
    ]
    firsts = [client.rerank(query, places)[0].id for query in (nearest, best, "Pane Vivo")]
    assert firsts == ["Corner Crumbs", "Forno Antico", "Pane Vivo"]


@pytest.mark.parametrize(("nearest", "best"), ASKING_FOR_A_BAKERY[::3])
def test_the_screen_keeps_a_dozen_and_the_winner_among_them(client, nearest, best):
    places = invented_places(100)
    for query in (nearest, best, places[57]["name"]):
        winner, ranking = (
            client.rerank(query, places, top_k=0, exact=True)[0],
            client.rerank(query, places),
        )
        survivors = {result.index: result.pointwise for result in ranking if result.stage}
        assert survivors[winner.index] == pytest.approx(winner.pointwise, abs=SAME)
        assert len(survivors) == 12


def all_of_a_kind(kind, count, seed=0):
    return [place | {"categories": [kind]} for place in invented_places(count, seed)]


def test_a_hundred_lookalikes_cost_what_any_other_hundred_do(client):
    alike, mixed = (
        client.rerank("nearest cafe", places, top_k=0)
        for places in (all_of_a_kind("cafe", 100), invented_places(100))
    )
    assert sum(result.stage for result in alike) == 12
    assert alike.tokens == pytest.approx(mixed.tokens, rel=0.1)


def test_one_impostor_takes_no_other_places_score_down(client):
    def near(places):
        return [{k: p[k] for k in ("name", "categories")} | {"distance_km": 0.6} for p in places]

    places = near(all_of_a_kind("restaurant", 70) + all_of_a_kind("pharmacy", 29, seed=1))
    impostor = {"name": "Restaurante Sol", "categories": ["cafe"], "distance_km": 0.05}
    without, beside = (client.rerank("restaurant", places + more) for more in ([], [impostor]))
    for ranking in without, beside:
        assert {result.index for result in ranking if result.score >= 0.5} - {99} == {*range(70)}


def test_stage_2_does_not_overturn_a_bound_on_distance(client):
    """The first four places are within the bound, and the others are better rated."""
    for limit in 1, 2:
        shares = [0.6, 0.2, 0.3, 0.4, 1.6, 1.8, 2.2, 2.6, 3, 4]
        ratings = [4.5, 3.2, 3.6, 3.0, 4.9, 4.9, 4.8, 4.8, 4.9, 4.7]
        places = [
            place | {"distance_km": limit * share, "rating": rating, "review_count": 300}
            for place, share, rating in zip(all_of_a_kind("cafe", 10), shares, ratings, strict=True)
        ]
        ranking = client.rerank(f"best cafe within {limit} km", places, exact=True)
        orders = orders_in(ranking, [6, 10])
        assert {order[0] for order in orders.values()} == {ranking.stage_1_order[0]}
        assert ranking.order[0] < 4


def test_a_copy_of_a_leader_changes_no_ones_place(client):
    places = all_of_a_kind("cafe", 8)
    places = [place | {"distance_km": 0.4, "rating": 4.2, "review_count": 90} for place in places]
    ranking = client.rerank("cafe", places)
    assert len(ranking.preferences) == 3
    for leader in ranking[:2]:
        with_copy = client.rerank("cafe", [*places, places[leader.index]])
        assert [index for index in with_copy.order if index < len(places)] == ranking.order


CASES = Path(__file__).with_name("cases") / "queries.jsonl"


@pytest.mark.parametrize(
    "line", CASES.read_text("utf-8").splitlines(), ids=lambda line: line[11:30]
)
def test_it_is_right_on_everyday_queries_in_any_letter_case(client, line):
    query, places = (case := json.loads(line))["query"], case["candidates"]
    ranking = client.rerank(query, places)
    assert places[ranking[0].index]["label"] == 1
    assert_same_ranking(client.rerank(query.swapcase(), places), ranking)


@pytest.mark.parametrize("source", ["invented", "real"])
def test_the_server_gives_what_the_model_does_in_process(client, source):
    requests = [{"query": query, "candidates": invented_places(40)} for query in ("cafe", "sush")]
    if source == "real":
        requests = map(json.loads, data_file("requests.jsonl").read_bytes().splitlines())
    in_torch = Reranker("starter")
    for request in requests:
        arguments = request["query"], request["candidates"], request.get("position")
        assert_same_ranking(client.rerank(*arguments), in_torch.rerank(*arguments))
