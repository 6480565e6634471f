"""The paper's custom GPTs: GPT-2's architecture with BERT's uncased vocabulary.

Running text for pre-training, read as a stream so that memory does not grow with the corpus.

A text corpus as one memory-mapped file of token ids, made once for each text and tokenizer.

Cross-entropy over a large vocabulary, without ever holding a batch's logits.

Next-token prediction on windows of a token file.

`pretrain`: next-token training of a custom GPT, or of any decoder.
"""

import gzip
import hashlib
import json
import math
import os
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, cast

import filelock
import numpy as np
import torch
import transformers
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.arguments import PlainSource, TextSource
from srl_interp.data.files import MAX_LINE
from srl_interp.errors import DataError, ModelError, OptionError, StorageError, check_choice, check_count, first_line
from srl_interp.models.fused import fuse_activations
from srl_interp.models.names import TOKENIZER_KEY
from srl_interp.models.plain import Plain, load_plain
from srl_interp.models.products import linear
from srl_interp.models.tokenizers import Tokenizer
from srl_interp.models.torch_state import plain_torch, seeded
from srl_interp.protocol import Checkpoints, Precision, Size
from srl_interp.support.files import PathLike, atomic, cache_home
from srl_interp.support.progress import progress
from srl_interp.support.values import digest, generator
from srl_interp.training.loop import (
    EVALUATION_TOKENS,
    Outcome,
    Rows,
    Schedule,
    Task,
    describe_plain,
    open_run,
    train,
    training_fields,
)
from srl_interp.training.results import Training

TOKENIZER = "google-bert/bert-base-uncased"
VOCABULARY = 30522
_PAD, _CLS, _SEP = 0, 101, 102


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    dropout: float


SIZES: dict[str, Shape] = {
    "tiny": Shape(2, 128, 2, 0.05),
    "small": Shape(4, 256, 4, 0.1),
    "base": Shape(6, 512, 8, 0.1),
    "medium": Shape(8, 768, 12, 0.1),
}


def custom_gpt(
    size: Size = "tiny",
    *,
    layers: int | None = None,
    width: int | None = None,
    heads: int | None = None,
    dropout: float | None = None,
    context: int = 512,
    seed: int = 42,
) -> Any:
    """Make one of the first paper's small GPTs, untrained.

    Args:
        size: The paper's size.
        layers: The number of blocks, in place of the size's.
        width: The width, in place of the size's.
        heads: The number of attention heads. By default they are 64 wide, if the width allows.
        dropout: The dropout rate, in place of the size's.
        context: The most tokens that it takes.
        seed: Fixes the weights.

    Returns:
        A `GPT2LMHeadModel` with BERT's uncased vocabulary.

    Examples:
        >>> si.custom_gpt("tiny").num_parameters(exclude_embeddings=True)
        396800
    """
    check_choice("size", name := str(size).lower(), SIZES)
    preset = SIZES[name]
    width = preset.width if width is None else check_count("width", width)
    heads = (width // 64 if width % 64 == 0 else 1) if heads is None else check_count("heads", heads)
    dropout = preset.dropout if dropout is None else dropout
    if width % heads:
        raise OptionError(f"width ({width}) must be a multiple of heads ({heads}).")
    if not 0 <= dropout < 1:
        raise OptionError(f"dropout must be from 0 to below 1, not {dropout}.")
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=check_count("context", context, 2),
        n_layer=preset.layers if layers is None else check_count("layers", layers),
        n_embd=width,
        n_head=heads,
        embd_pdrop=dropout,
        attn_pdrop=dropout,
        resid_pdrop=dropout,
        pad_token_id=_PAD,
        bos_token_id=_CLS,
        eos_token_id=_SEP,
        **{TOKENIZER_KEY: TOKENIZER},
    )
    with seeded(seed):
        return transformers.GPT2LMHeadModel(config)


WIKITEXT = "wikitext-103"
_HUB_NAME = ("Salesforce/wikitext", "wikitext-103-raw-v1")


@dataclass(frozen=True)
class Text:
    """`identity` changes whenever the content does."""

    name: str
    identity: str
    lines: Callable[[], Iterator[str]]


def _file_lines(path: Path) -> Iterator[str]:
    count = 0
    try:
        with path.open("rb") as handle:
            opener: Any = gzip.open if handle.read(2) == b"\x1f\x8b" else open
        with opener(path, "rb") as handle:
            encoding = json.detect_encoding(handle.read(4))  # UTF-8, 16 or 32, with or without a mark
        with opener(path, "rt", encoding=encoding) as handle:
            while line := handle.readline(MAX_LINE):
                count += 1
                if "\0" in line:
                    raise DataError(f"{path}, line {count}: NUL bytes. This is not a text file.")
                yield line
    except UnicodeError as error:
        raise DataError(f"{path} is not valid text after line {count}. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path} ({first_line(error)}).") from error


