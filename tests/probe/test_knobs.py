"""Which flag, key or line the probe takes for the likeliest knob. tests/knobs proves them by trials."""

import os
import textwrap

import pytest

START = """
import argparse, os, sys, torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler
data, model = torch.ones(640, 4), torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
def fit(batches, accumulate=1):
    for number, batch in zip(range(1, 25), batches):
        model(batch).mean().backward()
        if number % accumulate == 0:
            optimizer.step()
"""
PARSER = """
parser = argparse.ArgumentParser()
parser.add_argument("--hidden", type=int, default=16)
parser.add_argument("--val-batch", type=int, default=16)
parser.add_argument("-n", "--chunk", type=int, default=16)
parser.add_argument("-j", type=int, default=0)
parser.add_argument("--every", type=int, default=2)
parser.add_argument("--grad-checkpointing", action="store_true")
args = parser.parse_args()
"""


def run(server, source, arguments="", files=None, **settings):
    script = server.write("")
    script.write_text(START + textwrap.dedent(source))
    for name, text in (files or {}).items():
        (server.folder / name).write_text(textwrap.dedent(text))
    argv = [script.name, *arguments.split()]
    job = {"command": ["python", *argv], "cwd": str(server.folder)}
    trial = server.run(argv, force={}, knobs=job, **settings)
    trial.command = job["command"]
    return trial


def candidates(trial, sets):
    return [knob for knob in trial.events("knobs")[-1]["candidates"] if knob["sets"] == sets]


def edited(trial, sets, at=0):
    """What the knob's place becomes, with N for the value."""
    knob = candidates(trial, sets)[at]
    place, spelling = knob["place"], knob["spelling"]
    text = spelling["before"] + "N" if "before" in spelling else f"<{spelling['off']}|{spelling['on']}>"
    if place["kind"] == "word":
        before, word = trial.command[place["index"] - 1 : place["index"] + 1]
        return f"{before if before[0] == '-' else ''} {word[: place['start']]}{text}".strip()
    if place["kind"] == "file":
        with open(place["path"]) as file:
            line = file.read().splitlines()[place["line"] - 1]
        return (line[: place["start"]] + text + line[place["end"] :]).strip()
    return f"{place['kind']}: {knob['name'] + '=' if place['kind'] == 'variable' else ''}{text}"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "end: --chunk N"),
        ("--hidden 8 --chunk 8 --val-batch 8", "--chunk N"),
        ("--chunk=8", "--chunk=N"),
        ("-n8", "-nN"),
    ],
)
def test_a_flag_is_found_by_where_its_value_goes_and_not_by_its_name(probe, arguments, expected):
    source = PARSER + "fit(DataLoader(data, args.chunk, num_workers=args.j), args.every)"
    trial = run(probe, source, arguments)
    assert edited(trial, "batch") == expected
    assert edited(trial, "workers") == "end: -j N"
    assert edited(trial, "accumulation") == "end: --every N"
    assert edited(trial, "checkpointing") == "end: <|--grad-checkpointing>"


SOURCES = {
    "a literal, beside an unused flag": (
        PARSER.replace("--val-batch", "--batch-size") + "fit(DataLoader(data, batch_size=16))",
        "fit(DataLoader(data, batch_size=N))",
    ),
    "a constant, through a function": (
        """
        WIDTH, B = 16, 16
        def loader(dataset, size=16):
            return DataLoader(dataset, size)
        validation = loader(data)
        train_loader = loader(data, B)
        fit(train_loader)
        """,
        "WIDTH, B = 16, N",
    ),
    "a dataclass": (
        """
        import dataclasses
        @dataclasses.dataclass
        class Config:
            width: int = 16
            size: int = 16
        fit(DataLoader(data, batch_size=Config().size))
        """,
        "size: int = N",
    ),
    "a data module": (
        """
        class Data:
            def __init__(self, width, size=16):
                self.n = size
            def loader(self):
                return DataLoader(data, batch_size=self.n)
        fit(Data(16, 8).loader())
        """,
        "fit(Data(16, N).loader())",
    ),
    "unpacked arguments": (
        """
        options = {"shuffle": True, "batch_size": 16}
        fit(DataLoader(data, **options))
        """,
        'options = {"shuffle": True, "batch_size": N}',
    ),
    "a batch sampler": (
        """
        groups = BatchSampler(RandomSampler(data), 16, drop_last=True)
        fit(DataLoader(data, sampler=groups, batch_size=None))
        """,
        "groups = BatchSampler(RandomSampler(data), N, drop_last=True)",
    ),
    "an unset variable": (
        'fit(DataLoader(data, int(os.environ.get("NOT_SET", "16"))))',
        'fit(DataLoader(data, int(os.environ.get("NOT_SET", "N"))))',
    ),
    "a variable": (
        'os.environ["SIZE"] = "16"\nfit(DataLoader(data, int(os.getenv("SIZE", 16))))',
        "variable: SIZE=N",
    ),
    "a value that is worked out": (
        "fit(DataLoader(data, batch_size=len(data) // 37))",
        "fit(DataLoader(data, batch_size=N))",
    ),
}


