from dataclasses import replace

import pytest

from tests import tiny


@pytest.fixture(scope="session")
def few_pairs(pairs):
    """A small part of the minimal pairs. Sampling from the whole corpus would take longer than training does."""
    return replace(pairs, train=pairs.train[:200], dev=pairs.dev[:40], test=())


@pytest.fixture(scope="session")
def quick(few_pairs):
    """Options for a fine-tuning of a few steps."""
    return {"data": few_pairs, "limit": 40, "epochs": 1, "batch_size": 16}


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "corpus.txt"
    path.write_text("\n".join(example.sentence for example in tiny.pairs().train[::9]))
    return path
