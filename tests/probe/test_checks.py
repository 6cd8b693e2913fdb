"""The checks inside a running script. The order is there at once, so they begin after the first step."""

import json
import sys
import textwrap

import pytest
from probe.harness import run_plainly, wait_for
from probe.test_launchers import LOOPBACK, free_port
from probe.test_protocol import unknown_keys

PIECES = """
from torch.nn.utils.rnn import pad_sequence
seen = []
atexit.register(lambda: tell(seen=seen))

def lengths(size=2000, longest=500):
    return [longest if index == size // 2 else 4 + index % 8 for index in range(size)]

def padded(lengths):
    return pad_sequence([torch.ones(length, 4) for length in lengths], batch_first=True)

def fit(loader, epochs=2, steps=16, after_epoch=lambda: None):
    for epoch in range(epochs):
        for _, x in zip(range(steps), loader):
            seen.append(list(x.shape[:-1]))
            model(x).sum().backward()
            optimizer.step()
        after_epoch()

def validate(loader):
    with torch.no_grad():
        tell(validated=[list(model(x).shape[:-1]) for x in loader])
"""


def order(folder, batch=None, seconds=600):
    path = folder / f"order-{len(list(folder.glob('order-*')))}"
    path.write_text(json.dumps({"seconds": 600, "batch": batch}))
    return {"order": str(path), "seconds": seconds}


def checked(server, source, seconds=600, **settings):
    source = PIECES + textwrap.dedent(source)
    return server.script(source, checks=order(server.folder, seconds=seconds), **settings)


def results(trial):
    return {event["check"]: event for event in trial.events("check")}


def standing(trial, check):
    return results(trial)[check]["result"], results(trial)[check]["why"]


@pytest.mark.parametrize("workers", [0, 2])
def test_the_longest_sample_is_trained_on_at_rising_sizes(probe, workers):
    trial = checked(probe, "fit(DataLoader(lengths(), 2, True, collate_fn=padded))", workers=workers)
    assert trial.told["seen"][1:5] == [[2, 500], [4, 500], [6, 500], [8, 500]]
    worst = results(trial)["worst_batch"]
    assert (worst["result"], worst["seen"], worst["of"], worst["margin"]) == ("passed", 2000, 2000, None)
    assert [rung["samples"] for rung in worst["rungs"]] == [2, 4, 6, 8]
    assert standing(trial, "evaluation") == ("not_needed", "no_evaluation")
    assert standing(trial, "next_epoch") == ("passed", None) and trial.events("checked")
    assert not any(map(unknown_keys, trial.lines))


def test_the_scripts_truncation_holds(torch_server):
    source = "fit(DataLoader(lengths(), 2, True, collate_fn=lambda some: padded(min(n, 64) for n in some)))"
    assert max(length for _, length in checked(torch_server, source).told["seen"]) == 64


def test_joined_samples_get_a_likely_batch_and_not_the_largest_together(torch_server):
    source = """
    EPOCHS = 100
    nodes = [1000 if index % 100 == 0 else 10 for index in range(3000)]
    fit(DataLoader(nodes, 2, True, collate_fn=lambda some: torch.ones(sum(some), 4)))
    """
    most = max(nodes for (nodes,) in checked(torch_server, source, batch=32).told["seen"])
    # All thirty large ones would make 30,000. A hundred epochs bring four or five together.
    assert 3000 < most < 8000


def test_a_sampler_that_buckets_gives_its_own_worst_batch(torch_server):
    source = """
    sizes = [10] * 400 + [100] * 8 + [300]
    buckets = [list(range(at, at + 20)) for at in range(0, 400, 20)] + [list(range(400, 408)), [408]]
    fit(DataLoader(sizes, batch_sampler=buckets, collate_fn=padded), steps=5)
    """
    shapes = set(map(tuple, checked(torch_server, source).told["seen"]))
    assert shapes == {(20, 10), (8, 100), (1, 300)}


def test_each_part_of_a_sample_has_its_worst_batch(torch_server):
    source = """
    rows = [{"image": torch.ones(9, 4), "boxes": [0]} for _ in range(400)]
    rows[17]["image"], rows[300]["boxes"] = torch.ones(90, 4), [0] * 5
    def collate(some):
        return [row["image"] for row in some], [row["boxes"] for row in some]
    for images, boxes in DataLoader(rows, 2, collate_fn=collate):
        tell(**{f"{max(map(len, images))} {max(map(len, boxes))} {len(images)}": True})
        model(torch.cat(images)).sum().backward()
        optimizer.step()
    """
    assert {"90 1 8", "9 5 8"} <= set(checked(torch_server, source).told)


