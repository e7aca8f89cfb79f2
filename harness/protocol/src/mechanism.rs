//! The ways to make a function return early, and which of them suits a site.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a site is made to return early.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Mechanism {
    /// `bpf_override_return`, from a kprobe.
    Override,
    FmodRet,
    /// A small kernel module, for kernels that have neither.
    Kprobe,
    /// The model of mlx5's firmware, which is the mechanism of every `OPCODE@firmware`.
    Firmware,
    /// The agent itself, from user space: a wrong argument, or a fault under traffic.
    Agent,
}

/// One value for each way in which a call is made to fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(bound(deserialize = "T: Deserialize<'de> + Default"))]
#[schemars(bound = "T: JsonSchema + Default + Serialize")]
pub struct ByMechanism<T> {
    pub r#override: T,
    pub fmod_ret: T,
    #[serde(default)]
    pub kprobe: T,
    #[serde(default)]
    pub firmware: T,
    #[serde(default)]
    pub agent: T,
    pub natural: T,
}

/// What decides which mechanism can make one fault.
pub struct SiteFacts {
    /// The kernel offers these.
    pub offered: Vec<Mechanism>,
    pub has_trampoline: bool,
    /// Another kprobe, which may be a tracer's kretprobe, is at its entry.
    pub has_kprobe: bool,
    pub has_btf: bool,
    /// How many copies of the function the compiler made.
    pub copies: usize,
    pub returns_zero: bool,
    /// One of its values needs more than 32 bits.
    pub is_wide: bool,
}

impl Mechanism {
    /// The first choice comes first.
    const ALL: [Self; 3] = [Self::Override, Self::FmodRet, Self::Kprobe];

    /// Why it cannot make the fault.
    fn objection(self, site: &SiteFacts) -> Option<&'static str> {
        let is_absent = !site.offered.contains(&self);
        Some(match self {
            Self::Override if is_absent => "this kernel lacks CONFIG_BPF_KPROBE_OVERRIDE",
            // One that calls the function itself, as fexit's does, silently undoes an override.
            Self::Override if site.has_trampoline => {
                "a BPF trampoline on it would cancel the override"
            }
            // The kernel runs the newest kprobe first, and none after one that changes the path.
            Self::Override if site.has_kprobe => {
                "a kretprobe on it would not see the override, so the trial would not be comparable"
            }
            Self::FmodRet if is_absent => "this kernel lacks CONFIG_FUNCTION_ERROR_INJECTION",
            Self::FmodRet if site.returns_zero => "fmod_ret cannot return zero",
            Self::FmodRet if !site.has_btf => "fmod_ret needs its BTF",
            Self::FmodRet if site.copies > 1 => "fmod_ret cannot tell its copies apart",
            Self::Kprobe if is_absent => "the kprobe module does not build for this kernel",
            Self::Kprobe if site.is_wide => "the kprobe module returns only 32 bits",
            Self::Firmware => "this site is not a command to firmware",
            Self::Agent => "the agent cannot make a function return",
            Self::Override | Self::FmodRet | Self::Kprobe => return None,
        })
    }

    /// The mechanism that is `wanted`, or else the first that suits the site.
    pub fn choose(wanted: Option<Self>, site: &SiteFacts) -> Result<Self, String> {
        let against = |mechanism: Self| mechanism.objection(site);
        match wanted {
            Some(wanted) => against(wanted).map_or(Ok(wanted), |why| {
                Err(format!(
                    "cannot take the mechanism that is asked for: {why}"
                ))
            }),
            None => (Self::ALL.into_iter().find(|&one| against(one).is_none())).ok_or_else(|| {
                let reasons = Vec::from_iter(Self::ALL.into_iter().filter_map(against));
                format!(
                    "cannot be failed by any mechanism: {}",
                    reasons.join(", and ")
                )
            }),
        }
    }
}

impl<T> ByMechanism<T> {
    /// The value for a mechanism, or for natural failures.
    pub fn of(&mut self, mechanism: Option<Mechanism>) -> &mut T {
        match mechanism {
            Some(Mechanism::Override) => &mut self.r#override,
            Some(Mechanism::FmodRet) => &mut self.fmod_ret,
            Some(Mechanism::Kprobe) => &mut self.kprobe,
            Some(Mechanism::Firmware) => &mut self.firmware,
            Some(Mechanism::Agent) => &mut self.agent,
            None => &mut self.natural,
        }
    }

    /// Each value, under the name that reports give it.
    pub fn named(&self) -> [(&'static str, &T); 6] {
        [
            ("bpf_override_return", &self.r#override),
            ("fmod_ret", &self.fmod_ret),
            ("kprobe", &self.kprobe),
            ("firmware", &self.firmware),
            ("agent", &self.agent),
            ("natural", &self.natural),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_made_where_the_tracers_hook_sees_it() {
        let chosen = |offered: &[Mechanism], has_kprobe, has_trampoline| {
            let site = SiteFacts {
                offered: offered.into(),
                has_trampoline,
                has_kprobe,
                has_btf: true,
                copies: 1,
                returns_zero: false,
                is_wide: false,
            };
            Mechanism::choose(None, &site)
        };
        assert_eq!(
            chosen(&Mechanism::ALL, false, false),
            Ok(Mechanism::Override)
        );
        assert_eq!(chosen(&Mechanism::ALL, true, true), Ok(Mechanism::FmodRet));
        assert_eq!(
            chosen(&[Mechanism::Override, Mechanism::Kprobe], true, false),
            Ok(Mechanism::Kprobe)
        );
        assert!(
            chosen(&[Mechanism::Override], true, false)
                .unwrap_err()
                .contains("not be comparable")
        );
    }
}
