//! Gives each file in deploy/ and ci/pipelines/, and each package, to its own tool.

use rdmalab_testing::*;
use serde_json::json;

#[test]
fn promtool_takes_the_alerts_and_the_dashboards_queries() {
    let scratch = Scratch::default();
    scratch.unpack("prometheus");
    sh!("{scratch}/root/usr/bin/promtool test rules deploy/alerts.test.yml");
    let dashboard: serde_json::Value =
        serde_json::from_str(&read(project_root().join("deploy/dashboard.json"))).unwrap();
    let queries = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let rules =
        Vec::from_iter(queries.enumerate().map(
            |(index, target)| json!({"record": format!("query{index}"), "expr": target["expr"]}),
        ));
    assert!(!rules.is_empty());
    let file = scratch.write(
        "panels.json",
        &json!({"groups": [{"name": "panels", "rules": rules}]}).to_string(),
    );
    sh!("{scratch}/root/usr/bin/promtool check rules {file}");
}

/// A minimal Debian stands in for the base image, so that no registry is needed.
#[test]
#[ignore = "needs root, buildah and debootstrap"]
fn the_image_builds_and_its_tracer_starts() {
    let scratch = Scratch::default();
    let buildah = format!(
        "env BUILDAH_ISOLATION=chroot buildah --root {scratch}/images --storage-driver vfs"
    );
    let mirrors = sh!("apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm'");
    let container = sh!("NO_BUILD=1 ci/package {scratch}/dist >&2; {buildah} from scratch");
    sh!(
        "debootstrap --variant=minbase bookworm $({buildah} mount {container}) {}",
        mirrors.lines().next().unwrap()
    );
    sh!(
        "{buildah} commit -q {container} base; {buildah} build -q --build-arg BASE=localhost/base -t rdmatrace -f deploy/Containerfile {scratch}/dist"
    );
    assert_eq!(
        sh!("{buildah} run $({buildah} from localhost/rdmatrace) rdmatrace --version"),
        sh!("rdmatrace --version")
    );
}

/// A real API server validates it. There is no node, so no pod runs.
#[test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
fn kubernetes_takes_the_daemon_set() {
    let scratch = Scratch::default();
    sh!(
        "command -v etcd && command -v kube-apiserver && command -v kubectl && openssl genrsa -out {scratch}/key"
    );
    let (tokens, etcd) = (
        scratch.write("tokens", "test,test,test,system:masters\n"),
        "http://127.0.0.1:12379",
    );
    let _etcd = spawn!(
        "etcd --data-dir {scratch}/etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls http://127.0.0.1:12380 &>/dev/null"
    );
    let _server = spawn!(
        "kube-apiserver --etcd-servers {etcd} --cert-dir {scratch} --bind-address 127.0.0.1 --secure-port 16443 --advertise-address 192.0.2.1 \
        --allow-privileged --token-auth-file {tokens} --service-account-issuer test --service-account-{{key,signing-key}}-file={scratch}/key &>/dev/null"
    );
    let kubectl =
        "kubectl --server https://127.0.0.1:16443 --insecure-skip-tls-verify --token test";
    until(60, &format!("{kubectl} get namespace kube-system"));
    sh!("{kubectl} apply --validate=strict -f deploy/daemonset.yaml");
}

/// Runs the main job from an empty folder. The checkout is hidden, in a mount namespace of its own.
fn run_without_the_checkout(scratch: &Scratch, program: &str) {
    sh!(
        "mkdir {scratch}/empty; unshare --map-root-user --mount sh -c 'mount -t tmpfs none \"$PWD\" && cd {scratch}/empty && {scratch}/{program} run'"
    );
}

#[test]
#[ignore = "long"]
fn the_packages_are_whole_and_need_no_checkout() {
    let scratch = Scratch::default();
    sh!("ci/package {scratch}/dist");
    let (needs, files) = (
        sh!("dpkg-deb -f {scratch}/dist/rdmatrace_*.deb Depends"),
        sh!("dpkg-deb -c {scratch}/dist/rdmatrace_*.deb"),
    );
    assert!(
        needs
            .split(',')
            .all(|need| need.contains("libc6") || need.contains("libgcc")),
        "{needs}"
    );
    assert!(
        [
            "rdmatrace.service",
            "man1/rdmatrace.1",
            "completions/rdmatrace"
        ]
        .iter()
        .all(|name| files.contains(name)),
        "{files}"
    );
    sh!("dpkg-deb -x {scratch}/dist/rdmalab_*.deb {scratch}/deb");
    run_without_the_checkout(&scratch, "deb/usr/bin/rdmalab");
}

#[test]
#[ignore = "long"]
fn cargo_install_needs_no_checkout() {
    let scratch = Scratch::default();
    sh!(
        "git clone --quiet . {scratch}/clone; cargo install --quiet --locked --root {scratch}/cargo --git file://{scratch}/clone rdmalab; rm -rf {scratch}/clone"
    );
    run_without_the_checkout(&scratch, "cargo/bin/rdmalab");
}

#[test]
#[ignore = "needs micromamba"]
fn the_example_pipelines_are_valid() {
    let tools = conda("pipeline-checkers", "actionlint check-jsonschema");
    sh!("'{tools}/actionlint' ci/pipelines/github-actions.yml");
    sh!("'{tools}/check-jsonschema' --builtin-schema vendor.gitlab-ci ci/pipelines/gitlab-ci.yml");
}

/// The cache of kernels stands in for the one that the CI service restores.
#[test]
#[ignore = "long"]
fn the_steps_of_the_example_pipelines_pass_in_a_clean_clone() {
    let scratch = Scratch::default();
    sh!("ci/install python3-yaml; git clone --quiet . {scratch}/clone");
    let pipeline = |name| {
        let text = sh!(
            "/usr/bin/python3 -c 'import json, sys, yaml; print(json.dumps(yaml.safe_load(sys.stdin)))' <ci/pipelines/{name}.yml"
        );
        serde_json::from_str::<serde_json::Value>(&text).unwrap()
    };
    let play = |steps: Vec<&str>| {
        let file = scratch.write("steps", &steps.join("\n"));
        sh!(
            "cd {scratch}/clone; rm -rf gate; env -u CARGO_TARGET_DIR -u RDMALAB_COMMIT GITHUB_OUTPUT={scratch}/output GITHUB_STEP_SUMMARY={scratch}/summary bash -ex {file}"
        );
    };
    play(
        items(&pipeline("github-actions")["jobs"]["gate"]["steps"])
            .filter_map(|step| step["run"].as_str())
            .collect(),
    );
    assert!(
        scratch.read("output").starts_with("key=") && scratch.read("summary").starts_with("# pass")
    );
    play(
        items(&pipeline("gitlab-ci")["overhead-gate"]["script"])
            .map(text)
            .collect(),
    );
    assert!(
        scratch
            .read("clone/gate/junit.xml")
            .contains(r#"failures="0""#)
    );
}
