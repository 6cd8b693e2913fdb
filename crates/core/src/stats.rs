//! The few statistics that the stopping rule and the ranking share.

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, n) = values
        .into_iter()
        .fold((0.0, 0u32), |(sum, n), value| (sum + value, n + 1));
    (n > 0).then(|| sum / f64::from(n))
}

pub fn largest(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    values.into_iter().reduce(f64::max)
}

/// The higher of two figures, or the one that is known.
pub fn higher<T: PartialOrd>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter()
        .chain(b)
        .reduce(|a, b| if b > a { b } else { a })
}

/// The lower median, so that a slow half does not pass for typical.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// The sum of squared distances from the mean.
pub fn scatter(values: &[f64]) -> f64 {
    let centre = mean(values.iter().copied()).unwrap_or(0.0);
    values.iter().map(|value| (value - centre).powi(2)).sum()
}

/// Student's t for a two-sided 95% interval.
pub fn t95(freedom: usize) -> f64 {
    const SMALL: [f64; 5] = [12.71, 4.30, 3.18, 2.78, 2.57];
    SMALL
        .get(freedom.max(1) - 1)
        .copied()
        .unwrap_or(1.96 + 2.8 / freedom as f64)
}

/// The least-squares line through the points, as (intercept, slope).
pub fn line(points: &[(f64, f64)]) -> Option<(f64, f64)> {
    let (x0, y0) = (
        mean(points.iter().map(|p| p.0))?,
        mean(points.iter().map(|p| p.1))?,
    );
    let spread: f64 = points.iter().map(|(x, _)| (x - x0).powi(2)).sum();
    let slope = points.iter().map(|(x, y)| (x - x0) * (y - y0)).sum::<f64>() / spread;
    (spread > 0.0).then_some((y0 - slope * x0, slope))
}
