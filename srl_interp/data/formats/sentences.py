"""A user's own sentences, with one row for each. The roles are marked in brackets:

    [Theme, subject: The committee] was [V: warned] by [Agent: the auditor].

or each has a column, which holds its phrase:

    sentence,                                  verb,    Agent,        Theme,          subject
    The committee was warned by the auditor.,  warned,  the auditor,  The committee,  Theme

Each phrase becomes one row of a table of questions, so that all forms are read by the same code. A role keeps the name
that the user gave it.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

from srl_interp.data.corpus import Example, Note, Skip, Span, is_familiar_role, match_role, own_role
from srl_interp.data.crossing import ELSEWHERE, SUBJECT, find_inflections, is_inflected, possible_verbs
from srl_interp.data.files import Document
from srl_interp.data.formats.table import MARKED_EXAMPLE, cell_offset, cell_text, read_questions, span_at
from srl_interp.data.tables import (
    MISSING,
    Layout,
    MissingColumnsError,
    column_key,
    fill_items,
    is_blank,
    item_name,
    list_columns,
)
from srl_interp.data.words import clean_text, find_phrase
from srl_interp.errors import DataError, suggest
from srl_interp.support.values import freeze

Records = Sequence[tuple[int, Any]]
"""A table's rows, each with its line in the file or its number in memory."""

_FILLED_IN = Layout(
    dict.fromkeys(("role", "question", "answer", "function", "answer_start", "predicate", "predicate_start"))
)
"""The columns that the phrases fill in. A user's own of the same name get the prefix `user_`."""


# What both forms share


@dataclass(frozen=True)
class Mark:
    """A phrase with its role, and the character of the plain sentence at which it starts."""

    role: str
    phrase: str
    start: int
    is_subject: bool = False


@dataclass(frozen=True)
class _Sentence:
    """A row once it has been read: its plain text, its phrases, and the cells that stay with each question."""

    number: int
    text: str
    verb: Mark | None
    phrases: Sequence[Mark]
    cells: Mapping[str, Any]


def _find_column(names: Iterable[str], *wanted: str) -> str:
    """The table's spelling of the first of the wanted columns that it has, or "" if it has none."""
    spellings = {column_key(name): name for name in names}
    return next((spellings[key] for key in map(column_key, wanted) if key in spellings), "")


def _headers(records: Records) -> list[str]:
    return list(dict.fromkeys(str(column) for _, record in records for column in record))


def _renamed(records: Records, name: str, layout: Layout) -> list[tuple[int, dict[str, Any]]]:
    """The records under our names for their columns, with None in a DataFrame's empty cells."""
    layout.require(_headers(records), name)
    return [
        (number, layout.rename({str(column): freeze(cell) for column, cell in record.items()}))
        for number, record in records
    ]


def _read_sentences(
    sentences: Sequence[_Sentence], name: str, unit: str, *, knows_subjects: bool
) -> Iterator[Example | Skip | Note]:
    """A question for each phrase of each sentence."""
    # Merged cells show in the rows as they were written, and no longer once each phrase has a row.
    item_columns = [_find_column(sentence.cells, "item", "item_id") for sentence in sentences]
    given = [item_name(sentence.cells.get(column)) for sentence, column in zip(sentences, item_columns, strict=True)]
    items, notes = fill_items(given, name)
    if items != given:
        yield from map(Note, notes)

    rows = []
    for sentence, item_column, item in zip(sentences, item_columns, items, strict=True):
        cells = _FILLED_IN.rename(sentence.cells)
        if item:
            cells[item_column or "item"] = item
        if not sentence.phrases:
            yield Skip("no role is marked", name, sentence.number)
        for mark in sentence.phrases:
            row = {
                "sentence": sentence.text,
                "answer": (mark.phrase,),  # in a tuple, so that a " ### " in it does not separate two answers
                "answer_start": mark.start,
                "role": mark.role,
                "predicate": sentence.verb.phrase if sentence.verb else None,
                "predicate_start": sentence.verb.start if sentence.verb else None,
            }
            if knows_subjects:
                row["function"] = SUBJECT if mark.is_subject else ELSEWHERE
            rows.append((sentence.number, row | cells))
    yield from read_questions(rows, name, Layout(), unit, name_role=own_role)


