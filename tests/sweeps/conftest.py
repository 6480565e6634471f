import pytest

from srl_interp.sweeps.executors import run_cell


@pytest.fixture
def cells_run(monkeypatch):
    """Runs a sweep's cells in this process, and lists the folders of those that were run."""
    done = []

    def run_here(folders, workers):
        for folder in folders:
            done.append(folder)
            run_cell(folder)

    monkeypatch.setattr("srl_interp.sweeps.sweep.run_locally", run_here)
    return done
