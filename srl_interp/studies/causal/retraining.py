"""The fine-tuning runs behind the two kinds of ablation that train the backbone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from srl_interp.data.examples import Example
from srl_interp.data.identity import text_key
from srl_interp.engine.encoding import Encoded
from srl_interp.engine.runner import Runner
from srl_interp.methods.contrast import Contrast
from srl_interp.methods.experiment import Experiment, join_seeds
from srl_interp.methods.samples import Samples
from srl_interp.models.loading import load_model
from srl_interp.options.choices import Regime, Split
from srl_interp.options.protocols import Protocol, seed_series
from srl_interp.readouts.base import Scores
from srl_interp.studies.learning.finetuning import finetune
from srl_interp.support.errors import check_choice
from srl_interp.support.hashing import digest
from srl_interp.targets.base import Places
from srl_interp.train.runs import seed_folder

TRAINING_OPTIONS = (
    "out",
    "epochs",
    "patience",
    "batch_size",
    "learning_rate",
    "max_steps",
    "accumulation",
    "precision",
    "device",
)


def _unseen_in_order(samples: Samples) -> tuple[Example, ...]:
    """The training split without the scored sentences, and otherwise as it came, since a run is known by its hash."""
    scored = {text_key(example.sentence) for example in samples.pool}
    return tuple(example for example in samples.corpus.train if text_key(example.sentence) not in scored)


class Retraining:
    """Fine-tunes a plain model once for each seed, and scores the results with their own heads.

    Runs have the folders that `emergence` gives them, so that its `out` can be given here and its runs are used again.
    """

    def __init__(self, source: Any, tokenizer: Any, base: Experiment, options: Mapping[str, Any]) -> None:
        for name in options:
            check_choice("training option", name, TRAINING_OPTIONS)
        self.source, self.tokenizer, self.base, self.options = source, tokenizer, base, options
        self.protocol = base.protocol
        self.seeds = seed_series(base.seed, base.protocol.seeds)

    def trained(self, regime: Regime, seed: int, silence: Places | None = None) -> Experiment:
        """The experiment on the model that this regime and seed give, with its own readout."""
        samples, out = self.base.samples, self.options.get("out")
        name = f"{regime}-without-{digest(silence)[:8]}" if silence else regime
        run = finetune(
            self.source,
            regime,
            data=samples.corpus
            if samples.target is samples.corpus
            else replace(samples.corpus, train=_unseen_in_order(samples)),
            protocol=self.protocol,
            silence=silence,
            split=cast("Split", samples.split) if samples.target is samples.corpus else "dev",
            limit=samples.limit,
            seed=seed,
            sample_seed=samples.seed,
            tokenizer=self.tokenizer,
            **{**self.options, "out": out and seed_folder(out, name, seed)},
        )
        runner = Runner(load_model(run, device=self.base.model.device), self.base.cache)
        experiment = Experiment(runner, samples, Protocol.named(self.protocol, readout="own", layer="final"))
        self.readout = experiment.readout
        return experiment

    def score(self, items: Sequence[Encoded], seed: int, silence: Places | None) -> Scores:
        """The scores of the model that is fully fine-tuned with these neurons silent."""
        return self.trained("full", seed, silence).score(items, [None])[0]

    def contrast(self, items: Sequence[Encoded], by_seed: Sequence[Sequence[Scores]]) -> Contrast:
        """One contrast from each seed's scores: intact, without the target, and without each control."""
        baseline, ablated, *controls = map(join_seeds, zip(*by_seed, strict=True))
        bootstrap = self.base.samples.bootstrap(items)
        return Contrast(items, baseline, ablated, controls, self.readout, self.protocol, bootstrap)
