//! Why `best` is what it is, or why there is none, in words.

use orchestrate_core::rank::{Rationale, Report, Tie, WhyBest};
use orchestrate_core::soak::Soak;
use orchestrate_core::text::{count, duration, figure};

pub fn words(report: &Report) -> String {
    match &report.rationale {
        Rationale::Best(why) => why_best(why, report),
        _ if !report.setbacks.is_empty() => {
            "No setting in these ranges has passed the checks. Try smaller batches.".into()
        }
        Rationale::AllRanTheSame => {
            "The job ignored the values that it was given, so every setting ran the same thing."
                .into()
        }
        Rationale::AllOverLimits => format!(
            "No setting keeps within the memory limits (--max-vram {}). Try smaller batches, or raise the limit.",
            report.plan.max_vram
        ),
        Rationale::NoRate => {
            "The job reported no rate. A record needs `ips` or `avg_batch_cost`.".into()
        }
        Rationale::NoTrials => "Nothing has been measured yet.".into(),
        Rationale::AllFailed => "The job failed at every setting that was tried.".into(),
    }
}

fn why_best(why: &WhyBest, report: &Report) -> String {
    let tolerance = (report.plan.tolerance * 1e4).round() / 100.0;
    let mut fastest = String::from(if why.faster_unconfirmed && why.fastest_is_confirmed {
        "the fastest confirmed setting"
    } else {
        "the fastest setting"
    });
    if !report.setbacks.is_empty() {
        fastest += " that passes the checks";
    } else if why.faster_over_limit {
        fastest += " that keeps within the memory limit";
    }
    let mut words = match &why.fastest {
        None if report.scouted.len() > 1 => {
            let settings = report.scouted.len();
            let safe = if report.setbacks.is_empty() {
                ""
            } else {
                " that passes the checks"
            };
            format!(
                "Of {settings} settings compared, it was judged to be within {tolerance}% of the fastest{safe}, with the fewest workers and the smallest batch."
            )
        }
        Some(tie) if why.never_waits => {
            let (cell, rate) = (&tie.cell, figure(tie.ips));
            format!(
                "Its steps do not wait for data, so more workers cannot help: the lead of {fastest} ({cell}: {rate} samples/s) is within the machine's changes of speed."
            )
        }
        Some(tie) => {
            let (cell, rate, saving) = (&tie.cell, figure(tie.ips), saving(tie));
            format!(
                "It is within {tolerance}% of {fastest} ({cell}: {rate} samples/s), with {saving}."
            )
        }
        None if why.other_ties > 0 => {
            let others = count(why.other_ties, "other");
            format!("It is {fastest}, and ties within {tolerance}% with {others}.")
        }
        None => format!("It is {fastest}."),
    };
    if why.confirmations > 0 {
        let runs = count(why.confirmations, "confirmation run");
        words += &format!(" The rate is from {runs}.");
    }
    if let Some(tie) = &why.passed_over {
        let (cell, saving) = (&tie.cell, saving(tie));
        words += &format!(" One tie has {saving} ({cell}), but no confirmation run.");
    }
    if why.faster_unconfirmed {
        words += " A higher rate among the ties is unconfirmed, and within the noise.";
    }
    if let Some(Soak::Passed { seconds }) = report.soak {
        words += &format!(" It came through a soak of {}.", duration(seconds));
    }
    words
}

fn saving(tie: &Tie) -> &'static str {
    if tie.differs_in_workers {
        "fewer workers"
    } else {
        "a smaller batch"
    }
}
