"""SQuAD's nested JSON: articles, their paragraphs, and each one's questions."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from srl_interp.data.files.documents import Document
from srl_interp.data.files.shapes import parse
from srl_interp.data.files.tables import Record


class _Paragraph(BaseModel):
    context: str
    qas: list[dict[str, Any]]


class _Article(BaseModel):
    title: str | None = None
    paragraphs: list[_Paragraph]


class _File(BaseModel):
    data: list[_Article]


def recognise(first: dict[str, Any]) -> bool:
    """Whether a file's first JSON object is a whole SQuAD file."""
    return isinstance(first.get("data"), list) and "question" not in first


def records(document: Document) -> Iterator[Record]:
    """Each question as a flat record, numbered from 1. Any further key of a question, such as its role, is kept."""
    articles = (
        article for line, whole in document.json_objects() for article in parse(_File, whole, document, line).data
    )
    flat = (
        {"context": paragraph.context, **({"title": article.title} if article.title else {}), **question}
        for article in articles
        for paragraph in article.paragraphs
        for question in paragraph.qas
    )
    return enumerate(flat, 1)
