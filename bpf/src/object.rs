//! A compiled BPF object, relocated for this kernel, whose programs load one at a time.

use std::{
    collections::HashSet,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use aya::maps::MapData;
use aya_obj::{btf::BtfFeatures, generated::bpf_attach_type};

use crate::{
    Error, Result, btf,
    sys::{self, Runner},
};

const LOG_BYTES: usize = 1 << 24;
const LOG_LINES_SHOWN: usize = 12;

/// Where in a function's trampoline a program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trampoline {
    Fentry,
    Fexit,
    FmodRet,
    /// Not a trampoline, but loaded and attached in the same way.
    Tracepoint,
}

/// Keeps a program attached. The kernel detaches it when this closes, also on `kill -9`.
#[derive(Debug)]
pub struct Link {
    _fd: OwnedFd,
}

/// A loaded kprobe program.
#[derive(Debug)]
pub struct Program(OwnedFd);

impl Program {
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Returns how often the kernel has skipped the program, or 0 if it does not count that.
    pub fn skipped_runs(&self) -> u64 {
        sys::recursion_misses(self.0.as_fd()).unwrap_or(0)
    }

    /// Runs the program on every probe of the trace event `id`.
    pub fn attach_trace_event(&self, id: u64) -> Result<Link> {
        let fd = sys::attach_trace_event(self.0.as_fd(), id).map_err(Error::io("arm kprobes"))?;
        Ok(Link { _fd: fd })
    }
}

/// A compiled BPF object whose programs are loaded one at a time.
pub struct Object {
    parsed: aya_obj::Object,
    btf: OwnedFd,
}

impl Object {
    /// Parses an ELF object and loads its BTF. aya's parser knows no `fmod_ret` section: put such a
    /// program in `SEC("fexit/...")`.
    pub fn parse(elf: &[u8]) -> Result<Self> {
        let mut parsed = aya_obj::Object::parse(elf).map_err(Error::invalid("parse BPF code"))?;
        let mut maps = parsed.maps.iter();
        if let Some((name, _)) = maps.find(|(_, map)| map.data().iter().any(|&byte| byte != 0)) {
            return Err(Error::Invalid {
                what: "parse BPF code".into(),
                why: format!("{name} holds data, and maps start as zeros"),
            });
        }
        // Every kernel with module BTF has all of these but the last three.
        let features = BtfFeatures::new(true, true, true, true, true, false, false, false);
        let btf = parsed
            .fixup_and_sanitize_btf(&features)
            .map_err(Error::invalid("fix up BTF"))?;
        let bytes = btf.map(aya::Btf::to_bytes).unwrap_or_default();
        let btf = sys::load_btf(&bytes).map_err(Error::io("load BTF into the kernel"))?;
        Ok(Self { parsed, btf })
    }

    /// Creates every map that the object declares. Global variables start as zero.
    pub fn create_maps(&self) -> Result<Vec<(String, MapData)>> {
        self.create_maps_where(|_| true)
    }

    pub(crate) fn create_maps_where(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, MapData)>> {
        let create = |(name, map): (&String, &aya_obj::Map)| {
            let created = MapData::create(map.clone(), name, Some(self.btf.as_fd()));
            Ok((
                name.clone(),
                created.map_err(Error::invalid(format_args!("create map {name}")))?,
            ))
        };
        let wanted = self.parsed.maps.iter().filter(|(name, _)| is_wanted(name));
        wanted.map(create).collect()
    }

