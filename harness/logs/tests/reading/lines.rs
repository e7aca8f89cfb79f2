//! What each program's lines say.

use std::fmt::Write;

use crate::{cases, read, summary};

#[test]
fn each_shape_of_line_gives_its_failure_and_nothing_else() {
    let mut wrong = String::new();
    for (expected, log) in cases() {
        let found = summary(&read(log));
        if found != expected {
            writeln!(wrong, "expected {expected:?}, found {found:?} in:\n{log}\n").unwrap();
        }
    }
    assert!(cases().count() > 60 && wrong.is_empty(), "\n{wrong}");
}

#[test]
fn sizes_flags_and_states_are_kept_and_other_numbers_are_not() {
    for (log, details) in [
        (
            "UCX ERROR ibv_reg_mr(address=0x7f10a2c00000, length=2097152, access=0xf) failed: Bad address",
            "access=0xf length_bytes=2097152",
        ),
        (
            "Call to ibv_modify_qp failed with 61 No data available, on dev mlx5_2:1, curr state INIT, next state RTR, \
             local GID index 3, local GID ::, remote GID ::ffff:192.0.2.22",
            "device=mlx5_2 from_state=INIT gid=:: gid_index=3 peer=::ffff:192.0.2.22 port=1 to_state=RTR",
        ),
        (
            "failed to create RC QP TX wr:256 sge:5 inl:64 resp:0 RX wr:4096 sge:1 resp:0: Invalid argument",
            "max_inline_data=64 max_recv_sge=1 max_recv_wr=4096 max_send_sge=5 max_send_wr=256",
        ),
        (
            "ibv_create_cq(cqe=4096) failed: Cannot allocate memory. Please set max locked memory (current: 64 kbytes)",
            "cqe=4096 limit_bytes=65536",
        ),
        (
            " Link type       : Ethernet\n GID index       : 0\nFailed to modify QP 110 to RTR",
            "gid_index=0 link_layer=ethernet to_state=RTR",
        ),
        (
            "mlx5_cmd_out_err:808:(pid 5): CREATE_CQ(0x400) op_mod(0x0) failed, status bad parameter(0x3), syndrome (0xab)",
            "opcode=0x400 status=0x3 syndrome=0xab",
        ),
        (
            "Got completion with error 12, opcode 32611, len 32611, vendor err 129",
            "vendor_error=129",
        ),
    ] {
        assert_eq!(read(log).failures[0].details.to_string(), details);
    }
}

#[test]
fn records_are_read_whole_pasted_or_pretty() {
    let record = r#"{"type":"incident","verb":"reg_mr","errno":"ENOMEM","origin":"mlx5_ib_reg_user_mr",
 "chain":["mlx5_ib_reg_user_mr","ib_uverbs_reg_mr"],"evidence":{"length_bytes":4096},"count":2}"#;
    let benign = r#"{"type":"incident","verb":"query_device","errno":"ENOSPC","benign":true}"#;
    let line = record.replace('\n', "");
    let in_journal = serde_json::json!({"MESSAGE": line}).to_string();
    let pretty = record.replace(',', ",\n  ").replacen('{', "{\n  ", 1);
    for text in [
        record,
        &line,
        &in_journal,
        &pretty,
        &format!("Mar  2 10:15:07 cn4 rdmatrace[9]: {line}"),
    ] {
        let diagnosis = read(format!("{benign}\n{text}\n"));
        assert_eq!(summary(&diagnosis), "reg_mr ENOMEM x2", "{text}");
        let failure = &diagnosis.failures[0];
        assert_eq!(
            failure.trace.as_ref().unwrap().chain,
            ["mlx5_ib_reg_user_mr", "ib_uverbs_reg_mr"]
        );
        assert_eq!(failure.details.number("length_bytes"), Some(4096));
    }
    let torn = read(format!("{}\n{line}", &line[..40]));
    assert_eq!(summary(&torn), "reg_mr ENOMEM x2");
    assert!(torn.notes[0].contains("a record was left out"));
}

#[test]
fn a_records_names_are_names_or_are_dropped() {
    let record = r#"{"type":"incident","verb":"x\"\ncommand='rm'","errno":5,"origin":"../../a","chain":["b;c","d"],
"cause":"$(id)","device":"\u001b[2J","evidence":{"parameter":"a b","cqe":"1\n2"}}"#;
    let failure = read(record).failures.remove(0);
    let trace = failure.trace.unwrap();
    assert_eq!(
        (
            failure.symptom.verb,
            trace.chain,
            trace.cause.map(|it| it.name)
        ),
        (None, vec!["d".into()], None)
    );
    assert!(failure.details.is_empty());
}

#[test]
fn of_a_processs_records_the_failure_that_it_ended_on_is_taken() {
    let records = [
        r#"{"type":"incident","verb":"create_qp","errno":"EINVAL","cause":"device_limit","pid":7,"host":"a"}"#,
        r#"{"type":"event","wc_status":"RETRY_EXC_ERR","pid":7,"host":"a"}"#,
        r#"{"type":"process","state":"ended","ended_on":{"what":"RETRY_EXC_ERR"},"pid":7,"host":"a"}"#,
    ];
    let indented = records.map(|line| format!("{:#}", line.parse::<serde_json::Value>().unwrap()));
    for text in [records.join("\n"), indented.join("\n")] {
        let failures = read(text).failures;
        assert_eq!(
            Vec::from_iter(failures.iter().map(|it| it.symptom.wc_status)),
            [Some("RETRY_EXC_ERR")]
        );
    }
    assert_eq!(read(records[..2].join("\n")).failures.len(), 2);
}
