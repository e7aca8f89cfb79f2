//! The example that spreads a sweep over a job array, on a real Slurm. Its shards start guests, so
//! Slurm runs on this machine, in a network and a process tree of its own. That needs root.

use rdmalab_testing::*;

#[test]
#[ignore = "long"]
fn the_shards_of_a_job_array_merge_into_one_verdict() {
    let scratch = Scratch::default();
    scratch.unpack_with_needs("slurmctld slurmd slurm-client");
    let (host, driver) = (sh!("hostname -s"), scratch.seeded_driver("leak"));
    let plugins = sh!("echo {scratch}/root/usr/lib/*/slurm-wlm");
    scratch.write(
        "slurm.conf",
        &format!(
            "ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
PluginDir={plugins}
PlugStackConfig=/dev/null
StateSaveLocation={scratch}/state
SlurmdSpoolDir={scratch}/spool
SlurmctldPidFile={scratch}/controller.pid
SlurmdPidFile={scratch}/node.pid
SlurmctldLogFile={scratch}/controller.log
SlurmdLogFile={scratch}/node.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"
        ),
    );
    // Slurm resolves no address unless an interface has one that is not loopback's own.
    let cluster = script(
        scratch.path(),
        "cluster",
        &format!(
            "ip link set lo up; ip address add 192.0.2.1/32 dev lo; mkdir {scratch}/state {scratch}/spool
             export SLURM_CONF={scratch}/slurm.conf LD_LIBRARY_PATH={plugins}:{plugins}/.. PATH={scratch}/root/usr/bin:{scratch}/root/usr/sbin:$PATH
             slurmctld-wlm && slurmd-wlm -d {scratch}/root/usr/sbin/slurmstepd-wlm || exit
             CPUS=1 timeout 900 examples/sweep-on-slurm 2 '{scratch}/100% of it' --driver-src {driver} --workload cq_resize --site rxe_queue_init --no-tracer"
        ),
    );
    let code = exit_code(&format!(
        "unshare --net --pid --fork --mount-proc {cluster}"
    ));
    assert_eq!(
        code,
        1,
        "{}",
        sh!("tail -n 20 {scratch}/*.log {scratch}/100*/*.log || true")
    );
    let merged = scratch.json("100% of it/merged/result.json");
    assert_eq!(merged["sweep"]["untried"], 0);
    assert!(
        items(&merged["defects"]).any(|defect| text(&defect["title"]).contains("rxe_queue_init")),
        "{merged}"
    );
}
