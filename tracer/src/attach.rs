//! Keeps the hooks in step with the modules that are loaded.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use rdmalab_bpf::{
    Link, Object, Program, Trampoline,
    btf::{Returns, Types},
    kprobes::{Event, Kprobes},
    trace::Maps,
};

use crate::{
    error::{Error, Result},
    host::modules::{self, Loaded},
    incident::probe_map::{Placement, ProbeMap},
    options::{Export, Hooking, Probes, ReturnHook},
    plan::{
        CLEANUP, ENTRIES, Plan, ProbeKind,
        stack::{DISPATCHER, Layout, Stack, is_core_module},
    },
    record::ProbeUsage,
};

const QP_TRANSITION_CHECK: &str = "ib_modify_qp_is_ok";
/// The ledger needs the start of every call that can change what a process holds.
const ACCOUNTED: [&str; 3] = ["ib_uverbs_ioctl", "ib_uverbs_write", "ib_uverbs_close"];

/// The probes of one module instance that run one program.
type EventKey = (Option<Loaded>, &'static str);

pub(crate) struct Hooks {
    options: Hooking,
    folders: Vec<PathBuf>,
    maps: Arc<Maps>,
    kprobes: Kprobes,
    /// Present once `ib_uverbs` is hooked.
    core: Option<(Object, Layout)>,
    has_cm: bool,
    programs: BTreeMap<&'static str, Program>,
    links: Vec<Link>,
    events: BTreeMap<EventKey, (Vec<String>, Event)>,
    /// The functions that already have an fexit return hook.
    hooked: Vec<String>,
    /// The hits that each probe already had when this tracer took it over.
    hits_before: BTreeMap<(String, String), u64>,
    pub loaded: Vec<Loaded>,
}

impl Hooks {
    pub fn new(options: Hooking, folders: Vec<PathBuf>, maps: Arc<Maps>, kprobes: Kprobes) -> Self {
        Self {
            options,
            folders,
            maps,
            kprobes,
            core: None,
            has_cm: false,
            programs: BTreeMap::new(),
            links: Vec::new(),
            events: BTreeMap::new(),
            hooked: Vec::new(),
            hits_before: BTreeMap::new(),
            loaded: Vec::new(),
        }
    }

    /// Hooks what is new, and unhooks what is gone.
    pub fn refresh(&mut self) -> Result<ProbeMap> {
        self.loaded = modules::loaded();
        let has = |name| self.loaded.iter().any(|module| module.name == name);
        let (needs_core, needs_cm) = (
            has(DISPATCHER) && self.core.is_none(),
            has("rdma_ucm") && !self.has_cm,
        );
        let needs_types = needs_core || needs_cm || self.options.hooks_returns();
        let kernel = needs_types.then(Types::kernel).transpose()?;
        if let Some(kernel) = &kernel {
            if needs_core {
                self.hook_core(kernel)?;
            }
            if needs_cm {
                self.hook_entries(kernel, "rdma_ucm")?;
                self.has_cm = true;
            }
        }
        let Some((_, layout)) = &self.core else {
            self.kprobes.edit()?.sweep(|_| self.options.keep_probes);
            return Ok(ProbeMap::default());
        };
        let stack = modules::read_stack(&self.loaded, &self.folders, layout.clone());
        stack.warn_of_unread();
        let plan = Plan::of(&stack);
        let placement = Placement(
            stack
                .modules
                .iter()
                .map(modules::section_addresses)
                .collect(),
        );
        let mut map = ProbeMap::of(&stack, &plan, &placement);
        let mut wanted: BTreeMap<EventKey, Vec<String>> = BTreeMap::new();
        let mut relied_on = Vec::new();
        let instances: Vec<_> = stack
            .modules
            .iter()
            .map(|module| modules::find(&module.name))
            .collect();
        if self.options.probes == Probes::Branches {
            for (id, probe) in plan.probes() {
                let key = (instances[id.module].clone(), program_for(probe.kind));
                let place = stack.modules[id.module].probe_place(probe.address);
                wanted.entry(key).or_default().extend(place.clone());
                if probe.kind != ProbeKind::Branch {
                    relied_on.extend(
                        placement
                            .address(id.module, probe.address)
                            .map(|at| (place, at)),
                    );
                }
            }
        }
        if let Some(kernel) = kernel.as_ref().filter(|_| self.options.hooks_returns()) {
            self.hook_returns(kernel, &stack, &plan, &mut wanted)?;
        }
        self.place(wanted)?;
        let refused = self.events.values().flat_map(|(_, event)| &event.refused);
        let refused: Vec<_> = refused.collect();
        if let Some(name) = self.options.hook.iter().find(|name| {
            refused
                .iter()
                .any(|place| place.rsplit(':').next() == Some(name))
        }) {
            return Err(Error::BadInput(format!(
                "cannot hook {name}: this kernel has no such traceable function"
            )));
        }
        for (_, address) in relied_on
            .iter()
            .filter(|(place, _)| place.as_ref().is_none_or(|place| refused.contains(&place)))
        {
            map.distrust(*address);
        }
        Ok(map)
    }

    fn hook_entries(&mut self, kernel: &Types, module: &str) -> Result<(Object, Types)> {
        let types = modules::core_types(kernel, module)?;
        let object = self.maps.programs(kernel, &types)?;
        for entry in ENTRIES.iter().filter(|entry| entry.module == module) {
            let missing = || {
                Error::CannotRun(format!(
                    "{module} has no {}: this kernel is not supported",
                    entry.function
                ))
            };
            let function = types.function(entry.function).ok_or_else(missing)?;
            self.links
                .push(object.attach(entry.program, Trampoline::Fexit, &function)?);
            if self.options.ledger && ACCOUNTED.contains(&entry.function) {
                self.links
                    .push(object.attach("account", Trampoline::Fentry, &function)?);
            }
        }
        Ok((object, types))
    }

    fn hook_core(&mut self, kernel: &Types) -> Result<()> {
        let (object, _) = self.hook_entries(kernel, DISPATCHER)?;
        let core = modules::core_types(kernel, "ib_core")?;
        let modules = self
            .loaded
            .iter()
            .filter(|module| is_core_module(&module.name));
        let cleanup = modules
            .rev()
            .find_map(|module| kernel.module(&module.name).ok()?.function(CLEANUP));
        // These only add evidence, and a compiler may have inlined or renamed them.
        let helpers = [
            ("on_qp_transition", core.function(QP_TRANSITION_CHECK)),
            ("fexit_errors", cleanup),
        ];
        for (program, function) in helpers {
            self.links.extend(
                function
                    .map(|function| object.attach(program, Trampoline::Fexit, &function))
                    .transpose()?,
            );
        }
        self.core = Some((object, modules::layout(&core)?));
        Ok(())
    }

    /// The hooks that `--hook` names, and those of the modes that exist to be compared with.
    fn hook_returns(
        &mut self,
        kernel: &Types,
        stack: &Stack,
        plan: &Plan,
        wanted: &mut BTreeMap<EventKey, Vec<String>>,
    ) -> Result<()> {
        let Some((object, _)) = &self.core else {
            return Ok(());
        };
        let chosen: Vec<_> = match self.options.probes {
            Probes::All => stack.functions().collect(),
            Probes::Fallible => plan.fallible().collect(),
            Probes::Branches | Probes::None => Vec::new(),
        };
        let chosen = chosen
            .into_iter()
            .map(|id| (stack.name(id).to_string(), Some(id.module)));
        let is_entry = |name: &str| ENTRIES.iter().any(|entry| entry.function == name);
        let named = self.options.hook.iter().map(|name| {
            // A function that the compiler has cloned is known to the kernel by its full name only.
            let is_it = |id: &_| crate::code::plain_name(stack.name(*id)) == name;
            let found = stack
                .functions()
                .filter(is_it)
                .min_by_key(|&id| stack.name(id).len());
            found.map_or((name.clone(), None), |id| {
                (stack.name(id).to_string(), Some(id.module))
            })
        });
        let types: Vec<_> = stack
            .modules
            .iter()
            .map(|module| kernel.module(&module.name).ok())
            .collect();
        let [on_value, on_void, on_kretprobe] = match self.options.export {
            Export::All => ["fexit_all", "void_all", "kretprobe_all"],
            Export::Errors => ["fexit_errors", "void_errors", "kretprobe_errors"],
        };
        for (name, module) in chosen.filter(|(name, _)| !is_entry(name)).chain(named) {
            if self.hooked.contains(&name) {
                continue;
            }
            let types = module.map_or(Some(kernel), |module| types[module].as_ref());
            let function = types
                .filter(|_| self.options.returns == ReturnHook::Fexit)
                .and_then(|types| types.function(&name));
            let link = function.and_then(|function| {
                let program = if function.returns == Returns::Void {
                    on_void
                } else {
                    on_value
                };
                object.attach(program, Trampoline::Fexit, &function).ok()
            });
            if let Some(link) = link {
                self.links.push(link);
                self.hooked.push(name);
            } else {
                let owner = module.and_then(|module| modules::find(&stack.modules[module].name));
                let place = owner
                    .as_ref()
                    .map_or(name.clone(), |owner| format!("{}:{name}", owner.name));
                wanted.entry((owner, on_kretprobe)).or_default().push(place);
            }
        }
        Ok(())
    }

    fn place(&mut self, wanted: BTreeMap<EventKey, Vec<String>>) -> Result<()> {
        let Some((object, _)) = &self.core else {
            return Ok(());
        };
        self.events
            .retain(|key, (places, _)| wanted.get(key) == Some(places));
        let mut editor = self.kprobes.edit()?;
        for ((module, name), places) in wanted {
            if self.events.contains_key(&(module.clone(), name)) {
                continue;
            }
            if !self.programs.contains_key(name) {
                self.programs.insert(name, object.load_kprobe(name)?);
            }
            let event = editor.attach(
                name,
                name.starts_with("kretprobe"),
                &places,
                &self.programs[name],
            )?;
            self.events.insert((module, name), (places, event));
        }
        if !self.options.keep_probes {
            editor.sweep(|name| self.events.values().any(|(_, event)| event.name == name));
        }
        for (probe, hits) in self.kprobes.hits() {
            self.hits_before.entry(probe).or_insert(hits);
        }
        Ok(())
    }

    /// For each kind of probe: how many there are, how many were hit, and how often.
    pub fn usage(&self) -> BTreeMap<String, ProbeUsage> {
        let mut usage = BTreeMap::<_, ProbeUsage>::new();
        for (probe, total) in self.kprobes.hits() {
            let Some(((_, program), _)) = self
                .events
                .iter()
                .find(|(_, (_, event))| event.name == probe.0)
            else {
                continue;
            };
            let hits = total.saturating_sub(self.hits_before.get(&probe).copied().unwrap_or(0));
            let entry = usage
                .entry(program.trim_start_matches("on_").to_owned())
                .or_default();
            entry.placed += 1;
            entry.hit += u64::from(hits != 0);
            entry.hits += hits;
        }
        usage
    }

    /// Stops all reporting, so that what is counted afterwards is final.
    pub fn silence(&mut self) {
        self.links.clear();
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        self.events.clear();
        if !self.options.keep_probes
            && let Ok(mut editor) = self.kprobes.edit()
        {
            editor.sweep(|_| false);
        }
    }
}

fn program_for(kind: ProbeKind) -> &'static str {
    match kind {
        ProbeKind::Branch => "on_branch",
        ProbeKind::Errno => "on_errno",
        ProbeKind::Null => "on_null",
        ProbeKind::TailCall => "on_tail_call",
        ProbeKind::Mlx5Command => "on_mlx5_command",
    }
}
