"""What sampling a loader costs, and how true its shares are.

Stretches of batches are loaded in turn with and without the sampler, in one process. The sampler's own thread
runs in both, and is given as a share of one core over the sampled half.
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageFilter
from torchvision import transforms

PAIRS = 40
STRETCH_SECONDS = 0.1
IMAGE = Image.effect_noise((48, 48), 40).convert("RGB")
PIPELINE = transforms.Compose(
    [transforms.RandomHorizontalFlip(), transforms.Resize(32), transforms.ToTensor()]
)


def denoise() -> Any:
    return IMAGE.filter(ImageFilter.MedianFilter(7))


def transform() -> Any:
    return PIPELINE(IMAGE)


def pure_python() -> Any:
    total = 0
    for number in range(8000):
        total += number * number
    return total


def small_tensors() -> Any:
    return torch.ones(64, 64).mul(2).sum()


# The first part's share is compared with the truth. Pure Python beside torch calls is the hard case.
LOADERS = {"images": (denoise, transform), "text": (pure_python, small_tensors, transform)}


def stretch(load: Callable[[], object], batches: int) -> float:
    began = time.thread_time()
    for _ in range(batches):
        load()
    return time.thread_time() - began


def measure(name: str, events: Path, loader_costs: Any) -> None:
    parts, spent = LOADERS[name], dict.fromkeys(LOADERS[name], 0.0)

    def batch(_: None) -> None:
        for part in parts * 4:
            began = time.perf_counter()
            part()
            spent[part] += time.perf_counter() - began

    def plain() -> None:
        batch(None)

    def sampled() -> None:
        loader_costs.sampled(batch, None)

    batches = max(1, round(5 * STRETCH_SECONDS / stretch(sampled, 5)))
    time.sleep(1)
    events.write_text("")
    began, beside = time.monotonic(), time.process_time() - time.thread_time()
    pairs = [(stretch(plain, batches), stretch(sampled, batches)) for _ in range(PAIRS)]
    beside = (time.process_time() - time.thread_time() - beside) / ((time.monotonic() - began) / 2)
    slowed = statistics.median(with_it / without for without, with_it in pairs) - 1
    seen: Counter[str] = Counter()
    for line in events.read_text().splitlines():
        for cost in json.loads(line)["loader"]:
            seen[cost["name"]] += cost["seconds"]
    share, truth = seen[parts[0].__name__] / sum(seen.values()), spent[parts[0]] / sum(spent.values())
    print(
        f"{name}: the loader takes {slowed:+.1%} CPU time and the sampler's thread {beside:.1%}; "
        f"{parts[0].__name__} is {share:.0%} by samples and {truth:.0%} by a timer"
    )


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "python/probe"))
    from orchestrate_probe.diagnosis import loader_costs
    from orchestrate_probe.measure.loaders import Loaders

    torch.set_num_threads(1)
    loader_costs.install(Loaders({}))
    with tempfile.NamedTemporaryFile() as events:
        os.environ["ORCHESTRATE_EVENTS"] = events.name
        for name in LOADERS:
            measure(name, Path(events.name), loader_costs)


if __name__ == "__main__":
    main()
