//! One kind of failure on one host, as a report gives it.

use std::{net::IpAddr, sync::Arc};

use chrono::{DateTime, SecondsFormat};
use serde::{Serialize, Serializer};

/// What a failure can have to do with the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// It hits every job that uses the device.
    Device,
    /// It began in its own process or host.
    Local,
    /// This is how a host learns that something is wrong elsewhere.
    Remote,
}

impl Reach {
    pub(super) fn of(name: &str, cause: &str, is_responder: bool) -> Self {
        match (name, cause) {
            ("PORT_ERR" | "DEVICE_FATAL", _) => Self::Device,
            _ if is_responder => Self::Local,
            ("RETRY_EXC_ERR" | "RNR_RETRY_EXC_ERR" | "WR_FLUSH_ERR" | "unknown", _)
            | ("CM_UNREACHABLE" | "CM_REJECTED" | "CM_CONNECT_ERROR" | "CM_ADDR_ERROR", _)
            | (_, "silent_neighbour") => Self::Remote,
            _ if name.starts_with("REM_") => Self::Remote,
            _ => Self::Local,
        }
    }
}

/// The earliest of its kind, with the count of all.
#[derive(Clone, Serialize)]
pub(super) struct Failure {
    pub host: Arc<str>,
    /// In microseconds since 1970.
    #[serde(serialize_with = "as_text")]
    pub time: i64,
    /// It happened up to so many microseconds after that.
    #[serde(rename = "within_us", skip_serializing_if = "is_zero")]
    pub within: i64,
    /// A verb and an errno, a completion status, an event, or a kind of mismatch.
    pub what: Arc<str>,
    pub cause: Arc<str>,
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qp_num: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<IpAddr>,
    /// Those of a port that went down.
    #[serde(skip)]
    pub addresses: Box<[IpAddr]>,
    #[serde(skip)]
    pub reach: Reach,
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

pub(super) fn time_text(microseconds: i64) -> String {
    DateTime::from_timestamp_micros(microseconds)
        .unwrap_or_default()
        .to_rfc3339_opts(SecondsFormat::Micros, true)
}

fn as_text<S: Serializer>(time: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&time_text(*time))
}