# Marks in brackets

_VERB_LABELS = ("v", "verb")
_OPENING = re.compile(r"(?<!\\)\[\s*([\w-]+)\s*(?:,\s*subject\s*)?:", re.IGNORECASE)
_ESCAPED_BRACKET = re.compile(r"\\([\[\]])")
_PIECE = re.compile(
    r"""
      \\(?P<escaped>[\[\]])
    | \[ (?P<label>[^\[\]:]*) : \s* (?P<phrase>(?:\\[\[\]]|[^\[\]])*) \]
    | (?P<stray>[\[\]])
    | (?P<text>[^\[\]\\]+|\\)
    """,
    re.VERBOSE,
)
_LABEL = re.compile(r"\s*(?P<role>[^\W\d][\w -]*?)\s*(?P<subject>,\s*subject)?\s*", re.IGNORECASE)


def _is_label(word: str) -> bool:
    """Whether a word is surely meant as the label of a verb or a role."""
    return word.casefold() in _VERB_LABELS or is_familiar_role(word)


def is_marked(text: object) -> bool:
    """Whether a text has a verb or a familiar role marked in our brackets."""
    return isinstance(text, str) and any(map(_is_label, _OPENING.findall(text)))


def _parse_mark(label: str, phrase: str, start: int) -> Mark:
    """The mark that has this text before and after its colon."""
    parts = _LABEL.fullmatch(label)
    if parts is None:
        raise ValueError(f"the label {label[:30]!r} should be a role, perhaps followed by ', subject'")
    role = parts["role"]
    if role.casefold().endswith((" subject", "-subject")):
        raise ValueError(f"the label {label[:30]!r} needs a comma before 'subject'")
    if is_blank(phrase):
        raise ValueError(f"the mark for {role[:30]} is empty")
    if phrase[:1].isupper() and _is_label(phrase.strip()) and " " in role:
        raise ValueError(f"the mark for {role[:30]!r} has its role after the colon, where the phrase belongs")
    return Mark(role=role, phrase=phrase.rstrip(), start=start, is_subject=bool(parts["subject"]))


def parse_line(line: str) -> tuple[str, Mark, list[Mark]]:
    """The plain sentence, its verb and its phrases. A `ValueError` says what is wrong with the line."""
    markup = find_other_markup(line)
    if markup and (markup.has_label or not is_marked(line)):
        raise ValueError(f"{markup.text!r} is a kind of markup that is not read")

    sentence = ""
    marks = []
    for piece in _PIECE.finditer(line):
        if piece["stray"]:
            near = line[piece.start() : piece.start() + 30]
            raise ValueError(
                f"the bracket at {near!r} is not part of a mark. Marks do not nest, and a bracket of the text itself "
                "is written \\[ or \\]"
            )
        if piece["label"] is None:
            sentence += piece["escaped"] or piece["text"]
        else:
            phrase = _ESCAPED_BRACKET.sub(r"\1", piece["phrase"])
            marks.append(_parse_mark(piece["label"], phrase, start=len(sentence)))
            sentence += phrase

    verbs = [mark for mark in marks if mark.role.casefold() in _VERB_LABELS]
    if not verbs:
        raise ValueError("no verb is marked")
    if len(verbs) > 1:
        raise ValueError(f"{len(verbs)} verbs are marked. Repeat the sentence on a line of its own for each verb")
    if sum(mark.is_subject for mark in marks) > 1:
        raise ValueError("more than one phrase is marked as the subject")
    return sentence, verbs[0], [mark for mark in marks if mark not in verbs]


def holds_marks(records: Records, layout: Layout) -> bool:
    """Whether a table gives its roles in brackets: it has a marked sentence, and no answers with their roles."""
    for _, record in records:
        if not isinstance(record, Mapping):
            return False
        cells = layout.rename(record)
        if _has_answers(cells, layout):
            return False
        if is_marked(cells.get(_find_column(cells, "sentence"))):
            return True
    return False


