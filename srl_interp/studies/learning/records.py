"""What the verbs that train share: naming a model, and turning a run's history into a result."""

from collections.abc import Mapping
from typing import Any

from srl_interp.models.identity import count_user_hooks, describe_config, hash_weights
from srl_interp.models.plain import Plain
from srl_interp.results.tables import Table, tabulate
from srl_interp.studies.setup import versions
from srl_interp.support.errors import ModelError
from srl_interp.support.hashing import digest
from srl_interp.train.loop import History, processes
from srl_interp.train.runs import Run
from srl_interp.train.tasks import Schedule


def describe_plain(plain: Plain) -> dict[str, Any]:
    if count_user_hooks(plain.module):
        raise ModelError(f"{plain.name} carries torch hooks, which a saved model would lose. Remove them first.")
    fingerprint = digest(hash_weights(plain.module), describe_config(plain.module.config))[:16]
    return {
        "name": plain.name,
        "revision": plain.revision,
        "fingerprint": fingerprint,
        "tokenizer": digest(plain.tokenizer.definition(), plain.tokenizer.separator)[:16],
        "parameters": plain.module.num_parameters(),
    }


def open_run(out: Any, verb: str, settings: Mapping[str, Any], schedule: Schedule) -> Run:
    """A run is known by the content of its model and data, not by the paths that they were given under."""

    def content(value: Any) -> Any:
        if isinstance(value, Mapping) and "name" in value:
            return {key: value[key] for key in ("fingerprint", "tokenizer", "hash") if key in value}
        return value

    identity = {key: content(value) for key, value in settings.items() if key != "title"}
    return Run.at(out, verb, identity | schedule.identity())


def training_fields(
    run: Run, history: History, settings: Mapping[str, Any], schedule: Schedule, **tables: Table
) -> dict[str, Any]:
    return {
        "folder": str(run.folder),
        "best_epoch": history.best_epoch,
        "steps": history.step,
        "settings": {**settings, **vars(schedule), "processes": processes().num_processes, "versions": versions()},
        "tables": {"main": tabulate(history.epochs), "curve": tabulate(history.curve), **tables},
    }
