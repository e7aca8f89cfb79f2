//! What a bundle shows, and whose records it takes.

use std::time::{Duration, SystemTime};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use rdmatrace_model::{
    bundle::{Host, Process},
    job::Job,
};
use serde_json::{Value, json};

use super::{
    disclose::Gathered,
    incidents::Stamped,
    job::{Members, Subject},
    kernel_log::Line,
    vocabulary::Vocabulary,
};

const HARMLESS: [(&str, &str); 22] = [
    ("UCX_TCP_CM_REUSEADDR", "y"),
    ("UCX_IB_GPU_DIRECT_RDMA", "y"),
    ("UCX_TLS", "rc_x,sm,cuda_copy,cuda_ipc"),
    ("UCX_NET_DEVICES", "mlx5_0:1,mlx5_bond_2:1"),
    ("UCX_RC_TIMEOUT", "1.5s"),
    ("UCX_RNDV_THRESH", "16KB"),
    ("UCX_IB_PKEY", "0x8001"),
    ("NCCL_DEBUG", "INFO"),
    ("NCCL_DEBUG_SUBSYS", "INIT,NET"),
    ("NCCL_IB_HCA", "^=mlx5_10,rocep59s0f1"),
    ("NCCL_IB_GID_INDEX", "-1"),
    ("NCCL_IB_TIMEOUT", "22"),
    ("NCCL_IB_TC", "106"),
    ("NCCL_IB_QPS_PER_CONNECTION", "16"),
    ("NCCL_IB_ADDR_FAMILY", "AF_INET6"),
    ("NCCL_SOCKET_IFNAME", "^lo,docker,ens1f0np0.100"),
    ("NCCL_BUFFSIZE", "8388608"),
    ("NCCL_NET_GDR_LEVEL", "PHB"),
    ("FI_PROVIDER", "verbs;ofi_rxm"),
    ("OMPI_MCA_btl", "^openib,uct"),
    ("MC_GID_INDEX", "12"),
    ("RDMAV_FORK_SAFE", "1"),
];
const PLAIN_LINES: [&str; 6] = [
    "mlx5_core 0000:3b:00.0: mlx5_cmd_out_err:808:(pid 41): INIT2RTR_QP(0x503) op_mod(0x0) failed, \
     status bad parameter(0x3), syndrome (0x1a2b3), err(-22)",
    "mlx5_core 0000:3b:00.1 ens1f1: Link down",
    "mlx5_core 0000:3b:00.0: firmware version: 16.35.2000",
    "infiniband mlx5_0: dump_cqe:272:(pid 0): dump error cqe",
    "mlx5_core 0000:3b:00.0: poll_health:900:(pid 0): device's health compromised - reached miss count",
    "WARNING: CPU: 3 PID: 77 at drivers/infiniband/core/rdma_core.c:940 \
     uverbs_destroy_ufile_hw+0xf0/0x100 [ib_uverbs]",
];
/// `@@` stands for the secret.
const PLANTED_VARIABLES: [(&str, &str); 14] = [
    ("MC_METADATA_SERVER", "redis://:@@@meta1"),
    ("MC_REDIS_PWD", "@@"),
    ("MC_HOST_x", "https://key:@@@minio.example"),
    ("NCCL_PROFILER_APIKEY", "@@"),
    ("NCCL_PROFILER_URL", "https://collector/?token=@@"),
    ("NCCL_DEBUG_FILE", "/home/@@/nccl.log"),
    ("NCCL_DEBUG", "INFO,@@"),
    ("NCCL_COMM_ID", "user:@@@head:2345"),
    ("NCCL_RAS_ADDR", "@@:28028"),
    ("NCCL_SOCKET_IFNAME", "eth0,@@"),
    ("NCCL_IB_TIMEOUT", "22 @@"),
    ("UCX_NET_DEVICES", "mlx5_@@:1"),
    ("FI_@@ x", "1"),
    ("AWS_SECRET_ACCESS_KEY", "@@"),
];
const PLANTED_LINES: [&str; 7] = [
    "mlx5_core 0000:3b:00.0 @@: Link up",
    "mlx5_core 0000:3b:00.0 enx@@: renamed from eth0",
    "infiniband mlx5_0: node_guid=0x@@, key '@@'",
    "rdma_rxe: cannot open /home/@@/rdma/x",
    "audit: type=1400 apparmor=\"DENIED\" name=\"/srv/@@/rdma.conf\" comm=\"@@\"",
    "nvme nvme0: rdma connection to nqn.2014-08.com.@@:store failed",
    "@@: page allocation failure: order:8",
];

