"""Learning the subspace whose patch swaps a role: distributed alignment search (Geiger et al. 2024).

A search can swap an answer where the model represents nothing of the kind, so it is always run in an untrained model
too. On prompts it is also run toward two arbitrary tokens (Arora et al. 2024).
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from srl_interp.data.corpus import Example, Span
from srl_interp.data.splits import shuffled_units
from srl_interp.engine.batching import Batch
from srl_interp.engine.inputs import Question, encode
from srl_interp.engine.runner import read_layers
from srl_interp.hooks.activations import erase_subspace
from srl_interp.models.model import Model
from srl_interp.patching.results import Interchange
from srl_interp.results.base import Removal
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import MARGIN
from srl_interp.rounds import Round, plan_rounds
from srl_interp.scoring.counterfactuals import Counterfactuals, Paired, PatchScorer, pair_questions
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.scorer import bootstrap_of, inputs_of
from srl_interp.stats.bootstrap import Shares, share_interval
from srl_interp.stats.verdicts import size_warnings
from srl_interp.study import Study
from srl_interp.support.progress import progress
from srl_interp.support.values import FrozenDict, generator
from srl_interp.targets.subspaces import SubspaceTarget, eraser_along, sides_of

STEPS = 60
BATCH = 16
LEARNING_RATE = 0.05
LEARN_ON = 200
"""The number of training items on which a subspace is learned."""
_OPENINGS = {"cleft": "It was ", "relative": "Everyone remembered "}

Basis = Float[np.ndarray, "rank width"]


def random_basis(model: Model, rank: int, *seed: object) -> Basis:
    """An orthonormal basis of a random subspace."""
    noise = generator("basis", *seed).normal(size=(model.d_model, rank))
    return np.linalg.qr(noise)[0].T.astype(np.float32)


def _orthonormal(matrix: Float[Tensor, "rank width"]) -> Float[Tensor, "rank width"]:
    """Gram and Schmidt's basis of the rows, which unlike QR has a gradient on every device."""
    rows: list[Tensor] = []
    for row in matrix:
        if rows:
            done = torch.stack(rows)
            row = row - done @ row @ done
        rows.append(row / row.norm())
    return torch.stack(rows)


def learn_basis(patcher: PatchScorer, items: Sequence[Paired], layer: int, rank: int) -> Basis:
    """The orthonormal directions whose patch at a layer lowers these items' margins most."""
    model, padding = patcher.model, patcher.model.tokenizer.padding
    shuffled = [items[row] for rows in shuffled_units(items, "search", patcher.seed) for row in rows]
    batches = []
    with torch.no_grad():
        for start in range(0, len(shuffled), BATCH):
            batch = Batch.of(inputs_of(shuffled[start : start + BATCH]), padding, model.device)
            own_states = read_layers(model, batch, [layer])[layer]
            batches.append((batch, own_states, read_layers(model, batch.counterfactuals(padding), [layer])[layer]))

    matrix = torch.tensor(random_basis(model, rank, patcher.seed, layer), device=model.device).requires_grad_()
    optimizer = torch.optim.Adam([matrix])
    for step in range(STEPS):
        batch, own_states, swapped_states = batches[step % len(batches)]
        with torch.enable_grad():
            basis = _orthonormal(matrix)
            eraser = torch.cat([basis[:1], basis, basis])  # a patch has no use for the centre, which is the first row
            hooks = erase_subspace(model, layer, eraser, toward=swapped_states)
            resume = layer, own_states.to(model.dtype)
            state = model.run(batch.tokens, batch.mask, hooks=hooks, layer=patcher.layer, resume=resume)
            margin = patcher.evidence(state.to(own_states.dtype), batch)[MARGIN.name].mean()
            (matrix.grad,) = torch.autograd.grad(margin, matrix)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
        optimizer.step()
    return _orthonormal(matrix.detach()).cpu().numpy()


def _subspace(patcher: PatchScorer, layer: int, basis: Basis) -> SubspaceTarget:
    centre = patcher.profiles.of("input", "train", [layer])[layer].mean
    return SubspaceTarget(erasers={layer: eraser_along(basis, centre)})


# On prompts: beside the difference of means.