def _wikitext(split: str) -> Text:
    def lines() -> Iterator[str]:
        import datasets

        try:
            rows = datasets.load_dataset(*_HUB_NAME, split=split)
        except Exception as error:
            raise DataError(
                f"Cannot download WikiText-103 ({first_line(error)}). Check the network, or pass text files as text=."
            ) from error
        for batch in rows.iter(4096):
            yield from batch["text"]

    return Text(WIKITEXT, f"{_HUB_NAME} {split}", lines)


def open_text(source: Any, split: str = "train") -> Text:
    """ "wikitext-103", or a text file, a folder of `.txt` files, or a list of those. Files may be gzipped."""
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    if sources == [WIKITEXT]:
        return _wikitext(split)
    files: list[Path] = []
    for path in (Path(os.path.expandvars(place)).expanduser() for place in sources):
        if not path.exists():
            raise DataError(f"There is no text at {path}. Pass text files, a folder of .txt files, or {WIKITEXT!r}.")
        files += sorted([*path.rglob("*.txt"), *path.rglob("*.txt.gz")]) if path.is_dir() else [path]
    if not files:
        raise DataError(f"The corpus is empty: there are no .txt files in {', '.join(map(str, sources)) or 'it'}.")
    state = hashlib.sha256()
    for file in files:
        try:
            with file.open("rb") as handle:
                state.update(hashlib.file_digest(handle, "sha256").digest())
        except OSError as error:
            raise DataError(f"Cannot read {file}: {error.strerror}.") from error
    name = ", ".join(Path(place).name for place in sources)
    return Text(name, state.hexdigest()[:16], lambda: (line for file in files for line in _file_lines(file)))


VERSION = 1
_CHARACTERS = 1 << 20


def open_tokens(text: Text, tokenizer: Tokenizer) -> Int[np.ndarray, " token"]:
    """Lines follow each other with no separator token, so the model first meets SEP when it is fine-tuned."""
    folder, key = cache_home() / "tokens", digest(VERSION, text.identity, tokenizer.definition())
    try:
        (folder / key).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(
            f"Cannot write {folder}: {error.strerror}. Set SRL_INTERP_CACHE to another place."
        ) from error
    with filelock.FileLock(folder / key / ".lock"):  # of several processes, one tokenises while the others wait
        return _open_or_make(text, tokenizer, folder, key)


def _open_or_make(text: Text, tokenizer: Tokenizer, folder: Path, key: str) -> Int[np.ndarray, " token"]:
    dtype = np.dtype("<u2" if len(tokenizer) <= 1 << 16 else "<u4")
    # A file's name holds its length, so one that was cut short is made again.
    whole = (path for path in folder.glob(f"{key}/*.bin") if path.stem == str(path.stat().st_size))
    if (path := next(whole, None)) is None:
        draft = folder / key / f"{uuid.uuid4().hex}.draft"
        with atomic(draft) as scratch, scratch.open("wb") as file:
            for lines in progress(f"Tokenising {text.name}", _groups(text.lines())):
                file.write(np.fromiter(chain.from_iterable(tokenizer.encode_ids(lines)), dtype).tobytes())
            if not file.tell():
                raise DataError(f"The corpus is empty: {text.name} holds no text.")
        path = draft.replace(draft.with_name(f"{draft.stat().st_size}.bin"))
    return np.memmap(path, dtype, "r")


def _groups(lines: Iterator[str]) -> Iterator[list[str]]:
    group, size = [], 0
    for line in filter(str.strip, lines):
        group.append(line)
        size += len(line)
        if size >= _CHARACTERS:
            yield group
            group, size = [], 0
    yield group


Hidden = Float[Tensor, "token width"]
Unembedding = Float[Tensor, "vocabulary width"]
Targets = Int[Tensor, " token"]


def _chunks(hidden: Hidden, weight: Unembedding, targets: Targets) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """For a few rows at a time: their place, their probabilities, log-normalisers and target logits.

    On a CPU the rows are few enough for their logits to stay in the processor's cache.
    """
    fitting = max(1, (1 << (22 if hidden.is_cpu else 27)) // len(weight))
    size = fitting - fitting % 16 if fitting > 16 else fitting
    for start in range(0, len(hidden), size):
        rows = slice(start, start + size)
        logits = linear(hidden[rows], weight)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        wanted, top = logits.gather(1, targets[rows, None])[:, 0], logits.amax(1)
        probabilities = torch.softmax(logits, 1, out=logits)
        yield rows, probabilities, top - probabilities.amax(1).log(), wanted


class _SmoothedLoss(torch.autograd.Function):
    """Takes each chunk's gradients at once, in the forward pass, so that its logits can be dropped."""

    @staticmethod
    def forward(ctx: Any, hidden: Hidden, weight: Unembedding, targets: Targets, smoothing: float) -> Tensor:
        hidden, centre = hidden.to(weight.dtype), weight.mean(0)
        for_hidden = torch.empty_like(hidden)
        for_weight = weight.new_zeros(weight.T.shape)  # transposed, so that the probabilities need not be
        loss = -smoothing * (hidden * centre).sum()
        for rows, probabilities, normaliser, wanted in _chunks(hidden, weight, targets):
            loss += (normaliser - (1 - smoothing) * wanted).sum()
            probabilities[torch.arange(len(wanted), device=wanted.device), targets[rows]] -= 1 - smoothing
            for_hidden[rows] = linear(probabilities, weight.T)
            for_weight += linear(hidden[rows].T, probabilities.T)
        # The uniform part of the target has a gradient in closed form.
        for_hidden -= smoothing * centre
        for_weight -= smoothing / len(weight) * hidden.sum(0)[:, None]
        ctx.save_for_backward(for_hidden, for_weight.T)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None]:
        for_hidden, for_weight = ctx.saved_tensors
        return for_hidden * scale, for_weight * scale, None, None


