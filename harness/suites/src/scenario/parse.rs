//! From a scenario's file to a scenario.

use rdmalab_protocol::{
    DEFAULT_TIMEOUT_S, Fault, Goal, MOST_FAULTS, Mechanism, Result, Trigger, Value,
    input::{Located, Maybe, Source},
    parse_errno, parse_values, parse_values_at, within,
    workload::{self, Client, Kind, Spec, known_workload},
};

use super::{
    definition::{Campaign, Listed, Order, Scenario, VERSION, Work},
    expect::{Runs, expect},
    format::{CampaignTable, CommandLine, FaultTable, File, Words},
    setting,
};

const LONGEST_TIMEOUT_S: u32 = 24 * 60 * 60;
const MOST_FIRINGS_PER_SITE: u32 = 100_000;

fn values(words: &Words) -> Result<Vec<Value>, String> {
    let words = words.each(|word| Ok(word.to_owned()))?;
    parse_values(words.iter().map(String::as_str))
}

/// Reads a scenario. Its sites are checked later, against the target's kernel.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Scenario> {
    read(&Source::new(name, bytes)?)
}

/// Reads a scenario from a file's text.
pub fn read(source: &Source) -> Result<Scenario> {
    let file: File = source.read(VERSION)?;
    let clients = (file.clients.as_ref())
        .map(|names| source.check(names, |names| names.each(str::parse::<Client>)))
        .transpose()?
        .unwrap_or_default();
    let work = match &file.campaign {
        Some(table) => campaign(source, &file, table)?,
        None => listed(source, &file, clients.first())?,
    };
    let injects = file.campaign.is_some() || !file.fault.is_empty();
    let runs = match (&file.clients, &file.command) {
        (Some(_), _) => Runs::Client,
        (_, Some(_)) => Runs::Command,
        _ => Runs::Workload,
    };
    let bystander = file.bystander.as_ref().filter(|flag| ***flag);
    if let Some(flag) = bystander.filter(|_| !injects) {
        return Err(source.error(flag.span(), "`bystander` needs a fault"));
    }
    if let Some(flag) = bystander.filter(|_| runs != Runs::Workload || file.conditions.is_some()) {
        return Err(source.error(
            flag.span(),
            "`bystander` needs a built-in workload, and cannot be used with [conditions]",
        ));
    }
    if let (Some(flag), Work::Listed { faults, .. }) = (bystander, &work)
        && faults
            .iter()
            .any(|listed| listed.fault.is_firmware() || listed.fault.kind().is_under_traffic())
    {
        return Err(source.error(
            flag.span(),
            "a fault of firmware or under traffic cannot tell a bystander from the workload",
        ));
    }
    let remedy = match (&file.remedy, &work) {
        (Some(table), _) if runs == Runs::Client => {
            return Err(source.error(table.span(), "clients take no remedy"));
        }
        (Some(table), Work::Listed { workload, .. }) if !injects => {
            Some(setting::remedy(source, table, workload)?)
        }
        (Some(table), _) => {
            return Err(source.error(table.span(), "a scenario with a [[fault]] takes no [remedy], since none can cure an injected fault"));
        }
        (None, _) => None,
    };
    let expects = file.expect.iter();
    Ok(Scenario {
        name: source.name.clone(),
        work,
        clients,
        remedy,
        bystander: bystander.is_some(),
        timeout_s: up_to(source, "timeout_s", &file.timeout_s, LONGEST_TIMEOUT_S)?
            .unwrap_or(DEFAULT_TIMEOUT_S),
        expects: expects
            .map(|table| expect(source, table, injects, runs))
            .collect::<Result<_>>()?,
        providers: file.providers,
        needs: file.needs,
    })
}

fn up_to(source: &Source, key: &str, number: &Maybe<u32>, most: u32) -> Result<Option<u32>> {
    let check = |number| source.check(number, |&n| within(key, n, 1..=most));
    number.as_ref().map(check).transpose()
}

