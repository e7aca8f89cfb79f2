//! What a ticket's files say together.

use rdmalab_logs::{Kind, Standing, candidates, deciding_command};

use crate::{MEMLOCK, read, read_all, summary};

#[test]
fn each_kind_of_failure_has_its_cause() {
    for (log, kind, cause) in [
        (
            "nvme_rdma: Unknown symbol ib_alloc_mr (err -22)",
            Kind::NoDevice,
            "module_version_mismatch",
        ),
        (
            "nvme nvme1: Connect rejected: status 8 (invalid service ID).",
            Kind::Event,
            "no_listener",
        ),
        (
            "mlx5_core 0000:3b:00.0: device's health compromised - reached miss count",
            Kind::Event,
            "device_fault",
        ),
        (
            "BUG: kernel NULL pointer dereference\nRIP: 0010:siw_free_qp+0x1b/0xa0 [siw]",
            Kind::Kernel,
            "kernel_crash",
        ),
        (
            "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)",
            Kind::Timeout,
            "rank_failed_elsewhere",
        ),
        (
            "VRAM is used\nFailed to register memory 0x7f00: Bad address [14]",
            Kind::Call,
            "inaccessible_buffer",
        ),
        (
            "listen: rdma_create_event_channel failed",
            Kind::Call,
            "driver_not_loaded",
        ),
    ] {
        let diagnosis = read(log);
        let failure = &diagnosis.failures[0];
        assert_eq!(
            (failure.kind, candidates(failure, None)[0].cause.name),
            (kind, cause),
            "{log}"
        );
    }
    let elsewhere = "BUG: kernel NULL pointer dereference\nRIP: 0010:zap_get+0x1b/0xa0 [zfs]";
    assert_eq!(summary(&read(elsewhere)), "");
}

#[test]
fn another_file_rules_a_cause_out_and_another_vendors_is_not_offered() {
    let causes = |other: &str| {
        let diagnosis = read_all(&[MEMLOCK.as_bytes(), other.as_bytes()]);
        let all = candidates(&diagnosis.failures[0], None);
        assert!(deciding_command(&diagnosis.failures[0], &all).is_some());
        let offered = all.iter().filter(|one| one.standing != Standing::RuledOut);
        Vec::from_iter(offered.map(|one| one.cause.name))
    };
    for (other, cause) in [
        ("Memlock limit: unlimited", "memlock_limit"),
        (
            "NCCL INFO NET/IB : Using [0]bnxt_re0:1/RoCE",
            "firmware_refused",
        ),
    ] {
        assert!(causes("").contains(&cause));
        assert!(!causes(other).contains(&cause), "{other}");
    }
}

#[test]
fn the_first_host_is_found_whatever_the_order_and_the_clocks() {
    for (early, late) in [
        ("2025-03-04T18:00:01+08:00", "2025-03-04T03:00:02-07:00"),
        ("2025-03-04 11:59:58 AM", "2025-03-04 01:00:00 PM"),
        ("2025-03-04 12:00:01 AM", "2025-03-04 01:00:00 AM"),
    ] {
        let early = format!("{early} {MEMLOCK}");
        let late = format!(
            "{late} gpu2:7:8 [0] NCCL WARN Call to ibv_create_qp failed with error Invalid argument"
        );
        for files in [[&early, &late], [&late, &early]] {
            let diagnosis = read_all(&files.map(String::as_bytes));
            assert_eq!(
                summary(&diagnosis),
                "reg_mr ENOMEM, create_qp EINVAL",
                "{early}"
            );
            assert_eq!(diagnosis.failures[0].first.host.as_deref(), Some("gpu1"));
        }
    }
}
