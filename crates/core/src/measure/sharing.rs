//! Which ranks have batches of their own. In tensor or pipeline parallelism several ranks work on one
//! batch, which must count once.

use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub struct Sharing {
    /// What each rank that has told trained on first. `None` for a rank with no loader.
    data: BTreeMap<u32, Option<String>>,
}

impl Sharing {
    pub fn learn(&mut self, rank: u32, data: Option<String>) {
        self.data.insert(rank, data);
    }

    /// Whether some ranks load the batches for the others.
    pub fn some_load_nothing(&self) -> bool {
        self.data.values().any(Option::is_none) && self.data.values().any(Option::is_some)
    }

    /// Whether the rank's samples are to be added. Of ranks with the same batches, the first one's are.
    pub fn counts(&self, rank: u32) -> bool {
        match self.data.get(&rank) {
            None => true,
            Some(None) => !self.some_load_nothing(),
            Some(data) => self.data.range(..rank).all(|(_, earlier)| earlier != data),
        }
    }

    /// How many ranks work on another rank's batches.
    pub fn followers(&self) -> u32 {
        self.data.keys().filter(|&&rank| !self.counts(rank)).count() as u32
    }
}
