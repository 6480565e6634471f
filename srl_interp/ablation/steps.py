"""The steps of an ablation: choose the layer, fit, select the target, draw its controls, and score them all.

`run_steps` takes them in each round of the study. `Retraining` takes them with a model that is trained anew.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from jaxtyping import Int

from srl_interp.ablation.design import Design
from srl_interp.arguments import Preset
from srl_interp.data.splits import deal_units, items_where, text_key, units_of, whole_units
from srl_interp.engine.edits import Edit
from srl_interp.engine.runner import Runner
from srl_interp.errors import OptionError, check_choice
from srl_interp.models.loading import load_model
from srl_interp.models.plain import refuse_wrapped
from srl_interp.probes.base import Scores
from srl_interp.probes.baselines import score_baselines
from srl_interp.protocol import Protocol, Regime, Split, is_preset_value, seed_series, with_defaults
from srl_interp.results.base import Removal
from srl_interp.rounds import Round, Rows, describe_round, plan_rounds
from srl_interp.scoring.edits import Intervention, list_neurons
from srl_interp.scoring.outcome import Outcome, margin_groups
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.scorer import ItemValues, Scorer, join_seeds, role_mask
from srl_interp.stats.verdicts import RANK_CONTROLS
from srl_interp.study import Study, describe_target
from srl_interp.support.progress import step
from srl_interp.support.values import digest
from srl_interp.targets.base import Places, Target
from srl_interp.targets.units import UnitTarget, pool_of
from srl_interp.training.finetune import finetune
from srl_interp.training.runs import seed_folder

SENTENCES_A_CONTROL = 75
"""Where a margin is judged, each control is scored on at least this many sentences."""
WIDER = 5
"""How many times as much is ablated to show how strong a search was, when what it found does not matter."""
WIDER_CONTROLS = 4
WIDER_ITEMS = 250


@dataclass(frozen=True)
class Selection:
    """A target with its controls, the study that selected it, and the design on which it was scored."""

    study: Study
    target: Target
    controls: Sequence[Target]
    design: Design


@dataclass(frozen=True)
class Run:
    """What an ablation selected and measured.

    Attributes:
        outcome: The scores of the design's items.
        selections: One for each round. `typical` is the one whose target is most like the others'.
        removed: What was ablated. With several rounds, it is what most of them selected.
        saved: That as a value for the result.
        stability: How much two rounds' selections overlap.
        tables: What each round did, and how often each unit was selected.
    """

    design: Design
    outcome: Outcome
    selections: Sequence[Selection]
    typical: Selection
    removed: Target
    saved: Removal | None = None
    stability: float | None = None
    tables: Mapping[str, Rows] = field(default_factory=dict)
    warnings: Sequence[str] = ()


def run_steps(study: Study, design: Design, refit: bool) -> Run:
    """In each round, select the target on the training items, and score it on the round's part of the design."""
    wanted, rounds = study.wanted, plan_rounds(study, design.items)
    design, seed = design.only(rounds.kept), study.scorer.seed

    targets, untrained = [], []
    for round in rounds:
        selector = round.study.selector
        step("Choosing the layer", 0.1 / len(rounds))
        selector.choose_layer(wanted.lowest_layer())

        step("Reading an untrained model", 0.2 / len(rounds))  # before the fit, while little else is in memory
        untrained.append(round.study.scorer.untrained_baseline(round.items) if round.seed == seed else None)

        step("Fitting", 0.2 / len(rounds))
        if selector is round.study.scorer or not study.target_was_given:
            selector.fit(wanted.sites, pooled=wanted.pools_inputs)

        step(f"Selecting {wanted.noun}", 0.1 / len(rounds))
        targets.append(wanted.select(selector, study.role))
    controls = rounds.match_controls([round.study.selector for round in rounds], targets)

    parts = 1 if study.folds else count_parts(study.scorer, design)
    selections, outcomes = [], []
    for number, round in enumerate(rounds):
        step(f"Ablating {wanted.noun}", 0.38 / len(rounds))
        selection = Selection(round.study, targets[number], controls[number], design.only(round.rows))
        selections.append(selection)
        outcomes.append(_score_design(selection, untrained[number], refit, parts, seed))

    agreement = rounds.agree(targets)
    typical, tables = selections[agreement.typical], dict(agreement.tables)
    if len(rounds) > 1:
        tables["folds"] = [_round_row(*own) for own in zip(rounds, selections, outcomes, strict=True)]
    saved = agreement.target.saved(typical.study.selector)
    return Run(
        design=design,
        outcome=rounds.join(outcomes),
        selections=selections,
        typical=typical,
        removed=agreement.target,
        saved=saved and rounds.with_origin(saved),
        stability=agreement.overlap,
        tables=tables,
        warnings=rounds.warnings(agreement),
    )


