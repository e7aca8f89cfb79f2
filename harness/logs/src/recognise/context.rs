//! What a log says of its surroundings, in lines that report no failure.

use crate::{Details, line::Line, pattern::pattern};

/// The settings and remarks that were found in one file.
#[derive(Default)]
pub struct Context {
    pub details: Details,
    pub kernel: Option<String>,
    pub has_had_link: bool,
    pub remarks: Vec<&'static str>,
}

impl Context {
    /// Takes any setting or remark that the line has.
    pub fn read(&mut self, line: &Line) {
        let lower = &*line.lower;
        let any = pattern!(
            r"memlock|locked mem|cumemalloc|use_cuda|gid[ _](?:index|table|change)|link |linux version|device|op_mod"
        );
        if !any.is_in(lower) {
            return;
        }
        let kilobytes = pattern!(r"\(current: (\d+) kbytes|max locked memory \(kbytes, -l\) (\d+)");
        let bytes = pattern!(
            r"rlimit_memlock is (\d+) bytes|memlock limit: (\d+)|max locked memory (\d+) \w+ bytes"
        );
        let limit = bytes
            .number(lower)
            .or_else(|| kilobytes.number(lower)?.checked_mul(1024));
        self.details.set_number("limit_bytes", limit);
        let index = pattern!(r"gid index ?: (\d+)|gid_index(?: set by environment to |=)(\d+)");
        self.details.set_number("gid_index", index.number(lower));
        match pattern!(r"link type ?: (\w+)").group(lower) {
            Some("ib") => self.details.set("link_layer", "infiniband"),
            Some(layer) => self.details.set("link_layer", layer),
            None => {}
        }
        if pattern!(r"cumemalloc|--use_cuda").is_in(lower) {
            self.details.set("memory", "gpu");
        }
        if let Some(release) = pattern!(r"Linux version (\d[\w.+-]{2,64})").group(&line.text) {
            self.kernel = Some(release.into());
        }
        self.has_had_link |= lower.contains("link up");
        let remarks = [
            (
                pattern!(r"gid table change|event_gid_change"),
                "the GID table changed while the job ran, which can move its indices",
            ),
            (
                pattern!(
                    r"net/ib ?: no device found|no ib devices found|unable to find the infiniband"
                ),
                "a process found no RDMA device: check `ibv_devices` inside the job",
            ),
            (
                pattern!(r"(?:access_reg|query_\w+)\(0x[0-9a-f]+\) op_mod"),
                "mlx5 refused commands that serve no verb, such as ACCESS_REG",
            ),
        ];
        for (pattern, remark) in remarks {
            if !self.remarks.contains(&remark) && pattern.is_in(lower) {
                self.remarks.push(remark);
            }
        }
    }

    /// Says whether a kernel log has had no link up yet. An unplugged port logs "link down" at
    /// boot.
    pub fn is_booting(&self) -> bool {
        self.kernel.is_some() && !self.has_had_link
    }
}