def _has_answers(columns: Iterable[str], layout: Layout) -> bool:
    """Whether these are a table of questions' columns. Without a role, an answer is a comprehension question's."""
    keys = set(map(column_key, columns))
    return not keys.isdisjoint(("answer", "answers")) and ("role" in keys or bool(layout.role))


def read_marked(records: Records, name: str, layout: Layout, unit: str = "line") -> Iterator[Example | Skip | Note]:
    """The questions of a table whose column `sentence` has marks. Its other columns stay with each question."""
    if layout.role:
        raise DataError(f"{name} marks its own roles in brackets, so role= does not apply. Leave it out.")

    sentences = []
    for number, cells in _renamed(records, name, layout):
        line = cells.pop(_find_column(cells, "sentence"), None)
        if is_blank(line):
            yield Skip("no sentence", name, number)
            continue
        if column_key(line) == "sentence":
            yield Skip("header repeated", name, number)
            continue
        try:
            text, verb, phrases = parse_line(str(line))
        except ValueError as error:
            raise DataError(f"{name}, {unit} {number}: {error}. A line looks like this: {MARKED_EXAMPLE}") from None
        sentences.append(_Sentence(number, text, verb, phrases, cells))

    # If no subject is marked anywhere, an unmarked phrase is not thereby known to be something else.
    knows_subjects = any(mark.is_subject for sentence in sentences for mark in sentence.phrases)
    yield from _read_sentences(sentences, name, unit, knows_subjects=knows_subjects)


def read_lines(document: Document, layout: Layout) -> Iterator[Example | Skip | Note]:
    """The questions of a plain text file. Empty lines, and comments that begin with #, are passed over."""
    records: list[tuple[int, Any]] = []
    # The cells of a .csv or .tsv file may be quoted, and only its header shows that it has a single column.
    needs_header = document.path.suffix.lower() in (".csv", ".tsv")
    for number, line in enumerate(document.lines, 1):
        is_comment = line.lstrip().startswith("#") and not is_marked(line)
        if is_blank(line) or is_comment:
            continue
        if not records and column_key(line) == "sentence":
            needs_header = False
            continue
        if "\t" in line.strip() or needs_header:
            raise document.fault(
                number,
                "this looks like a table with no header. Name its columns in a first row, one of them sentence, or "
                "save one sentence to a line in a .txt file.",
            )
        records.append((number, {"sentence": line}))
    return read_marked(records, document.name, layout)


# Other kinds of markup, which are recognised only so that a refusal can show ours

_OTHER_MARKUP = [
    re.compile(pattern)
    for pattern in (
        r"<(?P<label>[^<>/]{1,80})>[^<>]{0,300}</[^<>]{0,80}>",  # <Agent>the cook</Agent>
        r"[\[{<](?P<label>[\w-]{1,30})(?:, ?\w+)? ?[:=|][^\[\]{}<>]{1,300}[\]}>]",  # {Agent: the cook}
        r"[\[{*][^\[\]{}*]{1,300}[\]}*][_/(\[{]?(?P<label>[\w-]{1,30})[)\]}]?",  # [the cook]_Agent
        r"[\[{](?P<label>[A-Z][\w-]{0,30}) [^\[\]{}]{1,300}[\]}]",  # [ARG0 the cook]
        r"\b[^\W_]{1,40}[/_](?P<label>[A-Z][A-Z0-9-]{3,30})\b",  # cook/ARG0
        r"\*{1,2}[^*]{1,300}\*{1,2}|\{[^{}]{1,300}\}|\[[^\[\]]{1,300}\]|\b_[^_]{1,300}_\b",  # *the cook*
        r"\([A-Z]\w{0,30}: [^()]{1,300}\)",  # (Agent: the cook)
    )
]


class Markup(NamedTuple):
    """A piece of markup that is not ours, and whether it has the label of a verb or a role."""

    text: str
    has_label: bool


