//! Divides a machine's cores among trials that run side by side, and says when a share was too small.

use std::collections::BTreeSet;

use crate::cell::Cell;
use crate::failure::{Crowding, handling};
use crate::outcome::Outcome;

/// A trial that used this much of its share may have wanted more.
const EXHAUSTED: f64 = 0.85;

/// What each of several equal slots can count on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CoreShare {
    /// A fraction where there are fewer cores than slots.
    cores: f64,
    /// Each rank has loader workers of its own.
    ranks: u32,
}

impl CoreShare {
    pub fn new(usable_cores: u32, slots: usize, ranks: u32) -> Self {
        let each = f64::from(usable_cores) / slots as f64;
        Self {
            cores: if each >= 1.0 { each.floor() } else { each },
            ranks,
        }
    }

    /// None if there are too few cores for each slot to have one.
    pub fn own_cores(self) -> Option<usize> {
        (self.cores >= 1.0).then_some(self.cores as usize)
    }

    /// A core for each worker. Less than a core still passes for one, since `crowding` catches what that costs.
    pub fn most_workers(self) -> u32 {
        self.cores.ceil() as u32 / self.ranks
    }

    pub fn fits(self, cell: &Cell) -> bool {
        cell.num_workers <= self.most_workers()
    }

    pub fn crowding(self, outcome: &Outcome) -> Option<Crowding> {
        let processes = f64::from(outcome.num_workers + 1) * f64::from(self.ranks);
        let busy_cores = outcome.usage.avg_cpu_pct.unwrap_or(0.0) / 100.0;
        match outcome.cause() {
            Some(cause) => handling(cause).crowding,
            None if processes > self.cores && busy_cores >= EXHAUSTED * self.cores => {
                Some(Crowding::UsedAllItsCores)
            }
            None => None,
        }
    }

    /// The cores of each slot. `near` has those that are close to each slot's GPUs, where known.
    /// With too few cores, every slot gets them all.
    pub fn divide(self, cores: &[usize], near: &[BTreeSet<usize>]) -> Vec<Vec<usize>> {
        let Some(each) = self.own_cores() else {
            return vec![cores.to_vec(); near.len()];
        };
        let mut free = cores.to_vec();
        let mut slots = vec![Vec::new(); near.len()];
        // No slot takes a far core before every slot has had its near ones.
        for only_near in [true, false] {
            for (slot, near) in slots.iter_mut().zip(near) {
                let wanted = free.iter().filter(|core| !only_near || near.contains(core));
                let taken: Vec<usize> = wanted.take(each - slot.len()).copied().collect();
                free.retain(|core| !taken.contains(core));
                slot.extend(taken);
                slot.sort_unstable();
            }
        }
        slots
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_cores_go_first_and_no_core_goes_twice() {
        let cores: Vec<usize> = (0..9).collect();
        let (low, high) = (BTreeSet::from([0, 1, 2]), BTreeSet::from([6, 7, 8]));
        let slots =
            CoreShare::new(9, 4, 1).divide(&cores, &[BTreeSet::new(), high.clone(), high, low]);
        assert_eq!(slots, [[2, 3], [6, 7], [4, 8], [0, 1]]);
    }

    #[test]
    fn too_few_cores_are_shared() {
        let share = CoreShare::new(2, 4, 1);
        assert_eq!(
            share.divide(&[4, 5], &vec![BTreeSet::new(); 4]),
            [[4, 5]; 4]
        );
        assert!(share.fits(&Cell::new(8, 1)) && !share.fits(&Cell::new(8, 2)));
    }

    #[test]
    fn the_workers_of_every_rank_count() {
        assert_eq!(CoreShare::new(32, 2, 4).most_workers(), 4);
    }

    #[test]
    fn only_a_trial_that_could_have_used_more_cores_is_crowded() {
        let crowded = |workers, cpu| {
            let mut outcome = Outcome::of(&Cell::new(8, workers));
            outcome.usage.avg_cpu_pct = Some(cpu);
            CoreShare::new(16, 4, 1).crowding(&outcome).is_some()
        };
        assert_eq!(
            [crowded(4, 395.0), crowded(4, 200.0), crowded(3, 395.0)],
            [true, false, false]
        );
    }
}
