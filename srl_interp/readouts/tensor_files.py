"""Files of trained heads and training states: safetensors, with a format version and a description in the metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from srl_interp.support.errors import StorageError, first_line
from srl_interp.support.files import atomic, check_header, format_header

VERSION = 1


def tensor_path(folder: Path, kind: str) -> Path:
    return folder / f"{kind}.safetensors"


def save_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    with atomic(path) as scratch:
        save_file(
            {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()},
            scratch,
            metadata={"srl-interp": json.dumps({**format_header(kind, VERSION), **about})},
        )


def load_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            about = check_header(path, json.loads((file.metadata() or {}).get("srl-interp", "null")), kind, VERSION)
            # Without the copy the tensors keep the file mapped, and Windows refuses to replace a mapped file.
            return {name: file.get_tensor(name).clone() for name in file.keys()}, about  # noqa: SIM118
    except (SafetensorError, OSError, ValueError) as error:
        raise StorageError(f"{path} is missing or damaged ({first_line(error)}). Restore it or train again.") from error
