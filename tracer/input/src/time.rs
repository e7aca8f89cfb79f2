//! Timestamps, and whether two of them can be compared.

use std::cmp::Ordering;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, TimeDelta};

use crate::pattern;

const MONTHS: &str = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec";
/// The zones whose short name means one offset, in hours. CST, IST and BST each mean several.
const ZONES: [(&str, i64); 16] = [
    ("utc", 0),
    ("gmt", 0),
    ("cet", 1),
    ("cest", 2),
    ("eet", 2),
    ("eest", 3),
    ("hkt", 8),
    ("sgt", 8),
    ("jst", 9),
    ("kst", 9),
    ("edt", -4),
    ("est", -5),
    ("mdt", -6),
    ("mst", -7),
    ("pdt", -7),
    ("pst", -8),
];
const ZONE: &str = r" (?:utc|gmt|[ce]es?t|hkt|sgt|[jk]st|[emp][ds]t)\b";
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
            r"\d{4}[-/]\d\d[-/]\d\d,?[t _-]\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: ?[ap]m\b)?(?:z| ?[+-]\d\d:?\d\d\b|",
            ZONE,
            r")?|\b[iwef](?:\d{4}|\d{8}) \d\d:\d\d:\d\d\.\d+|",
            r"\b(?:\d\d?/\d\d?/20\d\d,?|(?:",
            MONTHS,
            r") \d\d?(?:,? 20\d\d(?:,| @)?)?) \d\d?:\d\d:\d\d(?:\.\d+)?(?: ?[ap]m\b)?(?:",
            ZONE,
            r")?(?: 20\d\d\b)?|\[ ?\d{1,10}\.\d{3,9}\]"
        );
        found.find(lower)
    }

    /// Parses what [`Time::stamp`] found.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = |text| Self::runs(text).filter_map(|run| run.parse::<u32>().ok());
        if text.starts_with('[') {
            let mut runs = Self::runs(text);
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
        let (before, after) = text.split_once(':')?;
        let mut date = Vec::from_iter(digits(before));
        let mut hour = date.pop()?;
        let (mut year, month, day) = match (
            MONTHS.split('|').position(|month| text.starts_with(month)),
            &date[..],
        ) {
            (Some(month), &[day, ref year @ ..]) => (year.first().copied(), month as u32 + 1, day),
            (
                _,
                &[year @ 100..=9999, month, day]
                | &[month @ ..=12, day, year]
                | &[day, month, year],
            ) => (Some(year), month, day),
            (_, &[date]) => (
                Some(date / 10_000).filter(|&year| year != 0),
                date / 100 % 100,
                date % 100,
            ),
            _ => return None,
        };
        let (clock, rest) = after.split_at_checked("00:00".len())?;
        let [minute, second] = [&clock[..2], &clock[3..]].map(|run| run.parse().ok());
        let fraction = rest
            .strip_prefix(['.', ','])
            .and_then(|rest| Self::runs(rest).next());
        let rest = &rest[fraction.map_or(0, |run| run.len() + 1)..];
        if let Some(half) = ["am", "pm"]
            .iter()
            .position(|half| rest.trim_start().starts_with(half))
        {
            hour = hour % 12 + 12 * half as u32;
        }
        let number = Self::runs(rest).collect::<String>().parse::<u32>().ok();
        let offset = match (number, rest.contains('+'), rest.contains('-')) {
            (Some(zone), true, _) => Some(i64::from(zone / 100 * 60 + zone % 100)),
            (Some(zone), _, true) => Some(-i64::from(zone / 100 * 60 + zone % 100)),
            _ => {
                year = year.or(number);
                let zone = ZONES
                    .iter()
                    .find(|(name, _)| rest.split(' ').any(|word| word == *name));
                zone.map(|(_, hours)| hours * 60)
                    .or(rest.ends_with('z').then_some(0))
            }
        };
        let clock = match (year, offset) {
            (None, _) => Clock::Yearless,
            (_, None) => Clock::Local,
            _ => Clock::Utc,
        };
        let date = NaiveDate::from_ymd_opt(year.map_or(ANY_YEAR, |year| year as i32), month, day)?;
        let at = date.and_hms_opt(hour, minute?, second?)?;
        Self::new(
            clock,
            at.checked_sub_signed(TimeDelta::minutes(offset.unwrap_or(0)))?,
            fraction,
        )
    }

    /// The stamp of a count of seconds since 1970, or of thousandths, millionths or billionths.
    pub fn stamp_of_count(count: &str) -> Option<String> {
        let digits = count.replacen('.', "", 1);
        let (seconds, fraction) = digits
            .split_at_checked(10)
            .filter(|_| count.find('.').is_none_or(|at| at >= 10))?;
        let is_count =
            digits.bytes().all(|byte| byte.is_ascii_digit()) && seconds.starts_with(['1', '2']);
        is_count.then(|| format!("[{seconds}.{fraction:0<3.9}]"))
    }

    /// Whether it can be compared with the time of any other host.
    pub fn is_universal(self) -> bool {
        self.clock == Clock::Utc
    }

    fn runs(text: &str) -> impl Iterator<Item = &str> {
        text.split(|c: char| !c.is_ascii_digit())
            .filter(|run| !run.is_empty())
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
