//! Every format is read by a program that its users would read it with, and hostile text stays text.

use rdmalab_testing::*;
use regex_lite::Regex;
use serde_json::{Value, json};

const FIXTURES: &str = "harness/tests/fixtures";
const HOSTILE: &str =
    "=1+1 <script>x</script><img src=x> | [a](http://b) www.c.org d@e.org \"q\" ]]>\n# heading";

fn fixture(name: &str) -> Value {
    serde_json::from_str(&read(
        project_root().join(FIXTURES).join(name).join("result.json"),
    ))
    .unwrap()
}

fn browse(report: &Run, options: &str) -> String {
    let (out, sandbox) = (
        report.out.display(),
        if nix::unistd::geteuid().is_root() {
            "--no-sandbox"
        } else {
            ""
        },
    );
    sh!(
        "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
         --disable-sync --hide-scrollbars --user-data-dir={out}/browser {sandbox} {options} file://{out}/report.html"
    )
}

/// The page of these result folders, as Chromium has it.
fn page(folders: &str) -> String {
    browse(&lab!("report {folders}").exits(0), "--dump-dom")
}

#[track_caller]
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start)
        .expect(start)
        .1
        .split(end)
        .next()
        .unwrap()
}

#[track_caller]
fn section<'a>(page: &'a str, id: &str) -> &'a str {
    between(page, &format!("<section id=\"{id}\">"), "</section>")
}

fn matches(pattern: &str, text: &str) -> usize {
    Regex::new(pattern).unwrap().find_iter(text).count()
}

/// Debian's Python has the packages.
fn python(program: &str, arguments: &str) -> String {
    sh!("/usr/bin/python3 -c '{program}' {arguments}")
}

#[test]
fn hostile_text_stays_text_in_every_reader() {
    let (scratch, mut result) = (Scratch::default(), fixture("sweep-siw"));
    for path in [
        "/environment/kernel",
        "/findings/0/what",
        "/findings/0/text",
        "/findings/0/verb",
    ] {
        *result.pointer_mut(path).unwrap() = json!(HOSTILE);
    }
    // It is the only finding, so that it leads every list.
    result["findings"][0]["real"] = json!(true);
    result["findings"].as_array_mut().unwrap().truncate(1);
    scratch.write("result.json", &result.to_string());
    let report = lab!("report {scratch} --format html,markdown,csv,junit").exits(0);
    let (out, page) = (report.out.display(), browse(&report, "--dump-dom"));
    assert!(
        matches("<(script|img)", &page) == 0
            && page.contains(">=1+1 &lt;script&gt;x&lt;/script&gt;")
    );
    assert_eq!(
        matches(r"\.c:[0-9]+", section(&page, "exits")),
        items(&result["sweep"]["exits"]["unreached"]).count()
    );

    let html = sh!("cmark-gfm --unsafe -e table -e autolink {out}/report.md");
    assert_eq!(matches("<(script|img|a |h1>heading)", &html), 0);
    assert_eq!(
        matches("<table>", &html),
        sh!("ls {out}/*.csv").lines().count()
    );
    let cell = python(
        r#"import csv, sys; print(next(csv.DictReader(sys.stdin))["verb"])"#,
        &format!("<{out}/report-findings.csv"),
    );
    assert_eq!(cell, format!("'{HOSTILE}"));
    let failure = python(
        "import junitparser, sys; result = next(iter(next(iter(junitparser.JUnitXml.fromfile(sys.argv[1]))))).result[0]; \
        print(type(result).__name__, result.text)",
        &format!("{out}/report.xml"),
    );
    assert!(
        failure.starts_with(&format!("Failure {HOSTILE}")),
        "{failure}"
    );
}

