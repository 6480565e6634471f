"""Public corpora: where their files are, and checked downloads."""

import os
from dataclasses import dataclass
from pathlib import Path

from srl_interp.support.errors import DataError, StorageError, first_line
from srl_interp.support.files import cache_home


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


def find_local(path: str) -> Path | None:
    """The file in `$SRL_INTERP_DATA`, else among earlier downloads."""
    roots = [os.environ.get("SRL_INTERP_DATA"), cache_home() / "data"]
    return next((file for root in roots if root and (file := Path(root, path).expanduser()).is_file()), None)


def fetch(download: Download) -> Path:
    """A checked local copy of the file, downloaded if there is none."""
    import pooch
    import requests

    target, local = cache_home() / "data" / download.path, find_local(download.path)
    if local and download.sha256 in (None, pooch.file_hash(str(local))):
        return local
    if local and local != target:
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
