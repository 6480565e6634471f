"""`patch(target="subspace")`: learn the subspace that swaps the roles, and test it on what it has not seen."""

from collections.abc import Sequence
from typing import Any

from srl_interp.data.examples import example_row
from srl_interp.data.questions.columns import column_value
from srl_interp.engine.twins import Pair
from srl_interp.methods.exchange.subspace_search import (
    follows_source,
    in_other_constructions,
    learn_bases,
    random_basis,
)
from srl_interp.methods.judging.baselines import measure_baselines
from srl_interp.methods.tasks.spans import QuestionTask
from srl_interp.models.model import Model
from srl_interp.results.interchange import Interchange
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import share_interval
from srl_interp.stats.sample_size import size_warnings
from srl_interp.studies.setup import Study
from srl_interp.support.errors import OptionError, check_count
from srl_interp.targets.directions import eraser_along
from srl_interp.targets.subspaces import SubspaceTarget

from .steps import with_origin

CHOOSE_ON = 200


def check_ranks(rank: int | Sequence[int] | None, default: Sequence[int], model: Model) -> list[int]:
    """The sizes of the subspaces to learn."""
    asked = default if rank is None else rank if isinstance(rank, Sequence) else [rank]
    if not (ranks := sorted({check_count("rank", size) for size in asked})) or ranks[-1] > model.d_model:
        raise OptionError(f"rank must be from 1 to the model's width, {model.d_model}.")
    return ranks


def _held_out(task: QuestionTask, train: Sequence[Pair], scored: Sequence[Pair]) -> dict[str, Sequence[Pair]]:
    """The scored pairs in constructions that training had, and in others."""
    corpus = task.samples.target
    if corpus.published and corpus.name == "minimal-pairs":
        return {"words": scored, "constructions": in_other_constructions(task.model, scored, task.protocol.question)}
    seen = {column_value(pair.base.example, "construction") for pair in train}
    parts: dict[str, list[Pair]] = {"words": [], "constructions": []}
    for pair in scored:
        parts["words" if column_value(pair.base.example, "construction") in seen else "constructions"].append(pair)
    return dict(parts)


def swap_roles(study: Study, task: QuestionTask, ranks: Sequence[int]) -> Interchange:
    """Search at each layer and rank, in the model and in its untrained twin."""
    model, samples, role = task.model, task.samples, study.role
    scored, train = (task.pairs(role, training=training) for training in (False, True))
    task.choose_layer()
    task.fit()
    sets = {name: pairs for name, pairs in _held_out(task, train, scored).items() if pairs}
    twin = task.untrained()
    twin.fit()
    learned, in_twin = (learn_bases(one, train, ranks) for one in (task, twin))
    random = [(layer, random_basis(model, size, task.seed, "control", layer)) for layer, size in learned]
    rows: list[dict[str, Any]] = []
    examples = []
    for name, pairs in sets.items():
        exchanges = [*((layer, basis) for (layer, _), basis in learned.items()), *random]
        intact, *found = follows_source(task, pairs, exchanges)
        twin_intact, *untrained = follows_source(twin, pairs, [(layer, basis) for (layer, _), basis in in_twin.items()])
        bootstrap = task.bootstrap([pair.base for pair in pairs])
        for index, (layer, size) in enumerate(learned):
            place, (low, high) = (
                {"held_out": name, "layer": layer, "rank": size},
                share_interval(found[index], bootstrap),
            )
            against = {"random": found[len(learned) + index].mean(), "intact": intact.mean()}
            against |= {"twin": untrained[index].mean(), "twin_intact": twin_intact.mean()}
            rows.append(
                {**place, "n": len(pairs), "accuracy": found[index].mean(), "low": low, "high": high, **against}
            )
            examples += [
                example_row(pair.base.example, {"source": pair.source.example.sentence, **place, "swapped": swapped})
                for pair, swapped in zip(pairs, found[index], strict=True)
            ]
    swaps = follows_source(task, train[:: 1 + len(train) // CHOOSE_ON], exchanges[: len(learned)])[1:].mean(1)
    (layer, _), basis = list(learned.items())[int(swaps.argmax())]
    best = SubspaceTarget(
        erasers={layer: eraser_along(basis.T.cpu().numpy(), task.profiles.of("input", "train", [layer])[layer].mean)}
    )
    items = samples.of_role(role)
    checked, warnings = measure_baselines(task, items, task.score(items, [None])[0], [role])
    fewest = min(task.bootstrap([pair.base for pair in pairs]).count for pairs in sets.values())
    warnings += size_warnings(fewest, "items with a reversed sentence")
    if "constructions" not in sets:
        warnings.append(
            "No scored pair has a value of the column construction that training lacked, so only words are held out."
        )
    return Interchange(
        role=role,
        layer=task.layer,
        target=with_origin(best.saved(task), study, SubspaceTarget()),
        tables={"main": tabulate(rows), "readout": tabulate(checked), "examples": tabulate(examples)},
        **study.conclude(warnings, role=role, target="subspace", rank=ranks),
    )
