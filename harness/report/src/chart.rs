//! Charts, as SVG whose colours come from the page's style sheet.

use maud::{Markup, html};

const WIDTH: f64 = 440.0;
const BAR_PITCH: f64 = 20.0;
const PLOT_HEIGHT: f64 = 150.0;
/// Room for an axis's numbers.
const MARGIN: f64 = 24.0;
const COLOURS: usize = 8;
const LABEL_CHARACTERS: usize = 22;
const MOST_STEP_LABELS: usize = 8;

pub(crate) struct Bar {
    pub label: String,
    pub value: f64,
    pub interval: Option<[f64; 2]>,
}

pub struct Series {
    pub name: String,
    /// One for each step.
    pub points: Vec<Option<f64>>,
}

impl Series {
    /// Adds it to `all`, with no points, if it is not there.
    pub fn named<'a>(all: &'a mut Vec<Self>, name: &str, steps: usize) -> &'a mut Self {
        let index = all
            .iter()
            .position(|series| series.name == name)
            .unwrap_or(all.len());
        if index == all.len() {
            all.push(Self {
                name: name.into(),
                points: vec![None; steps],
            });
        }
        &mut all[index]
    }
}

pub struct Chart {
    title: String,
    plot: Plot,
}

enum Plot {
    Bars {
        unit: &'static str,
        bars: Vec<Bar>,
        mark: Option<f64>,
    },
    Lines {
        steps: Vec<String>,
        series: Vec<Series>,
    },
}

impl Chart {
    pub(crate) fn bars(
        title: &str,
        unit: &'static str,
        bars: impl IntoIterator<Item = Bar>,
    ) -> Self {
        let plot = Plot::Bars {
            unit,
            bars: bars.into_iter().collect(),
            mark: None,
        };
        Self {
            title: title.into(),
            plot,
        }
    }

    /// Draws a line across the bars.
    pub(crate) fn marking(mut self, value: f64) -> Self {
        if let Plot::Bars { mark, .. } = &mut self.plot {
            *mark = Some(value);
        }
        self
    }

    pub fn lines(title: &str, steps: Vec<String>, series: Vec<Series>) -> Self {
        Self {
            title: title.into(),
            plot: Plot::Lines { steps, series },
        }
    }

    pub(crate) fn figure(&self) -> Markup {
        let (height, drawing, legend) = match &self.plot {
            Plot::Bars { unit, bars, mark } => (
                bars.len() as f64 * BAR_PITCH + MARGIN,
                draw_bars(bars, unit, *mark),
                &[][..],
            ),
            Plot::Lines { steps, series } => (
                PLOT_HEIGHT + 1.5 * MARGIN,
                draw_lines(steps, series),
                &series[..],
            ),
        };
        html! {
            figure {
                figcaption { (self.title) }
                svg viewBox=(format!("0 0 {WIDTH} {height}")) role="img" aria-label=(self.title) { (drawing) }
                div.legend { @for (index, series) in legend.iter().enumerate() { span class=(colour(index)) { (series.name) } } }
            }
        }
    }
}

/// A linear axis that includes zero and ends at round numbers.
struct Axis {
    ticks: Vec<f64>,
    from: f64,
    to: f64,
}

impl Axis {
    fn new(values: impl Iterator<Item = f64>, from: f64, to: f64) -> Self {
        let finite = values.filter(|value| value.is_finite());
        let (low, high) = finite.fold((0.0_f64, 0.0_f64), |(low, high), v| {
            (low.min(v), high.max(v))
        });
        let high = if high > low { high } else { 1.0 };
        let power = 10_f64.powf(((high - low) / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|digit| digit * power)
            .into_iter()
            .find(|step| (high - low) / step <= 5.0);
        let step = step.unwrap_or(10.0 * power);
        let (first, last) = ((low / step).floor() as i32, (high / step).ceil() as i32);
        Self {
            ticks: (first..=last.max(first + 1))
                .map(|n| f64::from(n) * step)
                .collect(),
            from,
            to,
        }
    }

    fn at(&self, value: f64) -> f64 {
        let (low, high) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        let share = ((value - low) / (high - low)).clamp(0.0, 1.0);
        ((self.from + share * (self.to - self.from)) * 10.0).round() / 10.0
    }
}

fn short(value: f64) -> String {
    let (scale, suffix) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(scale, _)| value.abs() >= *scale)
        .unwrap_or((1.0, ""));
    format!("{}{suffix}", (value / scale * 100.0).round() / 100.0 + 0.0)
}

