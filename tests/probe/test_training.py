"""Tokens, the batches of an accumulated step, and the frameworks' switches."""

import pytest
from probe.harness import wait_for

TEXT = """
embedding = nn.Embedding(10, 4)
def rows(batch):
    return len(next(iter(batch.values() if type(batch) is dict else batch)))
def train_on(train_loader, steps=3):
    for _, batch in zip(range(steps), train_loader):
        model(torch.ones(rows(batch), 4)).sum().backward()
        optimizer.step()
ids = torch.tensor([[3, 4, 5, 6, 7, 8], [3, 4, 0, 0, 0, 0], [3, 4, 5, 6, 7, 0]])
real = ids != 0
"""
ACCUMULATES = """
for number, batch in enumerate(DataLoader(Numbers({samples}), shuffle=True)):
    loss_of(batch).backward()
    if {ends}:
        optimizer.step()
"""


@pytest.mark.parametrize(
    "batch, tokens, padding",
    [
        ("{'input_ids': ids, 'attention_mask': real.long(), 'labels': ids}", 13, 5),
        ("{'a_input_ids': ids, 'a_attention_mask': real, 'b_input_ids': ids[:1]}", 19, 5),
        ("{'input_ids': ids[real][None], 'position_ids': ids[real][None]}", 13, 0),
        ("(ids, ids.roll(1))", 13, 5),
        ("(ids + 1, real.float(), torch.zeros(3))", 13, 5),
        ("(ids + 1, ~real)", 13, 5),
        ("(torch.rand(3, 6), ids)", None, None),
        ("(torch.arange(3), torch.arange(3))", None, None),
    ],
    ids=["named", "pair", "packed", "no mask", "mask", "mask of padding", "labels", "one number each"],
)
def test_real_tokens_and_padding_are_counted(probe, batch, tokens, padding):
    trial = probe.script(TEXT + f"train_on(DataLoader(range(30), collate_fn=lambda _: {batch}))", batch=3)
    assert set(zip(trial.each("tokens"), trial.each("padding"))) == {(tokens, padding)}
    assert trial.each("samples") == [3, 3, 3]


@pytest.mark.parametrize("batch", ["{'input_ids': ids, 'attention_mask': real}", "(ids, real)", "(ids,)"])
def test_a_large_batch_is_counted_whole(probe, batch):
    large = "ids, real = ids.repeat(5000, 1), real.repeat(5000, 1)\n"
    train = f"train_on(DataLoader(range(60_000), collate_fn=lambda _: {batch}))"
    trial = probe.script(TEXT + large + train, batch=15_000)
    assert set(zip(trial.each("tokens"), trial.each("padding"))) == {(13 * 5000, 5 * 5000)}


def test_whole_numbers_are_no_text_without_an_embedding(probe):
    batch = "(torch.rand(4), torch.rand(1), torch.eye(3).long() * 5)"
    source = f"learn(DataLoader(range(30), collate_fn=lambda _: {batch}))"
    assert set(probe.script(source).each("tokens")) == {None}


SORTED = (
    TEXT
    + """
def pad(lengths):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return {'input_ids': mask.long(), 'attention_mask': mask}
train_on(DataLoader(range(1000, 0, -1), collate_fn=pad), STEPS)
"""
)


def test_texts_that_come_longest_first_are_taken_from_all_over_the_epoch(probe):
    lengths = [tokens / 8 for tokens in probe.script(SORTED.replace("STEPS", "11")).each("tokens")]
    assert lengths[0] > 990
    assert sum(lengths[1:]) / 10 == pytest.approx(500, rel=0.15)


def test_a_scout_trains_each_size_on_a_typical_batch(probe):
    script = probe.write(
        "import orchestrate_probe.scout.texts as t; t._ENOUGH = ()" + SORTED.replace("STEPS", "10**9")
    )
    with probe.started([script], scout=1) as trial:
        for batch, workers in [(2, None), (2, 1), (32, 0)]:
            (length,) = {step["tokens"] / batch for step in trial.order(batch, workers)}
            assert length == pytest.approx(500, rel=0.1)
    assert trial.events("scouting")[0]["sample_tokens"] == pytest.approx(500, rel=0.1)


