//! Turns what was gathered into the lines of a bundle. Nothing that a user or a site has chosen
//! passes unless it is known to be harmless.

use rdmatrace_model::{
    bundle::{Device, Host, Part, Process},
    job::Job,
    record::{Caller, Evidence, Record},
};
use serde_json::{Value, json};

use super::{
    anonymise::Anonymiser,
    incidents::Stamped,
    kernel_log::{self, Line},
    variables,
    vocabulary::Vocabulary,
};

/// A bundle's contents as they were read, with every variable of the process.
#[derive(Default)]
pub(super) struct Gathered {
    pub host: Host,
    /// The host's name inside the process's container.
    pub inner_host: Option<String>,
    /// Those of the host, which the process may not see.
    pub interfaces: Vec<String>,
    pub process: Process,
    pub devices: Vec<Device>,
    pub kernel_log: Vec<Line>,
    pub records: Vec<Stamped>,
}

impl Gathered {
    /// One JSON object for each line.
    pub fn disclose(mut self, vocabulary: &Vocabulary, keeps_names: bool) -> Vec<Value> {
        let names = &mut Anonymiser::new(keeps_names);
        self.host.anonymous = !keeps_names;
        self.host.host = names.host(&self.host.host);
        self.inner_host.map(|name| names.host(&name));
        let process = &mut self.process;
        for name in process.interfaces.iter_mut().chain(&mut self.interfaces) {
            *name = names.adapter(name);
        }
        for device in &mut self.devices {
            device.name = names.adapter(&device.name);
            for gid in device.ports.iter_mut().flat_map(|port| &mut port.gids) {
                gid.gid = names.address(&gid.gid).unwrap_or_default();
                gid.interface = gid.interface.as_ref().map(|name| names.adapter(name));
            }
        }
        process.comm = names.name("program", &process.comm);
        process.cgroup = process.cgroup.as_ref().map(|it| names.name("cgroup", it));
        (process.environment, process.withheld_variables) =
            variables::disclose(std::mem::take(&mut process.environment), names);
        for one in &mut self.records {
            disclose_record(one, names);
        }
        let lines = (self.kernel_log.iter())
            .filter_map(|line| kernel_log::disclose(line, vocabulary, names))
            .map(|message| Part::KernelLog { message });
        let parts = [Part::Bundle(self.host), Part::Process(self.process)]
            .into_iter()
            .chain(self.devices.into_iter().map(Part::Device))
            .chain(lines);
        let records = self.records.iter().map(|one| json!(one));
        parts.map(|part| json!(part)).chain(records).collect()
    }
}

fn disclose_record(Stamped { record, stamp }: &mut Stamped, names: &mut Anonymiser) {
    match record {
        Record::Incident(incident) => {
            disclose_caller(&mut incident.caller, names);
            disclose_evidence(&mut incident.evidence, names);
        }
        Record::Mismatch(mismatch) => {
            disclose_caller(&mut mismatch.caller, names);
            disclose_evidence(&mut mismatch.evidence, names);
        }
        Record::Event(event) => {
            event.comm = (event.comm.as_ref()).map(|it| names.name("program", it).into());
            event.cgroup = (event.cgroup.as_ref()).map(|it| names.name("cgroup", it).into());
            event.device = event.device.as_ref().map(|it| names.adapter(it).into());
            event.peer = event.peer.map(|address| names.ip(address));
            disclose_evidence(&mut event.evidence, names);
        }
        _ => {}
    }
    if !stamp.host.is_empty() {
        stamp.host = names.host(&stamp.host).into();
    }
    stamp.uid = None;
    let job = stamp.job.take().map(|job| Job {
        namespace: job.namespace.map(|it| names.name("namespace", &it)),
        workload: job.workload.map(|it| names.name("workload", &it)),
        pod: job.pod.map(|it| names.name("pod", &it)),
        pod_name: job.pod_name.map(|it| names.host(&it)),
        container: job.container.map(|it| names.name("container", &it)),
        descendant: false,
        ..job
    });
    stamp.job = job.filter(|job| *job != Job::default());
}

fn disclose_caller(caller: &mut Caller, names: &mut Anonymiser) {
    caller.comm = names.name("program", &caller.comm).into();
    caller.cgroup = (caller.cgroup.as_ref()).map(|it| names.name("cgroup", it).into());
    caller.device = caller.device.as_ref().map(|it| names.adapter(it).into());
}

/// The tracer's evidence is numbers, fixed words, addresses and the names of interfaces.
fn disclose_evidence(evidence: &mut Evidence, names: &mut Anonymiser) {
    for (key, value) in evidence {
        let values = match value {
            Value::Array(items) => items.as_mut_slice(),
            other => std::slice::from_mut(other),
        };
        for value in values {
            let Value::String(text) = value else { continue };
            if key.contains("interface") {
                *text = names.adapter(text);
            } else if let Ok(address) = text.parse() {
                *text = names.ip(address).to_string();
            }
        }
    }
}
