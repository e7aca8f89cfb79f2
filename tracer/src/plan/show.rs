//! What `rdmatrace plan` prints.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use serde::Serialize;

use super::{
    Culprit, Decision, ENTRIES, Plan, Probe, ProbeKind, methods,
    stack::{Callee, FunctionId, Stack},
};
use crate::code::plain_name;

const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub struct Shown {
    schema: u32,
    /// The functions that carry an fexit hook.
    entries: Vec<&'static str>,
    modules: Vec<ShownModule>,
    functions: Vec<ShownFunction>,
    dropped: Vec<ShownFunction>,
}

#[derive(Serialize)]
struct ShownModule {
    name: String,
    kept: usize,
    dropped: usize,
    probes: usize,
    /// Those that successful calls can run into.
    probes_on_success: usize,
    vendor_methods: BTreeSet<String>,
}

#[derive(Serialize)]
struct ShownFunction {
    module: String,
    name: String,
    /// The name with the compiler's suffix.
    symbol: String,
    why: &'static str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    probes: Vec<ShownProbe>,
}

#[derive(Serialize)]
struct ShownProbe {
    at: String,
    kind: ProbeKind,
    /// Whose failure leads here.
    sees: BTreeSet<String>,
}

impl Shown {
    pub fn of(stack: &Stack, plan: &Plan) -> Self {
        let (mut functions, mut dropped) = (Vec::new(), Vec::new());
        for (&id, decision) in &plan.decisions {
            let (why, probes) = match decision {
                Decision::Kept(probes) => ("its failures can fail a system call", &probes[..]),
                Decision::Unreached => ("no system call's result depends on it", &[][..]),
                Decision::CannotFail => ("it cannot fail", &[][..]),
                Decision::AddsNothing => ("its caller sees all that a probe in it would", &[][..]),
            };
            let list = if probes.is_empty() {
                &mut dropped
            } else {
                &mut functions
            };
            list.push(ShownFunction {
                module: stack.modules[id.module].name.to_string(),
                name: plain_name(stack.name(id)).to_owned(),
                symbol: stack.name(id).to_string(),
                why,
                probes: probes
                    .iter()
                    .map(|probe| show_probe(stack, id, probe))
                    .collect(),
            });
        }
        let modules = stack.modules.iter().enumerate().map(|(position, module)| {
            let is_here = |function: &&ShownFunction| *function.module == *module.name;
            let probes = || {
                functions
                    .iter()
                    .filter(is_here)
                    .flat_map(|function| &function.probes)
            };
            let methods = methods::defined_by(module)
                .into_iter()
                .map(|(_, name)| name);
            ShownModule {
                name: module.name.to_string(),
                kept: functions.iter().filter(is_here).count(),
                dropped: dropped.iter().filter(is_here).count(),
                probes: probes().count(),
                probes_on_success: probes()
                    .filter(|probe| probe.kind != ProbeKind::Branch)
                    .count(),
                vendor_methods: methods.filter(|_| !stack.is_core(position)).collect(),
            }
        });
        let present = ENTRIES
            .iter()
            .filter(|entry| stack.modules.iter().any(|m| *m.name == *entry.module));
        let entries = present.map(|entry| entry.function).collect();
        Self {
            schema: SCHEMA,
            entries,
            modules: modules.collect(),
            functions,
            dropped,
        }
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        for function in self.functions.iter().chain(&self.dropped) {
            let verdict = if function.probes.is_empty() {
                "drop"
            } else {
                "keep"
            };
            writeln!(
                out,
                "{verdict} {}:{}: {}",
                function.module, function.symbol, function.why
            )?;
            for probe in &function.probes {
                let kind = match probe.kind {
                    ProbeKind::Branch => "error branch",
                    ProbeKind::Errno | ProbeKind::Null => "result check",
                    ProbeKind::TailCall => "tail call",
                    ProbeKind::Mlx5Command => "firmware status",
                };
                let sees: Vec<_> = probe.sees.iter().map(String::as_str).collect();
                writeln!(out, "     {kind} at {}: {}", probe.at, sees.join(", "))?;
            }
        }
        writeln!(out, "\nfexit on {}\n", self.entries.join(", "))?;
        writeln!(
            out,
            "{:<16}{:>6}{:>9}{:>8}{:>12}",
            "module", "kept", "dropped", "probes", "on success"
        )?;
        for ShownModule {
            name,
            kept,
            dropped,
            probes,
            probes_on_success,
            ..
        } in &self.modules
        {
            writeln!(
                out,
                "{name:<16}{kept:>6}{dropped:>9}{probes:>8}{probes_on_success:>12}"
            )?;
        }
        Ok(())
    }
}

fn show_probe(stack: &Stack, id: FunctionId, probe: &Probe) -> ShownProbe {
    let sees = probe
        .explanations
        .iter()
        .map(|explanation| match &explanation.culprit {
            Culprit::Itself => "its own check".to_owned(),
            Culprit::Call {
                callee: Callee::Function(callee),
                ..
            } => plain_name(stack.name(*callee)).to_owned(),
            Culprit::Call {
                callee: Callee::Operation(offset),
                ..
            } => format!("ops.{}", stack.layout.operations[offset]),
            Culprit::Call {
                callee: Callee::Kernel(name),
                ..
            } => name.to_string(),
            Culprit::Call {
                callee: Callee::Unknown,
                ..
            } => "a call through a pointer".to_owned(),
        });
    let at = stack.modules[id.module].describe(probe.address);
    ShownProbe {
        at,
        kind: probe.kind,
        sees: sees.collect(),
    }
}
