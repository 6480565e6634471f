import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import srl_interp as si
from srl_interp.engine.inputs import encode
from srl_interp.probes.base import SentenceStates
from srl_interp.probes.baselines import score_baselines, score_span, score_spans
from srl_interp.probes.spans import PRIOR, best_spans, fit_adamw, fit_converged, span_texts
from srl_interp.scoring.profiles import read_states
from srl_interp.support.values import derive_seed


@given(st.integers(0, 10_000), st.integers(1, 9))
def test_the_decoder_equals_brute_force(seed, length):
    scores = torch.randn(length, 2, generator=torch.Generator().manual_seed(seed))
    valid = itertools.combinations_with_replacement(range(length), 2)
    assert tuple(best_spans(scores).tolist()) == max(valid, key=lambda span: scores[span[0], 0] + scores[span[1], 1])


@pytest.mark.parametrize(
    ("predicted", "f1"),
    [
        ("The old doctor", 100),
        ("doctor", 50),
        ("old doctor praised", 200 / 3),
        ("the nurse", 0),
        ("Smith,", 100),
        ("octo", 50),
    ],
)
def test_word_f1_is_by_position_against_the_best_answer(gpt2, predicted, f1):
    sentence = "The old doctor praised the nurse, said Smith, today."
    row = {"sentence": sentence, "question": "Who?", "answer": ["the old doctor", "Smith"], "role": "Agent"}
    (item,), _ = encode(gpt2, si.load_data([row]).examples)
    span = sentence.index(predicted), sentence.index(predicted) + len(predicted)
    assert score_span(item, span, "words") == pytest.approx(f1)
    assert (score_span(item, span, "subwords") == 0) == (predicted in ("the nurse", "Smith,"))


@pytest.mark.parametrize("metric", ["words", "subwords"])
def test_many_spans_score_as_each_does_alone(gpt2, pairs, metric):
    items, draw = encode(gpt2, pairs.dev[::20])[0], np.random.default_rng(0)
    first, last = np.sort(draw.integers([item.size for item in items], size=(2, 3, len(items))), 0)
    alone = [
        [score_span(item, item.characters(a, b), metric) for item, a, b in zip(items, *run, strict=True)]
        for run in zip(first, last, strict=True)
    ]
    np.testing.assert_allclose(score_spans(items, first, last, metric), alone)


def test_an_answer_is_the_whole_words_that_its_tokens_touch(model):
    sentence = "Laura has been rewarded by Zoë Quixote"
    row = {"sentence": sentence, "question": "Who?", "answer": "Laura", "role": "Theme"}
    (item,), _ = encode(model, si.load_data([row]).examples)
    word_of = [sentence[:end].strip().count(" ") for _, end in item.offsets]
    pieces = [token for token, (start, end) in enumerate(item.offsets) if sentence[start:end].strip()]
    assert len(pieces) > len(sentence.split())
    for first, last in itertools.combinations_with_replacement(pieces, 2):
        (answer,) = span_texts([item], {"first": np.array([[first]]), "last": np.array([[last]])})
        assert answer.split() == sentence.split()[word_of[first] : word_of[last] + 1]


def plain_loss(states, values, weight):
    parts = (values @ weight).split([item.size for item in states.items])
    losses = (
        torch.nn.functional.cross_entropy(p.T, torch.tensor(i.gold), reduction="sum")
        for p, i in zip(parts, states.items, strict=True)
    )
    return sum(losses)


@pytest.fixture
def states(gpt2, pairs):
    return read_states(gpt2, encode(gpt2, pairs.train[::70])[0], [2])[2]


def test_the_converged_head_is_at_the_optimum_by_autograd(states):
    values = states.values.double()
    scale = values.std(0, correction=0)
    weight = (
        fit_converged(SentenceStates(states.items, states.values.clone())).double() * scale[:, None]
    ).requires_grad_()
    (plain_loss(states, values / scale, weight) + PRIOR / 2 * weight.square().sum()).backward()
    assert weight.grad.abs().max() < 0.05 < (PRIOR * weight).abs().max() / 50


def test_the_adamw_head_equals_a_plain_training_loop(states):
    found = fit_adamw(states, states, [42, 7], epochs=5, batch_size=len(states.items))
    for head, seed in zip(found, (42, 7), strict=True):
        draw = torch.rand(2, 32, generator=torch.Generator().manual_seed(derive_seed("head", seed)))
        weight = ((2 * draw - 1) / 32**0.5).T.clone().requires_grad_()
        optimizer = torch.optim.AdamW([weight], 1e-3, weight_decay=0.01)
        for _ in range(5):
            optimizer.zero_grad()
            (plain_loss(states, states.values, weight) / (2 * len(states.items))).backward()
            torch.nn.utils.clip_grad_norm_([weight], 1)
            optimizer.step()
        torch.testing.assert_close(head, weight.detach(), atol=1e-5, rtol=0)


def test_floors_find_an_answer_that_position_gives_away(gpt2):
    rows = [
        {
            "sentence": f"{'so ' * (n % 5)}w{n} left early today",
            "question": "Who?",
            "answer": f"w{n}",
            "role": "Agent",
            "verb": "left",
        }
        for n in range(30)
    ]
    items, _ = encode(gpt2, si.load_data(rows).examples)
    floors = score_baselines(items[:20], items[20:], "words")
    lengths = np.array([len(item.example.sentence.split()) for item in items[20:]])
    np.testing.assert_allclose(floors["whole sentence"], 200 / (lengths + 1))
    np.testing.assert_allclose(floors["verb window"], 200 / (lengths - 2))
    assert floors["best position"].min() == 100


def test_position_does_not_solve_minimal_pairs(gpt2, pairs):
    train, dev = (encode(gpt2, split)[0] for split in (pairs.train, pairs.dev))
    for role in ("Agent", "Theme"):
        floors = score_baselines(train, [item for item in dev if item.example.role == role], "words")
        assert max(values.mean() for values in floors.values()) < 50