fn bundle(variables: Vec<(String, String)>, lines: Vec<String>, keeps_names: bool) -> Vec<Value> {
    let line = |message| Line {
        time: "1.000000".into(),
        message,
    };
    let gathered = Gathered {
        host: Host {
            host: "Gpu7.corp.example".into(),
            ..Host::default()
        },
        interfaces: vec!["enx0c42a1c0ffee".into(), "storage-a".into()],
        process: Process {
            environment: variables.into_iter().collect(),
            ..Process::default()
        },
        kernel_log: lines.into_iter().map(line).collect(),
        ..Gathered::default()
    };
    gathered.disclose(&Vocabulary::common(), keeps_names)
}

fn messages(bundle: &[Value]) -> Vec<&str> {
    let all = bundle.iter().filter_map(|line| line["message"].as_str());
    all.map(|line| line.trim_start_matches("[1.000000] "))
        .collect()
}

fn secrets() -> impl Strategy<Value = String> {
    prop_oneof![
        "[A-Za-z0-9]{10,40}",
        "[g-z]{3}[a-z]{5,9}",
        "[0-9a-f]{12,32}",
        "[A-Za-z0-9+/]{20}==",
        "[g-z]{8}[-_.:!][0-9]{3}",
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_planted_secret_is_shown_and_no_harmless_setting_is_changed(
        secret in secrets(),
        keeps_names: bool,
    ) {
        let plant = |text: &str| text.replacen("@@", &secret, 2);
        // With the names kept, a host's name is shown where a variable is known to hold one.
        let planted = PLANTED_VARIABLES.iter().filter(|(name, _)| !keeps_names || *name != "NCCL_RAS_ADDR");
        let planted = Vec::from_iter(planted.map(|(name, value)| (plant(name), plant(value))));
        let mut lines = Vec::from(PLAIN_LINES.map(String::from));
        lines.extend(PLANTED_LINES.iter().filter(|line| !keeps_names || !line.contains("guid")).map(|line| plant(line)));
        let shown = json!(bundle(planted, lines.clone(), keeps_names)).to_string();
        prop_assert!(!shown.contains(&secret[..8]), "{shown}");

        let mut variables = Vec::from(HARMLESS.map(|(name, value)| (name.into(), value.into())));
        variables.push(("MC_REDIS_PWD".into(), secret.clone()));
        let shown = bundle(variables, lines, keeps_names);
        let harmless = Value::from_iter(HARMLESS);
        prop_assert_eq!(&shown[1]["environment"], &harmless);
        prop_assert_eq!(&shown[1]["withheld_variables"], &json!(["MC_REDIS_PWD"]));
        prop_assert_eq!(&messages(&shown)[..PLAIN_LINES.len()], PLAIN_LINES);
    }

    #[test]
    fn a_number_is_shown_only_where_the_name_calls_for_one(pin in "[1-9][0-9]{3,9}") {
        let variables = ["MC_REDIS_PWD", "NCCL_PROFILER_APIKEY", "NCCL_BUFFSIZE"];
        let variables = variables.map(|name| (name.into(), pin.clone()));
        let shown = bundle(variables.into(), Vec::new(), false);
        prop_assert_eq!(&shown[1]["environment"], &json!({"NCCL_BUFFSIZE": pin}));
    }
}

#[test]
fn names_and_addresses_get_the_same_stand_in_wherever_they_are() {
    let variables = [
        ("NCCL_COMM_ID", "gpu7:2345"),
        ("NCCL_IB_ADDR_RANGE", "10.77.1.0/24"),
        ("NCCL_SOCKET_IFNAME", "^lo,storage-a"),
    ];
    let variables = Vec::from(variables.map(|(name, value)| (name.into(), value.into())));
    let lines = [
        "rdma_rxe: GPU7.corp.example lost 10.77.1.7:4791 on storage-a",
        "mlx5_core 0000:3b:00.0 enx0c42a1c0ffee: Link up",
        "infiniband mlx5_0: port 0x0c42a10300c0ffee of ip-10-77-1-7, node-9 and db.corp.example",
        "process '/home/alice/rdma/train' started",
    ];
    let lines = Vec::from(lines.map(String::from));
    let shown = bundle(variables.clone(), lines.clone(), false);
    assert_eq!(
        shown[1]["environment"],
        json!({"NCCL_COMM_ID": "host-1:2345", "NCCL_IB_ADDR_RANGE": "198.18.1.1/24",
            "NCCL_SOCKET_IFNAME": "^lo,adapter-2"})
    );
    assert_eq!(
        messages(&shown),
        [
            "rdma_rxe: host-1 lost 198.18.1.2:4791 on adapter-2",
            "mlx5_core 0000:3b:00.0 adapter-1: Link up",
            "infiniband mlx5_0: port 0000:0000:0000:0001 of <withheld>, <withheld> and <withheld>",
        ]
    );
    let kept = bundle(variables.clone(), lines.clone(), true);
    assert_eq!(kept[1]["environment"], Value::from_iter(variables));
    assert_eq!(messages(&kept)[..2], lines[..2]);
}

#[test]
fn a_module_lends_its_own_words() {
    let mut vocabulary = Vocabulary::common();
    assert!(!vocabulary.has("mlx5_eswitch_vport"));
    vocabulary.learn(b"\x7fELF\0\x016eswitch: no %s\n\0mlx5_eswitch_vport\0\x90alice\xc3\0");
    assert!(vocabulary.has("mlx5_eswitch_vport") && !vocabulary.has("alice"));
}

fn record(minute: u32, fields: Value) -> Stamped {
    let mut all = json!({"type": "incident", "verb": "reg_mr", "errno": "ENOMEM", "first_ns": 1,
        "last_ns": 1, "cgroup": "/", "time": format!("1970-01-01T00:{minute:02}:00Z"), "host": "gpu7"});
    (all.as_object_mut().unwrap()).extend(fields.as_object().unwrap().clone());
    Stamped::parse(all.to_string().as_bytes()).unwrap()
}

#[test]
fn a_bundle_takes_one_jobs_records() {
    let host = [
        record(0, json!({"type": "event", "event": "PORT_ERR"})),
        record(20, json!({"pid": 7, "uid": 1000, "cgroup": "/earlier"})),
        record(31, json!({"pid": 7, "uid": 1000})),
        record(32, json!({"pid": 8, "uid": 1001})),
        record(
            33,
            json!({"pid": 9, "uid": 1001, "job": {"slurm_job": "41"}}),
        ),
        record(
            34,
            json!({"pid": 10, "uid": 1002, "job": {"descendant": true}}),
        ),
        record(35, json!({"type": "event", "event": "PORT_ERR"})),
        record(36, json!({"type": "event", "wc_status": "RETRY_EXC_ERR"})),
    ];
    let minutes = |members, slurm_job: Option<&str>| {
        let subject = Subject {
            job: Job {
                slurm_job: slurm_job.map(Into::into),
                ..Job::default()
            },
            cgroup: Some("/".into()),
            uid: 1000,
            started: Some(SystemTime::UNIX_EPOCH + Duration::from_secs(30 * 60)),
            members,
        };
        let own = host.iter().filter(|one| subject.may_own(one)).cloned();
        let own = subject.narrow(own.collect()).into_iter();
        Vec::from_iter(own.map(|one| one.stamp.time[14..16].parse::<u32>().unwrap()))
    };
    let of_user = || Members::LastOfUser {
        is_named_file: true,
    };
    assert_eq!(minutes(Members::Processes([7].into()), None), [31, 35]);
    assert_eq!(minutes(Members::Descendants, None), [34, 35]);
    assert_eq!(minutes(of_user(), None), [31, 35]);
    assert_eq!(minutes(of_user(), Some("41")), [33, 35]);
    assert_eq!(minutes(of_user(), Some("42")), [35]);
}

#[test]
fn a_record_keeps_its_time_and_job_and_loses_its_names() {
    let job = json!({"slurm_job": "41", "pod": "0a1b", "pod_name": "alice-train-0", "workload": "job/alice-train", "rank": 3});
    let fields = json!({"pid": 7, "uid": 1000, "comm": "alice.py", "cgroup": "/alice", "job": job,
        "device": "mlx5_0", "evidence": {"peer": "10.77.1.7", "interface": "alice0", "opcode": "0x500"}});
    let gathered = Gathered {
        records: vec![record(5, fields)],
        ..Gathered::default()
    };
    let shown = gathered.disclose(&Vocabulary::common(), false).remove(2);
    let text = shown.to_string();
    assert!(
        !["alice", "gpu7", "10.77", "0a1b"]
            .iter()
            .any(|name| text.contains(name)),
        "{text}"
    );
    assert_eq!(shown["time"], "1970-01-01T00:05:00Z");
    assert_eq!(
        (&shown["job"]["slurm_job"], &shown["job"]["rank"]),
        (&json!("41"), &json!(3))
    );
    assert_eq!(
        (&shown["device"], &shown["evidence"]["opcode"]),
        (&json!("mlx5_0"), &json!("0x500"))
    );
}
