//! Whether KVM works here. `/dev/kvm` can exist, in a nested machine, and boot nothing.

use std::{
    env,
    fs::{self, File},
    path::PathBuf,
};

use rdmalab_kernel::Cache;
use rdmalab_protocol::{Result, bad_input};

/// What is known before a boot.
pub(crate) enum Kvm {
    Works,
    Unusable,
    Untried(Memo),
}

/// Keeps a trial's answer until the host reboots or QEMU changes, since a cache may travel.
pub(crate) struct Memo {
    path: PathBuf,
    host: String,
}

impl Kvm {
    pub(crate) fn recall(cache: &Cache, qemu_version: &str) -> Result<Self> {
        match env::var("RDMALAB_ACCEL").unwrap_or_default().as_str() {
            "kvm" => return Ok(Self::Works),
            "tcg" => return Ok(Self::Unusable),
            "" => {}
            other => {
                return bad_input!("RDMALAB_ACCEL is `{other}`, and must be kvm or tcg");
            }
        }
        let device = File::options().read(true).write(true).open("/dev/kvm");
        if device.is_err() {
            return Ok(Self::Unusable);
        }
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let memo = Memo {
            path: cache.folder.join("kvm"),
            host: format!("{} {qemu_version}", boot.trim()),
        };
        let remembered = fs::read_to_string(&memo.path).unwrap_or_default();
        Ok(if remembered == memo.text(true) {
            Self::Works
        } else if remembered == memo.text(false) {
            Self::Unusable
        } else {
            Self::Untried(memo)
        })
    }
}

impl Memo {
    pub(crate) fn remember(&self, works: bool) {
        // A read-only cache costs another trial next time, and no more.
        let _ = self.path.parent().map(fs::create_dir_all);
        let _ = fs::write(&self.path, self.text(works));
    }

    fn text(&self, works: bool) -> String {
        format!("{} works={works}\n", self.host)
    }
}
