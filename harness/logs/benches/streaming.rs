//! How fast a 1 GiB log, or a folder of small ones, is read, and in how much memory. It fails if a target is missed.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::ExitCode,
    time::Instant,
};

use rdmalab_logs::Reader;

const LOG_BYTES: usize = 1 << 30;
const LEAST_MB_PER_S: f64 = 200.0;
const MOST_MIB: i64 = 48;
const LEAST_FILES_PER_S: f64 = 5_000.0;

struct Shape {
    name: &'static str,
    /// One line in so many reports the failure.
    failing: usize,
    dress: fn(String) -> String,
    is_held_to_target: bool,
}

const SHAPES: [Shape; 5] = [
    Shape {
        name: "NCCL and training output",
        failing: 100_000,
        dress: |line| line,
        is_held_to_target: true,
    },
    Shape {
        name: "the same behind Ray's colour",
        failing: 100_000,
        dress: |line| format!("\x1b[36m(Worker pid=912, ip=192.0.2.21)\x1b[0m {line}"),
        is_held_to_target: true,
    },
    Shape {
        name: "the same as JSON lines",
        failing: 100_000,
        dress: |line| {
            format!(
                r#"{{"log":"{line}\n","stream":"stderr","time":"2026-03-02T10:15:07.123456789Z"}}"#
            )
        },
        is_held_to_target: true,
    },
    Shape {
        name: "a failure in every 100 lines",
        failing: 100,
        dress: |line| line,
        is_held_to_target: true,
    },
    Shape {
        name: "nothing but failures",
        failing: 1,
        dress: |line| line,
        is_held_to_target: false,
    },
];

fn line(number: usize, is_failure: bool) -> String {
    let (rank, second) = (number % 1021, number / 100_000 % 60);
    let head = format!(
        "[2026-03-02 10:15:{second:02}] node{}:{}:{} [{}]",
        rank / 8,
        4000 + rank,
        9000 + rank,
        rank % 8
    );
    match number % 16 {
        _ if is_failure => format!(
            "{head} misc/ibvwrap.cc:302 NCCL WARN Call to ibv_modify_qp failed with 110 Connection timed out, on dev \
             mlx5_2:1, curr state INIT, next state RTR, local GID index 3, remote GID ::ffff:192.0.2.{}",
            rank % 250
        ),
        0 => format!(
            "[rank{rank}]: step {number} | loss 2.{number} | reconstruction error 0.{rank} | 1843 tokens/s"
        ),
        1..=7 => format!(
            "{head} NCCL INFO Channel {:02}/0 : {rank}[0] -> {}[0] [send] via NET/IB/2/GDRDMA",
            number % 32,
            rank + 8
        ),
        _ => format!(
            "{head} NCCL INFO AllReduce: opCount {number:x} sendbuff 0x7f10a2c00000 count 1048576 datatype 7 op 0 root 0"
        ),
    }
}

/// Gives the number of failures in it.
fn write_log(path: &Path, shape: &Shape) -> std::io::Result<u64> {
    const LINES: usize = 200_000;
    let block: String = (1..=LINES)
        .map(|number| (shape.dress)(line(number, number % shape.failing == 0)) + "\n")
        .collect();
    let (mut file, blocks) = (
        BufWriter::new(File::create(path)?),
        LOG_BYTES.div_ceil(block.len()),
    );
    (0..blocks).try_for_each(|_| file.write_all(block.as_bytes()))?;
    file.flush()?;
    Ok((blocks * (LINES / shape.failing)) as u64)
}

/// Each rank has 40 lines, of which the last is its failure.
fn write_ranks(folder: &Path, ranks: usize) -> std::io::Result<()> {
    std::fs::create_dir(folder)?;
    (0..ranks).try_for_each(|rank| {
        let log = (1..=40).map(|step| line(rank + step * 1021, step == 40) + "\n");
        std::fs::write(
            folder.join(format!("rank{rank}.log")),
            String::from_iter(log),
        )
    })
}

/// In a process of its own, so that its peak memory is the reader's alone.
fn measure(path: &Path, failures: u64, is_held_to_target: bool) -> ExitCode {
    let (began, mut reader) = (Instant::now(), Reader::default());
    reader.path(path).expect("the log is readable");
    let diagnosis = reader.finish().expect("the log is text");
    let (seconds, size) = (
        began.elapsed().as_secs_f64(),
        path.metadata().expect("the log exists").len(),
    );
    let (speed, least, unit) = match path.is_dir() {
        true => (
            diagnosis.files as f64 / seconds,
            LEAST_FILES_PER_S,
            "files/s",
        ),
        false => (size as f64 / 1e6 / seconds, LEAST_MB_PER_S, "MB/s"),
    };
    assert_eq!(diagnosis.failures[0].count, failures);
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux has it");
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .trim_end_matches("kB")
            .trim()
            .parse::<i64>()
            .ok()
    });
    let peak_mib = peak.expect("it gives the peak") / 1024 + 1;
    println!("{speed:6.0} {unit} {peak_mib:4} MiB");
    ExitCode::from(u8::from(
        peak_mib >= MOST_MIB || (is_held_to_target && speed < least),
    ))
}

fn main() -> std::io::Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().collect();
    if let [_, flag, path, failures, is_held] = &arguments[..]
        && flag == "--measure"
    {
        return Ok(measure(
            path.as_ref(),
            failures.parse().expect("it is a count"),
            is_held == "true",
        ));
    }
    let (scratch, mut all_met) = (tempfile::tempdir()?, true);
    let mut try_on = |name: &str, path: &Path, failures: u64, is_held: bool| {
        eprint!("{name:32}");
        let mut child = std::process::Command::new(std::env::current_exe()?);
        child
            .arg("--measure")
            .arg(path)
            .args([failures.to_string(), is_held.to_string()]);
        child.status().map(|status| all_met &= status.success())
    };
    for shape in &SHAPES {
        let path = scratch.path().join("job.log");
        let failures = write_log(&path, shape)?;
        try_on(shape.name, &path, failures, shape.is_held_to_target)?;
    }
    for ranks in [10_000, 100_000] {
        let folder = scratch.path().join(ranks.to_string());
        write_ranks(&folder, ranks)?;
        try_on(&format!("{ranks} files"), &folder, ranks as u64, true)?;
    }
    Ok(ExitCode::from(u8::from(!all_met)))
}
