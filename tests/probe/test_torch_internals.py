"""torch's private names: the probe keeps them in one module, and they work on the oldest and newest torch."""

import re

from probe.harness import PROBE

START = "from orchestrate_probe import torch_internals as internals\n"
PRIVATE = re.compile(r"torch(\.\w+)*(\.| import )_[A-Za-z]|\b(iterator|loader)\._[a-z]")


def told(probe, source):
    return probe.script(START + source, self_reporting=True).told


def test_no_other_module_measures_through_a_private_name():
    package = PROBE / "orchestrate_probe"
    # The fork server's plan only lists the compiler among the modules to import.
    exempt = ("torch_internals.py", "plan.py")
    sources = [path for path in package.rglob("*.py") if "guard" not in path.parts]
    assert len(sources) > 20
    assert [p.name for p in sources if p.name not in exempt and PRIVATE.search(p.read_text())] == []


def test_a_worker_that_looks_itself_up_is_noticed(probe):
    source = """
reads = []
internals.when_worker_info_is_read(lambda: reads.append(1))
class Asking(data.IterableDataset):
    def __iter__(self):
        yield len(reads)
        yield data.get_worker_info().id + len(reads)
tell(reads=[int(batch) for batch in DataLoader(Asking(), num_workers=1)])
"""
    assert told(probe, source) == {"reads": [0, 1]}


def test_the_loaders_names(probe):
    source = """
loader = DataLoader(Numbers(32), 2, num_workers=1, persistent_workers=True, multiprocessing_context="fork")
first = iter(loader)
while internals.ready_batches(first) != 2:
    time.sleep(0.01)
kept = iter(loader) is first
internals.drop_persistent_workers(loader)
second = iter(loader)
internals.stop_workers(first), internals.stop_workers(second)
plain = iter(DataLoader(Numbers(4), 2))
tell(
    kept=[kept, second is first],
    workers=len(torch.multiprocessing.active_children()),
    context=vars(loader)[internals.WORKER_CONTEXT].get_start_method(),
    methods=all(name in vars(internals.LoaderIterator) for name in internals.STARTS_PASS),
    plain=[getattr(plain, internals.DRAWS_INDICES)(), internals.ready_batches(plain)],
)
"""
    expected = {"kept": [True, False], "workers": 0, "context": "fork", "methods": True}
    assert told(probe, source) == {**expected, "plain": [[0, 1], None]}


def test_a_streams_length_arms_no_warning(probe):
    source = """
import warnings
Stream.__len__ = lambda self: 2
def warned(measure):
    loader = DataLoader(Stream(8))
    with warnings.catch_warnings(record=True) as caught:
        return [measure(loader), sum(1 for _ in loader), bool(caught)]
tell(ours=warned(internals.loader_length), torchs=warned(len))
"""
    assert told(probe, source) == {"ours": [2, 8, False], "torchs": [2, 8, True]}


def test_an_idle_iterators_workers_take_tasks(probe):
    source = """
class Table(data.Dataset):
    def __getitem__(self, index): return 1 / index, data.get_worker_info().id, data.get_worker_info().dataset
start = lambda _: internals.set_worker_dataset("theirs")
idle = iter(DataLoader(Table(), None, sampler=[], num_workers=2, worker_init_fn=start))
internals.give_task(idle, 1, 7, 4)
while not internals.results_waiting(idle):
    time.sleep(0.01)
tell(result=internals.take_result(idle), pinned=internals.pinned({"a": ["b"]}))
internals.give_task(idle, 0, 8, 0)
try:
    internals.take_result(idle)
except ZeroDivisionError:
    tell(raised=True)
"""
    assert told(probe, source) == {"result": [7, [0.25, 1, "theirs"]], "pinned": {"a": ["b"]}, "raised": True}


def test_the_compilers_names(probe):
    source = """
seen = []
internals.when_compiler_loads(lambda: seen.append("loaded"))
import torch._dynamo
internals.after_optimizer_hooks_are_stripped(lambda: seen.append("stripped"))
def graphs(function):
    before = internals.compiled_graphs()
    torch.compile(function, backend="eager")(torch.ones(2))
    return internals.compiled_graphs() - before
def skipped(x): return x.sin() + 1
def hidden(x): return x
internals.skip_frame(skipped), internals.skip_frame(hidden), internals.never_trace(hidden)
if torch.__version__ < "2.1":
    from orchestrate_probe.measure.shield import shielded
    hidden = shielded(hidden)
tell(
    graphs=[graphs(lambda x: x.cos() + 1), graphs(skipped), graphs(lambda x: hidden(x.cos()).sin())],
    seen=seen,
    old=torch.__version__ < "2.4",
    context=isinstance(torch._dynamo.optimize("eager"), internals.compile_context()),
    compiler=internals.set_compiler(None),
)
"""
    found = told(probe, source)
    assert found.pop("seen") == (["loaded", "stripped"] if found.pop("old") else ["loaded"])
    assert found == {"graphs": [1, 0, 2], "context": True, "compiler": None}


def test_the_profilers_stacks_and_the_state_of_a_fork(probe):
    source = """
with torch.profiler.profile(with_stack=True, experimental_config=internals.profiler_config(True)) as profile:
    learn([Numbers(1)[0]])
tell(stacks=any(event.stack for event in profile.events()), lost=internals.cuda_is_lost_to_fork())
"""
    assert told(probe, source) == {"stacks": True, "lost": False}
