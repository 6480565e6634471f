"""SyntaxGym's predictions, such as `(5;%a%) > (5;%b%)`. A formula is parsed and walked, and never run as code."""

import ast
import re
from collections.abc import Callable, Iterator

import numpy as np

from srl_interp.support.errors import DataError

_REFERENCE = re.compile(r"\(\s*([0-9]{1,6}|\*)\s*;\s*%([^%]+)%\s*\)")
_AS_PYTHON = str.maketrans({"[": "(", "]": ")", "&": " and ", "|": " or ", "=": "==", "\n": " "})
_LONGEST = 2000
Surprisals = Callable[[int | None, str], np.ndarray]
"""From a region's number, or None for the whole sentence, and a condition, to each item's surprisal in bits."""


class Formula:
    """One prediction of a suite.

    Attributes:
        references: Each (region, condition) that it names, in order.
    """

    def __init__(self, text: str) -> None:
        self.text, self._written = text, [match[0] for match in _REFERENCE.finditer(text)]
        self.references = [(None if number == "*" else int(number), name) for number, name in _REFERENCE.findall(text)]
        numbers = iter(range(len(self.references)))
        try:
            if len(text) > _LONGEST or not re.fullmatch(r"[-+<>=&|()\[\]0-9.\s]*", _REFERENCE.sub("", text)):
                raise ValueError
            source = _REFERENCE.sub(lambda _: f" r{next(numbers)} ", text).translate(_AS_PYTHON)
            self._tree = ast.parse(source.strip(), mode="eval").body
            if not self.references or self.holds(lambda region, condition: np.zeros(1)).dtype != bool:
                raise ValueError
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise DataError(
                f"The prediction {text!r:.120} cannot be read. It may have (region;%condition%), numbers, + and -, "
                "the comparisons <, > and =, & and |, and square brackets."
            ) from None

    def _value(self, node: ast.expr, surprisals: Surprisals) -> np.ndarray:
        match node:
            case ast.Name(id=name):
                return surprisals(*self.references[int(name[1:])])
            case ast.Constant(value=int() | float() as number):
                return np.array(float(number))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._value(operand, surprisals)
            case ast.BinOp(left=left, op=ast.Add() | ast.Sub() as sign, right=right):
                combine = np.add if isinstance(sign, ast.Add) else np.subtract
                return combine(self._value(left, surprisals), self._value(right, surprisals))
            case ast.BoolOp(op=link, values=parts):
                values = np.array([self._value(part, surprisals) for part in parts])
                return np.asarray(values.all(0) if isinstance(link, ast.And) else values.any(0))
            case ast.Compare(ops=[ast.Gt() | ast.Lt() | ast.Eq() as relation]):
                lead = self._lead(node, surprisals)
                return np.abs(lead) <= 1e-3 if isinstance(relation, ast.Eq) else lead > 0
        raise ValueError

    def _lead(self, node: ast.Compare, surprisals: Surprisals) -> np.ndarray:
        gap = self._value(node.left, surprisals) - self._value(node.comparators[0], surprisals)
        return -gap if isinstance(node.ops[0], ast.Lt) else gap

    def holds(self, surprisals: Surprisals) -> np.ndarray:
        """Whether each item bears the prediction out."""
        return self._value(self._tree, surprisals)

    def comparisons(self, surprisals: Surprisals) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each comparison's text, whether each item bears it out, and by how much the side to be greater is."""
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Compare):
                text = re.sub(r"r([0-9]+)", lambda match: self._written[int(match[1])], ast.unparse(node))
                yield text.replace("==", "="), self._value(node, surprisals), self._lead(node, surprisals)
