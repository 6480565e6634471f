"""The public surface as plain data, to compare with that of a release."""

import dataclasses
import inspect

import typer

import srl_interp as si
from srl_interp.cli.main import app


def parameters(function):
    return [
        {"name": p.name, "kind": p.kind.name, "default": None if p.default is p.empty else repr(p.default)}
        for p in inspect.signature(function).parameters.values()
    ]


def members(kind):
    """A class's fields and properties (None) and methods (their parameters)."""
    found = {field.name: None for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    for name, member in inspect.getmembers(kind):
        if not name.startswith("_") and not hasattr(Exception, name):
            found.setdefault(name, parameters(member) if callable(member) else None)
    return found


def functions():
    names = {name: getattr(si, name) for name in si.__all__}
    names |= {f"hooks.{name}": getattr(si.hooks, name) for name in si.hooks.__all__}
    return {name: parameters(value) for name, value in names.items() if inspect.isfunction(value)}


def classes():
    return {name: members(value) for name in si.__all__ if inspect.isclass(value := getattr(si, name))}


def results(samples):
    return {
        result.kind: {
            "members": members(type(result)),
            "settings": sorted(result.settings),
            "tables": {name: list(table) for name, table in result.tables.items()},
            "figures": list(result.figures()),
        }
        for result in samples
    }


def commands():
    def describe(p):
        shape = {"required": p.required, "repeats": p.multiple or p.nargs != 1}
        return {"flags": sorted([*p.opts, *p.secondary_opts]), "kind": p.param_type_name, **shape}

    return {
        name: [describe(p) for p in command.params] for name, command in typer.main.get_command(app).commands.items()
    }
