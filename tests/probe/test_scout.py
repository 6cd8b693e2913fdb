"""The scout obeys orders inside one running job, or says why it cannot."""

import contextlib
import sys

import pytest
from probe.harness import SCRIPTS, started_plainly, wait_for
from probe.test_launchers import LOOPBACK, free_port

# Steps take a little time, so that the events file stays short.
SLOWLY = "model.register_forward_hook(lambda *_: time.sleep(0.002))\n"
FRAMEWORKS = "from frameworks import *\n"


@contextlib.contextmanager
def scouted(server, source, scout=2, **settings):
    with server.started([server.write(SLOWLY + source)], scout=scout, **settings) as trial:
        yield trial
        trial.ended(None, None)


def each(steps, key):
    return [step.get(key) for step in steps]


def obeys(trial, batches=1):
    """Replays and real turns, each for longer than the job's own epoch."""
    for batch, workers in [(4, None), (16, None), (16, 2), (12, 0), (6, 1), (4, None)]:
        steps = trial.order(batch, workers, steps=12)
        assert each(steps, "samples") == [batch * batches] * 12
        assert {"load" in step for step in steps} == {workers is not None}
    assert not trial.events("cannot_scout")


def test_one_short_epoch_serves_any_number_of_orders(probe):
    with scouted(probe, "learn(DataLoader(Numbers(30), 2, shuffle=True, num_workers=1))") as trial:
        wait_for(lambda: trial.events("scouting"))
        obeys(trial)
    (scouting,) = trial.events("scouting")
    assert scouting.pop("worker_start_seconds") > 0
    assert scouting == {
        "own_accumulate": 1,
        "checkpointing": None,
        "event": "scouting",
        "own_batch_size": 2,
        "own_num_workers": 1,
        "samples": 30,
        "most_workers": None,
        "drop_last": False,
        "persistent_workers": False,
        "world_size": 1,
        "compiled": False,
        "vram_room_mb": None,
    }
    assert [step["samples"] for step in trial.steps if "order" not in step] == [8]
    assert trial.facts["epoch_batches"] == 4


def test_a_batch_given_by_placeholder_is_scouted_and_ends_at_the_datasets_size(probe):
    with scouted(probe, "learn(DataLoader(Numbers(20), 8, shuffle=True))", scout=0, force={}) as trial:
        assert each(trial.order(512), "samples") == [20] * 4
        assert each(trial.order(512, 0), "samples") == [20] * 4
    assert trial.events("scouting")[0]["own_batch_size"] == 8


def test_a_first_step_that_dies_has_told_its_setting(probe):
    source = "for _ in DataLoader(Numbers(20), 5, num_workers=1): raise MemoryError"
    facts = probe.script(source, scout=0, force={}, expect=1).facts
    assert (facts["batch_size"], facts["num_workers"]) == (5, 1)


def test_only_the_ordered_workers_of_one_pool_load_and_each_is_timed(probe):
    source = """
class Signed(Numbers):
    def __getitem__(self, index):
        worker = data.get_worker_info()
        assert worker is None or worker.dataset.ready
        return (*super().__getitem__(index), os.getpid() if worker else 0)
start = lambda _: setattr(data.get_worker_info().dataset, "ready", True)
loaded_by = {}
for batch in DataLoader(Signed(999, delay=0.002), 2, shuffle=True, worker_init_fn=start):
    loaded_by.setdefault(len(batch[0]), set()).update(batch[2].tolist())
    tell(**{str(size): list(pids) for size, pids in loaded_by.items()}), learn([batch])
"""
    with scouted(probe, source, scout=3) as trial:
        for batch, workers in [(5, 3), (6, 1), (7, 2), (9, 0)]:
            assert min(each(trial.order(batch, workers, steps=6), "load")) >= 0.002 * batch
    pids = {int(size): set(found) for size, found in trial.told.items()}
    assert [len(pids[size]) for size in (5, 6, 7)] == [3, 1, 2]
    assert pids[6] < pids[7] < pids[5] and pids[9] == {0}


@pytest.mark.parametrize("dataset", ["Counted(9000)", "data.Subset(Counted(9000), range(9000))"])
def test_a_replay_reads_few_samples_and_a_new_order_drops_the_old_work(probe, dataset):
    source = f"""
reads = torch.multiprocessing.Value("i", 0)
class Counted(Numbers):
    def __getitem__(self, index):
        reads.value += 1
        time.sleep(0.02 * (reads.value > 200))
        return super().__getitem__(index)
for batch in DataLoader({dataset}, 2, shuffle=True):
    tell(**{{str(len(batch[0])): reads.value}}), learn([batch])
"""
    with scouted(probe, source) as trial:
        trial.order(4096, steps=20)
        assert trial.told["4096"] <= 8 + 2 + 32
        trial.order(100, 2, steps=1)
        trial.order(3, 2, steps=2)
        # Four batches of 100 were under way, of which the test waited for one.
        assert trial.told["3"] - trial.told["100"] < 200


