//! What the writing side puts in a file, and what the reading side makes of it.

use std::io;

use orchestrate_protocol::events::{Event, Note};
use orchestrate_protocol::facts::Facts;
use orchestrate_protocol::profile::{Operation, Profile};
use orchestrate_protocol::record::{Record, WrittenRecord};
use orchestrate_protocol::status::{Cause, Status};
use orchestrate_protocol::writer::{EventWriter, GpuMemory, Step};
use serde_json::{Value, json};

const MEMORY: GpuMemory = GpuMemory {
    peak_vram_mb: 20.0,
    peak_allocated_mb: 10.5,
    total_vram_mb: 80.0,
    alloc_retries: 1,
};

/// The one line that `write` appends, as JSON and as an event.
fn written(write: impl FnOnce(&EventWriter) -> io::Result<()>) -> (Value, Event) {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(&EventWriter::open(file.path().into()).unwrap()).unwrap();
    let bytes = std::fs::read(file.path()).unwrap();
    assert_eq!(
        bytes.iter().position(|&b| b == b'\n'),
        Some(bytes.len() - 1)
    );
    let json = serde_json::from_slice(&bytes).unwrap();
    (json, Event::parse(&bytes).unwrap())
}

#[test]
fn a_step_has_only_the_keys_that_are_set_and_counts_are_whole() {
    let step = Step {
        t: 1.5,
        samples: 32,
        rank: Some(0),
        ready: Some(2),
        memory: Some(MEMORY),
        ..Step::default()
    };
    let (json, event) = written(|events| events.step(&step));
    let wanted = json!({
        "t": 1.5, "samples": 32, "rank": 0, "ready": 2,
        "peak_vram_mb": 20.0, "peak_allocated_mb": 10.5, "total_vram_mb": 80.0, "alloc_retries": 1,
    });
    assert_eq!(json, wanted);
    assert!(matches!(event, Event::Step(line) if line.peak_vram_mb == Some(20.0)));
}

#[test]
fn any_loss_comes_back() {
    for (loss, wanted) in [
        (0.1, json!(0.1)),
        (f64::NAN, json!("NaN")),
        (f64::INFINITY, json!("Infinity")),
        (f64::NEG_INFINITY, json!("-Infinity")),
    ] {
        let step = Step {
            loss: Some(loss),
            ..Step::default()
        };
        let (json, Event::Step(line)) = written(|events| events.step(&step)) else {
            panic!("a loss of {loss} spoils the step");
        };
        assert_eq!(json["loss"], wanted);
        assert_eq!(line.loss.unwrap().to_string(), loss.to_string());
    }
}

#[test]
fn later_facts_do_not_blank_earlier_ones() {
    let facts = Facts {
        world_size: Some(2),
        ..Facts::default()
    };
    let (json, _) = written(|events| events.facts(&facts));
    assert_eq!(json, json!({"event": "facts", "world_size": 2}));
}

#[test]
fn a_last_reading_of_memory_is_no_step() {
    let (json, event) = written(|events| events.memory(&MEMORY));
    assert_eq!(json["event"], "memory");
    assert!(matches!(event, Event::Note(_, line) if line.total_vram_mb == Some(80.0)));
}

#[test]
fn a_profile_comes_back() {
    let profile = Profile {
        steps: 5,
        cpu_ms: Some(2.5),
        operations: vec![Operation::default()],
        ..Profile::default()
    };
    let (_, event) = written(|events| events.profile(&profile));
    assert!(matches!(event, Event::Note(Note::Profile(read), _) if read == profile));
}

#[test]
fn a_failed_record_comes_back_with_no_rate() {
    let record = WrittenRecord {
        status: Status::NanLoss,
        cause: Some(Cause::Nan),
        error: Some("the loss is NaN".into()),
        ..WrittenRecord::default()
    };
    let read = Record::parse(&serde_json::to_vec(&record).unwrap()).unwrap();
    assert_eq!(
        (read.cause(), read.error()),
        (record.cause, record.error.as_deref())
    );
    assert!(!read.has_rate());
}

#[test]
fn an_error_names_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let error = EventWriter::open(folder.path().into()).err().unwrap();
    assert!(error.to_string().contains(folder.path().to_str().unwrap()));
}
