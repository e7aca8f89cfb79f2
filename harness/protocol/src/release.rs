//! Which drivers a scenario, a fault or an expectation is written for.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{environment::Environment, error::Result, provider::Provider};

/// Such as ["rxe"], ["siw>=6.8"] or ["not siw<6.8"]. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct Providers(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
struct Term {
    excludes: bool,
    provider: Provider,
    /// The releases of Linux that it holds for.
    releases: std::ops::Range<Series>,
}

type Series = (u32, u32);

/// The driver on a target.
#[derive(Clone, Copy)]
pub struct DriverRelease {
    pub provider: Provider,
    pub series: Series,
}

impl From<&Environment> for DriverRelease {
    fn from(environment: &Environment) -> Self {
        Self {
            provider: environment.provider,
            series: series(&environment.kernel).unwrap_or_default(),
        }
    }
}

impl Providers {
    /// Whether the list takes in this driver.
    pub fn include(&self, driver: DriverRelease) -> bool {
        let names = |term: &Term| {
            term.provider == driver.provider && term.releases.contains(&driver.series)
        };
        let terms = |excludes| self.0.iter().filter(move |term| term.excludes == excludes);
        (terms(false).next().is_none() || terms(false).any(names)) && !terms(true).any(names)
    }
}

impl TryFrom<String> for Term {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let excluded = text.trim().strip_prefix("not ");
        let term = excluded.unwrap_or(&text).replace(' ', "");
        let (name, bound) = term.split_at(term.find(['<', '>', '=']).unwrap_or(term.len()));
        let provider = name.parse()?;
        let after = |sign| {
            let number: &str = bound.strip_prefix(sign)?;
            series(number).filter(|(major, minor)| number == format!("{major}.{minor}"))
        };
        let (first, last) = ((0, 0), (u32::MAX, 0));
        let releases = match (after(">="), after("<")) {
            (Some(series), _) => series..last,
            (_, Some(series)) => first..series,
            _ if bound.is_empty() => first..last,
            _ => return Err(format!("write `{name}>=6.8` or `{name}<6.8`, not `{term}`")),
        };
        Ok(Self {
            excludes: excluded.is_some(),
            provider,
            releases,
        })
    }
}

/// The major and minor number that a kernel's release starts with.
pub fn series(release: &str) -> Option<Series> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_choose_drivers_and_releases() {
        let drivers = [
            (Provider::Rxe, (6, 1)),
            (Provider::Siw, (6, 1)),
            (Provider::Siw, (6, 8)),
            (Provider::Siw, (6, 12)),
        ];
        for (terms, expected) in [
            ("[]", [true; 4]),
            (r#"["RXE"]"#, [true, false, false, false]),
            (r#"["rxe", "siw >= 6.8"]"#, [true, false, true, true]),
            (r#"["siw<6.8"]"#, [false, true, false, false]),
            (r#"["not siw<6.12"]"#, [true, false, false, true]),
        ] {
            let providers: Providers = serde_json::from_str(terms).unwrap();
            let found = drivers
                .map(|(provider, series)| providers.include(DriverRelease { provider, series }));
            assert_eq!(found, expected, "{terms}");
        }
        for (term, complaint) in [
            ("sw", "did you mean `siw`?"),
            ("siw>6.8", "write `siw>=6.8`"),
            ("siw<6.8.2", "write"),
        ] {
            let refusal = Term::try_from(term.to_owned()).unwrap_err();
            assert!(refusal.contains(complaint), "{refusal}");
        }
    }
}
