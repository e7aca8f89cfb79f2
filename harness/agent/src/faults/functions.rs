//! Makes kernel functions return a value without running.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    sync::Arc,
};

use rdmalab_bpf::{
    inject as bpf,
    inject::{MAX_RULES, RULES_PER_SITE, Rule},
};
use rdmalab_protocol::{
    CodeFacts, Context, Error, Fault, Firing, InjectorModules, Layer, MOST_FAULTS, MOST_VALUES,
    Mechanism, Result, Site, SiteFacts, bad_input,
};
use rdmatrace_model::symbol::plain_name;

use super::{
    injector::Injector,
    inspector::{Found, Inspector},
    module::Loaded,
};
use crate::{agent::Agent, system::TRACEFS};

/// Dropping it disarms every fault.
pub(crate) struct Functions {
    bpf: bpf::Injector,
    inspector: Arc<Inspector>,
    injector: InjectorModules,
    driver: String,
    armed: Vec<Armed>,
    dropped_before: u64,
    _listed: Option<Loaded>,
    /// Loaded when a fault first needs it, since it has code.
    kprobe_module: Option<Loaded>,
}

struct Armed {
    site: Site,
    in_driver: bool,
    mechanism: Mechanism,
    /// Naming a stack is slow, and a site has few.
    stacks: HashMap<Vec<u64>, (Layer, Vec<Arc<str>>)>,
}

fn check(inspector: &Inspector, code: &CodeFacts, fault: &Fault) -> Result<Found> {
    let found = inspector.check(fault, code);
    found.map_err(|refusal| Error::BadInput(format!("{}: {}", fault.source, refusal.why)))
}

impl Functions {
    /// Opts in the site of every fault that will be armed, and refuses one that does not suit.
    pub(crate) fn open(
        agent: &mut Agent,
        injector: &InjectorModules,
        faults: &[Fault],
    ) -> Result<Self> {
        let inspector = Inspector::of(agent)?;
        let mut addresses = Vec::new();
        for fault in &Fault::with_releases(faults) {
            let found = check(&inspector, &injector.code, fault)?;
            addresses.extend(found.entries.iter().map(|entry| entry.address));
        }
        addresses.sort_unstable();
        addresses.dedup();
        let bpf = bpf::Injector::load(agent.cgroup.id());
        Ok(Self {
            bpf: bpf.or_cannot_run("cannot start the injector")?,
            _listed: super::optin::list(injector, &addresses)?,
            kprobe_module: None,
            inspector,
            injector: injector.clone(),
            driver: agent.device.driver().into(),
            armed: Vec::new(),
            dropped_before: 0,
        })
    }

    fn attach(&mut self, faults: &[Fault], seed: u64) -> Result<()> {
        if faults.len() > MAX_RULES {
            return bad_input!("at most {MAX_RULES} faults can be armed together");
        }
        self.dropped_before = self.bpf.dropped().or_cannot_run("cannot arm faults")?;
        let (trampolines, kprobes) = (flagged("D")?, flagged("R")?);
        let mut by_address: BTreeMap<u64, (Mechanism, Vec<u32>)> = BTreeMap::new();
        for (index, fault) in (0..).zip(faults) {
            let Fault { site, source, .. } = fault;
            let failed = format!("{source}: cannot arm {site}");
            let found = check(&self.inspector, &self.injector.code, fault)?;
            let facts = SiteFacts {
                offered: self.injector.mechanisms.clone(),
                is_wide: (fault.values.iter())
                    .any(|value| !(-i64::from(i32::MAX)..=i32::MAX.into()).contains(&value.bits())),
                has_trampoline: trampolines.contains(&site.function),
                has_kprobe: kprobes.contains(&site.function),
                has_btf: found.function.is_some(),
                copies: found.entries.len(),
                returns_zero: fault.values.iter().any(|value| value.bits() == 0),
            };
            let mechanism = Mechanism::choose(fault.mechanism, &facts)
                .map_err(|why| Error::CannotRun(format!("{source}: {site} {why}")))?;
            // Two faults at one site must not make the same random choices.
            let earlier = faults[..index as usize]
                .iter()
                .filter(|other| other.site == *site);
            let mut rule = rule(fault, seed.wrapping_add(earlier.count() as u64));
            (rule.under_start, rule.under_end) = found.under;
            self.bpf.set_rule(index, rule).or_cannot_run(&failed)?;
            for entry in &found.entries {
                let (chosen, rules) = by_address
                    .entry(entry.address)
                    .or_insert((mechanism, Vec::new()));
                rules.push(index);
                if *chosen != mechanism || rules.len() > RULES_PER_SITE {
                    return bad_input!(
                        "{source}: a site takes up to {RULES_PER_SITE} faults, all by one mechanism"
                    );
                }
                self.bpf
                    .set_site(entry.address, rules)
                    .or_cannot_run(&failed)?;
                let attached = match (mechanism, &found.function) {
                    _ if rules.len() > 1 => Ok(()),
                    (Mechanism::Kprobe, _) => {
                        if self.kprobe_module.is_none() {
                            self.kprobe_module =
                                Some(super::optin::load_kprobe_module(&self.injector)?);
                        }
                        self.bpf
                            .attach_module(&self.inspector.kernel, entry.address)
                    }
                    (Mechanism::FmodRet, Some(function)) => {
                        self.bpf.attach_fmod_ret(&self.inspector.kernel, function)
                    }
                    _ => {
                        let (symbol, offset) = self.inspector.symbols.landmark(entry);
                        self.bpf.attach_override(symbol, offset)
                    }
                };
                attached.or_cannot_run(&failed)?;
            }
            self.armed.push(Armed {
                site: site.clone(),
                in_driver: *found.entries[0].module == *self.driver,
                mechanism,
                stacks: HashMap::new(),
            });
        }
        Ok(())
    }
}

