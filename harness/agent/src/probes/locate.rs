//! Where a guest's kernel has put its code, for a debugger.

use std::fs;

use rdmalab_protocol::{
    Result,
    sweep::{LoadedModule, Locate, Located},
};

use crate::{
    agent::{Agent, Emit},
    faults::Inspector,
};

pub(crate) fn locate(job: Locate, agent: &mut Agent, emit: Emit<Located>) -> Result<()> {
    let symbols = &Inspector::of(agent)?.symbols;
    let function = |name: &String| Some((name.clone(), symbols.entries(name).next()?.address));
    let section = |entry: fs::DirEntry| {
        let text = fs::read_to_string(entry.path()).ok()?;
        let address = u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()?;
        Some((entry.file_name().into_string().ok()?, address))
    };
    let module = |name: String| {
        let entries = fs::read_dir(format!("/sys/module/{name}/sections")).ok()?;
        let sections = entries.flatten().filter_map(section).collect();
        Some(LoadedModule {
            code: symbols.span(&name)?,
            name,
            sections,
        })
    };
    emit(Located {
        functions: job.0.iter().filter_map(function).collect(),
        modules: agent
            .device
            .modules()
            .into_iter()
            .filter_map(module)
            .collect(),
    });
    Ok(())
}
