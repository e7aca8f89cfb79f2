//! Gives stand-ins for names and addresses. The same one always gets the same stand-in, and
//! addresses of one subnet stay in one, since a diagnosis can rest on that.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

/// Set aside for benchmarks, so no real host has one.
const FIRST_IPV4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const DOCUMENTATION_PREFIX: u64 = 0x2001_0db8 << 32;
const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;

/// How the kernel, udev and common software start the names of interfaces and devices.
const ADAPTER_STEMS: &str = "lo eth en eno ens enp ib ibo ibs ibp bond team net nic rail gpu docker \
    br virbr vlan veth tun tap dummy mlx mlx4 mlx5 rxe siw irdma bnxt re efa ionic hfi1 qedr erdma \
    mana roce roceo roces rocep rdma rdmap iwp uverbs";

/// Whether an interface or a device is named after its driver and its slot alone, as `mlx5_0` and
/// `ens1f0np0.100` are. Any other name may hold a MAC address, a GUID or a site's own word.
pub(super) fn is_standard_name(name: &str) -> bool {
    let is_slot = |slot: &str| {
        let is_letters = |it: &str| it.len() <= 2 && it.chars().all(|c| "dfnpsuv".contains(c));
        let mut numbers = slot.split(|c: char| !c.is_ascii_digit());
        slot.split(|c: char| c.is_ascii_digit()).all(is_letters)
            && !slot.starts_with(|c: char| !c.is_ascii_digit())
            && slot.len() <= 11
            && numbers.all(|number| number.len() <= 3)
    };
    let is_part = |part: &str| {
        let mut stems = ADAPTER_STEMS.split(' ');
        stems.any(|stem| match part.strip_prefix(stem) {
            // These stems are udev's, which goes on with a place on the bus.
            Some(slot) if stem.ends_with(['o', 's', 'p']) => is_slot(slot),
            Some(number) => number.len() <= 3 && number.chars().all(|c| c.is_ascii_digit()),
            None => false,
        })
    };
    let (name, vlan) = name.split_once('.').unwrap_or((name, "0"));
    let mut parts = name.split('_');
    vlan.parse().is_ok_and(|id: u16| id < 4096)
        && parts.next().is_some_and(is_part)
        && parts.all(|part| is_part(part) || part.parse::<u8>().is_ok())
}

#[derive(Default)]
pub(super) struct Anonymiser {
    /// Each name and address then stands for itself.
    keeps_names: bool,
    /// By the kind of thing, the names that have been seen. A name's number is its place.
    names: HashMap<&'static str, Vec<String>>,
    /// By the kind of thing, the stand-in number of each address that has been seen.
    numbers: HashMap<(&'static str, u64), HashMap<u64, u64>>,
}

/// A host's name without its domain.
fn short(host: &str) -> String {
    let (name, _) = host.split_once('.').unwrap_or((host, ""));
    name.to_ascii_lowercase()
}

impl Anonymiser {
    pub fn new(keeps_names: bool) -> Self {
        Self {
            keeps_names,
            ..Self::default()
        }
    }

    /// The stand-in for a thing of this kind, such as `cgroup-2`.
    pub fn name(&mut self, kind: &'static str, real: &str) -> String {
        let seen = self.names.entry(kind).or_default();
        let place = seen.iter().position(|known| known == real);
        let place = place.unwrap_or_else(|| {
            seen.push(real.into());
            seen.len() - 1
        });
        self.unless_kept(real, format!("{kind}-{}", place + 1))
    }

    fn unless_kept(&self, real: &str, stand_in: String) -> String {
        if self.keeps_names {
            real.into()
        } else {
            stand_in
        }
    }

    fn has_seen(&self, kind: &str, real: &str) -> bool {
        (self.names.get(kind)).is_some_and(|seen| seen.iter().any(|known| known == real))
    }

    pub fn host(&mut self, real: &str) -> String {
        let stand_in = self.name("host", &short(real));
        self.unless_kept(real, stand_in)
    }

    /// The stand-in for a word that [`Anonymiser::host`] has seen, with or without a domain.
    pub fn known_host(&mut self, word: &str) -> Option<String> {
        (is_host_name(word) && self.has_seen("host", &short(word))).then(|| self.host(word))
    }

    /// The stand-in for an interface or a device, unless its name is a standard one.
    pub fn adapter(&mut self, real: &str) -> String {
        match is_standard_name(real) {
            true => real.into(),
            false => self.name("adapter", real),
        }
    }

