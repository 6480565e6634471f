"""`tag`: PropBank labels for any corpus."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from srl_interp.data.identity import unit_noun, units_of
from srl_interp.data.propbank.labels import TABLE_NAME, label_by_frames
from srl_interp.data.propbank.propositions import Frame, Framed
from srl_interp.data.questions.loading import load_data
from srl_interp.data.roles import UNKNOWN, canonical_role
from srl_interp.models.loading import choose_device
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.kinds import DataSource, PlainSource
from srl_interp.readouts.tagger import Query, Tagger, predict_all
from srl_interp.results.base import DEFAULT_SEED
from srl_interp.results.tables import tabulate
from srl_interp.results.tagging import Tagging
from srl_interp.stats.bootstrap import Bootstrap, share_interval
from srl_interp.stats.sample_size import size_warnings
from srl_interp.studies.learning.records import describe_plain
from srl_interp.studies.setup import versions
from srl_interp.support.errors import DataError, caveats
from srl_interp.support.files import PathLike

_WORD = re.compile(r"-[LR][RSC]B-|``|''|n't|'\w+|\w+?(?=n't)|\w+(?:[.,]\d+)*|\S")
"""Close to the web treebank's words: hyphens and clitics stand alone."""


@plain_torch()
def tag(
    model: PlainSource, data: DataSource = "auto", *, out: PathLike | None = None, device: str | None = None
) -> Tagging:
    """Label each question with the argument of its predicate that covers at least half of the answer.

    Args:
        model: The folder that `train_tagger` wrote.
        data: Anything that `load_data` takes. Questions need their predicate.
        out: A `.csv` file for the stand-off table, or a folder to hold it as `labels.csv`.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.

    Returns:
        A `Tagging`, which `load_data` takes as `labels`.

    Examples:
        >>> run = si.train_tagger("roberta-base", data="propbank-ewt", limit=8, max_steps=1)
        >>> len(si.tag(run, si.load_data("minimal-pairs").dev[:5]).to_frame("labels"))
        5
    """
    corpus = load_data(data)
    verbs = defaultdict(set)
    for example in corpus.examples:
        if example.predicate_span:
            verbs[example.sentence].add(example.predicate_span[0])
    if not verbs:
        raise DataError(f"{corpus.name} names no predicates, which the tagger needs. Add a predicate column.")
    tagger = Tagger.load(model).to(choose_device(device))
    asked: list[tuple[tuple[str, ...], Query]] = []
    for sentence, starts in verbs.items():
        matches = list(_WORD.finditer(sentence))
        words = tuple(match[0] for match in matches)
        indices = sorted({sum(match.end() <= start for match in matches) for start in starts})
        asked += [(words, query) for query in tagger.encode(words, indices) or ()]
    predicted = predict_all(tagger, [query for _, query in asked])
    label = label_by_frames(
        Framed("", words, (Frame(query.predicate, tuple(spans)),), "", 0)
        for (words, query), spans in zip(asked, predicted, strict=True)
    )
    labels = [label(example) for example in corpus.examples]
    warnings = []
    if missed := labels.count(None):
        warnings.append(f"{missed} questions are Unknown since they lack a predicate or are too long for the tagger.")
    labelled = [(example, raw or UNKNOWN) for example, raw in zip(corpus.examples, labels, strict=True)]
    pairs = Counter((example.role, canonical_role(raw)) for example, raw in labelled)
    roles = Counter(canonical_role(raw) for _, raw in labelled)
    agrees = np.array([example.role == canonical_role(raw) for example, raw in labelled])
    bootstrap = Bootstrap(units_of(corpus.examples), DEFAULT_SEED, by_name=True)
    low, high = share_interval(agrees, bootstrap)
    warnings += size_warnings(bootstrap.count, unit_noun(corpus.examples))
    result = Tagging(
        agreement=100 * agrees.mean(),
        interval=(100 * low, 100 * high),
        warnings=caveats(warnings),
        settings={"model": describe_plain(tagger.plain), "data": corpus.describe(), "versions": versions()},
        tables={
            "main": tabulate({"role": r, "n": n, "share": 100 * n / len(labelled)} for r, n in roles.most_common()),
            "confusion": tabulate({"own": given, "tagger": found, "n": n} for (given, found), n in pairs.items()),
            "labels": tabulate({"id": e.id, "sentence_id": e.sentence_id, "label": raw} for e, raw in labelled),
        },
    )
    if out is not None:
        result.save(out if Path(out).suffix.lower() == ".csv" else Path(out, TABLE_NAME))
    return result
