"""Keeping account of a call's options, so that none can be dropped in silence."""

import inspect
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

from srl_interp.errors import OptionError


class Options:
    """A verb's arguments. Reading one by `options[name]` counts it as used, and one that nothing used is refused.

    An option that the verb does not have reads as None, so that the verbs can share the code that reads them.
    """

    def __init__(self, verb: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        parameters = inspect.signature(verb).parameters
        self._values = {name: arguments[name] for name in parameters}
        self._hidden: tuple[str, ...] = ()
        self._defaults = defaults = {name: parameter.default for name, parameter in parameters.items()}
        self._unused = [
            name
            for name, value in self._values.items()
            if not (type(value) is type(defaults[name]) and value == defaults[name])
            and not (name == "split" and value == "validation")  # another name for the default
        ]

    def peek(self, name: str) -> Any:
        """An option's value, for code that only passes it on to whatever may use it."""
        return self._values.get(name)

    def has(self, name: str) -> bool:
        """Whether the verb has this option at all."""
        return name in self._values

    def use(self, *names: str) -> None:
        """Count these options as used."""
        self._unused[:] = [name for name in self._unused if name not in names or name in self._hidden]

    def without(self, *names: str) -> "Options":
        """A view that shares this account, in which these options have their defaults."""
        view = copy(self)
        view._hidden, view._values = names, self._values | {name: self._defaults.get(name) for name in names}
        return view

    def having(self, **values: Any) -> "Options":
        """A view that shares this account, in which these options have other values."""
        view = copy(self)
        view._values = self._values | values
        return view

    def __getitem__(self, name: str) -> Any:
        self.use(name)
        return self.peek(name)

    def refuse_unused(self, study: str) -> None:
        """Raise `OptionError` if an option was given and nothing has used it. `study` says what is being run."""
        if self._unused:
            raise OptionError(f"{self._unused[0]}= does not apply to {study}. Leave it out.")
