"""Lightning, Hugging Face, accelerate and timm, which build, rebuild and wrap the loaders."""

import pytest

START = "from frameworks import *\n"


@pytest.mark.parametrize(
    "source",
    [
        "fit(Lit(), DataLoader(Numbers(32), 2), DataLoader(Numbers(15), 5), max_epochs=2)",
        "class Mine(Lit):\n"
        "    def train_dataloader(self): return DataLoader(Numbers(32), 2)\n"
        "    def val_dataloader(self): return DataLoader(Numbers(15), 5, shuffle=True)\n"
        "fit(Mine(), max_epochs=2, reload_dataloaders_every_n_epochs=1)",
    ],
    ids=["passed in", "hooks"],
)
def test_lightning(framework_server, source):
    trial = framework_server.script(START + source, workers=1)
    assert trial.each("samples") == [8] * 8
    assert trial.each("epoch") == [0] * 4 + [1] * 4
    assert trial.told["validated"] == [5] * 8
    # The sanity check is an evaluation, as is the one between the epochs.
    order = [line.get("done", "step") for line in trial.lines if "done" in line or "t" in line]
    assert [entry for entry in order if entry][:7] == [True, *["step"] * 4, True, "step"]
    assert trial.steps[4]["paused"] > 0
    assert (trial.facts["num_workers"], trial.facts["own_batch_size"]) == (1, 2)


def test_lightning_accumulates_over_a_stream(framework_server):
    source = "fit(Lit(), DataLoader(Stream(48), 2), max_epochs=1, accumulate_grad_batches=2)"
    trial = framework_server.script(START + source)
    assert list(zip(trial.each("samples"), trial.each("batches"))) == [(16, 2)] * 3


def test_lightning_rebuilds_the_loader_for_its_ranks(framework_server):
    source = "fit(Lit(), DataLoader(Numbers(32), 2), max_epochs=1, devices=2, strategy='ddp_fork')"
    trial = framework_server.script(START + "os.environ['GLOO_SOCKET_IFNAME'] = 'lo'\n" + source)
    assert (
        sorted((step.get("rank", 0), step["samples"]) for step in trial.steps) == [(0, 8)] * 2 + [(1, 8)] * 2
    )
    assert trial.facts["own_batch_size"] == 2


def test_hugging_face_trainer(framework_server):
    trial = framework_server.script(
        START + "trainer = hf_trainer(per_device_train_batch_size=2, per_device_eval_batch_size=5,\n"
        "    gradient_accumulation_steps=2, num_train_epochs=2, eval_strategy='steps', eval_steps=3)\n"
        "trainer.train(); tell(validated=trainer.model.validated)",
        workers=1,
    )
    assert list(zip(trial.each("samples"), trial.each("batches"))) == [(16, 2)] * 8
    assert trial.each("epoch") == [0] * 4 + [1] * 4
    assert set(trial.told["validated"]) == {5}
    assert [at for at, paused in enumerate(trial.each("paused")) if paused] == [3, 6]
    assert (trial.facts["batch_size"], trial.facts["own_batch_size"]) == (8, 2)
    assert not trial.warnings


def test_accelerate_keeps_the_roles_of_the_loaders_that_it_rebuilds(framework_server):
    trial = framework_server.script(
        START + "b, a = DataLoader(Numbers(10), 5), DataLoader(Numbers(20), 2, shuffle=True)\n"
        "b, a = Accelerator(cpu=True).prepare(b, a)\n"
        "tell(length=len(a), epochs=[(learn(a), evaluate(b)) for _ in range(2)])"
    )
    assert trial.told == {"length": 3, "epochs": [[[8, 8, 4], [5, 5]]] * 2}
    assert trial.each("samples") == [8, 8, 4] * 2


def test_timms_endless_loader_inside_its_prefetcher(framework_server):
    trial = framework_server.script(
        START + "def create_loader(size, is_training):\n"
        "    images = data.TensorDataset(torch.ones(size, 3, 2, 2), torch.ones(size, 1))\n"
        "    inner = MultiEpochsDataLoader(images, 5, num_workers=1, persistent_workers=True)\n"
        "    return PrefetchLoader(inner, device=torch.device('cpu'))\n"
        "a, b = create_loader(24, True), create_loader(10, False)\n"
        "flat = lambda loader: ((x[:, 0].flatten(1), y) for x, y in loader)\n"
        "tell(epochs=[(learn(flat(a)), evaluate(flat(b))) for _ in range(2)])"
    )
    assert trial.told["epochs"] == [[[8] * 3, [5, 5]]] * 2
    assert trial.each("epoch") == [0, 0, 0, 1, 1, 1]
    assert [bool(paused) for paused in trial.each("paused")[1:]] == [False, False, True, False, False]
    assert [event["done"] for event in trial.events("eval")].count(True) >= 1