def test_workers_that_are_spawned(probe):
    source = """
if __name__ == "__main__":
    learn(DataLoader(Numbers(30), 2, num_workers=1, multiprocessing_context="spawn"))
"""
    with scouted(probe, source, scout=1, force={}) as trial:
        assert each(trial.order(5) + trial.order(6, 1), "samples") == [5] * 4 + [6] * 4


def test_real_turns_go_through_the_scripts_sampler(probe):
    source = """
loader = DataLoader(Numbers(100), 2, sampler=range(10, 20))
seen = []
for batch in loader:
    seen += batch[0][:, 0].tolist() * (len(batch[0]) == 3)
    tell(seen=seen[:12]), learn([batch])
"""
    with scouted(probe, source, scout=0) as trial:
        trial.order(3, 0)
    assert trial.told["seen"] == [*range(10, 20), 10, 11]


def test_a_sampler_that_groups_samples_for_the_loaders_batch_follows_it(probe):
    source = """
class Buckets(data.Sampler):
    def __init__(self, batch_size): self.batch_size = batch_size
    def __len__(self): return 60
    def __iter__(self): return (at // self.batch_size for at in range(60))
kinds = set()
for batch in DataLoader(Numbers(100), 2, sampler=Buckets(2)):
    kinds.add((len(batch[0]), len(batch[0][:, 0].unique())))
    tell(kinds=sorted(kinds)), learn([batch])
"""
    with scouted(probe, source, scout=0) as trial:
        trial.order(6, 0)
    assert trial.told["kinds"] == [[6, 1], [8, 1]]


def test_a_script_may_edit_its_batches_and_samples_in_place(probe):
    source = """
class Rows(Numbers):
    def __getitem__(self, index): return {"x": torch.ones(4), "y": 1.0}
class Batch:
    def __init__(self, rows):
        self.parts = {"y": torch.tensor([row.pop("y") for row in rows]), **data.default_collate(rows)}
for batch in DataLoader(Rows(64), 2, shuffle=True, collate_fn=Batch):
    x, y = batch.parts.pop("x"), batch.parts.pop("y").unsqueeze_(1)
    y -= 1
    assert y.shape == (len(x), 1) and not y.any()
    learn([(x, y)])
"""
    with scouted(probe, source) as trial:
        assert each(trial.order(50, steps=6), "samples") == [50] * 6


LOADERS = {
    "sampler of batches": "DataLoader(table, None, sampler=data.BatchSampler(range(30), 2, True))",
    "custom batch sampler": "DataLoader(Numbers(30), batch_sampler=Grouped())",
    "stream": "DataLoader(Stream(30), 2, num_workers=2)",
    "persistent workers": "DataLoader(Numbers(30), 2, num_workers=1, persistent_workers=True)",
}


@pytest.mark.parametrize("loader", LOADERS.values(), ids=list(LOADERS))
def test_kinds_of_loader_in_a_script_that_keeps_starting_new_passes(probe, loader):
    source = f"""
import itertools
table = data.TensorDataset(torch.ones(30, 4), torch.ones(30, 1))
class Grouped:
    def __init__(self): self.batch_size = 2
    def __iter__(self): return iter([[group] * self.batch_size for group in range(3)])
train_loader = {loader}
while True:
    learn(itertools.islice(train_loader, 3))
    assert evaluate(DataLoader(Numbers(10), 5)) == [5, 5]
"""
    with scouted(probe, source, force={"batch_size": 8}) as trial:
        obeys(trial)
        assert any(each(trial.order(4, 1), "paused"))


def test_a_peek_and_a_pass_for_statistics_end_and_a_schedule_does_not(probe):
    source = """
loader = DataLoader(Numbers(32), 2, shuffle=True)
next(iter(loader)), tell(counted=sum(len(x) for x, _ in loader), other=len(DataLoader(Numbers(9))))
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-6, epochs=1, steps_per_epoch=len(loader))
for batch in loader:
    learn([batch]), schedule.step()
"""
    with scouted(probe, source) as trial:
        obeys(trial)
    assert trial.told == {"counted": 32, "other": 9}


