"""Tiny models and tokenizers that need no network, and plain-torch versions of our edits to judge them by."""

import random
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

import srl_interp as si
from srl_interp.engine.cache import Cache
from srl_interp.engine.runner import Runner
from srl_interp.models.loading import has_hooked_transformer
from srl_interp.scoring.answers import AnswerScorer, open_choices
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.questions import open_questions

FAMILIES = ("gpt2", "pythia", "roberta", "custom")
NEWER = ("llama", "qwen2", "qwen3", "gemma2", "gemma3", "bert", "xlm-roberta")
ENCODERS = {"roberta": "Roberta", "bert": "Bert", "xlm-roberta": "XLMRoberta"}
GATED = {"llama": "Llama", "qwen2": "Qwen2", "qwen3": "Qwen3", "gemma2": "Gemma2", "gemma3": "Gemma3"}
GATED["mistral"] = "Mistral"  # a family that the package does not list
LAYERS, WIDTH, HEADS, NEURONS = 3, 32, 4, 128
needs_bridge = pytest.mark.skipif(has_hooked_transformer(), reason="needs TransformerLens 4")


@cache
def pairs():
    return si.load_data("minimal-pairs")


@cache
def few_pairs():
    """The first 40 items of the training split, and the first 20 of the others."""

    def first(count, examples):
        return tuple(example for example in examples if int(example.item.rpartition("-")[2]) < count)

    whole = pairs()
    part = replace(whole, train=first(40, whole.train), dev=first(20, whole.dev), test=first(20, whole.test))
    return replace(part, published=part.hash)


@cache
def fewest_pairs():
    """Just enough to fit a probe and to score it."""
    return replace(pairs(), train=pairs().train[:160], dev=pairs().dev[:40])


@cache
def tokenizer(family):
    texts = sorted({text for example in pairs().examples for text in (example.sentence, example.question)})
    if family in ("custom", "bert"):
        special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
        special |= {"mask_token": "[MASK]"} if family == "bert" else {}
        words = sorted({word for text in texts for word in text.lower().replace(",", "").strip(".?").split()})
        letters = "abcdefghijklmnopqrstuvwxyz"
        pieces = [
            *special.values(),
            *".,?",
            *letters,
            *(f"##{letter}" for letter in letters),
            *words[::2],
            *words[1::4],
            "had",
            "just",
            "was",
            "by",
        ]
        backend = Tokenizer(models.WordPiece({piece: index for index, piece in enumerate(dict.fromkeys(pieces))}))
        backend.normalizer, backend.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    else:
        roberta = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "mask_token": "<mask>"}
        special = roberta if family in ENCODERS else {"eos_token": "<|endoftext|>"}
        special |= {"bos_token": "<bos>"} if family in ("llama", "gemma2", "gemma3") else {}
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=900, special_tokens=list(special.values()), initial_alphabet=alphabet, show_progress=False
        )
        backend.train_from_iterator(texts, trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def module(family, seed=0, dropout=0.0, context=96, layers=LAYERS):
    """Biases and norms are random too: their defaults would hide bugs."""
    if family in ENCODERS and has_hooked_transformer():
        pytest.skip("an encoder needs TransformerLens 4")
    shared = {"vocab_size": len(tokenizer(family)), "bos_token_id": 0, "eos_token_id": 0, "num_hidden_layers": layers}
    shared |= {"hidden_size": WIDTH, "num_attention_heads": HEADS, "max_position_embeddings": context}
    torch.manual_seed(seed)
    if family == "pythia":
        config = transformers.GPTNeoXConfig(intermediate_size=NEURONS, hidden_dropout=dropout, **shared)
        model = transformers.GPTNeoXForCausalLM(config)
    elif family in ENCODERS:
        drops = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
        kind = getattr(transformers, f"{ENCODERS[family]}ForMaskedLM")
        model = kind(kind.config_class(intermediate_size=NEURONS, **drops, **shared))
    elif family in GATED:
        shared |= {
            "intermediate_size": NEURONS,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "attn_implementation": "eager",
        }
        if family == "gemma2":
            shared |= {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 4}
        if family == "gemma3":
            shared |= {"layer_types": [("sliding_attention", "full_attention")[n % 2] for n in range(layers)]}
        kind = getattr(transformers, f"{GATED[family]}ForCausalLM")
        model = kind(kind.config_class(**shared))
    else:
        drops = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), dropout)
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**drops, **shared))
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.12 * torch.randn_like(weight)
    return model.eval()


