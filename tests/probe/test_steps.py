"""What counts as a step, and what each step says."""

import math

import pytest
from probe.harness import wait_for

LOADER = "loader = DataLoader(Numbers(32), 2, shuffle=True)\n"


def test_accumulation_makes_one_step_of_several_batches(probe):
    trial = probe.script("""
        for at, batch in enumerate(DataLoader(Numbers(48), 2)):
            loss_of(batch).backward()
            if at % 3 == 2:
                optimizer.step()
    """)
    assert list(zip(trial.each("samples"), trial.each("batches"))) == [(24, 3)] * 2


@pytest.mark.parametrize(
    "batches", ["DataLoader(Numbers(32), 2)", "[(torch.ones(8, 4), torch.ones(8, 1))] * 4"]
)
def test_two_optimizers_on_a_batch_are_one_step(probe, batches):
    trial = probe.script(f"""
        second = torch.optim.SGD(model.parameters(), lr=0)
        for batch in {batches}:
            loss_of(batch).backward(), loss_of(batch).backward(), optimizer.step()
            loss_of(batch).backward(), second.step()
    """)
    assert len(trial.steps) == 4
    assert trial.each("samples")[1:] == [8] * 3


@pytest.mark.parametrize(
    "batches", ["DataLoader(Numbers(16), 2)", "[(torch.ones(8, 4), torch.ones(8, 1))] * 2"]
)
def test_closures_nested_optimizers_and_checkpointing_count_once(probe, batches):
    trial = probe.script(f"""
        from torch.utils.checkpoint import checkpoint
        class Mine(torch.optim.LBFGS):
            def step(self, closure): return super().step(closure)
        torch.optim.LBFGS(model.parameters())
        mine = Mine(model.parameters(), max_iter=3)
        for x, _ in {batches}:
            def closure():
                loss = checkpoint(model, x.requires_grad_(), use_reentrant=True).square().mean()
                loss.backward()
                return loss
            mine.step(closure)
    """)
    assert trial.each("samples") == [8, 8]


def test_reading_ahead_moves_no_sample_to_another_step(probe):
    trial = probe.script("""
        def ahead(loader):
            batches = iter(loader)
            held = next(batches)
            for batch in batches:
                yield held
                held = batch
            yield held
        loader = DataLoader(Numbers(20), 2, shuffle=True)
        learn(ahead(loader)), learn(ahead(loader))
    """)
    assert trial.each("samples") == [8, 8, 4] * 2
    assert trial.each("epoch") == [0, 0, 0, 1, 1, 1]


def test_a_batch_that_the_script_passes_over_was_not_trained_on(torch_server):
    trial = torch_server.script("""
        learn(batch for at, batch in enumerate(DataLoader(Numbers(64), 2)) if at not in (2, 4, 5))
    """)
    assert list(zip(trial.each("samples"), trial.each("batches"))) == [(8, 1)] * 5


@pytest.mark.parametrize(
    "loss", ["sum(map(loss_of, group))", "loss_of([torch.cat(parts) for parts in zip(*group)])"]
)
def test_batches_that_share_a_backward_pass_were_all_trained_on(probe, loss):
    trial = probe.script(f"""
        batches = iter(DataLoader(Numbers(128), 2))
        for size in (2, 2, 1, 2, 3):
            group = [next(batches) for _ in range(size)]
            ({loss}).backward()
            optimizer.step()
    """)
    assert trial.each("samples")[1:] == [16, 8, 16, 24]


def test_a_peek_and_a_pass_for_statistics_are_not_training(probe):
    trial = probe.script(LOADER + "next(iter(loader)); [x.mean() for x, _ in loader]; learn(loader)")
    assert trial.each("samples") == [8] * 4
    assert trial.each("epoch") == [0] * 4


def test_batches_that_the_script_keeps_still_make_steps(probe):
    trial = probe.script(LOADER + "import itertools; learn(itertools.islice(itertools.cycle(loader), 50))")
    assert trial.each("samples") == [8] * 50
    assert "itertools.cycle" in trial.warnings[0]


