//! Hooks the entry functions in the best way that the host allows, found by trying each.

use std::collections::BTreeMap;

use rdmalab_bpf::{
    Link, Object, Program, Trampoline,
    btf::Types,
    trace::{Maps, Programs},
};

use crate::{
    error::{Error, Result},
    host::{
        modules::{self, Loaded},
        preemption,
    },
    options::{Hooking, ReturnHook},
    plan::{
        CLEANUP, ENTRIES,
        stack::{DISPATCHER, Layout, is_core_module},
    },
    record::Missing,
};

pub(super) const CM: &str = "rdma_ucm";
/// What is missing while the calls of [`CM`] are not hooked.
pub(super) const RDMA_CM: &str = "rdma_cm";
pub(super) const EXACT_COUNTS: &str = "exact_counts";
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
    pub object: Object,
    /// Absent without the core's types.
    pub layout: Option<Layout>,
    pub links: Vec<Link>,
    pub tried_cm: bool,
    pub missing: Vec<Missing>,
    programs: BTreeMap<&'static str, Program>,
    ledger: bool,
}

/// A loaded module's types, or `None` for code that is built in, whose types are the kernel's.
fn types_of(kernel: &Types, module: &str) -> Result<Option<Types>> {
    let loaded = modules::find(module);
    Ok(loaded.map(|_| kernel.module(module)).transpose()?)
}

fn first_line(error: &Error) -> String {
    error.to_string().lines().next().unwrap_or_default().into()
}

impl Entries {
    /// Hooks `ib_uverbs` with fexit, or else loads the programs for [`Entries::kprobes`].
    pub fn hook(maps: &Maps, kernel: &Types, options: &Hooking) -> Result<Self> {
        let is_preemptible = preemption::is_full();
        let mut entries = Self::best(maps, kernel, options, is_preemptible)?;
        if is_preemptible && !entries.uses_kprobes() {
            let why = "this kernel is preemptible, and skips runs of an fexit program";
            entries.lacks(EXACT_COUNTS, why.into());
        }
        Ok(entries)
    }

    fn best(maps: &Maps, kernel: &Types, options: &Hooking, is_preemptible: bool) -> Result<Self> {
        // While an fexit program is preempted, the kernel skips its other runs on that CPU.
        let set = match (options.entries, is_preemptible) {
            (Some(ReturnHook::Fexit), _) | (None, false) => Programs::Uverbs,
            (Some(ReturnHook::Kretprobe), _) | (None, true) => Programs::UverbsByKprobes,
        };
        let ledger = options.ledger;
        let refusal = match Self::with_types(set, maps, kernel, ledger) {
            Ok(entries) => return Ok(entries),
            Err(error) => first_line(&error),
        };
        let by_kprobes = |set| Self::without_types(set, maps, kernel, ledger);
        let mut entries = by_kprobes(Programs::Kprobes).or_else(|error| {
            let mut entries = by_kprobes(Programs::OldKprobes)?;
            entries.lacks(
                "return_hooks",
                format!(
                    "this kernel lacks BPF features of Linux 5.17 ({})",
                    first_line(&error)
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
            object,
            layout: None,
            links: Vec::new(),
            tried_cm: false,
            missing: Vec::new(),
            programs: BTreeMap::new(),
            ledger,
        }
    }

    fn lacks(&mut self, what: &'static str, why: String) {
        let what = what.into();
        self.missing.push(Missing { what, why });
    }

    fn with_types(set: Programs, maps: &Maps, kernel: &Types, ledger: bool) -> Result<Self> {
        let (uverbs, core) = (types_of(kernel, DISPATCHER)?, types_of(kernel, "ib_core")?);
        let object = maps.relocate(set, kernel, uverbs.as_ref())?;
        let (uverbs, core) = (
            uverbs.as_ref().unwrap_or(kernel),
            core.as_ref().unwrap_or(kernel),
        );
        let mut entries = Self::new(set, object, ledger);
        entries.layout = Some(modules::layout(core)?);
        if entries.uses_kprobes() {
            entries.program("ioctl_exit")?;
        } else {
            entries.links = entries.attach(&entries.object, DISPATCHER, uverbs)?;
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
                Some(function) => entries.links.push(entries.object.attach(
                    program,
                    Trampoline::Fexit,
                    &function,
                )?),
                None => entries.missing.push(unhooked(name)),
            }
        }
        Ok(entries)
    }

    fn attach(&self, object: &Object, module: &str, types: &Types) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        for entry in ENTRIES.iter().filter(|entry| entry.module == module) {
            let function = types.function(entry.function);
            let function = function.ok_or_else(|| unsupported(entry.function))?;
            links.push(object.attach(entry.program, Trampoline::Fexit, &function)?);
            if self.ledger && ACCOUNTED.contains(&entry.function) {
                links.push(object.attach("account", Trampoline::Fentry, &function)?);
            }
        }
        Ok(links)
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

    /// Hooks `rdma_ucm` as `ib_uverbs` was. If that fails, only its own calls are missing.
    pub fn hook_cm(&mut self, maps: &Maps, kernel: &Types) {
        self.tried_cm = true;
        let hooked = types_of(kernel, CM).and_then(|types| {
            if self.uses_kprobes() {
                let object = maps.relocate(Programs::CmByKprobes, kernel, types.as_ref())?;
                for entry in ENTRIES.iter().filter(|entry| entry.module == CM) {
                    self.programs
                        .insert(entry.program, object.load_kprobe(entry.program)?);
                }
            } else {
                let object = maps.relocate(Programs::Cm, kernel, types.as_ref())?;
                let links = self.attach(&object, CM, types.as_ref().unwrap_or(kernel))?;
                self.links.extend(links);
            }
            Ok(())
        });
        if let Err(error) = hooked {
            self.lacks(RDMA_CM, first_line(&error));
        }
    }

    /// Whether the programs read the modules' structures, and so name devices by themselves.
    pub fn has_types(&self) -> bool {
        matches!(self.set, Programs::Uverbs | Programs::UverbsByKprobes)
    }

    /// Whether the entry functions are hooked by the probes of [`Entries::kprobes`].
    pub fn uses_kprobes(&self) -> bool {
        self.set != Programs::Uverbs
    }

    /// The kprobes that stand in for fexit. `owner` names the loaded module that defines a function;
    /// without it, the hooks that only add evidence are left out.
    pub fn kprobes(&self, has_cm: bool, owner: Option<impl Fn(&str) -> Option<Loaded>>) -> Wanted {
        let has_cm = has_cm && !self.missing.iter().any(|missing| missing.what == RDMA_CM);
        let mut hooks = Vec::new();
        for entry in ENTRIES.iter().filter(|entry| has_cm || entry.module != CM) {
            let is_accounted = self.ledger && ACCOUNTED.contains(&entry.function);
            let start = if is_accounted {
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

/// Fails if the kernel refused a kprobe on an entry function, and else lists the evidence it lost.
pub(super) fn judge_refusals(is_refused: impl Fn(&str) -> bool) -> Result<Vec<Missing>> {
    if let Some(entry) = ENTRIES.iter().find(|entry| is_refused(entry.function)) {
        return Err(unsupported(entry.function));
    }
    let lost = [QP_TRANSITION_CHECK, CLEANUP].into_iter();
    Ok(lost.filter(|name| is_refused(name)).map(unhooked).collect())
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
