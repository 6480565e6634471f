"""`pretrain`: next-token training of any decoder, or of one of the first paper's small GPTs (`custom_gpt`).

Memory grows with neither the corpus nor the vocabulary. The text is read as a stream, and tokenised once into a
memory-mapped file. The loss is taken a few tokens at a time, so that a batch's logits are never held.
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
from srl_interp.models.tokenizers import Tokenizer
from srl_interp.models.torch_state import linear, plain_torch, seeded, uses_onednn
from srl_interp.protocol import Checkpoints, Precision, Size
from srl_interp.support.files import PathLike, atomic, cache_home
from srl_interp.support.progress import progress
from srl_interp.support.values import digest, generator
from srl_interp.training.loop import (
    EVALUATION_TOKENS,
    Objective,
    Outcome,
    Rows,
    Schedule,
    describe_plain,
    open_run,
    split_into,
    train,
    training_fields,
)
from srl_interp.training.results import Training

Tokens = Int[np.ndarray, " token"]
Hidden = Float[Tensor, "token width"]
Unembedding = Float[Tensor, "vocabulary width"]
Targets = Int[Tensor, " token"]

WIKITEXT = "wikitext-103"
DEFAULT_SEQUENCE_LENGTH = 512
HELD_OUT_SHARE = 0.05
MOST_HELD_OUT_TOKENS = 250_000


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
    if sequence_length is not None:
        sequence_length = check_count("sequence_length", sequence_length)
    if samples_per_epoch is not None:
        samples_per_epoch = check_count("samples_per_epoch", samples_per_epoch)
    if not 0 <= label_smoothing < 1:
        raise OptionError(f"label_smoothing must be from 0 to below 1, not {label_smoothing}.")

    training_text = open_text(text, "train")
    if validation is None and training_text.name == WIKITEXT:
        validation = WIKITEXT
    validation_text = None if validation is None else open_text(validation, "validation")

    plain = _load_decoder(model, tokenizer, seed)
    if sequence_length is None:
        sequence_length = min(DEFAULT_SEQUENCE_LENGTH, plain.context)
    if sequence_length > plain.context:
        raise OptionError(
            f"sequence_length is {sequence_length}, but the model's context is {plain.context} tokens. Lower it."
        )

    settings = {
        "title": "Pre-training",
        "model": describe_plain(plain),
        "data": training_text.describe(),
        "validation": None if validation_text is None else validation_text.describe(),
        "sequence_length": sequence_length,
        "samples_per_epoch": samples_per_epoch,
        "label_smoothing": label_smoothing,
    }
    run = open_run(out, "pretrain", settings, schedule)
    run.check()

    # Tokenise before the processes are joined: NCCL gives up on a peer that keeps the others waiting for ten minutes.
    tokens = open_tokens(training_text, plain.tokenizer)
    if validation_text is None:
        tokens, held_tokens = split_tail(tokens)
    else:
        held_tokens = open_tokens(validation_text, plain.tokenizer)

    fuse_activations(plain.module)
    objective = NextTokenObjective(
        plain, tokens, held_tokens, length=sequence_length, samples=samples_per_epoch, smoothing=label_smoothing
    )

    def conclude(outcome: Outcome) -> Training:
        best = outcome.history.epochs[outcome.history.best_epoch - 1]
        return Training(
            **training_fields(run, outcome, settings, schedule),
            metrics={"perplexity": best["perplexity"], "corpus_tokens": len(tokens)},
        )

    return train(objective, schedule, run, "Pre-training", conclude)


def _load_decoder(model: PlainSource, tokenizer: Any, seed: int) -> Plain:
    # A size wins over a folder of the same name, as a model's short name does. The folder is "./tiny".
    if isinstance(model, str) and model in SIZES:
        plain = load_plain(custom_gpt(cast("Size", model), seed=seed), tokenizer=tokenizer)
        return replace(plain, name=f"custom GPT {model}")

    plain = load_plain(model, tokenizer=tokenizer)
    if not plain.causal:
        raise ModelError(f"pretrain predicts the next token, which {plain.name} does not. Pass a GPT-style model.")
    if getattr(plain.module.get_output_embeddings(), "bias", None) is not None:
        raise ModelError(
            f"The output layer of {plain.name} has a bias, which pretrain's loss leaves out. Pass a model without one."
        )
    return plain


def split_tail(tokens: Tokens) -> tuple[Tokens, Tokens]:
    """Hold out the end of a corpus that has no validation text."""
    held_count = max(2, int(len(tokens) * HELD_OUT_SHARE))
    cut = len(tokens) - min(held_count, MOST_HELD_OUT_TOKENS)
    return tokens[:cut], tokens[cut:]


class NextTokenObjective(Objective):
    """Next-token prediction on windows of `length` tokens. A row is the position at which a window starts.

    An epoch's windows tile the text, in a random order. Given a number of `samples`, they start anywhere instead.
    """

    def __init__(
        self, plain: Plain, tokens: Tokens, held: Tokens, *, length: int, samples: int | None, smoothing: float
    ) -> None:
        super().__init__()
        if len(tokens) <= length or len(held) < 2:
            raise DataError(
                f"The corpus is too small: it has {len(tokens)} training and {len(held)} held-out tokens, for windows "
                f"of {length}. Add text, or lower sequence_length."
            )

        self.plain = plain
        self.module = plain.module.requires_grad_(True)
        self.tokens = tokens
        self.length = length
        self.held = held
        self.held_length = min(length, len(held) - 1)
        self.samples = samples
        self.smoothing = smoothing

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        random = generator("windows", seed, epoch)
        last_start = len(self.tokens) - self.length - 1  # a window needs one more token, as its last target
        if self.samples:
            return split_into(random.integers(last_start + 1, size=self.samples), size)

        # The tiles are shifted at random, so that each epoch leaves out other tokens at the two ends.
        count, spare = divmod(len(self.tokens), self.length)
        starts = self.length * np.arange(count) + random.integers(spare + 1)
        return split_into(random.permutation(np.minimum(starts, last_start)), size)

    def terms(self, rows: Rows) -> int:
        return len(rows) * self.length

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        hidden, targets = self._run_windows(self.tokens, rows, self.length)
        return smoothed_loss(hidden, self.module.get_output_embeddings().weight, targets, self.smoothing)

    def held_out(self) -> Sequence[Rows]:
        starts = np.arange(0, len(self.held) - self.held_length, self.held_length)
        batch_count = min(len(starts), math.ceil(len(self.held) / EVALUATION_TOKENS))
        return np.array_split(starts, batch_count)

    def measure(self, rows: Rows) -> Sequence[float]:
        hidden, targets = self._run_windows(self.held, rows, self.held_length)
        return log_loss(hidden, self.module.get_output_embeddings().weight, targets), len(targets)

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        summed_loss, token_count = totals
        loss = summed_loss / token_count
        perplexity = math.exp(loss) if loss < 700 else math.inf  # beyond that, math.exp raises
        return {"score": -loss, "perplexity": perplexity}

    def export(self, folder: Path) -> None:
        self.plain.save(folder)

    def _run_windows(self, tokens: Tokens, starts: Rows, length: int) -> tuple[Hidden, Targets]:
        """The last hidden state at each position of the windows, and the token that follows it."""
        positions = starts[:, None] + np.arange(length + 1)
        windows = torch.from_numpy(tokens[positions].astype(np.int64)).to(self.device)
        inputs, targets = windows[:, :-1], windows[:, 1:]

        output = self.module.base_model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False)
        return output[0].flatten(0, 1), targets.flatten()


# The first paper's GPTs have GPT-2's architecture, and BERT's uncased vocabulary.

BERT_TOKENIZER = "google-bert/bert-base-uncased"
_BERT_VOCABULARY = 30522
_BERT_PAD = 0
_BERT_CLS = 101
_BERT_SEP = 102
_HEAD_WIDTH = 64


class Shape(NamedTuple):
    layers: int
    width: int
    dropout: float


SIZES = {
    "tiny": Shape(layers=2, width=128, dropout=0.05),
    "small": Shape(layers=4, width=256, dropout=0.1),
    "base": Shape(layers=6, width=512, dropout=0.1),
    "medium": Shape(layers=8, width=768, dropout=0.1),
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
    name = str(size).lower()
    check_choice("size", name, SIZES)
    shape = SIZES[name]

    context = check_count("context", context, 2)
    layers = shape.layers if layers is None else check_count("layers", layers)
    width = shape.width if width is None else check_count("width", width)

    if heads is None:
        heads = width // _HEAD_WIDTH if width % _HEAD_WIDTH == 0 else 1
    heads = check_count("heads", heads)
    if width % heads:
        raise OptionError(f"width ({width}) must be a multiple of heads ({heads}).")

    if dropout is None:
        dropout = shape.dropout
    if not 0 <= dropout < 1:
        raise OptionError(f"dropout must be from 0 to below 1, not {dropout}.")

    config = transformers.GPT2Config(
        vocab_size=_BERT_VOCABULARY,
        n_positions=context,
        n_layer=layers,
        n_embd=width,
        n_head=heads,
        embd_pdrop=dropout,
        attn_pdrop=dropout,
        resid_pdrop=dropout,
        pad_token_id=_BERT_PAD,
        bos_token_id=_BERT_CLS,
        eos_token_id=_BERT_SEP,
        **{TOKENIZER_KEY: BERT_TOKENIZER},
    )
    with seeded(seed):
        return transformers.GPT2LMHeadModel(config)


# Text, read as a stream of lines.

_WIKITEXT_ON_HUB = ("Salesforce/wikitext", "wikitext-103-raw-v1")
_GZIP_MARK = b"\x1f\x8b"


@dataclass(frozen=True)
class Text:
    """A corpus that has not been read yet. `identity` changes whenever its content does."""

    name: str
    identity: str
    lines: Callable[[], Iterator[str]]

    def describe(self) -> dict[str, str]:
        """What a run's settings say of the text."""
        return {"name": self.name, "hash": self.identity}


