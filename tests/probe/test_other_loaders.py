"""Loaders that are not quite torch's, and ranks and optimizers that are not one to a batch."""

import pytest
from probe.test_checks import order, results, standing
from probe.test_scout import obeys, scouted

# As Ultralytics' loader does, it keeps one iterator for all epochs.
ENDLESS = """
class Repeat:
    def __init__(self, batches): self.batches = batches
    def __iter__(self):
        while True: yield from self.batches
class Endless(DataLoader):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        object.__setattr__(self, "batch_sampler", Repeat(self.batch_sampler))
        self.kept = self._get_iterator()
    def __len__(self): return len(self.batch_sampler.batches)
    def __iter__(self): return (next(self.kept) for _ in range(len(self)))
train_loader, val_loader = Endless(Numbers(24), 2, shuffle=True), Endless(Numbers(10), 5)
"""
STATEFUL = """
from torchdata.stateful_dataloader import StatefulDataLoader
train_loader = StatefulDataLoader(Numbers(24), 2, shuffle=True, num_workers=2, persistent_workers=True)
val_loader = StatefulDataLoader(Numbers(10), 5)
"""
# The form of a WebDataset pipeline that ends in `.batched(2)`.
BATCHED = """
import types
def _batched(rows, batchsize=20, collation_fn=data.default_collate, partial=True):
    rows = list(rows)
    return (collation_fn(rows[at : at + batchsize]) for at in range(0, len(rows), batchsize))
_batched.__module__ = "webdataset.filters"
class Pipeline(data.IterableDataset):
    def __init__(self): self.pipeline = [Stream(24), types.SimpleNamespace(f=_batched, args=(2,), kw={})]
    def __iter__(self):
        rows = iter(self.pipeline[0])
        for stage in self.pipeline[1:]: rows = stage.f(rows, *stage.args, **stage.kw)
        return rows
train_loader, val_loader = DataLoader(Pipeline(), None), DataLoader(Numbers(10), 5)
"""
LOADERS = pytest.mark.parametrize(
    "build", [ENDLESS, STATEFUL, BATCHED], ids=["endless", "stateful", "batched"]
)


@LOADERS
def test_the_training_loader_is_set_and_measured(torch_server, build):
    source = build + "tell(epochs=[(learn(train_loader), evaluate(val_loader)) for _ in range(2)])"
    trial = torch_server.script(source, workers=1)
    assert trial.told["epochs"] == [[[8] * 3, [5, 5]]] * 2
    assert trial.each("samples") == [8] * 6
    assert trial.each("epoch") == [0, 0, 0, 1, 1, 1]
    assert [trial.facts[key] for key in ("batch_size", "num_workers", "own_batch_size")] == [8, 1, 2]
    assert not trial.warnings


@LOADERS
def test_it_is_scouted(torch_server, build):
    with scouted(torch_server, build + "learn(train_loader)") as trial:
        obeys(trial)


@pytest.mark.parametrize("samples", [8, 2400])
def test_the_checks_end_the_epoch_of_an_endless_loader(torch_server, samples):
    source = ENDLESS.replace("Numbers(24)", f"Numbers({samples})")
    source += "tell(steps=[(len(learn(train_loader)), evaluate(val_loader))[0] for _ in range(4)])"
    trial = torch_server.script(source, checks=order(torch_server.folder), workers=1)
    assert trial.told["steps"][0] < 100 and all(trial.told["steps"])
    assert standing(trial, "evaluation") == standing(trial, "next_epoch") == ("passed", None)
    assert results(trial)["next_epoch"]["persistent_workers"]


@pytest.mark.parametrize("loader", ["MultiEpochsDataLoader", "StatefulDataLoader"])
def test_the_checks_leave_persistent_workers_alive(framework_server, loader):
    source = f"""
        from frameworks import *
        from torchdata.stateful_dataloader import StatefulDataLoader
        train_loader = {loader}(Numbers(240), 2, shuffle=True, num_workers=1, persistent_workers=True)
        val_loader = {loader}(Numbers(10), 5, num_workers=1, persistent_workers=True)
        tell(last=[(learn(train_loader), evaluate(val_loader)) for _ in range(3)][-1])
    """
    trial = framework_server.script(source, checks=order(framework_server.folder), workers=1)
    assert trial.told["last"] == [[8] * 30, [5, 5]]
    assert standing(trial, "evaluation") == standing(trial, "next_epoch") == ("passed", None)


