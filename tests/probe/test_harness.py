"""The harness reads a trial's files while the script writes them, and after a kill."""

from probe.harness import Trial


def test_a_half_written_last_line_is_left_out(tmp_path):
    trial = Trial(tmp_path)
    (tmp_path / "log").write_bytes('TELL {"seen": 1}\nTELL {"seen": "█'.encode()[:-1])
    (tmp_path / "events").write_text('{"t": 1}\n{"t": ')
    assert (trial.told, trial.steps) == ({"seen": 1}, [{"t": 1}])
    assert trial.log.startswith("TELL")
