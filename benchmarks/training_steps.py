"""The time of a training step: srl-interp's, the `transformers` Trainer's, and that of its matrix products alone.

Fine-tuning is of all of Pythia-70M, on batches of 32 QA-SRL questions. Pre-training is of Tiny, on 16 × 512 tokens.
Batches of questions differ in length, so each time is for 1,000 tokens that are no padding. `workloads.py` runs each
of these functions in a process of its own.
"""

import time
from contextlib import suppress
from pathlib import Path

import torch
import transformers

import srl_interp as si
from srl_interp.models.plain import load_plain

try:
    from srl_interp.engine.inputs import encode
    from srl_interp.training.pretrain import NextTokenObjective
    from srl_interp.training.spans import SpanObjective
except ImportError:  # `--release` names a checkout of 0.3
    from srl_interp.train.language import LanguageTask as NextTokenObjective
    from srl_interp.train.spans import SpanTask as SpanObjective

PYTHIA, QUESTIONS = "EleutherAI/pythia-70m", 32
WINDOWS, LENGTH = 16, 512
CUSTOM_SIZES = {512: "base", 768: "medium"}
MULTIPLIED_WEIGHTS = {"finetune": 6 * 12 * 512**2, "pretrain": 2 * 12 * 128**2 + 128 * 30522}


class Timed(Exception):
    """Ends a run once enough of its steps have been timed."""


def now():
    """On one thread this is the processor's time, to which other programs add little."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    elif torch.get_num_threads() == 1:
        return time.process_time()
    return time.perf_counter()


class Clock:
    """Times whole steps, from the start of one forward pass to that of the next. The first step warms up."""

    def __init__(self, steps):
        self.steps = steps
        self.starts = []
        self.tokens = []

    def start_step(self, tokens):
        self.starts.append(now())
        if len(self.starts) == self.steps + 2:
            raise Timed
        self.tokens.append(tokens)

    def seconds(self):
        return (self.starts[-1] - self.starts[1]) / sum(self.tokens[1:]) * 1000


def time_task(kind, count_tokens, run, steps):
    clock, forward = Clock(steps), kind.forward

    def timed_forward(task, rows):
        clock.start_step(count_tokens(task, rows))
        return forward(task, rows)

    kind.forward = timed_forward
    with suppress(Timed):
        run()
    return clock.seconds()


def time_trainer(model, rows, steps, collate=None, **options):
    clock = Clock(steps)

    class TimedTrainer(transformers.Trainer):
        def training_step(self, model, inputs, *rest):
            clock.start_step(int(inputs["attention_mask"].sum()))
            return super().training_step(model, inputs, *rest)

    options = transformers.TrainingArguments("out", save_strategy="no", report_to=[], disable_tqdm=True, **options)
    with suppress(Timed):
        TimedTrainer(model, options, train_dataset=rows, data_collator=collate).train()
    return clock.seconds()


def finetune_ours(steps):
    def count_tokens(task, rows):
        return sum(len(task.items[row]) for row in rows)

    return time_task(
        SpanObjective, count_tokens, lambda: si.finetune(PYTHIA, data="qasrl", batch_size=QUESTIONS), steps
    )


def finetune_trainer(steps):
    """The same questions, with each batch padded to its longest."""
    items, _ = encode(load_plain(PYTHIA), si.load_data("qasrl").train)
    rows = [
        {
            "input_ids": item.ids.tolist(),
            "start_positions": item.start + item.gold[0],
            "end_positions": item.start + item.gold[1],
        }
        for item in items
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(PYTHIA, pad_token="<|endoftext|>")
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(PYTHIA, dtype=torch.float32)
    collate = transformers.DataCollatorWithPadding(tokenizer)
    return time_trainer(model, rows, steps, collate, per_device_train_batch_size=QUESTIONS, learning_rate=1e-5)


def pretrain_ours(steps, size="tiny", length=LENGTH):
    Path("text.txt").write_text("\n".join(example.sentence for example in si.load_data("minimal-pairs").examples))
    options = {"text": "text.txt", "batch_size": WINDOWS, "samples_per_epoch": WINDOWS * (steps + 2), "checkpoints": 0}
    options["sequence_length"] = length
    return time_task(NextTokenObjective, NextTokenObjective.terms, lambda: si.pretrain(size, **options), steps)


def pretrain_custom(width):
    """The custom GPT of this width, on the short windows of the recipes for a CPU."""
    return pretrain_ours(3, CUSTOM_SIZES[width], length=128)


def pretrain_trainer(steps):
    """The same model, batch and smoothed loss. Token values do not change the cost."""
    windows = torch.randint(1000, 30000, (WINDOWS * (steps + 2), LENGTH))
    rows = [{"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids} for ids in windows]
    options = {"per_device_train_batch_size": WINDOWS, "label_smoothing_factor": 0.1}
    return time_trainer(si.custom_gpt("tiny"), rows, steps, **options)


def product_rates():
    """Operations a second in a product of large float32 matrices, for each library that torch has."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    size = 1024 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device)
    ways = {"default": lambda: torch.nn.functional.linear(matrix, matrix)}
    if device == "cpu" and torch.backends.mkldnn.is_available():
        ways["oneDNN"] = lambda: torch.ops.mkldnn._linear_pointwise(matrix, matrix, None, "none", [], "")

    rates = {}
    for name, multiply in ways.items():
        multiply()
        start = now()
        for _ in range(20):
            multiply()
        rates[name] = 20 * 2 * size**3 / (now() - start)
    return rates


def bare_seconds(step, rate):
    """For 1,000 tokens. A weight takes two operations forward and four backward; attention's own are left out."""
    return 1000 * 6 * MULTIPLIED_WEIGHTS[step] / rate
