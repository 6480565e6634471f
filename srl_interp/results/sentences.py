"""The sentences behind a result, as HTML tables."""

import pandas as pd

from srl_interp.figures.page import escape

from .exports import as_text


def sentences_html(title: str, rows: pd.DataFrame) -> str:
    """A table in which each `sentence` has its `answer` marked, if that stands in it just once."""
    if rows.empty:
        return ""
    cells = as_text(rows)

    def shown(row: dict[str, str], column: str) -> str:
        answer = row.get("answer") or row.get("region")
        if column != "sentence" or not answer or row[column].count(answer) != 1:
            return escape(row[column])
        return "{}<mark>{}</mark>{}".format(*map(escape, row[column].partition(answer)))

    head = "".join(f"<th>{escape(column)}</th>" for column in cells.columns)
    records = [{str(key): value for key, value in row.items()} for row in cells.to_dict("records")]
    body = "".join("<tr>" + "".join(f"<td>{shown(row, column)}</td>" for column in row) + "</tr>" for row in records)
    return f'<p>{escape(title)}</p><table class="sentences"><tr>{head}</tr>{body}</table>'
