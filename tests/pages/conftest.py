import pytest


@pytest.fixture(autouse=True)
def _one_cache(_own_folder, tmp_path_factory, monkeypatch):
    """Several pages make the same study, which is then fitted once."""
    monkeypatch.setenv("SRL_INTERP_CACHE", str(tmp_path_factory.getbasetemp() / "pages"))