    /// Applies CO-RE relocations, and points the programs at existing maps, found by name.
    pub fn relocate<'m>(
        &mut self,
        types: &aya::Btf,
        map_named: impl Fn(&str) -> Option<BorrowedFd<'m>>,
    ) -> Result<()> {
        self.parsed
            .relocate_btf(types)
            .map_err(Error::invalid("relocate kernel types"))?;
        self.link(map_named)
    }

    /// As [`Object::relocate`], for programs that use no type of the kernel.
    pub(crate) fn link<'m>(
        &mut self,
        map_named: impl Fn(&str) -> Option<BorrowedFd<'m>>,
    ) -> Result<()> {
        let object = &mut self.parsed;
        let text: HashSet<_> = object
            .functions
            .keys()
            .map(|(section, _)| *section)
            .collect();
        let declared = std::mem::take(&mut object.maps);
        let maps = declared
            .iter()
            .filter_map(|(name, map)| Some((name.as_str(), map_named(name)?.as_raw_fd(), map)));
        object
            .relocate_maps(maps, &text)
            .map_err(Error::invalid("relocate maps"))?;
        object
            .relocate_calls(&text)
            .map_err(Error::invalid("relocate calls"))
    }

    /// Loads the kprobe program of this name, without attaching it.
    pub fn load_kprobe(&self, program: &str) -> Result<Program> {
        self.load(program, Runner::Kprobe).map(Program)
    }

    /// Loads a program that user space runs by itself.
    pub(crate) fn load_runnable(&self, program: &str) -> Result<Program> {
        self.load(program, Runner::RawTracepoint).map(Program)
    }

    /// Loads `program` and attaches it to a tracepoint, whose arguments it gets as numbers.
    pub fn attach_raw_tracepoint(&self, program: &str, name: &std::ffi::CStr) -> Result<Link> {
        let loaded = self.load(program, Runner::RawTracepoint)?;
        let fd = sys::attach_raw_tracepoint(loaded.as_fd(), name);
        Ok(Link {
            _fd: fd.map_err(Error::io("attach to a tracepoint"))?,
        })
    }

    /// Loads a copy of `program` for `function` and attaches it. This pins the function's module.
    pub fn attach(&self, program: &str, at: Trampoline, function: &btf::Function) -> Result<Link> {
        let module = function.module.as_deref().map(|module| {
            sys::open_module_btf(module).map_err(Error::io(format!("open the BTF of {module}")))
        });
        let module = module.transpose()?;
        let target = sys::Target {
            attach_type: match at {
                Trampoline::Fentry => bpf_attach_type::BPF_TRACE_FENTRY,
                Trampoline::Fexit => bpf_attach_type::BPF_TRACE_FEXIT,
                Trampoline::FmodRet => bpf_attach_type::BPF_MODIFY_RETURN,
                Trampoline::Tracepoint => bpf_attach_type::BPF_TRACE_RAW_TP,
            } as u32,
            function_id: function.id,
            module_btf: module.as_ref().map(AsFd::as_fd),
        };
        let loaded = self.load(program, Runner::Trampoline(&target))?;
        let fd = sys::attach_trampoline(loaded.as_fd())
            .map_err(Error::io(format_args!("attach to {}", function.name)))?;
        Ok(Link { _fd: fd })
    }

    fn load(&self, name: &str, runner: Runner<'_>) -> Result<OwnedFd> {
        let program = self.parsed.programs.get(name);
        let Some(function) = program.and_then(|p| self.parsed.functions.get(&p.function_key()))
        else {
            return Err(Error::Invalid {
                what: format!("load {name}"),
                why: "no such program".into(),
            });
        };
        let load = |log: &mut [u8]| {
            sys::load_program(
                function,
                &self.parsed.license,
                self.btf.as_fd(),
                runner,
                log,
            )
        };
        // Logging slows the verifier down, so ask for it only to explain a refusal.
        load(&mut []).or_else(|source| {
            let mut log = vec![0; LOG_BYTES];
            load(&mut log).map_err(|_| {
                let end = log.iter().position(|&byte| byte == 0).unwrap_or(log.len());
                let text = String::from_utf8_lossy(&log[..end]);
                let lines: Vec<_> = text.lines().collect();
                let log = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
                Error::Refused {
                    program: name.to_owned(),
                    source,
                    log,
                }
            })
        })
    }
}
