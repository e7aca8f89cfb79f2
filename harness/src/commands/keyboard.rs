//! The user's side of an interactive command.

use std::{
    io::{self, IsTerminal, Read},
    mem, thread,
    time::Duration,
};

use nix::sys::termios::{self, SetArg, Termios};
use rdmalab_lab::InputSender;
use rdmalab_protocol::exec::{Chunk, Input, Streams, Window};

/// Dropping it gives the terminal its settings back.
pub struct Keyboard {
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
    /// Passes on what the user types, and each new size of the window. From here on Ctrl-C on a terminal is the command's to handle.
    pub fn pass_to(input: InputSender) -> Self {
        let settings = window().and_then(|_| termios::tcgetattr(io::stdin()).ok());
        if let Some(mut raw) = settings.clone() {
            termios::cfmakeraw(&mut raw);
            // Without it, input only arrives line by line.
            let _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &raw);
        }
        if let Some(mut known) = window() {
            let input = input.clone();
            thread::spawn(move || {
                while let Some(now) = window()
                    && (mem::replace(&mut known, now) == now || input.send(Input::Resized(now)))
                {
                    thread::sleep(Duration::from_millis(100));
                }
            });
        }
        thread::spawn(move || {
            let mut buffer = vec![0; 32 << 10];
            while let Ok(length @ 1..) = io::stdin().read(&mut buffer)
                && input.send(Input::Typed(Chunk::new(&buffer[..length])))
            {}
            input.send(Input::Ended);
        });
        Self { settings }
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        if let Some(settings) = &self.settings {
            let _ = termios::tcsetattr(io::stdin(), SetArg::TCSADRAIN, settings);
        }
    }
}
