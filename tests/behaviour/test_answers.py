"""The model's own answers to prompts, against plain `transformers` and planted rules."""

import copy

import numpy as np
import pytest
import torch
import transformers

import srl_interp as si
from srl_interp.models.tokenizers import Tokenizer
from tests import planted_answers as planted
from tests import tiny

PROMPTS = [
    {"prompt": "Anna was defeated by Tom. The trophy went to", "answer": "Tom", "foil": "Anna"},
    {"prompt": "The doctor praised the nurse, who thanked", "answer": "the old doctor", "foil": "the nurse"},
    {"prompt": "It was Bartholomew who left, not", "answer": "Wilhelmina", "foil": "him"},
]
EVENTS = [planted.EVENTS[0] | {"verb": verb, "participle": f"{verb}n"} for verb in planted.VERBS[:10]]
TEMPLATE = "{% for m in messages %}user: {{ m.content }}\n{% endfor %}{% if add_generation_prompt %}reply:\n{% endif %}"


@torch.no_grad()
def plain_log_prob(module, tokenizer, prompt, answer, chat=False):
    """A decoder's log-probability of the whole text, or an encoder's of the answer's tokens from left to right."""
    if module.config.model_type in tiny.ENCODERS:
        ids, start = torch.tensor(tokenizer(f"{prompt} {answer}").input_ids), len(tokenizer(prompt).input_ids) - 1
        total = 0.0
        for place in range(start, len(ids) - 1):
            masked = ids.clone()
            masked[place:-1] = tokenizer.mask_token_id
            total += module(masked[None]).logits[0, place].log_softmax(0)[ids[place]].item()
        return total
    if chat:
        turn = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], tokenize=False, add_generation_prompt=True
        )
        ids = tokenizer(turn + answer, add_special_tokens=False).input_ids
    else:
        ids = [
            tokenizer.bos_token_id or module.config.bos_token_id,
            *tokenizer(f"{prompt} {answer}", add_special_tokens=False).input_ids,
        ]
    ids = torch.tensor(ids)
    return module(ids[None]).logits[0, :-1].double().log_softmax(1).gather(1, ids[1:, None]).sum().item()


def assert_margins_agree(module, tokenizer, model, chat=False):
    found = si.surprisal(model, PROMPTS, unit="nats", chat=chat).examples()["margin"]
    sums = [
        [plain_log_prob(module, tokenizer, row["prompt"], row[k], chat) for k in ("answer", "foil")] for row in PROMPTS
    ]
    np.testing.assert_allclose(found, [answer - foil for answer, foil in sums], atol=1e-3)


@pytest.mark.core
@pytest.mark.parametrize("family", ["gpt2", "pythia", pytest.param("gemma2", marks=tiny.needs_bridge)])
def test_margins_are_those_of_the_plain_model(family):
    assert_margins_agree(tiny.module(family), tiny.tokenizer(family), tiny.load(family))


