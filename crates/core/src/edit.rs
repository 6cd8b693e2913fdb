//! New values for some knobs, and the command that has them.

use std::collections::BTreeMap;
use std::ops::Range;

use orchestrate_protocol::knobs::{Knob, Place, Sets};
use serde::{Deserialize, Serialize};

/// What a trial ran with in place of the probe's own changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edit {
    /// Also those that stay as they are.
    pub values: Vec<KnobValue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<ChangedLine>,
    /// The values whose knobs turned out not to set them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refuted: Vec<Sets>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnobValue {
    pub knob: Knob,
    /// As the knob takes it.
    pub to: u32,
}

/// Both versions have their secrets masked, and keep the line's ending if it has one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedLine {
    pub path: String,
    pub line: usize,
    pub old: String,
    pub new: String,
    pub has_secret: bool,
}

impl KnobValue {
    /// `None` if no whole number in the knob gives the value.
    pub(crate) fn giving(knob: &Knob, wanted: &BTreeMap<Sets, u32>) -> Option<Self> {
        let (mut times, mut per) = (u64::from(knob.holds), u64::from(knob.runs));
        if times == per {
            (times, per) = (1, 1);
        }
        if let Some((was, &is)) = knob.times_accumulation.zip(wanted.get(&Sets::Accumulation)) {
            (times, per) = (times * u64::from(is), per * u64::from(was));
        }
        let scaled = times.checked_mul((*wanted.get(&knob.sets)?).into())?;
        let to = u32::try_from(scaled.checked_div(per)?).ok()?;
        scaled.is_multiple_of(per).then(|| Self {
            knob: knob.clone(),
            to,
        })
    }

    pub fn text(&self) -> String {
        self.knob.spelling.of(self.to)
    }
}

impl Edit {
    pub fn sets(&self, sets: Sets) -> bool {
        self.values.iter().any(|it| it.knob.sets == sets)
    }

    pub fn changed(&self) -> impl Iterator<Item = &KnobValue> {
        self.values.iter().filter(|it| it.to != it.knob.holds)
    }

    pub fn command(&self, original: &[String]) -> Vec<String> {
        let mut words = Vec::new();
        for (at, word) in original.iter().enumerate() {
            let parts = self.changed().filter_map(|it| match it.knob.place {
                Place::Word { index, start, end } if index == at => Some((start..end, it.text())),
                _ => None,
            });
            let edited = splice(word.as_bytes(), parts.collect());
            // A switch is turned off by leaving it out.
            if !edited.is_empty() || word.is_empty() {
                words.push(String::from_utf8_lossy(&edited).into_owned());
            }
        }
        for added in self.changed().filter(|it| it.knob.place == Place::End) {
            words.extend(added.text().split_whitespace().map(String::from));
        }
        words
    }

    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let variables = self.changed().filter(|it| it.knob.place == Place::Variable);
        variables.map(|it| (it.knob.name.clone(), it.text()))
    }
}

/// Replaces each range by its text. One that overlaps another, or lies outside, is left out.
pub fn splice(original: &[u8], mut parts: Vec<(Range<usize>, String)>) -> Vec<u8> {
    parts.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut edited, mut copied) = (Vec::new(), 0);
    for (range, text) in parts {
        if range.start >= copied && original.get(range.clone()).is_some() {
            edited.extend(&original[copied..range.start]);
            edited.extend(text.as_bytes());
            copied = range.end;
        }
    }
    edited.extend(&original[copied..]);
    edited
}
