"""Run by `orchestrate doctor` in the user's Python. Its last line of JSON holds all that it found out."""

import json
import platform
import sys

known = {"executable": sys.executable, "python": platform.python_version()}


def tell(**facts):
    known.update(facts)
    print(json.dumps(known), flush=True)


tell()
try:
    import torch

    tell(torch=str(torch.__version__), cuda=torch.version.cuda, uses_gpu=False)
    cudnn = torch.backends.cudnn.version()
    if cudnn:
        major, rest = divmod(cudnn, 10000 if cudnn >= 90000 else 1000)
        tell(cudnn=f"{major}.{rest // 100}.{rest % 100}")
    if torch.cuda.is_available():
        tell(uses_gpu=torch.ones(2, device="cuda").sum().item() == 2)
except Exception as error:
    tell(error=f"{type(error).__name__}: {error}")
