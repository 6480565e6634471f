"""The corpora that have a name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from . import minimal_pairs
from .documents import Document
from .downloads import Download, fetch, find_local
from .examples import SPLITS, Example, Skip
from .formats import in_split, read_document

_QASRL_SHA256 = (
    "f927417e94e67b7ae17e33dd882989a5556d7ff37376f8bf5c78ece7d17a6c64",
    "caa94beaaf22304422cdc1a2fd8732b1a47401c9555a81e1f4da81e0a7557a8b",
    "b43a998344fbd520955fb8f0f7b3691ace363daa8628552cf5cf5c8d84df6cca",
)
QASRL = tuple(
    Download(f"qasrl/wiki1.{split}.qa", f"https://dada.cs.washington.edu/qasrl/data/wiki1.{split}.qa", sha256)
    for split, sha256 in zip(SPLITS, _QASRL_SHA256, strict=True)
)


@dataclass(frozen=True)
class Source:
    """`read` is None for a corpus that holds no questions."""

    about: str
    credit: str
    downloads: tuple[Download, ...] = ()
    read: Callable[[], Iterator[Example | Skip]] | None = None

    @property
    def status(self) -> str:
        if not self.downloads:
            return "bundled"
        return "present" if all(find_local(download.path) for download in self.downloads) else "not fetched"


def _read_qasrl() -> Iterator[Example | Skip]:
    for split, download in zip(SPLITS, QASRL, strict=True):
        yield from in_split(read_document(Document.open(fetch(download))), split)


SOURCES = {
    "qasrl": Source("QA-SRL, Wikipedia part", "He, Lewis and Zettlemoyer 2015", QASRL, _read_qasrl),
    "minimal-pairs": Source(
        "Generated sentences balanced for voice and position", "srl-interp", (), minimal_pairs.generate
    ),
}