def _with_arbitrary_answers(patcher: PatchScorer, items: Sequence[Paired], saved: Removal) -> list[Paired]:
    """The items with one arbitrary token as the answer on one side of the direction, and another on the other."""
    ((layer, direction),) = saved.directions.items()
    tokens = generator("labels", patcher.seed).choice(len(patcher.model.tokenizer), 2, replace=False)
    relabelled = []
    for item, side in zip(items, sides_of(patcher.model, items, layer, direction), strict=True):
        row = item.inputs[0]
        assert row.predicts
        asked = replace(row, predicts=(row.predicts[0][[0, 0]], tokens), signs=np.array([side, -side], np.float32))
        relabelled.append(replace(item, inputs=[asked]))
    return relabelled


def compare_searches(
    patcher: PatchScorer, untrained: PatchScorer, role: str, saved: Removal, ranks: Sequence[int], full: Shares
) -> tuple[list[dict[str, Any]], Removal]:
    """What learned subspaces move at a saved direction's layer, as shares of the familiar items' `full` shift.

    With those rows comes the last subspace that was learned in earnest.
    """
    (layer,) = saved.directions
    train, scored = patcher.items.training_units(role, LEARN_ON), patcher.items.familiar(role)
    arbitrary = _with_arbitrary_answers(patcher, train, saved), _with_arbitrary_answers(patcher, scored, saved)
    searches = {
        "learned": (patcher, train, scored),
        "learned, untrained model": (untrained, train, scored),
        "learned, arbitrary labels": (patcher, *arbitrary),
    }

    rows = []
    for rank in ranks:
        for name, (learner, learned_on, scored_on) in searches.items():
            target = _subspace(patcher, layer, learn_basis(learner, learned_on, layer, rank))
            intact, patched = learner.margins(scored_on, [None, target.edit(learner, "all")])
            rows.append({"search": name, "rank": rank, **full.of(intact - patched)})
            if name == "learned":
                learned = replace(saved, erasers=target.erasers, places=target.places(), directions={}, orientation="")
    return rows, learned


# Through a probe: at every layer, on held-out words and constructions.


def _retold(example: Example, opening: str, first: Span, end: int) -> Example:
    """The sentence from its first phrase up to `end`, after an opening and with "who" after that phrase."""
    phrase, rest = example.sentence[slice(*first)], example.sentence[first[1] : end]

    def moved(span: Span) -> Span:
        shift = len(opening) - first[0] + (len(" who") if span[0] > first[1] else 0)
        return span[0] + shift, span[1] + shift

    return replace(
        example,
        sentence=f"{opening}{phrase[0].lower()}{phrase[1:]} who{rest}.",
        answers=(moved(example.answers[0]),),
        predicate_span=moved(example.verb_span) if example.verb_span else None,
    )


def _in_other_constructions(scorer: ProbeScorer, pairs: Sequence[Paired]) -> list[Paired]:
    """English pairs told again with a relative clause, and as a cleft such as "It was the cook who praised Ann"."""
    examples = {}
    for pair in pairs:
        sentences = pair.inputs[0], pair.counterfactual_inputs[0]
        for question, (name, opening) in product(sentences, _OPENINGS.items()):
            assert isinstance(question, Question) and question.rival
            first, second = (question.characters(*tokens) for tokens in sorted((question.gold, question.rival)))
            told = _retold(question.example, opening, first, second[1])
            examples[told.sentence, told.question] = replace(told, extra=FrozenDict(construction=name))
    questions, _ = encode(scorer.model, list(examples.values()), scorer.protocol.question)
    return pair_questions(questions)


def _held_out(scorer: ProbeScorer, train: Sequence[Paired], scored: Sequence[Paired]) -> dict[str, Sequence[Paired]]:
    """The scored pairs with new "words" in constructions that training had, and those in other "constructions"."""
    corpus = scorer.items.scored_corpus
    if corpus.published and corpus.name == "minimal-pairs":
        sets = {"words": list(scored), "constructions": _in_other_constructions(scorer, scored)}
    else:
        seen = {pair.column("construction") for pair in train}
        sets = {
            "words": [pair for pair in scored if pair.column("construction") in seen],
            "constructions": [pair for pair in scored if pair.column("construction") not in seen],
        }
    return {name: pairs for name, pairs in sets.items() if pairs}