@pytest.mark.parametrize("reads_ahead", [False, True])
def test_each_batch_size_has_its_own_memory_peak(torch_server, reads_ahead):
    source = f"""
import itertools
from orchestrate_probe.measure import reporter
class Peaks:
    def __init__(self): Peaks.largest = 0
    def read(self, device): return {{"peak_vram_mb": Peaks.largest}}
reporter.Peaks = Peaks
batches = DataLoader(Numbers(64), 2, shuffle=True)
def ahead(batches):
    held = next(batches)
    for batch in batches:
        yield held
        held = batch
for batch in ahead(iter(batches)) if {reads_ahead} else batches:
    Peaks.largest = max(getattr(Peaks, "largest", 0), len(batch[0]))
    learn([batch])
"""
    with scouted(torch_server, source) as trial:
        for batch, workers in [(32, None), (4, None), (4, 1), (16, 2), (2, 0)]:
            assert each(trial.order(batch, workers, steps=3), "peak_vram_mb") == [batch] * 3
    assert all(step.get("peak_vram_mb") in (None, step["samples"]) for step in trial.steps if "order" in step)


def test_each_batch_size_is_compiled_with_static_shapes(torch_server):
    source = """
import toy
shapes = []
def backend(graph, inputs):
    shapes.append(any(isinstance(value, torch.SymInt) for value in inputs)), tell(dynamic=shapes)
    return graph.forward
toy.model = torch.compile(nn.Sequential(nn.Linear(4, 1)), backend=backend)
toy.optimizer = torch.optim.SGD(toy.model.parameters(), 0)
learn(DataLoader(Numbers(64), 2, shuffle=True))
"""
    with scouted(torch_server, source) as trial:
        for batch in [*range(8, 20), 9]:
            trial.order(batch)
    assert trial.told["dynamic"] == [False] * 12
    assert trial.events("scouting")[0]["compiled"]


@pytest.mark.parametrize(
    ("source", "batches"),
    [
        ("fit(Lit(), DataLoader(Numbers(32), 2), DataLoader(Numbers(15), 5), max_epochs=1)", 1),
        ("fit(Lit(), DataLoader(Numbers(32), 2), max_steps=3, accumulate_grad_batches=2)", 2),
        ("fit(Lit(), DataLoader(Stream(32), 2), max_epochs=1)", 1),
        ("hf_trainer(num_train_epochs=1, gradient_accumulation_steps=2).train()", 2),
        ("hf_trainer(max_steps=3, eval_strategy='steps', eval_steps=5).train()", 1),
        (
            "loader = MultiEpochsDataLoader(Numbers(20), 2, shuffle=True, num_workers=1)\n"
            "while True: learn(loader)",
            1,
        ),
        ("learn(Accelerator(cpu=True).prepare(DataLoader(Numbers(20), 2, shuffle=True)))", 1),
    ],
    ids=[
        "lightning",
        "lightning's max_steps",
        "lightning's stream",
        "trainer",
        "trainer's max_steps",
        "timm",
        "accelerate",
    ],
)
def test_frameworks(framework_server, source, batches):
    with scouted(framework_server, FRAMEWORKS + source) as trial:
        obeys(trial, batches)


@pytest.mark.parametrize("script", ["scouted_ranks.py", "accelerated.py"])
def test_ranks_change_settings_at_the_same_batch(tmp_path_factory, script):
    # The workers' sockets lie in it, and their paths must be short.
    tmp_path = tmp_path_factory.mktemp("r")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [*launcher, *address, SCRIPTS / script]
    with started_plainly(tmp_path, command, env=LOOPBACK, scout=2) as trial:
        obeys(trial)
    first, second = ([s.get("order") for s in trial.steps if s.get("rank", 0) == rank] for rank in (0, 1))
    assert set(first) == {None, *range(1, 7)} and all(a == b for a, b in zip(first, second))
    (scouting,) = trial.events("scouting")
    assert (scouting["world_size"], scouting["samples"]) == (2, 32)


def test_lightnings_ranks(framework_server):
    source = "fit(Lit(), DataLoader(Numbers(32), 2), max_epochs=1, devices=2, strategy='ddp_fork')"
    with scouted(framework_server, f"{FRAMEWORKS}os.environ.update({LOOPBACK})\n{source}") as trial:
        obeys(trial)
    assert [(event["world_size"], event["samples"]) for event in trial.events("scouting")] == [(2, 16)]


def test_ranks_that_a_script_forks(probe):
    source = f"""
def rank(number):
    os.environ.update({LOOPBACK}, MASTER_ADDR="127.0.0.1", MASTER_PORT="{free_port()}")
    os.environ.update(RANK=str(number), WORLD_SIZE="2")
    import scouted_ranks
torch.multiprocessing.start_processes(rank, nprocs=2, start_method="fork")
"""
    with scouted(probe, source) as trial:
        obeys(trial)


