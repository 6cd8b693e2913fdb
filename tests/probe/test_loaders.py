"""The training loader gets the trial's settings, and no other loader does."""

import pytest

BUILDERS = {
    "named": "val_loader = DataLoader(v, 5, shuffle=True); train_loader = DataLoader(t, 3)"
    "\na, b = train_loader, val_loader",
    "shuffled": "b = DataLoader(v, 5); a = DataLoader(t, 3, shuffle=True)",
    "both shuffled": "a = DataLoader(t, 3, shuffle=True); b = DataLoader(v, 5, shuffle=True)",
    "neither shuffled": "a = DataLoader(t, 3); b = DataLoader(v, 5)",
    "validation built first": "b = DataLoader(v, 5); a = DataLoader(t, 3)",
    "flag": "def make_loader(d, n, is_training): return DataLoader(d, n)"
    "\nb, a = make_loader(v, 5, False), make_loader(t, 3, True)",
    "by split": "sets = {'val': (v, 5), 'train': (t, 3)}"
    "\nb, a = [DataLoader(*sets[x], shuffle=True) for x in sets]",
    "batch sampler": "b = DataLoader(v, 5)"
    "\na = DataLoader(t, batch_sampler=data.BatchSampler(data.RandomSampler(t), 3, False))",
}


@pytest.mark.parametrize("validate_first", [False, True])
@pytest.mark.parametrize("builder", BUILDERS)
def test_only_the_training_loader_is_resized(probe, builder, validate_first):
    trial = probe.script(
        f"t, v = Numbers(32), Numbers(10)\n{BUILDERS[builder]}\n"
        f"before = evaluate(b) if {validate_first} else [5, 5]\n"
        "tell(before=before, epochs=[(learn(a), evaluate(b)) for _ in range(2)])"
    )
    assert trial.told == {"before": [5, 5], "epochs": [[[8] * 4, [5, 5]]] * 2}
    assert trial.each("samples") == [8] * 8
    assert trial.each("epoch") == [0] * 4 + [1] * 4


def test_a_wrong_guess_is_put_right_and_its_steps_are_not_reported(probe):
    trial = probe.script("""
        b = DataLoader(Numbers(10), 5, shuffle=True)
        a = DataLoader(Numbers(32), 3, num_workers=1, persistent_workers=True)
        tell(epochs=[(learn(a), evaluate(b)) for _ in range(2)])
    """)
    assert trial.told["epochs"] == [[[3, 8, 8, 8, 8], [5, 5]], [[8] * 4, [5, 5]]]
    assert set(trial.each("samples")) == {8}
    assert (trial.facts["batch_size"], trial.facts["num_workers"]) == (8, 0)


def test_the_length_is_right_before_the_first_batch(probe):
    trial = probe.script("""
        loader = DataLoader(Numbers(32), 2, shuffle=True)
        tell(length=len(loader), size=loader.batch_size)
    """)
    assert trial.told == {"length": 4, "size": 8}


def test_facts_say_what_ran_and_what_the_script_asked_for(probe):
    force = {"batch_size": 8, "num_workers": 2, "prefetch_factor": 3}
    trial = probe.script("learn(DataLoader(Numbers(36), 3, shuffle=True))", force=force)
    expected = {"batch_size": 8, "num_workers": 2, "own_batch_size": 3, "own_num_workers": 0, "prefetch": 3}
    expected |= {"dataset_size": 36, "epoch_batches": 5, "world_size": 1, "device": "cpu", "parameters": 5}
    assert {key: trial.facts[key] for key in expected} == expected
    assert set(trial.facts["versions"]) == {"python", "torch"}
    assert trial.each("samples") == [8, 8, 8, 8, 4]
    assert trial.each("elements") == [40, 40, 40, 40, 20]
    assert all(0 <= ready <= 6 for ready in trial.each("ready"))


def test_a_script_that_ignores_its_placeholder_shows_in_the_facts(probe):
    trial = probe.script("learn(DataLoader(Numbers(12), 3, shuffle=True))", force={})
    assert trial.facts["batch_size"] == 3
    assert "own_batch_size" not in trial.facts


