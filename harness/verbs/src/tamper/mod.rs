//! Sends the kernel arguments that the libraries would refuse, or never make.
//!
//! The request that a library is about to send is copied, and each copy gets one wrong value. The
//! library hears of none that the kernel refuses. Once the kernel accepts one, the verb fails with
//! ECANCELED, so that the library never uses an object that is not what it asked for.
//!
//! Another program's request can only be changed in place, once, and the program gets the answer.

mod alteration;
mod filter;
mod intercept;
mod progress;
mod request;
mod supervise;

pub use intercept::intercept;
pub use progress::{Aim, Record, Sent, begin, end};
pub(crate) use progress::{Field, alter_work};

pub use request::Method;
pub use supervise::{Held, Supervisor};
