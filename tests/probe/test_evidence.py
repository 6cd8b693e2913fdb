"""Errors that a script catches, and workers that repeat each other."""

import pytest

LOOP = """
for i, batch in enumerate(DataLoader(Numbers(96), 8)):
    try:
        if {when}:
            {fail}
        learn([batch])
    except RuntimeError:
        {handler}
tell(traced=__import__("sys").gettrace() is not None)
"""
CUDA = "raise torch.cuda.OutOfMemoryError('CUDA out of memory.')"
CUBLAS = "raise RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED')"
HOST = "torch.empty(1 << 60, dtype=torch.uint8)"


@pytest.mark.parametrize(
    ("fail", "when", "handler", "words"),
    [
        (CUDA, "i == 5", "pass", "OutOfMemoryError: CUDA out of memory."),
        (CUDA, "True", "pass", "OutOfMemoryError"),
        (CUDA, "i == 11", "break", "OutOfMemoryError"),
        (CUBLAS, "i == 5", "torch.cuda.empty_cache()", "CUBLAS_STATUS_ALLOC_FAILED"),
        (HOST, "i == 5", "gc.collect()", "DefaultCPUAllocator"),
        (HOST, "i % 3 == 2", "pass", "DefaultCPUAllocator"),
    ],
)
def test_a_caught_oom_is_reported_with_its_batch(probe, fail, when, handler, words):
    trial = probe.script(LOOP.format(fail=fail, when=when, handler=handler))
    event = trial.events("caught_oom")[0]
    assert words in event["message"]
    assert (event["batch_size"], event["before_training"]) == (8, False)


def test_other_errors_are_not_and_the_tracing_ends(probe):
    source = LOOP.format(fail="raise RuntimeError('bad label')", when="i == 1", handler="gc.collect()")
    trial = probe.script(source)
    assert not trial.events("caught_oom") and trial.told == {"traced": False}


def test_an_oom_that_ends_the_job_is_left_to_its_traceback(probe):
    trial = probe.script(LOOP.format(fail=CUDA, when="i == 5", handler="raise"), expect=1)
    assert not trial.events("caught_oom") and "OutOfMemoryError: CUDA out of memory." in trial.log


def test_an_oom_before_training_is_marked(probe):
    source = f"try:\n    {CUDA}\nexcept RuntimeError:\n    learn(DataLoader(Numbers(16), 8))"
    assert [event["before_training"] for event in probe.script(source).events("caught_oom")] == [True]


def test_accelerates_smaller_batch_is_an_oom(framework_server):
    source = """
    from accelerate.utils import find_executable_batch_size
    @find_executable_batch_size(starting_batch_size=32)
    def train(size):
        for batch in DataLoader(Numbers(64), size):
            if size > 30:
                raise RuntimeError("CUDA out of memory.")
            learn([batch])
    train()
    """
    trial = framework_server.script(source, force={})
    assert [event["batch_size"] for event in trial.events("caught_oom")] == [32]


STREAM = """
import random
class Items(data.IterableDataset):
    def __iter__(self):
        order = list(range(400))
        {arrange}
        return ((torch.full((4,), i + {noise}), torch.zeros(1)) for i in order)
if {sized}:
    Items.__len__ = lambda self: 400
learn(DataLoader(Items(), 8))
"""
SHUFFLE = "random.shuffle(order)"
SPLIT = "order = order[data.get_worker_info().id :: 2]"
STREAMS = {
    "ordered": (True, "pass", "0.0", False),
    "shuffled": (True, SHUFFLE, "0.0", False),
    "asks only for a seed": (True, "random.Random(data.get_worker_info().id).shuffle(order)", "0.0", True),
    "augmented, with a length": (True, SHUFFLE, "random.random()", True),
    "split": (False, f"{SPLIT}; {SHUFFLE}", "0.0", True),
    "split, with equal samples": (
        False,
        f"{SPLIT}; order = random.Random(order[0]).choices(range(50), k=200)",
        "0.0",
        True,
    ),
    "drawn anew": (False, "pass", "random.random()", False),
}


@pytest.mark.parametrize("name", STREAMS)
def test_workers_that_repeat_each_other(probe, name):
    repeats, arrange, noise, sized = STREAMS[name]
    trial = probe.script(STREAM.format(arrange=arrange, noise=noise, sized=sized), workers=2)
    assert trial.facts.get("workers_repeat", False) == repeats