impl Injector for Functions {
    fn arm(&mut self, _: &Agent, faults: &[Fault], seed: u64) -> Result<()> {
        self.bpf.detach();
        self.armed.clear();
        while self.bpf.next_firing().is_some() {}
        let armed = self.attach(&Fault::with_releases(faults), seed);
        if armed.is_err() {
            self.bpf.detach();
            self.armed.clear();
        }
        armed
    }

    fn disarm(&mut self) {
        self.bpf.disarm();
    }

    fn firings(&mut self) -> Vec<Firing> {
        let mut firings = Vec::new();
        while let Some(raw) = self.bpf.next_firing() {
            let fault = raw.rule as usize;
            let Some(armed) = self.armed.get_mut(fault) else {
                continue;
            };
            let stack = raw.stack.into_iter().take_while(|&address| address != 0);
            let known = armed.stacks.entry(stack.collect());
            let (layer, callers) = known.or_insert_with_key(|stack| {
                let frames = self.inspector.callers(&armed.site, stack);
                let layer = match frames.first() {
                    _ if armed.in_driver => Layer::Driver,
                    Some(caller) if *caller.module == *self.driver => Layer::CalledByDriver,
                    _ => Layer::Core,
                };
                let seen = frames.iter().map(|frame| &*frame.function);
                let hidden = self
                    .injector
                    .code
                    .hidden_callers(seen.clone().chain([&*armed.site.function]));
                (layer, seen.chain(hidden).map(Arc::from).collect())
            });
            firings.push(Firing {
                fault,
                mechanism: armed.mechanism,
                layer: *layer,
                tid: raw.tid,
                time_ns: raw.time_ns,
                value: raw.value,
                callers: callers.clone(),
                origins: Vec::new(),
            });
        }
        firings
    }

    fn counts(&mut self) -> Result<Vec<(u64, Mechanism)>> {
        let count = |(index, armed): (u32, &Armed)| {
            let rule = self
                .bpf
                .rule(index)
                .or_cannot_run("cannot count a fault's hits")?;
            Ok((rule.hits + rule.passed_over, armed.mechanism))
        };
        (0..).zip(&self.armed).map(count).collect()
    }

    fn dropped(&mut self) -> Result<u64> {
        Ok(self.bpf.dropped().or_cannot_run("cannot count firings")? - self.dropped_before)
    }
}

/// The functions that ftrace lists with a flag: `D` for a BPF trampoline, `R` for a kprobe.
fn flagged(wanted: &str) -> Result<Vec<String>> {
    let path = format!("{TRACEFS}/enabled_functions");
    let text = fs::read_to_string(&path).or_cannot_run(format_args!("cannot read {path}"))?;
    let hooks = text.lines().filter_map(|line| {
        // `NAME [MODULE] (COUNT) FLAGS<tab>DETAILS`
        let mut words = line.split('\t').next()?.split_whitespace();
        let name = words.next()?;
        words
            .any(|flag| flag == wanted)
            .then(|| plain_name(name).to_owned())
    });
    Ok(hooks.collect())
}

/// The fault as the injector's program takes it. Its random choices depend on the seed and the
/// site alone, so that a trial replays alike without the rest of its run.
pub fn rule(fault: &Fault, seed: u64) -> Rule {
    let values: Vec<_> = fault.values.iter().map(|value| value.bits()).collect();
    Rule {
        after: fault.trigger.after,
        every: fault.trigger.every,
        threshold: (fault.trigger.probability * u64::MAX as f64) as u64,
        times: fault.trigger.times.unwrap_or(u64::MAX),
        teardown: fault.teardown.into(),
        objects: fault.trigger.after_objects.into(),
        pinned_pages: fault
            .trigger
            .after_bytes
            .div_ceil(rustix::param::page_size() as u64),
        releases: fault.releases.map_or(0, |index| u64::from(index) + 1),
        ..Rule::new(&values, fault.site.seed(seed))
    }
}

const _: () = assert!(MOST_FAULTS == MAX_RULES && MOST_VALUES == bpf::MAX_VALUES);
