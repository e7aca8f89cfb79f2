//! What the modules' machine code says and BTF does not. It decides which value suits a site and
//! who called it, never which sites are tried.

use std::collections::{BTreeMap, BTreeSet};

use clap::ValueEnum;
use rdmalab_kernel::Kernel;
use rdmatrace::{
    code::failures::Convention,
    plan::{offline, stack::Stack, survey::Survey},
};
use serde::{Deserialize, Serialize};

use super::site::Fails;
use crate::{
    accuracy::fault::plain_name,
    error::{Context, Error, Result},
    target::Provider,
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Code {
    tested_as: BTreeMap<String, Fails>,
    tail_callers: BTreeMap<String, Vec<String>>,
}

impl Code {
    /// On the host, where it takes a fraction of the time.
    pub fn read(kernel: &Kernel) -> Result<Self> {
        let stack = read_stack(kernel)?;
        let survey = Survey::of(&stack);
        let mut code = Self::default();
        for module in &stack.modules {
            let defined = module.functions.iter().map(|function| &function.name);
            for name in defined.chain(&module.imports).map(|name| plain_name(name)) {
                let fails = match survey.convention(name) {
                    Some(Convention::Errno) => Some(Fails::Errno { bytes: 4 }),
                    Some(Convention::ErrorPointer) => Some(Fails::ErrPtr),
                    Some(Convention::Null) => Some(Fails::Null),
                    Some(Convention::Untested) | None => None,
                };
                code.tested_as
                    .extend(fails.map(|fails| (name.to_owned(), fails)));
                if let callers @ [_, ..] = survey.tail_callers(name) {
                    code.tail_callers.insert(name.to_owned(), callers.to_vec());
                }
            }
        }
        Ok(code)
    }

    /// How the function's callers test its result, if any does.
    pub fn tested_as(&self, function: &str) -> Option<Fails> {
        self.tested_as.get(function).copied()
    }

    /// Every function that can end by jumping to one of these, and so be missing from a stack.
    pub fn hidden_callers<'a>(
        &'a self,
        functions: impl Iterator<Item = &'a str>,
    ) -> BTreeSet<&'a str> {
        let (mut found, mut queue) = (BTreeSet::new(), Vec::from_iter(functions));
        while let Some(function) = queue.pop() {
            let callers = self.tail_callers.get(function).into_iter().flatten();
            queue.extend(
                callers
                    .map(|name| plain_name(name))
                    .filter(|name| found.insert(*name)),
            );
        }
        found
    }
}

/// The RDMA core and the software drivers, from their files.
pub fn read_stack(kernel: &Kernel) -> Result<Stack> {
    let vmlinux = kernel
        .vmlinux()
        .ok_or_else(|| Error::CannotRun("the kernel has no vmlinux".into()))?;
    let types = offline::read_types(&vmlinux).or_cannot_run("read the kernel's types")?;
    let folders = [kernel.modules()];
    let files = rdmatrace::code::file::Catalogue::of(&folders);
    let drivers = Provider::value_variants()
        .iter()
        .map(|provider| provider.module());
    let drivers: Vec<_> = drivers
        .filter(|name| !files.files(name).is_empty())
        .map(String::from)
        .collect();
    offline::read_stack(&folders, types, &drivers).or_cannot_run("read the RDMA modules")
}
