//! Hooks the entry functions in the best way that the host allows, found by trying each.

use super::pins::{self, Hook, Pins};
use crate::plan::Entry;
use std::{collections::BTreeMap, sync::Arc};

use rdmalab_bpf::{
    Object, Program, Trampoline,
    btf::{Function, Types},
    trace::{Maps, Programs},
};
use rdmatrace_kmod::stack::{DISPATCHER, Layout, is_core_module};
use rdmatrace_model::record::Missing;

use crate::{
    error::{Error, Result},
    host::{
        modules::{self, Loaded},
        preemption,
    },
    options::{Hooking, ReturnHook},
    plan::{CLEANUP, ENTRIES},
};

pub(crate) const CM: &str = "rdma_ucm";
/// What is missing while the calls of [`CM`] are not hooked.
pub(crate) const RDMA_CM: &str = "rdma_cm";
pub(super) const EXACT_COUNTS: &str = "exact_counts";
/// The first Linux to count the runs of a kprobe program that it skips. Nothing else shows that.
const COUNTS_SKIPS: (u32, u32) = (6, 7);
const CM_START: &str = "on_cm_entry";
const QP_TRANSITION_CHECK: &str = "ib_modify_qp_is_ok";
/// The ledger needs the start of every call that can change what a process holds.
const ACCOUNTED: [&str; 3] = ["ib_uverbs_ioctl", "ib_uverbs_write", "ib_uverbs_close"];

/// The probes of one module instance, or of the kernel proper, that run one program.
pub(super) type EventKey = (Option<Loaded>, &'static str);
/// The kprobes to place.
pub(super) type Wanted = BTreeMap<EventKey, Vec<String>>;

/// The modules with entry functions that are part of the kernel proper.
pub(super) fn built_in(kernel: &Types) -> Vec<&'static str> {
    let is_defined = |module: &&str| {
        ENTRIES
            .iter()
            .any(|entry| entry.module == *module && kernel.function(entry.function).is_some())
    };
    [DISPATCHER, CM].into_iter().filter(is_defined).collect()
}

/// Whether `program` is a kretprobe on a function that threads can wait in.
pub(super) fn is_exit(program: &str) -> bool {
    program.ends_with("_exit")
}

/// The hooks on the entry functions, and the programs that share their threads' state.
pub(super) struct Entries {
    pub set: Programs,
    pub object: Arc<Object>,
    /// The instance of `ib_uverbs` that the programs are for, unless it is built in.
    pub dispatcher: Option<Loaded>,
    /// Absent without the core's types.
    pub layout: Option<Layout>,
    /// The same for `rdma_ucm`, once its programs have been tried.
    tried_cm: Option<Option<Loaded>>,
    pub missing: Vec<Missing>,
    programs: BTreeMap<&'static str, Program>,
    ledger: bool,
}

/// A loaded module's types, or `None` for code that is built in, whose types are the kernel's.
fn types_of(kernel: &Types, module: &str) -> Result<Option<Types>> {
    let loaded = modules::find(module);
    Ok(loaded.map(|_| kernel.module(module)).transpose()?)
}

impl Entries {
    /// Hooks `ib_uverbs` with fexit, or else loads the programs for [`Entries::kprobes`].
    pub fn hook(maps: &Maps, kernel: &Types, pins: &Pins, options: &Hooking) -> Result<Self> {
        let is_preemptible = preemption::is_full();
        let mut entries = Self::best(maps, kernel, pins, options, is_preemptible)?;
        if is_preemptible && !entries.uses_kprobes() {
            let why = "this kernel is preemptible, and skips runs of an fexit program";
            entries.lacks(EXACT_COUNTS, why.into());
        }
        let counts_skips = crate::host::built_in::series() >= Some(COUNTS_SKIPS);
        if is_preemptible && entries.uses_kprobes() && !counts_skips {
            let why = "this kernel is preemptible, and does not say when it skips a hook";
            entries.lacks(EXACT_COUNTS, why.into());
        }
        Ok(entries)
    }

    fn best(
        maps: &Maps,
        kernel: &Types,
        pins: &Pins,
        options: &Hooking,
        is_preemptible: bool,
    ) -> Result<Self> {
        // While an fexit program is preempted, the kernel skips its other runs on that CPU.
        let set = match (options.entries, is_preemptible || !pins::can_let_go()) {
            (Some(ReturnHook::Fexit), _) | (None, false) => Programs::Uverbs,
            (Some(ReturnHook::Kretprobe), _) | (None, true) => Programs::UverbsByKprobes,
        };
        let ledger = options.ledger;
        let refusal = match Self::with_types(set, maps, kernel, pins, ledger) {
            Ok(entries) => return Ok(entries),
            Err(error) => error.first_line(),
        };
        let by_kprobes = |set| Self::without_types(set, maps, kernel, ledger);
        let mut entries = by_kprobes(Programs::Kprobes).or_else(|error| {
            let mut entries = by_kprobes(Programs::OldKprobes)?;
            entries.lacks(
                "return_hooks",
                format!(
                    "this kernel lacks BPF features of Linux 5.17 ({})",
                    error.first_line()
                ),
            );
            Ok::<_, Error>(entries)
        })?;
        entries.lacks("device_state", refusal);
        Ok(entries)
    }

