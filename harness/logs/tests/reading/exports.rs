//! Each way of saving a log gives what the plain log does.

use std::io::{Cursor, Write};

use serde_json::{Value, json};

use crate::{MEMLOCK, read, summary};

const LATER: &str = "gpu1:510:577 [0] misc/ibvwrap.cc:262 NCCL WARN Call to ibv_create_qp failed with error Invalid argument";
const PLAIN: &str = "reg_mr ENOMEM, create_qp EINVAL";

/// Each message, after the second of the minute in which it was printed.
type Messages = [(u64, &'static str); 2];

fn stamp(second: u64) -> String {
    format!("2025-03-04T10:00:0{second}.000Z")
}

fn millis(second: u64) -> u64 {
    (1_741_082_400 + second) * 1000
}

fn exports(messages: Messages) -> Vec<String> {
    let values = |each: fn(u64, &str) -> Value| messages.map(|(at, text)| each(at, text));
    let lines =
        |each: fn(u64, &str) -> String| messages.map(|(at, text)| each(at, text) + "\n").concat();
    let documents = [
        json!(values(
            |at, text| json!({"line": text, "timestamp": (millis(at) * 1_000_000).to_string(), "fields": {}})
        )),
        json!({"events": values(|at, text| json!({"timestamp": millis(at), "message": text}))}),
        json!({"hits": {"hits": values(|at, text| json!({"_source": {"@timestamp": stamp(at), "message": text}}))}}),
    ];
    let texts = [
        lines(|at, text| format!("{} {text}", stamp(at))),
        lines(|at, text| {
            json!({"__REALTIME_TIMESTAMP": (millis(at) * 1000).to_string(), "MESSAGE": text})
                .to_string()
        }),
        "Time,Line\n".to_owned() + &lines(|at, text| format!("{},\"{text}\"", stamp(at))),
        "\u{feff}message;timestamp\n".to_owned()
            + &lines(|at, text| format!("{text};{}\r", millis(at))),
    ];
    let both = documents
        .iter()
        .flat_map(|document| [format!("{document}"), format!("{document:#}")]);
    both.chain(texts).collect()
}

#[test]
fn exports_are_read_in_either_order() {
    for messages in [[(1, MEMLOCK), (2, LATER)], [(2, LATER), (1, MEMLOCK)]] {
        for export in exports(messages) {
            assert_eq!(summary(&read(&export)), PLAIN, "{export}");
            let pasted = format!("```\n{}\n```\n", export.trim_start_matches('\u{feff}'));
            assert_eq!(summary(&read(&pasted)), PLAIN, "{pasted}");
        }
    }
}

#[test]
fn wrapped_lines_are_put_together() {
    for width in [60, 72, 80, 100] {
        let by_terminal = |line: &str| Vec::from_iter(line.as_bytes().chunks(width)).join(&b'\n');
        let by_mail = |line: &str| {
            let mut lines = vec![String::from(">")];
            for word in line.split(' ') {
                if lines.last().unwrap().len() + 1 + word.len() > width.min(78) {
                    lines.push(">".into());
                }
                *lines.last_mut().unwrap() += &format!(" {word}");
            }
            lines.join("\n").into_bytes()
        };
        for log in [
            [MEMLOCK, LATER].map(by_terminal),
            [MEMLOCK, LATER].map(by_mail),
        ] {
            let log = String::from_utf8(log.join(&b'\n')).unwrap();
            assert_eq!(summary(&read(&log)), PLAIN, "{log}");
        }
    }
}

#[test]
fn every_compression_is_undone() {
    let log = format!("{MEMLOCK}\n{LATER}\n").into_bytes();
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    bzip2.write_all(&log).unwrap();
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("logs/rank0", zip::write::SimpleFileOptions::default())
        .unwrap();
    zip.write_all(&log).unwrap();
    // A log that was appended to has several frames.
    let frames = log.chunks(150).flat_map(|part| {
        ruzstd::encoding::compress_to_vec(part, ruzstd::encoding::CompressionLevel::Fastest)
    });
    for bytes in [
        bzip2.finish().unwrap(),
        zip.finish().unwrap().into_inner(),
        frames.collect(),
    ] {
        assert_eq!(summary(&read(bytes)), PLAIN);
    }
}
