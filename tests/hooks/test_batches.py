"""Every public hook gives a row the same result alone and in a batch, in a forward pass and in `generate`."""

import gc
import random
import warnings
from functools import cache

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.hooks.sites import Tracker
from tests import tiny

pytestmark = pytest.mark.core
NEW_TOKENS = 3
GENERATE = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "stop_at_eos": False, "verbose": False}
TEXTS = ["The doctor praised the nurse.", "The pilot was praised by the teacher and the lawyer at the hospital."]
WAYS = {
    "all": ("all", lambda length, total: range(total)),
    "after-first": ("after-first", lambda length, total: range(1, total)),
    "number": (2, lambda length, total: [2]),
    "last": (-1, lambda length, total: range(length - 1, total)),
    "from the end": (-2, lambda length, total: [length - 2]),
    "list": ([0, 1], lambda length, total: [0, 1]),
    "slice": (slice(1, -1, 2), lambda length, total: range(1, length - 1, 2)),
    "open slice": (slice(-3, None), lambda length, total: range(length - 3, total)),
    "mask": (torch.tensor([False, True, False, True]), lambda length, total: [1, 3]),
    "mask of integers": ([0, 0, 0, 1], lambda length, total: [3]),
}
"""What a user passes, and the tokens that it means in a prompt of `length` that has grown to `total`."""


@cache
def hooked(family="gpt2"):
    return si.to_hooked(tiny.module(family), tokenizer=tiny.tokenizer(family))


def noise(*shape):
    return 2 * np.random.default_rng(0).normal(size=shape).astype(np.float32)


def removal(kind, site, method="mean", model=(), **parts):
    about = {"method": method, "positions": "after-first", "seed": 0, "model": dict(model)}
    return si.Removal(kind=kind, site=site, places={1: (1, 2)}, **about, **parts)


def saved(*args, **parts):
    return lambda model, where: si.hooks.ablate_target(model, removal(*args, **parts), where=where)


DIRECTION = removal("subspace", "input", erasers={1: noise(3, 32) / 6}, directions={1: noise(32)})
EDITS = {
    "steer": lambda model, where: si.hooks.steer(model, DIRECTION, positions=where),
    "ablate_site": lambda model, where: si.hooks.ablate_site(model, "mlp", 0, replacement=noise(32), where=where),
    "ablate_site, by token": lambda model, where: si.hooks.ablate_site(
        model, "mlp", 0, replacement=torch.tensor(noise(1, 12, 32)), where=where
    ),
    "ablate_neurons": lambda model, where: si.hooks.ablate_neurons(model, {0: range(60), 1: [5]}, where=where),
    "ablate_heads": lambda model, where: si.hooks.ablate_heads(model, {0: [0, 2]}, where=where),
    "ablate_target, mean": saved("neurons", "neurons", values={1: noise(1, 2)}),
    "ablate_target, resample": saved("neurons", "neurons", "resample", values={1: noise(50, 2)}),
    "ablate_target, word-mean": saved(
        "neurons", "neurons", "word-mean", values={1: noise(151, 2)}, words=tuple(range(0, 300, 2))
    ),
    "ablate_target, heads": saved("heads", "heads", values={1: noise(1, 16)}),
    "ablate_target, subspace": saved("subspace", "input", erasers=DIRECTION.erasers),
    "ablate_target, features": saved("features", "residual", values={1: noise(1, 2)}, dictionary=tiny.Dictionary()),
    "linearise": lambda model, where: si.hooks.linearise(model),
    "track_gradients": lambda model, where: si.hooks.track_gradients(model, "neurons", [0], {}),
}


def padded(model, rows, side):
    width = max(map(len, rows))
    tokens = torch.full((len(rows), width), model.tokenizer.pad_token_id)
    mask = torch.zeros_like(tokens)
    for number, row in enumerate(rows):
        columns = slice(len(row)) if side == "right" else slice(width - len(row), width)
        tokens[number, columns] = torch.tensor(row)
        mask[number, columns] = 1
    return tokens, mask


@torch.no_grad()
def states(model, hooks, rows, side="right", run="forward"):
    """The final states of each row's own tokens, generated ones included, as `collect` keeps them."""
    tokens, mask = padded(model, rows, side)
    store = {}
    with model.hooks(fwd_hooks=hooks + si.hooks.collect(model, "residual", [tiny.LAYERS - 1], store)):
        if run == "forward":
            model(tokens, attention_mask=mask)
        elif run == "unmasked":
            model(tokens)
        else:
            padding = {"attention_mask": mask}
            if tiny.has_hooked_transformer():
                padding = {"padding_side": side, "prepend_bos": False}
            model.generate(tokens, use_past_kv_cache=run == "cached", **padding, **GENERATE)
            mask = torch.cat([mask, torch.ones(len(rows), NEW_TOKENS - 1)], 1)
    return [row[kept.bool()] for row, kept in zip(store[tiny.LAYERS - 1], mask, strict=True)]


