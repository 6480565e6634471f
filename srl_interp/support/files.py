"""How the package keeps its files: where they lie, how they are written, and how their format is marked.

Every write is atomic, so a reader sees the old file or the new one, and never a part. Every stored file names its
format and version, so that a release can refuse one that it would misread.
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
"""The ending of a file or folder that is still being written."""

RESULT_VERSION = 4
"""The version of a saved result. Each one adds fields, which a file of an earlier one takes at their defaults."""


# Where files lie


def cache_home() -> Path:
    """Where downloads, token files and cached activations live."""
    folder = os.environ.get("SRL_INTERP_CACHE") or platformdirs.user_cache_dir("srl-interp")
    return Path(folder).expanduser()


def result_file(folder: Path) -> Path:
    """The result in the folder of a training run, a sweep, a cell or `--out`. It is written last."""
    return folder / "result.json"


def run_record(folder: Path) -> Path:
    """The settings in the folder of a training run. They are written first."""
    return folder / "run.json"


def is_finished(folder: Path) -> bool:
    """Whether the work in this folder has come to its result."""
    return result_file(folder).exists()


def is_run(folder: Path) -> bool:
    """Whether a training run has begun in this folder."""
    return run_record(folder).exists()


# Atomic writes


def remove(path: Path) -> None:
    """Delete a file or a whole folder, if it is there and can be deleted."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


@contextmanager
def atomic(path: PathLike, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path for a file or a new folder, which becomes `path` if the block finishes.

    Unless `durable` is false, this waits for the disk, so that not even a power cut can leave a damaged file.
    """
    target = Path(path).expanduser()
    scratch = target.parent / f".{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch

        written = scratch.rglob("*") if scratch.is_dir() else [scratch]
        for file in written:
            if file.is_file():
                _give_usual_permissions(file)
                if durable:
                    _flush_to_disk(file)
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
    new = scratch / "new"
    earlier = scratch / "earlier"
    try:
        new.mkdir(parents=True)
        earlier.mkdir()
        yield new

        written = sorted(file.name for file in new.iterdir())
        replaced = sorted(name for name in {*written, *obsolete} if (folder / name).is_file())
        moves_out = [(folder / name, earlier / name) for name in replaced]
        moves_in = [(new / name, folder / name) for name in written]
        _move_or_undo(moves_out + moves_in)
    except OSError as error:
        raise _write_error(folder, error) from error
    except StorageError as error:  # it names a scratch file, which the user has never heard of
        raise _write_error(folder, error.__cause__ or error) from error
    finally:
        remove(scratch)


def write_text(path: PathLike, text: str) -> Path:
    """Write UTF-8 atomically, with the same line endings on every system."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
    return Path(path).expanduser()


def _give_usual_permissions(file: Path) -> None:
    """Give a file the permissions of any new one. Some writers, such as safetensors, keep theirs from other users."""
    ordinary = file.with_name(f"{file.name}{PARTIAL}")
    ordinary.touch()
    with suppress(OSError):  # some network file systems have no modes
        shutil.copymode(ordinary, file)
    ordinary.unlink()


def _flush_to_disk(file: Path) -> None:
    with file.open("rb+") as handle:
        os.fsync(handle.fileno())


def _move_or_undo(moves: Iterable[tuple[Path, Path]]) -> None:
    """Move each source to its destination. If one move fails or is interrupted, undo those before it."""
    done = []
    try:
        for source, destination in moves:
            os.replace(source, destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            os.replace(destination, source)
        raise


def _write_error(target: Path, error: BaseException) -> StorageError:
    # safetensors reports a full disk only in the text of its error.
    disk_is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
    if disk_is_full:
        advice = "the disk is full. Free some space and run the same command again"
    elif isinstance(error, IsADirectoryError):
        advice = f"{error.filename2 or error.filename} is a folder. Choose another place"
    else:
        cause = getattr(error, "strerror", None) or first_line(error)
        advice = f"{cause}. Choose another place"
    return StorageError(f"Cannot write {target}: {advice}. Earlier files are intact.")


# Formats and their versions


def format_header(kind: str, version: int) -> dict[str, Any]:
    """The two entries by which a stored file says what it is."""
    return {"format": f"srl-interp/{kind}", "version": version}


def check_header(path: PathLike, content: Any, kind: str, version: int) -> dict[str, Any]:
    """The content without its header, if it is a `kind` file whose version is no later than `version`."""
    if not isinstance(content, dict) or content.get("format") != f"srl-interp/{kind}":
        raise StorageError(f"{path} is not an srl-interp {kind} file.")

    found = content.get("version")
    if not isinstance(found, int) or not 1 <= found <= version:
        raise StorageError(
            f"{path} has {kind} format version {found!r}, and this release reads up to {version}. Upgrade srl-interp."
        )
    return {key: value for key, value in content.items() if key not in ("format", "version")}


def write_json(path: PathLike, kind: str, version: int, content: Mapping[str, Any]) -> Path:
    """Write the content atomically, after its header."""
    text = json.dumps({**format_header(kind, version), **content}, allow_nan=False)
    return write_text(path, text + "\n")


def read_json(path: PathLike, kind: str, version: int) -> dict[str, Any]:
    """The content of a file that `write_json` wrote, without its header."""
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{path} is damaged or is not JSON: {first_line(error)}.") from error
    return check_header(path, content, kind, version)
