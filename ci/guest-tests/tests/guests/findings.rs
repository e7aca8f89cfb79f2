//! Follows a driver engineer from a merge request to the commit that brought a bug in.

use rdmalab_testing::*;
use serde_json::json;

const FINDING: &str = "version = 1\nverb = 'create_cq'\n[sweep]\nworkload = 'cq_resize'\nfault = 'allocation'\n\
    site = 'rxe_queue_init'\ncallee = 'vmalloc_user_noprof'\n";

/// Makes 64 commits. The 41st leaks a queue, and the 32nd, which is tried first, does not build.
fn repository(scratch: &Scratch) -> String {
    let (path, leaky) = (
        format!("{scratch}/repository"),
        scratch.seeded_driver("leak"),
    );
    sh!(
        "cp -r '{}/sw/rxe' {path} && git -C {path} init -q",
        rdma_source()
    );
    for number in 1..=64 {
        let change = match number {
            32 => "echo broken >>rxe_av.c".into(),
            33 => "sed -i '/^broken/d' rxe_av.c".into(),
            41 => format!("cp {leaky}/rxe_queue.c ."),
            _ => "true".into(),
        };
        sh!(
            "cd {path}; echo '/* {number} */' >>rxe_av.c; {change}; git add -A; \
             git -c user.name=test -c user.email=test@example.com commit -qm 'Change {number}'; git tag v{number}"
        );
    }
    path
}

#[test]
#[ignore = "long"]
fn a_sweep_of_the_changes_finds_a_leak_with_its_source_line() {
    let scratch = Scratch::default();
    let sweep = format!("sweep --driver-src {}", repository(&scratch));
    let run = lab!("{sweep} --since v40").exits(1).says(" rxe_queue.c:");
    assert_eq!(
        run.result()["sweep"]["scope"]["changed"],
        json!(["rxe_queue_init"])
    );
    lab!("{sweep} --since v63 --workload ah").exits(4);
    lab!("{sweep} --since v99").exits(2).says("v99");
}

#[test]
#[ignore = "long"]
fn a_bisection_goes_on_after_kill_9_and_leaves_the_repository_alone() {
    let scratch = Scratch::default();
    let (path, finding) = (repository(&scratch), scratch.write("finding.toml", FINDING));
    sh!("echo '/* unsaved */' >>{path}/rxe_av.c");
    let snapshot = || sh!("find {path} -type f -print0 | sort -z | xargs -0 cat | cksum");
    let (before, bisect) = (
        snapshot(),
        format!("rdmalab bisect {finding} --repo {path} --good v1 --bad v64 --out {scratch}/out"),
    );
    let mut first = spawn!("exec {bisect} &>{scratch}/first");
    within(900, || scratch.read("first").contains(": skipped"));
    sleep(1);
    first.kill();
    assert!(sh!("{bisect} 2>&1").contains("going on after"));
    let (result, id) = (scratch.json("out/result.json")["bisect"].take(), |tag| {
        sh!("git -C {path} rev-parse {tag}")
    });
    assert_eq!(result["first_bad"], id("v41"));
    assert_eq!(
        each(
            items(&result["commits"]).filter(|commit| commit["skipped"].is_string()),
            "id"
        ),
        [id("v32")]
    );
    assert_eq!(snapshot(), before);
}

#[test]
#[ignore = "long"]
fn gdb_stops_at_the_fault() {
    let scratch = Scratch::default();
    sh!("ci/install gdb");
    let finding = scratch.write("finding.toml", FINDING);
    let mut replay = spawn!(
        "exec rdmalab run {finding} --gdb {scratch}/socket --out {scratch}/out &>{scratch}/said"
    );
    within(300, || scratch.read("said").contains("guest waits"));
    let said = sh!("timeout 300 gdb -batch -x {scratch}/out/fault.gdb -ex delete -ex detach 2>&1");
    let has_frame = |start, words: [&str; 2]| {
        said.lines()
            .any(|line| line.starts_with(start) && words.iter().all(|word| line.contains(word)))
    };
    assert!(
        has_frame("#0 ", ["rxe_queue_init ", "rxe_queue.c:"])
            && has_frame("#", [" ib_uverbs_ioctl ", ".c:"]),
        "{said}"
    );
    assert_eq!(replay.wait(), Some(0), "{}", scratch.read("said"));
}

