//! What an audit or a survey watches in the driver.

pub(crate) mod baseline;
pub(crate) mod calls;
pub(crate) mod costs;
pub(crate) mod early_end;
mod inside;
pub(crate) mod locate;
pub(crate) mod reach;
mod watch;

pub(crate) use watch::Watch;
