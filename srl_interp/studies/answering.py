"""`ask`: put a question to a fine-tuned model."""

from typing import Any

import torch

from srl_interp.data.examples import Example
from srl_interp.data.spans import clean_text
from srl_interp.engine.batching import Batch
from srl_interp.engine.encoding import encode
from srl_interp.engine.passes import read_layers
from srl_interp.models.loading import load_model
from srl_interp.readouts.spans import best_spans, find_span_head
from srl_interp.support.errors import DataError


@torch.no_grad()
def ask(model: Any, sentence: str, question: str) -> str:
    """The words of `sentence` with which a model from `finetune` answers `question`."""
    loaded = load_model(model)
    head, sentence, question = find_span_head(loaded), clean_text(sentence), clean_text(question)
    if not sentence or not question:
        raise DataError("ask needs a sentence and a question, and one of them is empty.")
    example = Example(sentence=sentence, question=question, answers=((0, len(sentence)),), role="", sentence_id="")
    items, reasons = encode(loaded, [example])
    if reasons:
        raise DataError(f"This sentence cannot be asked about: {reasons[0]} ({loaded.context} tokens).")
    batch = Batch.of(items, loaded.tokenizer.padding, loaded.device)
    state = read_layers(loaded, batch, [loaded.n_layers])[loaded.n_layers]
    first, last = (best_spans(head.log_probs(state, batch))[0, 0] - items[0].start).tolist()
    return sentence[slice(*items[0].characters(first, last))]
