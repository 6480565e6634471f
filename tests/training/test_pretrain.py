"""Pre-training's text, windows and loss."""

import gzip

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.models.plain import load_plain
from srl_interp.training.pretrain import NextTokenObjective, open_text, smoothed_loss
from tests import tiny

OPTIONS = {"epochs": 1, "samples_per_epoch": 5, "sequence_length": 16, "batch_size": 5}


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_chunked_loss_and_its_gradients_are_torchs(smoothing):
    torch.manual_seed(0)
    hidden, weight = torch.randn(300, 4).double().requires_grad_(), torch.randn(40_000, 4).double().requires_grad_()
    targets = torch.randint(40_000, (300,))
    ours = smoothed_loss(hidden, weight, targets, smoothing)
    theirs = torch.nn.functional.cross_entropy(hidden @ weight.T, targets, label_smoothing=smoothing, reduction="sum")
    torch.testing.assert_close(*((loss, *torch.autograd.grad(loss / 3, (hidden, weight))) for loss in (ours, theirs)))


@pytest.mark.parametrize(
    ("content", "message"), [(b" \n", "corpus is empty"), (b"a b", "too small"), (b"caf\xe9 x", "UTF-8")]
)
def test_a_bad_corpus_is_named(folder, tmp_path, content, message):
    path = tmp_path / "bad.txt"
    path.write_bytes(content)
    with pytest.raises(si.SrlInterpError, match=message):
        si.pretrain(folder, text=path, **OPTIONS)


def test_wikitext_comes_through_datasets(folder, text, monkeypatch):
    import datasets

    asked, rows = [], datasets.Dataset.from_dict({"text": text.read_text().splitlines(True)})
    monkeypatch.setattr(datasets, "load_dataset", lambda *names, split: asked.append((*names, split)) or rows)
    for out in ("first", "second"):
        si.pretrain(folder, out=out, max_steps=1, **OPTIONS)
    assert asked == [("Salesforce/wikitext", "wikitext-103-raw-v1", split) for split in ("train", "validation")]


@pytest.mark.parametrize("size", [96, 97, 110])
def test_an_epoch_is_one_pass_over_the_text(folder, size):
    tokens = np.arange(size)
    task = NextTokenObjective(load_plain(folder), tokens, tokens, length=16, samples=None, smoothing=0.1)
    first, second = (np.concatenate(task.batches(epoch, 4, 42)) for epoch in (0, 1))
    predicted = (first[:, None] + 1 + np.arange(16)).ravel()
    assert len(set(predicted)) >= size - 16 and predicted.max() < size
    assert len(first) == len(second) and list(first) != list(second)


def test_a_folder_is_read_in_the_order_of_its_files_whatever_their_encoding(tmp_path):
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress("café\n".encode("utf-16")))
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    assert list(open_text(tmp_path, "train").lines()) == ["one\n", "two\n", "café\n"]


@pytest.mark.parametrize(
    ("option", "message"),
    [({"sequence_length": 97}, "context is 96 tokens"), ({"label_smoothing": 1}, "label_smoothing must be")],
)
def test_a_bad_option_is_named(folder, text, option, message):
    with pytest.raises(si.SrlInterpError, match=message):
        si.pretrain(folder, text=text, **OPTIONS | option)


def test_an_encoder_is_refused(text):
    with pytest.raises(si.SrlInterpError, match="predicts the next token"):
        si.pretrain(tiny.module("roberta"), tokenizer=tiny.tokenizer("roberta"), text=text, **OPTIONS)
