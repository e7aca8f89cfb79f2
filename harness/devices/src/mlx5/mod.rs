//! A model of a ConnectX's firmware, for mlx5_core and mlx5_ib.

mod capabilities;
mod command;
mod commands;
mod counters;
mod device;
mod events;
mod faults;
mod field;
mod ifc;
mod key_cache;
mod keys;
mod lifecycle;
mod model;
mod objects;
mod plug;
mod port;
mod queues;
mod receive;
mod send;
mod steering;
mod subnet;
mod transitions;

pub(crate) use plug::Mlx5;