fn colour(index: usize) -> String {
    format!("c{}", index % COLOURS)
}

fn draw_bars(bars: &[Bar], unit: &str, mark: Option<f64>) -> Markup {
    const LABELS: f64 = 150.0;
    let values = bars
        .iter()
        .flat_map(|bar| bar.interval.into_iter().flatten().chain([bar.value]));
    let axis = Axis::new(values.chain(mark), LABELS, WIDTH - 60.0);
    let bottom = bars.len() as f64 * BAR_PITCH;
    html! {
        @for &tick in &axis.ticks {
            line.grid x1=(axis.at(tick)) x2=(axis.at(tick)) y1="0" y2=(bottom) {}
            text.tick x=(axis.at(tick)) y=(bottom + 14.0) text-anchor="middle" { (short(tick)) }
        }
        @for (index, bar) in bars.iter().enumerate() {
            @let middle = (index as f64 + 0.5) * BAR_PITCH;
            @let (zero, end) = (axis.at(0.0), axis.at(bar.value));
            text x=(LABELS - 6.0) y=(middle + 4.0) text-anchor="end" {
                title { (bar.label) }
                (bar.label.chars().take(LABEL_CHARACTERS).collect::<String>())
            }
            rect.c1 x=(zero.min(end)) y=(middle - 6.0) width=((end - zero).abs().max(1.0)) height="12" {}
            @if let Some([low, high]) = bar.interval {
                path.interval d=(format!("M{0} {1}v8m0 -4H{2}m0 -4v8", axis.at(low), middle - 4.0, axis.at(high))) {}
            }
            text x=(WIDTH) y=(middle + 4.0) text-anchor="end" { (short(bar.value)) (unit) }
        }
        @if let Some(mark) = mark { line.mark x1=(axis.at(mark)) x2=(axis.at(mark)) y1="0" y2=(bottom) {} }
    }
}

fn draw_lines(steps: &[String], series: &[Series]) -> Markup {
    const LEFT: f64 = 50.0;
    let bottom = PLOT_HEIGHT + MARGIN / 2.0;
    let axis = Axis::new(
        series
            .iter()
            .flat_map(|series| series.points.iter().flatten().copied()),
        bottom,
        MARGIN / 2.0,
    );
    let across =
        |step: usize| (LEFT + (step as f64 + 0.5) * (WIDTH - LEFT) / steps.len() as f64).round();
    html! {
        @for &tick in &axis.ticks {
            line.grid x1=(LEFT) x2=(WIDTH) y1=(axis.at(tick)) y2=(axis.at(tick)) {}
            text.tick x=(LEFT - 6.0) y=(axis.at(tick) + 4.0) text-anchor="end" { (short(tick)) }
        }
        @for (step, name) in steps.iter().enumerate().step_by(steps.len().div_ceil(MOST_STEP_LABELS).max(1)) {
            text.tick x=(across(step)) y=(bottom + 16.0) text-anchor="middle" { (name) }
        }
        @for (index, series) in series.iter().enumerate() {
            @let points = || series.points.iter().enumerate().filter_map(|(step, value)| Some((across(step), (*value)?)));
            g class=(colour(index)) {
                polyline points=(points().map(|(x, value)| format!("{x},{} ", axis.at(value))).collect::<String>()) {}
                @for (x, value) in points() {
                    circle cx=(x) cy=(axis.at(value)) r="3" { title { (series.name) ": " (short(value)) } }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_holds_zero_and_every_value() {
        let ticks = |values: &[f64]| Axis::new(values.iter().copied(), 0.0, 1.0).ticks;
        assert_eq!(ticks(&[96.3, 100.0]), [0.0, 20.0, 40.0, 60.0, 80.0, 100.0]);
        assert_eq!(ticks(&[-0.7, 1.2]), [-1.0, -0.5, 0.0, 0.5, 1.0, 1.5]);
        assert_eq!(ticks(&[f64::NAN, 0.0]).last(), Some(&1.0));
    }
}
