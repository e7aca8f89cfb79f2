//! What each process holds by its own calls, checked against what the kernel holds for it.

use std::collections::{BTreeMap, BTreeSet};

use rdmalab_bpf::trace::records::{CALL_ACCOUNTED, CALL_ALONE, call};
use rdmatrace_model::record::{Caller, Evidence, Mismatch, MismatchKind};
use rdmatrace_nldev::restrack::{ENDED_THREAD, TRACKED};
use rustc_hash::FxHashMap;

use crate::{evidence::evidence, verb};

/// Each kind of object, with the verbs that make one and the verb that ends one.
const KINDS: [(&str, &[&str], &str); 12] = [
    ("pd", &["alloc_pd"], "dealloc_pd"),
    ("mr", &["reg_mr", "reg_dmabuf_mr", "reg_dm_mr"], "dereg_mr"),
    ("mw", &["alloc_mw"], "dealloc_mw"),
    ("cq", &["create_cq"], "destroy_cq"),
    ("qp", &["create_qp", "open_qp"], "destroy_qp"),
    ("srq", &["create_srq"], "destroy_srq"),
    ("ah", &["create_ah"], "destroy_ah"),
    ("wq", &["create_wq"], "destroy_wq"),
    ("xrcd", &["open_xrcd"], "close_xrcd"),
    ("flow", &["create_flow"], "destroy_flow"),
    ("dm", &["alloc_dm"], "free_dm"),
    ("counters", &["create_counters"], "destroy_counters"),
];

/// What a process holds through one open device. Devices opened before the tracer started have
/// none.
pub struct Account {
    pub caller: Caller,
    device_index: u32,
    pub objects: BTreeMap<&'static str, i64>,
    /// By handle: the pages that registering pinned, where that could be measured, and the length.
    regions: FxHashMap<u32, (u64, u64)>,
    /// The threads that created its objects, under whose ids the kernel lists them.
    creators: BTreeSet<u32>,
    /// Checks since its last call.
    quiet_checks: u32,
    /// By how much the kernel's count was off at the last check, and when it was last reported.
    differences: BTreeMap<&'static str, (i64, i64)>,
}

impl Account {
    /// Sums the lengths of the account's memory regions.
    pub fn registered_bytes(&self) -> u64 {
        self.regions.values().map(|(_, bytes)| bytes).sum()
    }
}

