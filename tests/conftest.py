import os
import pkgutil
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import srl_interp as si
from tests import tiny

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # tiny models gain nothing from more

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
    return tiny.pairs()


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


@pytest.fixture(scope="session")
def pythia():
    """The real Pythia-70M."""
    return si.load_model("pythia-70m")
