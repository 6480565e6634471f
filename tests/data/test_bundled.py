"""The data that comes with the package is spelt rightly, and gives no cause for a warning."""

import lemminflect
import pytest

import srl_interp as si
from srl_interp.data.bundled.constructions import CHANGES, COLLISIONS, GIVING
from srl_interp.data.bundled.minimal_pairs import VERBS, verb_forms
from srl_interp.data.stimuli.loading import BUNDLED
from srl_interp.scoring.questions import open_questions


def test_every_generated_verb_form_is_in_the_dictionary():
    entries = [*COLLISIONS, *GIVING, *CHANGES, *VERBS]
    for base, past, participle in map(verb_forms, entries):
        assert past in lemminflect.getInflection(base, "VBD")
        assert participle in lemminflect.getInflection(base, "VBN")


@pytest.mark.parametrize("name", ["constructions", "minimal-pairs"])
@pytest.mark.parametrize("split", ["dev", "test"])
def test_a_bundled_corpus_raises_no_warning(gpt2, name, split):
    corpus = si.load_data(name)
    questions = open_questions(gpt2, si.Protocol.named("standard"), corpus, split=split)
    assert len(questions.splits.train) == len(corpus.train)
    assert questions.warnings() == []


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_stimuli_raise_no_warning(gpt2, name):
    assert si.surprisal(gpt2, name, twin=not name.startswith("who")).warnings == ()
