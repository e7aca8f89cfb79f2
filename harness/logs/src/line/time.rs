//! Timestamps, and whether two of them can be compared.

use std::cmp::Ordering;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, TimeDelta};

use crate::pattern::pattern;

const MONTHS: &str = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec";
/// Stands in for a year that a line does not give. It has a 29 February.
const ANY_YEAR: i32 = 2000;
const WIDEST_ZONE: TimeDelta = TimeDelta::hours(14);
const HALF_YEAR: TimeDelta = TimeDelta::days(183);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Clock {
    Utc,
    /// In a zone that the line does not give.
    Local,
    /// The same, and with no year.
    Yearless,
    /// Since one host booted.
    Uptime,
}

/// A line's timestamp, with its clock and precision.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    clock: Clock,
    at: NaiveDateTime,
    /// The step of its last digit.
    step: TimeDelta,
}

impl Time {
    /// Returns a time since the host booted.
    pub fn uptime(nanoseconds: u64) -> Self {
        Self {
            clock: Clock::Uptime,
            at: DateTime::from_timestamp_nanos(nanoseconds as i64).naive_utc(),
            step: TimeDelta::nanoseconds(1),
        }
    }

    /// Finds the first timestamp in a lower-case line.
    pub fn stamp(lower: &str) -> Option<&str> {
        let found = pattern!(
            r"\d{4}[-/]\d\d[-/]\d\d[t _-]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:z| utc| ?[+-]\d\d:?\d\d\b)?|",
            r"\b[iwef](?:\d{4}|\d{8}) \d\d:\d\d:\d\d\.\d+|",
            r"\b(?:",
            MONTHS,
            r") \d\d? \d\d:\d\d:\d\d(?:\.\d+)?(?: 20\d\d\b)?|",
            r"\[ ?\d{1,10}\.\d{3,9}\]"
        );
        found.find(lower)
    }

    /// Parses what [`Time::stamp`] found.
    pub fn parse(text: &str) -> Option<Self> {
        let mut runs = text
            .split(|c: char| !c.is_ascii_digit())
            .filter(|run| !run.is_empty());
        let number = |run: &str| run.parse::<u32>().ok();
        let has_fraction = text.contains(['.', ',']);
        if text.starts_with('[') {
            let seconds = runs.next()?.parse().ok()?;
            let clock = if seconds >= 1_000_000_000 {
                Clock::Utc
            } else {
                Clock::Uptime
            };
            return Self::new(
                clock,
                DateTime::from_timestamp(seconds, 0)?.naive_utc(),
                runs.next(),
            );
        }
        let first = runs.next()?;
        let (mut year, month, day) =
            match MONTHS.split('|').position(|month| text.starts_with(month)) {
                Some(month) => (None, month as u32 + 1, number(first)?),
                None if text.starts_with(first) => {
                    (number(first), number(runs.next()?)?, number(runs.next()?)?)
                }
                None => {
                    let date = number(first)?;
                    (
                        Some(date / 10_000).filter(|&year| year != 0),
                        date / 100 % 100,
                        date % 100,
                    )
                }
            };
        let [hour, minute, second] = [(); 3].map(|()| number(runs.next()?));
        let fraction = has_fraction.then(|| runs.next()).flatten();
        let rest = number(&runs.collect::<String>());
        let offset = match (year, rest) {
            (None, _) => {
                year = rest;
                None
            }
            (_, Some(zone)) => Some(
                i64::from(zone / 100 * 60 + zone % 100) * if text.contains('+') { 1 } else { -1 },
            ),
            (_, None) => text.ends_with(['z', 'c']).then_some(0),
        };
        let clock = match (year, offset) {
            (None, _) => Clock::Yearless,
            (_, None) => Clock::Local,
            _ => Clock::Utc,
        };
        let date = NaiveDate::from_ymd_opt(year.map_or(ANY_YEAR, |year| year as i32), month, day)?;
        let at = date.and_hms_opt(hour?, minute?, second?)?;
        Self::new(
            clock,
            at.checked_sub_signed(TimeDelta::minutes(offset.unwrap_or(0)))?,
            fraction,
        )
    }

    fn new(clock: Clock, whole: NaiveDateTime, fraction: Option<&str>) -> Option<Self> {
        let digits = fraction.map_or("", |digits| &digits[..digits.len().min(9)]);
        let step = 10_i64.pow(9 - digits.len() as u32);
        Some(Self {
            clock,
            at: whole
                .checked_add_signed(TimeDelta::nanoseconds(digits.parse().unwrap_or(0) * step))?,
            step: TimeDelta::nanoseconds(step),
        })
    }

    /// Orders two times, unless their clocks' offset is unknown or their precision is too low.
    pub fn compare(self, other: Self, is_one_file: bool) -> Option<Ordering> {
        let either = |clock| self.clock == clock || other.clock == clock;
        let is_one_clock = self.clock == other.clock;
        if either(Clock::Uptime) && !(is_one_clock && is_one_file) {
            return None;
        }
        let gap = match either(Clock::Yearless) {
            true => Some(self.at.with_year(ANY_YEAR)? - other.at.with_year(ANY_YEAR)?)
                .filter(|gap| gap.abs() < HALF_YEAR)?,
            false => self.at - other.at,
        };
        let earlier = if gap < TimeDelta::zero() { self } else { other };
        let doubt = if either(Clock::Utc) && !is_one_clock {
            WIDEST_ZONE
        } else {
            earlier.step
        };
        (gap.abs() >= doubt).then(|| gap.cmp(&TimeDelta::zero()))
    }
}