def find_other_markup(line: str) -> Markup | None:
    """The clearest piece of another kind of markup in a line, if it has any."""
    unmarked = _PIECE.sub(lambda piece: piece["text"] or piece["stray"] or " ", line)
    found = []
    for pattern in _OTHER_MARKUP:
        for match in pattern.finditer(unmarked):
            words = re.findall(r"[\w-]+", match.groupdict().get("label", ""))
            found.append(Markup(match[0][:60], has_label=any(map(_is_label, words))))
    return max(found, key=lambda markup: markup.has_label, default=None)


def refuse_other_markup(
    lines: Sequence[tuple[int, str]], name: str, unit: str = "line", columns: Sequence[str] = ()
) -> None:
    """Raise an error that shows our markup, if most of these sentences have another kind."""
    filled = [(number, line) for number, line in lines if line.strip()]
    found = [(number, markup) for number, line in filled if (markup := find_other_markup(line))]
    if 2 * len(found) <= len(filled):
        return

    number, markup = found[0]
    message = (
        f"{name}, {unit} {number}: {markup.text!r} is a kind of markup that is not read. Mark the verb and the roles "
        f"like this: {MARKED_EXAMPLE} Or give each role a column beside the plain sentence, and name those in roles=."
    )
    if not columns:
        raise DataError(message)
    # Stimuli mark their regions in such ways too.
    may_be_stimuli = not markup.has_label or bool(_find_column(columns, "condition"))
    raise _refusal(f"{message} Its columns are {list_columns(columns)}.", may_be_stimuli=may_be_stimuli)


def _refusal(message: str, *, may_be_stimuli: bool) -> DataError:
    """The error for a table that is no corpus as it stands. A verb reads it again as stimuli only if it may be that."""
    if not may_be_stimuli:
        return DataError(message)
    error = MissingColumnsError(message)
    error.lacking = ("answer",)
    return error


# A column for each role

_EMPTY = frozenset(("", "-", "--", "–", "—", "ø", "∅", *(text.casefold() for text in MISSING)))
"""What people write in the cell of a role that a sentence does not have."""
_NO_SUBJECT = ("none", "neither", "other")
_NOT_ROLES = ("sentence", "verb", "predicate", "subject", "item", "condition", "split")
_ROWS_LOOKED_AT = 200
"""The rows from which it is judged what a column holds."""


def _phrase_in(cell: Any, column: str) -> str:
    """A cell's phrase without the punctuation that was copied with it, or "" if the cell is empty."""
    text = cell_text(cell, column)
    return "" if text.casefold() in _EMPTY else text.strip(".,;:!?。、， ")


def _overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _outside(places: Iterable[Span], taken: Iterable[Span]) -> list[Span]:
    taken = list(taken)
    return [place for place in places if not any(_overlap(place, other) for other in taken)]