SLOW = """
class Slow(data.Dataset):
    {hint} = [4 + index % 50 + 450 * (index == 70_000) for index in range(100_000)]
    def __init__(self): self.{hint} = self.{hint}
    def __len__(self): return 100_000
    def __getitem__(self, index):
        time.sleep({delay})
        return torch.ones(self.{hint}[index] if {exact} else 4 + index % 997, 4)
fit(DataLoader(Slow(), 2, True, collate_fn=lambda some: pad_sequence(some, batch_first=True)))
"""


def test_a_list_of_lengths_stands_for_the_samples(torch_server):
    trial = checked(torch_server, SLOW.format(hint="lengths", delay=0.002, exact=True))
    assert [8, 454] in trial.told["seen"] and results(trial)["worst_batch"]["seen"] == 100_000


def test_a_scan_that_runs_out_of_time_says_how_much_it_saw_and_keeps_a_margin(torch_server):
    # This list tells nothing, and must not be believed.
    trial = checked(torch_server, SLOW.format(hint="sizes", delay=0.002, exact=False), seconds=8, batch=20)
    worst = results(trial)["worst_batch"]
    assert worst["seen"] < worst["of"] == 100_000 and 1.1 <= worst["margin"] <= 1.5
    assert max(size for size, _ in trial.told["seen"]) == worst["samples"] >= 22


def test_arrows_offsets_stand_for_the_samples(torch_server):
    source = """
    import datasets
    rows = datasets.Dataset.from_dict({"ids": [[1] * n for n in lengths(20_000)]}).shuffle(seed=0)
    read = torch.zeros(1).share_memory_()
    def counted(some):
        read.add_(len(some["ids"]))
        return some
    def collate(some): return padded(len(row["ids"]) for row in some)
    fit(DataLoader(rows.with_transform(counted), 2, True, collate_fn=collate))
    tell(read=read.item())
    """
    trial = checked(torch_server, source)
    assert [8, 500] in trial.told["seen"] and trial.told["read"] < 2000


def test_a_scripts_own_datasets_module_is_not_taken_for_hugging_faces(torch_server):
    own = 'import sys; sys.modules["datasets"] = torch.utils.data\n'
    trial = checked(torch_server, own + textwrap.dedent(SLOW.format(hint="lengths", delay=0, exact=True)))
    assert results(trial)["worst_batch"]["result"] == "passed" and [8, 454] in trial.told["seen"]


def test_a_stream_is_read_for_a_while(probe):
    source = """
    class Endless(data.IterableDataset):
        def __iter__(self):
            for index in range(10**9):
                yield torch.ones(300 if index == 15 else 4 + index % 8, 4)
    fit(DataLoader(Endless(), 2, collate_fn=lambda some: pad_sequence(some, batch_first=True)))
    """
    trial = checked(probe, source, seconds=2, batch=4)
    worst = results(trial)["worst_batch"]
    assert worst["of"] is None and worst["seen"] >= 16 and worst["margin"] > 1
    assert [worst["samples"], 300] in trial.told["seen"]
    assert standing(trial, "last_batch") == ("not_checked", "unknown_length")


def test_the_worst_batch_meets_the_gradients_of_an_accumulating_step(torch_server):
    source = """
    for at, x in zip(range(40), DataLoader(lengths(), 2, collate_fn=padded)):
        seen.append([at % 4, *x.shape[:2]])
        model(x).sum().backward()
        if at % 4 == 3:
            optimizer.step()
    """
    assert any(
        place > 0 and shape == [8, 500] for place, *shape in checked(torch_server, source).told["seen"]
    )


def test_the_last_batch_and_what_drop_last_throws_away(probe):
    trial = checked(probe, "fit(DataLoader(torch.ones(803, 4), 2, True))")
    assert trial.told["seen"][:3] == [[8], [3], [8]] and standing(trial, "last_batch") == ("passed", None)
    assert standing(trial, "worst_batch") == ("not_needed", "same_size")
    last = results(checked(probe, "fit(DataLoader(torch.ones(803, 4), 2, drop_last=True))"))["last_batch"]
    assert (last["result"], last["dropped"]) == ("not_needed", 3)