@pytest.mark.parametrize(
    ("collate", "samples"),
    [
        ("{'a': {'x': torch.ones(len(rows), 3)}, 'names': ['n'] * len(rows)}", 8),
        ("torch.ones(5, len(rows))", 8),
        ("torch.ones(1, 77)", 8),
        ("(torch.ones(91, 3), torch.ones(2, 300))", 8),
        ("[torch.ones(3, 9, 9) for _ in rows]", 8),
        ("['text'] * len(rows)", 8),
        ("(torch.ones(len(rows) - 1, 4), torch.ones(len(rows) - 1))", 7),
    ],
    ids=["nested", "time first", "packed", "graph", "list of images", "text", "one dropped"],
)
def test_samples_are_counted_in_any_kind_of_batch(probe, collate, samples):
    trial = probe.script(f"""
        for _ in DataLoader(Numbers(16), 2, collate_fn=lambda rows: {collate}):
            learn([Numbers(1)[0]])
    """)
    assert trial.each("samples") == [samples] * 2


def test_a_model_that_is_traced_first_as_for_tensorboard_trains_as_usual(probe):
    trial = probe.script("""
        net = nn.Sequential(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU()), model).eval()
        torch.jit.trace(net, torch.ones(1, 4))
        learn(DataLoader(Numbers(16), 2))
    """)
    assert trial.each("samples") == [8, 8]


@pytest.mark.parametrize("fed", [8, 3])
def test_without_a_loader_the_models_input_shows_the_batch(probe, fed):
    trial = probe.script(f"learn([(torch.ones({fed}, 4), torch.ones({fed}, 1))] * 3)")
    assert trial.each("samples") == [fed] * 3
    assert trial.facts["batch_size"] == fed
    assert "num_workers" not in trial.facts


def test_a_loss_that_is_not_finite_is_reported(probe):
    trial = probe.script("""
        for batch, factor in zip(DataLoader(Numbers(32), 2), [1, float("inf"), float("nan")]):
            (loss_of(batch) * factor).backward()
            optimizer.step()
    """)
    assert [math.isfinite(loss) for loss in trial.each("loss")] == [True, False, False]


def test_a_step_that_the_scaler_skips_is_a_step_with_its_true_loss(torch_server):
    trial = torch_server.script("""
        scaler, losses, weight = torch.amp.GradScaler("cpu", init_scale=2.0**127), [], model.weight.clone()
        for batch in DataLoader(Numbers(32), 2):
            loss = loss_of(batch) * 1e6
            scaler.scale(loss).backward(), scaler.step(optimizer), scaler.update()
            losses.append(loss.item())
        tell(losses=losses, skipped=torch.equal(weight, model.weight))
    """)
    assert trial.told["skipped"]
    assert trial.each("samples") == [8] * 4
    assert trial.each("loss") == trial.told["losses"]


def test_the_wait_covers_the_loading(probe):
    trial = probe.script("learn(DataLoader(Numbers(24, delay=0.005), 2))")
    ends = trial.each("t")
    for step, previous in zip(trial.steps[1:], ends):
        assert 0.04 <= step["wait"] <= step["t"] - previous + 1e-5


@pytest.mark.parametrize(
    "evaluation",
    [
        "evaluate(DataLoader(Numbers(10, delay=0.01), 5))",
        "model.eval(); [x for x in DataLoader(Numbers(10, delay=0.01), 5, shuffle=True)]; model.train()",
        "model.eval(); time.sleep(0.1); model.train()",
    ],
    ids=["no_grad", "eval mode", "no loader"],
)
@pytest.mark.parametrize(
    "batches", ["DataLoader(Numbers(32), 2, shuffle=True)", "[(torch.ones(8, 4), torch.ones(8, 1))] * 4"]
)
def test_evaluation_is_paused_time(probe, batches, evaluation):
    trial = probe.script(f"a = {batches}\nlearn(a)\n{evaluation}\nlearn(a)")
    assert [paused is not None for paused in trial.each("paused")] == [False] * 4 + [True] + [False] * 3
    assert trial.steps[4]["paused"] >= 0.1
    done = [event["done"] for event in trial.events("eval")]
    assert (done[0], done[-1]) == (False, True)


def test_a_script_that_sets_train_mode_inside_its_loop_keeps_its_pause(probe):
    trial = probe.script("""
        loader = DataLoader(Numbers(16), 2, shuffle=True)
        for _ in range(3):
            for batch in loader:
                model.train(), learn([batch])
            model.eval(), evaluate(DataLoader(Numbers(10, delay=0.01), 5))
    """)
    assert trial.each("samples") == [8] * 6
    assert trial.each("epoch") == [0, 0, 1, 1, 2, 2]
    assert min(trial.each("paused")[2::2]) >= 0.1