class _RoleRow:
    """One row of a table with a column for each role. A `ValueError` says what is wrong with a cell.

    Attributes:
        phrases: Role → its phrase as it was typed, for the roles that the row has.
        cells: The cells that stay with each question.
    """

    def __init__(self, cells: Mapping[str, Any], roles: Sequence[str]) -> None:
        self.cells = dict(cells)
        self.typed = self.take("sentence")
        self.text = cell_text(self.typed, "sentence")
        self.phrases = {role: phrase for role in roles if (phrase := _phrase_in(self.take(role), role))}
        self.offsets = {role: self.take_offset(f"{role}_start") for role in roles}

        self.verb = _phrase_in(self.take("predicate") or self.cells.get(_find_column(self.cells, "verb")), "verb")
        self.verb_offset = self.take_offset("verb_start", "predicate_start")
        self.subject_column = _find_column(self.cells, "subject")
        self.subject = _phrase_in(self.cells.get(self.subject_column), "subject")

    def take(self, *names: str) -> Any:
        return self.cells.pop(_find_column(self.cells, *names), None)

    def take_offset(self, *names: str) -> int | None:
        cell = self.take(*names)
        return cell_offset(cell, names[0]) if _phrase_in(cell, names[0]) else None

    def places_of(self, phrase: str, offset: int | None) -> list[Span]:
        """Where a phrase stands. In any letter case it is the same phrase, since cells are seldom typed with care."""
        if offset is None:
            return find_phrase(self.text, phrase) or find_phrase(self.text, phrase.strip("\"'"))
        place = span_at(phrase, offset, self.text, str(self.typed))
        return [place] if place else []

    def place_phrases(self) -> dict[str, Span] | str:
        """Role → the place of its phrase, or the reason to skip the row.

        One verb's phrases do not overlap. So in "Ann's dog frightens Ann", only one "Ann" can be the Experiencer.
        """
        places = {role: self.places_of(phrase, self.offsets[role]) for role, phrase in self.phrases.items()}
        for role, own in places.items():
            if not own:
                where = "in the sentence" if self.offsets[role] is None else f"at its {role}_start"
                return f"the {role}'s phrase is not {where}"

        certain = [own[0] for own in places.values() if len(own) == 1]
        placed = {}
        for role, own in places.items():
            free = own if len(own) == 1 else _outside(own, certain)
            if len(free) > 1:
                return (
                    f"the {role}'s phrase stands twice in the sentence, and no column {role}_start says which is meant"
                )
            placed[role] = (free or own)[0]
        if any(_overlap(*pair) for pair in combinations(placed.values(), 2)):
            return "two roles have the same words of the sentence"
        return placed

    def find_verb(self, phrases: Sequence[Span]) -> Span | None:
        """The verb's place, if just one word outside the phrases can be meant. It may be given in its plain form."""
        if not self.verb:
            return self._only_possible_verb(phrases)
        exact = self.places_of(self.verb, self.verb_offset)
        if self.verb_offset is not None:
            return exact[0] if exact else None
        places = _outside([*exact, *_outside(find_inflections(self.text, self.verb), exact)], phrases)
        return places[0] if len(places) == 1 else None

    def _only_possible_verb(self, phrases: Sequence[Span]) -> Span | None:
        candidates = [(place, word) for place, word in possible_verbs(self.text) if _outside([place], phrases)]
        if len(candidates) != 1:
            return None
        place, word = candidates[0]
        # "Ann is afraid of storms at work" has one word that can be a verb, and it is none.
        is_between_phrases = min(phrases) < place < max(phrases)
        is_past = is_inflected(word) and not word.endswith(("s", "ing"))
        return place if is_between_phrases or is_past else None

    def subject_role(self, roles: Sequence[str]) -> str | None:
        """The role that the column `subject` gives, by its name or by its phrase. It is None if it is none of them."""
        if role := match_role(self.subject, roles):
            return role
        owners = [role for role, phrase in self.phrases.items() if phrase.casefold() == self.subject.casefold()]
        if len(owners) == 1:
            return owners[0]
        is_unread_role = bool(_find_column(self.cells, self.subject))
        if is_unread_role or self.subject.casefold() in _NO_SUBJECT:
            return None
        raise ValueError(
            f"the column subject has {self.subject[:40]!r}, which does not say which role is the subject. "
            f"{suggest(self.subject, [*roles, 'none'])} If that column is about something else, such as a participant, "
            "pass columns={'subject': None}"
        )


def _read_role_row(number: int, row: _RoleRow, roles: Sequence[str], knows_subjects: bool) -> _Sentence | str:
    """The row's sentence, or the reason to skip it."""
    if not row.text:
        return "no sentence"
    if all(column_key(row.phrases.get(role)) == column_key(role) for role in roles):
        return "header repeated"
    if not row.phrases:
        return "no role has a phrase"

    subject = None
    if knows_subjects:
        if not row.subject:
            return "the column subject is empty, where it should have a role or 'none'"
        subject = row.subject_role(roles)
        if subject:
            row.cells[row.subject_column] = own_role(subject)
        if subject and subject not in row.phrases:
            return f"the {subject} is the subject, but has no phrase"

    placed = row.place_phrases()
    if isinstance(placed, str):
        return placed
    phrases = [Mark(role, row.text[start:end], start, role == subject) for role, (start, end) in placed.items()]

    verb = None
    if place := row.find_verb(list(placed.values())):
        verb = Mark("V", row.text[slice(*place)], place[0])
    return _Sentence(number, row.text, verb, phrases, row.cells)