OBSTACLES = {
    "no_loader": "learn([(torch.ones(8, 4), torch.ones(8, 1))] * 2)",
    "stream": "learn(DataLoader(data.datapipes.iter.IterableWrapper(Stream(16)), 2))",
    "fixed_batches": "a = DataLoader(Numbers(16), batch_sampler=[[0] * 8] * 2); assert len(a) == 2; learn(a)",
    "several_loaders": "a, b = (DataLoader(Numbers(16), 2, shuffle=True) for _ in 'ab')\n"
    "learn(x for x, _ in zip(a, b))",
    "ranks": "os.environ['WORLD_SIZE'] = '2'; learn(DataLoader(Numbers(16), 2))",
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_a_job_that_cannot_be_scouted_says_why_first_and_runs_as_any_trial(probe, reason):
    trial = probe.script(OBSTACLES[reason], scout=2)
    assert trial.events("cannot_scout") == [{"event": "cannot_scout", "reason": reason}]
    assert trial.lines.index(trial.events("cannot_scout")[0]) < trial.lines.index(trial.steps[0])
    assert trial.each("order") == [None, None] and not trial.events("scouting")


def test_cuda_graphs_are_an_obstacle(torch_server):
    source = """
        from orchestrate_probe.measure.instrument import install
        from orchestrate_probe.scout import scout
        methods = dict.fromkeys(("capture_begin", "capture_end", "replay"), lambda self: None)
        torch.cuda.CUDAGraph = type("CUDAGraph", (), methods)
        scout.install(install({}, time.monotonic(), float), {"orders": "none", "workers": 1})
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(), graph.capture_end(), learn(DataLoader(Numbers(16), 8))
    """
    trial = torch_server.script(source, self_reporting=True)
    assert (each(trial.events("cannot_scout"), "reason"), len(trial.steps)) == (["cuda_graphs"], 2)


def test_a_stream_with_one_shard_is_read_by_one_worker_and_a_new_order_ends_the_old_ones(probe):
    source = """
class OneShard(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        return iter([] if worker and worker.id else Stream(20, sharded=False))
for batch in DataLoader(OneShard(), 2):
    seen = [batch[0][:, 0].tolist(), len(torch.multiprocessing.active_children())]
    tell(**{str(len(batch[0])): seen}), learn([batch])
"""
    with scouted(probe, source) as trial:
        trial.order(20, 3), trial.order(40, 1)
    assert trial.told["20"][0] == list(range(20))
    assert trial.told["40"] == [list(range(20)) * 2, 1]


@pytest.mark.parametrize("batches", ["[(x[:4], y[:4])]", "zip(x.split(4), y.split(4))"], ids=["cut", "split"])
def test_a_model_that_does_not_follow_the_loaders_batch_is_given_up(probe, batches):
    with scouted(probe, f"for x, y in DataLoader(Numbers(32), 2): learn({batches})") as trial:
        trial.order(8), trial.order(16, steps=0)
        wait_for(lambda: trial.events("cannot_scout"))
    assert each(trial.events("cannot_scout"), "reason") == ["fixed_shapes"]


def test_a_script_that_keeps_its_batches_is_given_up(probe):
    with scouted(probe, "import itertools; learn(itertools.cycle(DataLoader(Numbers(32), 2)))") as trial:
        trial.order(8, 1)
        wait_for(lambda: trial.events("cannot_scout"))
    assert each(trial.events("cannot_scout"), "reason") == ["keeps_batches"]


@pytest.mark.parametrize(
    ("fault", "reasons"),
    [
        ("x.view(8, 4)", ["fixed_shapes"]),
        ("assert len(x) == 8, 'CUDA out of memory. Set max_split_size_mb'", []),
    ],
)
def test_a_failure_ends_the_job_and_only_a_fixed_shape_is_an_obstacle(probe, fault, reasons):
    with scouted(probe, f"for x, y in DataLoader(Numbers(32), 2):\n    {fault}; learn([(x, y)])") as trial:
        trial.order(8), trial.order(16, steps=0)
        assert trial.report.readline() == "1\n"
    assert each(trial.events("cannot_scout"), "reason") == reasons


def test_an_error_in_a_worker_reaches_the_script(probe):
    source = "Numbers.__getitem__ = lambda self, i: (torch.ones(4), torch.ones(1) * (1 / (i - 20)))\n"
    with scouted(probe, source + "learn(DataLoader(Numbers(32), 2))") as trial:
        trial.order(4, 2, steps=0)
        assert trial.report.readline() == "1\n"
    assert "ZeroDivisionError" in trial.log