EVALUATES = """
train_loader = DataLoader(torch.ones(8000, 4), 2, shuffle=True)
val_loader = DataLoader({val}, {batch}, collate_fn={collate})
fit(train_loader, after_epoch=lambda: validate(val_loader))
"""


def test_an_evaluation_at_the_training_batch_follows_it_and_climbs_to_its_worst_batch(probe):
    source = EVALUATES.format(val="lengths(160)", batch=2, collate="padded")
    trial = checked(probe, source, batch=16)
    evaluation = results(trial)["evaluation"]
    assert [rung["samples"] for rung in evaluation["rungs"]] == [2, 4, 6, 8, 12, 16]
    assert (evaluation["result"], evaluation["is_beyond_batch"]) == ("passed", False)
    assert '"validated": [[2, 500], [4, 500], [6, 500], [8, 500], [12, 500], [16, 500], [16, 11]' in trial.log
    # It came after one step, and not after the epoch's 500.
    assert trial.each("epoch")[:2] == [0, 1]


def test_an_evaluation_with_a_batch_of_its_own_keeps_it_and_is_cut_short(torch_server):
    source = EVALUATES.format(val="torch.ones(5000, 4)", batch=5, collate=None)
    evaluation = results(checked(torch_server, source, seconds=0))["evaluation"]
    assert (evaluation["samples"], evaluation["seen"], evaluation["of"]) == (5, 1, 1000)
    assert evaluation["is_beyond_batch"]


@pytest.mark.parametrize("when", ["epochs", "step % 300 == 299"])
def test_an_evaluation_that_comes_only_now_and_then_is_reached(torch_server, when):
    in_epoch, after = (when, "False") if "step" in when else ("False", "epoch % 5 == 4")
    source = f"""
    train_loader = DataLoader(torch.ones(80_000, 4), 2, shuffle=True)
    val_loader = DataLoader(torch.ones(8, 4))
    def run():
        for epoch in range(20):
            for step, x in enumerate(train_loader):
                model(x).sum().backward()
                optimizer.step()
                if {in_epoch}:
                    return validate(val_loader)
            if {after}:
                return validate(val_loader)
    run()
    """
    trial = checked(torch_server, source)
    assert standing(trial, "evaluation") == ("passed", None) and sum(trial.each("samples")) < 1000


def test_an_evaluation_without_a_loader(torch_server):
    source = """
    def look():
        model.eval()
        with torch.no_grad():
            model(torch.ones(100, 4))
        model.train()
    fit(DataLoader(torch.ones(800, 4), 2), after_epoch=look)
    """
    assert standing(checked(torch_server, source), "evaluation") == ("passed", None)


FRAMEWORKS = {
    "lightning": "fit(Lit(), DataLoader(Numbers(800), 2), DataLoader(Numbers(80), 2), max_epochs=2, "
    "check_val_every_n_epoch=50)",
    "trainer": "hf_trainer(per_device_train_batch_size=2, num_train_epochs=3, eval_strategy='steps', "
    "eval_steps=5000, save_strategy='no', gradient_accumulation_steps=2).train()",
}


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_framework_is_asked_to_evaluate(framework_server, name):
    source = f"from frameworks import *\n{FRAMEWORKS[name]}"
    trial = framework_server.script(source, checks=order(framework_server.folder), batch=3)
    for check in ("last_batch", "evaluation", "next_epoch"):
        assert standing(trial, check) == ("passed", None), check
    assert trial.events("checked")


def test_workers_that_restart_at_a_cost_and_lose_their_state(probe):
    source = """
    class Indexed(data.Dataset):
        index = None
        def __len__(self): return 800
        def __getitem__(self, at):
            if self.index is None:
                time.sleep(0.3)
                self.index = {}
            return torch.ones(4)
    fit(DataLoader(Indexed(), 2, shuffle=True), steps=4)
    """
    epoch = results(checked(probe, source, workers=1))["next_epoch"]
    assert (epoch["result"], epoch["lost_state"]) == ("passed", ["index"]) and epoch["restart_seconds"] > 0.15


