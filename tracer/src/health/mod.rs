//! Whether this host is at fault, for the alerts and for `rdmatrace check`.

pub(crate) mod check;

use std::{collections::BTreeMap, sync::Arc};

use rdmatrace_model::{
    cause::Cause,
    record::{Event, Incident},
};
use serde::{Deserialize, Serialize};

use crate::host::{files, gid};

const DEVICES: &str = "/sys/class/infiniband";
const MINUTE_NS: u64 = 60_000_000_000;
/// A link flaps if it has gone down this often within this time.
const FLAPS: (usize, u64) = (3, 30 * MINUTE_NS);
/// Firmware that gave no answer counts against the host for this long.
const SILENCE_NS: u64 = 10 * MINUTE_NS;

/// A reason to drain the host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fault {
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u32>,
}

#[derive(Default)]
struct Port {
    is_down: bool,
    /// As of when it was last active. Taking an interface down takes its GIDs away.
    is_in_use: bool,
    downs_ns: Vec<u64>,
}

/// The state of the ports. It follows their events, since asking for it sends firmware commands.
#[derive(Default)]
pub(crate) struct Health {
    ports: BTreeMap<(String, u32), Port>,
    /// Until when each of these holds, by device and reason.
    devices: BTreeMap<(Arc<str>, &'static str), u64>,
}

impl Health {
    /// Follows the devices that come and go.
    pub fn survey(&mut self) {
        let devices = files::names(DEVICES);
        self.ports.retain(|(device, _), _| devices.contains(device));
        for device in devices {
            if self.ports.keys().any(|key| key.0 == device) {
                continue;
            }
            // A device that is back has been reset.
            self.devices.retain(|key, _| *key.0 != *device);
            let numbers = files::names(format!("{DEVICES}/{device}/ports"));
            for number in numbers.iter().filter_map(|name| name.parse::<u8>().ok()) {
                let is_down = gid::is_down(&device, number);
                let is_in_use = gid::serves_host(&device, number, !is_down);
                self.ports.insert(
                    (device.clone(), number.into()),
                    Port {
                        is_down,
                        is_in_use,
                        downs_ns: Vec::new(),
                    },
                );
            }
        }
    }

    /// Takes an event. For a port that went down, gives how often it has lately.
    pub fn event(&mut self, event: &Event) -> Option<usize> {
        let device = event.device.as_ref()?;
        if event.name() == "DEVICE_FATAL" && Cause::named(&event.cause) == Some(Cause::DeviceFault)
        {
            self.devices
                .insert((device.clone(), "device_fault"), u64::MAX);
        }
        let number = event.port?;
        let port = self.ports.get_mut(&(device.to_string(), number))?;
        match event.name() {
            "PORT_ERR" => {
                port.downs_ns.retain(|down| down + FLAPS.1 > event.first_ns);
                // One fall can be told twice.
                let is_new = !std::mem::replace(&mut port.is_down, true);
                port.downs_ns.extend(is_new.then_some(event.first_ns));
                return Some(port.downs_ns.len());
            }
            "PORT_ACTIVE" => port.is_down = false,
            "GID_CHANGE" => {}
            _ => return None,
        }
        if !port.is_down && !gid::is_down(device, number as u8) {
            port.is_in_use = gid::serves_host(device, number as u8, true);
        }
        None
    }

    pub fn incident(&mut self, incident: &Incident) {
        let is_silent = matches!(
            Cause::named(&incident.cause),
            Some(Cause::FirmwareTimeout | Cause::FirmwareDown | Cause::FirmwareUndelivered)
        );
        if let Some(device) = incident.caller.device.clone().filter(|_| is_silent) {
            self.devices
                .insert((device, "firmware_silent"), incident.last_ns + SILENCE_NS);
        }
    }

    /// Whether a device has reported a fault, or its firmware gave no answer in the last minute.
    pub fn has_crashed(&self, device: &Arc<str>, now_ns: u64) -> bool {
        let until = |reason| self.devices.get(&(device.clone(), reason));
        until("device_fault").is_some()
            || until("firmware_silent").is_some_and(|until| until - SILENCE_NS + MINUTE_NS > now_ns)
    }

    pub fn faults(&self, now_ns: u64) -> Vec<Fault> {
        let fault = |reason: &str, device: &str, port| Fault {
            reason: reason.into(),
            device: Some(device.into()),
            port,
        };
        let lasting = self.devices.iter().filter(|(_, until)| **until > now_ns);
        let mut faults =
            Vec::from_iter(lasting.map(|((device, reason), _)| fault(reason, device, None)));
        for ((device, number), port) in self.ports.iter().filter(|it| it.1.is_in_use) {
            let flaps = port
                .downs_ns
                .iter()
                .filter(|down| **down + FLAPS.1 > now_ns)
                .count()
                >= FLAPS.0;
            for (holds, reason) in [(port.is_down, "port_down"), (flaps, "link_flapping")] {
                faults.extend(holds.then(|| fault(reason, device, Some(*number))));
            }
        }
        faults
    }
}
