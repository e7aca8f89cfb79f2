//! Finds the function of each workload in the catalogue.

use super::session::{Outcome, Session};

macro_rules! dispatch {
    ($($name:literal: $kind:ident $(+ $quirk:ident)* $(, swept $order:literal)? => $module:ident::$pass:ident,)*) => {
        /// Makes one pass of the workload `name`.
        pub(crate) fn pass(name: &str, session: &Session) -> Outcome {
            match name {
                $($name => super::$module::$pass(session),)*
                _ => super::session::require(false, "this workload"),
            }
        }
    };
}
rdmalab_protocol::workloads!(dispatch);
