//! Each kind of failure, in other words than the patterns' own, and the traps beside it.

use orchestrate_core::failure::{End, Evidence, Patience, Pulse, classify};
use orchestrate_core::record::Record;
use orchestrate_core::trial::Cause;

fn evidence(end: End, output: &str) -> Evidence<'_> {
    Evidence {
        end,
        output,
        record: None,
        record_error: None,
        steps: 0,
        measured: false,
        non_finite_since: None,
        oom_killed: false,
        is_worker: false,
    }
}

fn cause(evidence: &Evidence) -> Option<Cause> {
    classify(evidence).map(|(cause, _)| cause)
}

/// Cases are set apart by `== cause` lines. `>> ` marks the line that must be shown.
#[test]
fn output_decides_the_cause_and_the_line() {
    let mut wrong = Vec::new();
    for case in include_str!("failures.txt").split("\n== ").skip(1) {
        let (expected, marked) = case.split_once('\n').unwrap();
        let shown = marked
            .lines()
            .find_map(|line| line.strip_prefix(">> "))
            .unwrap()
            .trim();
        let (cause, line) =
            classify(&evidence(End::Exited(1), &marked.replace(">> ", ""))).unwrap();
        if cause.name() != expected || !shown.ends_with(&line) {
            wrong.push(format!("{} for {expected}: {line}", cause.name()));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn exit_codes_alone_prove_little() {
    let bare = |end| evidence(end, "epoch 1\n");
    assert_eq!(cause(&bare(End::Exited(137))), Some(Cause::Killed));
    assert_eq!(cause(&bare(End::Signalled(9))), Some(Cause::Killed));
    assert_eq!(cause(&bare(End::Exited(138))), Some(Cause::Crash));
    assert_eq!(cause(&bare(End::Signalled(11))), Some(Cause::Crash));
    assert_eq!(cause(&bare(End::Exited(127))), Some(Cause::BadConfig));
    assert_eq!(cause(&bare(End::Exited(0))), Some(Cause::BadConfig));
    assert_eq!(
        cause(&Evidence {
            is_worker: true,
            ..bare(End::Exited(137))
        }),
        Some(Cause::GpuOom)
    );
    assert_eq!(
        cause(&Evidence {
            is_worker: true,
            ..bare(End::Exited(138))
        }),
        Some(Cause::Nan)
    );
    assert_eq!(
        cause(&Evidence {
            is_worker: true,
            ..bare(End::Signalled(9))
        }),
        Some(Cause::Killed)
    );
}

#[test]
fn the_kernels_counter_explains_a_sigkill_and_nothing_else() {
    let struck = |end, output| {
        cause(&Evidence {
            oom_killed: true,
            ..evidence(end, output)
        })
    };
    assert_eq!(struck(End::Signalled(9), ""), Some(Cause::HostOom));
    assert_eq!(
        struck(End::Exited(1), "  exitcode  : -9 (pid: 7)"),
        Some(Cause::HostOom)
    );
    assert_eq!(struck(End::Exited(1), "KeyError: 'x'"), Some(Cause::Crash));
}

#[test]
fn a_record_is_believed_unless_its_own_error_says_otherwise() {
    let cases = [
        (
            r#"{"status": "NAN_LOSS", "error": "IndexError in /srv/inference/nanogpt.py"}"#,
            138,
            Some(Cause::Crash),
        ),
        (
            r#"{"status": "NAN_LOSS", "error": "loss is nan at step 4"}"#,
            138,
            Some(Cause::Nan),
        ),
        (r#"{"status": "NAN_LOSS"}"#, 138, Some(Cause::Nan)),
        (r#"{"status": "OOM", "ips": 0}"#, 137, Some(Cause::GpuOom)),
        (
            r#"{"status": "OOM", "error": "std::bad_alloc"}"#,
            137,
            Some(Cause::HostOom),
        ),
        (
            r#"{"status": "OOM", "error": "KeyError: 'bloom'"}"#,
            137,
            Some(Cause::Crash),
        ),
        (
            r#"{"status": "CRASH", "error": "HIP out of memory"}"#,
            1,
            Some(Cause::GpuOom),
        ),
        (r#"{"status": "OOM"}"#, 0, Some(Cause::GpuOom)),
        (r#"{"status": "SUCCESS", "ips": 5}"#, 1, Some(Cause::Crash)),
        (r#"{"ips": 5}"#, 0, None),
        ("{}", 0, Some(Cause::BadConfig)),
    ];
    for (json, code, expected) in cases {
        let record = Record::parse(json.as_bytes()).unwrap();
        assert_eq!(
            cause(&Evidence {
                record: Some(&record),
                ..evidence(End::Exited(code), "")
            }),
            expected,
            "{json}"
        );
    }
}

#[test]
fn a_measured_trial_succeeds_whatever_it_printed_unless_its_loss_is_gone() {
    let measured = Evidence {
        measured: true,
        ..evidence(End::Measured, "RuntimeError: CUDA out of memory")
    };
    assert_eq!(cause(&measured), None);
    assert_eq!(
        cause(&Evidence {
            non_finite_since: Some(3),
            ..measured
        }),
        Some(Cause::Nan)
    );
}

#[test]
fn output_still_decides_after_a_hang() {
    let hung = |output| {
        cause(&evidence(
            End::Stopped(Cause::Hang, "no step".into()),
            output,
        ))
    };
    assert_eq!(
        hung("OSError: could not write to /dev/shm/x: No space left on device"),
        Some(Cause::Shm)
    );
    assert_eq!(
        hung("config.json not found, using defaults\nepoch 0"),
        Some(Cause::Hang)
    );
}

#[test]
fn a_sleeper_is_ended_and_a_compiler_is_left_alone() {
    let hung = |pulse: Pulse| pulse.hang(&Patience::default()).is_some();
    let stepping = Pulse {
        has_stepped: true,
        longest_gap: 0.1,
        ..Pulse::default()
    };
    assert!(hung(Pulse {
        since_progress: 70.0,
        idle: 70.0,
        ..stepping
    }));
    assert!(hung(Pulse {
        since_progress: 15.0,
        idle: 15.0,
        printed_fatal_error: true,
        ..stepping
    }));
    assert!(
        hung(Pulse {
            since_progress: 1500.0,
            ..stepping
        }),
        "one that spins is ended too"
    );
    assert!(
        !hung(Pulse {
            since_progress: 600.0,
            ..stepping
        }),
        "a recompile"
    );
    assert!(
        !hung(Pulse {
            since_progress: 70.0,
            idle: 70.0,
            longest_gap: 30.0,
            ..stepping
        }),
        "slow steps"
    );
    assert!(
        !hung(Pulse {
            since_progress: 1800.0,
            ..Pulse::default()
        }),
        "a first compile"
    );
    assert!(
        !hung(Pulse {
            since_progress: 300.0,
            idle: 300.0,
            ..Pulse::default()
        }),
        "an import from a slow disk"
    );
}