def load(family, **options):
    return si.load_model(module(family, **options), tokenizer=tokenizer(family), device="cpu")


def save(family, folder, **options):
    module(family, **options).save_pretrained(folder)
    tokenizer(family).save_pretrained(folder)
    return folder


def projections(model, block):
    """The output projections of a plain model's MLP and attention. Their inputs are the neurons and the heads."""
    kind = "roberta" if model.config.model_type in ENCODERS else model.config.model_type
    blocks, mlp, attention = {
        "gpt2": ("h", "mlp.c_proj", "attn.c_proj"),
        "gpt_neox": ("layers", "mlp.dense_4h_to_h", "attention.dense"),
        "roberta": ("encoder.layer", "output.dense", "attention.output.dense"),
    }.get(kind, ("layers", "mlp.down_proj", "self_attn.o_proj"))
    return [model.base_model.get_submodule(f"{blocks}.{block}.{path}") for path in (mlp, attention)]


@contextmanager
def torch_edits(model, site, edits):
    """`edits` maps a block to a function from the site's tensor to a new one."""
    with ExitStack() as stack:
        for block, edit in edits.items():
            part = projections(model, block)[site in ("heads", "attention")]
            if site in ("neurons", "heads"):
                stack.enter_context(part.register_forward_pre_hook(lambda _, args, edit=edit: (edit(args[0].clone()),)))
            else:
                stack.enter_context(part.register_forward_hook(lambda _, args, out, edit=edit: edit(out.clone())))
        yield


def setter(indices, values=0.0, start=0):
    def edit(tensor):
        tensor[:, start:, indices] = values
        return tensor

    return edit


@torch.no_grad()
def hidden_states(model, ids):
    """One unpadded input through the plain model: [layer, position, width]."""
    tokens = torch.as_tensor(ids, dtype=torch.long)[None]
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    if model.config.model_type == "bert":
        first = [*tokens[0].tolist(), separator := tokenizer("bert").sep_token_id].index(separator)
        inputs["token_type_ids"] = (torch.arange(len(ids)) > first)[None].long()
    output = model.base_model(**inputs, output_hidden_states=True)
    return torch.cat([*output.hidden_states[:-1], output.last_hidden_state])


def gold_log_prob(states, item, weight):
    """`weight` is [width, 2]."""
    log_probs = (states[item.start : item.start + item.size] @ weight).log_softmax(0)
    return float(log_probs[item.gold[0], 0] + log_probs[item.gold[1], 1])


PLANTED = {"Agent": (5, 9), "Time": (20, 21)}
"""Neurons of block 0."""
_CUES = {"Agent": ("actor", "baker"), "Time": ("dawn", "noon")}
_VERBS = {"active": "helps", "passive": "helped"}
_FILLERS = [f"w{index}" for index in range(20)]


LINEAR = {"readout": "per-role", "method": "mean"}
"""The protocol for `planted_rows`, which have no verb, and for the planted neurons, which detect words."""


