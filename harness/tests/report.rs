//! Reports of the reference results, and of results that hold hostile text.

mod common;

use std::fs;

use common::{project_root, rdmalab};
use serde_json::{Value, json};

const HOSTILE: &str = "=1+1 <script>x</script> | [a](b) \"q\" ]]>\n# heading\u{1}";

fn reference(name: &str) -> Value {
    let path = project_root()
        .join("results")
        .join(name)
        .join("result.json");
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn every_reference_result_opens_and_has_its_sections() {
    for (folders, sections) in [
        (
            &["campaign-rxe"][..],
            &["accuracy", "by-verb", "by-site"][..],
        ),
        (&["peers"], &["overhead", "latency", "tracers"]),
        (&["bench"], &["throughput", "perftest"]),
        (&["sweep-rxe"], &["findings", "coverage"]),
        (&["sweep-siw", "sweep-siw"], &["trend", "releases", "costs"]),
    ] {
        let paths: Vec<_> = folders
            .iter()
            .map(|name| format!("results/{name}"))
            .collect();
        let words: Vec<_> = ["report"]
            .into_iter()
            .chain(paths.iter().map(String::as_str))
            .collect();
        let page = rdmalab(&words).exits(0).file("report.html");
        for name in sections {
            assert!(
                page.contains(&format!("<section id=\"{name}\">")),
                "{folders:?} lacks {name}"
            );
        }
        assert!(!page.contains("NaN"), "{folders:?}");
    }
}

#[test]
fn text_stays_text_in_every_format() {
    let mut result = reference("sweep-rxe");
    result["environment"]["kernel"] = json!(HOSTILE);
    result["stopped"] = json!(HOSTILE);
    for key in ["what", "text", "verb"] {
        result["findings"][0][key] = json!(HOSTILE);
    }
    result["findings"][0]["real"] = json!(true);
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join("result.json"), result.to_string()).unwrap();
    let run = rdmalab(&[
        "report",
        scratch.path().to_str().unwrap(),
        "--format=html,md,csv,junit",
    ])
    .exits(0);

    for name in ["report.html", "report.xml"] {
        let text = run.file(name);
        assert!(
            text.contains("&lt;script&gt;") && !text.contains("<script"),
            "{name}"
        );
    }
    assert!(!run.file("report.xml").contains('\u{1}'));
    let markdown = run.file("report.md");
    let mut prose = markdown.lines().filter(|line| !line.starts_with("    "));
    assert!(prose.all(|line| !line.contains("[a]") && !line.starts_with("# heading")));
    let table = run.file("report-findings.csv");
    let first = csv::Reader::from_reader(table.as_bytes())
        .records()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(first[1], format!("'{HOSTILE}"));
}

#[test]
fn a_truncated_or_newer_result_is_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let whole = reference("peers").to_string();
    for (text, complaint) in [
        (&whole[..whole.len() / 2], "not a whole result"),
        ("{\"schema\":2}", "upgrade rdmalab"),
    ] {
        fs::write(scratch.path().join("result.json"), text).unwrap();
        let refusal = rdmalab(&["report", scratch.path().to_str().unwrap()]).exits(2);
        assert!(refusal.stderr.contains(complaint), "{}", refusal.stderr);
    }
}
