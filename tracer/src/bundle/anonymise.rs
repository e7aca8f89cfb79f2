//! Replaces host names and addresses. The same one always gets the same stand-in, and addresses of
//! one subnet stay in one, since a diagnosis can rest on that.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, Ipv6Addr},
};

use serde_json::Value;

/// Their values name no host, and a version can look like an address.
const PLAIN_KEYS: [&str; 12] = [
    "type",
    "kernel",
    "firmware",
    "rdma_core",
    "rdmatrace",
    "modules",
    "distribution",
    "verb",
    "errno",
    "origin",
    "chain",
    "remedy",
];
/// A variable with one of these in its name holds `HOST`, `HOST:PORT` or a URL.
const HOST_VARIABLES: [&str; 7] = [
    "HOST", "ADDR", "COMM_ID", "SERVER", "MASTER", "ENDPOINT", "URL",
];
/// Set aside for benchmarks, so no real host has one.
const FIRST_IPV4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const DOCUMENTATION_PREFIX: u64 = 0x2001_0db8 << 32;
const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;

#[derive(Default)]
pub(crate) struct Anonymiser {
    hosts: Vec<String>,
    domains: Vec<String>,
    /// By the kind of thing, the stand-in number of each that has been seen.
    numbers: HashMap<(&'static str, u64), HashMap<u64, u64>>,
}

impl Anonymiser {
    pub fn learn_host(&mut self, name: &str) {
        let name = name.to_ascii_lowercase();
        let (short, domain) = name.split_once('.').unwrap_or((&name, ""));
        if !short.contains(|c: char| c.is_ascii_alphabetic()) || short == "localhost" {
            return;
        }
        if !self.hosts.iter().any(|known| known == short) {
            self.hosts.push(short.into());
        }
        self.domains
            .extend((!domain.is_empty()).then(|| format!(".{domain}")));
    }

    pub fn learn_variable(&mut self, name: &str, value: &str) {
        if HOST_VARIABLES.iter().any(|word| name.contains(word)) && !name.contains("ADDR_FAMILY") {
            for entry in value
                .split([',', ';', ' '])
                .filter(|entry| !entry.contains("::"))
            {
                let place = entry.rsplit("//").next().unwrap_or(entry);
                let place = place.rsplit('@').next().unwrap_or(place);
                self.learn_host(place.split([':', '/']).next().unwrap_or(place));
            }
        }
    }

    pub fn value(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(fields) => (fields.iter_mut())
                .filter(|(key, _)| !PLAIN_KEYS.contains(&key.as_str()))
                .for_each(|(_, field)| self.value(field)),
            _ => {}
        }
    }

    pub fn text(&mut self, text: &str) -> String {
        let text = replace_runs(
            text,
            |c| c.is_ascii_alphanumeric() || ":.".contains(c),
            |run| self.addresses(run),
        );
        let text = replace_runs(
            &text,
            |c| c.is_ascii_alphanumeric() || "-.".contains(c),
            |run| {
                let name = run.trim_end_matches('.').to_ascii_lowercase();
                let domain = self.domains.iter().find(|domain| name.ends_with(*domain));
                let Some(short) = domain.map(|domain| name[..name.len() - domain.len()].to_owned())
                else {
                    return run.into();
                };
                let short = short.split('.').next().unwrap_or_default();
                self.learn_host(short);
                short.into()
            },
        );
        self.host_names(&text)
    }

    /// A name counts wherever no letter or digit touches it, as in `nccl-node7.log`.
    fn host_names(&self, text: &str) -> String {
        let (lower, mut out, mut at) = (text.to_ascii_lowercase(), String::new(), 0);
        let is_word = |c: char| c.is_ascii_alphanumeric();
        while let Some(next) = text[at..].chars().next() {
            let is_here = |(_, host): &(usize, &String)| {
                let after = lower[at..].strip_prefix(*host);
                !text[..at].ends_with(is_word)
                    && after.is_some_and(|after| !after.starts_with(is_word))
            };
            let found = self.hosts.iter().enumerate().filter(is_here);
            match found.max_by_key(|(_, host)| host.len()) {
                Some((index, host)) => {
                    out += &format!("host-{}", index + 1);
                    at += host.len();
                }
                None => {
                    out.push(next);
                    at += next.len_utf8();
                }
            }
        }
        out
    }

    /// A run of letters, digits, colons and dots may hold an address among other things, as in
    /// `peer:10.0.0.1:4791.`. The longest one from each start is taken.
    fn addresses(&mut self, run: &str) -> String {
        const LONGEST: usize = 47;
        let bytes = run.as_bytes();
        let (mut out, mut at) = (String::new(), 0);
        while at < run.len() {
            let is_start =
                at == 0 || !bytes[at - 1].is_ascii_hexdigit() || run[at..].starts_with("::ffff:");
            let is_end = |end: &usize| !bytes.get(*end).is_some_and(u8::is_ascii_alphanumeric);
            let mut ends = (at + 1..=run.len().min(at + LONGEST)).rev().filter(is_end);
            let found =
                is_start.then(|| ends.find_map(|end| Some((end, self.address(&run[at..end])?))));
            match found.flatten() {
                Some((end, stand_in)) => (out, at) = (out + &stand_in, end),
                None => (out, at) = (out + &run[at..=at], at + 1),
            }
        }
        out
    }