def score_target(
    study: Study,
    items: Sequence[Any],
    target: Target,
    controls: Sequence[Target],
    label: str,
    *,
    comparisons: int = 1,
    plain_mean: bool = False,
    part_of: Int[np.ndarray, " item"] | None = None,
) -> Outcome:
    """Score some items intact, without the target, and without each of its controls.

    Args:
        comparisons: The number of effects that are shown together.
        plain_mean: If the target is replaced by its word's mean, also score it with its plain mean instead.
        part_of: The number of each item's part, if each control is scored on only one part.
    """
    own_edit, *control_edits = study.edits([target, *controls])
    on_all: list[Edit | None] = [None, own_edit]
    if plain_mean and isinstance(own_edit, Intervention) and own_edit.method == "word-mean":
        on_all.append(replace(own_edit, method="mean"))

    if part_of is None or not part_of.any():
        scores = study.scorer.score(items, [*on_all, *control_edits], label)
    else:
        scores = _score_in_parts(study.scorer, items, on_all, control_edits, part_of, label)
    return Outcome(
        study.scorer,
        items,
        intact=scores[0],
        ablated=scores[1],
        controls=scores[len(on_all) :],
        comparisons=comparisons,
        pool=pool_of(target, controls),
        plain_mean=scores[2] if len(on_all) > 2 else None,
    )


def _score_in_parts(
    scorer: Scorer,
    items: Sequence[Any],
    on_all: Sequence[Edit | None],
    controls: Sequence[Edit],
    part_of: Int[np.ndarray, " item"],
    label: str,
) -> list[Scores]:
    """The scores under the edits `on_all`, and then under each control, which has NaN outside its own part."""
    edits = [*on_all, *controls]
    scores: list[Scores] = [{} for _ in edits]
    parts = part_of.max() + 1
    for part in range(parts):
        in_part = part_of == part
        numbers = [*range(len(on_all)), *range(len(on_all) + part, len(edits), parts)]
        found = scorer.score(items_where(items, in_part), [edits[number] for number in numbers], label)
        for number, part_scores in zip(numbers, found, strict=True):
            blank = 0 if number < len(on_all) else np.nan
            for name, values in part_scores.items():
                if name not in scores[number]:
                    scores[number][name] = np.full((len(values), len(items)), blank, np.result_type(values, blank))
                scores[number][name][:, in_part] = values
    return scores


