"""The one rule for too few items, which every verb follows.

What is counted is what an interval resamples: sentences, events or items, however many questions or prompts each has.
"""

MIN_ITEMS = 10
"""With fewer items than this there is no verdict, since a bootstrap interval over so few cannot be trusted."""
FEW_ITEMS = 20
"""With fewer items than this a result carries a warning. The bundled events, 24 to a split, are enough."""
SMALL_GROUP = 30
"""A part of a result with fewer questions than this is too small to be shown by itself."""


def too_few(count: int, noun: str) -> str | None:
    """Why `count` items give no verdict, as a clause, or None if they are enough. `noun` is a plural: "events"."""
    if count >= MIN_ITEMS:
        return None
    return f"a verdict needs at least {MIN_ITEMS} {noun}, and only {count} could be scored"


def size_warnings(count: int, noun: str) -> tuple[str, ...]:
    """The warning that a result rests on few items, or none if they are enough."""
    if count >= FEW_ITEMS:
        return ()
    if count >= MIN_ITEMS:
        return (f"Only {count} {noun} were scored, so the intervals are rough. Use at least {FEW_ITEMS} to publish.",)
    return (f"Too few {noun} were scored for a verdict: {count}, where at least {MIN_ITEMS} are needed.",)
