"""The project's tasks. Each first makes the virtual environment that it needs, so each works on a fresh clone."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
QUICK = [
    *(f"tests/{folder}" for folder in ("behaviour", "hooks", "patching", "probes", "stats")),
    *(f"tests/data/test_{name}.py" for name in ("prompts", "stimuli", "user_files", "written_text")),
    *(f"tests/engine/test_{name}.py" for name in ("cache", "passes")),
    *(f"tests/ablation/test_{name}.py" for name in ("claims", "evidence")),
    *(f"tests/targets/test_{name}.py" for name in ("controls", "seams", "selection")),
]
"""Tests of each layer of the package that start no process and train nothing."""


def run(*command: object) -> None:
    if code := subprocess.call([str(part) for part in command], cwd=ROOT):
        sys.exit(code)


def environment(name: str = ".venv", extras: str = "dev", lens: str = "4.5.0") -> Path:
    """The environment's folder of programs. It is installed again only when the requirements change."""
    programs = ROOT / name / ("Scripts" if os.name == "nt" else "bin")
    files = b"".join((ROOT / file).read_bytes() for file in ("pyproject.toml", "constraints.txt"))
    stamp, wanted = ROOT / name / f"installed-{extras}", hashlib.sha256(files + lens.encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        if not programs.exists():
            run(sys.executable, "-m", "venv", name)
        print(f"Installing into {name}. The first time, this takes some minutes.", flush=True)
        packages = ("-e", f".[{extras}]", f"transformer-lens=={lens}")
        run(programs / "python", "-m", "pip", "install", "--quiet", "-c", "constraints.txt", *packages)
        stamp.write_text(wanted)
    return programs


def lint() -> None:
    programs = environment()
    for tool, *arguments in (("ruff", "check"), ("ruff", "format", "--check"), ("mypy",), ("lint-imports",)):
        run(programs / tool, *arguments)


def pytest(programs: Path, *arguments: str) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # each worker has a core, and NumPy's idle threads would spin on the others
    run(programs / "python", "-m", "pytest", "-q", "-n", min(4, os.cpu_count() or 1), "--dist=worksteal", *arguments)


def lowest() -> Path:
    """An environment in which every dependency is at the lower bound that pyproject.toml declares."""
    import tomllib  # here, so that an older Python gets to the message below

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    pins = [re.sub(",<.*", "", wanted).replace(">=", "==") for wanted in project["dependencies"]]
    programs = ROOT / ".venv-lowest" / ("Scripts" if os.name == "nt" else "bin")
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "python", "-m", "pip", "install", "--quiet", "-e", ".[test]", *pins)
    return programs


TASKS = {
    "install": environment,
    "demo": lambda: run(environment() / "python", "examples/quickstart.py"),
    "quick": lambda: pytest(environment(), "-m", "not real and not full_fit", *QUICK),
    "test": lambda: pytest(environment(), "-m", "not pages"),
    "test-pages": lambda: pytest(environment(), "tests/pages"),
    "test-tl3": lambda: pytest(environment(".venv-tl3", "test", "3.9.0"), "-m", "core"),
    "test-lowest": lambda: pytest(lowest(), "-m", "core"),
    "lint": lint,
    "docs": lambda: run(environment() / "mkdocs", "build"),
    "bench": lambda: run(environment(extras="dev,bench") / "python", "benchmarks/run.py"),
}

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("srl-interp needs Python 3.11 or newer. With make, name it: make demo PYTHON=python3.11")
    if len(sys.argv) != 2 or sys.argv[1] not in TASKS:
        sys.exit(f"Usage: python scripts/tasks.py {' | '.join(TASKS)}")
    TASKS[sys.argv[1]]()