    fn new(set: Programs, object: Object, ledger: bool) -> Self {
        Self {
            set,
            object: object.into(),
            dispatcher: modules::find(DISPATCHER),
            layout: None,
            tried_cm: None,
            missing: Vec::new(),
            programs: BTreeMap::new(),
            ledger,
        }
    }

    fn lacks(&mut self, what: &'static str, why: String) {
        let what = what.into();
        self.missing.push(Missing { what, why });
    }

    fn with_types(
        set: Programs,
        maps: &Maps,
        kernel: &Types,
        pins: &Pins,
        ledger: bool,
    ) -> Result<Self> {
        let (uverbs, core) = (types_of(kernel, DISPATCHER)?, types_of(kernel, "ib_core")?);
        let object = maps.relocate(set, kernel, uverbs.as_ref())?;
        let (uverbs, core) = (
            uverbs.as_ref().unwrap_or(kernel),
            core.as_ref().unwrap_or(kernel),
        );
        let mut entries = Self::new(set, object, ledger);
        entries.layout = Some(modules::layout(core)?);
        let mut hooks = Vec::new();
        if entries.uses_kprobes() {
            entries.program("ioctl_exit")?;
        } else {
            hooks = entries.trampolines(uverbs)?;
        }
        let cleanup = uverbs.function(CLEANUP).or_else(|| {
            let mut loaded = modules::loaded()
                .into_iter()
                .filter(|module| is_core_module(&module.name));
            loaded.find_map(|module| kernel.module(&module.name).ok()?.function(CLEANUP))
        });
        // These only add evidence, and a compiler may have inlined or renamed them.
        for (program, name, function) in [
            (
                "on_qp_transition",
                QP_TRANSITION_CHECK,
                core.function(QP_TRANSITION_CHECK),
            ),
            ("fexit_errors", CLEANUP, cleanup),
        ] {
            match function {
                Some(function) => hooks.push(entries.hook_at(program, Trampoline::Fexit, function)),
                None => entries.missing.push(unhooked(name)),
            }
        }
        pins.add(hooks).map(|()| entries)
    }

    /// One of these programs, on a function's trampoline.
    pub fn hook_at(&self, program: &'static str, at: Trampoline, function: Function) -> Hook {
        Hook::new(&self.object, program, at, function)
    }

    fn trampolines(&self, uverbs: &Types) -> Result<Vec<Hook>> {
        let mut hooks = Vec::new();
        for entry in ENTRIES.iter().filter(|entry| entry.module == DISPATCHER) {
            let function = uverbs.function(entry.function);
            let function = function.ok_or_else(|| unsupported(entry.function))?;
            hooks.push(self.hook_at(entry.program, Trampoline::Fexit, function.clone()));
            if self.ledger && ACCOUNTED.contains(&entry.function) {
                hooks.push(self.hook_at("account", Trampoline::Fentry, function));
            }
        }
        Ok(hooks)
    }

    fn without_types(set: Programs, maps: &Maps, kernel: &Types, ledger: bool) -> Result<Self> {
        let mut entries = Self::new(set, maps.relocate(set, kernel, None)?, ledger);
        let core = types_of(kernel, "ib_core").ok();
        entries.layout = core.and_then(|core| Layout::read(core.as_ref().unwrap_or(kernel)));
        // Between them these use every helper, so a kernel that lacks one says so now.
        for program in ["ioctl_exit", "on_branch"] {
            entries.program(program)?;
        }
        Ok(entries)
    }

    /// Whether [`Entries::load_cm`] has yet to see the instance of `rdma_ucm` that is now loaded.
    pub fn needs_cm(&self) -> bool {
        self.has_types() && self.tried_cm != Some(modules::find(CM))
    }

    /// Loads the programs for `rdma_ucm`. If that fails, only its own calls are missing.
    pub fn load_cm(&mut self, maps: &Maps, kernel: &Types) {
        self.tried_cm = Some(modules::find(CM));
        self.missing.retain(|missing| missing.what != RDMA_CM);
        let loaded = types_of(kernel, CM).and_then(|types| {
            let object = maps.relocate(Programs::Cm, kernel, types.as_ref())?;
            let exits = ENTRIES.iter().filter(|entry| entry.module == CM);
            for name in exits.map(|entry| entry.program).chain([CM_START]) {
                self.programs.insert(name, object.load_kprobe(name)?);
            }
            Ok(())
        });
        if let Err(error) = loaded {
            self.lacks(RDMA_CM, error.first_line());
        }
    }

    /// Whether the programs read the modules' structures, and so name devices by themselves.
    pub fn has_types(&self) -> bool {
        matches!(self.set, Programs::Uverbs | Programs::UverbsByKprobes)
    }

    /// Whether the entry functions of `ib_uverbs` too are hooked by the probes of [`Entries::kprobes`].
    pub fn uses_kprobes(&self) -> bool {
        self.set != Programs::Uverbs
    }

