"""Properties of the array stages."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from h2ce import ModelError
from h2ce.pipeline.arrays import chunks_by_length, equal_chunks
from h2ce.pipeline.cascade import Plan
from h2ce.pipeline.copeland import falling_scores
from h2ce.pipeline.flow import Budget, Job
from h2ce.pipeline.pack import MAX_ROWS, RowShape, pack, unpack
from h2ce.pipeline.sequences import Sequences
from h2ce.pipeline.tokenize import cut_longest_first
from tests.numbers import engines_of, layout_with, rank_numbers, tokenized
from tests.tiny_models import tiny_tokenizer


def random_sequences(lengths):
    random = np.random.default_rng(0)
    ids, types = random.integers(3, size=(2, sum(lengths)), dtype=np.int32)
    numbers = random.normal(size=(len(lengths), 1, 2, 2)).astype(np.float32)
    return Sequences(ids, types, np.array(lengths, np.int32), numbers)


@given(st.lists(st.integers(1, 32), max_size=40), st.integers(1, 6))
def test_unpacking_gives_back_what_was_packed(lengths, slots):
    sequences = random_sequences(lengths)
    rows, places = pack(sequences, RowShape(32, slots, 1, 2))
    unpacked, used = unpack(rows)

    assert 1 <= len(rows.token_ids) <= max(1, len(lengths))
    assert used.tolist() == sorted(places.tolist())
    for actual, expected in zip(unpacked, sequences.take(np.argsort(places)), strict=True):
        np.testing.assert_array_equal(actual, expected)
    for place, length in zip(places, lengths, strict=True):
        row, slot = divmod(place, slots)
        own = np.flatnonzero(rows.segments[row] == slot + 1)
        assert own[0] == rows.cls_offsets[row, slot]
        assert rows.positions[row, own].tolist() == list(range(length))


@given(st.lists(st.integers(1, 32), max_size=80), st.integers(1, 6), st.integers(2, 12))
def test_what_is_said_to_fit_in_some_rows_does_and_is_padded_to_a_size(lengths, slots, most):
    sequences, shape = random_sequences(lengths), RowShape(32, slots, 1, 2)
    count = shape.fitting(sequences.lengths, most)
    assert count >= min(len(lengths), most - 1)
    rows, places = pack(sequences.between(0, count), shape)
    assert len(rows.segments) <= most
    padded, same_places = pack(sequences.between(0, count), shape, sizes=(1, 4))
    assert len(padded.segments) == {2: 4, 3: 4}.get(len(rows.segments), len(rows.segments))
    assert same_places.tolist() == places.tolist()


@given(st.lists(st.integers(1, 80), max_size=40))
def test_chunks_cover_every_sequence_within_the_budget(lengths):
    sequences = random_sequences(lengths)
    chunks = list(chunks_by_length(sequences.lengths, 64))
    assert sorted(index for chunk in chunks for index in chunk) == list(range(len(lengths)))
    assert all(len(c) == 1 or len(c) * sequences.lengths[c].max() <= 64 for c in chunks)


@given(st.lists(st.integers(1, 80), min_size=1, max_size=40), st.integers(1, 4))
def test_equal_chunks_are_within_a_sequence_of_their_share(lengths, count):
    chunks = equal_chunks(lengths := np.array(lengths), count)
    assert sorted(np.concatenate(chunks)) == list(range(len(lengths)))
    assert len(chunks) <= count
    assert all(lengths[chunk].sum() <= lengths.sum() / count + lengths.max() for chunk in chunks)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(4, 21))
def test_longest_first_cuts_as_the_tokenizers_library_does(first, second, room):
    tokenizer = tiny_tokenizer()
    tokenizer.enable_truncation(room + 4)
    sides = tokenizer.encode(" ".join(["cafe"] * first), " ".join(["bar"] * second)).sequence_ids
    assert cut_longest_first(first, second, room) == (sides.count(0), sides.count(1))


@given(st.lists(st.floats(-200, 200, width=32) | st.sampled_from([9.0, 17.0, 18.0]), max_size=60))
def test_scores_fall_strictly_and_stay_stage_1_probabilities(logits):
    ordered = np.sort(np.array(logits, np.float32))[::-1]
    scores = falling_scores(ordered)
    assert scores.dtype == np.float32
    assert ((scores > 0) & (scores <= 1)).all()
    assert (np.diff(scores) < 0).all()
    np.testing.assert_allclose(scores, 1 / (1 + np.exp(-ordered.astype(float))), atol=1e-5)


def rank_values(values, stage_2, top_k, half_matrix=False, budget=Budget(), batches=None):  # noqa: B008
    plan = Plan(top_k, half_matrix)
    return rank_numbers(values, plan, stage_2=stage_2, budget=budget, batches=batches)


@given(st.lists(st.integers(-4, 4), max_size=14), st.integers(0, 12), st.booleans())
def test_stage_2_orders_the_top_k_and_equal_candidates_keep_their_order(values, top_k, half):
    ranked = rank_values(values, lambda a, b: b - a, top_k, half)  # It prefers the lower.

    by_stage_1 = sorted(range(len(values)), key=lambda i: -values[i])
    k = min(top_k, len(values)) if min(top_k, len(values)) >= 2 else 0
    assert ranked.order.tolist() == sorted(by_stage_1[:k], key=values.__getitem__) + by_stage_1[k:]
    assert ranked.pointwise.tolist() == [values[i] for i in ranked.order]
    assert ranked.preferences.shape == (k, k)
    assert (ranked.preferences.diagonal() == 0.5).all()
    net_wins = (ranked.preferences - ranked.preferences.T).sum(axis=1)
    np.testing.assert_allclose(ranked.copeland, net_wins, atol=1e-5)


@given(
    st.lists(st.integers(-9, 9), max_size=30),
    st.integers(0, 12),
    st.booleans(),
    st.integers(1, 90),
)
def test_pieces_are_bounded_and_change_no_output(values, top_k, half, piece):
    arguments, batches = (values, lambda a, b: np.sin(3 * a - b), top_k, half), []
    whole, in_pieces = rank_values(*arguments), rank_values(*arguments, Budget(0, piece), batches)
    for actual, expected in zip(in_pieces, whole, strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert all(len(lengths) == 1 or lengths.sum() <= piece for _, lengths in batches)
    assert sum(lengths.sum() for _, lengths in batches) == whole.tokens


def test_the_largest_request_is_cut_into_batches_that_a_native_backend_takes():
    job, engines = Job(layout := layout_with(None), Plan(40), 1024), engines_of()
    candidates, rows = job.add(tokenized(list(range(1024)))), []
    while job.ranked is None:
        for stage in layout.stages:
            if batch := job.next_batch(stage, candidates, MAX_ROWS):
                rows.append(len(pack(batch, layout.row_shape(stage))[0].segments))
                job.record(stage, engines[stage](batch))
        job.end_pass()
    assert len(rows) > 4
    assert max(rows) <= MAX_ROWS
    assert job.ranked.order.tolist() == list(range(1024))[::-1]


def test_the_full_matrix_cancels_a_bias_for_the_first_side_and_the_half_matrix_cannot():
    def biased(a, b):
        return 3 + b - a

    assert rank_values([1, 0], biased, 2).order.tolist() == [1, 0]
    assert rank_values([1, 0], biased, 2, half_matrix=True).order.tolist() == [0, 1]


def test_a_score_that_is_not_finite_is_an_error_and_not_a_ranking():
    with pytest.raises(ModelError, match="not finite"):
        rank_values([1, 2], lambda a, b: a * np.nan, 2)
