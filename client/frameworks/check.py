"""Each framework's own reranker, pointed at h2ce, must give the order that h2ce itself gives.

pip install -r client/frameworks/requirements.txt    # in an environment of its own
H2CE_API_KEY=KEY python client/frameworks/check.py [http://127.0.0.1:8080]
"""

import json
import os
import sys
import urllib.request
from pathlib import Path

# The frameworks read these as they load. With them, none calls anything but h2ce.
os.environ |= {
    "HAYSTACK_TELEMETRY_ENABLED": "False",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}

URL = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8080"
KEY = os.environ.get("H2CE_API_KEY", "unused")
REQUEST = json.loads((Path(__file__).parents[1] / "request.json").read_text(encoding="utf-8"))
QUERY = "{query}; Position: {position[lat]}, {position[lon]}".format(**REQUEST)
PLACES = [json.dumps(place) for place in REQUEST["candidates"]]
ALL = len(PLACES)


def langchain() -> list[str]:
    from langchain_cohere import CohereRerank
    from langchain_core.documents import Document

    reranker = CohereRerank(base_url=URL, cohere_api_key=KEY, model="h2ce", top_n=ALL)
    ranked = reranker.compress_documents([Document(place) for place in PLACES], QUERY)
    return [document.page_content for document in ranked]


def langchain_dictionaries() -> list[str]:
    """`rerank()` sends each dictionary as YAML."""
    from langchain_cohere import CohereRerank

    reranker = CohereRerank(base_url=URL, cohere_api_key=KEY, model="h2ce", top_n=ALL)
    return [PLACES[each["index"]] for each in reranker.rerank(REQUEST["candidates"], QUERY)]


def llama_index(dialect: str, fields_in: str) -> list[str]:
    """A node's metadata is sent too, in lines before its text."""
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.postprocessor.cohere_rerank import CohereRerank
    from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

    reranker = (
        CohereRerank(base_url=URL, api_key=KEY, top_n=ALL)
        if dialect == "cohere"
        else TextEmbeddingInference(base_url=URL, auth_token=f"Bearer {KEY}", top_n=ALL)
    )
    if dialect == "tei":
        reranker.mode = "full"  # Otherwise it sends no metadata.
    nodes = [
        TextNode(id_=written, text=written, metadata={"source": "osm"})
        if fields_in == "text"
        else TextNode(id_=written, text=place["name"], metadata=place | {"name": None})
        for written, place in zip(PLACES, REQUEST["candidates"], strict=True)
    ]
    scored = [NodeWithScore(node=node) for node in nodes]
    return [node.node_id for node in reranker.postprocess_nodes(scored, query_str=QUERY)]


def haystack() -> list[str]:
    from haystack import Document
    from haystack.utils import Secret
    from haystack_integrations.components.rankers.jina import JinaRanker

    reranker = JinaRanker(base_url=f"{URL}/v1/rerank", api_key=Secret.from_token(KEY))
    ranked = reranker.run(QUERY, [Document(content=place) for place in PLACES])["documents"]
    return [document.content for document in ranked]


def litellm(provider: str) -> list[str]:
    import litellm

    litellm.telemetry = False
    answer = litellm.rerank(f"{provider}/h2ce", QUERY, PLACES, api_base=URL, api_key=KEY)
    return [PLACES[result["index"]] for result in answer.results]


def h2ce() -> list[str]:
    headers = {"Authorization": f"Bearer {KEY}"}
    request = urllib.request.Request(f"{URL}/rerank", json.dumps(REQUEST).encode(), headers)
    with urllib.request.urlopen(request) as answer:
        return [PLACES[result["index"]] for result in json.load(answer)["results"]]


expected = h2ce()
orders = {"LangChain, cohere": langchain(), "Haystack, jina": haystack()}
orders["LangChain, cohere, dictionaries"] = langchain_dictionaries()
orders |= {
    f"LlamaIndex, {dialect}, fields in {part}": llama_index(dialect, part)
    for dialect in ("cohere", "tei")
    for part in ("text", "metadata")
}
orders |= {f"LiteLLM, {name}": litellm(name) for name in ("cohere", "hosted_vllm", "huggingface")}
for name, order in orders.items():
    print(f"{name}: {'the same order' if order == expected else 'ANOTHER ORDER'}")
sys.exit(any(order != expected for order in orders.values()))
