"""The CUDA path, on a pretend GPU whose time the test controls."""

import math

from pytest import approx

START = "from stand_in_gpu import Gpu; gpu = Gpu()\n"


def test_steps_are_timed_as_the_gpu_finishes_them_with_one_sync_in_all(torch_server):
    trial = torch_server.script(
        START + "for _ in range(4): gpu.step(waits=0.01, launches=0.01, computes=0.1)\n"
        "early = gpu.flush(); gpu.now += 0.15; later = gpu.flush(); gpu.now += 1\n"
        "tell(written=[early, later, gpu.flush()], syncs=gpu.syncs)"
    )
    assert trial.told == {"written": [0, 2, 4], "syncs": 1}
    assert trial.each("t") == approx([0.11, 0.21, 0.31, 0.41])


def test_only_the_wait_that_left_the_gpu_idle_counts(torch_server):
    trial = torch_server.script(
        START + "for waits in (0, 0.05, 0.3): gpu.step(waits, launches=0, computes=0.1)\n"
        "gpu.now += 1; gpu.flush()"
    )
    assert trial.each("wait") == approx([0, 0, 0.15])


def test_the_loss_is_read_only_after_the_gpu_has_copied_it(torch_server):
    trial = torch_server.script(
        START + "for value in (2.5, float('nan')):\n"
        "    gpu.step(0, 0.01, 0.1, gpu.loss(value)); gpu.flush()\n"
        "gpu.now += 1; gpu.flush(); tell(syncs=gpu.syncs)"
    )
    first, second = trial.each("loss")
    assert (first, math.isnan(second), trial.told["syncs"]) == (2.5, True, 1)


def test_tiny_steps_need_few_events(torch_server):
    trial = torch_server.script(
        START + "for _ in range(400): gpu.step(0, launches=0.001, computes=0.0002); gpu.flush()\n"
        "tell(records=gpu.records)"
    )
    assert trial.told["records"] < 40
    assert trial.each("t") == approx([0.001 * n for n in range(1, 401)])


def test_the_peak_survives_a_reset_by_the_script(torch_server):
    trial = torch_server.script(
        START + "gpu.step(0, 0.1, 0.1); gpu.flush(); gpu.reserved = 50\n"
        "gpu.step(0, 0.01, 0.1); gpu.reporter.finish()"
    )
    expected = {"peak_vram_mb": 300, "peak_allocated_mb": 200, "total_vram_mb": 1000, "alloc_retries": 2}
    assert trial.events("memory") == [{"event": "memory", **expected}]
    assert trial.each("peak_vram_mb") == [300, 300]


def test_early_steps_have_their_memory_however_many_are_queued_behind_them(torch_server):
    trial = torch_server.script(
        START + "for steps in (1, 30, 1):\n"
        "    for _ in range(steps): gpu.step(0, 0.001, 0.001)\n"
        "    gpu.now += 0.01; gpu.flush()"
    )
    assert trial.each("peak_vram_mb") == [300] * 31 + [None]


def test_a_cap_on_the_allocator_is_reported(torch_server):
    trial = torch_server.script(
        START + "import torch; torch.cuda.get_per_process_memory_fraction = lambda device: 0.4\n"
        "gpu.step(0, 0.1, 0.1); gpu.reporter.finish()"
    )
    assert (trial.each("vram_cap_mb"), trial.each("total_vram_mb")) == ([400], [1000])


def test_a_captured_step_counts_each_time_it_is_replayed_and_not_before(torch_server):
    source = """
        from orchestrate_probe.measure.instrument import install
        methods = dict.fromkeys(("capture_begin", "capture_end", "replay"), lambda self: None)
        torch.cuda.CUDAGraph = type("CUDAGraph", (), methods)
        install({"batch_size": 8}, time.monotonic(), float)
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(), learn([Numbers(1)[0]]), graph.capture_end()
        for batch in DataLoader(Numbers(20), 2):
            graph.replay()
    """
    assert torch_server.script(source, self_reporting=True).each("samples") == [8, 8, 4]
