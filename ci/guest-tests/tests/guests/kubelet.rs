//! Under a real kubelet and containerd, the DaemonSet's pod traces. There is no API server, so all pods are static ones.

use rdmalab_testing::*;
use serde_json::{Value, json};

const LOGS: &str = "/var/log/pods/kube-system_rdmatrace-*";

fn daemon_set() -> String {
    read(project_root().join("deploy/daemonset.yaml"))
}

/// Writes an archive in the format of `docker save`. The programs and their libraries stand in for
/// the base image, so that no registry is needed.
fn make_images(scratch: &Scratch) {
    let files = "/usr/bin/ibv_rc_pingpong /usr/lib/x86_64-linux-gnu/libibverbs/librxe-*.so";
    let layer = sh!(
        r"mkdir -p {scratch}/images/root/{{usr/bin,lib/modules}}; cd {scratch}/images; install -s $(command -v rdmatrace) root/usr/bin
        ldd root/usr/bin/rdmatrace {files} | grep -o '/[^ :]* (' | tr -d ' (' | sort -u | xargs cp -L --parents -t root /etc/libibverbs.d/rxe.driver /usr/bin/busybox {files}
        tar -C root -cf layer.tar .; sha256sum <layer.tar | cut -d' ' -f1"
    );
    let manifest = daemon_set();
    let tracer = manifest
        .lines()
        .find_map(|line| line.trim().strip_prefix("image: "))
        .unwrap();
    let images = [(tracer, "rdmatrace"), ("pause:1", "busybox sleep 100000"), ("job:1", "busybox sh")].map(|(tag, entry)| {
        let file = format!("{}.json", tag.split(':').next().unwrap());
        let config = json!({"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{layer}")]},
            "config": {"Entrypoint": Vec::from_iter(entry.split(' ')), "Env": ["PATH=/usr/bin"]}});
        scratch.write(&format!("images/{file}"), &config.to_string());
        json!({"Config": file, "RepoTags": [tag], "Layers": ["layer.tar"]})
    });
    scratch.write("images/manifest.json", &json!(images).to_string());
    sh!("cd {scratch}/images; tar -cf ../images.tar layer.tar ./*.json");
}

fn start_kubelet(scratch: &Scratch) -> [Background; 2] {
    sh!(
        "mount -t tmpfs none /var/lib; mount -t tmpfs none /var/log; modprobe -a overlay veth; mkdir /tmp/pods"
    );
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24"}}]});
    scratch.write("/tmp/networks/pods.conflist", &network.to_string());
    let config = scratch.write(
        "containerd.toml",
        "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = 'pause:1'\n\
        disable_apparmor = true\ncni = {bin_dir = '/usr/lib/cni', conf_dir = '/tmp/networks'}\n",
    );
    let containerd =
        spawn!("ulimit -l unlimited; containerd --config {config} &>/tmp/containerd.log");
    until(120, "test -S /run/containerd/containerd.sock");
    sh!("ctr --namespace k8s.io images import {scratch}/images.tar");
    let config = json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "staticPodPath": "/tmp/pods",
        "fileCheckFrequency": "5s", "cgroupDriver": "cgroupfs", "resolvConf": "", "enableServer": false, "makeIPTablesUtilChains": false,
        "localStorageCapacityIsolation": false, "authentication": {"webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"}});
    let config = scratch.write("kubelet.json", &config.to_string());
    [
        containerd,
        spawn!(
            "kubelet --config {config} --node-ip $RDMALAB_ADDRESS --hostname-override node &>/tmp/kubelet.log"
        ),
    ]
}

/// The kubelet must never read half a file.
fn add_pod(name: &str, manifest: &str) {
    std::fs::write("/tmp/pod", manifest).unwrap();
    std::fs::rename("/tmp/pod", format!("/tmp/pods/{name}.yaml")).unwrap();
}