#[test]
#[ignore = "long"]
fn a_sweep_of_a_careless_program_finds_its_crash_and_its_hangs() {
    let scratch = Scratch::default();
    scratch.compile("careless", "-w -libverbs");
    let run =
        lab!("sweep --site ib_uverbs_alloc_pd --site ib_umem_get -- {scratch}/careless").exits(1);
    assert_eq!(
        distinct(items(&run.result()["findings"]), "verb what"),
        [
            "alloc_pd the program did not end",
            "alloc_pd the program died of signal 11",
            "reg_mr the program did not end"
        ]
    );
    lab!("run {}/findings/1.toml --allow-commands", run.out.display()).exits(1);
}

#[test]
#[ignore = "long"]
fn the_programs_in_bug_reports_show_their_bugs_without_rdmalab() {
    let build = |scratch: &Scratch| {
        let mails = lab!("report harness/tests/fixtures/sweep-siw --format text")
            .exits(0)
            .file("report.txt");
        for verb in ["rdma_accept", "reg_mr"] {
            let is_it = |mail: &&str| {
                mail.lines().any(|line| {
                    line.starts_with("Subject") && line.contains(&format!(": {verb}: "))
                })
            };
            let mail = mails.split("\n====").find(is_it).unwrap();
            let source = scratch.write(&format!("{verb}.c"), &mail[mail.find("\n/*\n").unwrap()..]);
            sh!("cc -Wall -Werror -o {scratch}/{verb} {source} -libverbs -lrdmacm");
        }
    };
    Guest::new("--provider siw").prepare(build).run(|_| {
        sh!("reg_mr $RDMALAB_ADDRESS; echo 1 >/proc/sys/vm/stat_refresh");
        let stat = |name| {
            sh!("sed -n 's/^nr_foll_pin_{name} //p' /proc/vmstat")
                .parse::<u64>()
                .unwrap()
        };
        assert!(stat("acquired") > stat("released"), "no page stays pinned");
        exit_code("timeout 120 rdma_accept $RDMALAB_ADDRESS");
        assert!(sh!("dmesg").contains("vfree() nonexistent"));
    });
}

/// The driver's alloc_pd calls one function twice from one place, and that ends in a tail call.
const TAIL_CALL: [(&str, &str); 2] = [
    (
        "static int rxe_alloc_pd(",
        "static int rxe_turns = 2;
        module_param(rxe_turns, int, 0400);
        static __attribute__((noipa)) int rxe_inner(int turn) { return turn > 9 ? -EDOM : 0; }
        static __attribute__((noipa)) int rxe_outer(int turn) { return rxe_inner(turn + 1); }\n",
    ),
    (
        "\terr = rxe_add_to_pool(&rxe->pd_pool",
        "for (int turn = 0; turn < rxe_turns; turn++) { err = rxe_outer(turn); if (err) { cond_resched(); return err; } }\n",
    ),
];

#[test]
fn a_driver_is_built_as_it_is_now_and_an_earlier_tail_call_misleads_no_origin() {
    let scratch = Scratch::default();
    sh!(
        "cp -r '{}/sw/rxe' {scratch}/rxe && cp -rs {scratch}/rxe {scratch}/links",
        rdma_source()
    );
    lab!("exec --no-tracer --cpus 1 --driver-src {scratch}/links -- true").exits(0);
    let insert = |text: String, (before, new): (&str, &str)| {
        text.replacen(before, &format!("{new}{before}"), 1)
    };
    scratch.write(
        "rxe/rxe_verbs.c",
        &TAIL_CALL
            .into_iter()
            .fold(scratch.read("rxe/rxe_verbs.c"), insert),
    );
    for name in ["outer", "inner"] {
        scratch.write(
            &format!("scenarios/{name}.toml"),
            &format!(
                "workload = 'pd'\n[[fault]]\nsite = 'rxe_{name}'\nvalue = 'EIO'\ntrigger = 'nth=2'"
            ),
        );
    }
    let run = lab!("run {scratch}/scenarios --driver-src {scratch}/links").exits(0);
    assert_eq!(
        fields(&run.result()["accuracy"], "faults origin_exact"),
        "2 2"
    );
}
