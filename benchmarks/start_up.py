"""What a command pays before any work, where Python may not write bytecode: `python -m benchmarks.start_up`.

Each command runs with the bytecode that `make install` left, and then with none. The second is the cost of an install
that does not compile. A command's time is the best of three.
"""

import os
import sys
import tempfile
from pathlib import Path

from .measuring import measured, report

COMMANDS = ["--help", "doctor"]


def best_of_three(command: list[str]) -> dict[str, float]:
    return min((measured(command) for _ in range(3)), key=lambda used: used["seconds"])


def main() -> None:
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    with tempfile.TemporaryDirectory() as empty:
        for argument in COMMANDS:
            command = [str(Path(sys.executable).with_name("shapeline")), argument]
            uncompiled = ["env", f"PYTHONPYCACHEPREFIX={empty}", *command]
            report(f"shapeline {argument}", installed=best_of_three(command), uncompiled=best_of_three(uncompiled))


if __name__ == "__main__":
    main()
