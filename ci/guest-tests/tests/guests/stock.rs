//! Faults and the tracer on Debian's own kernels, which have no error injection.

use rdmalab_testing::*;

/// Without retpolines the kernel rewrites its indirect calls, as it does on most servers.
#[test]
fn the_tracer_names_a_function_and_an_allocation_on_a_kernel_with_patched_calls() {
    let run = lab!("exec {DEBIAN} --kernel-arg mitigations=off --fault rxe_mr_init_user:EXDEV:nth=1 --fault rxe_queue_init:allocation \
        -- sh -c 'ibv_rc_pingpong -g 1 || ibv_rc_pingpong -g 1'").exits(1);
    assert_eq!(
        each(run.records().failures(), "verb errno origin"),
        [
            "create_cq ENOMEM rxe_queue_init",
            "reg_mr EXDEV rxe_mr_init_user"
        ]
    );
    assert_eq!(
        fields(
            &run.result(),
            "exec/faults/0/mechanism environment/kernel_args"
        ),
        r#"kprobe ["mitigations=off"]"#
    );
}

/// Its branch probes take minutes to define under emulation, so they are left to ci/matrix.
#[test]
fn faults_on_linux_5_10_are_all_detected_and_harm_no_bystander() {
    let scratch = Scratch::default();
    let file = scratch.write("mr.toml", "workload = 'mr'\niterations = 4\nbystander = true\n[[fault]]\nsite = 'rxe_reg_user_mr'\nvalue = 'EIO'");
    let run =
        lab!("run {file} --kernel debian:bullseye/5.10 --tracer 'rdmatrace --json --probes none'")
            .exits(0);
    assert_eq!(
        fields(&run.result()["accuracy"], "by_mechanism/kprobe detected"),
        "4 4"
    );
}

/// A cache that holds only Debian's kernel is what ci/quickstart leaves.
#[test]
fn a_command_that_names_no_kernel_takes_the_one_in_the_cache() {
    let (scratch, entry) = (Scratch::default(), sh!("rdmalab kernel {DEBIAN}"));
    sh!("mkdir {scratch}/kernels && ln -s '{entry}' {scratch}/kernels");
    sh!(
        "RDMALAB_CACHE={scratch} timeout 300 env -u RDMALAB_KERNEL rdmalab exec --no-tracer --out {scratch}/out -- true"
    );
    assert_eq!(
        sh!("ls {scratch}/kernels"),
        entry.rsplit('/').next().unwrap()
    );
    for budget in ["budget", "budget-mlx5"] {
        assert!(
            read(project_root().join(format!("results/{budget}-6.12-amd64.toml")))
                .contains("\nkernel = \"6.12-amd64\"\n")
        );
    }
}

/// Plans, starts and stops the tracer with these modules loaded. The first is the RDMA driver.
fn attach(modules: &str) {
    let plan: serde_json::Value = serde_json::from_str(&sh!("rdmatrace plan --json")).unwrap();
    let tracer = Tracer::start("");
    for module in modules.split(' ') {
        assert!(
            items(&plan["modules"])
                .any(|planned| planned["name"] == module && planned["probes"] != 0),
            "{module}"
        );
        assert!(
            armed()
                .iter()
                .any(|line| line.contains(&format!(" {module} "))),
            "{module}"
        );
    }
    let (is_rxe, resident, start) = (modules == "rdma_rxe", tracer.resident_kib(), tracer.start);
    if is_rxe {
        sh!("failing");
    }
    assert_eq!(
        tracer
            .stop()
            .reported_where(|incident| incident["origin"] == "rxe_cq_chk_attr"),
        u64::from(is_rxe)
    );
    assert!(
        complaints()
            .lines()
            .all(|line| line.contains("waiting for one")),
        "{}",
        complaints()
    );
    println!(
        "{}, {modules}: {start:?} to start, {resident} KiB resident",
        sh!("uname -r")
    );
}

#[test]
#[ignore = "long"]
fn the_tracer_attaches_to_each_driver_that_a_kernel_has() {
    for series in [None, Some("6.1"), Some("6.12")] {
        let kernel = series
            .filter(|_| !is_in_guest())
            .map(|series| format!("--kernel {}", stock_kernel(series)));
        Guest::new(&kernel.unwrap_or_default()).run(|_| {
            attach("rdma_rxe");
            sh!("rdma link delete rxe0 && rmmod rdma_rxe");
            for modules in ["siw", "mlx5_ib mlx5_core", "irdma", "bnxt_re"] {
                let driver = modules.split(' ').next().unwrap();
                if !succeeds(&format!("modinfo {driver}")) {
                    println!("not tried, since this kernel lacks it: {driver}");
                    continue;
                }
                sh!("modprobe {driver}");
                attach(modules);
                sh!("rmmod {driver}");
            }
        });
    }
}