    /// The kprobes that stand in for fexit. `owner` names the loaded module that defines a function;
    /// without it, the hooks that only add evidence are left out.
    pub fn kprobes(&self, has_cm: bool, owner: Option<impl Fn(&str) -> Option<Loaded>>) -> Wanted {
        let has_cm = has_cm && !self.missing.iter().any(|missing| missing.what == RDMA_CM);
        let mut hooks = Vec::new();
        let is_probed = |entry: &&Entry| match entry.module {
            CM => has_cm,
            _ => self.uses_kprobes(),
        };
        for entry in ENTRIES.iter().filter(is_probed) {
            let is_accounted = self.ledger && ACCOUNTED.contains(&entry.function);
            let start = if entry.module == CM {
                CM_START
            } else if is_accounted {
                "on_accounted_entry"
            } else {
                "on_entry"
            };
            hooks.extend(
                [start, entry.program]
                    .map(|program| (modules::find(entry.module), entry.function, program)),
            );
        }
        let evidence = [
            (QP_TRANSITION_CHECK, "on_qp_check"),
            (QP_TRANSITION_CHECK, "qp_check_exit"),
        ];
        let cleanup = (self.set == Programs::Kprobes).then_some((CLEANUP, "kretprobe_errors"));
        hooks.extend(
            evidence
                .into_iter()
                .chain(cleanup)
                .filter(|_| !self.has_types())
                .filter_map(|(function, program)| {
                    Some((owner.as_ref()?(function), function, program))
                }),
        );
        let mut wanted = Wanted::new();
        for (module, function, program) in hooks {
            let place = module.as_ref().map_or(function.into(), |module| {
                format!("{}:{function}", module.name)
            });
            wanted.entry((module, program)).or_default().push(place);
        }
        wanted
    }

    /// What is missing if the kernel has skipped the hooks of a call. Linux counts that from 6.7.
    pub fn skipped_runs(&self) -> Option<Missing> {
        let is_entry = |name: &str| ENTRIES.iter().any(|entry| entry.program == name);
        let mut programs = self.programs.iter().filter(|(name, _)| is_entry(name));
        programs
            .any(|(_, program)| program.skipped_runs() > 0)
            .then(|| Missing {
                what: EXACT_COUNTS.into(),
                why: "the kernel skipped a hook, as it can while another tool reads a BPF map"
                    .into(),
            })
    }

    /// The kprobe program `name`, which is loaded at its first use.
    pub fn program(&mut self, name: &'static str) -> Result<&Program> {
        if !self.programs.contains_key(name) {
            self.programs.insert(name, self.object.load_kprobe(name)?);
        }
        Ok(&self.programs[name])
    }
}

/// Fails if the kernel refused a kprobe on an entry function of `ib_uverbs`, and else lists what
/// its refusals hide.
pub(super) fn judge_refusals(is_refused: impl Fn(&str) -> bool) -> Result<Vec<Missing>> {
    let evidence = [QP_TRANSITION_CHECK, CLEANUP].into_iter();
    let mut missing = Vec::from_iter(evidence.filter(|name| is_refused(name)).map(unhooked));
    for entry in ENTRIES.iter().filter(|entry| is_refused(entry.function)) {
        if entry.module != CM {
            return Err(unsupported(entry.function));
        }
        missing.push(Missing {
            what: RDMA_CM.into(),
            ..unhooked(entry.function)
        });
    }
    Ok(missing)
}

fn unhooked(function: &str) -> Missing {
    Missing {
        what: "evidence".into(),
        why: format!("{function} cannot be hooked"),
    }
}

fn unsupported(function: &str) -> Error {
    Error::CannotRun(format!(
        "cannot hook {function}: this kernel is not supported"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The BTF of a kernel whose only function is `void name(void)`.
    fn kernel_with(name: &str) -> Types {
        const PROTOTYPE: u32 = 13 << 24;
        const FUNCTION: u32 = 12 << 24;
        let strings = format!("\0{name}\0");
        let header = [0x0001_eb9f, 24, 0, 24, 24, strings.len() as u32];
        let words = [header, [0, PROTOTYPE, 0, 1, FUNCTION, 1]];
        Types::kernel_from([bytemuck::cast_slice(&words), strings.as_bytes()].concat()).unwrap()
    }

    #[test]
    fn a_core_is_built_in_if_the_kernel_defines_its_entries() {
        assert_eq!(built_in(&kernel_with("ib_uverbs_ioctl")), [DISPATCHER]);
        assert_eq!(built_in(&kernel_with("ucma_write")), [CM]);
        assert!(built_in(&kernel_with("vfs_write")).is_empty());
    }

    #[test]
    fn a_refused_entry_stops_the_tracer_and_refused_evidence_is_listed() {
        assert!(judge_refusals(|name| name == "ib_uverbs_mmap").is_err());
        assert_eq!(
            judge_refusals(|name| name == CLEANUP).unwrap(),
            [unhooked(CLEANUP)]
        );
    }
}
