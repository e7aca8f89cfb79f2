//! The user's side of an interactive command.

use std::{
    io::{self, IsTerminal, Read},
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
};

use nix::sys::termios::{self, SetArg, Termios};
use rdmalab_protocol::{
    exec::{Chunk, Streams, Window},
    job::Exchange,
};

/// Dropping it gives the terminal its settings back.
pub struct Keyboard {
    typed: Receiver<Vec<u8>>,
    settings: Option<Termios>,
}

fn window() -> Option<Window> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    io::stdin().is_terminal().then_some(Window {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

/// A terminal on the target if there is one here.
pub fn streams() -> Streams {
    window().map_or(Streams::Piped, Streams::Terminal)
}

impl Keyboard {
    /// From here on Ctrl-C on a terminal is the command's to handle.
    pub fn take() -> Self {
        let settings = window().and_then(|_| termios::tcgetattr(io::stdin()).ok());
        if let Some(mut raw) = settings.clone() {
            termios::cfmakeraw(&mut raw);
            // Without it, input only arrives line by line.
            let _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &raw);
        }
        let (sender, typed) = mpsc::sync_channel(1);
        thread::spawn(move || {
            let mut buffer = vec![0; 32 << 10];
            while let Ok(length @ 1..) = io::stdin().read(&mut buffer)
                && sender.send(buffer[..length].to_vec()).is_ok()
            {}
        });
        Self { typed, settings }
    }

    pub fn next_exchange(&self) -> Exchange {
        let typed = self.typed.try_recv();
        Exchange {
            has_ended: typed == Err(TryRecvError::Disconnected),
            typed: Chunk::new(&typed.unwrap_or_default()),
            window: window(),
        }
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        if let Some(settings) = &self.settings {
            let _ = termios::tcsetattr(io::stdin(), SetArg::TCSADRAIN, settings);
        }
    }
}
