//! What `rdmatrace bundle` gathered.

use rdmatrace_model::bundle::{Device, Host, Part, Port, Process};

use crate::Details;

const MOST_DEVICES: usize = 256;

/// The state of a host and a process, as `rdmatrace bundle` gathered it.
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    pub host: Host,
    pub process: Process,
    pub devices: Vec<Device>,
}

impl Bundle {
    pub(crate) fn add(&mut self, part: Part) {
        match part {
            Part::Process(process) => self.process = process,
            Part::Device(device) if self.devices.len() < MOST_DEVICES => self.devices.push(device),
            _ => {}
        }
    }

    /// Returns the device that a failure names, or else all of them.
    pub fn devices(&self, details: &Details) -> Vec<&Device> {
        let named = details.name("device");
        let is_meant = |device: &&Device| named.is_none_or(|name| name == device.name);
        self.devices.iter().filter(is_meant).collect()
    }

    /// Returns the port that a failure names, or else all the ports of its devices.
    pub(crate) fn ports(&self, details: &Details) -> Vec<&Port> {
        let named = details.number("port");
        let all = self
            .devices(details)
            .into_iter()
            .flat_map(|device| &device.ports);
        all.filter(|port| named.is_none_or(|number| number == port.number))
            .collect()
    }
}
