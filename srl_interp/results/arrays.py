"""Arrays as fields of a result. In its JSON file each is a safetensors blob in base64."""

import base64
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
from pydantic import PlainSerializer, PlainValidator
from safetensors import SafetensorError


def _dump(array: np.ndarray) -> str:
    return base64.b64encode(safetensors.numpy.save({"array": np.ascontiguousarray(array)})).decode()


def _load(text: Any) -> np.ndarray:
    try:
        return safetensors.numpy.load(base64.b64decode(text))["array"]
    except (SafetensorError, KeyError, TypeError) as error:
        raise ValueError("not a stored array") from error


Array = Annotated[np.ndarray, PlainValidator(_load), PlainSerializer(_dump)]