def read_role_columns(
    records: Records, name: str, layout: Layout, unit: str = "line"
) -> Iterator[Example | Skip | Note]:
    """The questions of a table with a column for each of `layout.roles`. Its other columns stay with each question."""
    renamed = _renamed(records, name, layout)
    _check_role_columns(renamed, name, layout, unit)

    subjects = [] if _find_column(layout.roles, "subject") else _column_texts(renamed, "subject")
    knows_subjects = any(text.casefold() not in _EMPTY for text in subjects)

    sentences = []
    has_verb_cell = {}
    for number, cells in renamed:
        try:
            row = _RoleRow(cells, layout.roles)
            sentence = _read_role_row(number, row, layout.roles, knows_subjects)
        except ValueError as error:
            raise DataError(f"{name}, {unit} {number}: {error}.") from None
        if isinstance(sentence, str):
            yield Skip(sentence, name, number)
        else:
            sentences.append(sentence)
            has_verb_cell[number] = bool(row.verb)

    yield from map(Note, _role_column_notes(sentences, has_verb_cell, name, unit))
    yield from _read_sentences(sentences, name, unit, knows_subjects=knows_subjects)


def _role_column_notes(
    sentences: Sequence[_Sentence], has_verb_cell: Mapping[int, bool], name: str, unit: str
) -> Iterator[str]:
    """What the user should know of the verbs that were inferred or not found, and of markup in the sentences."""

    def rows(numbers: Sequence[int]) -> str:
        if len(numbers) == 1:
            return f"{name}: in {unit} {numbers[0]}"
        return f"{name}: in {len(numbers)} rows, first {unit} {numbers[0]}"

    if inferred := {one.number: one.verb.phrase for one in sentences if one.verb and not has_verb_cell[one.number]}:
        first_verb = next(iter(inferred.values()))
        yield (
            f"{rows(list(inferred))}, no verb is given, so the only word that can be an English verb was taken, "
            f"such as {first_verb!r}. A column verb would settle it."
        )
    if unclear := [one.number for one in sentences if not one.verb and not has_verb_cell[one.number]]:
        yield f"{rows(unclear)}, no verb is given, and the sentence does not show it. Give it in a column verb."
    if unplaced := [one.number for one in sentences if not one.verb and has_verb_cell[one.number]]:
        yield (
            f"{rows(unplaced)}, the verb is not in the sentence exactly once. Write it as it stands there, or give its "
            "first character in a column verb_start."
        )
    if marked := {one.number: markup for one in sentences if (markup := find_other_markup(one.text))}:
        first_markup = next(iter(marked.values()))
        yield (
            f"{rows(list(marked))}, the sentence has what looks like markup, such as {first_markup.text!r}. "
            "The model reads it as it stands."
        )


# Tables that are refused, with the call that would read them


def _column_texts(records: Records, column: str) -> list[str]:
    """A column's cells as text."""
    cells = [record.get(_find_column(record, column)) for _, record in records]
    return ["" if cell is None else clean_text(str(cell)) for cell in cells]


def _likeliest_sentence_column(records: Records) -> str:
    """The column `sentence`, or else the one with the most text."""
    headers = _headers(records)
    return _find_column(headers, "sentence") or max(
        headers, key=lambda column: sum(map(len, _column_texts(records, column))), default=""
    )


def _phrase_columns(records: Records, sentence_column: str) -> list[str]:
    """The columns, other than ours, whose cells are mostly a part of their row's sentence."""
    sentences = _column_texts(records, sentence_column)
    found = []
    for column in _headers(records):
        if column == sentence_column or column_key(column) in _NOT_ROLES:
            continue
        phrases = [_phrase_in(text, column) for text in _column_texts(records, column)]
        is_part = [bool(find_phrase(*pair)) for pair in zip(sentences, phrases, strict=True) if pair[1]]
        if 2 * sum(is_part) > len(is_part):
            found.append(column)
    return found


def _call(name: str, layout: Layout, unit: str, sentence_column: str) -> str:
    """The call that reads a table with this layout, and with its sentences in that column."""
    columns = dict(layout.columns)
    if column_key(sentence_column) != "sentence":
        columns["sentence"] = sentence_column
    options = {"roles": list(layout.roles), "columns": columns, "sheet": layout.sheet}
    source = repr(name) if unit == "line" else "table"
    return (
        f"si.load_data({', '.join([source, *(f'{option}={value!r}' for option, value in options.items() if value)])})"
    )


