"""sentence-transformers' `encode`, a transformers pipeline and Lightning's `predict`."""

import pytest
from probe.conftest import serving
from probe.harness import SCRIPTS
from probe.test_checks import order, standing
from probe.test_no_optimizer import run, write

START = "from encoders import *\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    yield from serving(tmp_path_factory, SCRIPTS / "encoders.py")


def test_encode_keeps_its_padding_and_takes_no_workers(server):
    source = "tell(rows=len(encoder().encode(TEXTS, batch_size=2)), shapes=shapes)"
    trial = run(server, START + source, workers=2)
    assert trial.each("samples") == [8] * 5 + [4]
    assert trial.told["rows"] == 44
    assert trial.told["shapes"][0] == [8, 46]
    assert sorted(length for _, length in trial.told["shapes"]) == [6, 14, 22, 30, 38, 46]
    assert [trial.facts[key] for key in ("own_batch_size", "num_workers", "most_workers")] == [2, 0, 0]


@pytest.mark.parametrize("texts", ["TEXTS", "(text for text in TEXTS)"], ids=["list", "generator"])
def test_a_pipeline_pads_and_unpacks_the_trials_batch(server, texts):
    trial = run(server, START + f"tell(rows=len(list(classifier()({texts}))), shapes=shapes)", workers=2)
    assert trial.each("samples") == [size for size, _ in trial.told["shapes"]] == [8] * 5 + [4]
    assert trial.told["rows"] == 44
    assert (trial.facts["own_batch_size"], trial.facts["num_workers"]) == (1, 2 if texts == "TEXTS" else 1)


@pytest.mark.parametrize("call", ["encoder().encode(TEXTS, batch_size=2)", "classifier()(TEXTS)"])
def test_both_are_scouted(server, call):
    source = START + "class Shown(list): append = lambda _, shape: tell(**{str(shape[0]): True})\n"
    source += f"import encoders; encoders.shapes = Shown()\n{call}"
    with server.started([write(server, source)], scout=1, force={}) as trial:
        for batch, workers in [(4, None), (40, None), (12, 0), (1, 0)]:
            assert [step["samples"] for step in trial.order(batch, workers)] == [batch] * 4
        trial.ended(None, None)
    assert {"4", "40", "12", "1"} <= set(trial.told)


@pytest.mark.parametrize("call", ["encoder().encode(texts, batch_size=2)", "classifier()(texts)"])
def test_the_worst_batch_of_both_is_checked(server, call):
    source = f"texts = TEXTS * 2 + ['a ' * 300] + TEXTS * 2\n{call}; tell(shapes=shapes)"
    trial = run(server, START + source, checks=order(server.folder))
    assert trial.told["shapes"][1:5] == [[2, 302], [4, 302], [6, 302], [8, 302]]
    assert standing(trial, "worst_batch") == standing(trial, "last_batch") == ("passed", None)
    assert standing(trial, "evaluation") == ("not_needed", "inference")


@pytest.mark.parametrize("call", ["it = encoder(); it.encode(TEXTS)", "it = classifier(); it(TEXTS)"])
def test_the_scripts_call_is_where_the_batch_is_set(server, call):
    script = write(server, START + call)
    trial = server.run(
        [script], force={}, knobs={"command": ["python", str(script)], "cwd": str(server.folder)}
    )
    knob = next(knob for knob in trial.events("knobs")[-1]["candidates"] if knob["sets"] == "batch")
    assert (knob["name"], knob["runs"], knob["place"]["line"]) == (
        "batch_size",
        32 if "encode" in call else 1,
        4,
    )


def test_both_are_left_alone_before_training(server):
    source = "encoder().encode(TEXTS, batch_size=22); classifier()(TEXTS); tell(shapes=shapes)\n"
    source += "import toy; toy.optimizer = torch.optim.SGD(model.parameters(), 0)\n"
    trial = run(server, START + source + "learn(DataLoader(Numbers(16), 2, shuffle=True))")
    assert [size for size, _ in trial.told["shapes"]] == [22] * 2 + [1] * 44
    assert trial.each("samples") == [8, 8]


LIGHTNING = """
from frameworks import *
import lightning
class Mine(Lit):
    def predict_step(self, batch, _): return self.layer(batch[0])
    def predict_dataloader(self): return DataLoader(Numbers(44), batch_size=2)
runner = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
tell(sizes=[len(rows) for rows in runner.predict(Mine())])
"""


def test_lightnings_predict(framework_server):
    trial = run(framework_server, LIGHTNING, workers=1)
    assert trial.told["sizes"] == [8] * 5 + [4]
    # It asks for no batch after the last.
    assert trial.each("samples")[:5] == [8] * 5
    assert [trial.facts[key] for key in ("inference", "own_batch_size", "num_workers")] == [True, 2, 1]
    with framework_server.started([write(framework_server, LIGHTNING)], scout=1, force={}) as trial:
        for batch, workers in [(4, None), (12, 1)]:
            assert [step["samples"] for step in trial.order(batch, workers, steps=30)] == [batch] * 30
