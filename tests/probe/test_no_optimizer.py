"""Inference jobs and weights updated by hand, and that an evaluation before training is neither."""

import sys

import pytest
from probe.harness import run_plainly

CORPUS = "loader = DataLoader(Numbers(44), 2)\n"
BY_HAND = "with torch.no_grad(): model.weight -= 1e-9 * model.weight.grad"
# With a random bias, so small an update may change no weight.
SET_WEIGHTS = "nn.init.constant_(model.weight, 1e-3); nn.init.constant_(model.bias, 10)\n"
START = "import os; os.environ['TOY_HAS_NO_OPTIMIZER'] = '1'\nfrom toy import *\n"


def write(server, source):
    script = server.write("")
    script.write_text(START + source)
    return script


def run(server, source, **settings):
    return server.run([write(server, source)], **settings)


@pytest.mark.parametrize(
    "source",
    [
        CORPUS + "evaluate(loader)",
        "test_loader = DataLoader(Numbers(44), 2); assert len(test_loader) == 6; evaluate(test_loader)",
        CORPUS + "for x, _ in loader:\n    with torch.inference_mode(): model(x)",
        CORPUS + "[model(x) for x, _ in loader]",
        CORPUS + "[x.mean() for x, _ in loader]; evaluate(loader)",
        CORPUS + "evaluate(DataLoader(Numbers(3), 1)); evaluate(loader)",
        CORPUS + "fast = torch.compile(model, backend='eager')\nfor x, _ in loader: fast(x)",
        CORPUS + "def main(mode):\n    if mode == 'score': return evaluate(loader)\n"
        "    loss_of(next(iter(loader))).backward()\nmain('score')",
    ],
    ids=["no_grad", "named", "inside", "forgot", "statistics", "warm-up", "compiled", "other branch trains"],
)
def test_each_batch_of_inference_is_a_step(probe, source):
    trial = run(probe, source, workers=1)
    assert trial.each("samples") == [8] * 5 + [4]
    expected = {"inference": True, "batch_size": 8, "num_workers": 1, "own_batch_size": 2, "device": "cpu"}
    assert {key: trial.facts[key] for key in expected} == expected


SLICES = "model.eval(); rows = torch.ones(80, 4)\nfor at in range(0, 80, 8):\n    x = rows[at : at + 8]\n    "
# Stands for a library's `generate`.
LIBRARY = "exec(compile('def thrice(f, x): f(x), f(x), f(x)', '/site-packages/library.py', 'exec'))\n"
BY_KEYWORD = """
class Net(torch.nn.Sequential):
    def forward(self, *, x):
        return [self[0](x) for _ in range(4)]
net = Net(model)
"""


@pytest.mark.parametrize(
    "source",
    [
        SLICES + "with torch.no_grad(): model(x)",
        SLICES + "model(x)",
        SLICES + "model(x), torch.nn.Linear(4, 1).eval()(x)",
        LIBRARY + SLICES + "thrice(model, x)",
        BY_KEYWORD + SLICES + "with torch.no_grad(): net(x=x)",
    ],
    ids=["no_grad", "forgot", "two models", "a library calls it again", "by keyword"],
)
def test_with_no_loader_each_call_of_the_model_is_a_step(probe, source):
    trial = run(probe, source)
    # Three calls show the loop, and each later one ends a step.
    assert trial.each("samples") == [8] * 7
    assert (trial.facts["inference"], trial.facts["batch_size"]) == (True, 8)


def test_calls_of_the_model_before_a_loader_are_no_steps(probe):
    trial = run(probe, SLICES + "model(x[:3])\n" + CORPUS + "evaluate(loader)")
    assert trial.each("samples") == [8] * 5 + [4]


def test_calls_of_the_model_before_training_are_no_steps(probe):
    source = SLICES + "model(x)\noptimizer = torch.optim.SGD(model.parameters(), lr=0)\n"
    trial = run(probe, source + "model(x).mean().backward(), optimizer.step()")
    assert len(trial.steps) == 1 and "inference" not in trial.facts


TRAINING = "optimizer = torch.optim.SGD(model.parameters(), lr=0)\nfor batch in a:\n"
TRAINING += "    loss_of(batch).backward(), optimizer.step()\n"
INDENTED = "".join(f"    {line}\n" for line in TRAINING.splitlines())
LOADERS = "b, a = DataLoader(Numbers(40), 5), DataLoader(Numbers(48), 2, shuffle=True)\n"


@pytest.mark.parametrize(
    "source",
    [
        "tell(before=evaluate(b))\n" + TRAINING,
        f"def go():\n{INDENTED}tell(before=evaluate(b)); go()",
        f"class Job:\n  def go(self):\n{INDENTED}"
        "def both(job): tell(before=evaluate(b)); job.go()\nboth(Job())",
        f"def go():\n{INDENTED}for first in (0, 1):\n    if first: go()\n    else: tell(before=evaluate(b))",
    ],
    ids=["inline", "function", "method", "earlier in a loop"],
)
def test_an_evaluation_before_training_is_no_inference_job(probe, source):
    trial = run(probe, LOADERS + source)
    assert trial.told["before"] == [5] * 8
    assert trial.each("samples") == [8] * 6
    assert "inference" not in trial.facts


