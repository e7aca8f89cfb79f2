//! Turns Ctrl-C into an error that unwinds in good order.

use std::{future, io, process, sync::LazyLock, thread};

use rdmalab_protocol::Error;
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    sync::watch,
};

/// Stays set once raised, so that an interrupted command boots no further guest.
static RAISED: LazyLock<watch::Sender<bool>> = LazyLock::new(|| {
    let flag = watch::Sender::new(false);
    // If this fails the signals keep their default action, and QEMU still dies with us.
    let _ = watch_signals(flag.clone());
    flag
});

/// The first use takes over SIGINT and SIGTERM.
pub fn is_raised() -> bool {
    *RAISED.borrow()
}

pub(crate) async fn raised() {
    if RAISED.subscribe().wait_for(|raised| *raised).await.is_err() {
        future::pending().await
    }
}

fn watch_signals(flag: watch::Sender<bool>) -> io::Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
    let _context = runtime.enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    thread::spawn(move || {
        runtime.block_on(async {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                // A second signal means that the user will not wait.
                if flag.send_replace(true) {
                    process::exit(Error::Interrupted.exit_code().into());
                }
            }
        })
    });
    Ok(())
}
