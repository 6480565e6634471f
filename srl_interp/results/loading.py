"""Opening a saved result."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from srl_interp.support.errors import StorageError
from srl_interp.support.files import PathLike, read_json
from srl_interp.support.folders import RESULT_VERSION, is_run, result_file

from .ablation import Ablation
from .answers import Answers
from .base import Result
from .decomposition import Decomposition, Explanation, Explanations
from .edges import EdgeCircuit
from .effects import AblationMatrix, Circuit, Comparison, DoseCurve
from .interchange import Interchange
from .layers import LayerProbes, Patching, Similarity
from .mechanism import Mechanism, SteeringCurve
from .neuron_map import NeuronMap
from .property_studies import Contributions, Faithfulness, ProtoRoleTraining
from .surprisal import Surprisal
from .sweep import Sweep
from .tagging import Tagging
from .training import Emergence, Training

_TYPES: tuple[type[Result], ...] = (
    *(Ablation, AblationMatrix, DoseCurve, Circuit, Comparison, Patching),
    *(Answers, Mechanism, EdgeCircuit, SteeringCurve),
    *(LayerProbes, Similarity, NeuronMap, Surprisal, Interchange),
    *(Training, Emergence, Tagging, Sweep),
    *(Decomposition, Explanation, Explanations, ProtoRoleTraining, Contributions, Faithfulness),
)
KINDS = {result.kind: result for result in _TYPES}
"""The kind that a file names → its type."""


def load_result(path: PathLike) -> Result:
    """Open a saved result of any kind.

    Args:
        path: Its JSON file, or a folder that a run or `--out` wrote.

    Returns:
        The result, of the type that was saved.

    Examples:
        >>> path = si.decompose("pythia-70m", "The cook left").save("parts.json")
        >>> si.load_result(path).kind
        'decomposition'
    """
    path = result_file(Path(path)) if Path(path).is_dir() else Path(path)
    content = read_json(path, "result", RESULT_VERSION)
    kind = content.pop("kind", None)
    if not isinstance(kind, str) or kind not in KINDS:
        raise StorageError(f"{path} holds a result of the unknown kind {kind!r:.40}. Upgrade srl-interp.")
    if "folder" in content and path == result_file(path.parent) and is_run(path.parent):
        content["folder"] = str(path.parent)  # a run's folder may have moved since
    try:
        result = TypeAdapter(KINDS[kind]).validate_python(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise StorageError(f"{path} is damaged: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from error
    for name, table in result.tables.items():
        if len(set(map(len, table.values()))) > 1:
            raise StorageError(f"{path} is damaged: the columns of its table {name!r} differ in length.")
    return result