fn listed(source: &Source, file: &File, client: Option<&Client>) -> Result<Work> {
    let mut workload = match (&file.workload, &file.command, client) {
        (Some(name), None, None) => Spec::new(&source.check(name, |name| known_workload(name))?),
        (None, Some(command), None) => source.check(command, CommandLine::spec)?,
        (None, None, Some(client)) => Spec::client(client.clone()),
        (Some(_), Some(command), _) => {
            return Err(source.error(command.span(), "give a `workload` or a `command`, not both"));
        }
        (None, None, None) => {
            return Err(source.error(
                0..0,
                "a scenario needs a `workload`, a `command`, `clients` or a [campaign]",
            ));
        }
        (.., Some(_)) => {
            let span = file.clients.as_ref().map_or(0..0, Located::span);
            return Err(source.error(
                span,
                "`clients` takes the place of a `workload` or a `command`",
            ));
        }
    };
    if let Some(name) = file
        .workload
        .as_ref()
        .filter(|_| workload.has(workload::Quirk::Unrecorded))
    {
        return Err(source.error(
            name.span(),
            "this workload records no calls to score a tracer on, so only a sweep runs it",
        ));
    }
    // One key at a time, so that the line of the wrong one is known.
    type Set = fn(&mut Spec, u32);
    let counts: [(_, Set); 3] = [
        (&file.iterations, |spec, n| spec.iterations = n),
        (&file.threads, |spec, n| spec.threads = n),
        (&file.processes, |spec, n| spec.processes = n),
    ];
    for (count, set) in counts {
        if let Some(count) = count {
            set(&mut workload, **count);
            source.check(count, |_| workload.validate())?;
        }
    }
    if let Some(size) = &file.size {
        workload.size = Some(**size);
        source.check(size, |_| workload.validate())?;
    }
    if let Some(request) = &file.request {
        workload.request = (**request).clone();
        source.check(request, |_| workload.validate())?;
    }
    if let Some(conditions) = &file.conditions {
        workload.conditions = (**conditions).clone();
        source.check(conditions, |_| workload.validate())?;
    }
    let order = file.order.as_deref().copied().unwrap_or_default();
    let mut faults = Vec::new();
    for table in &file.fault {
        let more = fault(source, table)?;
        source.check(table, |_| {
            more.iter()
                .try_for_each(|it| it.fault.check_verb().and(it.fault.suits(&workload)))
        })?;
        faults.extend(more);
        if order == Order::Together && faults.len() > MOST_FAULTS {
            let why = format!("at most {MOST_FAULTS} faults go together: give order = \"in_turn\"");
            return Err(source.error(table.span(), why));
        }
    }
    Ok(Work::Listed {
        workload,
        faults,
        order,
    })
}

fn fault(source: &Source, table: &FaultTable) -> Result<Vec<Listed>> {
    let sites = source.check(&table.site, |sites| sites.each(rdmalab_devices::parse_site))?;
    let values = source.check(&table.value, |words| {
        let words = words.each(|word| Ok(word.to_owned()))?;
        let values = parse_values_at(&sites[0], words.iter().map(String::as_str))?;
        let alone = Fault::new(sites[0].clone(), values, Trigger::default());
        rdmalab_devices::checked(alone).map(|fault| fault.values)
    })?;
    if let Some(mechanism) = &table.mechanism
        && **mechanism == Mechanism::FmodRet
        && let Some(zero) = values.iter().find(|value| value.bits() == 0)
    {
        let why =
            format!("fmod_ret cannot return `{zero}`: to it, zero means \"run the function\"");
        return Err(source.error(mechanism.span(), why));
    }
    if sites
        .iter()
        .any(|site| site.is_command() != sites[0].is_command())
    {
        return Err(source.error(
            table.site.span(),
            "functions and firmware's commands need a [[fault]] each",
        ));
    }
    let listed = sites.into_iter().map(|site| {
        let fault = Fault {
            mechanism: table.mechanism.as_deref().copied(),
            teardown: table.teardown,
            under: table.under.clone(),
            source: source.place(table.site.span()),
            ..Fault::new(site, values.clone(), table.trigger)
        };
        Ok(Listed {
            fault: source.check(&table.site, |_| rdmalab_devices::checked(fault))?,
            providers: table.providers.clone(),
        })
    });
    listed.collect()
}

fn campaign(source: &Source, file: &File, table: &CampaignTable) -> Result<Work> {
    let counts = [&file.iterations, &file.threads, &file.processes];
    let mut chosen = (counts.into_iter().flatten().map(Located::span))
        .chain(file.workload.iter().map(Located::span))
        .chain(file.command.iter().map(Located::span))
        .chain(file.clients.iter().map(Located::span))
        .chain(file.request.iter().map(Located::span))
        .chain(file.conditions.iter().map(Located::span))
        .chain(file.size.iter().map(Located::span))
        .chain(file.order.iter().map(Located::span))
        .chain(file.fault.iter().map(Located::span));
    if let Some(span) = chosen.next() {
        return Err(source.error(
            span,
            "a [campaign] chooses this value itself, so leave the key out",
        ));
    }
    let workloads = match &table.workloads {
        Some(names) => source.check(names, |names| names.each(known_workload))?,
        None => workload::all()
            .filter(|workload| workload.kind == Kind::Healthy)
            .map(|workload| workload.name.to_owned())
            .collect(),
    };
    let exact = (table.min_exact.as_ref())
        .map(|share| source.check(share, |&share| within("min_exact", share, 0.0..=1.0)));
    Ok(Work::Campaign(Campaign {
        workloads,
        errnos: source.check(&table.errnos, |words| {
            words.each(parse_errno).and_then(|_| values(words))
        })?,
        per_site: source.check(&table.per_site, |&n| {
            within("per_site", n, 1..=MOST_FIRINGS_PER_SITE)
        })?,
        sample: up_to(source, "sample", &table.sample, u32::MAX)?,
        except: table.except.clone(),
        driver_only: table.driver_only,
        goal: Goal {
            faults: table.min_faults,
            exact: exact.transpose()?.unwrap_or_default(),
        },
    }))
}
