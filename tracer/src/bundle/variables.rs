//! Decides which of a process's variables a bundle may show. A value is kept only if it is known to
//! be harmless: made of words from a fixed list, or of the form that its name calls for.

use std::collections::BTreeMap;

use super::anonymise::{Anonymiser, is_standard_name};

/// How the names of the RDMA libraries' variables start. No other variable is even named.
const LIBRARIES: &str =
    "NCCL_ RCCL_ UCX_ FI_ OMPI_MCA_btl OMPI_MCA_pml GLOO_ MC_ RDMAV_ IBV_ MLX5_";

/// Switches, levels, transports and the like. A value that has only these cannot hold a secret.
const SETTINGS: &str = "y n yes no on off true false auto try none all inf any default enable \
    disable version fatal error warn warning info debug trace abort diag req data async func poll \
    init coll p2p shm net graph tuning env alloc call proxy nvls bootstrap reg profile ras \
    loc nvl pix pxb phb sys c2c pxn ring tree collnet collnetdirect collnetchain nvlstree pat ll \
    ll128 simple ib socket ibext libfabric aws ofi ucx af inet inet6 ipv4 ipv6 \
    rc ud dc uc x v verbs mlx5 devx dv rcqp rcsrq dct dcsrq dci cq srq qp tcp udp sm mm self posix \
    sysv cma knem xpmem cuda copy ipc gdr rocm ze gga efa psm2 psm3 opx cxi rxm rxd sockets rdmacm \
    sockcm ob1 cm openib vader uct smcuda usnic ibverbs get put zcopy bcopy am odp direct rcache \
    huge thp anon contig prefer heap mmap md memhooks userfaultfd disabled kdreg2 rdma simplified \
    roce rocev1 rocev2 v1 v2 global local parallel group mlx";

/// The last word of a name whose value is a number, a size or a time.
const QUANTITIES: &str = "SIZE BUFFSIZE CHUNKSIZE LEN LENGTH BYTES THRESH THRESHOLD TIMEOUT TIME \
    TIMER INTERVAL SEC MSEC USEC CNT COUNT RETRY RETRIES INDEX IDX SL TC TOS CLASS MTU PKEY PORT \
    LEVEL DEPTH LIMIT MAX MIN NUM NCHANNELS CTAS NTHREADS THREADS PERTHREAD CONNECTION RAILS LANES \
    PATHS EPS DCI BUFS GROW INLINE SGE WR CQE CTX BATCH ATOMIC MASK UUARS FACTOR WINDOW";
const UNITS: &str = "b k kb kib m mb mib g gb gib t tb s ms us ns";

/// These hold hosts or addresses, with a port or a prefix length.
const PLACES: [&str; 3] = ["NCCL_COMM_ID", "NCCL_IB_ADDR_RANGE", "NCCL_RAS_ADDR"];
/// A name with one of these words holds interfaces or devices.
const ADAPTERS: &str = "IFNAME IFACE HCA DEVICES DEVICE DOMAIN if";

const LONGEST: usize = 1024;

/// Whether `word` is in a list that spaces separate.
pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

pub(super) fn is_of_a_library(name: &str) -> bool {
    LIBRARIES.split(' ').any(|start| name.starts_with(start))
}

/// Returns the variables that may be shown, and the names of the libraries' others.
pub(super) fn disclose(
    all: BTreeMap<String, String>,
    anonymiser: &mut Anonymiser,
) -> (BTreeMap<String, String>, Vec<String>) {
    let is_name = |name: &str| {
        name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let (mut shown, mut withheld) = (BTreeMap::new(), Vec::new());
    for (name, value) in all {
        if is_of_a_library(&name) && is_name(&name) {
            match harmless(&name, &value, anonymiser) {
                Some(value) => drop(shown.insert(name, value)),
                None => withheld.push(name),
            }
        }
    }
    (shown, withheld)
}

fn harmless(name: &str, value: &str, anonymiser: &mut Anonymiser) -> Option<String> {
    let last_word = name.rsplit('_').next()?.to_ascii_uppercase();
    let is_quantity = is_among(&last_word, QUANTITIES);
    let is_plain = |item: &str| is_setting(item) || (is_quantity && is_number(item));
    if value.len() > LONGEST {
        None
    } else if value.split(is_separator).all(is_plain) {
        Some(value.into())
    } else if PLACES.contains(&name) {
        anonymiser.place(value)
    } else if name.split('_').any(|word| is_among(word, ADAPTERS)) {
        // An interface of this host has a stand-in. Any other word may be anything.
        let mut shown = String::new();
        for piece in value.split_inclusive(is_separator) {
            let item = piece.trim_end_matches(is_separator);
            shown += &match is_setting(item) {
                true => item.into(),
                false => anonymiser.known_adapter(item)?,
            };
            shown += &piece[item.len()..];
        }
        Some(shown)
    } else {
        None
    }
}

fn is_separator(letter: char) -> bool {
    ",;:^= ".contains(letter)
}

fn is_setting(item: &str) -> bool {
    let item = item.to_ascii_lowercase();
    let digits = item.strip_prefix('-').unwrap_or(&item);
    let is_digit = digits.len() <= 1 && digits.chars().all(|c| c.is_ascii_digit());
    is_digit || is_standard_name(&item) || item.split('_').all(|word| is_among(word, SETTINGS))
}

fn is_number(item: &str) -> bool {
    let item = item.to_ascii_lowercase();
    if let Some(digits) = item.strip_prefix("0x") {
        return digits.len() <= 8 && u32::from_str_radix(digits, 16).is_ok();
    }
    let digits = item.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &item[digits.len()..];
    let is_decimal = digits
        .chars()
        .all(|c| c.is_ascii_digit() || "-.".contains(c));
    (unit.is_empty() || is_among(unit, UNITS))
        && digits.len() <= 11
        && is_decimal
        && digits.parse::<f64>().is_ok()
}