def test_each_batch_of_an_accumulated_step_is_reported(probe):
    trial = probe.script(ACCUMULATES.format(samples=48, ends="number % 3 == 2"))
    assert trial.each("samples") == [24, 24] and trial.facts["own_accumulate"] == 3
    lines = [line for line in trial.lines if "t" in line]
    assert [(line.get("event"), line["batches"]) for line in lines] == [
        *[("batch", 2), ("batch", 1), (None, 3)],
        *[("batch", 1)] * 3,
        (None, 3),
    ]
    assert [line["t"] for line in lines] == sorted(line["t"] for line in lines)


def test_a_short_first_step_does_not_hide_the_accumulation(probe):
    with probe.started(
        [probe.write(ACCUMULATES.format(samples=999, ends="number % 4 == 0"))], scout=0
    ) as trial:
        trial.order(2)
    assert [line["own_accumulate"] for line in trial.events("scouting")] == [1, 4]


def batches_of(trial, count=3, **order):
    trial.order(steps=0, **order)

    def obeyed():
        assert "Traceback" not in trial.log, trial.log
        return [line for line in trial.events("batch") if line.get("order") == trial.orders]

    wait_for(lambda: len(obeyed()) >= count)
    return [line["samples"] for line in obeyed()[:count]]


def test_a_scout_changes_the_batch_within_a_step(probe):
    with probe.started([probe.write(ACCUMULATES.format(samples=999, ends="number == 1"))], scout=0) as trial:
        assert batches_of(trial, batch=2) == [2, 2, 2]
        assert batches_of(trial, batch=16, workers=0) == [16, 16, 16]
    assert len(trial.steps) == 1


LOOPS = {
    "trainer": "hf_trainer(gradient_accumulation_steps=2, max_steps=2).train()",
    "lightning": "fit(Lit(), DataLoader(Numbers(64)), accumulate_grad_batches=2, max_steps=2)",
    "accelerate": """
accelerator = Accelerator(gradient_accumulation_steps=2)
model, optimizer, train_loader = accelerator.prepare(model, optimizer, DataLoader(Numbers(32)))
for batch in train_loader:
    with accelerator.accumulate(model):
        accelerator.backward(loss_of(batch))
        optimizer.step()
""",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_frameworks_accumulation_is_set(framework_server, loop):
    source = "from frameworks import *\n" + LOOPS[loop]
    trial = framework_server.script(source, batch=4, switches={"accumulate": 4})
    assert trial.each("samples") == [16, 16]
    assert (trial.facts["accumulate"], trial.facts["own_accumulate"]) == (4, 2)


LANGUAGE_MODEL = """
from frameworks import Trainer, TrainingArguments
from transformers import LlamaConfig, LlamaForCausalLM
sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
llama = LlamaForCausalLM(LlamaConfig(vocab_size=9, **sizes))
def seen(module, inputs):
    tell(**{{f'batch {{len(inputs[0])}}': llama.model.layers[0].gradient_checkpointing}})
llama.lm_head.register_forward_pre_hook(seen)
options = dict(gradient_checkpointing={own}, gradient_accumulation_steps={accumulate}, max_steps=1)
arguments = TrainingArguments('out', use_cpu=True, disable_tqdm=True, report_to=[], **options)
Trainer(llama, arguments, train_dataset=[dict(input_ids=[1, 2], labels=[1, 2])] * 999).train()
"""


@pytest.mark.parametrize("own", [True, False])
def test_checkpointing_is_switched_for_a_trial_and_within_a_scout(framework_server, own):
    source = LANGUAGE_MODEL.format(own=own, accumulate=20)
    trial = framework_server.script(source, switches={"checkpointing": not own})
    assert trial.told["batch 8"] == trial.facts["checkpointing"] == (not own)

    with framework_server.started([framework_server.write(source)], scout=0) as trial:
        batches_of(trial, batch=2, checkpointing=not own)
        batches_of(trial, batch=3)
        wait_for(lambda: sum(trial.each("batches")) > 80)
    assert [trial.told[f"batch {size}"] for size in (8, 2, 3)] == [own, not own, own]
    assert trial.events("scouting")[0]["checkpointing"] == own
    # The Trainer would else fetch all 20 before it trains on one.
    assert trial.each("batches")[:2] == [20, 2]
    # No step ends amid the batches that it has fetched, which would then be counted too soon.
    lines = [line for line in trial.lines if "t" in line and "batches" in line]
    lines = lines[: max(at for at, line in enumerate(lines) if "event" not in line) + 1]
    assert sum(line["batches"] * (1 if "event" in line else -1) for line in lines) == 0
