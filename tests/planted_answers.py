"""Tiny models whose own answers follow a rule that we chose, and one whose weights hold a two-step path."""

import random
from itertools import permutations

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import srl_interp as si
from srl_interp.data.stimuli.events import NAMES

VERBS = [f"v{number}ed" for number in range(24)]
EVENTS = [{"verb": v, "participle": f"{v}n", "agent_cue": "Praise to", "theme_cue": "Pity for"} for v in VERBS[:8]]
PEOPLE = " ".join(NAMES.values()).split()
WORDS = ["<s>", *"That day , . It was who whom The person had just once again by Praise to Pity for".split()]
WORDS += [*VERBS, *(f"{verb}n" for verb in VERBS), *PEOPLE]


def _untrained(width):
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="<s>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    torch.manual_seed(0)
    sizes = {"n_embd": width, "n_layer": 2, "n_head": 4, "n_positions": 24, "vocab_size": len(WORDS)}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, tie_word_embeddings=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="<s>")
    return transformers.GPT2LMHeadModel(config).eval(), tokenizer


def _choice(rule, words):
    """The name that a rule answers with. It parses the sentence itself, and knows nothing of the package's columns."""
    names = [word for word in words if word in PEOPLE]
    subject, other = names[::-1] if {"whom", "person"} & set(words) else names
    agent, theme = (other, subject) if "by" in words else (subject, other)
    by_cue = {"role": (agent, theme), "subject": (subject, other), "last name": names[::-1]}
    return by_cue[rule]["Pity" in words] if rule in by_cue else min(names)


def following(rule):
    """A model that follows the "role", the "subject", the "last name" or a "favourite"."""
    plain, tokenizer = _untrained(128)
    with torch.no_grad():
        plain.transformer.wte.weight.copy_(torch.eye(len(WORDS), 128))
        plain.lm_head.weight.copy_(torch.eye(len(WORDS), 128) / 10)
    model, seen = si.load_model(plain, tokenizer=tokenizer, device="cpu"), {}

    def answer(value, hook):
        for row, ids in enumerate(seen["ids"].tolist()):
            words = [WORDS[token] for token in ids]
            value[row] = torch.eye(128)[WORDS.index(_choice(rule, words))]
        return value

    model.hooked.add_hook("hook_embed", lambda value, hook: seen.update(ids=value.argmax(-1)))
    model.hooked.add_hook("blocks.1.hook_resid_post", answer)
    return model


PATH_NAMES = PEOPLE[:4]
VOICE, FIFTH, SECOND, OPENING, NAME, MARK, WHO, ANSWER = 0, 1, 2, 3, 4, 5, 6, 8
"""Features of the stream. WHO and ANSWER take two each."""


def feature(number):
    vector = torch.zeros(32)
    vector[2 * number : 2 * number + 2] = torch.tensor([1.0, -1.0])
    return vector


def two_step_path(device="cpu", change=None, dtype=None):
    """Head 0.1 copies the voice from the verb to the second name. Head 1.2 reads that in its keys, attends from the
    cue to whichever name is the Agent, and copies it. A large constant in the stream makes each norm nearly linear.

    `change` may edit the weights of the plain model before it is loaded.
    """
    plain, tokenizer = _untrained(32)
    body = plain.transformer
    with torch.no_grad():
        for name, weight in plain.named_parameters():
            weight.copy_(
                torch.full_like(weight, 10.0) if "ln_" in name and "weight" in name else 0.01 * torch.randn_like(weight)
            )
        body.wte.weight[:, 24:] = 20 * torch.tensor([1.0, -1.0]).repeat(4)
        body.wte.weight[WORDS.index("by")] += feature(VOICE)
        for verb in VERBS:
            body.wte.weight[WORDS.index(verb)] -= feature(VOICE)
        for number, name in enumerate(PATH_NAMES):
            sign, axis = (-1) ** (number // 2), number % 2
            body.wte.weight[WORDS.index(name)] += feature(NAME) + sign * feature(WHO + axis)
            plain.lm_head.weight[WORDS.index(name)] = sign * feature(ANSWER + axis)
        plain.lm_head.weight[:, 24:] = 0
        for position, number in ((0, OPENING), (4, FIFTH), (5, SECOND)):
            body.wpe.weight[position] += feature(number)
        for block in body.h:
            block.attn.c_attn.weight[24:] = block.mlp.c_fc.weight[24:] = 0
        (query, key, value), first = body.h[0].attn.c_attn.weight.T.view(3, 4, 8, 32)[:, 1], body.h[0].attn
        query[0], key[0], key[1], value[0] = (
            4 * feature(SECOND),
            3 * feature(FIFTH),
            2 * feature(OPENING),
            feature(VOICE) / 2,
        )
        first.c_attn.bias[8 + 1], first.c_proj.weight[8] = 6, feature(MARK)
        (_, key, value), second = body.h[1].attn.c_attn.weight.T.view(3, 4, 8, 32)[:, 2], body.h[1].attn
        second.c_attn.bias[16], key[0] = 2, 6 * feature(NAME) + 1.5 * feature(MARK)
        for axis in range(2):
            value[axis], second.c_proj.weight[16 + axis] = feature(WHO + axis) / 2, feature(ANSWER + axis)
        if change:
            change(plain)
    return si.load_model(plain, tokenizer=tokenizer, device=device, dtype=dtype)


def path_prompts(shuffled=False):
    """Each verb in both voices, each the other's twin. With `shuffled`, the answer has nothing to do with the roles."""
    draw, rows = random.Random(0), []
    for number, verb in enumerate(VERBS):
        first, second = list(permutations(PATH_NAMES, 2))[number % 12]
        told = {
            "active": f"{first} had just {verb} {second} . Praise to",
            "passive": f"{first} was {verb} by {second} . Praise to",
        }
        for voice, twin in permutations(told):
            agent, theme = (first, second) if voice == "active" else (second, first)
            answer, foil = draw.sample([agent, theme], 2) if shuffled else (agent, theme)
            rows.append(
                {
                    "item": verb,
                    "prompt": told[voice],
                    "corrupted": told[twin],
                    "answer": answer,
                    "foil": foil,
                    "voice": voice,
                }
            )
    return rows