def smoothed_loss(hidden: Hidden, weight: Unembedding, targets: Targets, smoothing: float) -> Float[Tensor, ""]:
    """Equal to `cross_entropy(hidden @ weight.T, targets, label_smoothing=smoothing, reduction="sum")`."""
    loss: Tensor = _SmoothedLoss.apply(hidden, weight, targets, smoothing)
    return loss


@torch.no_grad()
def log_loss(hidden: Hidden, weight: Unembedding, targets: Targets) -> float:
    """The summed loss without smoothing, from which perplexity follows."""
    return float(sum((normaliser - wanted).sum() for _, _, normaliser, wanted in _chunks(hidden, weight, targets)))


HELD_OUT_SHARE = 0.05
HELD_OUT_MOST = 250_000
TokenFile = Int[np.ndarray, " token"]


def split_tail(tokens: TokenFile) -> tuple[TokenFile, TokenFile]:
    """Hold out the end of a corpus that has no validation text."""
    cut = len(tokens) - min(HELD_OUT_MOST, max(2, int(len(tokens) * HELD_OUT_SHARE)))
    return tokens[:cut], tokens[cut:]


class LanguageTask(Task):
    """A row is a window's first position.

    An epoch's windows tile the text, in a random order. With a number of `samples`, they start anywhere instead.
    """

    def __init__(
        self, plain: Plain, train: TokenFile, held: TokenFile, length: int, samples: int | None, smoothing: float
    ) -> None:
        super().__init__()
        if not plain.causal or getattr(plain.module.get_output_embeddings(), "bias", None) is not None:
            raise ModelError(f"pretrain predicts the next token, which {plain.name} does not. Pass a GPT-style model.")
        if length > plain.context:
            raise OptionError(f"sequence_length is {length}, but the model's context is {plain.context} tokens.")
        if not 0 <= smoothing < 1:
            raise OptionError(f"label_smoothing must be from 0 to below 1, not {smoothing}.")
        if len(train) <= length or len(held) < 2:
            raise DataError(
                f"The corpus is too small: {len(train)} training and {len(held)} held-out tokens, for windows of "
                f"{length}. Add text, or lower sequence_length."
            )
        self.plain, self.module = plain, plain.module.requires_grad_(True)
        self.tokens, self.held, self.length, self.smoothing = train, held, length, smoothing
        self.held_length = min(length, len(held) - 1)
        self.samples = samples

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        random, last_start = generator("windows", seed, epoch), len(self.tokens) - self.length - 1
        if self.samples:
            starts = random.integers(last_start + 1, size=self.samples)
        else:
            count, spare = divmod(len(self.tokens), self.length)
            tiles = self.length * np.arange(count) + random.integers(spare + 1)
            starts = random.permutation(np.minimum(tiles, last_start))
        return np.split(starts, range(size, len(starts), size))

    def terms(self, rows: Rows) -> int:
        return len(rows) * self.length

    def _predict(self, tokens: TokenFile, rows: Rows, length: int) -> tuple[Hidden, Unembedding, Targets]:
        windows = torch.from_numpy(tokens[rows[:, None] + np.arange(length + 1)].astype(np.int64)).to(self.device)
        inputs = windows[:, :-1]
        output = self.module.base_model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False)
        return output[0].flatten(0, 1), self.module.get_output_embeddings().weight, windows[:, 1:].flatten()

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        return smoothed_loss(*self._predict(self.tokens, rows, self.length), self.smoothing)

    def held_out(self) -> Sequence[Rows]:
        starts = np.arange(0, len(self.held) - self.held_length, self.held_length)
        return np.array_split(starts, min(len(starts), math.ceil(len(self.held) / EVALUATION_TOKENS)))

    def measure(self, rows: Rows) -> Sequence[float]:
        return log_loss(*self._predict(self.held, rows, self.held_length)), len(rows) * self.held_length

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        loss = totals[0] / totals[1]
        return {"score": -loss, "perplexity": math.exp(loss) if loss < 700 else math.inf}

    def export(self, folder: Path) -> None:
        self.plain.save(folder)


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
