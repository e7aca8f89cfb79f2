//! The workloads that add and remove the device, or load its driver. The kernel's own threads do
//! much of that work, so faults reach every task meanwhile.

use std::{io, path::Path, thread, time::Duration};

use rdmalab_protocol::{Error, sweep::LOAD, workload::Call};
use rdmatrace_model::errno::Errno;

use super::execution::{Execution, Halt, Step};
use crate::{
    background::Background, clock::monotonic_ns, device, faults::Inspector, model::model,
    system::run,
};

/// The time for the work that is left to the background, such as filling a new device's GID table.
const AFTERMATH: Duration = Duration::from_millis(50);

impl Execution<'_> {
    /// Lets `watch` arm its faults around [`Self::change_registration`], and then puts a new device in place.
    pub(super) fn around_registration(&mut self, watch: impl FnOnce(&mut Self) -> Step) -> Step {
        let (name, workload) = (self.agent.device.name.clone(), &self.trial.workload.name);
        if !self.agent.is_lab {
            let why = "only a guest of the lab has its device added and removed under faults";
            return Err(Error::CannotRun(why.into()).into());
        }
        self.remove((workload != "unregister").then(|| name.clone()))?;
        match workload == LOAD {
            true => self.without_driver(watch)?,
            false => watch(self)?,
        }
        self.remove(self.agent.device.exists().then_some(name))?;
        Ok(self.agent.device.add()?)
    }

    /// A fault's site is known by its address, which a module has only once it is loaded. The kernel
    /// puts a module in the first gap that fits, so the driver comes back to where it last was.
    fn without_driver(&mut self, work: impl FnOnce(&mut Self) -> Step) -> Step {
        let module = self.agent.device.module.clone();
        let unload = || {
            thread::sleep(AFTERMATH);
            let module = module.clone();
            let is_loaded = Path::new("/sys/module").join(&module).exists();
            let unloading = Background::begin(move || {
                if is_loaded {
                    device::unload(&module)
                } else {
                    Ok(())
                }
            });
            Step::Ok(
                unloading
                    .finish("the driver cannot be unloaded")
                    .map_err(Halt::Hang)??,
            )
        };
        let set_binding = |binds| model().map_or(Ok(()), |model| model.set_binding_on_load(binds));
        set_binding(false)?;
        unload()?;
        work(self)?;
        unload()?;
        run(&format!("modprobe {module}"))?;
        set_binding(true)?;
        let inspector = Inspector::of(self.agent)?;
        Ok(self.memory().follow_modules(inspector)?)
    }

    /// Makes the workload's one call.
    pub(super) fn change_registration(&mut self) -> Step<Call> {
        let (device, start_ns) = (self.agent.device.clone(), monotonic_ns());
        let (verb, change): (_, fn(device::Device) -> io::Result<()>) =
            match &*self.trial.workload.name {
                // modprobe does not give the errno.
                LOAD => ("load_driver", |device| {
                    run(&format!("modprobe {}", device.module)).map_err(io::Error::other)
                }),
                "register" => ("register_device", |device| device.register()),
                _ => ("unregister_device", |device| {
                    device::unregister(&device.name)
                }),
            };
        let outcome = self.wherever_it_runs(|_| {
            let outcome =
                Background::begin(move || change(device)).finish(&format!("{verb} does not end"));
            thread::sleep(AFTERMATH);
            outcome.map_err(Halt::Hang)
        })?;
        Ok(Call {
            pid: std::process::id(),
            tid: 0,
            verb: verb.into(),
            errno: outcome
                .err()
                .map(|error| Errno(error.raw_os_error().unwrap_or(libc::EIO))),
            start_ns,
            end_ns: monotonic_ns(),
            bad_status: false,
            cost: None,
        })
    }
}
