//! What a workload is asked to do, and what it saw.

mod catalog;
mod client;
mod conditions;
mod event;
mod port;
mod request;
mod spec;
mod timed;

pub use self::{
    catalog::*, client::*, conditions::*, event::*, port::*, request::*, spec::*, timed::*,
};