def layouts():
    yield from [("left", "forward"), ("right", "forward"), ("right", "unmasked"), ("left", "cached")]
    yield ("left", "uncached")
    if not tiny.has_hooked_transformer():  # a HookedTransformer itself continues a right-padded row from its padding
        yield from [("right", "cached"), ("right", "uncached")]


def test_the_property_covers_every_public_hook():
    assert {name.split(",")[0] for name in EDITS} | {"collect", "decompose_states"} == set(si.hooks.__all__)


@pytest.mark.parametrize("family", ["gpt2", "pythia"])
@pytest.mark.parametrize("name", EDITS)
def test_a_row_gets_in_any_batch_what_it_gets_alone(name, family):
    model, draw = hooked(family), random.Random(f"{name} {family}")
    # All hooks read their positions through the same code, so one of them tries every way, and the others one each.
    for way in WAYS if (name, family) == ("steer", "gpt2") else draw.sample(sorted(WAYS), 1):
        rows = [draw.choices(range(5, 300), k=length) for length in draw.sample(range(4, 12), 2)]
        hooks = EDITS[name](model, WAYS[way][0])
        alone = [states(model, hooks, [row], run="cached")[0] for row in rows]
        for side, run in layouts():
            for found, expected, row in zip(states(model, hooks, rows, side, run), alone, rows, strict=True):
                expected = expected if run.endswith("cached") else expected[: len(row)]
                assert torch.allclose(found, expected, atol=2e-4), (way, side, run)
        if name.startswith(("steer", "ablate")):
            assert not torch.allclose(alone[0], states(model, [], rows[:1], run="cached")[0], atol=1e-3), way


@pytest.mark.parametrize("side", ["left", "right"])
@torch.no_grad()
def test_a_row_is_decomposed_in_a_batch_as_it_is_alone(side):
    def parts(rows):
        tokens, mask = padded(hooked(), rows, side)
        store = {}
        hooks = si.hooks.decompose_states(hooked(), (tokens == 9)[None], store)
        hooked().run_with_hooks(tokens.repeat(4, 1), attention_mask=mask.repeat(4, 1), fwd_hooks=hooks)
        return store[2][:, 0, mask[0].bool()]

    torch.testing.assert_close(parts([[7, 9, 30], [8, 40, 9, 12, 50]]), parts([[7, 9, 30]]), atol=2e-4, rtol=0)


def edited_columns(model, hooks, run):
    """The columns of each row at which the hooks change what enters block 1, over all the passes of `run`."""
    before, after = {}, {}
    with model.hooks(
        fwd_hooks=si.hooks.collect(model, "input", [1], before) + hooks + si.hooks.collect(model, "input", [1], after)
    ):
        run()
    return [row.nonzero().flatten().tolist() for row in (before[1] != after[1]).any(2)]


@pytest.mark.parametrize("use_cache", [True, False])
@pytest.mark.parametrize("way", WAYS)
def test_the_named_tokens_of_generated_texts_are_steered_and_no_padding(way, use_cache):
    model, (positions, meant) = hooked(), WAYS[way]
    hooks = si.hooks.steer(model, DIRECTION, positions=positions)
    found = edited_columns(model, hooks, lambda: model.generate(TEXTS, use_past_kv_cache=use_cache, **GENERATE))
    lengths = [model.to_tokens(text).shape[1] for text in TEXTS]
    for columns, length in zip(found, lengths, strict=True):
        padding = max(lengths) - length
        assert columns == [padding + number for number in meant(length, length + NEW_TOKENS - 1)]


def test_the_last_token_of_a_list_of_texts_is_not_its_padding():
    model = hooked()
    found = edited_columns(model, si.hooks.steer(model, DIRECTION, positions=-1), lambda: model(TEXTS))
    assert found == [[model.to_tokens(text).shape[1] - 1] for text in TEXTS]


@pytest.mark.parametrize("dtype", [torch.bool, torch.long, torch.float32])
@pytest.mark.parametrize("use_cache", [True, False])
def test_a_mask_with_a_row_for_each_input_lies_over_the_padded_prompts(dtype, use_cache):
    model = hooked()
    mask = torch.zeros(model.to_tokens(TEXTS).shape, dtype=dtype)
    mask[0, -2] = mask[1, 3] = 1
    hooks = si.hooks.ablate_target(model, DIRECTION, where=mask)
    found = edited_columns(model, hooks, lambda: model.generate(TEXTS, use_past_kv_cache=use_cache, **GENERATE))
    assert found == [[mask.shape[1] - 2], [3]]


