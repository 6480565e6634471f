"""The corpora that have a name: where their files are, and how they are downloaded and checked."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from srl_interp.data.bundled import constructions, minimal_pairs
from srl_interp.data.files import Document, read_archive
from srl_interp.data.formats.reading import Row, read_documents, read_path
from srl_interp.errors import DataError, StorageError, first_line
from srl_interp.support.files import cache_home

DEFAULT = "everyday"


@dataclass(frozen=True)
class Download:
    """A file, by its path below the data folder. `sha256` is None where its source publishes none that is stable.

    For an archive, `members` matches the files that are wanted, and `unpacked` lists files that may stand in for it.
    """

    path: str
    url: str
    sha256: str | None
    members: str | None = None
    unpacked: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    """A corpus that has a name.

    Attributes:
        questions: False for proto-role ratings, which `load_data` does not read.
        generate: What gives the rows of a bundled corpus. Any other is read from its `downloads`.
    """

    about: str
    credit: str
    downloads: tuple[Download, ...] = ()
    questions: bool = True
    generate: Callable[[], Iterable[Row]] | None = None

    @property
    def status(self) -> str:
        """Whether it is bundled, present or not fetched."""
        if self.generate:
            return "bundled"
        if all(_find_unpacked(download) or find_local(download.path) for download in self.downloads):
            return "present"
        return "not fetched"

    def open(self) -> list[Document]:
        """Its files, fetched if they are not at hand."""
        return [document for download in self.downloads for document in open_download(download)]

    def read(self) -> Iterator[Row]:
        """Its rows."""
        if self.generate:
            return iter(self.generate())
        documents = self.open()
        folders = [document.path.parent for document in documents]
        root = Path(os.path.commonpath(folders)) if folders else Path()
        return read_documents(documents, root)


def find_local(path: str) -> Path | None:
    """The file in `$SRL_INTERP_DATA`, else among earlier downloads."""
    for root in (os.environ.get("SRL_INTERP_DATA"), cache_home() / "data"):
        if not root:
            continue
        file = Path(root, path).expanduser()
        if file.is_file():
            return file
    return None


def _find_unpacked(download: Download) -> list[Path]:
    """The files that stand in for an archive, or none unless all are at hand."""
    files = []
    for path in download.unpacked:
        file = find_local(path)
        if file is None:
            return []
        files.append(file)
    return files


def open_download(download: Download) -> list[Document]:
    """The files that a download stands for, fetched if they are not at hand."""
    if files := _find_unpacked(download):
        return [Document.open(file) for file in files]
    path = fetch(download)
    if download.members:
        return read_archive(path, download.members)
    return [Document.open(path)]


def fetch(download: Download) -> Path:
    """A checked local copy of the file, downloaded if there is none."""
    import pooch
    import requests

    target = cache_home() / "data" / download.path
    local = find_local(download.path)
    if local and (download.sha256 is None or download.sha256 == pooch.file_hash(str(local))):
        return local
    if local and local != target:  # a damaged download is replaced, but a file of the user's never is
        raise DataError(
            f"{local} does not match its checksum: it is cut short or changed. "
            f"Replace it from {download.url}, or pass its path to read it as it is."
        )

    by_hand = f"Or save the file as {download.path} in a folder, and set SRL_INTERP_DATA to that folder."
    try:
        downloader = pooch.HTTPDownloader(timeout=(10, 60), chunk_size=1 << 16)
        return Path(pooch.retrieve(download.url, download.sha256, target.name, target.parent, downloader=downloader))
    except requests.RequestException as error:
        # An error without a request arose once bytes were arriving: a damaged download, not an absent source.
        if isinstance(error, requests.ConnectionError | requests.Timeout) and error.request is not None:
            raise DataError(f"Cannot reach {download.url}. Check the network. {by_hand}") from error
        raise DataError(f"Downloading {download.url} failed ({first_line(error)}). Try again. {by_hand}") from error
    except ValueError as error:
        raise DataError(
            f"{download.url} arrived damaged: it does not match its checksum. Try again. {by_hand}"
        ) from error
    except OSError as error:
        raise StorageError(
            f"Cannot write {target}: {error.strerror}. Set SRL_INTERP_CACHE to another place."
        ) from error


def _read_everyday() -> Iterator[Row]:
    """Varied English prose in which word order and "by" do not give the role away.

    A language model wrote and labelled the sentences, each from its meaning. None was made from a template, and none
    was kept or dropped for any model's score.
    """
    return read_path(Path(__file__).parent / "bundled" / "everyday.tsv")


_QASRL = "https://dada.cs.washington.edu/qasrl/data"
_UD = "https://github.com/UniversalDependencies/UD_English-EWT/archive"
_SPR = "https://decomp.io/projects/semantic-proto-roles"
_GOLD = "https://raw.githubusercontent.com/plroit/qasrl-gs/f7c64ae9b6fe48ff3910c3e59850a12ec278bf83/data"

QASRL = tuple(
    Download(f"qasrl/wiki1.{split}.qa", f"{_QASRL}/wiki1.{split}.qa", sha256)
    for split, sha256 in (
        ("train", "f927417e94e67b7ae17e33dd882989a5556d7ff37376f8bf5c78ece7d17a6c64"),
        ("dev", "caa94beaaf22304422cdc1a2fd8732b1a47401c9555a81e1f4da81e0a7557a8b"),
        ("test", "b43a998344fbd520955fb8f0f7b3691ace363daa8628552cf5cf5c8d84df6cca"),
    )
)
BANK = Download(
    "qasrl-v2/qasrl-v2.tar",
    "https://qasrl.org/data/qasrl-v2.tar",
    "caba7a2d18584d6210b9a176ef6b4808d96f3d48194083dcb20db03697793e07",
    r"orig/\w+\.jsonl\.gz",
)
GOLD = Download(
    "qasrl-bank/qasrl-gs.tar",
    "https://qasrl.org/data/qasrl-gs.tar",
    "2fdbe4274141842cdb22efc04b6330e01455e843dd1a3d6c779bd799e7110eda",
    r"dev\.jsonl\.gz",
    ("qasrl-bank/dev.jsonl.gz",),
)
GOLD_CSV = (
    Download(
        "qasrl-gs/wikipedia.dev.gold.csv",
        f"{_GOLD}/gold/wikipedia.dev.gold.csv",
        "3c6e00024a8f0b304af34768dba016df6d12f3f1299730244d6bf348529b7694",
    ),
    Download(
        "qasrl-gs/wikipedia.dev.full.csv",
        f"{_GOLD}/sentences/wikipedia.dev.full.csv",
        "9f7f2841f3bee1d14804801920214c9ca70229f0ca6294ffef6b5232e128c8b5",
    ),
)
PROPBANK = (
    Download(
        "propbank-ewt/skeletons.tar.gz",
        "https://github.com/propbank/propbank-release/archive/4abade0b.tar.gz",
        None,
        r"google/ewt/.*\.gold_skel",
    ),
    Download(
        "propbank-ewt/ud-r1.4-sources.tar.gz",
        f"{_UD}/r1.4.tar.gz",
        None,
        r"sources/.*\.conllu|file-lists/files\.(train|dev|test)",
    ),
)
SPR1 = Download(
    "spr/protoroles_eng_pb.tar.gz",
    f"{_SPR}/protoroles_eng_pb.tar.gz",
    "792f0a229b9fdd774327824447713a3e3b2bbfbbb7a1411be522e1b3f3a95281",
    r"protoroles_eng_pb_\d+\.tsv",
)
SPR2 = Download(
    "spr/protoroles_eng_udewt.tar.gz",
    f"{_SPR}/protoroles_eng_udewt.tar.gz",
    "02ff748be0279dcffc4b3458e4c17f2b7c1de35f6c64bb8738113d6bac9343cc",
    r"protoroles_eng_ud[\d._]+\.tsv",
)
# The ratings point into release 1.2. Our figures and heads were made with 1.4's training file, which they match.
TREEBANK = (
    Download("ud-ewt/r1.4.zip", f"{_UD}/r1.4.zip", None, r"en-ud-train\.conllu", ("ud-ewt/en-ud-train.conllu",)),
    Download(
        "ud-ewt/r1.2.zip",
        f"{_UD}/r1.2.zip",
        None,
        r"en-ud-(dev|test)\.conllu",
        ("ud-ewt/en-ud-dev.conllu", "ud-ewt/en-ud-test.conllu"),
    ),
)

SOURCES = {
    DEFAULT: Source("Varied prose with nine roles; the default", "model-labelled", generate=_read_everyday),
    "qasrl": Source("QA-SRL, Wikipedia part", "He, Lewis and Zettlemoyer 2015", QASRL),
    "minimal-pairs": Source("Sentences balanced for voice and position", "generated", generate=minimal_pairs.generate),
    "constructions": Source("Role crossed with function and order", "generated", generate=constructions.generate),
    "qasrl-bank": Source("QA-SRL gold standard dev set, Bank format", "Roit et al. 2020", (GOLD,)),
    "qasrl-gs": Source("Its Wikipedia half, as CSV", "Roit et al. 2020 (MIT)", GOLD_CSV),
    "qasrl-v2": Source("QA-SRL Bank 2.0", "FitzGerald et al. 2018", (BANK,)),
    "propbank-ewt": Source("PropBank on English web text", "PropBank, UD English EWT (CC BY-SA 4.0)", PROPBANK),
    "spr2": Source("Proto-role ratings V2", "White et al. 2016 (CC BY-SA 4.0)", (SPR2, *TREEBANK), questions=False),
    "spr1": Source("Proto-role ratings V1, without text", "Reisinger et al. 2015", (SPR1,), questions=False),
}
