"""Checking a JSON record against the shape that its format promises."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from srl_interp.data.spans import clean_text

from .documents import Document

M = TypeVar("M", bound=BaseModel)


def parse(shape: type[M], record: Any, document: Document, line: int) -> M:
    try:
        return shape.model_validate(record)
    except ValidationError as error:
        problem = error.errors()[0]
        raise document.fault(line, f"{'.'.join(map(str, problem['loc']))[:120]}: {problem['msg']}.") from None


def clean_tokens(tokens: list[str]) -> tuple[str, ...]:
    return tuple(clean_text(token) or "_" for token in tokens)
