"""Speed-ups go on and off inside one running job, and their steps are held against plain ones."""

import contextlib

import pytest
from probe.harness import Server, wait_for
from probe.test_no_optimizer import write as write_without_optimizer

CONVNET = """
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(144, 1))
optimizer = torch.optim.AdamW(model.parameters())
loader = DataLoader(data.TensorDataset(torch.rand(64, 3, 8, 8), torch.rand(64, 1)), 8, shuffle=True)
def note(layer, _, output):
    time.sleep(0.002)
    tell(type=str(output.dtype), is_last=not output.is_contiguous(), fused=optimizer.param_groups[0]["fused"])
model[0].register_forward_hook(note)
while True:
    for images, targets in loader:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(images), targets).backward()
        optimizer.step()
"""
FRAMEWORKS = """
from frameworks import *
def note(layer, _, output):
    if type(layer) is nn.Linear:
        tell(type=str(output.dtype))
nn.modules.module.register_module_forward_hook(note)
"""
PLAIN = {"type": "torch.float32", "is_last": False, "fused": None}


@contextlib.contextmanager
def tried_out(server, source, write=Server.write, **settings):
    with server.started([write(server, source)], tryout=True, **settings) as trial:
        wait_for(lambda: trial.events("offers") or "Traceback" in trial.log)
        assert trial.events("offers"), trial.log
        trial.offers = {offer["name"]: offer for offer in trial.events("offers")[0]["offers"]}
        yield trial
        trial.ended(None, None)


def edits(trial, name):
    return [(edit["kind"], edit["code"], edit["of"]) for edit in trial.offers[name]["edits"]]


def test_a_switch_goes_on_and_off_again(probe):
    with tried_out(probe, CONVNET) as trial:
        for task in ["replay", "loader"]:
            trial.turn(["bf16", "channels_last"], task)
            assert trial.told == {**PLAIN, "type": "torch.bfloat16", "is_last": True}
            trial.turn([], task)
            assert trial.told == PLAIN
    assert edits(trial, "channels_last") == [("line", "model.to(memory_format=torch.channels_last)", None)]
    assert not {"tf32", "pin_memory", "cudnn_benchmark"} & set(trial.offers)


def test_plain_steps_repeat_exactly_and_bf16_is_a_rounding_away(probe):
    with tried_out(probe, CONVNET) as trial:
        layout, rounded = trial.compare(["channels_last"]), trial.compare(["bf16"])
    assert rounded["repeated"] == {"loss": 0, "outputs": 0, "gradients": 0}
    assert layout["switched"]["gradients"] < 1e-4 < rounded["switched"]["gradients"] < 0.1
    assert 1e-4 < rounded["nudged"]["gradients"] < 0.1


def test_chosen_switches_are_on_from_the_start(torch_server):
    with tried_out(torch_server, CONVNET) as trial:
        chosen = [trial.offers[name] for name in ["bf16", "channels_last", "fused_optimizer"]]
    with torch_server.started([torch_server.write(CONVNET)], speedups=chosen) as trial:
        wait_for(lambda: len(trial.steps) > 5)
        assert trial.told == {"type": "torch.bfloat16", "is_last": True, "fused": True}


def test_finding_the_model_keeps_no_tensor_of_the_script_alive(probe):
    source = """
import weakref
def train():
    for x, _ in DataLoader(Numbers(64), 8):
        output = model(x)
        output.mean().backward()
        optimizer.step()
        yield weakref.ref(output)
steps = train()
outputs = [next(steps) for _ in range(5)]
tell(alive=[output() is not None for output in outputs[:4]])
"""
    trial = probe.script(source, speedups=[{"name": "bf16", "edits": []}])
    assert trial.told == {"alive": [False] * 4}


def test_an_option_of_the_loader_is_placed_at_the_training_loaders_line(torch_server):
    source = CONVNET.replace("loader =", "val_loader = DataLoader(range(8))\nloader =")
    source = source.replace("while True", "test_loader = DataLoader(range(8))\nwhile True")
    with tried_out(torch_server, source, workers=1) as trial:
        (edit,) = trial.offers["prefetch"]["edits"]
    assert edit["of"] == "DataLoader" and edit["place"].endswith(".py:6")


