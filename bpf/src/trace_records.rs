//! The layouts that the tracer's programs share with user space, from `c/trace_records.h`.

#![allow(non_camel_case_types, reason = "generated from C")]

include!(concat!(env!("OUT_DIR"), "/trace_records.rs"));
