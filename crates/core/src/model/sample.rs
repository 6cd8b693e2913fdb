//! Draws points from a posterior by sequential Monte Carlo. The seed is fixed, so the same evidence gives
//! the same points, and a resumed run goes on as the interrupted one would have.

use fastrand::Rng;

use crate::stats::largest;

const POINTS: usize = 128;
/// The evidence is let in by so many stages, each of which gives it half as much weight again.
const STAGES: i32 = 16;
const MOVES_IN_A_STAGE: usize = 10;

#[derive(Clone, Copy)]
struct Point<const N: usize> {
    at: [f64; N],
    log_likelihood: f64,
}

fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

/// Before any evidence, each coordinate is a standard normal.
pub fn posterior<const N: usize>(log_likelihood: impl Fn(&[f64; N]) -> f64) -> Vec<[f64; N]> {
    let mut rng = Rng::with_seed(0);
    let point = |at: [f64; N]| Point {
        at,
        log_likelihood: log_likelihood(&at),
    };
    let mut points: Vec<Point<N>> = (0..POINTS)
        .map(|_| point(std::array::from_fn(|_| normal(&mut rng))))
        .collect();
    let mut weight = 0.0;
    for stage in 1..=STAGES {
        let next = 1.5f64.powi(stage - STAGES);
        points = resample(&points, next - weight);
        weight = next;
        let height = |point: &Point<N>| {
            weight * point.log_likelihood - point.at.iter().map(|z| z * z).sum::<f64>() / 2.0
        };
        for index in (0..POINTS).cycle().take(POINTS * MOVES_IN_A_STAGE) {
            let moved = point(propose(&points, index, &mut rng));
            if rng.f64().ln() < height(&moved) - height(&points[index]) {
                points[index] = moved;
            }
        }
    }
    points.iter().map(|point| point.at).collect()
}

/// Copies of the points, in proportion to their likelihood to this power.
fn resample<const N: usize>(points: &[Point<N>], power: f64) -> Vec<Point<N>> {
    let top = largest(points.iter().map(|it| it.log_likelihood)).unwrap_or(0.0);
    let mut total = 0.0;
    let add = |it: &Point<N>| {
        total += (power * (it.log_likelihood - top)).exp();
        total
    };
    let sums: Vec<f64> = points.iter().map(add).collect();
    let at = |place: usize| (place as f64 + 0.5) / POINTS as f64 * total;
    (0..POINTS)
        .map(|place| points[sums.partition_point(|&sum| sum < at(place))])
        .collect()
}

/// A step along the gap between two other points, which suits the shape of the posterior. Or a step in one
/// coordinate, which parts copies and finds what the evidence leaves free.
fn propose<const N: usize>(points: &[Point<N>], index: usize, rng: &mut Rng) -> [f64; N] {
    let mut at = points[index].at;
    let length = rng.f64().powi(2);
    if rng.bool() {
        let (from, to) = (
            points[rng.usize(..POINTS)].at,
            points[rng.usize(..POINTS)].at,
        );
        for (z, (from, to)) in at.iter_mut().zip(from.iter().zip(to)) {
            *z += length * (to - from);
        }
    } else {
        at[rng.usize(..N)] += 3.0 * length * normal(rng);
    }
    at
}
