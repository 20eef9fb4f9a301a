"""What the right answers are: transformers, one sequence at a time. Nothing here imports h2ce."""

import json
import math
from functools import cache

import torch
from safetensors.torch import load_file
from torch.nn.functional import gelu, linear
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MULTILINGUAL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
BERT = "cross-encoder/ms-marco-MiniLM-L6-v2"

POISS_KM = [2, 4, 6, 8, 10, 15, 20, 30, 50, 320]
POISS_KM_WORDS = (
    "extremely close,very close,close,nearby,moderately close,moderately far,far,quite far,"
    "very far,extremely far"
)
POISS_SCORES = [1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 5.1]
POISS_SCORE_WORDS = (
    "Very Poor,Poor,Somewhat Poor,Fair,Average,Good,Very Good,Excellent,Outstanding,Perfect"
)


def bucket(value, bounds, words):
    labels = words.split(",")
    return next((labels[i] for i, bound in enumerate(bounds) if value < bound), labels[-1])


def poiss_query(query):
    return "Query: " + query.split("; Position:")[0][:100]


def poiss_text(place):
    if isinstance(place, str):
        return place
    km, score = place.get("distance_km"), place.get("rating") or 0
    score = min(score / 2, 5) if score > 5 else score
    parts = [
        "Name: " + place.get("name", "")[:60],
        "Categories: " + " ".join(place.get("categories", [])[:10]),
        None if km is None or km < 0 else "Distance: " + bucket(km, POISS_KM, POISS_KM_WORDS),
        "Score: " + (bucket(score, POISS_SCORES, POISS_SCORE_WORDS) if score > 0 else "None"),
        "Address: " + place.get("address", "")[:60],
    ]
    return "; ".join(part for part in parts if part is not None)


@cache
def tokenizer_of(model):
    return AutoTokenizer.from_pretrained(model)


@cache
def classifier_of(model):
    return AutoModelForSequenceClassification.from_pretrained(model).eval()


def encode(model, query, text, max_tokens):
    # As lists, since transformers takes a lone empty second text for no second text.
    return tokenizer_of(model)(
        [query], [text], truncation="longest_first", max_length=max_tokens, return_tensors="pt"
    )


@torch.inference_mode()
def logits(model, query, texts, max_tokens):
    score = classifier_of(model)
    return [score(**encode(model, query, text, max_tokens)).logits.item() for text in texts]


class TwoStages:
    """A lower-casing LoRA checkpoint in the `h2ce` format, for requests that need no cut."""

    NUMBERS = (
        (
            "distance_km",
            [0.1, 0.3, 1, 3, 10, 30, 100],
            "right here,steps away,short walk,nearby,short drive,long drive,far away,remote",
            lambda km: (math.log1p(km / 0.01) - 5) / 2,
        ),
        (
            "rating",
            [2, 3, 3.5, 4, 4.5],
            "terrible,poor,average,good,great,excellent",
            lambda stars: (stars - 3.75) / 0.75,
        ),
        (
            "review_count",
            [1, 10, 100, 1000],
            "no reviews,few reviews,some reviews,many reviews,thousands of reviews",
            lambda count: (math.log1p(count) - 4) / 2,
        ),
    )

    def __init__(self, folder):
        config = json.loads((folder / "checkpoint.json").read_text())
        base, self.anchor = config["base"]["model"], config["anchor"]
        self.tokenizer = tokenizer_of(base)
        self.stages = [
            self._load(base, folder / f"{stage}.safetensors") for stage in ("pointwise", "pairwise")
        ]

    def rerank(self, query, places, top_k, half_matrix):
        """Return the order, every stage-1 logit, and the top K's net wins in final order."""
        first = [self.logit(query, place) for place in places]
        order = sorted(range(len(places)), key=lambda i: -first[i])
        top, m = order[:top_k], {}
        for a in top:
            for b in top:
                if half_matrix and (b, a) in m:
                    m[a, b] = 1 - m[b, a]
                elif a != b:
                    z = self.logit(query, places[a], places[b])
                    m[a, b] = 1 / (1 + math.exp(-self.anchor * (first[a] - first[b]) - z))
        wins = {a: sum(m[a, b] - m[b, a] for b in top if b != a) for a in top}
        top.sort(key=lambda i: -wins[i])
        return top + order[top_k:], first, [wins[i] for i in top]

    @torch.inference_mode()
    def logit(self, query, *places):
        encoder, weights = self.stages[len(places) - 1]
        ids, types = [self.tokenizer.cls_token_id], [0]
        for kind, text in enumerate([query, *map(self.text, places)]):
            part = self.tokenizer(text.lower(), add_special_tokens=False).input_ids
            part += [self.tokenizer.sep_token_id] * (1 if kind == len(places) else 2)
            ids, types = ids + part, types + [kind] * len(part)
        hidden = encoder(torch.tensor([ids]), token_type_ids=torch.tensor([types]))

        def layer(name, vector):
            return linear(vector, weights[f"head.{name}.weight"], weights[f"head.{name}.bias"])

        vectors = [hidden.last_hidden_state[0, 0]]
        for i, (key, _, _, transform) in enumerate(self.NUMBERS):
            features = [[transform(p[key]), 1.0] if key in p else [0.0, 0.0] for p in places]
            inner = gelu(layer(f"numbers.{i}.0", torch.tensor(features).flatten()))
            vectors.append(gelu(layer(f"numbers.{i}.2", inner)))
        return layer("logit", torch.tanh(layer("fuse", torch.cat(vectors)))).item()

    @classmethod
    def text(cls, place):
        categories = ", ".join(place.get("categories", [])).replace("_", " ")
        words = [bucket(place[key], *table) for key, *table, _ in cls.NUMBERS if key in place]
        return "; ".join(filter(None, [place["name"], categories, place.get("address"), *words]))

    @staticmethod
    def _load(base, path):
        weights = {name: tensor.float() for name, tensor in load_file(path).items()}
        encoder = AutoModelForSequenceClassification.from_pretrained(base).roberta.eval()
        encoder.embeddings.token_type_embeddings = torch.nn.Embedding.from_pretrained(
            weights["encoder.types.weight"]
        )
        for i, block in enumerate(encoder.encoder.layer):
            for name, dense in {
                "query": block.attention.self.query,
                "key": block.attention.self.key,
                "value": block.attention.self.value,
                "attention_out": block.attention.output.dense,
                "expand": block.intermediate.dense,
                "contract": block.output.dense,
            }.items():
                up, down = (weights[f"encoder.layers.{i}.{name}.lora_{part}"] for part in "BA")
                dense.weight = torch.nn.Parameter(dense.weight + up @ down)
        return encoder, weights
