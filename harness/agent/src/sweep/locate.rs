//! Where a guest's kernel has put its code, for a debugger.

use std::{collections::BTreeMap, fs, ops::Range};

use rdmalab_protocol::Result;
use serde::{Deserialize, Serialize};

use crate::{agent::Agent, inject::Inspector, job::Job};

/// The job that finds the RDMA modules, and these functions of the kernel.
#[derive(Serialize, Deserialize)]
pub struct Locate(pub Vec<String>);

/// Its answer. What the kernel lacks is left out.
#[derive(Serialize, Deserialize)]
pub struct Located {
    pub functions: BTreeMap<String, u64>,
    pub modules: Vec<LoadedModule>,
}

/// A module in the kernel's memory.
#[derive(Serialize, Deserialize)]
pub struct LoadedModule {
    pub name: String,
    pub code: Range<u64>,
    pub sections: BTreeMap<String, u64>,
}

impl Job for Locate {
    const NAME: &'static str = "sweep.locate";
    type Event = Located;

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Located) + Sync)) -> Result<()> {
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
            functions: self.0.iter().filter_map(function).collect(),
            modules: agent
                .device()
                .modules()
                .into_iter()
                .filter_map(module)
                .collect(),
        });
        Ok(())
    }
}
