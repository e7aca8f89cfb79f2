//! Which cases to measure, from names, suites and perftest's flags.

use itertools::Itertools;
use rdmalab_protocol::{
    Clock, Error, Machine, Result, Size, bad_input,
    overhead::{Case, Parameter},
    within,
    workload::{Control, OPERATIONS, Operation},
};

const MOST_CASES: usize = 1000;
const MOST_MEMORY: Size = Size(64 << 30);
/// The longest that one measurement at a fixed rate may take, on the target's clock.
const LONGEST_SECONDS: u32 = 120;

const VARIANTS: [&str; 19] = [
    "reg_mr/4KiB",
    "reg_mr/2MiB",
    "reg_mr/64MiB",
    "reg_mr/1GiB",
    "reg_mr/threads=4",
    "reg_mr/rate=10000",
    "send_lat/ud",
    "send_lat/4KiB",
    "write_lat/4KiB",
    "write_lat/rate=2000",
    "read_lat/4KiB",
    "send_bw/64B",
    "send_bw/1KiB/ud",
    "write_bw/64B",
    "write_bw/64B/depth=1",
    "write_bw/64B/qps=8",
    "write_bw/64B/threads=4",
    "write_bw/4KiB",
    "read_bw/64B",
];

/// Each flag takes a list, and applies to the workloads that have such a parameter.
#[derive(clap::Args, Debug)]
pub struct Selection {
    /// Workloads, such as reg_mr or write_bw/4KiB/qps=4, or the suites control, calls, data and full
    #[arg(value_name = "WORKLOAD|SUITE")]
    pub names: Vec<String>,
    /// Sizes of messages and registrations
    #[arg(short, long, value_delimiter = ',')]
    size: Vec<Size>,
    /// Transports for sends
    #[arg(short, long, value_delimiter = ',', value_parser = ["RC", "UD"], ignore_case = true)]
    connection: Vec<String>,
    /// Depths of the send queue, for bandwidth
    #[arg(short = 't', long, value_delimiter = ',', value_name = "N")]
    tx_depth: Vec<u32>,
    /// Numbers of QPs in each thread, for bandwidth
    #[arg(short, long, value_delimiter = ',', value_name = "N")]
    qp: Vec<u32>,
    /// Numbers of threads
    #[arg(long, value_delimiter = ',', value_name = "N")]
    threads: Vec<u32>,
    /// Start this many operations a second, and time each from when it was due
    #[arg(long, value_delimiter = ',', value_name = "N")]
    rate: Vec<u32>,
    /// Iterations for each thread and QP in each round [default: by workload and clock]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    pub iters: Option<u32>,
    /// Count instructions under emulation, or time [default: instructions in the lab]
    #[arg(long, value_parser = parse_clock, value_name = "instructions|wall")]
    clock: Option<Clock>,
}

fn parse_clock(name: &str) -> serde_json::Result<Clock> {
    serde_json::from_value(name.into())
}

impl Selection {
    /// The clock that was asked for, or else the target's best.
    pub fn clock(&self, is_lab: bool) -> Result<Clock> {
        match (self.clock, is_lab) {
            (Some(Clock::Instructions), false) => {
                bad_input!("only the lab has the instruction clock")
            }
            (clock, true) => Ok(clock.unwrap_or(Clock::Instructions)),
            (_, false) => Ok(Clock::Wall),
        }
    }

    /// The chosen cases, or else the `default` ones, with every flag applied.
    pub fn cases(&self, default: &[&str]) -> Result<Vec<Case>> {
        let mut names: Vec<&str> = self.names.iter().map(String::as_str).collect();
        if names.is_empty() {
            names = default.to_vec();
        }
        let mut cases = parse(&names)?;
        let numbers =
            |values: &[u32], to: fn(u32) -> Parameter| values.iter().map(|&n| to(n)).collect();
        let datagram = |name: &String| Parameter::Datagram(name.eq_ignore_ascii_case("UD"));
        let flags: [(&str, Vec<Parameter>); 6] = [
            (
                "--size",
                self.size.iter().copied().map(Parameter::Size).collect(),
            ),
            (
                "--connection",
                self.connection.iter().map(datagram).collect(),
            ),
            ("--tx-depth", numbers(&self.tx_depth, Parameter::Depth)),
            ("--qp", numbers(&self.qp, Parameter::Qps)),
            ("--threads", numbers(&self.threads, Parameter::Threads)),
            ("--rate", numbers(&self.rate, Parameter::Rate)),
        ];
        for (flag, values) in flags {
            cases =
                vary(cases, &values).map_err(|why| Error::BadInput(format!("{flag}: {why}")))?;
        }
        let cases = Vec::from_iter(cases.into_iter().unique());
        self.check_limits(&cases).map_err(Error::BadInput)?;
        Ok(cases)
    }