@pytest.mark.real
@pytest.mark.parametrize("name", ["gpt2", "roberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_margins_are_those_of_a_published_model(name):
    kind = transformers.AutoModelForMaskedLM if name == "roberta-base" else transformers.AutoModelForCausalLM
    module, tokenizer = (
        kind.from_pretrained(name, dtype=torch.float32),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    assert_margins_agree(module, tokenizer, si.load_model(module, tokenizer=tokenizer), chat="Instruct" in name)


def test_chat_puts_prompts_and_sentences_in_the_template_and_needs_one(gpt2):
    tokenizer, module = copy.deepcopy(tiny.tokenizer("gpt2")), tiny.module("gpt2")
    tokenizer.chat_template = TEMPLATE
    model = si.load_model(module, tokenizer=tokenizer)
    assert_margins_agree(module, tokenizer, model, chat=True)
    ids, start = torch.tensor(tokenizer.encode("user: The doctor left.")), len(tokenizer.encode("user:"))
    log_probs = module(ids[None]).logits[0, :-1].log_softmax(1).gather(1, ids[1:, None])[start - 1 :]
    words = si.surprisal(model, ["The doctor left."], unit="nats", chat=True).to_frame("words")
    assert list(words["word"]) == ["The", "doctor", "left."]
    assert words["surprisal"].sum() == pytest.approx(-log_probs.sum().item(), abs=1e-3)
    with pytest.raises(si.SrlInterpError, match="needs a chat template"):
        si.surprisal(gpt2, PROMPTS, chat=True)
    with pytest.raises(si.SrlInterpError, match="chat= does not apply"):
        si.ablate(model, data="minimal-pairs", chat=True)


def test_an_encoder_fills_a_mask_inside_the_prompt_and_a_decoder_refuses_one(gpt2):
    rows, tokenizer = (
        [{"prompt": "The [MASK] praised the nurse.", "answer": "was", "foil": "by"}],
        tiny.tokenizer("roberta"),
    )
    ids = [0, *tokenizer.encode("The"), tokenizer.mask_token_id, *tokenizer.encode(" praised the nurse."), 2]
    logits = tiny.module("roberta")(torch.tensor([ids])).logits[0, ids.index(tokenizer.mask_token_id)]
    expected = logits[tokenizer.encode(" was")] - logits[tokenizer.encode(" by")]
    found = si.surprisal(tiny.load("roberta"), rows, unit="nats").examples()["margin"][0]
    assert found == pytest.approx(expected.item(), abs=1e-4)
    with pytest.raises(si.SrlInterpError, match="cannot fill the mask"):
        si.surprisal(gpt2, rows)


@pytest.mark.parametrize(
    ("rule", "signs", "tracks"),
    [
        ("role", (1, 0, 0), "roles"),
        ("subject", (0, 1, 0), "position"),
        ("last name", (0, 0, -1), "position"),
        ("favourite", (0, 0, 0), "neither"),
    ],
)
def test_a_planted_rule_gets_its_scores_and_only_the_role_has_a_role_score(rule, signs, tracks):
    result = si.surprisal(planted.following(rule), EVENTS, unit="nats")
    roles, lead = result.to_frame("roles"), result.examples()["margin"].abs().mean()
    scores = roles.loc[0, ["role_score", "position_score", "order_score"]].to_numpy(float)
    np.testing.assert_allclose(scores, lead * np.array(signs), atol=1e-4)
    np.testing.assert_allclose(roles["role_score"], lead * signs[0], atol=1e-4)
    assert lead > 1 and result.tracks == tracks and abs(roles["twin_role_score"][0]) < 0.01


def test_the_untrained_model_can_be_left_out():
    whole, alone = (si.surprisal(planted.following("role"), planted.EVENTS, twin=twin) for twin in (True, False))
    assert alone.to_frame("roles").equals(whole.to_frame("roles").filter(regex="^(?!twin)"))
    assert "untrained" not in str(alone) and len(alone.plot().data) == len(whole.plot().data) - 1
    for stimuli in ("role-reversals", [{"prompt": "The doctor saw the", "answer": "nurse", "foil": "saw"}]):
        with pytest.raises(si.SrlInterpError, match="twin= does not apply"):
            si.surprisal(tiny.load("gpt2"), stimuli, twin=False)


def test_events_are_resampled_whole_whatever_their_order_or_the_limit(gpt2):
    events = [
        {**e.words, "agent_cue": e.cues[0], "theme_cue": e.cues[1]} for e in si.load_stimuli("who-did-what").rows[:7]
    ]
    result, turned = (si.surprisal(gpt2, rows, limit=140) for rows in (events, events[::-1]))
    by_event, first = (
        result.examples().groupby("item")["margin"].agg(["mean", "size"]),
        result.to_frame("roles").iloc[0],
    )
    assert list(by_event["size"]) == [32] * 5
    assert first["role_high"] - first["role_score"] == pytest.approx(2.776 * by_event["mean"].sem(), rel=0.06)
    assert turned.to_frame("roles")["role_high"][0] == pytest.approx(first["role_high"], abs=1e-5)


def swapped_cues(events):
    return [event | {"agent_cue": event["theme_cue"], "theme_cue": event["agent_cue"]} for event in events]


def test_a_role_score_that_is_clearly_below_zero_is_called_reversed():
    result = si.surprisal(planted.following("role"), swapped_cues(EVENTS), twin=False)
    assert result.tracks == "reversed" and "clearly reversed" in str(result)


@pytest.mark.parametrize(
    ("rule", "events", "reason"),
    [
        ("role", swapped_cues(EVENTS), "fails the task"),
        ("role", swapped_cues(EVENTS[:3]), "at least 10 events"),
        ("role", EVENTS[:5] + swapped_cues(EVENTS[5:]), "more items would decide it"),
    ],
)
def test_a_model_fails_the_task_only_if_an_interval_over_enough_events_shows_it(rule, events, reason):
    result = si.ablate(planted.following(rule), data=events, neurons={0: [1]}, controls=0)
    assert reason in result.verdict.matter.reason
    assert ("fails the task" in str(result)) == (reason == "fails the task")


def test_three_events_give_no_verdict_and_each_headline_has_an_interval():
    result = si.surprisal(planted.following("role"), EVENTS[:3], twin=False)
    assert result.tracks is None and "Too few events" in result.warnings[0]
    assert "100% [44%, 100%] of 96 prompts" in str(result)  # Wilson's interval for 3 of 3


def test_a_model_without_a_margin_gets_no_verdict(gpt2):
    result = si.ablate(gpt2, "Theme", data="who-did-what", limit=32, count=2, controls=2)
    assert result.verdict.matter.estimate is None and result.verdict.reads == "inconclusive"
    assert set(result.examples()["split"]) == {"dev"}
    with pytest.raises(si.SrlInterpError, match="not for Time"):
        si.ablate(gpt2, "Time", data="minimal-pairs", score_on="who-did-what")


@pytest.mark.parametrize("scale", [1, 0.01])
def test_ablating_the_planted_path_matters_to_the_models_own_answer_however_small_its_logits(scale):
    rows = [row | {"function": "subject" if row["voice"] == "active" else "oblique"} for row in planted.path_prompts()]
    protocol = {"name": "crossed", "others": 0}
    model = planted.two_step_path(change=lambda plain: plain.lm_head.weight.mul_(scale))
    result = si.ablate(model, data=rows, target="heads", count=2, protocol=protocol)
    assert result.places == {0: (1,), 1: (2,)} and result.verdict.matter.answer == "harms" and result.baseline == 100
    roles = result.to_frame("roles").iloc[0]
    assert roles["intact_role_score"] > scale and abs(roles["ablated_role_score"]) < 0.05 * roles["intact_role_score"]


@pytest.mark.parametrize(
    ("verb", "options"),
    [
        (si.circuit, {}),
        (si.dose_curve, {"counts": [2], "controls": 2}),
        (si.ablation_matrix, {"count": 2, "controls": 2}),
        (si.ablate, {"count": 2, "controls": 2, "folds": 2, "lm_loss": True, "by": "voice"}),
    ],
)
def test_every_verb_takes_events(gpt2, verb, options):
    result = verb(gpt2, data=planted.EVENTS[:4], **options)
    assert np.isfinite(result.to_frame()["log_prob_delta"]).all() and "margin" in str(result.settings["readout"])


def test_a_readouts_selection_is_scored_on_events(gpt2):
    result = si.ablate(gpt2, data="minimal-pairs", score_on="who-did-what", limit=30, layer=2, count=2, controls=2)
    assert result.measures[1].name == "margin" and max(result.neurons) < 2 and len(result.to_frame("roles")) == 5


@pytest.mark.real
def test_gpt2_has_a_role_score_and_its_twin_has_none():
    roles = si.surprisal("gpt2", "who-did-what", limit=256).to_frame("roles").iloc[0]
    assert roles["role_low"] > 0 and abs(roles["twin_role_score"]) < 0.02


def test_an_answer_that_begins_its_foil_is_skipped_and_one_event_gives_no_finding(gpt2):
    result = si.surprisal(gpt2, [*PROMPTS, {"prompt": "We met", "answer": "the doctor", "foil": "the doctor's son"}])
    assert len(result.examples()) == 3 and "the beginning of the other" in result.warnings[0]
    assert si.surprisal(planted.following("role"), planted.EVENTS[:1]).tracks is None


@pytest.fixture
def tokenised(monkeypatch):
    """Every text that is tokenised as a stimulus."""
    texts, encode = [], Tokenizer.encode_as_written
    monkeypatch.setattr(Tokenizer, "encode_as_written", lambda self, text: texts.append(text) or encode(self, text))
    return texts


def test_under_a_limit_only_the_sample_is_tokenised(gpt2, tokenised):
    events = [EVENTS[0] | {"verb": f"v{number}ed", "participle": f"v{number}en"} for number in range(3000)]
    result = si.surprisal(gpt2, events, limit=64, twin=False)
    assert len(result.examples()) == 128 and len(tokenised) < 3000


def test_a_cue_that_is_too_long_is_refused_at_its_first_prompt(gpt2, tokenised):
    with pytest.raises(si.SrlInterpError, match="longer than the model's context"):
        si.surprisal(gpt2, [EVENTS[0] | {"agent_cue": "very " * 2000 + "to"}])
    assert sum(len(text) > 10000 for text in tokenised) <= 2