def open_text(source: Any, split: str) -> Text:
    """A split of WikiText-103, or else all of a text file, of a folder of `.txt` files or of a list of those.

    Files may be gzipped.
    """
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    if sources == [WIKITEXT]:
        return Text(WIKITEXT, f"{_WIKITEXT_ON_HUB} {split}", lambda: _wikitext_lines(split))

    files = _find_files(sources)
    return Text(
        name=", ".join(Path(place).name for place in sources),
        identity=_hash_files(files),
        lines=lambda: chain.from_iterable(_file_lines(file) for file in files),
    )


def _wikitext_lines(split: str) -> Iterator[str]:
    import datasets

    try:
        rows = datasets.load_dataset(*_WIKITEXT_ON_HUB, split=split)
    except Exception as error:
        raise DataError(
            f"Cannot download WikiText-103 ({first_line(error)}). Check the network, or pass text files as text=."
        ) from error

    for batch in rows.iter(4096):
        yield from batch["text"]


def _find_files(sources: Sequence[PathLike]) -> list[Path]:
    files: list[Path] = []
    for source in sources:
        path = Path(os.path.expandvars(source)).expanduser()
        if not path.exists():
            raise DataError(f"There is no text at {path}. Pass text files, a folder of .txt files, or {WIKITEXT!r}.")
        if path.is_dir():
            files += sorted([*path.rglob("*.txt"), *path.rglob("*.txt.gz")])
        else:
            files.append(path)

    if not files:
        places = ", ".join(map(str, sources)) or "it"
        raise DataError(f"The corpus is empty: there are no .txt files in {places}.")
    return files


