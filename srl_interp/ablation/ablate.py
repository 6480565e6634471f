"""`ablate`: which neurons carry a role, what removing them costs, and whether that is more than chance."""

from collections.abc import Mapping
from typing import Any

from srl_interp.ablation.folds import run_folds
from srl_interp.ablation.results import Ablation
from srl_interp.ablation.retraining import ablate_with_training
from srl_interp.ablation.steps import judge, plan, run_steps
from srl_interp.arguments import CacheOption, DataSource, HeadSet, ModelSource, NeuronSet, Preset, TargetOption
from srl_interp.ledger import Options
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Layer, Method, Positions, Selection, Split
from srl_interp.study import open_removal, protocol_of
from srl_interp.support.progress import one_bar


@plain_torch()
def ablate(
    model: ModelSource,
    role: str = "Agent",
    *,
    data: DataSource = "auto",
    protocol: Preset = "crossed",
    target: TargetOption = "neurons",
    method: Method | None = None,
    select: Selection | None = None,
    neurons: NeuronSet = None,
    heads: HeadSet = None,
    erase_at: int | None = None,
    count: int | None = None,
    layer: Layer | None = None,
    positions: Positions | None = None,
    controls: int | None = None,
    split: Split = "dev",
    score_on: DataSource = None,
    by: str | None = None,
    folds: int | None = None,
    refit: bool = False,
    lm_loss: bool = False,
    retrain: bool = False,
    train_embeddings: bool = False,
    training: Mapping[str, Any] | None = None,
    chat: bool = False,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
    tokenizer: Any = None,
) -> Ablation:
    """Find the neurons, heads or directions that carry a role, remove them, and judge the loss against chance.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory. A fine-tuned one keeps its own
            head.
        role: A role of the data, in any letter case. PropBank names work.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
            By default it is the bundled `everyday`. Stimuli work too: half of their items then select, and the rest are
            scored.
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`.
        target: What to remove: "neurons", "heads", "subspace", a dictionary's `Features`, or a result's `target`.
        method: What replaces an activation, in place of the protocol's choice.
        select: How units are found: by their effect (attribution), by their contrast with rival roles, or by
            components that separate the roles. By default attribution under `crossed`, else pca.
        neurons: Your own set in place of a selection: block → indices, or another result.
        heads: Your own attention heads in place of a selection: block → head numbers.
        erase_at: For a subspace, the layer at which it is erased. By default, the one at which that costs most.
        count: The most that contrast or attribution selects: by default 20 neurons, 3 heads or 10 features.
        layer: The layer read, as the number of blocks before it, in place of the protocol's choice.
        positions: Where in the input to edit, in place of the protocol's choice.
        controls: The number of matched random sets. From 39, the verdict also gives an exact rank p.
        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits. With stimuli, the
            evidence is the model's own preference for the expected sentence, or for the right answer.
        by: A column of the data. The table "groups" then has the effect for each of its values.
        folds: For a small corpus: divide all of it into this many folds, fit and select within each, and score every
            item once.
        refit: Also fit the probe again on the ablated model: is the information gone, or only moved?
        lm_loss: Also measure the change in language-model loss: is the damage general?
        retrain: Zero the neurons first, then fine-tune fully. Each seed and each random set is a training run.
        train_embeddings: Read with a head that is trained together with the token embeddings, as in `frozen`.
        training: For those two, options of `finetune`, such as epochs or out.
        chat: Give stimuli to the model as a user's turn, in its tokenizer's own template.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.
        tokenizer: A tokenizer, or its name or folder, for a model that names none.

    Returns:
        An `Ablation`: the scores before and after, the floors, and the verdict.

    Examples:
        >>> result = si.ablate("pythia-70m", data="minimal-pairs", limit=40, select="attribution", count=5)
        >>> result.role, list(result.to_frame()["group"])[:2]
        ('Agent', ['Agent', 'other roles'])
    """
    options = Options(ablate, locals())
    if retrain or train_embeddings:
        return ablate_with_training(options)
    study, wanted = open_removal(options, protocol_of(options), ["by", "lm_loss"])
    design = plan(study, options)
    with one_bar():
        run = (run_folds if folds else run_steps)(study, design, wanted, refit)
        return judge(study, design, wanted, run, options)
