//! The requests of RDMA netlink, as the `rdma` tool and monitoring agents send them.

use rdmalab_verbs::host::record;
use rdmatrace_nldev::{self as nldev, DEVICE_INDEX, Scope};

use super::{
    holding::Objects,
    session::{Outcome, Session},
};

// From <rdma/rdma_netlink.h>.
const PORT: u16 = 3;
/// The device, a port, the system, the totals of objects, a port's counters, and which of those are on.
const QUERIES: [u16; 6] = [1, 5, 6, 9, 17, 24];
/// For each kind of object: the commands that list it, the attribute that holds the list, and the one
/// that names a member. Four of them also have a command that lists the driver's own form.
const LISTS: [(&[u16], u16, u16); 7] = [
    (&[10, 19], 19, 21),
    (&[11], 30, 63),
    (&[12, 20], 35, 61),
    (&[13, 21], 40, 62),
    (&[14], 46, 60),
    (&[22], 86, 64),
    (&[23, 25], 88, 90),
];

/// Holds an object of each kind while it asks. A driver may refuse any request, so only the search
/// for the device can fail.
pub(crate) fn ask_everything(session: &Session) -> Outcome {
    let _held = Objects::new(session)?;
    Ok(record("netlink", || {
        let index = nldev::device_index(&session.port.device)?;
        let (device, port) = (
            index.to_ne_bytes(),
            u32::from(session.port.number).to_ne_bytes(),
        );
        for command in QUERIES {
            let _ = nldev::ask(command, Scope::Dump, &[(DEVICE_INDEX, &device)], |_| {});
            let _ = nldev::ask(
                command,
                Scope::One,
                &[(DEVICE_INDEX, &device), (PORT, &port)],
                |_| {},
            );
        }
        dump(index);
        Ok(())
    })?)
}

/// Lists every object of the device, and asks for the last of each kind by its number.
pub(crate) fn dump(device_index: u32) {
    let device = (DEVICE_INDEX, &device_index.to_ne_bytes()[..]);
    for (commands, list, name) in LISTS {
        let mut last = None;
        for &command in commands {
            let _ = nldev::ask(command, Scope::Dump, &[device], |answer| {
                last = nldev::entries(answer, list)
                    .filter_map(|one| nldev::number(one, name))
                    .last()
                    .or(last);
            });
            if let Some(number) = last {
                let _ = nldev::ask(
                    command,
                    Scope::One,
                    &[device, (name, &number.to_ne_bytes())],
                    |_| {},
                );
            }
        }
    }
}
