//! Finds sites in the running kernel, and says which values suit them.

use std::{
    collections::HashMap,
    fs,
    sync::{Arc, Mutex},
};

use rdmalab_bpf::btf::{Function, Returns, Types};
use rdmalab_modules::INJECTOR_MODULES;
use rdmalab_protocol::{
    CodeFacts, Context, FailureStyle, Fault, Refusal, Result, Site, did_you_mean,
};
use rdmatrace_model::symbol::plain_name;

use super::symbols::{Symbol, Symbols, VMLINUX};
use crate::agent::Agent;

pub(crate) struct Found {
    pub entries: Vec<Symbol>,
    /// Absent for a module without BTF, and for a function that the compiler rewrote.
    pub function: Option<Function>,
    pub fails: FailureStyle,
    /// The addresses of the function that a fault must be under, or zeros.
    pub under: (u64, u64),
}

/// What is known of the running kernel. Reading it takes seconds under emulation, so the agent
/// keeps it until a module comes, goes or moves.
pub(crate) struct Inspector {
    loaded: Vec<(String, String)>,
    pub symbols: Symbols,
    pub kernel: Types,
    modules: Mutex<HashMap<Arc<str>, Option<Types>>>,
}

/// Each module's name and address.
fn loaded_modules() -> Result<Vec<(String, String)>> {
    let text = fs::read_to_string("/proc/modules").or_cannot_run("cannot read /proc/modules")?;
    let modules = text.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        Some((fields.next()?.to_owned(), fields.nth(4)?.to_owned()))
    });
    let is_ours = |name: &str| INJECTOR_MODULES.iter().any(|ours| ours.0 == name);
    Ok(modules.filter(|(name, _)| !is_ours(name)).collect())
}

impl Inspector {
    /// The one that the agent keeps, or a new one if the modules have changed.
    pub(crate) fn of(agent: &mut Agent) -> Result<Arc<Self>> {
        let loaded = loaded_modules()?;
        let inspector = match agent.take::<Arc<Self>>() {
            Some(kept) if kept.loaded == loaded => kept,
            _ => Arc::new(Self {
                loaded,
                symbols: Symbols::read()?,
                kernel: Types::kernel().or_cannot_run("cannot read the kernel's types")?,
                modules: Mutex::default(),
            }),
        };
        agent.keep(inspector.clone());
        Ok(inspector)
    }

    pub(crate) fn find(&self, site: &Site, code: &CodeFacts) -> Result<Found, Refusal> {
        let name = &site.function;
        let named = |symbol: &&Symbol| site.module.as_ref().is_none_or(|m| **m == *symbol.module);
        let entries: Vec<_> = self.symbols.entries(name).filter(named).cloned().collect();
        let Some(module) = entries.first().map(|entry| entry.module.clone()) else {
            let hint = did_you_mean(name, self.symbols.names().filter(|other| other != name));
            return Err(Refusal {
                absent: true,
                why: format!("this kernel has no function `{site}`, unless it is inlined{hint}"),
            });
        };
        if let Some(other) = entries.iter().find(|entry| entry.module != module) {
            let other = &other.module;
            return Err(Refusal {
                absent: false,
                why: format!("`{name}` is ambiguous: write `{name}@{module}` or `{name}@{other}`"),
            });
        }
        // A rewritten copy need not return what its source does.
        let rewritten = entries.iter().any(|entry| *entry.name != **name);
        let function = self.function(&module, name).filter(|_| !rewritten);
        let fails = match function.as_ref().map(|function| function.returns) {
            Some(Returns::Signed { bytes }) => FailureStyle::Errno { bytes },
            Some(Returns::Bool) => FailureStyle::False,
            Some(Returns::Unsigned { .. } | Returns::Enum) => FailureStyle::Number,
            Some(Returns::Void | Returns::Other) => FailureStyle::Never,
            Some(Returns::Pointer) => match code.tested_as(name) {
                Some(tested @ (FailureStyle::ErrPtr | FailureStyle::Null)) => tested,
                _ => FailureStyle::Pointer,
            },
            None => code.tested_as(name).unwrap_or(FailureStyle::Unknown),
        };
        Ok(Found {
            entries,
            function,
            fails,
            under: (0, 0),
        })
    }

    /// Finds a fault's site, if its values suit it.
    pub(crate) fn check(&self, fault: &Fault, code: &CodeFacts) -> Result<Found, Refusal> {
        let mut found = self.find(&fault.site, code)?;
        if let Some(caller) = &fault.under {
            let entry = self.find(caller, code)?.entries.swap_remove(0);
            found.under = (entry.address, self.symbols.end_of(&entry));
        }
        let mut returned = fault.values.iter().filter(|_| !fault.kind().has_callee());
        match returned.find(|value| !found.fails.suits(value)) {
            None => Ok(found),
            Some(value) => Err(Refusal {
                absent: false,
                why: format!(
                    "`{value}` does not suit {}, which {}",
                    fault.site,
                    found.fails.describe()
                ),
            }),
        }
    }

    /// The shortest name for the function that holds `address`, if it is entered there.
    pub(crate) fn site_at(&self, address: u64) -> Option<Site> {
        let symbol = self.symbols.at(address)?;
        let function = plain_name(&symbol.name);
        let entries: Vec<_> = self.symbols.entries(function).collect();
        let shared = entries.iter().any(|other| other.module != symbol.module);
        entries.contains(&symbol).then(|| Site {
            function: function.to_owned(),
            module: shared.then(|| symbol.module.to_string()),
        })
    }

    fn function(&self, module: &Arc<str>, name: &str) -> Option<Function> {
        if &**module == VMLINUX {
            return self.kernel.function(name);
        }
        let mut modules = self.modules.lock().ok()?;
        let types = modules.entry(module.clone());
        let types = types.or_insert_with(|| self.kernel.module(module).ok());
        types.as_ref()?.function(name)
    }

    /// The callers of `site` in a stack, innermost first.
    pub(crate) fn callers(&self, site: &Site, stack: &[u64]) -> Vec<Frame> {
        // A return address can lie just past a function that ends in a call.
        let found = stack.iter().enumerate().filter_map(|(depth, &address)| {
            self.symbols.at(address.checked_sub(u64::from(depth > 0))?)
        });
        let frames = found.map(|symbol| Frame {
            function: plain_name(&symbol.name).into(),
            module: symbol.module.clone(),
        });
        frames
            .filter(|frame| *frame.function != site.function)
            .collect()
    }
}

pub(crate) struct Frame {
    pub function: Arc<str>,
    pub module: Arc<str>,
}