def test_a_look_at_the_training_set_in_mid_epoch_is_an_evaluation(probe):
    trial = probe.script("""
        loader = DataLoader(Numbers(32), 2, shuffle=True)
        for batch in loader:
            learn([batch])
            with torch.no_grad():
                evaluate(batch for batch, _ in zip(loader, range(2)))
    """)
    assert trial.each("samples") == [8] * 4
    assert trial.each("epoch") == [0] * 4
    assert all(trial.each("paused")[1:])


def test_two_training_loaders_add_up(probe):
    trial = probe.script("""
        a, b = DataLoader(Numbers(24), 2, shuffle=True), DataLoader(Numbers(24), 3, shuffle=True)
        for one, other in zip(a, b):
            (loss_of(one) + loss_of(other)).backward(), optimizer.step()
    """)
    assert trial.each("samples") == [16] * 3
    assert trial.each("epoch") == [0] * 3


def test_a_frozen_part_in_eval_mode_is_no_pause(probe):
    trial = probe.script(LOADER + "for batch in loader: learn([batch]); nn.Linear(1, 1).eval()")
    assert trial.each("paused") == [None] * 4
    assert not trial.events("eval")


def test_saving_is_paused_time(probe):
    trial = probe.script("""
        class Slow:
            def __reduce__(self): return time.sleep(0.1) or (int, ())
        loader = DataLoader(Numbers(16), 2)
        learn(loader), torch.save(Slow(), "last.pt"), learn(loader)
    """)
    assert trial.steps[2]["paused"] >= 0.1


def test_steps_reach_the_file_while_the_script_is_blocked(probe):
    with probe.started([probe.write(LOADER + "learn(loader); time.sleep(600)")]) as trial:
        wait_for(lambda: len(trial.steps) == 4)
        assert trial.each("samples") == [8] * 4


def test_an_uncaught_exception_leaves_the_steps_and_a_memory_event(probe):
    trial = probe.script(LOADER + "learn(loader); raise MemoryError('full')", expect=1)
    assert len(trial.steps) == 4
    assert trial.events("memory")
    assert "MemoryError: full" in trial.log


def test_a_forked_process_reports_its_own_steps(probe):
    trial = probe.script("""
        context = torch.multiprocessing.get_context("fork")
        child = context.Process(target=lambda: learn(DataLoader(Numbers(16))))
        child.start(), child.join()
    """)
    assert trial.each("samples") == [8, 8]


def test_training_is_the_same_with_and_without_the_probe(probe):
    source = """
        torch.manual_seed(0), model.reset_parameters()
        learn(DataLoader(Numbers(32), 8, shuffle=True))
        tell(weight=model.weight.tolist(), draw=torch.rand(1).item())
    """
    assert probe.script(source).told == probe.script(source, self_reporting=True).told


def test_a_bug_in_the_probe_does_not_reach_the_script(torch_server):
    source = "import orchestrate_probe.measure.batches as b; b.count = None\n" + LOADER
    with torch_server.started([torch_server.write(source + "tell(sizes=learn(loader))")]) as trial:
        assert trial.report.readline() == "0\n"
    assert trial.told["sizes"] == [8] * 4
    assert "the probe failed" in trial.warnings[0]


@pytest.mark.parametrize(
    "compiled",
    [
        "model = toy.model = torch.compile(model, backend=backend, fullgraph=True)",
        "optimizer.step = torch.compile(optimizer.step, backend=backend)",
        "step = torch.compile(step, backend=backend)",
    ],
    ids=["model", "optimizer", "whole step"],
)
def test_the_compiler_sees_the_same_graphs_with_and_without_the_probe(probe, compiled):
    source = f"""
        import toy
        graphs = []
        def backend(graph, inputs):
            graphs.append(len(graph.graph.nodes))
            return graph.forward
        def step(batch):
            loss_of(batch).backward()
            optimizer.step()
        {compiled}
        for batch in DataLoader(Numbers(64), 8):
            step(batch)
        tell(graphs=graphs)
    """
    trial = probe.script(source)
    assert trial.told == probe.script(source, self_reporting=True).told
    assert trial.each("samples") == [8] * 8
    assert not trial.warnings
    assert "orchestrate_probe" not in trial.log
