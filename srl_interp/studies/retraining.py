"""The two kinds of ablation that train the backbone, for `ablate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from srl_interp.engine.encoding import Encoded
from srl_interp.methods.choice import choose_controls
from srl_interp.methods.effects import Contrast
from srl_interp.methods.experiment import Experiment
from srl_interp.methods.neurons import Neurons
from srl_interp.methods.protocols import Protocol, seed_series
from srl_interp.models.loading import load_model
from srl_interp.readouts.spans import Scores
from srl_interp.support.errors import check_choice
from srl_interp.support.hashing import digest
from srl_interp.train.runs import seed_folder

from .finetuning import finetune

TRAINING_OPTIONS = (
    "out",
    "epochs",
    "patience",
    "batch_size",
    "learning_rate",
    "max_steps",
    "accumulation",
    "precision",
)


class Retraining:
    """Fine-tunes a plain model once for each seed, and scores the results with their own heads.

    Runs have the folders that `emergence` gives them, so that its `out` can be given here and its runs are used again.
    """

    def __init__(
        self, source: Any, tokenizer: Any, base: Experiment, protocol: Protocol, options: Mapping[str, Any]
    ) -> None:
        for name in options:
            check_choice("training option", name, TRAINING_OPTIONS)
        self.source, self.tokenizer, self.base, self.protocol, self.options = source, tokenizer, base, protocol, options
        self.seeds = seed_series(base.seed, protocol.seeds)

    def trained(self, regime: str, seed: int, silence: Neurons | None = None) -> Experiment:
        samples, out = self.base.samples, self.options.get("out")
        name = f"{regime}-without-{digest(silence)[:8]}" if silence else regime
        run = finetune(
            self.source,
            regime,
            data=samples.corpus if samples.target is samples.corpus else replace(samples.corpus, train=samples.unseen),
            protocol=self.protocol,
            silence=silence,
            split=samples.split if samples.target is samples.corpus else "dev",
            limit=samples.limit,
            seed=seed,
            sample_seed=samples.seed,
            tokenizer=self.tokenizer,
            **{**self.options, "out": out and seed_folder(out, name, seed)},
        )
        model = load_model(run, device=self.base.model.device)
        return Experiment(model, samples, Protocol.named(self.protocol, readout="own", layer="final"), self.base.cache)

    def _contrast(self, items: Sequence[Encoded], by_seed: Sequence[Sequence[Scores]]) -> Contrast:
        baseline, ablated, *controls = (Scores.join(parts, axis=0) for parts in zip(*by_seed, strict=True))
        return Contrast(items, baseline, ablated, controls, self.protocol, self.base.seed)

    def retrain(self, items: Sequence[Encoded], neurons: Neurons) -> tuple[Contrast, list[Neurons]]:
        """Silence each set in the pre-trained model, fine-tune fully, and compare with the same seed unablated."""
        controls = choose_controls(self.base, neurons)
        by_seed = [
            [self.trained("full", seed, silence).score(items, [None])[0] for silence in (None, neurons, *controls)]
            for seed in self.seeds
        ]
        return self._contrast(items, by_seed), controls

    def after_embeddings(
        self, first: Experiment, items: Sequence[Encoded], neurons: Neurons
    ) -> tuple[Contrast, list[Neurons]]:
        """Ablate in each seed's model after `frozen` training. `first` is the first seed's, which chose the sets."""
        controls, by_seed = choose_controls(first, neurons), []
        for seed in self.seeds:
            experiment = first if seed == self.seeds[0] else self.trained("frozen", seed)
            by_seed.append(experiment.score(items, [None, *map(experiment.intervention, (neurons, *controls))]))
        return self._contrast(items, by_seed), controls
