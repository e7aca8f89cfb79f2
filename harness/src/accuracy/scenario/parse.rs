//! The scenario file format.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::{
    Campaign, Goal, Listed, Order, Providers, Scenario, VERSION, Work,
    diagnose::{Source, decode},
    expect::{ExpectTable, expect},
    setting::{self, CommandLine, RemedyTable},
};
use crate::{
    accuracy::{
        Fault, Mechanism, Site, Trigger, Value,
        fault::{parse_errno, parse_values},
        suggest::did_you_mean,
    },
    error::Result,
    workload::{self, Conditions, Kind, Request, Size, Spec},
};

const DEFAULT_TIMEOUT_S: u32 = 120;

pub(super) type Maybe<T> = Option<Spanned<T>>;

#[derive(Deserialize)]
struct Versioned {
    version: Maybe<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    providers: Providers,
    workload: Maybe<String>,
    command: Maybe<CommandLine>,
    request: Maybe<Request>,
    conditions: Maybe<Conditions>,
    remedy: Maybe<RemedyTable>,
    iterations: Maybe<u32>,
    threads: Maybe<u32>,
    processes: Maybe<u32>,
    size: Maybe<Size>,
    order: Maybe<Order>,
    bystander: Maybe<bool>,
    timeout_s: Maybe<u32>,
    campaign: Maybe<CampaignTable>,
    #[serde(default)]
    fault: Vec<Spanned<FaultTable>>,
    #[serde(default)]
    expect: Vec<Spanned<ExpectTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FaultTable {
    site: Spanned<Words>,
    value: Spanned<Words>,
    #[serde(default)]
    trigger: Trigger,
    mechanism: Maybe<Mechanism>,
    under: Option<Site>,
    #[serde(default)]
    teardown: bool,
    #[serde(default)]
    providers: Providers,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CampaignTable {
    workloads: Maybe<Words>,
    errnos: Spanned<Words>,
    per_site: Spanned<u32>,
    sample: Maybe<u32>,
    #[serde(default)]
    min_faults: u64,
    min_exact: Maybe<f64>,
    #[serde(default)]
    except: BTreeMap<Site, String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name in quotes, or a number")]
pub(super) enum Word {
    Text(String),
    Number(i64),
}

impl Word {
    pub(super) fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name in quotes, or a list of them")]
pub(super) enum Words {
    One(Word),
    Many(Vec<Word>),
}

impl Words {
    pub(super) fn each<T>(
        &self,
        convert: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        match self {
            Self::One(word) => Ok(vec![convert(&word.text())?]),
            Self::Many(words) if words.is_empty() => Err("the list is empty".into()),
            Self::Many(words) => words.iter().map(|word| convert(&word.text())).collect(),
        }
    }

    fn values(&self) -> Result<Vec<Value>, String> {
        let words = self.each(|word| Ok(word.to_owned()))?;
        parse_values(words.iter().map(String::as_str))
    }
}

/// Reads a scenario. Its sites are checked later, against the target's kernel.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Scenario> {
    let text = &decode(name, bytes)?;
    let source = Source { name, text };
    // A newer file may have keys that this release would call mistakes.
    if let Some(version) = source.read::<Versioned>()?.version {
        source.check(&version, |&version| match version {
            1..=VERSION => Ok(()),
            0 => Err("versions start at 1".into()),
            _ => Err(format!(
                "version {version} needs a newer rdmalab: this one reads up to version {VERSION}"
            )),
        })?;
    }
    let file: File = source.read()?;
    let work = match &file.campaign {
        Some(table) => campaign(&source, &file, table.get_ref())?,
        None => listed(&source, &file)?,
    };
    let injects = file.campaign.is_some() || !file.fault.is_empty();
    let bystander = file.bystander.as_ref().filter(|flag| *flag.get_ref());
    if let Some(flag) = bystander.filter(|_| !injects) {
        return Err(source.error(flag.span(), "a bystander needs a fault to stand by"));
    }
    if let Some(flag) = bystander.filter(|_| file.command.is_some() || file.conditions.is_some()) {
        return Err(source.error(
            flag.span(),
            "a bystander goes with a built-in workload, and no conditions",
        ));
    }
    let remedy = match (&file.remedy, &work) {
        (Some(table), Work::Listed { workload, .. }) if !injects => {
            Some(setting::remedy(&source, table, workload)?)
        }
        (Some(table), _) => {
            return Err(source.error(table.span(), "no remedy cures an injected fault"));
        }
        (None, _) => None,
    };
    let expects = file.expect.iter();
    Ok(Scenario {
        name: name.to_owned(),
        work,
        remedy,
        bystander: bystander.is_some(),
        timeout_s: positive(&source, &file.timeout_s)?.unwrap_or(DEFAULT_TIMEOUT_S),
        expects: expects
            .map(|table| expect(&source, table, injects, file.command.is_some()))
            .collect::<Result<_>>()?,
        providers: file.providers,
    })
}

fn at_least_one(&number: &u32) -> Result<u32, String> {
    match number {
        0 => Err("this must be 1 or more".into()),
        _ => Ok(number),
    }
}

fn positive(source: &Source, number: &Maybe<u32>) -> Result<Option<u32>> {
    let checked = number.as_ref().map(|n| source.check(n, at_least_one));
    checked.transpose()
}

pub(super) fn known_workload(name: &str) -> Result<String, String> {
    if workload::find(name).is_some() {
        return Ok(name.to_owned());
    }
    let hint = match did_you_mean(name, workload::names()) {
        none if none.is_empty() => {
            let names: Vec<_> = workload::names().collect();
            format!("; there are {}", names.join(", "))
        }
        hint => hint,
    };
    Err(format!("unknown workload `{name}`{hint}"))
}

fn listed(source: &Source, file: &File) -> Result<Work> {
    let mut workload = match (&file.workload, &file.command) {
        (Some(name), None) => Spec::new(&source.check(name, |name| known_workload(name))?),
        (None, Some(command)) => source.check(command, CommandLine::spec)?,
        (Some(_), Some(command)) => {
            return Err(source.error(command.span(), "give a `workload` or a `command`, not both"));
        }
        (None, None) => {
            return Err(source.error(
                0..0,
                "a scenario needs a `workload`, a `command` or a [campaign]",
            ));
        }
    };
    // One key at a time, so that the line of the wrong one is known.
    type Set = fn(&mut Spec, u32);
    let counts: [(_, Set); 3] = [
        (&file.iterations, |spec, n| spec.iterations = n),
        (&file.threads, |spec, n| spec.threads = n),
        (&file.processes, |spec, n| spec.processes = n),
    ];
    for (count, set) in counts {
        if let Some(count) = count {
            set(&mut workload, *count.get_ref());
            source.check(count, |_| workload.validate())?;
        }
    }
    if let Some(size) = &file.size {
        workload.size = Some(*size.get_ref());
        source.check(size, |_| workload.validate())?;
    }
    if let Some(request) = &file.request {
        workload.request = request.get_ref().clone();
        source.check(request, |_| workload.validate())?;
    }
    if let Some(conditions) = &file.conditions {
        workload.conditions = conditions.get_ref().clone();
        source.check(conditions, |_| workload.validate())?;
    }
    let mut faults = Vec::new();
    for table in &file.fault {
        faults.extend(fault(source, table.get_ref())?);
    }
    let order = file.order.as_ref().map(|order| *order.get_ref());
    Ok(Work::Listed {
        workload,
        faults,
        order: order.unwrap_or_default(),
    })
}

fn fault(source: &Source, table: &FaultTable) -> Result<Vec<Listed>> {
    let values = source.check(&table.value, Words::values)?;
    if let Some(mechanism) = &table.mechanism
        && *mechanism.get_ref() == Mechanism::FmodRet
        && let Some(zero) = values.iter().find(|value| value.bits() == 0)
    {
        let why =
            format!("fmod_ret cannot return `{zero}`: to it, zero means \"run the function\"");
        return Err(source.error(mechanism.span(), why));
    }
    let sites = source.check(&table.site, |sites| sites.each(str::parse::<Site>))?;
    let listed = sites.into_iter().map(|site| {
        let fault = Fault {
            mechanism: table.mechanism.as_ref().map(|forced| *forced.get_ref()),
            teardown: table.teardown,
            under: table.under.clone(),
            source: source.place(table.site.span()),
            ..Fault::new(site, values.clone(), table.trigger)
        };
        Ok(Listed {
            fault: source.check(&table.site, |_| fault.checked())?,
            providers: table.providers.clone(),
        })
    });
    listed.collect()
}

fn campaign(source: &Source, file: &File, table: &CampaignTable) -> Result<Work> {
    let counts = [&file.iterations, &file.threads, &file.processes];
    let mut chosen = (counts.into_iter().flatten().map(Spanned::span))
        .chain(file.workload.iter().map(Spanned::span))
        .chain(file.command.iter().map(Spanned::span))
        .chain(file.request.iter().map(Spanned::span))
        .chain(file.conditions.iter().map(Spanned::span))
        .chain(file.size.iter().map(Spanned::span))
        .chain(file.order.iter().map(Spanned::span))
        .chain(file.fault.iter().map(Spanned::span));
    if let Some(span) = chosen.next() {
        return Err(source.error(span, "a campaign chooses this itself"));
    }
    let workloads = match &table.workloads {
        Some(names) => source.check(names, |names| names.each(known_workload))?,
        None => (workload::all().iter())
            .filter(|workload| workload.kind == Kind::Healthy)
            .map(|workload| workload.name.to_owned())
            .collect(),
    };
    let exact = table.min_exact.as_ref().map(|share| {
        source.check(share, |share| match share {
            0.0..=1.0 => Ok(*share),
            _ => Err("this is a share, from 0 to 1".into()),
        })
    });
    Ok(Work::Campaign(Campaign {
        workloads,
        errnos: source.check(&table.errnos, |words| {
            words.each(parse_errno).and_then(|_| words.values())
        })?,
        per_site: source.check(&table.per_site, at_least_one)?,
        sample: positive(source, &table.sample)?,
        except: table.except.clone(),
        goal: Goal {
            faults: table.min_faults,
            exact: exact.transpose()?.unwrap_or_default(),
        },
    }))
}
