"""`ask`: put a question to a fine-tuned model."""

from srl_interp.data.examples import Example
from srl_interp.data.spans import clean_text
from srl_interp.engine.cache import Cache
from srl_interp.engine.encoding import encode
from srl_interp.engine.runner import Runner
from srl_interp.models.loading import load_model
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.kinds import ModelSource
from srl_interp.readouts.linear import OwnReadout
from srl_interp.support.errors import DataError


@plain_torch()
def ask(model: ModelSource, sentence: str, question: str) -> str:
    """Put a question about a sentence to a fine-tuned model.

    Args:
        model: A run of `finetune`, or its folder.
        sentence: The sentence.
        question: The question.

    Returns:
        The words of the sentence with which the model answers.

    Examples:
        >>> run = si.finetune("pythia-70m", data="minimal-pairs", limit=40, regime="head", epochs=1)
        >>> si.ask(run, "The cook left.", "Who left?") in "The cook left."
        True
    """
    loaded = load_model(model)
    readout, sentence, question = OwnReadout.load(loaded), clean_text(sentence), clean_text(question)
    if not sentence or not question:
        raise DataError("ask needs a sentence and a question, and one of them is empty.")
    example = Example(sentence=sentence, question=question, answers=((0, len(sentence)),), role="", sentence_id="")
    items, reasons = encode(loaded, [example])
    if reasons:
        raise DataError(f"This sentence cannot be asked about: {reasons[0]} ({loaded.context} tokens).")
    (evidence,) = Runner(loaded, Cache(None)).run(items, loaded.n_layers, [None], readout.evidence, "Answering")
    return readout.answers(items, evidence)[0]
