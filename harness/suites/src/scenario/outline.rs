//! A scenario in one line, which shows how it was understood.

use std::fmt::Write;

use rdmalab_protocol::workload::{Spec, settings};

use super::definition::{Listed, Scenario, Work};

/// The scenario's name, work and faults.
pub fn outline(scenario: &Scenario) -> String {
    let work = match &scenario.work {
        Work::Campaign(campaign) => format!(
            "a campaign over {} workloads, {} firings a site",
            campaign.workloads.len(),
            campaign.per_site
        ),
        Work::Listed {
            workload, faults, ..
        } => {
            let Spec {
                name,
                iterations,
                threads,
                processes,
                ..
            } = workload;
            let mut text = match workload.is_program() {
                true if !scenario.clients.is_empty() => {
                    let names = Vec::from_iter(scenario.clients.iter().map(ToString::to_string));
                    format!(
                        "the clients {}, {iterations} messages each",
                        names.join(", ")
                    )
                }
                true => format!("the command {:?}", workload.command),
                false => format!(
                    "{name}, iterations {iterations}, threads {threads}, processes {processes}"
                ),
            };
            text.extend(workload.size.map(|size| format!(", size {size}")));
            for set in [settings(&workload.request), settings(&workload.conditions)] {
                text.extend((!set.is_empty()).then(|| format!("; {set}")));
            }
            text.extend(scenario.remedy.as_ref().map(|_| "; a remedy"));
            for Listed { fault, .. } in faults {
                let values: Vec<_> = fault.values.iter().map(ToString::to_string).collect();
                let _ = write!(
                    text,
                    "; {}:{}:{}",
                    fault.site,
                    values.join(","),
                    fault.trigger
                );
            }
            text
        }
    };
    format!(
        "{}: {work}; expectations {}",
        scenario.name,
        scenario.expects.len()
    )
}