@pytest.mark.parametrize(("own", "force"), [(2, {"num_workers": 0}), (0, {})])
def test_options_that_need_workers_are_dropped_at_zero(probe, own, force):
    source = f"""
        options = dict(persistent_workers=True, prefetch_factor=4, timeout=9, multiprocessing_context="fork")
        learn(DataLoader(Numbers(16), 8, num_workers={own}, **options))
    """
    trial = probe.script(source, force=force)
    assert trial.each("samples") == [8, 8]
    assert trial.facts["num_workers"] == 0
    assert any("0 workers" in warning for warning in trial.warnings) == (own == 0)


def test_persistent_workers_give_each_epoch(probe):
    source = """
        loader = DataLoader(Numbers(20), 2, shuffle=True, num_workers=1, persistent_workers=True)
        next(iter(loader))
        learn(loader), learn(loader)
    """
    trial = probe.script(source, workers=2)
    assert trial.each("samples") == [8, 8, 4] * 2
    assert trial.each("epoch") == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_in_fresh_interpreters(torch_server, method):
    source = f"""
        class Mine(Numbers): pass
        if __name__ == "__main__":
            learn(DataLoader(Mine(16), 2, num_workers=2, multiprocessing_context={method!r}))
    """
    assert torch_server.script(source, workers=1).each("samples") == [8, 8]


def test_a_batch_sampler_that_cannot_be_resized_is_pointed_out(probe):
    trial = probe.script("learn(DataLoader(Numbers(9), batch_sampler=[[0, 1, 2], [3, 4]]))")
    assert trial.each("samples") == [3, 2]
    assert trial.facts["batch_size"] == 3
    assert "{batch}" in trial.warnings[0]


def test_a_sampler_of_whole_batches_is_resized(probe):
    trial = probe.script("""
        table = data.TensorDataset(torch.ones(16, 4), torch.ones(16, 1))
        learn(DataLoader(table, None, sampler=data.BatchSampler(data.RandomSampler(table), 2, False)))
    """)
    assert trial.each("samples") == [8, 8]


@pytest.mark.parametrize(
    ("build", "size"),
    [
        ("train_loader = DataLoader(Numbers(5), 2, drop_last=True); 1 / len(train_loader)", " (5 samples)"),
        ("a = DataLoader(Numbers(5), 2, drop_last=True); 1 / len(a)", " (5 samples)"),
        ("a = DataLoader(Numbers(5), 2, drop_last=True)\nwhile True: learn(a)", " (5 samples)"),
        ("a = DataLoader(Stream(5), 2, drop_last=True)\nwhile True: learn(a)", ""),
    ],
)
def test_a_batch_larger_than_the_dataset_ends_the_trial(probe, build, size):
    trial = probe.script(build, expect=1)
    assert f"orchestrate: the batch (8) is larger than the dataset{size}" in trial.log.splitlines()


@pytest.mark.parametrize("shuffle", [True, False])
def test_trials_start_at_different_samples_and_still_read_all(probe, shuffle):
    source = f"""
        torch.manual_seed(0)
        loader = DataLoader(Numbers(64), 2, shuffle={shuffle})
        tell(order=[int(i) for x, _ in loader for i in x[:, 0]], draw=torch.rand(1).item())
    """
    first, second = (probe.script(source, seed=seed).told for seed in (1, 2))
    assert first["order"][:8] != second["order"][:8]
    assert sorted(first["order"]) == sorted(second["order"]) == list(range(64))
    assert first["draw"] == second["draw"]


def test_tensors_in_memory_keep_their_order(probe):
    source = """
        loader = DataLoader(data.TensorDataset(torch.arange(64)), 2, drop_last=True)
        tell(order=[int(i) for (x,) in loader for i in x])
    """
    assert probe.script(source, seed=1).told["order"] == list(range(64))


def test_a_sampler_of_chosen_samples_keeps_them(probe):
    source = """
        loader = DataLoader(Numbers(64), 2, sampler=data.SubsetRandomSampler(range(10)))
        tell(order=[int(i) for x, _ in loader for i in x[:, 0]])
    """
    assert sorted(probe.script(source, seed=1).told["order"]) == list(range(10))


def test_a_program_that_reports_for_itself_is_left_alone(probe):
    trial = probe.script("tell(sizes=learn(DataLoader(Numbers(6), 3)))", self_reporting=True)
    assert trial.told["sizes"] == [3, 3]
    assert trial.lines == [{"event": "probe"}]