    fn address(&mut self, text: &str) -> Option<String> {
        if let Ok(address) = text.parse() {
            return Some(self.ipv4(address).to_string());
        }
        let groups: Vec<_> = text.split(':').collect();
        let are = |count, digits| {
            groups.len() == count && groups.iter().all(|group| group.len() == digits)
        };
        let bits = u128::from_str_radix(&groups.concat(), 16);
        match bits {
            Ok(gid) if are(16, 2) => Some(self.ipv6(gid.into()).to_string()),
            Ok(mac) if are(6, 2) => {
                let [.., high, low] = self.number("MAC", 0, mac as u64).to_be_bytes();
                Some(format!("02:00:00:00:{high:02x}:{low:02x}"))
            }
            Ok(guid) if are(4, 4) || are(8, 2) => Some(format!(
                "0000:0000:0000:{:04x}",
                self.number("interface", 0, guid as u64)
            )),
            _ => text
                .parse()
                .ok()
                .map(|address| self.ipv6(address).to_string()),
        }
    }

    fn number(&mut self, kind: &'static str, within: u64, real: u64) -> u64 {
        let seen = self.numbers.entry((kind, within)).or_default();
        let next = seen.len() as u64 + 1;
        *seen.entry(real).or_insert(next)
    }

    fn ipv4(&mut self, address: Ipv4Addr) -> Ipv4Addr {
        if address.is_unspecified() || address.is_loopback() || address.octets()[0] == 255 {
            return address;
        }
        let bits = u64::from(address.to_bits());
        let (subnet, host) = (
            self.number("IPv4 subnet", 0, bits >> 8),
            self.number("IPv4", bits >> 8, bits),
        );
        Ipv4Addr::from_bits(
            FIRST_IPV4
                .to_bits()
                .wrapping_add(((subnet << 8) + host) as u32),
        )
    }

    fn ipv6(&mut self, address: Ipv6Addr) -> Ipv6Addr {
        if let Some(mapped) = address.to_ipv4_mapped() {
            return self.ipv4(mapped).to_ipv6_mapped();
        }
        if address.is_unspecified() || address.is_loopback() {
            return address;
        }
        let prefix = match (address.to_bits() >> 64) as u64 {
            LINK_LOCAL_PREFIX => LINK_LOCAL_PREFIX,
            real => DOCUMENTATION_PREFIX | self.number("IPv6 subnet", 0, real),
        };
        let interface = self.number("interface", 0, address.to_bits() as u64);
        Ipv6Addr::from_bits(u128::from(prefix) << 64 | u128::from(interface))
    }
}

fn replace_runs(
    mut text: &str,
    belongs: fn(char) -> bool,
    mut replace: impl FnMut(&str) -> String,
) -> String {
    let mut out = String::new();
    while let Some(start) = text.find(belongs) {
        let (before, rest) = text.split_at(start);
        let run;
        (run, text) = rest.split_at(rest.find(|c| !belongs(c)).unwrap_or(rest.len()));
        out = out + before + &replace(run);
    }
    out + text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_has_one_stand_in_however_it_is_spelt() {
        let mut anonymiser = Anonymiser::default();
        for (real, shown) in [
            ("10.1.2.3", "198.18.1.1"),
            ("peer:10.1.2.9:4791.", "peer:198.18.1.2:4791."),
            ("10.1.3.3/24", "198.18.2.1/24"),
            ("remoteGids::ffff:10.1.2.3", "remoteGids::ffff:198.18.1.1"),
            (
                "0000:0000:0000:0000:0000:ffff:0a01:0203",
                "::ffff:198.18.1.1",
            ),
            (
                "00:00:00:00:00:00:00:00:00:00:ff:ff:0a:01:02:03",
                "::ffff:198.18.1.1",
            ),
            ("fe80::a288:c2ff:fe2a:1392%ib0", "fe80::1%ib0"),
            (
                "[fd00:1:2:3:a288:c2ff:fe2a:1392]:80",
                "[2001:db8:0:1::1]:80",
            ),
            ("guid a288:c2ff:fe2a:1392", "guid 0000:0000:0000:0001"),
            ("a0:88:c2:2a:13:92,", "02:00:00:00:00:01,"),
        ] {
            assert_eq!(anonymiser.text(real), shown);
        }
    }

    #[test]
    fn what_a_diagnosis_needs_is_kept() {
        let line = "[88.402113] mlx5_core 0000:3b:00.0: mlx5_cmd_out_err:808:(pid 5): gid :: fw 16.35.2000 é";
        assert_eq!(Anonymiser::default().text(line), line);
    }

    #[test]
    fn host_names_go_wherever_they_stand() {
        let mut anonymiser = Anonymiser::default();
        anonymiser.learn_host("Gpu7.corp.example");
        anonymiser.learn_variable("NCCL_COMM_ID", "head-1:2345");
        let text = "gpu7 GPU7.corp.example /log/nccl-gpu7.txt head-1:2345 db.corp.example gpu70";
        let shown = "host-1 host-1 /log/nccl-host-1.txt host-2:2345 host-3 gpu70";
        assert_eq!(anonymiser.text(text), shown);
    }
}
