//! Stands in for the bindgen 0.59 that rdma-sys asks for, which fails with libclang 19 and later.

pub use current::*;