def swaps(
    patcher: PatchScorer, pairs: Sequence[Paired], targets: Sequence[SubspaceTarget]
) -> Bool[np.ndarray, "edit pair"]:
    """Whether the probe prefers the counterfactual's answer: with no patch, and then with each of these."""
    return patcher.margins(pairs, [None, *(target.edit(patcher, "all") for target in targets)]) < 0


def _search_in_round(
    round: Round, places: Sequence[tuple[int, int]]
) -> tuple[SubspaceTarget, Bool[np.ndarray, "edit pair"]]:
    """The subspace that does best on the round's training pairs, and whether each of its own pairs is swapped.

    The edits are none, each place's learned subspace, and each one's random subspace. Then come none and each learned
    one in an untrained model.
    """
    scorer, patcher = round.study.scorer, PatchScorer(round.study.scorer)
    train, untrained = patcher.items.training_units(round.study.role, LEARN_ON), patcher.untrained()
    learned, learned_untrained, random = [], [], []
    for layer, rank in progress("Learning subspaces", places):
        learned.append(_subspace(patcher, layer, learn_basis(patcher, train, layer, rank)))
        learned_untrained.append(_subspace(patcher, layer, learn_basis(untrained, train, layer, rank)))
        random.append(_subspace(patcher, layer, random_basis(scorer.model, rank, scorer.seed, "control", layer)))

    best = learned[int(swaps(patcher, train, learned)[1:].mean(1).argmax())]
    in_model = swaps(patcher, round.items, [*learned, *random])
    return best, np.concatenate([in_model, swaps(untrained, round.items, learned_untrained)])


def search_subspaces(study: Study, ranks: Sequence[int]) -> Interchange:
    """Search at each layer and rank, in the model and in an untrained one."""
    scorer, role = study.scorer, study.role
    assert isinstance(scorer, ProbeScorer)
    pairs = Counterfactuals(scorer.items)
    scored = pairs.scored(role)
    held_out = _held_out(scorer, pairs.training(role), scored)
    rounds = plan_rounds(study, [pair for own in held_out.values() for pair in own])
    for round in rounds:
        round.study.scorer.choose_layer()
        round.study.scorer.fit(["input"], pooled=False)

    places = list(product(range(min(round.study.scorer.layer for round in rounds)), ranks))
    best, by_round = zip(*(_search_in_round(round, places) for round in rounds), strict=True)
    (is_swapped_by_edit,) = rounds.join_values(by_round)
    starts = np.cumsum([len(own) for own in held_out.values()])[:-1]

    rows, examples = [], []
    for (name, own), by_edit in zip(held_out.items(), np.split(is_swapped_by_edit, starts, axis=1), strict=True):
        intact, *swapped = by_edit[: 1 + 2 * len(places)]
        untrained_intact, *untrained_swapped = by_edit[1 + 2 * len(places) :]
        for index, (layer, rank) in enumerate(places):
            place = {"held_out": name, "layer": layer, "rank": rank}
            low, high = share_interval(swapped[index], bootstrap_of(own, scorer.seed))
            figures = {
                "n": len(own),
                "accuracy": swapped[index].mean(),
                "low": low,
                "high": high,
                "random": swapped[len(places) + index].mean(),
                "intact": intact.mean(),
                "twin": untrained_swapped[index].mean(),
                "twin_intact": untrained_intact.mean(),
            }
            rows.append(place | figures)
            for pair, is_swapped in zip(own, swapped[index], strict=True):
                source = pair.counterfactual_inputs[0].sentence
                examples.append(pair.row({"source": source, **place, "swapped": is_swapped}))
    typical = rounds.agree(best).typical

    baselines, warnings = rounds.scoring(scorer.items.scored(role)).check_baselines([role])
    fewest = min(bootstrap_of(own, scorer.seed).count for own in held_out.values())
    warnings += size_warnings(fewest, "items with a reversed sentence")
    if "constructions" not in held_out:
        warnings.append(
            "No scored pair has a value of the column construction that training lacked, so only words are held out."
        )
    return Interchange(
        role=role,
        layer=rounds.layer,
        target=rounds.with_origin(best[typical].saved(rounds.rounds[typical].study.scorer)),
        tables={"main": tabulate(rows), "readout": tabulate(baselines), "examples": tabulate(examples)},
        settings=study.settings(role=role, target="subspace", rank=ranks),
        warnings=study.warnings(warnings),
    )