def planted_model(family="gpt2"):
    """A model that can find a role's word only through two neurons.

    The role's two words lie in opposite directions, so no linear probe finds both. Two neurons fold them onto one.
    """
    words = ["[SEP]", "[PAD]", "[CLS]", "[MASK]", "which", *_CUES["Agent"], *_CUES["Time"], *_FILLERS]
    backend = Tokenizer(
        models.WordLevel({word: index for index, word in enumerate([*words, *_VERBS.values()])}, unk_token="which")
    )
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]", "mask_token": "[MASK]"}
    plain = module(family, layers=2)
    with torch.no_grad():
        for name, weight in plain.named_parameters():
            is_gain = weight.dim() == 1 and name.endswith("weight")
            weight.copy_(torch.ones_like(weight) if is_gain else 1e-3 * torch.randn_like(weight))
        table = plain.get_input_embeddings().weight
        table[:, 8:] = torch.tensor([1.0, -1.0]).repeat(12)
        linear = plain.config.model_type != "gpt2"
        into = next(
            p
            for n, p in plain.named_parameters()
            if ".0." in n and p.shape == ((NEURONS, WIDTH) if linear else (WIDTH, NEURONS))
        )
        out = projections(plain, 0)[0].weight
        into, out = (into, out.T) if linear else (into.T, out)
        for block in range(2):
            for part in projections(plain, block):
                part.weight.zero_()
        for index, (role, neurons) in enumerate(PLANTED.items()):
            cue, mark = torch.zeros(2, WIDTH)
            cue[4 * index : 4 * index + 2] = mark[4 * index + 2 : 4 * index + 4] = torch.tensor([1.0, -1.0])
            for word, neuron, sign in zip(_CUES[role], neurons, (1, -1), strict=True):
                table[words.index(word)] += sign * cue
                into[neuron], out[neuron] = 2 * sign * cue, 0.3 * mark
        table[len(_CUES) * 2 + 5 : len(words), 2:4] += 0.05 * torch.randn(len(_FILLERS), 2)
        table[len(_CUES) * 2 + 5 : len(words), 6:8] += 0.05 * torch.randn(len(_FILLERS), 2)
        table[len(words), 8:12] += torch.tensor([1.0, 1.0, -1.0, -1.0])  # sets the two verbs apart
    return si.load_model(
        plain, tokenizer=transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special), device="cpu"
    )


def planted_rows(shuffle_roles=False, count=240):
    draw, rows = random.Random(0), []
    for index in range(count):
        answers = {role: draw.choice(words) for role, words in _CUES.items()}
        words = [*draw.sample(_FILLERS, 6), *answers.values()]
        draw.shuffle(words)
        for role, answer in answers.items():
            role = draw.choice(list(_CUES)) if shuffle_roles else role
            row = {"sentence": " ".join(words), "question": "which", "answer": answer, "role": role}
            rows.append({**row, "split": "dev" if index % 4 == 0 else "train", "list": index % 3})
    return rows


def crossed_rows(marks, count=400):
    """Rows in which the planted model's first two neurons mark the "role" Agent, or the "subject", or "nothing".

    Its other two mark the Theme, or the other function. The verb shows the voice, and word order shows nothing.
    """
    draw, rows = random.Random(0), []
    for index in range(count):
        voice, nouns = ("active", "passive")[index // 4 % 2], [draw.choice(words) for words in _CUES.values()]
        swap = {"role": False, "subject": voice == "passive", "nothing": draw.random() < 0.5}[marks]
        words = [*draw.sample(_FILLERS, 5), _VERBS[voice], *nouns]
        draw.shuffle(words)
        for role, answer in zip(("Agent", "Theme"), nouns[::-1] if swap else nouns, strict=True):
            row = {"sentence": " ".join(words), "question": "which", "answer": answer, "role": role, "voice": voice}
            rows.append(
                {**row, "predicate": _VERBS[voice], "split": "train" if index % 4 else "dev", "list": index % 3}
            )
    return rows


def fitted_scorer(model, corpus, protocol, cache, **options):
    """The scorer behind a study of questions, with its layer chosen and its probe fitted."""
    questions = open_questions(model, protocol, corpus, **options)
    scorer = ProbeScorer(Runner(model, Cache.open(cache)), protocol, questions)
    scorer.choose_layer()
    scorer.fit()
    return scorer


def answer_scorer(model, rows):
    """The scorer behind a study of some stimuli, with every default."""
    protocol = si.Protocol(method="mean")
    choices = open_choices(model, protocol, si.load_stimuli(rows), use="select and score")
    return AnswerScorer(Runner(model, Cache(None)), protocol, choices)


class Dictionary(torch.nn.Module):
    """Random features of the residual stream."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(WIDTH, 48, generator=torch.Generator().manual_seed(0)) / 6)

    def encode(self, states):
        return (states @ self.weight).relu()

    def decode(self, features):
        return features @ self.weight.T