def test_training_that_could_not_be_foreseen_takes_back_the_steps_before_it(probe):
    trial = run(probe, LOADERS + f"evaluate(b); exec({TRAINING!r}); tell(after=evaluate(b))")
    taken_back = [line.get("inference") for line in trial.lines].index(False)
    assert [line["samples"] for line in trial.lines[taken_back:] if "t" in line] == [8] * 6
    assert trial.told["after"] == [5] * 8
    assert trial.facts["dataset_size"] == 48


@pytest.mark.parametrize(("kind", "steps"), [(None, 0), ("training", 0), ("inference", 6)])
def test_a_job_that_might_train_waits_to_be_told(probe, kind, steps):
    trial = run(probe, CORPUS + "torch.optim.SGD(model.parameters(), lr=0); evaluate(loader)", kind=kind)
    assert len(trial.steps) == steps
    assert bool(trial.events("inferring")) == (steps == 0)


def test_a_program_that_a_wrapper_runs_before_training_is_no_inference_job(tmp_path):
    (tmp_path / "score.py").write_text(f"{START}{CORPUS}evaluate(loader)")
    (tmp_path / "all.sh").write_text(f"{sys.executable} score.py\necho train.py\n")
    trial = run_plainly(tmp_path, ["sh", "all.sh"])
    assert not trial.steps
    assert trial.events("inferring")


@pytest.mark.parametrize("batching", ["2", "2, sampler=list(range(804))"])
def test_a_sorted_corpus_is_visited_evenly_and_its_ends_first(probe, batching):
    source = f"loader = DataLoader(Numbers(804), {batching})\n"
    source += "with torch.no_grad(): tell(rows=[x[:, 0].tolist() for x, _ in loader])"
    rows = run(probe, source, seed=1).told["rows"]
    assert sorted(rows) == [list(range(at, min(at + 8, 804))) for at in range(0, 804, 8)]
    assert [rows[0][0], rows[1][0], rows[-1][0]] == [0, 792, 800]
    for at in range(0, 90, 10):
        assert sum(row[0] for row in rows[at : at + 10]) / 10 == pytest.approx(400, rel=0.2)


def test_a_scout_samples_the_whole_corpus_and_replays_its_middle(torch_server):
    script = write(
        torch_server,
        "with torch.no_grad():\n    for x, _ in DataLoader(Numbers(1000), 2):\n"
        "        time.sleep(0.005), print(len(x), int(x[0, 0]), int(x[-1, 0]), flush=True)",
    )
    with torch_server.started([script], scout=1, force={}) as trial:
        assert [step["samples"] for step in trial.order(10)] == [10] * 4
        assert [step["samples"] for step in trial.order(6, workers=1, steps=21)] == [6] * 21
    rows = [tuple(map(int, line.split())) for line in trial.log.splitlines()[:-1]]
    assert (10, 495, 504) in rows
    turn = [(first, last) for size, first, last in rows if size == 6][-20:]
    assert all(last == first + 5 for first, last in turn)
    assert sum(first for first, _ in turn) / 20 == pytest.approx(500, rel=0.1)


@pytest.mark.parametrize(
    "step",
    [
        f"loss_of(batch).backward()\n    {BY_HAND}",
        "loss_of(batch).backward(); model.weight.data -= 1e-9 * model.weight.grad",
        "w = globals().setdefault('w', torch.ones(4, requires_grad=True))\n"
        "    (batch[0] @ w).sum().backward(); w.data -= 1e-3 * w.grad",
        "model.weight.data -= 1e-9 * torch.autograd.grad(loss_of(batch), model.weight)[0]",
    ],
    ids=["in place", "data", "no module", "autograd.grad"],
)
def test_weights_that_are_updated_by_hand_make_steps(probe, step):
    trial = run(probe, SET_WEIGHTS + "for batch in DataLoader(Numbers(44), 2):\n    " + step)
    assert trial.each("samples") == [8] * 5 + [4]
    assert "inference" not in trial.facts


def test_an_update_by_hand_may_accumulate_or_have_no_loader(probe):
    start = SET_WEIGHTS + "for at, batch in enumerate({}):\n"
    start += "    loss_of(batch).backward()\n"
    trial = run(probe, start.format("DataLoader(Numbers(48), 2)") + f"    if at % 2:\n        {BY_HAND}")
    assert list(zip(trial.each("samples"), trial.each("batches"))) == [(16, 2)] * 3
    trial = run(probe, start.format("[(torch.ones(8, 4), torch.ones(8, 1))] * 4") + f"    {BY_HAND}")
    assert trial.each("samples") == [8] * 3


def test_gradients_that_are_gathered_before_the_optimizer_is_built_are_no_steps(probe):
    trial = run(probe, LOADERS + "for batch in b: loss_of(batch).backward()\n" + TRAINING)
    assert len(trial.steps) == 6
