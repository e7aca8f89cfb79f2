//! The tracer and `--target slurm` under a real Slurm.

use rdmalab_testing::*;

use crate::local::leftovers;

/// slurmd gives its health check no SLURM_CONF, so the file is where Slurm's programs look by themselves.
const FOLDER: &str = "/run/slurm/conf";

fn node_is(state: &str) -> bool {
    sh!("sinfo --noheader --format %T || true").starts_with(state)
}

fn start_slurm(scratch: &Scratch) {
    let host = sh!("hostname");
    scratch.write(
        &format!("{FOLDER}/cgroup.conf"),
        "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n",
    );
    scratch.write(
        &format!("{FOLDER}/slurm.conf"),
        &format!(
            "ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
StateSaveLocation={FOLDER}/state
SlurmdSpoolDir={FOLDER}/spool
SlurmctldLogFile=/tmp/controller.log
SlurmdLogFile=/tmp/node.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MessageTimeout=60
HealthCheckProgram=/usr/local/bin/slurm-health-check
HealthCheckInterval=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=ALL Default=YES
"
        ),
    );
    sh!("exec &>/tmp/start.log; cd {FOLDER}; ulimit -l unlimited; export SLURM_CONF=$PWD/slurm.conf
         mkdir -p state spool /run/munge /sys/fs/cgroup/system.slice/{{slurmd.service,{host}_slurmstepd.scope}}
         echo +cpuset +cpu +memory | tee /sys/fs/cgroup/{{.,system.slice}}/cgroup.subtree_control
         mungekey --create --keyfile $PWD/munge.key
         munged --force --key-file $PWD/munge.key --log-file /tmp/munge.log --seed-file $PWD/munge.seed
         slurmctld-wlm; echo $$ >/sys/fs/cgroup/system.slice/slurmd.service/cgroup.procs; exec slurmd-wlm");
    within(120, || node_is("idle"));
}

/// A job's command line. Slurm passes the submitter's limit on to the job.
fn job(user: u32, memlock: &str, line: &str) -> String {
    format!(
        "cd /tmp; ulimit -l {memlock}; setpriv --reuid {user} --regid {user} --clear-groups {line} &>>/tmp/jobs.log"
    )
}

fn firsts() -> Vec<String> {
    failed_jobs(RECORDS, "job uid first/cause first/count")
}

fn run_jobs_and_cut_the_link() {
    let rank = "/tmp/rank";
    // Rank 0 of perftest is the server of rank 1.
    script(
        "/tmp".as_ref(),
        "rank",
        r#"[ $SLURM_PROCID = 0 ] && exec ib_write_bw -F -p "$@"
        until ss -Hltn sport $1 | grep -q .; do sleep 0.2; done; exec ib_write_bw -F -p "$@" 127.0.0.1"#,
    );
    let _running = spawn!(
        "{}",
        job(
            1,
            "unlimited",
            "srun --ntasks 2 ibv_rc_pingpong -p 0 -g $RDMALAB_GID_INDEX"
        )
    );
    within(120, || node_is("mixed"));
    assert!(succeeds(&job(
        2,
        "unlimited",
        &format!("srun --ntasks 2 {rank} 18602 -n 20")
    )));
    assert!(!succeeds(&job(
        2,
        "64",
        &format!("srun --ntasks 2 {rank} 18603 -n 20 -s 1000000")
    )));
    assert!(!succeeds(&job(
        1,
        "0",
        "sbatch --wait --array 7 --output /tmp/array.log --wrap ibv_rc_pingpong"
    )));
    let broken = ["3 2 memlock_limit 2", "4_7 1 memlock_zero 1"];
    within(20, || firsts() == broken);
    let records = records();
    let ranks = records
        .0
        .iter()
        .filter(|record| fields(record, "state job/slurm_job") == "opened 2");
    assert_eq!(each(ranks, "job/slurm_step job/rank"), ["0 0", "0 1"]);
    assert!(node_is("mixed"), "a user's mistake drains nothing");

    let netdev = netdev();
    sh!("ip link set {netdev} down");
    within(60, || node_is("drain"));
    assert_eq!(
        sh!("sinfo --noheader --format %E"),
        "rdma: port_down on rxe0 port 1"
    );
    assert_eq!(firsts(), ["1 1 link_lost 1", broken[0], broken[1]]);
    sh!("scancel 1; ip link set {netdev} up");
    until(30, "rdmatrace check");
    sh!("scontrol update NodeName=$(hostname) State=RESUME");
    within(60, || node_is("idle"));
}

#[test]
#[ignore = "long"]
fn jobs_are_kept_apart_a_cut_link_drains_the_node_and_srun_reaches_an_agent() {
    let unpack = |scratch: &Scratch| {
        scratch.unpack_with_needs("slurmctld slurmd slurm-client munge");
        sh!("mkdir -p {scratch}/root/usr/local/bin; ln -s slurmstepd-wlm {scratch}/root/usr/sbin/slurmstepd
             cp $(command -v rdmatrace) deploy/slurm-health-check {scratch}/root/usr/local/bin");
    };
    Guest::new(&format!("{DEBIAN} --memory 2048")).prepare(unpack).run(|scratch| {
        let _shown = ShowOnFailure("/tmp/*.log /tmp/records.jsonl");
        scratch.install_unpacked();
        sh!("chmod 666 /dev/infiniband/*");
        let tracer = Tracer::start("--keep-probes");
        start_slurm(scratch);
        run_jobs_and_cut_the_link();
        tracer.stop();
        // The node cannot see this folder, so the agent has to be sent.
        sh!("mkdir /tmp/private; cd /tmp; XDG_CACHE_HOME=/tmp/cache unshare --mount sh -c 'mount -t tmpfs none private && cp $(command -v rdmalab) private && \
             echo >>private/rdmalab && private/rdmalab run default/memlock --target slurm --out /tmp/out'");
        let result = scratch.json("/tmp/out/result.json");
        assert!(result["environment"]["target"] == "slurm" && result["accuracy"]["detected"] != 0);
        sh!("test -x /tmp/cache/rdmalab/agents/*/rdmalab");
        assert_eq!(Records::parse(&sh!("cd /tmp; srun rdmatrace bundle")).0[0]["type"], "bundle");
        within(60, || leftovers().iter().all(|line| line.contains("[bpf]")));
    });
}
