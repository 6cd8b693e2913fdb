"""The scout's memory figures, pinning and obstacles, on a real GPU."""

import pytest
from gpu.smi import GPU
from probe.harness import SCRIPTS, Server, wait_for

# It reads one batch ahead, as accelerate does, if AHEAD is set.
JOB = """
torch.cuda.set_per_process_memory_fraction(8 * 2**30 / torch.cuda.get_device_properties(0).total_memory)
net = nn.Sequential(nn.Upsample(128), *(nn.Conv2d(16, 16, 3, padding=1) for _ in range(8))).cuda()
adam = torch.optim.Adam(net.parameters())
images = data.TensorDataset(torch.randn(4096, 16, 8, 8))
batches = iter(DataLoader(images, 2, shuffle=True, pin_memory=True, drop_last=True))
held = [next(batches) for _ in range(AHEAD)]
for batch in batches:
    held.append(batch)
    (x,) = held.pop(0)
    assert x.is_pinned()
    net(x.cuda(non_blocking=True)).mean().backward(), adam.step(), adam.zero_grad()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("served"), [SCRIPTS / "toy.py"], CUDA_VISIBLE_DEVICES=GPU)
    yield server
    server.close()


@pytest.fixture(scope="module")
def alone(server):
    """The memory peaks of each batch size in a process of its own."""
    return {batch: server.script("AHEAD = 0" + JOB, batch=batch).events("memory")[0] for batch in (64, 256)}


@pytest.mark.parametrize("ahead", [0, 1])
def test_an_orders_memory_is_that_of_a_process_of_its_own(server, alone, ahead):
    with server.started([server.write(f"AHEAD = {ahead}" + JOB)], scout=2) as trial:
        for batch, workers in [(64, None), (256, None), (64, 2), (256, 0)]:
            step = trial.order(batch, workers, steps=3)[-1]
            assert step["peak_allocated_mb"] == pytest.approx(alone[batch]["peak_allocated_mb"], rel=0.02)
            assert step["peak_vram_mb"] == pytest.approx(alone[batch]["peak_vram_mb"], rel=0.05)
        assert trial.events("scouting")[0]["vram_room_mb"] == pytest.approx(8192)
        trial.order(2048, steps=0)
        trial.ended(int(trial.report.readline()), 1)
    assert "CUDA out of memory" in trial.log and not trial.events("cannot_scout")


def test_a_graph_that_is_captured_after_the_first_step_is_an_obstacle(server):
    source = """
        model.cuda()
        for number, batch in enumerate(DataLoader(Numbers(64), 2)):
            x, y = (part.cuda() for part in batch)
            learn([(x, y)])
            if number == 2:
                with torch.cuda.graph(torch.cuda.CUDAGraph()):
                    x.add_(1)
    """
    with server.started([server.write(source)], scout=0) as trial:
        trial.order(8, steps=0)
        wait_for(lambda: trial.events("cannot_scout"))
    assert [event["reason"] for event in trial.events("cannot_scout")] == ["cuda_graphs"]