def test_what_the_script_has_is_not_offered(torch_server):
    source = CONVNET.replace("parameters())", "parameters(), fused=True)")
    source = source.replace("while True", "torch.autocast('cpu').__enter__()\nwhile True")
    with tried_out(torch_server, source) as trial:
        assert trial.events("offers")[0]["already_on"] == ["bf16", "fused_optimizer"]
    assert "bf16" not in trial.offers and "channels_last" in trial.offers


def test_each_set_is_compiled_once_as_one_graph_and_held_against_other_seeds(torch_server):
    backend = """
import functools
graphs = []
def count(graph, _):
    graphs.append(graph)
    tell(graphs=len(graphs))
    return graph.forward
torch.compile = functools.partial(torch.compile, backend=count)
"""
    source = backend + CONVNET.replace("model[0].register_forward_hook(note)", "")
    with tried_out(torch_server, source) as trial:
        found = trial.compare(["bf16", "compile"])
        for on in [["bf16"], ["bf16", "compile"]]:
            trial.turn(on)
        assert trial.told == {"graphs": 1}
        for on in [["compile"], ["bf16", "compile"]] * 2:
            trial.turn(on)
    assert trial.told == {"graphs": 2}
    assert found["switched"]["gradients"] < 0.1 < found["reseeded"]["gradients"]


def test_a_model_that_is_called_through_forward_is_compiled_there(torch_server):
    with tried_out(torch_server, CONVNET.replace("model(images)", "model.forward(images)")) as trial:
        code = "model.forward = torch.compile(model.forward, dynamic=False)"
        assert edits(trial, "compile") == [("line", code, None)]


def test_a_model_whose_shapes_vary_is_compiled_for_any_size(torch_server):
    source = """
sizes = itertools.cycle(range(2, 9))
while True:
    for x in DataLoader(torch.ones(64, 9, 4), 8):
        model(x[:, : next(sizes)]).sum().backward()
        optimizer.step()
"""
    with tried_out(torch_server, "import itertools" + source) as trial:
        assert edits(trial, "compile") == [("line", "model.compile()", None)]


def test_two_models_without_a_loader_are_compared(probe):
    source = """
maker, critic = nn.Linear(4, 4), nn.Linear(4, 1)
making, judging = torch.optim.Adam(maker.parameters()), torch.optim.Adam(critic.parameters())
while True:
    time.sleep(0.002)
    fake = maker(torch.randn(8, 4))
    for optimizer, sign in [(making, 1), (judging, -1)]:
        optimizer.zero_grad()
        (sign * critic(fake if sign > 0 else fake.detach()).mean()).backward()
        optimizer.step()
"""
    with tried_out(probe, source) as trial:
        found = trial.compare(["bf16"])
    assert [of for _, _, of in edits(trial, "bf16")] == ["maker", "critic"]
    assert found["repeated"]["gradients"] == 0 < found["switched"]["gradients"] < 0.1


def test_inference_is_compared_by_its_outputs(probe):
    with tried_out(probe, "evaluate(DataLoader(Numbers(100_000), 8))", write_without_optimizer) as trial:
        found = trial.compare(["bf16"])
    assert list(found["switched"]) == ["outputs"] and 0 < found["switched"]["outputs"] < 0.1


@pytest.mark.parametrize(
    ("source", "edit"),
    [
        ("hf_trainer(max_steps=10**6).train()", ("argument", "bf16=True", "TrainingArguments")),
        (
            "fit(Lit(), DataLoader(Numbers(64), 8), max_steps=10**6)",
            ("argument", 'precision="bf16-mixed"', "Trainer"),
        ),
    ],
    ids=["trainer", "lightning"],
)
def test_a_framework_gets_its_own_option(framework_server, source, edit):
    source = FRAMEWORKS + source
    with tried_out(framework_server, source) as trial:
        found = trial.compare(["bf16"])
    assert edits(trial, "bf16") == [edit]
    assert found["repeated"]["gradients"] == 0 < found["switched"]["gradients"] < 0.1
    with framework_server.started([framework_server.write(source)], speedups=[trial.offers["bf16"]]) as trial:
        wait_for(lambda: trial.steps)
        assert trial.told == {"type": "torch.bfloat16"}
