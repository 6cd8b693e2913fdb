"""The versions of an interpreter and its torch.

`orchestrate doctor` runs this file's text in the user's Python, however old, so it imports nothing of ours.
"""

import json
import platform
import sys
from typing import Any


def cudnn(torch: Any) -> "str | None":
    """Raises RuntimeError if torch refuses a cuDNN that it was not built for."""
    number = torch.backends.cudnn.version()
    if not number:
        return None
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _examine() -> None:
    """Any step may kill the process, so each line of JSON holds all that has been found so far."""
    known = {}

    def tell(**facts: Any) -> None:
        known.update(facts)
        print(json.dumps(known), flush=True)

    tell(executable=sys.executable, python=platform.python_version())
    try:
        import torch

        tell(torch=str(torch.__version__), cuda=torch.version.cuda, uses_gpu=False)
        if torch.cuda.is_available():
            tell(uses_gpu=torch.ones(2, device="cuda").sum().item() == 2)
        tell(cudnn=cudnn(torch))
    except Exception as error:
        tell(error=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    _examine()