def count_parts(scorer: Scorer, design: Design) -> int:
    """Into how many parts the sentences are divided among the controls.

    A margin is measured so precisely that a control needs only some of them. An exact rank p needs them all, and so
    does a verdict for each value of a column.
    """
    main = design.items_in(design.main)
    among = role_mask(main, design.role)
    if design.by is not None or scorer.protocol.controls >= RANK_CONTROLS or not margin_groups(scorer, main, among):
        return 1
    sentences = len(set(units_of(item for item in main if item.role == design.role)))
    return max(1, min(sentences // SENTENCES_A_CONTROL, scorer.protocol.controls // 2))


def _score_design(selection: Selection, untrained: ItemValues | None, refit: bool, parts: int, seed: int) -> Outcome:
    """The outcome of a selection on its design, with the baselines. `seed` divides the items into the `parts`."""
    study, target, items = selection.study, selection.target, selection.design.items
    scorer = study.scorer
    label = f"Ablating the {target.noun}"
    part_of = deal_units(items, parts, "parts", seed)
    outcome = score_target(study, items, target, selection.controls, label, plain_mean=True, part_of=part_of)

    refitted = None
    if refit:
        assert isinstance(scorer, ProbeScorer)
        if scorer.kind.traits.trained:
            raise OptionError("refit= needs a probe, not a model's own head. Give layer= as a number to fit one.")
        (edit,) = study.edits([target])
        refitted = scorer.score_layers(items, scorer.fit_layers([scorer.layer], edit=edit), edit)[scorer.layer]
    return replace(outcome, no_model=scorer.no_model_baselines(items), untrained=untrained, refitted=refitted)


def _round_row(round: Round, selection: Selection, outcome: Outcome) -> dict[str, Any]:
    """What a round selected, and what that did to its own items of the role."""
    design, row = selection.design, describe_round(round, selection.target.places()) | {"n": 0}
    if (design.main & role_mask(design.items, design.role)).any():
        main = outcome.only(design.main)
        row |= main.row(role_mask(main.items, design.role))
    return row


def _wider(selection: Selection) -> Target | None:
    """`WIDER` times as much by the same ranking, if there is more."""
    target, study = selection.target, selection.study
    if not target.doses:
        return None
    if not target.ranking:
        target = target.ranked(study.selector, study.role)
    size = len(list_neurons(target.places())) if isinstance(target, UnitTarget) else 1
    if len(target.ranking) <= size:
        return None
    asked = target.count if isinstance(target, UnitTarget) else None
    return target.holding(target.ranking[: WIDER * max(size, asked or 0)])


def search_wider(study: Study, run: Run) -> list[dict[str, Any]]:
    """The effect on the role of five times as much, which shows how strong the search behind a "no" was."""
    outcomes, count = [], 0
    for selection in run.selections:
        if selection.study.scorer.seed != study.scorer.seed:  # one seed is enough
            continue
        wider, design = _wider(selection), selection.design
        if wider is None:
            return []
        own = design.items_in(design.main & role_mask(design.items, study.role))
        if items := whole_units(own, WIDER_ITEMS, "wider"):
            controls = wider.controls(selection.study.selector)[:WIDER_CONTROLS]
            outcomes.append(score_target(selection.study, items, wider, controls, "Searching wider"))
            count = len(list_neurons(wider.places()))

    rows = np.arange(sum(len(outcome.items) for outcome in outcomes))
    outcome = replace(Outcome.joined(outcomes, rows), scorer=study.scorer)
    return [{"count": count, **outcome.judged_row(role_mask(outcome.items, study.role))}]


TRAINING_OPTIONS = "out epochs patience batch_size learning_rate max_steps accumulation precision device".split()
TRAINED_CONTROLS = 5
"""The default number of random sets where each can cost a training run."""


@dataclass(frozen=True)
class Retraining:
    """An ablation of neurons that compares trained models, one for each seed.

    Attributes:
        model: The model as the caller gave it, and `tokenizer` likewise.
        options: Options of `finetune`.
        silence_first: Zero the neurons, and then fine-tune the whole model. Otherwise the embeddings and the head are
            trained first, and the first seed's model selects the neurons.
    """

    model: Any
    tokenizer: Any
    options: Mapping[str, Any]
    silence_first: bool

    def __post_init__(self) -> None:
        refuse_wrapped(self.model)
        for name in self.options:
            check_choice("training option", name, TRAINING_OPTIONS)

    def protocol(
        self, asked: Preset, *, target: Any, method: str | None, layer: int | str | None, positions: str | None
    ) -> Protocol:
        """The protocol that reads a trained head, once it is clear that these options of `ablate` allow one."""
        if target != "neurons":
            raise OptionError("retrain= and train_embeddings= ablate neurons. Leave out target=.")
        if layer not in (None, "final"):
            raise OptionError("retrain= and train_embeddings= read the final layer. Leave out layer=.")
        if self.silence_first and (method not in (None, "zero") or positions not in (None, "all")):
            raise OptionError("retrain= zeroes the neurons everywhere. Leave out method= and positions=.")

        protocol = with_defaults(asked, controls=TRAINED_CONTROLS)
        changes: dict[str, Any] = {"layer": "final", "readout": "single", "fit": "adamw"}
        if protocol.crossed:  # a trained head is fitted on the corpus alone
            changes["name"] = "standard"
            if is_preset_value(protocol, "method"):
                changes["method"] = "mean"
        if protocol.match == "change":  # a silenced set has to be one of real neurons
            changes["match"] = "variance"
        if self.silence_first:
            changes |= {"method": "zero", "positions": "all"}
        return Protocol.named(protocol.to_dict(), **changes)

    def _trained(self, base: ProbeScorer, regime: Regime, seed: int, silence: Places | None = None) -> ProbeScorer:
        """The scorer of the model that this regime and seed give, with that model's own head.

        Runs have the folders that `emergence` gives them, so that its `out` can be given here to use its runs again.
        """
        questions = base.items
        corpus, split = questions.corpus, cast("Split", questions.split)
        if questions.scored_corpus is not corpus:
            scored = {text_key(example.sentence) for example in questions.splits.scored}
            unscored = tuple(example for example in corpus.train if text_key(example.sentence) not in scored)
            corpus, split = replace(corpus, train=unscored), "dev"

        options = dict(self.options)
        if options.get("out"):
            name = f"{regime}-without-{digest(silence)[:8]}" if silence else regime
            options["out"] = seed_folder(options["out"], name, seed)
        run = finetune(
            self.model,
            regime,
            data=corpus,
            protocol=base.protocol,
            silence=silence,
            split=split,
            limit=questions.limit,
            seed=seed,
            sample_seed=questions.seed,
            tokenizer=self.tokenizer,
            **options,
        )

        runner = Runner(load_model(run, device=base.model.device), base.runner.cache)
        scorer = ProbeScorer(runner, Protocol.named(base.protocol, readout="own", layer="final"), questions)
        scorer.fit()
        return scorer

    def run(self, study: Study, design: Design) -> Run:
        """Select the neurons, and score each seed's trained model with and without them."""
        selector, seeds = study.scorer, seed_series(study.scorer.seed, study.scorer.protocol.seeds)
        assert isinstance(selector, ProbeScorer)
        if not self.silence_first:
            selector = self._trained(selector, "frozen", seeds[0])
        elif describe_target(study.wanted)["select"] == "attribution":
            selector.fit()
        target = study.wanted.select(selector, study.role)
        controls = target.controls(selector)

        by_seed = []
        for seed in seeds:
            if self.silence_first:
                silenced = (None, *(part.places() for part in (target, *controls)))
                scorers = (self._trained(selector, "full", seed, places) for places in silenced)
                by_seed.append([scorer.score(design.items, [None])[0] for scorer in scorers])
            else:
                scorer = selector if seed == seeds[0] else self._trained(selector, "frozen", seed)
                by_seed.append(scorer.score(design.items, [None, *Study(scorer, scorer).edits([target, *controls])]))

        intact, ablated, *without_controls = (join_seeds(scores) for scores in zip(*by_seed, strict=True))
        no_model = score_baselines(selector.items.train, design.items, selector.protocol.metric)
        outcome = Outcome(study.scorer, design.items, intact, ablated, without_controls, no_model=no_model)
        selection = Selection(Study(selector, selector), target, controls, design)
        return Run(design, outcome, [selection], selection, target)