    fn check_limits(&self, cases: &[Case]) -> Result<(), String> {
        for case in cases {
            if let Some((rate, count)) = case.rate.zip(self.iters) {
                within(
                    &format!("the seconds of {case}"),
                    count / rate,
                    0..=LONGEST_SECONDS,
                )?;
            }
        }
        let memory = Size(cases.iter().map(Case::memory).sum());
        within("the buffers", memory, Size(0)..=MOST_MEMORY).map(drop)
    }
}

fn vary(cases: Vec<Case>, values: &[Parameter]) -> Result<Vec<Case>, String> {
    let Some(&first) = values.first() else {
        return Ok(cases);
    };
    if !cases.iter().any(|case| case.takes(first)) {
        return Err("none of the chosen workloads takes it".into());
    }
    let variants = |case: Case| match case.takes(first) {
        true => values.iter().map(|&value| case.with(value)).collect(),
        false => vec![Ok(case)],
    };
    let varied = cases
        .into_iter()
        .flat_map(variants)
        .collect::<Result<Vec<_>, _>>()?;
    within("the number of workloads", varied.len(), 1..=MOST_CASES)?;
    Ok(varied)
}

/// The cases that these workloads and suites name.
pub fn parse(names: &[&str]) -> Result<Vec<Case>> {
    let all = || {
        OPERATIONS
            .into_iter()
            .map(|(_, operation)| Case::new(operation))
    };
    let is_control = |case: &Case| matches!(case.operation, Operation::Control(_));
    // The verbs that work on an object that is there already.
    let is_call = |case: &Case| {
        use Control::*;
        matches!(
            case.operation,
            Operation::Control(
                ModifyQp | Query | ModifySrq | ResizeCq | ReregMr | AttachMcast | GetCqEvent
            )
        )
    };
    let mut cases = Vec::new();
    for &name in names {
        match name {
            "control" => cases.extend(all().filter(|case| is_control(case) && !is_call(case))),
            "calls" => cases.extend(all().filter(is_call)),
            "data" => cases.extend(all().filter(|case| !is_control(case))),
            "full" => cases.extend(all().chain(parse(&VARIANTS)?)),
            _ => cases.push(name.parse().map_err(Error::BadInput)?),
        }
    }
    Ok(cases)
}

/// The cases that show how these scale: each that has several threads, and the same on one.
pub fn scaling(cases: &[Case]) -> Vec<Case> {
    let threaded = cases
        .iter()
        .filter(|case| case.threads > 1 && case.rate.is_none());
    threaded
        .flat_map(|&case| [Case { threads: 1, ..case }, case])
        .unique()
        .collect()
}

/// A guest with room for every case's buffers, which all last through the run.
pub fn machine(clock: Clock, cases: &[Case]) -> Machine {
    let mut machine = match clock {
        Clock::Instructions => Machine::instructions(),
        Clock::Wall => Machine::default(),
    };
    let buffers_mib = cases.iter().map(Case::memory).sum::<usize>() >> 20;
    let more_mib = u32::try_from(buffers_mib / 256 * 288).unwrap_or(u32::MAX);
    machine.memory_mib = machine.memory_mib.saturating_add(more_mib);
    machine
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        selection: Selection,
    }

    fn chosen(line: &str) -> Result<Vec<String>> {
        let words = ["bench"].into_iter().chain(line.split_whitespace());
        let cases = Line::parse_from(words).selection.cases(&["full"])?;
        Ok(cases.iter().map(Case::to_string).collect())
    }

    #[test]
    fn flags_multiply_only_the_workloads_that_take_them() {
        assert_eq!(
            chosen("alloc_pd write_bw write_bw -s 64,64K -q 2").unwrap(),
            ["alloc_pd", "write_bw/64B/qps=2", "write_bw/qps=2"]
        );
        assert_eq!(chosen("").unwrap().len(), OPERATIONS.len() + VARIANTS.len());
        let error = chosen("alloc_pd -c UD").unwrap_err().to_string();
        assert_eq!(error, "--connection: none of the chosen workloads takes it");
    }
}