fn add_job(namespace: &str, name: &str, on_host_network: bool, script: &str) {
    let labels = if name.starts_with("train") {
        json!({"jobset.sigs.k8s.io/jobset-name": "train"})
    } else {
        json!({})
    };
    let container = json!({"name": "main", "image": "job:1", "args": ["-c", script], "securityContext": {"privileged": true, "runAsUser": 4000}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "spec": {"hostNetwork": on_host_network, "restartPolicy": "Never", "containers": [container]}});
    add_pod(&format!("{namespace}-{name}"), &pod.to_string());
}

/// The tracer's records, from its container's log, that have this value in this field.
fn logged(field: &str, value: &str) -> Vec<Value> {
    let mut all = Records::parse(&sh!(
        "cut -d' ' -f4- {LOGS}/rdmatrace/*.log 2>/dev/null || true"
    ))
    .0;
    all.retain(|record| record[field] == value);
    all
}

#[test]
#[ignore = "long"]
fn jobs_are_kept_apart_and_the_pods_of_one_are_joined() {
    let unpack = |scratch: &Scratch| {
        sh!(
            "cp '{}/kubelet' {scratch}",
            conda("kubernetes", "kubernetes-node")
        );
        scratch.unpack("containerd runc containernetworking-plugins");
        make_images(scratch);
    };
    Guest::new(&format!("{DEBIAN} --memory 3072"))
        .prepare(unpack)
        .run(|scratch| {
            let _shown = ShowOnFailure("/tmp/*.log /var/log/pods/*/*/*.log");
            scratch.install_unpacked();
            sh!("chmod 666 /dev/infiniband/*");
            let _daemons = start_kubelet(scratch);
            // The DaemonSet's template, unchanged, as a pod.
            let template = daemon_set()
                .split_once("\n  template:")
                .unwrap()
                .1
                .replace("\n    ", "\n");
            add_pod(
                "tracer",
                &format!(
                    "apiVersion: v1\nkind: Pod{}",
                    template.replacen(
                        "metadata:",
                        "metadata:\n  name: rdmatrace\n  namespace: kube-system",
                        1
                    )
                ),
            );
            within(900, || !logged("type", "ready").is_empty());
            add_job(
                "a",
                "train-leader-0-0-x7k2p",
                true,
                "RANK=0 exec ibv_rc_pingpong -p 18600",
            );
            add_job(
                "a",
                "train-gpu-0-0-m4qzd",
                false,
                "RANK=1 exec ibv_rc_pingpong",
            );
            add_job(
                "b",
                "train-gpu-0-0-m4qzd",
                true,
                "exec ibv_rc_pingpong -p 18601",
            );
            add_job("b", "tune-worker-0", false, "exec ibv_rc_pingpong");
            add_job(
                "b",
                "tune-worker-1",
                true,
                "ulimit -l 0; exec ibv_rc_pingpong",
            );
            within(600, || logged("state", "opened").len() >= 5);
            within(60, || !logged("state", "ended").is_empty());
            assert_eq!(
                failed_jobs(LOGS, "job first/cause"),
                ["b/tune-worker-1-node memlock_zero"]
            );
            assert!(
                succeeds("rdmatrace check"),
                "pods that come and go are no reason to drain"
            );
            let opened = logged("state", "opened");
            assert_eq!(
                each(
                    opened
                        .iter()
                        .filter(|record| record["job"]["namespace"] == "a"),
                    "job/rank job/workload job/pod_name uid host"
                ),
                [
                    "0 jobset/train train-leader-0-0-x7k2p-node 4000 node",
                    "1 jobset/train train-gpu-0-0-m4qzd-node 4000 node"
                ]
            );
            sh!("ip link set {} down", netdev());
            within(60, || !logged("event", "PORT_ERR").is_empty());
            assert_eq!(
                failed_jobs(LOGS, "job first/cause"),
                [
                    "a/jobset/train link_lost",
                    "b/jobset/train link_lost",
                    "b/tune-worker-0-node link_lost",
                    "b/tune-worker-1-node memlock_zero"
                ]
            );
        });
}
