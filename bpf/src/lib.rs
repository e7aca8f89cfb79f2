//! The BPF programs of rdmatrace and rdmalab, their record layouts, and their loader.
//!
//! aya has neither module BTF nor `fmod_ret`, and all RDMA code is in modules, so [`Object`]
//! relocates programs with aya's parser and loads them itself.

#![allow(unsafe_code, reason = "this crate is the seam to bpf(2)")]

pub mod allocation;
pub mod btf;
pub mod driver;
pub mod inject;
pub mod kprobe_module;
pub mod kprobes;
mod map_server;
mod maps;
mod object;
pub mod preflight;
pub mod statistics;
mod sys;
pub mod trace;
#[doc(hidden)]
pub mod trace_records;
pub mod unloading;

use std::{fmt::Display, io};

pub use object::{Link, Object, Program, Trampoline};

pub use sys::release_free_memory;

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a BPF object could not be loaded, attached or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {what}: {source}")]
    Io { what: String, source: io::Error },
    #[error("the kernel refused the program {program}: {source}\n{log}")]
    Refused {
        program: String,
        source: io::Error,
        log: String,
    },
    #[error("{0} has no BTF")]
    NoBtf(String),
    #[error("cannot {what}: {why}")]
    Invalid { what: String, why: String },
}

impl Error {
    pub(crate) fn io(what: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            what: what.to_string(),
            source,
        }
    }

    /// Keeps the causes of a library's error, since aya puts the errno there.
    pub(crate) fn invalid<E: std::error::Error>(what: impl Display) -> impl FnOnce(E) -> Self {
        move |error| {
            let causes = std::iter::successors(error.source(), |cause| cause.source());
            let why = causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"));
            Self::Invalid {
                what: what.to_string(),
                why,
            }
        }
    }
}

/// The bytes of a compiled program in `c/`, aligned as an ELF parser needs.
macro_rules! embedded {
    ($stem:literal) => {
        aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/", $stem, ".bpf.o"))
    };
}
pub(crate) use embedded;
