//! Each kind of failure, in other words than the patterns' own, and the traps beside it.

use orchestrate_core::failure::{
    Activity, Failure, ProcessEnd, Reason, Remedy, StallLimits, Symptoms, classify,
};
use orchestrate_protocol::record::Record;
use orchestrate_protocol::status::Cause;

fn symptoms(end: ProcessEnd, output: &str) -> Symptoms<'_> {
    Symptoms {
        end,
        output,
        record: None,
        record_error: None,
        junk_line: None,
        steps: 0,
        measured: false,
        non_finite_since: None,
        oom_killed: false,
        is_worker: false,
    }
}

fn cause(symptoms: &Symptoms) -> Option<Cause> {
    classify(symptoms).map(|failure| failure.cause)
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
        let failure =
            classify(&symptoms(ProcessEnd::Exited(1), &marked.replace(">> ", ""))).unwrap();
        let (cause, line) = (failure.cause, failure.line().unwrap());
        if cause.to_string() != expected || !shown.ends_with(line) {
            wrong.push(format!("{cause} for {expected}: {line}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn exit_codes_alone_prove_little() {
    let bare = |end| symptoms(end, "epoch 1\n");
    assert_eq!(cause(&bare(ProcessEnd::Exited(137))), Some(Cause::Killed));
    assert_eq!(cause(&bare(ProcessEnd::Signalled(9))), Some(Cause::Killed));
    assert_eq!(cause(&bare(ProcessEnd::Exited(138))), Some(Cause::Crash));
    assert_eq!(cause(&bare(ProcessEnd::Signalled(11))), Some(Cause::Crash));
    assert_eq!(
        cause(&bare(ProcessEnd::Exited(127))),
        Some(Cause::BadConfig)
    );
    assert_eq!(cause(&bare(ProcessEnd::Exited(0))), Some(Cause::BadConfig));
    assert_eq!(
        cause(&Symptoms {
            is_worker: true,
            ..bare(ProcessEnd::Exited(137))
        }),
        Some(Cause::GpuOom)
    );
    assert_eq!(
        cause(&Symptoms {
            is_worker: true,
            ..bare(ProcessEnd::Exited(138))
        }),
        Some(Cause::Nan)
    );
    assert_eq!(
        cause(&Symptoms {
            is_worker: true,
            ..bare(ProcessEnd::Signalled(9))
        }),
        Some(Cause::Killed)
    );
}

#[test]
fn the_kernels_counter_explains_a_sigkill_and_nothing_else() {
    let struck = |end, output| {
        cause(&Symptoms {
            oom_killed: true,
            ..symptoms(end, output)
        })
    };
    assert_eq!(struck(ProcessEnd::Signalled(9), ""), Some(Cause::HostOom));
    assert_eq!(
        struck(ProcessEnd::Exited(1), "  exitcode  : -9 (pid: 7)"),
        Some(Cause::HostOom)
    );
    assert_eq!(
        struck(ProcessEnd::Exited(1), "KeyError: 'x'"),
        Some(Cause::Crash)
    );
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
            cause(&Symptoms {
                record: Some(&record),
                ..symptoms(ProcessEnd::Exited(code), "")
            }),
            expected,
            "{json}"
        );
    }
}

#[test]
fn a_measured_trial_succeeds_whatever_it_printed_unless_its_loss_is_gone() {
    let measured = Symptoms {
        measured: true,
        ..symptoms(ProcessEnd::Measured, "RuntimeError: CUDA out of memory")
    };
    assert_eq!(cause(&measured), None);
    assert_eq!(
        cause(&Symptoms {
            non_finite_since: Some(3),
            ..measured
        }),
        Some(Cause::Nan)
    );
}

#[test]
fn output_still_decides_after_a_hang() {
    let hung = |output| {
        cause(&symptoms(
            ProcessEnd::Stopped(Failure::new(Cause::Hang, Reason::NoSteps)),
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
    let hung = |activity: Activity| activity.hang(&StallLimits::default()).is_some();
    let stepping = Activity {
        has_stepped: true,
        longest_gap: 0.1,
        ..Activity::default()
    };
    assert!(hung(Activity {
        since_progress: 70.0,
        idle: 70.0,
        ..stepping
    }));
    assert!(hung(Activity {
        since_progress: 15.0,
        idle: 15.0,
        printed_fatal_error: true,
        ..stepping
    }));
    assert!(
        hung(Activity {
            since_progress: 1500.0,
            ..stepping
        }),
        "one that spins is ended too"
    );
    assert!(
        !hung(Activity {
            since_progress: 600.0,
            ..stepping
        }),
        "a recompile"
    );
    assert!(
        !hung(Activity {
            since_progress: 70.0,
            idle: 70.0,
            longest_gap: 30.0,
            ..stepping
        }),
        "slow steps"
    );
    assert!(
        !hung(Activity {
            since_progress: 1800.0,
            ..Activity::default()
        }),
        "a first compile"
    );
    assert!(
        !hung(Activity {
            since_progress: 300.0,
            idle: 300.0,
            ..Activity::default()
        }),
        "an import from a slow disk"
    );
}

#[test]
fn a_name_in_the_error_line_does_not_choose_the_remedy() {
    let remedy = |line| {
        classify(&symptoms(ProcessEnd::Exited(2), line))
            .unwrap()
            .remedy
    };
    for line in [
        "python: can't open file 'linear_probe.py': [Errno 2] No such file or directory",
        "train.py: error: unrecognized arguments: --num_workers 2",
        "FileNotFoundError: no DataLoader.json",
    ] {
        assert_eq!(remedy(line), None, "{line}");
    }
    assert_eq!(
        remedy("ModuleNotFoundError: No module named 'probe'"),
        Some(Remedy::InstallModule)
    );
    assert_eq!(
        remedy("ValueError: persistent_workers option needs num_workers > 0"),
        Some(Remedy::UseWorkers)
    );
}