@pytest.mark.parametrize("case", SOURCES)
def test_a_line_of_source_is_found(probe, case):
    source, expected = SOURCES[case]
    assert edited(run(probe, source), "batch") == expected


def test_an_argument_that_is_left_out_is_added(probe):
    trial = run(probe, "fit(DataLoader(data, 16,\n    shuffle=True,  # each epoch\n))")
    assert edited(trial, "workers") == "shuffle=True, num_workers=N,  # each epoch"
    assert trial.events("knobs")[-1]["loader"]["line"] == START.count("\n") + 1


CONFIGS = {
    "c.json": ('{\n "eval": {\n  "size": 16\n },\n "fit": {\n  "size": 16}\n}', "json.load", '"size": N}'),
    "c.yaml": ("other:\n  size: 16\nfit:\n  size: 16  # size: 16\n", "yaml.safe_load", "size: N  # size: 16"),
    "c.toml": ("[other]\nsize=16\n[fit]\nsize = 16\n", "lambda f: tomllib.loads(f.read())", "size = N"),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_key_of_a_config_file_is_found(torch_server, name):
    text, load, expected = CONFIGS[name]
    source = f"""
        import json, tomllib, yaml
        config = ({load})(open(sys.argv[1]))
        fit(DataLoader(data, config["fit"]["size"]))
    """
    trial = run(torch_server, source, name, {name: text})
    assert (edited(trial, "batch"), candidates(trial, "batch")[0]["name"]) == (expected, "fit.size")


MAINS = {
    "click": """
        import click
        @click.command()
        @click.option("--per-step", "n", default=16)
        def main(n):
            fit(DataLoader(data, n))
        main()
    """,
    "typer": """
        import typer
        def main(width: int = 16, per_step: int = 16):
            fit(DataLoader(data, per_step))
        typer.run(main)
    """,
    "fire": """
        import fire
        def main(width=16, per_step=16):
            fit(DataLoader(data, per_step))
        fire.Fire(main)
    """,
}


@pytest.mark.parametrize("parser", MAINS)
def test_a_parser_that_calls_main_gives_its_flag(torch_server, parser):
    flag = "--per_step" if parser == "fire" else "--per-step"
    assert edited(run(torch_server, MAINS[parser]), "batch") == f"end: {flag} N"
    assert edited(run(torch_server, MAINS[parser], f"{flag} 8"), "batch") == f"{flag} N"


def test_a_batch_for_a_whole_step_is_scaled_by_the_accumulation(probe):
    trial = run(probe, PARSER + "fit(DataLoader(data, args.chunk // args.every), args.every)")
    knob = candidates(trial, "batch")[0]
    assert (knob["name"], knob["holds"], knob["runs"], knob["times_accumulation"]) == ("--chunk", 16, 8, 2)


def test_a_period_that_cannot_be_changed_alone_is_no_knob(probe):
    source = """
        for number, batch in enumerate(DataLoader(data, 16)):
            model(batch).mean().backward()
            if number % 4 == 3:
                optimizer.step()
    """
    assert candidates(run(probe, source), "accumulation") == []


def test_batches_left_over_from_an_epoch_do_not_raise_the_accumulation(torch_server):
    trial = run(torch_server, "loader = DataLoader(data, 43)\nfit(loader, 4)\nfit(loader, 4)")
    assert 7 in trial.each("batches") and trial.facts["accumulate"] == 4


def test_without_a_loader_the_knobs_go_by_their_names_and_numbers(probe):
    source = """
        batch_size = 12
        eval_batch_size = 12
        grad_accum = 3
        fit((data[:batch_size] for _ in range(9)), accumulate=grad_accum)
    """
    trial = run(probe, source)
    assert [edited(trial, sets) for sets in ("batch", "accumulation")] == ["batch_size = N", "grad_accum = N"]
    assert len(candidates(trial, "batch")) == 1


INPUTS = {
    "a list of samples": ("torch.cat(x)", "[data[:3]] * config.batch_size"),
    "time first": ("x", "torch.ones(5, config.batch_size, 4)"),
    "by keyword": ("x", "x=data[: config.batch_size]"),
}


@pytest.mark.parametrize("name", INPUTS)
def test_without_a_loader_any_input_shows_the_batch_and_its_knob_may_be_in_another_module(probe, name):
    source = """
        import settings
        config = settings.Config()
        class Net(torch.nn.Sequential):
            def forward(self, x):
                return self[0]({})
        Net(model)({}).mean().backward()
        optimizer.step()
    """.format(*INPUTS[name])
    files = {"settings.py": "class Config:\n    def __init__(self):\n        self.batch_size = 8"}
    trial = run(probe, source, files=files)
    assert edited(trial, "batch") == "self.batch_size = N"
    assert (trial.facts["batch_size"], trial.each("samples")) == (8, [8])


@pytest.mark.parametrize(
    ("name", "kept", "options"),
    [
        ("batch_size", "self.size", ", collate_fn=lambda items: items[0]"),
        ("batch_size", "self.batch_size", ""),
        ("size", "self.mini_batch_size", ", collate_fn=lambda items: items[0]"),
    ],
    ids=["unwrapped by collate_fn", "with a leading 1", "by a longer name"],
)
def test_a_dataset_of_whole_batches_keeps_its_loader_at_one_item(probe, name, kept, options):
    script = probe.write("")
    script.write_text(
        START
        + textwrap.dedent(f"""
            class Batches(torch.utils.data.Dataset):
                def __init__(self, {name}):
                    {kept} = {name}
                def __len__(self):
                    return 3
                def __getitem__(self, index):
                    return data[: {kept}]
            fit(DataLoader(Batches(int(sys.argv[2])), batch_size=1{options}))
        """)
    )
    argv = [script.name, "--batch", "6"]
    trial = probe.run(argv, batch=16, knobs={"command": ["python", *argv], "cwd": str(probe.folder)})
    assert (trial.facts["batch_size"], trial.each("samples")) == (6, [6] * 3)
    assert candidates(trial, "batch")[0]["name"] == "--batch"


@pytest.mark.parametrize(("option", "needs"), [("True", True), ("workers > 0", False)])
def test_an_option_that_needs_workers_is_seen(torch_server, option, needs):
    source = f"workers = 1\nfit(DataLoader(data, 16, num_workers=workers, persistent_workers={option}))"
    assert run(torch_server, source).events("knobs")[-1]["needs_workers"] is needs


TRAINER = """
import transformers
class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).mean()}
class Generating(transformers.Trainer):
    def get_train_dataloader(self):
        return DataLoader(self.train_dataset, self._train_batch_size * 4)
arguments = transformers.TrainingArguments("out", per_device_train_batch_size=8, max_steps=3, use_cpu=True)
"""


@pytest.mark.parametrize(
    ("trainer", "samples"),
    [("arguments._n_gpu = 2\ntransformers.Trainer", 16), ("Generating", 8)],
    ids=["two pretended GPUs", "a loader like GRPO's"],
)
def test_a_trainers_batch_is_that_of_one_device(framework_server, trainer, samples):
    source = TRAINER + trainer + "(Model(4, 1), arguments, train_dataset=[{'x': x} for x in data]).train()"
    trial = run(framework_server, source)
    assert (trial.facts["batch_size"], trial.each("samples")) == (8, [samples] * 3)
    assert "per_device_train_batch_size=N," in edited(trial, "batch")


def test_a_job_that_dies_before_its_first_step_still_reports(probe):
    source = "SIZE = 16\nfit(batch.view(3, 4) for batch in DataLoader(data, SIZE))"
    assert edited(run(probe, source, expect=1), "batch") == "SIZE = N"


REGROUP = """
def regroup(loader, size):
    held = []
    for chunk in loader:
        held.extend(chunk)
        while len(held) >= size:
            yield torch.stack(held[:size])
            del held[:size]
"""


@pytest.mark.parametrize("size", [8, 24, 64])
def test_the_batch_is_what_the_model_gets_after_regrouping(probe, size):
    source = REGROUP + "fit(regroup(DataLoader(data, 32), int(sys.argv[2])))"
    trial = run(probe, source, f"--batch {size}")
    assert trial.facts["batch_size"] == size
    assert [knob["name"] for knob in candidates(trial, "batch")] == ["--batch"]


@pytest.mark.parametrize("shaped", ["torch.cat([batch, batch])", "batch[:8]"])
def test_a_model_that_gets_another_shape_of_each_batch_has_the_loaders_batch(probe, shaped):
    assert run(probe, f"fit({shaped} for batch in DataLoader(data, 16))").facts["batch_size"] == 16


def test_a_shape_check_before_training_is_not_the_batch(probe):
    source = "model(torch.ones(1, 4))\nfit(torch.ones(8, 4) for _ in range(3))"
    assert run(probe, source, batch=8).facts["batch_size"] == 8


def test_without_a_mount_python_reads_the_edited_copies(probe):
    files = {"size.py": "SIZE = 16", "size.txt": "16", "size.copy": "SIZE = 4", "text.copy": "2"}
    real = os.path.realpath(probe.folder)
    copies = {f"{real}/size.py": f"{real}/size.copy", f"{real}/size.txt": f"{real}/text.copy"}
    source = "import size\nfit(DataLoader(data, size.SIZE * int(open('size.txt').read())))"
    assert run(probe, source, files=files, edited=copies).facts["batch_size"] == 8
