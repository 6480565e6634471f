"""What the verbs that train share: naming a model, and turning a run's history into a result."""

from collections.abc import Mapping
from typing import Any

from srl_interp.models.identity import count_user_hooks, describe_config, hash_weights
from srl_interp.models.plain import Plain
from srl_interp.results.tables import Table, tabulate
from srl_interp.studies.setup import versions
from srl_interp.support.errors import ModelError
from srl_interp.support.hashing import digest
from srl_interp.train.hardware import processes
from srl_interp.train.loop import Outcome
from srl_interp.train.runs import Run
from srl_interp.train.tasks import Schedule


def describe_plain(plain: Plain) -> dict[str, Any]:
    if count_user_hooks(plain.module):
        raise ModelError(f"{plain.name} carries torch hooks, which a saved model would lose. Remove them first.")
    fingerprint = digest(hash_weights(plain.module), describe_config(plain.module.config))[:16]
    return {
        "name": plain.name,
        "revision": plain.revision,
        "branch": plain.branch,
        "fingerprint": fingerprint,
        "tokenizer": digest(plain.tokenizer.definition(), plain.tokenizer.separator)[:16],
        "parameters": plain.module.num_parameters(),
    }


def open_run(
    out: Any, verb: str, settings: Mapping[str, Any], schedule: Schedule, former: Mapping[str, Any] | None = None
) -> Run:
    """A run is known by the content of its model and data, not by the paths that they were given under.

    `former` are the settings that the first release would have given the same call.
    """

    def content(value: Any) -> Any:
        if isinstance(value, Mapping) and "name" in value:
            return {key: value[key] for key in ("fingerprint", "tokenizer", "hash") if key in value}
        return value

    def identity(own: Mapping[str, Any]) -> dict[str, Any]:
        return {key: content(value) for key, value in own.items() if key != "title"} | schedule.identity()

    return Run.at(out, verb, identity(settings), [identity(former)] if former else [])


def training_fields(
    run: Run, outcome: Outcome, settings: Mapping[str, Any], schedule: Schedule, **tables: Table
) -> dict[str, Any]:
    """The fields that every `Training` has."""
    history, ran = outcome.history, {"precision": outcome.precision, "device": outcome.device}
    return {
        "folder": str(run.folder),
        "best_epoch": history.best_epoch,
        "steps": history.step,
        "settings": {
            **settings,
            **vars(schedule),
            **ran,
            "processes": processes().num_processes,
            "versions": versions(),
        },
        "tables": {"main": tabulate(history.epochs), "curve": tabulate(history.curve), **tables},
    }
