"""A GPT-2 whose weights are set by hand, so that some neurons know a noun's role only from its context.

A sentence has a verb, then "by" or "for", and then two nouns of opposite kinds among other words. A neuron of block 0
detects "by", and a head of block 1 copies that to the later words. Four neurons of block 1 then mark a noun as *first*
if its kind goes with the preposition, and as *second* if it does not. So each noun is first as often as second, and no
linear probe finds the first noun without those neurons.
"""

import random

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import srl_interp as si

BY_DETECTOR = {0: (7,)}
FIRST, SECOND = {1: (5, 9)}, {1: (20, 21)}
GATE = {0: (30, 31)}
"""With `gated=True`, these fire late in the sentence, and no noun is marked at all without them."""

WIDTH = 64
NOUNS = {1: ("actor", "baker", "clerk"), -1: ("diver", "elder", "farmer")}
VERBS = {"active": "helps", "passive": "helped"}
FILLERS = [f"w{index}" for index in range(20)]
WORDS = ["[SEP]", "[PAD]", "[UNK]", "by", "for", *VERBS.values(), *NOUNS[1], *NOUNS[-1], *FILLERS]
FEATURES = ("by", "preposition", "kind", "voice", "detected", "copied", "first", "second", "late", "gate")


def direction(feature):
    """Each feature has two coordinates of opposite sign, so that LayerNorm's centring leaves it alone."""
    vector = torch.zeros(WIDTH)
    place = 2 * FEATURES.index(feature)
    vector[place], vector[place + 1] = 1, -1
    return vector


def _embeddings():
    """Every word has noise of the same large norm in the other coordinates, so that LayerNorm scales all alike."""
    noise = torch.randn(len(WORDS), WIDTH - 2 * len(FEATURES))
    noise = torch.nn.functional.normalize(noise - noise.mean(1, keepdim=True)) * WIDTH**0.5
    noise[WORDS.index(NOUNS[1][0]) :] = noise[-1]  # nouns and fillers must not be told apart by it
    table = torch.cat([torch.zeros(len(WORDS), 2 * len(FEATURES)), noise], 1)
    table[WORDS.index("by")] += direction("by") + direction("preposition")
    table[WORDS.index("for")] += direction("preposition")
    table[WORDS.index(VERBS["active"])] += direction("voice")
    table[WORDS.index(VERBS["passive"])] -= direction("voice")
    for kind, nouns in NOUNS.items():
        table[[WORDS.index(noun) for noun in nouns]] += kind * direction("kind")
    return table


def _set_neuron(block, neuron, reads, bias, writes):
    block.mlp.c_fc.weight[:, neuron] = reads
    block.mlp.c_fc.bias[neuron] = bias
    block.mlp.c_proj.weight[neuron] = writes


@torch.no_grad()
def model(constant=0.0, gated=False):
    """`constant` is added to every output weight of the planted neurons, which LayerNorm then cancels."""
    torch.manual_seed(0)
    shape = {"n_embd": WIDTH, "n_layer": 2, "n_head": 2, "n_inner": 128, "n_positions": 32}
    plain = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=len(WORDS), bos_token_id=0, eos_token_id=0, **shape)
    )
    lower, upper = plain.transformer.h
    plain.transformer.wte.weight.copy_(_embeddings())
    plain.transformer.wpe.weight.normal_(0, 0.03)
    for block in (lower, upper):
        block.attn.c_attn.weight.zero_()
        block.attn.c_proj.weight.zero_()
        block.mlp.c_proj.weight[:, : 2 * len(FEATURES)] = 0  # the other neurons write only noise

    _set_neuron(lower, BY_DETECTOR[0][0], 4 * direction("by"), -4, direction("detected") / 4 + constant)

    query, key, value = 0, WIDTH, 2 * WIDTH
    upper.attn.c_attn.bias[query] = 10
    upper.attn.c_attn.weight[:, key] = 5 * direction("preposition")
    upper.attn.c_attn.weight[:, value] = direction("detected") - direction("preposition") / 2
    upper.attn.c_proj.weight[0] = direction("copied")

    signs = {"first": ((1, 1), (-1, -1)), "second": ((1, -1), (-1, 1))}
    for mark, neurons in (("first", FIRST[1]), ("second", SECOND[1])):
        for neuron, (copied, kind) in zip(neurons, signs[mark], strict=True):
            reads = 5 * (copied * direction("copied") + kind * direction("kind"))
            _set_neuron(upper, neuron, reads, -14, direction(mark) / 5 + constant)
            if gated:
                upper.mlp.c_fc.weight[:, neuron] += 100 * direction("gate")
                upper.mlp.c_fc.bias[neuron] -= 19
    if gated:
        plain.transformer.wpe.weight.zero_()
        for start, neuron, sign in ((6, GATE[0][0], 1), (7, GATE[0][1], -1)):  # so that no linear probe sees lateness
            plain.transformer.wpe.weight[start::2] += sign * direction("late")
            _set_neuron(lower, neuron, 4 * sign * direction("late"), -4, direction("gate") / 40 + constant)

    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, sep_token="[SEP]", pad_token="[PAD]")
    return si.load_model(plain.eval(), tokenizer=tokenizer, device="cpu")


def lines(first_is, count=400, roles=("Agent", "Theme"), bystanders=0, fillers=4):
    """Marked sentences in which the first noun is always the "role" that comes first in `roles`, or the "subject".

    `bystanders` is a number of further nouns that open each sentence.
    """
    draw, rows = random.Random(0), []
    for index in range(count):
        voice, preposition = ("active", "passive")[index // 4 % 2], draw.choice([1, -1])
        first, second = draw.choice(NOUNS[preposition]), draw.choice(NOUNS[-preposition])
        agent, theme = (second, first) if first_is == "subject" and voice == "passive" else (first, second)
        agent_label, theme_label = roles
        if voice == "active":
            agent_label += ", subject"
        else:
            theme_label += ", subject"

        later = [*draw.sample(FILLERS, fillers), f"[{agent_label}: {agent}]", f"[{theme_label}: {theme}]"]
        draw.shuffle(later)
        words = [
            *draw.choices(NOUNS[1] + NOUNS[-1], k=bystanders),
            draw.choice(FILLERS),
            f"[V: {VERBS[voice]}]",
            "by" if preposition == 1 else "for",
            *later,
        ]
        rows.append({"sentence": " ".join(words), "split": "train" if index % 4 else "dev"})
    return rows