def _check_role_columns(records: Records, name: str, layout: Layout, unit: str) -> None:
    """Raise `DataError` unless the table has plain sentences, and a column for each of `layout.roles`."""
    headers = _headers(records)
    first_rows = records[:_ROWS_LOOKED_AT]
    sentence_column = _likeliest_sentence_column(first_rows)
    if any(map(is_marked, _column_texts(first_rows, sentence_column))):
        raise DataError(f"{name} marks its own roles in brackets, so roles= does not apply. Leave it out.")

    lacking = [column for column in ("sentence", *layout.roles) if not _find_column(headers, column)]
    if not records or not lacking:
        return
    problem = f"{name} has no column {' or '.join(map(repr, lacking))}. It has {list_columns(headers)}."
    if _has_answers(headers, layout):
        raise DataError(f"{problem} It has a row for each answer, with its role, so leave roles= out.")

    phrase_columns = _phrase_columns(first_rows, sentence_column)
    if not phrase_columns:
        raise DataError(f"{problem} None of them holds phrases of the sentences. Add a column for each role.")
    if lacking != ["sentence"]:
        layout = replace(layout, roles=tuple(phrase_columns))
    call = _call(name, layout, unit, sentence_column)
    raise DataError(f"{problem} By what the columns hold, this would read it: {call}.")


def find_evident_roles(records: Records, name: str, layout: Layout, unit: str = "line") -> tuple[str, ...]:
    """The columns of roles in a table for which `roles=` was not given. A table of questions has none.

    They are evident if every column of phrases has a role's familiar name, or is named in the column `subject`. Where
    the table only seems to have roles, in columns or in markup, it is refused with the way to read it.
    """
    if layout.role or not all(isinstance(record, Mapping) for _, record in records):
        return ()
    layout.require(_headers(records), name)
    first_rows = _renamed(records[:_ROWS_LOOKED_AT], name, layout)
    headers = _headers(first_rows)
    if not headers or _has_answers(headers, layout):
        return ()

    sentence_column = _likeliest_sentence_column(first_rows)
    has_sentences = column_key(sentence_column) == "sentence"
    sentences = _column_texts(first_rows, sentence_column)
    if any(map(is_marked, sentences)):
        raise DataError(
            f"{name} has no column 'sentence'. It has {list_columns(headers)}. This would read the marks in "
            f"{sentence_column!r}: {_call(name, layout, unit, sentence_column)}."
        )

    phrase_columns = _phrase_columns(first_rows, sentence_column)
    subjects = set(map(column_key, _column_texts(first_rows, "subject")))
    named_as_subjects = [column for column in phrase_columns if column_key(column) in subjects]
    roles = [column for column in phrase_columns if is_familiar_role(column) or column in named_as_subjects]
    if not roles and (len(phrase_columns) < 2 or _find_column(headers, "answer", "answers") or not has_sentences):
        if has_sentences and not _find_column(headers, "answer", "answers"):
            numbers = [number for number, _ in first_rows]
            refuse_other_markup(list(zip(numbers, sentences, strict=True)), name, unit, headers)
        return ()

    # Stimuli in items and conditions often have columns such as agent and patient too.
    is_design = bool(_find_column(headers, "item", "item_id", "condition"))
    may_be_stimuli = not named_as_subjects and (is_design or not has_sentences or not roles)
    if has_sentences and roles == phrase_columns and not may_be_stimuli:
        return tuple(roles)

    likeliest = roles if len(roles) > 1 else phrase_columns
    call = _call(name, replace(layout, roles=tuple(likeliest)), unit, sentence_column)
    raise _refusal(
        f"{name} does not say which columns are roles. It has {list_columns(headers)}, and the phrases in "
        f"{list_columns(phrase_columns)} stand in the sentences. To read {list_columns(likeliest)} as the roles, pass "
        f"{call} as the data.",
        may_be_stimuli=may_be_stimuli,
    )
