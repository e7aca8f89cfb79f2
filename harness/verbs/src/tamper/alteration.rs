//! The wrong values that are tried in a structure whose layout is not known.

use std::ops::Range;

/// No process maps the second page.
pub(super) const UNMAPPED: u64 = 0x1000;
/// Where Linux puts a process's heap, mappings and stack.
const ADDRESSES: Range<u64> = 1 << 44..1 << 48;
/// Further than this from any value, zeros are an empty array.
const NEAR_BYTES: usize = 24;
/// A smaller value may be a state, a type or a handle, whose neighbours mean something too.
const SMALL: u8 = 16;

pub(super) fn is_address(value: u64) -> bool {
    ADDRESSES.contains(&value)
}

/// Whether the byte is part of a pointer. The kernel would write through a slightly wrong one.
pub(super) fn is_in_pointer(bytes: &[u8], at: usize) -> bool {
    let word = bytes[at / 8 * 8..].first_chunk();
    word.is_some_and(|word| is_address(u64::from_ne_bytes(*word)))
}

/// Each offset, with the bytes to put there.
pub(super) fn of(bytes: &[u8]) -> Vec<(usize, Vec<u8>)> {
    let mut all = Vec::new();
    for (at, &byte) in bytes.iter().enumerate() {
        let near = &bytes[at.saturating_sub(NEAR_BYTES)..bytes.len().min(at + NEAR_BYTES)];
        if is_in_pointer(bytes, at) {
            let wrong = [0, UNMAPPED].into_iter().filter(|_| at % 8 == 0);
            all.extend(wrong.map(|address| (at, address.to_ne_bytes().into())));
        } else if at < NEAR_BYTES || near.iter().any(|&byte| byte != 0) {
            let word = &bytes[at / 4 * 4..bytes.len().min(at / 4 * 4 + 4)];
            let bits: u32 = word.iter().map(|byte| byte.count_ones()).sum();
            let mut values = vec![0, 0xff];
            if byte < SMALL && (byte != 0 || at % 4 == 0) {
                values.extend([byte + 1, byte + 2]);
            }
            // A word with a few bits set may hold flags.
            if (2..=8).contains(&bits) && at % 4 < 3 {
                values.extend((0..8).map(|bit| byte ^ 1 << bit));
            }
            values.sort_unstable();
            values.dedup();
            all.extend((values.into_iter().filter(|&value| value != byte)).map(|v| (at, vec![v])));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_only_ever_leads_nowhere() {
        let bytes = [0x7fff_1234_5678_u64.to_ne_bytes(), 3_u64.to_ne_bytes()].concat();
        let all = of(&bytes);
        let pointers = all.iter().filter(|(at, _)| *at < 8);
        let pointers = pointers.map(|(_, new)| u64::from_ne_bytes(new[..].try_into().unwrap()));
        assert_eq!(Vec::from_iter(pointers), [0, UNMAPPED]);
        for wanted in [(8, 0), (8, 4), (8, 0x43), (11, 0xff)] {
            assert!(all.contains(&(wanted.0, vec![wanted.1])), "{wanted:?}");
        }
    }

    #[test]
    fn an_empty_array_is_left_alone() {
        let mut bytes = [0; 300];
        bytes[299] = 7;
        assert!(
            of(&bytes)
                .iter()
                .all(|(at, _)| !(NEAR_BYTES..270).contains(at))
        );
    }
}
