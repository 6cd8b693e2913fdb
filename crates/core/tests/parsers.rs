//! Options and event lines as people and programs write them.

use itertools::Itertools;
use orchestrate_core::parse::{self, Amount};
use orchestrate_protocol::events::Event;
use orchestrate_protocol::record::Record;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn batch_ranges_double_and_keep_both_ends() {
    for form in [
        "8..256",
        "8..=256",
        "8-256",
        "8 - 256",
        " 8 .. 256 ",
        "8…256",
        "8–256",
        "[8, 16, 32, 64,128 256]",
        "256,8..128,8",
    ] {
        assert_eq!(
            parse::batch_list(form).unwrap(),
            [8, 16, 32, 64, 128, 256],
            "{form}"
        );
    }
    assert_eq!(parse::batch_list("8..100").unwrap(), [8, 16, 32, 64, 100]);
    assert_eq!(parse::batch_list("32..128:32").unwrap(), [32, 64, 96, 128]);
    assert_eq!(parse::workers_list("0..7:3").unwrap(), [0, 3, 6]);
    assert_eq!(parse::workers_list("0-3").unwrap(), [0, 1, 2, 3]);
}

#[test]
fn a_bad_list_is_told_its_fault() {
    let faults = [
        ("", "empty"),
        ("0..8", "at least 1"),
        ("256..8", "backwards"),
        ("8..", "both ends"),
        ("8..64:0", "step"),
        ("8:2", "no range"),
        ("-4", "whole number"),
        ("1.5", "whole number"),
        ("1,024", "thousands"),
        ("99999999999999999999", "limit"),
        ("1..1000000000:1", "more than"),
    ];
    for (list, fault) in faults {
        assert!(
            parse::batch_list(list).unwrap_err().contains(fault),
            "{list}"
        );
    }
}

#[test]
fn units_are_read_and_doubtful_ones_refused() {
    assert_eq!(
        ["90", "90s", "1.5m", "1m 30s"].map(|text| parse::seconds(text).unwrap()),
        [90.0; 4]
    );
    assert!(
        ["", "0", "1h30", "ten", "5 parsecs", "-1", "1e99"]
            .iter()
            .all(|text| parse::seconds(text).is_err())
    );
    assert_eq!(
        ["20G", "20 GiB", "20480", "20480mb"].map(|text| parse::amount(text).unwrap()),
        [Amount::Mb(20480.0); 4]
    );
    assert_eq!(
        ["80%", "0.8"].map(|text| parse::amount(text).unwrap()),
        [Amount::Percent(80.0); 2]
    );
    assert!(
        ["80", "120%", "0", "G"]
            .iter()
            .all(|text| parse::amount(text).is_err())
    );
    assert_eq!(
        ["2%", "2", "0.02"].map(|text| parse::share(text).unwrap()),
        [0.02; 3]
    );
    assert!(parse::share("0.5").is_err());
}

#[test]
fn a_loss_may_be_non_finite_bare_or_quoted() {
    for loss in ["NaN", "nan", "-Infinity", "inf", "\"NaN\"", "\"Infinity\""] {
        let line = format!(
            r#"{{"t": 1e-1, "note": "NaN \" inf", "samples": 4, "ok": true, "loss": {loss}}}"#
        );
        let Some(Event::Step(step)) = Event::parse(line.as_bytes()) else {
            panic!("{line}")
        };
        assert!(
            !step.loss.unwrap().is_finite() && step.t == Some(0.1),
            "{line}"
        );
    }
    for line in [
        "",
        "[1, 2]",
        r#"{"t": 1}"#,
        r#"{"t": NaN, "samples": 4}"#,
        r#"{"t": 1, "samples": -4}"#,
        r#"{"t": 1, "sam"#,
    ] {
        assert!(Event::parse(line.as_bytes()).is_none(), "{line}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_separators_order_and_repeats_give_the_same_list(
        values in prop::collection::vec(1u32..100_000, 1..20),
        separator in prop::sample::select(vec![",", ", ", " ", " ; ", "\t", ",\r\n"]),
    ) {
        let typed = values.iter().chain(&values).map(u32::to_string).join(separator);
        let mut clean = values;
        clean.sort_unstable();
        clean.dedup();
        prop_assert_eq!(parse::batch_list(&typed).unwrap(), clean);
    }

    #[test]
    fn a_stepped_range_is_its_arithmetic(from in 0u32..100, span in 0u32..500, step in 1u32..50, sign in "\\.\\.|\\.\\.=|-") {
        let expected: Vec<u32> = (from..=from + span).step_by(step as usize).collect();
        prop_assert_eq!(parse::workers_list(&format!("{from}{sign}{}:{step}", from + span)).unwrap(), expected);
    }

    #[test]
    fn whatever_is_accepted_is_sound(text in "[-0-9.,:= %hmsGé…]{0,14}") {
        if let Ok(list) = parse::batch_list(&text) {
            prop_assert!(list[0] > 0 && list.is_sorted() && list.len() <= parse::MAX_VALUES);
        }
        prop_assert!(parse::seconds(&text).ok().is_none_or(|seconds| seconds > 0.0 && seconds.is_finite()));
        prop_assert!(parse::amount(&text).ok().is_none_or(|amount| amount.of(Some(1.0)) > Some(0.0)));
        prop_assert!(parse::share(&text).ok().is_none_or(|share| (0.0..1.0).contains(&share)));
        let axis = format!("a{text}");
 prop_assert!(parse::axis(&axis).ok().is_none_or(|(_, values)| !values.is_empty()));
    }

    #[test]
    fn a_damaged_line_is_refused_or_still_a_sound_step(at in 0usize..44, junk in prop::collection::vec(any::<u8>(), 0..4)) {
        let mut line = br#"{"t": 12.5, "samples": 32, "loss": NaN, "wait": 0.1}"#.to_vec();
        line.splice(at..at + 1, junk);
        if let Some(Event::Step(step)) = Event::parse(&line) {
            prop_assert!([step.t, step.samples].iter().all(|n| n.is_some_and(|n| n.is_finite() && n >= 0.0)));
        }
        prop_assert!(Record::parse(&line).ok().is_none_or(|record| !record.has_rate()));
    }
}
