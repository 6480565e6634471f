"""The words that options choose from. A type checker, a recipe and the command line all read them here."""

from typing import Literal

PresetName = Literal["crossed", "standard", "paper"]
Split = Literal["train", "dev", "validation", "test"]
Layer = int | Literal["best", "final"]
Fit = Literal["converged", "adamw"]
Metric = Literal["words", "subwords"]
Pooling = Literal["answer", "sequence"]
SelectOn = Literal["train", "scored"]
Selection = Literal["contrast", "pca", "attribution"]
Method = Literal["zero", "mean", "resample"]
Positions = Literal["all", "after-first", "question", "sentence", "answer", "predicate"]
Match = Literal["variance", "count"]
Uncertainty = Literal["bootstrap", "seeds"]
Component = Literal["layer", "attention", "mlp", "head"]
Unit = Literal["bits", "nats"]
TargetName = Literal["neurons", "heads", "subspace"]
Site = Literal["neurons", "mlp", "heads", "attention", "residual", "input"]

Size = Literal["tiny", "small", "base", "medium"]
Regime = Literal["full", "frozen", "random", "sep-only", "head"]
Precision = Literal["no", "fp16", "bf16"]
Checkpoints = int | Literal["log"]
Predicates = Literal["verbs", "all"]
Executor = Literal["local", "slurm"]

Rule = Literal["stable", "paper", "secant", "anchored"]
WordRule = Literal["stable", "paper", "secant", "anchored", "shapley"]
Thresholds = Literal["dev", "argmax"]
SpecialPart = Literal["gamma", "delta"]
ClassifierMode = Literal["full", "frozen"]
Subset = Literal["all", "filtered"]