def test_a_prompt_that_extends_the_one_before_is_a_new_prompt():
    model, tokens = hooked(), torch.tensor([[7, 30, 41, 12, 99, 5]])
    hooks = si.hooks.steer(model, DIRECTION, positions=-2)
    assert edited_columns(model, hooks, lambda: [model(tokens[:, :5]), model(tokens)]) == [[4]]

    def generate_twice():
        longer = model.generate(tokens, use_past_kv_cache=False, **GENERATE)
        model.generate(longer, use_past_kv_cache=False, **GENERATE)

    assert edited_columns(model, hooks, generate_twice) == [[6 + NEW_TOKENS - 2]]


def test_a_prompt_of_one_token_is_not_taken_for_a_step_of_generation():
    model = hooked()
    for hooks in (si.hooks.steer(model, DIRECTION), si.hooks.ablate_target(model, DIRECTION)):
        assert edited_columns(model, hooks, lambda: model.generate(torch.tensor([[7]]), **GENERATE)) == [[1, 2]]


@tiny.needs_bridge
@pytest.mark.parametrize("use_cache", [True, False])
def test_the_generation_of_transformers_is_followed_too(use_cache):
    model = hooked()
    tokens, mask = padded(model, [[7, 30, 41], [8, 40, 9, 12, 50]], "left")
    options = {"attention_mask": mask, "use_cache": use_cache, "max_new_tokens": 3, "min_new_tokens": 3}
    hooks = si.hooks.steer(model, DIRECTION, positions=[0, -2])
    assert edited_columns(model, hooks, lambda: model.original_model.generate(tokens, **options)) == [[2, 3], [0, 3]]


@pytest.mark.parametrize("use_cache", [True, False])
def test_the_tracker_has_the_token_ids_of_each_pass(use_cache):
    model, seen = hooked(), []
    tracker = Tracker(model)
    with model.hooks(fwd_hooks=[("blocks.1.hook_resid_pre", lambda value, hook: seen.append(tracker.current(value)))]):
        written = model.generate(TEXTS, use_past_kv_cache=use_cache, return_type="tokens", **GENERATE)
    assert len(seen) == NEW_TOKENS
    for current in seen:
        assert torch.equal(current.tokens, written[:, current.start : current.real.shape[1]])


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        (5, "beyond row 0 of this input, which has 3 tokens"),
        (-4, "beyond row 0"),
        (torch.ones(2, 4), r"shape \(2, 4\), but the input has \(2, 6\)"),
        ([0] * 7 + [1], "beyond this input"),
        (torch.tensor([[2], [5]]), "mask of 0s and 1s"),
        (1.5, "whole numbers"),
        (True, "whole numbers"),
        ([], "at least one"),
        (slice(None, None, -1), "step above 0"),
        ("answer", "Choose from: all, after-first"),
    ],
)
def test_positions_that_cannot_be_meant_are_refused(where, cause):
    with pytest.raises(si.SrlInterpError, match=cause):
        states(hooked(), si.hooks.ablate_heads(hooked(), {0: [1]}, where=where), [[7, 8, 9], [7, 8, 9, 10, 11, 12]])


def test_hooks_that_run_in_another_model_than_their_own_say_so():
    hooks = si.hooks.steer(hooked("pythia"), DIRECTION)
    with pytest.raises(si.SrlInterpError, match="the very model that you run"):
        hooked().run_with_hooks(torch.tensor([[7, 8]]), fwd_hooks=hooks)


def test_a_model_is_watched_only_while_its_hooks_live_and_keeps_its_cache():
    model = tiny.load("gpt2")

    def torch_hooks():
        watched = model.backend.plain or model.hooked
        return sum(len(part._forward_pre_hooks) for part in watched.modules())

    before = torch_hooks()
    hooks = si.hooks.steer(model, DIRECTION)
    assert torch_hooks() > before and not model.has_user_hooks()
    del hooks
    gc.collect()
    assert torch_hooks() == before


@pytest.mark.parametrize("build", [si.hooks.steer, si.hooks.ablate_target])
def test_a_target_from_another_model_brings_the_verbs_warning(build, gpt2):
    parts = {"erasers": DIRECTION.erasers, "directions": DIRECTION.directions}
    target = removal("subspace", "input", model=gpt2.describe(), **parts)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        build(gpt2, target)
        build(gpt2.hooked, target)
    with pytest.warns(si.SrlInterpWarning, match="selected in another model"):
        build(tiny.load("gpt2", seed=1).hooked, target)
