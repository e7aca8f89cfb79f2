//! Finds the first RDMA failure in logs, tracer records and bundles, and ranks its possible causes.
//!
//! files -> text -> lines worth a look -> sightings -> failures -> candidates
//!
//! Memory does not grow with the input. Of a log's text only cleaned excerpts, and names that are
//! nothing but letters, digits and underscores, come out.

mod bundle;
mod candidate;
mod details;
mod failure;
mod input;
mod line;
pub mod names;
mod order;
mod pattern;
mod recognise;
mod scan;
mod source;
mod tally;
mod weigh;

pub use bundle::Bundle;
pub use candidate::{Candidate, Standing, candidates};
pub use details::Details;
pub use failure::{Consequence, Diagnosis, Failure, Order, Place, Software, Symptom, Trace};
pub use input::{DEFAULT_UNPACKED_BYTES, Error, Reader};
