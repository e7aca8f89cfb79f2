//! Times `rdmatrace report` over the files of 10,000 hosts, and gives its peak memory.

use std::{fs, io, time::Instant};

use serde_json::json;

const HOSTS: u32 = 10_000;
const RECORDS: u32 = 100;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    for host in 0..HOSTS {
        let line = |turn: u32| {
            let mut record = match turn % 4 {
                0 => {
                    json!({"type": "event", "wc_status": "RETRY_EXC_ERR", "qp_num": turn, "peer": "192.0.2.9"})
                }
                _ => {
                    json!({"type": "incident", "verb": "reg_mr", "errno": "ENOMEM", "origin": "ib_umem_get", "benign": turn % 4 == 1,
                    "chain": vec!["ib_uverbs_handler_UVERBS_METHOD_INVOKE_WRITE"; 8], "evidence": {"length_bytes": turn}})
                }
            };
            record["time"] =
                format!("2026-01-01T00:{:02}:{:02}.{host:06}Z", turn / 60, turn % 60).into();
            record["host"] = format!("node-{host}").into();
            record["device"] = format!("mlx5_{}", turn / 4 % 8).into();
            record["job"] = json!({"slurm_job": (host % 10).to_string(), "rank": host});
            format!("{record}\n")
        };
        fs::write(
            folder.path().join(host.to_string()),
            String::from_iter((0..RECORDS).map(line)),
        )?;
    }
    let began = Instant::now();
    rdmatrace::fleet::Command {
        files: vec![folder.path().into()],
        json: true,
        clock_skew_ms: 100,
        ..Default::default()
    }
    .write(io::sink())?;
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap_or_default();
    println!(
        "{HOSTS} files of {RECORDS} records: {:.1?}, at most {} resident",
        began.elapsed(),
        peak.trim()
    );
    Ok(())
}
