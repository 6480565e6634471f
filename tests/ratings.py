"""A small folder in the layout of proto-roles V2, with a planted rule: only a doctor or a nurse is an instigator."""

import itertools
import random

from srl_interp.protoroles.ratings import PROPERTIES

NOUNS = ["doctor", "nurse", "pilot", "baker", "judge", "guard", "poet", "mayor", "chef", "coach"]
HEADER = "Dataset Split Annotator.ID Sentence.ID Pred.Token Gram.Func Arg.Phrase "
HEADER += "Arg.Tokens.Begin Arg.Tokens.End Property Response Applicable"


def write(folder):
    folder.mkdir(exist_ok=True)
    nouns, rows = list(itertools.permutations(NOUNS, 2)), [HEADER.split()]
    random.Random(0).shuffle(nouns)
    for split, own in {"train": nouns[:60], "dev": nouns[60:75], "test": nouns[75:]}.items():
        lines = []
        for number, (first, second) in enumerate(own, 1):
            words = [
                ("The", "DT", 2, "det"),
                (first, "NN", 3, "nsubj"),
                ("praised", "VBD", 0, "root"),
                ("the", "DT", 5, "det"),
                (second, "NN", 3, "dobj"),
            ]
            for index, (word, tag, head, relation) in enumerate(words, 1):
                lemma, kind = ("praise", "VERB") if head == 0 else (word, "X")
                lines.append("\t".join(map(str, (index, word, lemma, kind, tag, "_", head, relation, "_", "_"))))
            lines.append("")
            for (noun, function, begin), annotator, name in itertools.product(
                [(first, "nsubj", 0), (second, "dobj", 3)], "12", PROPERTIES
            ):
                rating = 5 if name == "instigation" and noun in NOUNS[:2] else 1
                place = f"en-ud-{split}.conllu {number}", 2, function, f"the {noun}", begin, begin + 1
                rows.append(["bulkfiltered", split, annotator, *place, name, rating, "yes"])
        (folder / f"en-ud-{split}.conllu").write_text("\n".join(lines))
    (folder / "protoroles_eng_ud1.2.tsv").write_text("\n".join("\t".join(map(str, row)) for row in rows))
    return folder
