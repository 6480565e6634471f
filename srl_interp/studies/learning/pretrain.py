"""`pretrain`: next-token training of a custom GPT, or of any decoder."""

from dataclasses import replace
from typing import Any, cast

from srl_interp.data.texts import WIKITEXT, open_text
from srl_interp.models.activations import fuse_activations
from srl_interp.models.custom import SIZES, custom_gpt
from srl_interp.models.plain import load_plain
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Checkpoints, Precision, Size
from srl_interp.options.kinds import PlainSource, TextSource
from srl_interp.results.training import Training
from srl_interp.support.errors import check_count
from srl_interp.support.files import PathLike
from srl_interp.train.language import LanguageTask, split_tail
from srl_interp.train.loop import Outcome, train
from srl_interp.train.tasks import Schedule
from srl_interp.train.token_files import open_tokens

from .records import describe_plain, open_run, training_fields


@plain_torch()
def pretrain(
    model: PlainSource = "tiny",
    *,
    text: TextSource = WIKITEXT,
    validation: TextSource = None,
    out: PathLike | None = None,
    epochs: int = 200,
    patience: int | None = 20,
    samples_per_epoch: int | None = None,
    sequence_length: int | None = None,
    batch_size: int = 64,
    learning_rate: float = 5e-4,
    warmup_steps: int = 500,
    decay: bool = False,
    label_smoothing: float = 0.1,
    max_steps: int | None = None,
    checkpoints: Checkpoints = 5,
    accumulation: int = 1,
    precision: Precision | None = None,
    device: str | None = None,
    save_every: float = 120,
    seed: int = 42,
    tokenizer: Any = None,
) -> Training:
    """Train a language model. The same call resumes a run that was killed, and only loads one that finished.

    Under `accelerate launch` it uses every process. The defaults are the paper's for Tiny.

    Args:
        model: A size of `custom_gpt`, or a plain decoder: a module, a hub id or a folder. A module is copied.
        text: "wikitext-103", or text files, or a folder of `.txt` files.
        validation: Held-out text. By default WikiText's own, or else the last 5% of `text`.
        out: The run's folder. By default, one under `runs/` that the settings name.
        epochs: The most epochs. Each ends with an evaluation.
        patience: Stop after this many epochs without a lower held-out perplexity.
        samples_per_epoch: Windows in an epoch, which start at random places. By default an epoch is one pass over the
            corpus.
        sequence_length: Tokens in a window. By default 512, or the model's context if that is less.
        batch_size: Windows a step, over all processes and accumulation steps together.
        learning_rate: AdamW's learning rate.
        warmup_steps: Steps over which the learning rate rises from zero.
        decay: Let the learning rate fall linearly to zero after the warm-up.
        label_smoothing: Applies to the training loss, not to perplexity.
        max_steps: Stop after this many steps.
        checkpoints: Keep a model every so many epochs, at steps 0, 1, 2, 4, ... (log), or not at all (0).
        accumulation: Parts into which each process cuts its share of a batch, to save memory.
        precision: Mixed precision. By default what `accelerate launch` was given, else bf16 on a GPU that has it.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        save_every: Seconds between saves of the state that a killed run resumes from.
        seed: Fixes everything that is drawn at random.
        tokenizer: A tokenizer, or its name or folder, for a model that names none.

    Returns:
        A `Training`, which every verb takes as a model.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("text.txt").write_text("The cook burned the rice. " * 200)
        >>> si.pretrain("pythia-70m", text="text.txt", sequence_length=16, batch_size=2, max_steps=2).steps
        2
    """
    schedule = Schedule(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        warmup_steps=warmup_steps,
        decay=decay,
        patience=patience,
        max_steps=max_steps,
        seed=seed,
        accumulation=accumulation,
        precision=precision,
        device=device,
        checkpoints=checkpoints,
        save_every=save_every,
    )
    corpus = open_text(text)
    held_source = WIKITEXT if validation is None and corpus.name == WIKITEXT else validation
    held = None if held_source is None else open_text(held_source, "validation")
    if isinstance(model, str) and model in SIZES:  # as with a short name, a folder of that name is "./tiny"
        plain = replace(
            load_plain(custom_gpt(cast("Size", model), seed=seed), tokenizer=tokenizer), name=f"custom GPT {model}"
        )
    else:
        plain = load_plain(model, tokenizer=tokenizer)
    length = min(512, plain.context) if sequence_length is None else check_count("sequence_length", sequence_length)
    samples = None if samples_per_epoch is None else check_count("samples_per_epoch", samples_per_epoch)
    settings = {
        "title": "Pre-training",
        "model": describe_plain(plain),
        "data": {"name": corpus.name, "hash": corpus.identity},
        "validation": held and {"name": held.name, "hash": held.identity},
        "sequence_length": length,
        "samples_per_epoch": samples,
        "label_smoothing": label_smoothing,
    }
    run = open_run(out, "pretrain", settings, schedule)
    run.check()
    # Before the processes are joined: NCCL gives up on a peer that keeps the others waiting for ten minutes.
    tokens = open_tokens(corpus, plain.tokenizer)
    parts = (tokens, open_tokens(held, plain.tokenizer)) if held else split_tail(tokens)
    fuse_activations(plain.module)
    task = LanguageTask(plain, *parts, length, samples, label_smoothing)

    def conclude(outcome: Outcome) -> Training:
        history = outcome.history
        metrics = {"perplexity": history.epochs[history.best_epoch - 1]["perplexity"], "corpus_tokens": len(parts[0])}
        return Training(**training_fields(run, outcome, settings, schedule), metrics=metrics)

    return train(task, schedule, run, "Pre-training", conclude)