def test_the_pages_that_workers_will_copy_are_foreseen(torch_server):
    source = """
    def private_mb():
        return int(open("/proc/self/smaps_rollup").read().split("Private_Dirty:")[1].split()[0]) / 1024
    class Rows(data.Dataset):
        def __init__(self): self.rows = [(f"{n:0400}", float(n)) for n in range(100_000)]
        def __len__(self): return len(self.rows)
        def __getitem__(self, at):
            path, label = self.rows[at]
            return private_mb() if at % 500 == 0 else 0.0
    train_loader = DataLoader(Rows(), 2, shuffle=True)
    for epoch in range(2):
        for x in train_loader:
            seen.append(x.max().item())
            model(torch.ones(4)).sum().backward()
            optimizer.step()
    seen[:] = [mb for mb in seen if mb]
    tell(copied=2 * (max(seen) - min(seen)))
    """
    trial = checked(torch_server, source, workers=2, batch=500)
    assert results(trial)["host_memory"]["growth_mb"] == pytest.approx(trial.told["copied"], rel=0.3)


def test_a_sampler_that_goes_through_the_data_many_times_copies_it_once(torch_server):
    source = f"""{PIECES}
rows = [torch.ones(4) for _ in range(2000)]
fit(DataLoader(rows, 2, sampler=data.RandomSampler(rows, True, 10**10)), epochs=1)"""
    trial = checked(torch_server, source, workers=1)
    assert results(trial)["host_memory"]["result"] == "passed"
    assert 0 <= results(trial)["host_memory"]["growth_mb"] < 10


def test_a_script_is_stopped_before_it_hands_on_a_model_whose_epochs_were_cut(torch_server):
    source = PIECES + "fit(DataLoader(torch.ones(800, 4), 2), epochs=1)\nos.system('echo UPLOADED')"
    with torch_server.started([torch_server.write(source)], checks=order(torch_server.folder)) as trial:
        wait_for(lambda: trial.events("checked"))
    assert "UPLOADED" not in trial.log


def test_no_epoch_is_cut_short_without_protection(torch_server):
    source = EVALUATES.format(val="torch.ones(8, 4)", batch=2, collate=None)
    trial = checked(torch_server, source, protect=False)
    assert standing(trial, "evaluation") == ("not_checked", "unprotected") and len(trial.steps) == 32


def test_a_script_that_ends_before_the_order_has_shown_what_it_does(torch_server):
    source = PIECES + "loader = DataLoader(lengths(20), 2, collate_fn=padded)\nfit(loader, epochs=1)"
    trial = torch_server.script(source, checks={"order": "none", "seconds": 12})
    assert standing(trial, "worst_batch") == standing(trial, "last_batch") == ("passed", "whole_epoch")
    assert standing(trial, "next_epoch") == ("not_needed", "one_epoch")


def test_a_scout_tries_the_worst_batch_at_each_size_outside_its_turns(torch_server):
    source = f"""{PIECES}
for x in DataLoader(lengths(20_000), 2, collate_fn=padded):
    if x.shape[1] == 500:
        tell(**{{str(len(x)): True}})
    model(x).sum().backward()
    optimizer.step()
"""
    checks = {"order": "none", "seconds": 600}
    with torch_server.started([torch_server.write(source)], scout=0, checks=checks) as trial:
        for size in (4, 16):
            assert all(step["elements"] < 16 * 12 * 4 for step in trial.order(size))
    assert set(trial.told) == {"4", "16"} and results(trial)["worst_batch"]["batch"] == 16


def test_ranks_end_their_epoch_together(tmp_path_factory):
    folder = tmp_path_factory.mktemp("r")
    script = folder / "job.py"
    script.write_text(
        f"from toy import *\n{PIECES}"
        "torch.distributed.init_process_group('gloo')\n"
        "model = nn.parallel.DistributedDataParallel(model)\n"
        "rows = lengths(2004)\n"
        "fit(DataLoader(rows, 2, sampler=data.DistributedSampler(rows), collate_fn=padded), steps=30)\n"
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*launcher, "--master-addr=127.0.0.1", f"--master-port={free_port()}", script]
    trial = run_plainly(folder, command, env=LOOPBACK, checks=order(folder))
    first, second = ([s["epoch"] for s in trial.steps if s.get("rank", 0) == rank] for rank in (0, 1))
    assert first == second and first.count(0) < 30
    assert {standing(trial, check)[0] for check in ("worst_batch", "last_batch", "next_epoch")} == {"passed"}


def test_frozen_parameters_that_an_optimizer_holds(torch_server):
    trial = torch_server.script("model.weight.requires_grad_(False); learn(DataLoader(Numbers(16), 2))")
    assert trial.facts["frozen_share"] == 0.8
