"""`by=` on sentences, and designs of more than two factors."""

from itertools import product

import pandas as pd
import pytest

import srl_interp as si

NOUNS = ["doctor", "nurse", "pilot", "farmer"]


def design():
    """Plausibility × voice × length, within items that are of two kinds."""
    rows = []
    for noun, sense, voice, length in product(NOUNS, ("good", "bad"), ("active", "passive"), ("short", "long")):
        verb = "praised" if voice == "active" else "was praised by"
        sentence = f"The {'old ' * (length == 'long')}{noun} {verb} the {'judge' if sense == 'good' else 'soup'}."
        kind = "medical" if noun in NOUNS[:2] else "other"
        rows.append({"item": noun, "sense": sense, "Form": voice, "length": length, "kind": kind, "sentence": sentence})
    return pd.DataFrame(rows)


@pytest.mark.parametrize("columns", [None, {"condition": "sense"}, {"condition": "sense", "within": "Form"}])
def test_each_level_of_a_third_factor_gets_the_tables_of_its_own_rows(gpt2, columns):
    table = design()
    result = si.surprisal(gpt2, table, columns=columns, by="length")
    means = (
        result.examples().assign(**table[["sense", "Form"]]).groupby(["length", "sense", "Form"])["surprisal"].mean()
    )
    for level in ("long", "short"):
        cells = result.to_frame("cells").query("group == @level").set_index(["first", "second"])["surprisal"]
        assert cells.to_dict() == pytest.approx(means[level].to_dict())
        interaction = result.to_frame("factors").query("group == @level and effect == 'interaction'")["difference"]
        assert abs(interaction.item()) == pytest.approx(abs(means[level] @ [1, -1, -1, 1]), abs=1e-4)
    assert ", at long, over the sentence" in str(result) and {"factors", "factors 2"} <= set(result.figures())
    assert si.load_result(result.save("result.json")) == result
    assert "With by='length'" in " ".join(si.surprisal(gpt2, table, columns=columns).warnings)


def test_by_gives_the_contrast_at_each_level_of_any_columns(gpt2):
    result = si.surprisal(gpt2, design(), columns={"condition": "sense", "within": "Form"}, by=["kind", "form"])
    means = result.examples().groupby(["kind", "within", "condition"])["surprisal"].mean().unstack()
    groups = result.to_frame("groups")
    assert list(groups["group"]) == [", ".join(levels) for levels in means.index]
    assert list(groups["difference"]) == pytest.approx(list(means["bad"] - means["good"]))


@pytest.mark.parametrize(
    ("source", "by", "message"),
    [
        (design(), "lenght", "Did you mean 'length'"),
        (design(), "kind", "No level of by= has two conditions"),
        ([{"prompt": "It is", "answer": "a", "foil": "b", "list": 1}], "lst", "Did you mean 'list'"),
        (["The doctor left."], "length", "these are plain sentences"),
    ],
)
def test_by_applies_or_is_refused(gpt2, source, by, message):
    with pytest.raises(si.SrlInterpError, match=message):
        si.surprisal(gpt2, source, by=by)
