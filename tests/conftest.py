import gc
import os
import pkgutil
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import srl_interp as si
from srl_interp.data import loading
from tests import tiny

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # tiny models gain nothing from more
gc.set_threshold(50_000)  # by default, collecting takes a twelfth of the time

DATA = Path(os.environ["SRL_INTERP_DATA"]).resolve() if os.environ.get("SRL_INTERP_DATA") else None
_load = cache(tiny.load)
SHORT_FITS = {
    "srl_interp.probes.predicate.STEPS": (10, 10),
    "srl_interp.probes.predicate.EVALUATIONS": 2,
    "srl_interp.patching.subspaces.STEPS": 3,
    "srl_interp.targets.subspaces.REFITS": 2,
}
"""Most tests ask nothing of how good a fit is. Those that do are marked `full_fit`."""
FULL_FITS = {name: pkgutil.resolve_name(name) for name in SHORT_FITS}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def pytest_collection_finish():
    gc.freeze()  # while a large model is alive, each load collects, and would search all imported modules again


@pytest.fixture(scope="session", autouse=True)
def _session_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SRL_INTERP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SRL_INTERP_QUIET", "1")
        for name, value in SHORT_FITS.items():
            patch.setattr(name, value)
        patch.setenv("OMP_NUM_THREADS", "1")
        if DATA:
            patch.setenv("SRL_INTERP_DATA", str(DATA))
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch, request):
    for name, value in FULL_FITS.items() if request.node.get_closest_marker("full_fit") else ():
        monkeypatch.setattr(name, value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SRL_INTERP_CACHE", str(tmp_path / "cache-home"))


@pytest.fixture
def shared_cache(_own_folder, tmp_path_factory, monkeypatch, request):
    """Lets the tests of one file share their fits. A cache's keys do not tell a short fit from a full one."""
    length = "full" if request.node.get_closest_marker("full_fit") else "short"
    monkeypatch.setenv("SRL_INTERP_CACHE", str(tmp_path_factory.getbasetemp() / f"{request.module.__name__}.{length}"))


@pytest.fixture(scope="session")
def data_folder():
    if DATA is None or not (DATA / "qasrl").is_dir():
        pytest.skip("needs the corpora: set SRL_INTERP_DATA")
    return DATA


@pytest.fixture(params=tiny.FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def model(family):
    """Shared between tests, which must not change it."""
    return _load(family)


@pytest.fixture
def gpt2():
    return _load("gpt2")


@pytest.fixture(scope="session")
def pairs():
    """A part of `minimal-pairs`, which is far quicker to tokenise. `tiny.pairs()` is the whole."""
    return tiny.few_pairs()


@pytest.fixture
def few_pairs_by_name(pairs, monkeypatch):
    """Makes the name "minimal-pairs" stand for that part, in this process."""
    load = loading._load_bundled
    monkeypatch.setattr(loading, "_load_bundled", lambda name: pairs if name == "minimal-pairs" else load(name))


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A saved tiny GPT-2, with dropout."""
    return tiny.save("gpt2", tmp_path_factory.mktemp("gpt2"), dropout=0.1)


@pytest.fixture(scope="session")
def planted():
    return tiny.planted_model()


@pytest.fixture(scope="session")
def planted_data():
    return si.load_data(tiny.planted_rows())


@pytest.fixture(scope="module")
def pythia():
    """The real Pythia-70M. It is not kept for the session, since it would make every later load collect garbage."""
    return si.load_model("pythia-70m")
