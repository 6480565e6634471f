"""Atomic writes and versioned JSON: a reader sees the old file or the new one, never a part.

The two files by which a folder of results is known: a training run's, a sweep's, a cell's, or `--out`.
"""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
from safetensors import SafetensorError

from srl_interp.errors import StorageError, first_line

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"


def cache_home() -> Path:
    """Where downloads, token files and cached activations live."""
    return Path(os.environ.get("SRL_INTERP_CACHE") or platformdirs.user_cache_dir("srl-interp")).expanduser()


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def _share(file: Path) -> None:
    """Give a file the permissions of any new one. Some writers, such as safetensors, keep theirs from other users."""
    ordinary = file.with_name(f"{file.name}{PARTIAL}")
    ordinary.touch()
    with suppress(OSError):  # some network file systems have no modes
        shutil.copymode(ordinary, file)
    ordinary.unlink()


def _write_error(target: Path, error: BaseException) -> StorageError:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
        cause = "the disk is full. Free some space and run the same command again"
    elif isinstance(error, IsADirectoryError):
        cause = f"{error.filename2 or error.filename} is a folder. Choose another place"
    else:
        cause = f"{getattr(error, 'strerror', None) or first_line(error)}. Choose another place"
    return StorageError(f"Cannot write {target}: {cause}. Earlier files are intact.")


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path for a file or a new folder, which becomes `path` if the block finishes."""
    target = Path(path).expanduser()
    scratch = target.parent / f".{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        for file in scratch.rglob("*") if scratch.is_dir() else [scratch]:
            if file.is_file():
                _share(file)
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        os.replace(scratch, target)
    except (OSError, SafetensorError) as error:
        raise _write_error(target, error) from error
    finally:
        remove(scratch)


@contextmanager
def all_or_none(folder: Path, obsolete: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder, whose files all move into `folder` if the block finishes. Otherwise none does.

    The files that `obsolete` names are removed in the same step.
    """
    folder = folder.expanduser()
    scratch = folder / f".{uuid.uuid4().hex[:8]}{PARTIAL}"
    new, earlier = scratch / "new", scratch / "earlier"
    try:
        new.mkdir(parents=True)
        earlier.mkdir()
        yield new
        _exchange(folder, new, earlier, obsolete)
    except OSError as error:
        raise _write_error(folder, error) from error
    except StorageError as error:  # it names a scratch file, which the user has never heard of
        raise _write_error(folder, error.__cause__ or error) from error
    finally:
        remove(scratch)


def _exchange(folder: Path, new: Path, earlier: Path, obsolete: Iterable[str]) -> None:
    """Move the old files out and the new ones in, and undo those moves if one fails."""
    written = sorted(file.name for file in new.iterdir())
    moves = [(folder / name, earlier / name) for name in sorted({*written, *obsolete}) if (folder / name).is_file()]
    moves += [(new / name, folder / name) for name in written]
    done = []
    try:
        for source, target in moves:
            os.replace(source, target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            os.replace(target, source)
        raise


def write_text(path: PathLike, text: str) -> Path:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
    return Path(path).expanduser()


def format_header(kind: str, version: int) -> dict[str, Any]:
    return {"format": f"srl-interp/{kind}", "version": version}


def write_json(path: PathLike, kind: str, version: int, content: Mapping[str, Any]) -> Path:
    return write_text(path, json.dumps({**format_header(kind, version), **content}, allow_nan=False) + "\n")


def check_header(path: PathLike, content: Any, kind: str, version: int) -> dict[str, Any]:
    """The content without its header, if it is a `kind` file of a version that this release reads."""
    if not isinstance(content, dict) or content.get("format") != f"srl-interp/{kind}":
        raise StorageError(f"{path} is not an srl-interp {kind} file.")
    found = content.get("version")
    if not isinstance(found, int) or not 1 <= found <= version:
        raise StorageError(
            f"{path} has {kind} format version {found!r}, and this release reads up to {version}. Upgrade srl-interp."
        )
    return {key: value for key, value in content.items() if key not in ("format", "version")}


def read_json(path: PathLike, kind: str, version: int) -> dict[str, Any]:
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{path} is damaged or is not JSON: {first_line(error)}.") from error
    return check_header(path, content, kind, version)


RESULT_VERSION = 4
"""Of a saved result. Each version adds fields, which a file of an earlier one takes at their defaults."""


def result_file(folder: Path) -> Path:
    """Written last and atomically, so that the work is finished if it exists."""
    return folder / "result.json"


def run_record(folder: Path) -> Path:
    """A training run's settings, written first."""
    return folder / "run.json"


def is_finished(folder: Path) -> bool:
    return result_file(folder).exists()


def is_run(folder: Path) -> bool:
    return run_record(folder).exists()
