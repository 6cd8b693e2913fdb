//! What the charts share. Places are percentages of the plot, so it fills any width and its text keeps its size.

use maud::{Markup, html};
use orchestrate_core::text;

/// Told apart by shape as well as by colour.
const SHAPES: [&str; 7] = [
    "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "M-3.5-3.5h7v7h-7z",
    "M0-5l4.8 8.5h-9.6z",
    "M0-5l5 5l-5 5l-5-5z",
    "M0 5l4.8-8.5h-9.6z",
    "M-1.6-5h3.2v3.4h3.4v3.2h-3.4v3.4h-3.2v-3.4h-3.4v-3.2h3.4z",
    "M5 0l-8.5 4.8v-9.6z",
];
pub const MOST_SERIES: usize = SHAPES.len();
const MOST_TICKS: usize = 8;

pub fn percent(place: f64) -> String {
    format!("{place:.2}%")
}

pub struct Axis {
    pub title: &'static str,
    pub from: f64,
    pub to: f64,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From zero to a round number at or above `most`.
    pub fn up_to(title: &'static str, most: f64) -> Self {
        let most = if most.is_normal() { most } else { 1.0 };
        let power = 10f64.powf((most / 5.0).log10().floor());
        let step = [1.0, 2.0, 2.5, 5.0]
            .map(|n| n * power)
            .into_iter()
            .find(|step| most / step <= 6.0);
        let step = step.unwrap_or(10.0 * power);
        let last = (most / step).ceil();
        let show = |value: f64| match value {
            _ if step.fract() == 0.0 => text::whole(value),
            _ => ((value * 1e9).round() / 1e9).to_string(),
        };
        let ticks = (0..=last as u32)
            .map(|n| f64::from(n) * step)
            .map(|value| (value, show(value)))
            .collect();
        Self {
            title,
            from: 0.0,
            to: last * step,
            ticks,
        }
    }

    /// Over these ticks, which rise. Those that would crowd each other are left out.
    pub fn through(title: &'static str, all: Vec<(f64, String)>) -> Self {
        let end = |tick: Option<&(f64, String)>| tick.map_or(0.0, |it| it.0);
        let (first, last) = (end(all.first()), end(all.last()));
        let mut ticks: Vec<(f64, String)> = Vec::new();
        for tick in all {
            let gap = (last - first) / MOST_TICKS as f64;
            if ticks.last().is_none_or(|before| tick.0 - before.0 >= gap) {
                ticks.push(tick);
            }
        }
        let margin = ((last - first) * 0.04).max(0.2);
        Self {
            title,
            from: first - margin,
            to: last + margin,
            ticks,
        }
    }

    fn place(&self, value: f64) -> f64 {
        (100.0 * (value - self.from) / (self.to - self.from)).clamp(0.0, 100.0)
    }
}

pub struct Plot {
    pub x: Axis,
    pub y: Axis,
}

impl Plot {
    pub fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (self.x.place(x), 100.0 - self.y.place(y))
    }

    /// Draws `content` with the point as its origin, in pixels.
    pub fn at(&self, point: (f64, f64), content: Markup) -> Markup {
        let (x, y) = self.place(point);
        html! { svg x=(percent(x)) y=(percent(y)) { (content) } }
    }

    pub fn segment(&self, class: &str, from: (f64, f64), to: (f64, f64)) -> Markup {
        let ((x1, y1), (x2, y2)) = (self.place(from), self.place(to));
        html! { line class=(class) x1=(percent(x1)) y1=(percent(y1)) x2=(percent(x2)) y2=(percent(y2)) {} }
    }

    pub fn line(&self, class: &str, points: impl Iterator<Item = (f64, f64)>) -> Markup {
        let points: Vec<String> = points
            .map(|point| self.place(point))
            .map(|(x, y)| format!("{x:.1},{y:.1}"))
            .collect();
        html! { svg viewBox="0 0 100 100" preserveAspectRatio="none" { polyline class=(class) points=(points.join(" ")) {} } }
    }

    pub fn frame(&self, description: &str, content: Markup) -> Markup {
        html! {
            div.plot {
                svg role="img" aria-label=(description) {
                    @for (value, words) in &self.y.ticks {
                        (self.segment("rule", (self.x.from, *value), (self.x.to, *value)))
                        text.tick.end x="-8" y=(percent(100.0 - self.y.place(*value))) dy="4" { (words) }
                    }
                    @for (value, words) in &self.x.ticks {
                        text.tick.middle x=(percent(self.x.place(*value))) y="100%" dy="18" { (words) }
                    }
                    text.tick x="-44" y="-14" { (self.y.title) }
                    text.tick.middle x="50%" y="100%" dy="36" { (self.x.title) }
                    (content)
                }
            }
        }
    }
}

pub fn marker(series: usize) -> Markup {
    html! { path.marker d=(SHAPES[series % MOST_SERIES]) {} }
}

/// The ring around the recommended cell.
pub fn ring() -> Markup {
    html! { circle.ring r="9" {} }
}

/// One entry of a legend.
pub fn key(class: &str, sample: Markup, words: &str) -> Markup {
    html! { li { svg class=(class) viewBox="-11 -11 22 22" aria-hidden="true" { (sample) } (words) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_covers_its_values_in_a_few_round_steps() {
        let labels = |most| {
            Axis::up_to("", most)
                .ticks
                .into_iter()
                .map(|tick| tick.1)
                .collect::<Vec<_>>()
        };
        assert_eq!(
            labels(1272.0),
            ["0", "250", "500", "750", "1,000", "1,250", "1,500"]
        );
        assert_eq!(labels(0.35), ["0", "0.1", "0.2", "0.3", "0.4"]);
        for most in [0.0, 1e-7, 1.0, 59.0, 1e300, f64::INFINITY] {
            assert!((3..=8).contains(&labels(most).len()), "{most}");
        }
    }
}