def _hash_files(files: Sequence[Path]) -> str:
    state = hashlib.sha256()
    for file in files:
        try:
            with file.open("rb") as handle:
                state.update(hashlib.file_digest(handle, "sha256").digest())
        except OSError as error:
            raise DataError(f"Cannot read {file}: {error.strerror}.") from error
    return state.hexdigest()[:16]


def _file_lines(path: Path) -> Iterator[str]:
    lines_read = 0
    try:
        with path.open("rb") as handle:
            is_gzipped = handle.read(2) == _GZIP_MARK
        opener: Any = gzip.open if is_gzipped else open

        with opener(path, "rb") as handle:
            encoding = json.detect_encoding(handle.read(4))  # UTF-8, 16 or 32, with or without a byte-order mark

        with opener(path, "rt", encoding=encoding) as handle:
            while line := handle.readline(MAX_LINE):
                lines_read += 1
                if "\0" in line:
                    raise DataError(f"{path} has NUL bytes in line {lines_read}. This is not a text file.")
                yield line
    except UnicodeError as error:
        raise DataError(f"{path} is not valid text after line {lines_read}. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path} ({first_line(error)}).") from error


# The token file, which is made once for each text and tokenizer.

_TOKEN_FILE_VERSION = 1
_CHARACTERS_AT_A_TIME = 2**20


def open_tokens(text: Text, tokenizer: Tokenizer) -> Tokens:
    """The text's token ids, memory-mapped from the cache.

    Lines follow each other with no separator token, so the model first meets that token when it is fine-tuned.
    """
    cache = cache_home() / "tokens"
    folder = cache / digest(_TOKEN_FILE_VERSION, text.identity, tokenizer.definition())
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {cache}: {error.strerror}. Set SRL_INTERP_CACHE to another place.") from error

    dtype = np.dtype("<u2" if len(tokenizer) <= 2**16 else "<u4")
    with filelock.FileLock(folder / ".lock"):  # of several processes, one tokenises while the others wait
        path = _find_token_file(folder) or _write_token_file(text, tokenizer, folder, dtype)
        return np.memmap(path, dtype, "r")


def _find_token_file(folder: Path) -> Path | None:
    """A file is named by its size, so that one that was cut short is passed over, and made again."""
    for path in folder.glob("*.bin"):
        if path.stem == str(path.stat().st_size):
            return path
    return None


