"""Jobs whose results are the same on every machine: a command line, and a snippet for fake_trial.py."""

import shlex
from typing import NamedTuple

from cli.driver import FAKE_TRIAL


class Job(NamedTuple):
    line: str
    code: str

    def prepare(self, here):
        """Writes train.py, and returns the arguments of `orchestrate`."""
        (here.path / "train.py").write_text(FAKE_TRIAL.read_text().replace("exec(sys.argv[1])", self.code))
        return shlex.split(self.line)


# A trial that waits to be ended always ends in the same way. One that exits races the supervisor.
TRAIN = """
emit(event="facts", dataset_size=50_000, parameters=1_234_567, model_vram_mb=40.0, device="cuda")
def train(rate, **keys):
    memory = dict(peak_vram_mb=500 + 100 * b, peak_allocated_mb=400 + 90 * b, total_vram_mb=10_000)
    steps(rate, **{"wait": b / rate / (1 + 4 * w), "loss": 0.5, **memory, **keys})
def run_out():
    emit(event="memory", peak_vram_mb=9_700, total_vram_mb=10_000)
    die(CUDA_OOM)
def press_ctrl_c():
    if "INTERRUPTIBLE" in os.environ:
        os.kill(int(os.environ["INTERRUPTIBLE"]), signal.SIGINT)
        hang()
"""
GRID = TRAIN + "b > 64 and run_out(); train(min(4 * b, 100 * max(w, 0.5))); hang()"
EPOCHS = """
emit(event="facts", versions={"torch": "2.11.0"})
if "ORCHESTRATE_PROFILE" in os.environ:
    mm = dict(name="aten::mm", gpu_ms=97.1, cpu_ms=4.0, calls=490)
    mm.update(shapes="[[16, 256]]", memory_mb=12.0, stack=["train.py(9): step", "train.py(20): main"])
    add = dict(name="aten::add", gpu_ms=8.2, cpu_ms=1.5, calls=35)
    emit(event="profile", steps=5, gpu_ms=251.0, cpu_ms=88.2, operations=[mm, add])
for epoch in range(5):
    train(100, count=512 // b, epoch=epoch, loss=1 / (epoch + 1))
hang()
"""
SCRIPT = "--out out -- python3 train.py"
VALIDATE = f"validate --batch 32..128 --workers 0 --epochs 2 {SCRIPT}"

JOBS = {
    "grid": Job(
        f"grid --batch 32..256 --workers 0,2,4 --baseline 32,0 --price-per-hour 2 {SCRIPT} -b {{batch}}", GRID
    ),
    "slower": Job(
        f"grid --batch 16..64 --workers 4 --confirm 0 {SCRIPT}",
        TRAIN + "b > 32 and run_out(); train(3 * b); hang()",
    ),
    "tune": Job(f"tune --batch 8..256 --workers 0..4 --confirm 1 {SCRIPT}", GRID),
    "axis": Job(
        f"grid --batch 16,32 --workers 1 --axis mode=a,b --effective-batch 64 --confirm 0 {SCRIPT} {{mode}}",
        TRAIN + "train(b * (2 if sys.argv[1] == 'b' else 1)); hang()",
    ),
    "soak": Job(
        f"grid --batch 16,32 --workers 1 --confirm 0 --soak 2m {SCRIPT}",
        TRAIN + "(b, attempt) == (32, 2) and run_out(); train(b); hang()",
    ),
    "drift": Job(
        f"grid --batch 8..32 --workers 1 --confirm 1 {SCRIPT}",
        TRAIN + "train(100 if attempt == 1 else 70); hang()",
    ),
    "unfinished": Job(
        f"grid --batch 16..128 --workers 0,1 --confirm 0 {SCRIPT}",
        TRAIN + "b > 32 and run_out(); (b, w) == (32, 0) and press_ctrl_c(); train(b + 10 * w); hang()",
    ),
    "nothing_fits": Job(f"grid --batch 8,16 --workers 0 {SCRIPT}", TRAIN + "run_out()"),
    "vram": Job(f"vram --batch 16..256 {SCRIPT}", GRID),
    "vram_unfinished": Job(
        f"vram --batch 8..32 {SCRIPT}", TRAIN + "b == 16 and press_ctrl_c(); train(100); hang()"
    ),
    "validate": Job(VALIDATE, TRAIN + "b > 64 and run_out()" + EPOCHS),
    "validate_stepped_down": Job(
        VALIDATE, TRAIN + "(b > 64 or (b, attempt) == (64, 2)) and run_out()" + EPOCHS
    ),
    "validate_unfinished": Job(
        VALIDATE, TRAIN + "b > 64 and run_out(); attempt == 2 and press_ctrl_c()" + EPOCHS
    ),
}

# Each cause, and each piece of advice: (options, code).
FAILURES = {
    "gpu_oom": ("", "run_out()"),
    "host_oom": ("", "raise MemoryError"),
    "over_max_ram": ("--max-ram 100M", "kept = b'1' * 150_000_000; hang()"),
    "nan": ("", "train(100, loss='NaN'); hang()"),
    "hang": ("--stall-timeout 0.3", "hang()"),
    "too_slow": ("--timeout 2", "train(1e5, pace=0.02)"),
    "too_slow_to_start": ("--timeout 1", "while True: print('compiling', flush=True); time.sleep(0.02)"),
    "shm": ("", "die('RuntimeError: unable to allocate shared memory(shm) for file </torch_1_2_0>')"),
    "open_files": ("", "die('OSError: [Errno 24] Too many open files')"),
    "batch_too_large": ("", "die('RuntimeError: 32-bit indexing is needed')"),
    "no_step": ("", "pass"),
    "too_few_steps": ("", "train(100, count=1)"),
    "no_module": ("", "import no_such_module"),
    "needs_workers": ("", "die('ValueError: persistent_workers option needs num_workers > 0')"),
    "missing_file": ("", "open('data.txt')"),
    "killed": ("", "os.kill(os.getpid(), 9)"),
    "segfault": ("", "os.kill(os.getpid(), 11)"),
    "full_disk": ("", "die('OSError: [Errno 28] No space left on device')"),
    "exception": ("", "{}['label']"),
}

# Lets a job's `press_ctrl_c` find `orchestrate`.
INTERRUPTIBLE = ["sh", "-c", 'export INTERRUPTIBLE=$$; exec "$@"', "sh"]
