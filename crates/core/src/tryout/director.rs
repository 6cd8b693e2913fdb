//! Reads a tryout's log from its start, and so finds what is known and what to do next.
//!
//! Speed-ups interact, so the set is built up one at a time, the largest gain first. Each stays only if it
//! adds to those before it. One that gains alone but adds nothing gets another try on top of the whole set.

use orchestrate_protocol::speedups::{Compared, Maths, Offer, Task, names};

use super::log::{Brief, Found, Question};
use super::numerics::Numerics;
use crate::model::DOUBT;
use crate::scout::{Ratio, Turn, paired};

/// After so many pairs of turns, a gain that has not shown is taken to be none.
const MOST_PAIRS: usize = 6;
/// Fewer pairs agree by luck too often for a gain's interval to hold.
const FEWEST_PAIRS: usize = 4;
/// One that costs half the rate by itself is not saved by the others.
const HOPELESS: f64 = 0.5;

/// The answer to one question.
#[derive(Clone, Debug)]
pub struct Tried {
    pub question: Question,
    pub has_failed: bool,
    pub compared: Option<Compared>,
    pub numerics: Numerics,
    pub ratio: Option<Ratio>,
    pub gains: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// In the order in which they were asked.
    pub tried: Vec<Tried>,
    /// In the order in which they joined.
    pub chosen: Vec<Offer>,
    /// Of the chosen ones, over the script as it is.
    pub together: Option<Ratio>,
    /// What the job is to do next. `None` once all is known.
    pub next: Option<(Question, Task)>,
}

fn is_uneven(turn: &Turn) -> bool {
    turn.error.is_some_and(|error| error > DOUBT)
}

impl Findings {
    pub fn of(brief: &Brief) -> Self {
        let mut findings = Self::default();
        let offers = brief.log.job.as_ref().map_or(&[][..], |it| &it.offers);
        findings.choose(brief, offers);
        findings
    }

    /// Ends early, at the first question that is open.
    fn choose(&mut self, brief: &Brief, offers: &[Offer]) -> Option<()> {
        let mut hopeful = Vec::new();
        for offer in offers.iter().filter(|it| it.round == 0) {
            let alone = self.add(brief, offer)?;
            let gain = alone.ratio.map_or(0.0, |it| it.log.exp());
            if alone.numerics.holds() && gain > HOPELESS {
                hopeful.push((gain, alone.gains, offer));
            }
        }
        hopeful.sort_by(|a, b| b.0.total_cmp(&a.0));
        let later = offers.iter().filter(|it| it.round > 0);
        for offer in hopeful.iter().map(|it| it.2).chain(later) {
            self.join_if_it_adds(brief, offer)?;
        }
        // A later one may have removed its cost, as compiling does with bf16's casts.
        for (_, gains_alone, offer) in hopeful {
            if gains_alone && !self.chosen.contains(offer) {
                self.join_if_it_adds(brief, offer)?;
            }
        }
        if self.chosen.is_empty() {
            return Some(());
        }
        let question = Question {
            base: Vec::new(),
            added: names(&self.chosen),
            is_last: true,
        };
        let turns = [Task::Epochs, Task::Loader]
            .into_iter()
            .find(|&task| self.chosen.iter().any(|it| it.turns == task));
        let together = self.ask(
            brief,
            question,
            Maths::Unchanged,
            turns.unwrap_or(Task::Replay),
        )?;
        self.together = together.ratio;
        if !together.gains {
            self.chosen.clear();
        }
        Some(())
    }

    fn join_if_it_adds(&mut self, brief: &Brief, offer: &Offer) -> Option<()> {
        let on_top = self.add(brief, offer)?;
        if on_top.gains && on_top.numerics.holds() {
            self.chosen.push(offer.clone());
        }
        Some(())
    }

    fn add(&mut self, brief: &Brief, offer: &Offer) -> Option<Tried> {
        let question = Question {
            base: names(&self.chosen),
            added: vec![offer.name.clone()],
            is_last: false,
        };
        self.ask(brief, question, offer.maths, offer.turns)
    }

    fn ask(
        &mut self,
        brief: &Brief,
        question: Question,
        maths: Maths,
        turns: Task,
    ) -> Option<Tried> {
        let (mut has_failed, mut compared) = (false, None);
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for (place, found) in brief.log.about(&question).enumerate() {
            match found {
                Found::Failed => has_failed = true,
                Found::Compared(it) => compared = Some(*it),
                Found::Pair { with, without } => {
                    ours.push((place, with));
                    theirs.push((place, without));
                }
            }
        }
        // A replay's time is its median step's, but one stall on real batches would outweigh all other turns.
        // So one such pair is taken again. More of them are the job's own ways.
        let stalled = (0..ours.len()).find(|&at| is_uneven(ours[at].1) || is_uneven(theirs[at].1));
        if let Some(at) = stalled.filter(|_| turns != Task::Replay) {
            ours.remove(at);
            theirs.remove(at);
        }
        let pairs = ours.len();
        let ratio = paired(ours, theirs).filter(|_| !has_failed);
        let least = brief.tolerance.ln_1p();
        // Each pair is one more chance to look faster by luck, so all of the interval must clear the tolerance.
        let gains = pairs >= FEWEST_PAIRS && ratio.is_some_and(|it| it.log - it.margin > least);
        // Turns with the real loader are slow, so one pair with no gain ends them.
        let loses = |it: Ratio| {
            it.high() <= least || it.log <= least && (pairs > 1 || turns != Task::Replay)
        };
        let is_timed =
            gains || ratio.is_some_and(loses) || pairs >= MOST_PAIRS * brief.patience as usize;
        let needs_comparing = matches!(maths, Maths::Rounds | Maths::Redraws) && compared.is_none();
        if !has_failed && (needs_comparing || !is_timed) {
            self.next = Some((
                question,
                if needs_comparing {
                    Task::Compare
                } else {
                    turns
                },
            ));
            return None;
        }
        let tried = Tried {
            numerics: match (maths, &compared) {
                (Maths::Unchanged, _) => Numerics::Same,
                (_, Some(compared)) => Numerics::of(compared),
                (_, None) => Numerics::NotChecked,
            },
            question,
            has_failed,
            compared,
            ratio,
            gains,
        };
        self.tried.push(tried.clone());
        Some(tried)
    }
}
