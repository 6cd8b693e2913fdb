import pytest
from PIL import Image
from worker.harness import WORKER, Worker


@pytest.fixture
def worker(tmp_path):
    return Worker(WORKER, tmp_path)


@pytest.fixture
def colours(tmp_path):
    """Class folders of plain images, which no crop or flip changes, and each class's colour."""
    palette = [(200, 30, 30), (30, 200, 30), (30, 30, 200), (120, 120, 120)]
    for label, colour in enumerate(palette):
        (tmp_path / "colours" / f"class{label}").mkdir(parents=True)
        Image.new("RGB", (40, 30), colour).save(tmp_path / "colours" / f"class{label}" / "only.png")
    return tmp_path / "colours", palette


@pytest.fixture
def tiny_gpt():
    return {"model": "gpt", "layers": 1, "width": 32, "heads": 2, "seq_len": 8, "vocab": 64}