def _write_token_file(text: Text, tokenizer: Tokenizer, folder: Path, dtype: np.dtype[Any]) -> Path:
    draft = folder / f"{uuid.uuid4().hex}.draft"
    with atomic(draft) as scratch, scratch.open("wb") as file:
        for lines in progress(f"Tokenising {text.name}", _group_lines(text.lines())):
            ids = chain.from_iterable(tokenizer.encode_ids(lines))
            file.write(np.fromiter(ids, dtype).tobytes())
        if file.tell() == 0:
            raise DataError(f"The corpus is empty: {text.name} holds no text.")
    return draft.replace(folder / f"{draft.stat().st_size}.bin")


def _group_lines(lines: Iterator[str]) -> Iterator[list[str]]:
    """The lines that are not blank, in groups that the tokenizer can take at once."""
    group: list[str] = []
    characters = 0
    for line in lines:
        if not line.strip():
            continue
        group.append(line)
        characters += len(line)
        if characters >= _CHARACTERS_AT_A_TIME:
            yield group
            group = []
            characters = 0
    yield group


# Cross-entropy over a large vocabulary, a chunk of tokens at a time.
#
# A chunk's logits have a row for each word of the vocabulary and a column for each token, as the unembedding has a row
# for each word. On a CPU, the loss takes half as long again with the usual layout, which is the transposed one.

_LOGITS_ON_CPU = 2**22
"""How many logits a chunk has. On a CPU they are few enough to stay in the processor's cache."""
_LOGITS_ON_GPU = 2**27


class _Chunk(NamedTuple):
    rows: slice
    probabilities: Float[Tensor, "vocabulary token"]
    log_normalisers: Float[Tensor, " token"]
    target_logits: Float[Tensor, " token"]


def smoothed_loss(hidden: Hidden, weight: Unembedding, targets: Targets, smoothing: float) -> Float[Tensor, ""]:
    """Equal to `cross_entropy(hidden @ weight.T, targets, label_smoothing=smoothing, reduction="sum")`."""
    loss: Tensor = _SmoothedLoss.apply(hidden, weight, targets, smoothing)
    return loss


@torch.no_grad()
def log_loss(hidden: Hidden, weight: Unembedding, targets: Targets) -> float:
    """The summed loss without smoothing, from which perplexity follows."""
    chunks = _chunks(hidden, weight, targets)
    return float(sum((chunk.log_normalisers - chunk.target_logits).sum() for chunk in chunks))


class _SmoothedLoss(torch.autograd.Function):
    """Takes each chunk's gradients at once, in the forward pass, so that its logits can be dropped.

    The smoothed target puts `1 - smoothing` on the right token, and spreads `smoothing` evenly over the vocabulary. The
    even part needs no logits: the mean logit is the hidden state times the mean row of the unembedding.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Hidden, weight: Unembedding, targets: Targets, smoothing: float) -> Tensor:
        hidden = hidden.to(weight.dtype)
        mean_row = weight.mean(0)
        hidden_gradient = torch.empty_like(hidden)
        weight_gradient = torch.zeros_like(weight)

        loss = -smoothing * (hidden * mean_row).sum()
        for rows, probabilities, log_normalisers, target_logits in _chunks(hidden, weight, targets):
            loss += (log_normalisers - (1 - smoothing) * target_logits).sum()

            # The logits' gradient is the probabilities less the target. It is made in place.
            logit_gradient = probabilities
            each_token = torch.arange(len(target_logits), device=target_logits.device)
            logit_gradient[targets[rows], each_token] -= 1 - smoothing
            hidden_gradient[rows] = linear(weight.T, logit_gradient.T).T
            if uses_onednn() or torch.is_autocast_enabled(hidden.device.type):
                weight_gradient += linear(logit_gradient, hidden[rows].T)
            else:  # adding in place spares a copy as large as the unembedding
                weight_gradient.addmm_(logit_gradient.to(weight.dtype), hidden[rows])

        hidden_gradient -= smoothing * mean_row
        weight_gradient -= smoothing / len(weight) * hidden.sum(0)
        ctx.save_for_backward(hidden_gradient, weight_gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None]:
        hidden_gradient, weight_gradient = ctx.saved_tensors
        return hidden_gradient * scale, weight_gradient * scale, None, None


def _chunks(hidden: Hidden, weight: Unembedding, targets: Targets) -> Iterator[_Chunk]:
    most_logits = _LOGITS_ON_CPU if hidden.is_cpu else _LOGITS_ON_GPU
    size = max(1, most_logits // len(weight))
    if size > 16:
        size -= size % 16  # matrix products are fastest on such sizes

    for start in range(0, len(hidden), size):
        rows = slice(start, start + size)
        logits = linear(weight, hidden[rows])
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        target_logits = logits.gather(0, targets[None, rows])[0]

        # The softmax, step by step, so that it overwrites the logits.
        top_logits = logits.amax(0)
        exponentials = logits.sub_(top_logits).exp_()
        totals = exponentials.sum(0)
        probabilities = exponentials.div_(totals)
        yield _Chunk(rows, probabilities, top_logits + totals.log(), target_logits)
