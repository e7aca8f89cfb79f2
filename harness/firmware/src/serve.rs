//! The model's process.

use std::{
    io::{self, BufRead, Write},
    os::fd::AsFd,
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    time::ClockId,
};
use serde::de::DeserializeOwned;

use crate::{
    capabilities::Features,
    control::{LinkLayer, Reply, Start},
    ifc::Ifc,
    model::Model,
    shim::{MOST_WATCHES, Shim},
};

/// The driver takes firmware for dead if its health counter stands still for seconds.
const HEARTBEAT_MS: u16 = 500;
const RETRY_MS: u16 = 2;

/// Plays the device, and answers the requests on standard input until that ends.
pub fn serve() -> io::Result<()> {
    let Some(Start {
        link_layer,
        has_devx,
        layouts,
    }) = receive()?
    else {
        return Ok(());
    };
    let ifc =
        Ifc::read(&layouts).ok_or_else(|| io::Error::other("the table of layouts is too short"))?;
    let (shim, input) = (Shim::open()?, io::stdin());
    let mut model = Model::new(
        &ifc,
        &shim,
        Features {
            is_ethernet: link_layer == LinkLayer::Ethernet,
            has_devx,
        },
    );
    send(&Reply::default())?;
    loop {
        let waiting = model.run(now_ns);
        shim.watch(&waiting.watches);
        let is_blind = waiting.is_stalled || waiting.watches.len() > MOST_WATCHES;
        let mut sources =
            [input.as_fd(), shim.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut sources, if is_blind { RETRY_MS } else { HEARTBEAT_MS })?;
        if sources[0].any() == Some(true) {
            let Some(request) = receive()? else {
                return Ok(());
            };
            send(&model.answer(request))?;
        }
    }
}

fn now_ns() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now();
    now.map_or(0, |now| Duration::from(now).as_nanos() as u64)
}

fn receive<T: DeserializeOwned>() -> io::Result<Option<T>> {
    let line = io::stdin().lock().lines().next().transpose()?;
    Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
}

fn send(reply: &Reply) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(reply)?)
}