#[test]
fn pages_have_every_row_and_chart_and_follow_light_and_dark() {
    let hosts = page(&format!("{FIXTURES}/host-5.10 {FIXTURES}/host-arm64"));
    assert_eq!(matches("fixtures/host-", section(&hosts, "hosts")), 2);
    let (mlx5, accuracy) = (
        page(&format!("{FIXTURES}/mlx5-roce")),
        fixture("mlx5-roce")["accuracy"].take(),
    );
    let commands = accuracy["sites"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(site, score)| site.ends_with("@firmware") && score["faults"] != 0);
    assert_eq!(
        matches("<tr><td", section(&mlx5, "by-opcode")),
        commands.count()
    );
    assert_eq!(
        matches(
            &format!(
                r"events, detected</td>\s*<td[^>]*>{}<",
                accuracy["events"]["count"]
            ),
            section(&mlx5, "accuracy")
        ),
        1
    );

    let peers = lab!("report {FIXTURES}/peers").exits(0);
    assert_eq!(
        matches("<svg", &browse(&peers, "--dump-dom")),
        2 * distinct(items(&fixture("peers")["overhead"]), "workload").len()
    );
    let [dark, light] = [0, 1].map(|scheme| {
        let shot = peers.out.join("shot.png");
        browse(&peers, &format!("--window-size=1040,720 --screenshot={} --blink-settings=preferredColorScheme={scheme}", shot.display()));
        std::fs::read(shot).unwrap()
    });
    assert!(dark != light);
}

/// The files that jsonschema refuses.
fn invalid(schema: &str, files: &str) -> String {
    python("import json, jsonschema, sys, tomllib
schema = json.load(open(sys.argv[1]))
kind = jsonschema.validators.validator_for(schema)
kind.check_schema(schema)
print(*(name for name in sys.argv[2:] if not kind(schema).is_valid((tomllib if name.endswith(\"toml\") else json).load(open(name, \"rb\")))))",
        &format!("docs/{schema}.schema.json {files}"))
}

#[test]
fn results_and_scenarios_fit_their_schemas_and_mistakes_do_not() {
    assert_eq!(invalid("result", &format!("{FIXTURES}/*/result.json")), "");
    assert_eq!(
        invalid(
            "scenario",
            "scenarios/*/*.toml results/siw-use-after-free.toml harness/tests/released/*/merge/findings/*.toml"
        ),
        ""
    );
    let (scratch, misspelt) = (
        Scratch::default(),
        read(project_root().join("scenarios/default/mr.toml")).replace("trigger", "triger"),
    );
    let wrong = [
        ("key", &*misspelt),
        ("workload", "workload = 'rm'"),
        ("type", "threads = 'two'"),
    ]
    .map(|(name, text)| scratch.write(&format!("{name}.toml"), text))
    .join(" ");
    assert_eq!(invalid("scenario", &wrong), wrong);
}

#[test]
fn a_benchmarks_histograms_and_plots_show_what_it_measured() {
    let run = lab!("bench reg_mr alloc_pd alloc_pd/threads=2 --rounds 2 --tracer 'rdmatrace --json --probes none'").exits(0);
    let (out, rows) = (run.out.display(), run.result()["overhead"].take());
    assert_eq!(
        [0, 1].map(|row| rows[row]["bpf"]["runs"].as_f64().unwrap().round()),
        [2.0; 2],
        "one BPF run for each system call"
    );
    assert_eq!(invalid("result", &format!("{out}/result.json")), "");

    let table = sh!(
        "java -cp /usr/share/java/hdrhistogram.jar org.HdrHistogram.HistogramLogProcessor \
        -i {out}/latency.hlog -tag reg_mr:rdmatrace -outputValueUnitRatio 1 -csv"
    );
    let numbers = |line: &str| {
        line.split(',')
            .take(3)
            .map(|cell| cell.parse().ok())
            .collect::<Option<Vec<f64>>>()
    };
    let table = Vec::from_iter(
        table
            .lines()
            .filter_map(numbers)
            .filter(|row| row.len() == 3),
    );
    let (median, count) = (
        table.iter().find(|row| row[1] == 0.5).unwrap()[0],
        table.last().unwrap()[2],
    );
    assert_eq!(
        format!("{median} {count}"),
        fields(&rows[0]["traced"], "latency/p50 operations")
    );

    // 1,200 calls can show no percentile beyond p99.5.
    let page = page(&out.to_string());
    assert_eq!(matches(r">p99\.9+</text>", section(&page, "latency")), 0);
    for (id, points) in [("latency", 8), ("scaling", 4)] {
        let chart = between(
            section(&page, id),
            "<figcaption>alloc_pd</figcaption>",
            "</figure>",
        );
        assert_eq!(
            [
                matches(r#"<span class="c\d">(untraced|rdmatrace)<"#, chart),
                matches("<circle", chart)
            ],
            [2, points],
            "{id}"
        );
    }
}
