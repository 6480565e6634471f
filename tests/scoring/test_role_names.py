"""What a corpus calls its roles changes no figure and no verdict, as long as it marks its subjects."""

import random
import re
from dataclasses import replace

import pandas as pd
import pytest

import srl_interp as si
from srl_interp.data.crossing import commonest_subject, find_crossing, find_rival_roles
from srl_interp.scoring.questions import open_questions

ROLES = ("Agent", "Theme", "Recipient")
RENAMINGS = [
    ("Theme", "Agent", "Recipient"),
    ("Zeuge", "Stimulus", "Agent"),
    ("Patient", "Goal", "Theme"),
]
NOUNS = "the cook|a nurse|the old judge|my friend|the pilot|a young farmer|the dog|our teacher".split("|")
VERBS = "shown offered sent promised introduced".split()
FRAMES = [
    "[{0}, subject: {a}] had [V: {verb}] [{1}: {b}] to [{2}: {c}].",
    "[{1}, subject: {b}] was [V: {verb}] to [{2}: {c}] by [{0}: {a}].",
    "[{2}, subject: {c}] was [V: {verb}] [{1}: {b}] by [{0}: {a}].",
]


def corpus_with(names, seed):
    """Three roles that tie in every count, so that whatever breaks a tie by name is found out."""
    draw = random.Random(seed)
    rows = []
    for item in range(24):
        a, b, c = draw.sample(NOUNS, 3)
        for voice, frame in zip(("active", "passive", "passive"), FRAMES, strict=True):
            sentence = f"On day {item}, " + frame.format(*names, a=a, b=b, c=c, verb=draw.choice(VERBS))
            rows.append({"sentence": sentence, "item": item, "voice": voice, "split": "train" if item % 2 else "dev"})
    draw.shuffle(rows)
    return si.load_data(rows)


def tables_of(result, names):
    """Each of a result's tables, with the roles' numbers for their names, and its rows in a fixed order."""
    name = re.compile(rf"\b({'|'.join(names)})\b")

    def numbered(cell):
        return name.sub(lambda match: f"role {names.index(match[0])}", cell) if isinstance(cell, str) else cell

    tables = {}
    for title in result.tables:
        table = result.to_frame(title).map(numbered).rename(columns=numbered)
        tables[title] = table.loc[table.astype(str).sort_values(list(table.columns)).index].reset_index(drop=True)
    return tables


STUDIES = {
    "neurons": lambda model, role, **common: si.ablate(model, role, count=4, controls=3, by="voice", **common),
    "subspace": lambda model, role, **common: si.ablate(model, role, target="subspace", controls=2, layer=2, **common),
    "layers": lambda model, role, **common: si.probe_layers(model, twin=False, **common),
    "neuron map": lambda model, role, **common: si.find_neurons(model, points=10, **common),
}


@pytest.mark.parametrize(
    ("study", "seed"),
    [("neurons", 0), ("neurons", 1), ("neurons", 2), ("subspace", 0), ("layers", 1), ("neuron map", 2)],
)
def test_renaming_the_roles_changes_nothing_but_the_names(gpt2, study, seed):
    names = RENAMINGS[seed]
    run = STUDIES[study]
    before = run(gpt2, ROLES[seed], data=corpus_with(ROLES, seed), seed=seed, cache=False)
    after = run(gpt2, names[seed], data=corpus_with(names, seed), seed=seed, cache=False)

    expected = tables_of(before, ROLES)
    found = tables_of(after, names)
    assert found.keys() == expected.keys()
    for title in expected:
        pd.testing.assert_frame_equal(found[title], expected[title], check_exact=True, obj=title)

    if isinstance(before, si.Ablation):
        renamed = dict(zip(ROLES, names, strict=True))
        findings = [re.sub("|".join(ROLES), lambda match: renamed[match[0]], line) for line in before.findings()]
        assert after.findings() == findings
        assert len(after.to_frame("cells")) == 4


@pytest.mark.parametrize("names", RENAMINGS)
def test_ties_between_roles_go_by_the_text_and_not_by_name(names):
    def choices(names):
        corpus = corpus_with(names, seed=0)
        rivals = find_rival_roles(corpus.examples)
        chosen = [*corpus.roles, commonest_subject(corpus.examples), *(rivals[role] for role in names)]
        chosen += [find_crossing(corpus.examples, role, least=5).rival for role in names]
        return [names.index(role) for role in chosen]

    assert choices(names) == choices(ROLES)


def test_a_renamed_copy_of_the_default_corpus_gets_the_probe_of_the_stored_studies(gpt2):
    everyday = si.load_data("everyday")
    alphabetical = sorted(everyday.roles)
    renamed = dict(zip(alphabetical, reversed(alphabetical), strict=True))
    copy = si.load_data([replace(example, role=renamed[example.role]) for example in everyday.examples])

    for corpus, order in ((everyday, alphabetical), (copy, alphabetical[::-1])):
        assert list(open_questions(gpt2, si.Protocol(), corpus).fitted_roles) == order
    assert commonest_subject(everyday.train) == "Agent"


def test_a_question_that_is_made_from_a_roles_name_is_reported(gpt2):
    corpus = corpus_with(ROLES, seed=0)
    for protocol, is_reported in (("standard", True), ("crossed", False)):
        warnings = open_questions(gpt2, si.Protocol.named(protocol), corpus).warnings()
        assert any("Other names for the roles" in warning for warning in warnings) == is_reported