/// The kernel's count of objects, by creating thread and kind.
pub type KernelCounts = BTreeMap<(u32, &'static str), u64>;

/// The objects that each process holds, counted from its own calls.
#[derive(Default)]
pub struct Ledger {
    /// By the kernel's address of the open file.
    accounts: BTreeMap<u64, Account>,
}

impl Ledger {
    /// Lists the account of each open device.
    pub fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.accounts.values()
    }

    /// Drops every account, since no count can be trusted after a lost record.
    pub fn forget(&mut self) {
        self.accounts.clear();
    }

    /// Records one call, and returns a mismatch if the pinned pages contradict its result.
    pub fn enter(
        &mut self,
        call: &call,
        page_bytes: u64,
        caller: impl FnOnce() -> Caller,
    ) -> Option<Mismatch> {
        let verb = verb::of(&call.command).filter(|_| call.flags & CALL_ACCOUNTED != 0)?;
        let succeeded = call.result == 0;
        // Opening takes two commands, and the account starts with the first.
        if verb == "open_device" && succeeded && !self.accounts.contains_key(&call.file) {
            let (objects, regions, differences) = Default::default();
            let (caller, device_index) = (caller(), call.device_index);
            self.accounts.insert(
                call.file,
                Account {
                    caller,
                    device_index,
                    objects,
                    regions,
                    creators: BTreeSet::new(),
                    quiet_checks: 0,
                    differences,
                },
            );
            return None;
        }
        if verb == "close_device" {
            let account = self.accounts.remove(&call.file)?;
            // At exit the address space is gone before the files are, and with it the count.
            let pages: u64 = account.regions.values().map(|(pages, _)| pages).sum();
            let freed = call.pinned_before.saturating_sub(call.pinned_pages);
            let is_measured = call.flags & CALL_ALONE != 0
                && call.pinned_before != 0
                && call.pid == account.caller.pid;
            let kept = || evidence! { object: "mr", pinned_bytes: (pages - freed) * page_bytes };
            return (is_measured && freed < pages)
                .then(|| mismatch(MismatchKind::OutlivedProcess, call, caller(), kept()));
        }
        let account = self.accounts.get_mut(&call.file)?;
        account.quiet_checks = 0;
        let is_measured = call.flags & CALL_ALONE != 0 && call.pid == account.caller.pid;
        let change = is_measured.then(|| call.pinned_pages.wrapping_sub(call.pinned_before) as i64);
        let gained = change.unwrap_or(0).max(0) as u64;
        let &(kind, _, destroyer) = KINDS
            .iter()
            .find(|(_, makers, ender)| makers.contains(&verb) || *ender == verb)?;
        let kept = |pages: u64| evidence! { object: kind, pinned_bytes: pages * page_bytes };
        if !succeeded {
            let is_leak = verb != destroyer && gained != 0;
            return is_leak
                .then(|| mismatch(MismatchKind::FailedCreateKept, call, caller(), kept(gained)));
        }
        *account.objects.entry(kind).or_default() += if verb == destroyer { -1 } else { 1 };
        account.creators.insert(call.tid);
        if verb == "reg_mr" {
            account
                .regions
                .insert(call.handle, (gained, call.request.length));
        } else if verb == "dereg_mr"
            && let Some((pages @ 1.., _)) = account.regions.remove(&call.handle)
            && change == Some(0)
        {
            return Some(mismatch(
                MismatchKind::OutlivedDestroy,
                call,
                caller(),
                kept(pages),
            ));
        }
        None
    }

    /// Compares with the kernel's resource tracking. The two cannot be read at one instant, so a
    /// difference counts once it is the same at two checks with no call of the process between.
    pub fn reconcile(
        &mut self,
        now_ns: u64,
        mut read: impl FnMut(u32) -> Option<KernelCounts>,
    ) -> Vec<Mismatch> {
        let mut holdings: BTreeMap<_, Vec<&mut Account>> = BTreeMap::new();
        for account in self.accounts.values_mut() {
            account.quiet_checks += 1;
            holdings
                .entry((account.device_index, account.caller.pid))
                .or_default()
                .push(account);
        }
        let (mut found, mut devices) = (Vec::new(), BTreeMap::new());
        for ((device, pid), mut accounts) in holdings {
            // What has been quiet for longer has been compared already.
            let Some(quiet @ 1..=2) = accounts.iter().map(|account| account.quiet_checks).min()
            else {
                continue;
            };
            let Some(kernel) = devices.entry(device).or_insert_with(|| read(device)) else {
                continue;
            };
            // The objects of an ended thread could be any process's, so each gets credit for them.
            let mut owners = BTreeSet::from([pid, ENDED_THREAD]);
            for account in &mut accounts {
                let owns_any = |&tid: &u32| {
                    TRACKED
                        .iter()
                        .any(|kind| kernel.contains_key(&(tid, kind.0)))
                };
                account.creators.retain(owns_any);
                owners.extend(&account.creators);
            }
            for (kind, ..) in TRACKED {
                let held: i64 = accounts
                    .iter()
                    .filter_map(|account| account.objects.get(kind))
                    .sum();
                let counts = owners.iter().filter_map(|&tid| kernel.get(&(tid, kind)));
                let tracked = counts.sum::<u64>() as i64;
                let (seen, reported) = accounts[0].differences.entry(kind).or_default();
                let is_steady =
                    std::mem::replace(seen, tracked - held) == tracked - held && quiet == 2;
                // The kernel may hold more through a device that was opened before the tracer started.
                if is_steady && std::mem::replace(reported, *seen) != *seen && tracked < held {
                    let evidence = evidence! { object: kind, application: held, kernel: tracked };
                    let (kind, caller) = (MismatchKind::CountsDiffer, accounts[0].caller.clone());
                    found.push(Mismatch {
                        kind,
                        verb: None,
                        origin: None,
                        evidence,
                        time_ns: now_ns,
                        caller,
                    });
                }
            }
        }
        found
    }
}

fn mismatch(kind: MismatchKind, call: &call, caller: Caller, evidence: Evidence) -> Mismatch {
    let verb = verb::of(&call.command).map(Into::into);
    Mismatch {
        kind,
        verb,
        origin: None,
        evidence,
        time_ns: call.time_ns,
        caller,
    }
}