def test_options_that_need_workers_are_dropped_for_a_stateful_loader_too(torch_server):
    source = STATEFUL.replace("num_workers=2", "num_workers=0") + "learn(train_loader)"
    trial = torch_server.script(source)
    assert trial.each("samples") == [8] * 3
    assert "stop passing persistent_workers" in trial.warnings[0]


YOLO_TRAINER = """
import types, torch
class BaseTrainer:
    device, world_size, batch_size, args = torch.device("cpu"), 0, 2, types.SimpleNamespace(batch=2, nbs=16)
    def preprocess_batch(self, batch): return batch
    def add_callback(self, event, callback): setattr(self, event, callback)
"""


def test_ultralytics_is_given_the_batch_and_has_no_workers_on_the_cpu(torch_server):
    package = torch_server.folder / "ultralytics/engine"
    package.mkdir(parents=True)
    (package / "trainer.py").write_text(YOLO_TRAINER)
    source = """
        from ultralytics.engine.trainer import BaseTrainer
        yolo = BaseTrainer()
        yolo.train_loader = DataLoader(Numbers(16), yolo.batch_size)
        yolo.accumulate = yolo.args.nbs // yolo.batch_size
        yolo.on_pretrain_routine_end(yolo)
        for number, batch in enumerate(yolo.train_loader, 1):
            yolo.accumulate = 1
            loss_of(yolo.preprocess_batch(batch)).backward()
            if number % yolo.accumulate == 0: optimizer.step()
        tell(batch=yolo.args.batch)
    """
    trial = torch_server.script(source, workers=2)
    assert trial.told["batch"] == 8
    assert (trial.each("samples"), trial.facts["own_accumulate"]) == ([16], 8)
    assert [trial.facts[key] for key in ("own_batch_size", "num_workers", "most_workers")] == [2, 0, 0]


def test_a_collate_fn_that_edits_its_samples_gets_fresh_ones_in_a_replay(torch_server):
    source = """
def collate(rows):
    for at, (_, image) in enumerate(rows): image += at
    return data.default_collate(rows)
for batch in DataLoader(Numbers(8), 2, collate_fn=collate):
    assert batch[1].flatten().tolist() == list(range(len(batch[1])))
    learn([batch])
"""
    with scouted(torch_server, source, scout=0) as trial:
        assert [trial.order(size)[0]["samples"] for size in (4, 8)] == [4, 8]


def test_an_optimizer_that_steps_once_for_each_group_makes_one_step(probe):
    trial = probe.script("""
        for batch in [(torch.ones(8, 4), torch.ones(8, 1))] * 4:
            loss_of(batch).backward(), optimizer.step(), optimizer.step()
    """)
    assert trial.each("samples") == [8] * 4


@pytest.mark.parametrize(
    ("batches", "names"),
    [
        ("DataLoader(Numbers(16), 2)", 1),
        ("DataLoader(Numbers(16), 2, sampler=data.DistributedSampler(Numbers(16)))", 2),
        ("DataLoader(data.Subset(Numbers(16), range(rank, 16, 2)), 2)", 2),
        ("nn.parallel.DistributedDataParallel(nn.Linear(1, 1)) and DataLoader(Numbers(16), 2)", 2),
        ("[Numbers(1)[0]] if rank else DataLoader(Numbers(16), 2)", None),
    ],
    ids=["same", "sampler", "own shard", "replicas", "one loads"],
)
def test_ranks_say_whether_they_train_on_the_same_batches(torch_server, batches, names):
    trial = torch_server.script(f"from shared_batches import *\non_two_ranks(lambda rank: {batches})")
    data = {event["rank"]: event["data"] for event in trial.events("rank")}
    assert data[0] and (data[1] is None if names is None else len({data[0], data[1]} - {None}) == names)
