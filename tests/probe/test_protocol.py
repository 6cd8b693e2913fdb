"""The Python tree speaks the protocol that `crates/protocol` defines, and keeps its two parts apart."""

import ast
import re
import shutil
import sys

from probe.harness import PROBE, ROOT, SCRIPTS, run_plainly

RUST = "".join(path.read_text() for path in (ROOT / "crates/protocol/src").rglob("*.rs"))
SOURCES = [path.read_text() for path in (ROOT / "python").rglob("*.py")]
# The parent neither sets nor reads these.
PYTHON_ONLY = {"ORCHESTRATE_BENCHMARK", "ORCHESTRATE_PROBE_ORIGIN"}


def body(name):
    return re.search(rf"^pub (?:struct|enum) {name} \{{$(.*?)^\}}", RUST, re.MULTILINE | re.DOTALL)[1]


def fields(text):
    return set(re.findall(r"\b([a-z_]+): ", text))


def variants(name):
    """Each variant of an enum, as serde spells it, with its own keys or those of the struct that it holds."""
    found = {}
    for variant, held, own in re.findall(
        r"^    (\w+)(?:\((?:Box<)?(\w+)| \{([^}]*))?", body(name), re.MULTILINE
    ):
        keys = body(variant if held == "Map" else held) if held else own
        found[re.sub(r"(?<!^)([A-Z])", r"_\1", variant).lower()] = fields(keys)
    return found


def unknown_keys(line):
    known = fields(body("Line")) | (variants("Note")[line["event"]] if "event" in line else set())
    return set(line) - known


def test_the_variables_are_the_protocols():
    used = {name for source in SOURCES for name in re.findall(r'"(ORCHESTRATE_[A-Z_]+)"', source)}
    assert used - set(re.findall(r'"(ORCHESTRATE_[A-Z_]+)"', RUST)) == PYTHON_ONLY


def test_each_event_in_the_source_is_the_protocols():
    events = [
        {"event": node.args[0].value, **{keyword.arg: None for keyword in node.keywords if keyword.arg}}
        for source in SOURCES
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).rpartition(".")[2] in ("emit", "event")
        and isinstance(node.args[0], ast.Constant)
    ]
    assert {"probe", "facts", "eval", "profile", "warning"} <= {event["event"] for event in events}
    # It has only the keys that any line may have.
    assert [event for event in events if event["event"] != "memory" and unknown_keys(event)] == []


def test_each_key_of_a_real_trial_is_the_protocols(torch_server):
    trial = torch_server.script(
        "loader = DataLoader(Numbers(32), 2, shuffle=True)\n"
        "learn(loader), evaluate(DataLoader(Numbers(4))), learn(loader)",
        workers=1,
    )
    on_gpu = torch_server.script("from stand_in_gpu import Gpu; g = Gpu(); g.step(0, 1, 1); g.flush()")
    lines = trial.lines + on_gpu.lines
    assert {"paused", "ready", "own_batch_size", "alloc_retries"} <= {key for line in lines for key in line}
    assert [line for line in lines if unknown_keys(line)] == []


def test_a_scouts_orders_keys_and_reasons_are_the_protocols(torch_server):
    source = """
        from orchestrate_probe.scout import obstacles, orders
        tell(order=orders.Order._fields, reasons=list(obstacles.Obstacle))
        learn(DataLoader(Numbers(32, delay=0.001), 2))
    """
    with torch_server.started([torch_server.write(source)], scout=1) as trial:
        trial.order(4, 1)
    assert set(trial.told["order"]) == fields(body("OrderLine"))
    assert set(trial.told["reasons"]) <= set(variants("Obstacle"))
    lines = trial.lines + torch_server.script("learn([Numbers(1)[0]])", scout=1).lines
    assert {"order", "load", "vram_room_mb", "reason"} <= {key for line in lines for key in line}
    assert [line for line in lines if unknown_keys(line)] == []


def test_the_probe_neither_hides_nor_needs_a_module_named_orchestrate(tmp_path):
    unpacked = shutil.copytree(PROBE, tmp_path / "unpacked")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/orchestrate.py").write_text("whose = 'theirs'")
    source = (
        "from toy import *; import orchestrate; learn(DataLoader(Numbers(16))); tell(x=orchestrate.whose)"
    )
    path = f"{unpacked}:{SCRIPTS}:{tmp_path / 'theirs'}"
    trial = run_plainly(tmp_path, [sys.executable, "-c", source], env={"PYTHONPATH": path})
    assert (trial.told, trial.each("samples")) == ({"x": "theirs"}, [8, 8])
