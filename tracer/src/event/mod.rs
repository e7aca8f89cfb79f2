//! Failures that are no system call: completion errors, and the events of devices and rdma_cm.

pub(crate) mod counters;
mod describe;
mod fold;

pub(crate) use self::{
    describe::{describe, explain},
    fold::Folder,
};
