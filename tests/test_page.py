"""The page that explains a ranking, as a browser shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce.api.geo import Origin
from h2ce.data.files.requests import Request
from h2ce.explain.page import write_page
from tests.support import SAMPLE_REQUEST, h2ce, write_lines

REQUEST = json.loads(SAMPLE_REQUEST.read_text(encoding="utf-8"))
MARKUP = '"><script>document.title="ran"</script><img src=x onerror=alert(1)>{{ 7*7 }}</svg>'
# The page allows no script, so it is measured from a frame's parent, as the browser laid it out.
PROBE = """<iframe src="page.html" style="width: 1400px; height: 900px" onload="
  const all = selector => [...this.contentDocument.querySelectorAll(selector)];
  const middle = node => { const box = node.getBoundingClientRect();
    return [box.x + box.width / 2, box.y + box.height / 2]; };
  const page = this.contentDocument.documentElement;
  document.body.textContent = JSON.stringify({
    active: all('script, img, [src], [href]').length,
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
    overflows: page.scrollWidth > page.clientWidth,
    user: middle(all('.user')[0]),
    dots: Object.fromEntries(
      all('.map .dot').map(dot => [dot.lastElementChild.textContent, middle(dot)])),
    cells: all('.matrix .wins, .matrix .loses').map(cell => Number(cell.textContent)),
    texts: all('.seen code').map(code => code.textContent),
  })"></iframe>"""


def in_chromium(folder):
    if (chromium := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs chromium on PATH")
    (probe := folder / "probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    options = [f"--user-data-dir={folder / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [chromium, *(f"--{flag}" for flag in flags.split()), *options, probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_a_browser_shows_the_ranking_and_keeps_names_as_text(tiny_server, tiny_client, tmp_path):
    north = {"name": MARKUP, "lat": 48.01, "lon": 11, "rating": 4.6}
    places = [north, {"name": "Far east", "lat": 48, "lon": 11.2}, "Nowhere"]
    request = {"query": MARKUP, "position": [48, 11], "candidates": places}
    file, page = write_lines(tmp_path / "r.json", [request]), tmp_path / "page.html"
    assert h2ce("rerank", file, "--url", tiny_server.grpc_url, "--html", page).returncode == 0
    shown, ranking = in_chromium(tmp_path), tiny_client.rerank(**request)

    assert (shown["active"], shown["fetched"], shown["overflows"]) == (0, 0, False)
    texts = [f"{MARKUP}; nearby; excellent", "Far east; long drive", "Nowhere"]
    assert shown["texts"] == [texts[index] for index in ranking.order]
    pairs = [100 * ranking.preferences[i][j] for i in range(3) for j in range(3) if i != j]
    assert shown["cells"] == pytest.approx(pairs, abs=0.51)
    x, y = shown["user"]
    (north_x, north_y), (east_x, east_y) = (
        shown["dots"].pop(str(ranking.order.index(index) + 1)) for index in (0, 1)
    )
    assert (north_x, east_y) == pytest.approx((x, y), abs=2)
    assert 0 < y - north_y < east_x - x
    assert not shown["dots"]


@pytest.mark.parametrize(
    ("candidates", "top_k", "words"),
    [([], 10, "0 candidates"), (["Sol"], 0, "did not run"), (["long " * 999], 2, "cut at the")],
)
def test_a_page_says_what_it_cannot_show(tiny_reranker, tmp_path, candidates, top_k, words):
    ranked = Request("bar", candidates), tiny_reranker.rerank("bar", candidates, top_k=top_k)
    write_page(page := tmp_path / "page.html", tiny_reranker.model_info(), [ranked])
    assert all(each in page.read_text() for each in (words, "A map needs"))


@given(st.floats(-80, 80), st.floats(-180, 180))
def test_bearings_follow_the_compass_even_over_the_date_line(lat, lon):
    east, west = ((lon + step + 180) % 360 - 180 for step in (0.01, -0.01))
    targets = (lat, east), (lat - 0.01, lon), (lat, west)
    bearings = [Origin((lat, lon), None).bearing(*target) for target in targets]
    assert bearings == pytest.approx([90, 180, 270], abs=0.01)
