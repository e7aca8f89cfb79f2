//! Reports of the reference results, and of results that hold hostile text.

use std::fs;

use rdmalab_testing::{Run, project_root, rdmalab};
use serde_json::{Value, json};

const HOSTILE: &str = "=1+1 <script>x</script> | [a](b) \"q\" ]]>\n# heading\u{1}\u{ffff}";

fn reference(name: &str) -> Value {
    let path = project_root()
        .join("harness/tests/fixtures")
        .join(name)
        .join("result.json");
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn report_of(results: &[Value]) -> Run {
    let scratch = tempfile::tempdir().unwrap();
    let mut words = vec![
        "report".to_owned(),
        "--format=html,markdown,csv,junit".into(),
    ];
    for (number, result) in results.iter().enumerate() {
        let path = scratch.path().join(format!("{number}.json"));
        fs::write(&path, result.to_string()).unwrap();
        words.push(path.display().to_string());
    }
    rdmalab(&Vec::from_iter(words.iter().map(String::as_str))).exits(0)
}

#[test]
fn every_reference_result_opens_and_has_its_sections() {
    for (folders, sections) in [
        (&["mlx5-roce"][..], &["accuracy", "by-verb", "by-site"][..]),
        (&["host-5.10", "host-arm64"], &["hosts"]),
        (&["mlx5-roce"], &["by-opcode", "scenarios"]),
        (&["peers"], &["overhead", "latency", "tracers"]),
        (&["bench"], &["throughput", "perftest"]),
        (
            &["sweep-siw"],
            &["defects", "artefacts", "findings", "coverage", "exits"],
        ),
        (&["sweep-siw", "sweep-siw"], &["trend", "releases", "costs"]),
    ] {
        let paths: Vec<_> = folders
            .iter()
            .map(|name| format!("harness/tests/fixtures/{name}"))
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
    let mut result = reference("sweep-siw");
    result["environment"]["kernel"] = json!(HOSTILE);
    result["stopped"] = json!(HOSTILE);
    for key in ["what", "text", "verb"] {
        result["findings"][0][key] = json!(HOSTILE);
    }
    result["findings"][0]["real"] = json!(true);
    let run = report_of(&[result]);

    for name in ["report.html", "report.xml"] {
        let text = run.file(name);
        assert!(
            text.contains("&lt;script&gt;") && !text.contains("<script"),
            "{name}"
        );
    }
    assert!(!run.file("report.xml").contains(['\u{1}', '\u{ffff}']));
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

#[test]
fn a_passing_sweep_with_regressions_says_so_at_the_top() {
    let warns = |old| {
        let run = report_of(&[old, reference("sweep-siw")]);
        run.file("report.md")
            .contains("**The verdict is the last sweep's alone")
    };
    let mut sound = reference("sweep-siw");
    sound["findings"] = json!([]);
    assert_eq!([warns(sound), warns(reference("sweep-siw"))], [true, false]);
}

#[test]
fn junit_has_the_defects_that_failed_a_strict_sweep() {
    let mut result = reference("sweep-siw");
    (result["strict"], result["verdict"]) = (json!(true), json!("fail"));
    let findings: Vec<_> = serde_json::from_value(result["findings"].clone()).unwrap();
    let defects = rdmalab_suites::sweep::defects::group(&findings).len();
    let xml = report_of(&[result]).file("report.xml");
    assert!((2..findings.len()).contains(&defects));
    assert_eq!(xml.matches("<failure").count(), defects);
}

#[test]
fn a_trend_never_takes_a_peer_for_the_tracer() {
    let mut result = reference("peers");
    let is_charted = |result: &Value| {
        let page = report_of(&[result.clone(), result.clone()]).file("report.html");
        let trend = page.split("</section>").next().unwrap();
        trend.contains("<svg")
    };
    assert!(is_charted(&result));
    let rows = result["overhead"].as_array_mut().unwrap();
    rows.retain(|row| row["tracer"] != "rdmatrace");
    assert!(!is_charted(&result));
}

#[test]
fn an_earlier_report_moves_aside() {
    let site = tempfile::tempdir().unwrap();
    for folder in [
        "harness/tests/fixtures/sweep-siw",
        "harness/tests/fixtures/peers",
    ] {
        let mut report =
            rdmalab_testing::command(&["report", folder, "--format=markdown,csv"], site.path());
        assert!(report.output().unwrap().status.success());
    }
    let earlier = fs::read_to_string(site.path().join("earlier-1/report.md"));
    assert!(earlier.unwrap().contains("## Defects"));
    let has = |name| site.path().join(name).exists();
    assert!(has("earlier-1/report-findings.csv") && !has("report-findings.csv"));
}
