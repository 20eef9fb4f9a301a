"""Rerank with the h2ce client, first blocking and then with asyncio.

python client/with_h2ce.py [HOST:PORT]
"""

import asyncio
import json
import sys
from pathlib import Path

import h2ce

url = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:8001"
request = json.loads(Path(__file__).with_name("request.json").read_bytes())
places, position = request["candidates"], request["position"]

with h2ce.Client(url, timeout=30) as client:
    for result in client.rerank(request["query"], places, position=position)[:3]:
        print(f"{result.score:.3f} {places[result.index]['name']}")


async def compare(*queries: str) -> None:
    async with h2ce.AsyncClient(url, timeout=30) as client:
        rankings = await asyncio.gather(*(client.rerank(q, places, position) for q in queries))
    for query, ranking in zip(queries, rankings, strict=True):
        print(f"{query}: {places[ranking[0].index]['name']}")


asyncio.run(compare("nearest sushi", "Apotheke in der Nähe"))