    /// The stand-in for a word that [`Anonymiser::adapter`] has seen.
    pub fn known_adapter(&mut self, word: &str) -> Option<String> {
        self.has_seen("adapter", word).then(|| self.adapter(word))
    }

    /// The stand-in for an address, or for `HOST:PORT`. Returns `None` for any other text.
    pub fn place(&mut self, text: &str) -> Option<String> {
        self.address(text).or_else(|| {
            let (host, port) = text.rsplit_once(':')?;
            let port: u16 = port.parse().ok()?;
            let bracketed = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
            let shown = match bracketed {
                Some(address) => format!("[{}]", self.address(address)?),
                None => is_host_name(host).then(|| self.host(host))?,
            };
            Some(format!("{shown}:{port}"))
        })
    }

    /// The stand-in for an IP address, a GID, a GUID or a MAC address, which may have a port or a
    /// prefix length. Returns `None` for any other text.
    pub fn address(&mut self, text: &str) -> Option<String> {
        let stand_in = self.bare_address(text).or_else(|| {
            let (address, end) = text.split_at(text.rfind([':', '/'])?);
            end[1..].parse::<u16>().ok()?;
            Some(self.bare_address(address)? + end)
        })?;
        Some(self.unless_kept(text, stand_in))
    }

    pub fn ip(&mut self, address: IpAddr) -> IpAddr {
        match address {
            _ if self.keeps_names => address,
            IpAddr::V4(address) => self.ipv4(address).into(),
            IpAddr::V6(address) => self.ipv6(address).into(),
        }
    }

    fn bare_address(&mut self, text: &str) -> Option<String> {
        let groups: Vec<_> = text.trim_start_matches("0x").split(':').collect();
        let are = |count, digits| {
            groups.len() == count && groups.iter().all(|group| group.len() == digits)
        };
        match u128::from_str_radix(&groups.concat(), 16) {
            Ok(gid) if are(16, 2) => Some(self.ipv6(gid.into()).to_string()),
            Ok(mac) if are(6, 2) => {
                let [.., high, low] = self.number("MAC", 0, mac as u64).to_be_bytes();
                Some(format!("02:00:00:00:{high:02x}:{low:02x}"))
            }
            Ok(guid) if are(4, 4) || are(8, 2) || (are(1, 16) && text.starts_with("0x")) => {
                let number = self.number("interface", 0, guid as u64);
                Some(format!("0000:0000:0000:{number:04x}"))
            }
            _ => Some(self.ip(text.parse().ok()?).to_string()),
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

fn is_host_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_has_one_stand_in_however_it_is_spelt() {
        let mut anonymiser = Anonymiser::default();
        for (real, shown) in [
            ("10.1.2.3", "198.18.1.1"),
            ("10.1.2.9:4791", "198.18.1.2:4791"),
            ("10.1.3.3/24", "198.18.2.1/24"),
            ("::ffff:10.1.2.3", "::ffff:198.18.1.1"),
            (
                "0000:0000:0000:0000:0000:ffff:0a01:0203",
                "::ffff:198.18.1.1",
            ),
            (
                "00:00:00:00:00:00:00:00:00:00:ff:ff:0a:01:02:03",
                "::ffff:198.18.1.1",
            ),
            ("fe80::a288:c2ff:fe2a:1392", "fe80::1"),
            (
                "[fd00:1:2:3:a288:c2ff:fe2a:1392]:80",
                "[2001:db8:0:1::1]:80",
            ),
            ("a288:c2ff:fe2a:1392", "0000:0000:0000:0001"),
            ("0xa288c2fffe2a1392", "0000:0000:0000:0001"),
            ("a0:88:c2:2a:13:92", "02:00:00:00:00:01"),
        ] {
            assert_eq!(anonymiser.place(real).as_deref(), Some(shown));
        }
    }

    #[test]
    fn a_name_is_standard_if_it_gives_only_a_driver_and_a_slot() {
        for name in [
            "lo",
            "ib0",
            "enp59s0f1np1.100",
            "mlx5_bond_0",
            "rxe_eth0",
            "rdmap16s27",
        ] {
            assert!(is_standard_name(name), "{name}");
        }
        for name in [
            "enx0c42a1c0ffee",
            "ibx0c42a10300c0ffee",
            "veth3fd2f01",
            "mlx5_acme",
            "",
        ] {
            assert!(!is_standard_name(name), "{name}");
        }
    }
}
