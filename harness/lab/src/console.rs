//! Reads the cause of a guest's end from its console.

use rdmalab_protocol::kernel_log;

const LINES_SHOWN: usize = 80;
const LINES_BEFORE_CAUSE: usize = 5;

/// What the init script prints when the agent has ended.
const AGENT_ENDED: &str = "rdmalab: the agent ended";

/// The cause, and the index of its first line.
fn find_cause(lines: &[&str]) -> Option<(&'static str, usize)> {
    // Whatever is printed, a guest ends only by a panic or with its agent.
    let fatal = |line: &&str| line.contains(kernel_log::PANIC) || line.contains(AGENT_ENDED);
    let end = lines.iter().position(fatal)?;
    Some(match kernel_log::last_oops(&lines[..=end]) {
        Some(start) => ("the guest kernel oopsed", start),
        None if lines[end].contains(AGENT_ENDED) => ("the agent in the guest ended", end),
        None => ("the guest kernel panicked", end),
    })
}

pub(crate) fn cause(console: &str) -> Option<&'static str> {
    Some(find_cause(&console.lines().collect::<Vec<_>>())?.0)
}

/// The lines from the cause onwards, or else the last ones.
pub(crate) fn excerpt(console: &str) -> String {
    let lines: Vec<_> = console.lines().collect();
    let first = match find_cause(&lines) {
        Some((_, index)) => index.saturating_sub(LINES_BEFORE_CAUSE),
        None => lines.len().saturating_sub(LINES_SHOWN),
    };
    lines[first..lines.len().min(first + LINES_SHOWN)].join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oops_is_shown_from_its_start_however_long_it_is() {
        let console = format!(
            "{}BUG: kernel NULL pointer dereference\n{}Kernel panic - not syncing: Fatal exception",
            "noise\n".repeat(200),
            " frame\n".repeat(200)
        );
        assert_eq!(cause(&console), Some("the guest kernel oopsed"));
        assert!(excerpt(&console).contains("NULL pointer"));
    }

    #[test]
    fn what_the_guest_survived_is_no_cause() {
        assert_eq!(cause("BUG: unable to handle\nWARNING: CPU: 0"), None);
    }
}
