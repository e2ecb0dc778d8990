//! Asks for approvals on the terminal when `--interactive` is used without the cockpit.

use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    sync::mpsc,
};

use super::output::{in_brackets, warn};
use crate::{
    driver::{Command, Snapshot},
    roll::{Approval, ApprovalId, Mode},
    session::SessionCommand,
};

/// Prints each approval question to stderr, and reads the answer from standard input.
#[derive(Default)]
pub struct Prompt {
    lines: Option<mpsc::Receiver<String>>,
    open: Option<ApprovalId>,
    last: Option<ApprovalId>,
}

impl Prompt {
    pub fn ask(&mut self, snapshot: &Snapshot) {
        let approval = snapshot.approvals.iter().find(|approval| !approval.needs_second);
        if approval.map(|approval| approval.id) == self.last {
            return;
        }
        (self.open, self.last) =
            (approval.map(|approval| approval.id), approval.map(|approval| approval.id));
        if let Some(Approval { action, effects, warnings, evicts, .. }) = approval {
            effects.iter().chain(warnings).for_each(|line| warn(format!("  {line}")));
            evicts.iter().for_each(|pod| warn(format!("    evict {pod}")));
            let location = &snapshot.location;
            warn(format!(
                "In {}{}, {action}? [y]es, [n]o, [a]lways",
                location.cluster,
                in_brackets(location)
            ));
        }
    }

    /// Waits for the answer to the open question. Returns `None` for "no", and also at the end of
    /// input, because a missing answer must not count as approval.
    pub async fn answer(&mut self) -> Option<Command> {
        let Some(approval) = self.open else { return std::future::pending().await };
        let command = match self.consent().await? {
            Answer::Once => Command::Session(SessionCommand::Confirm(approval)),
            Answer::Always => Command::Session(SessionCommand::SetMode(Mode::Auto)),
        };
        self.open = None;
        Some(command)
    }

    pub async fn consent(&mut self) -> Option<Answer> {
        let lines = self.lines.get_or_insert_with(|| {
            let (sender, lines) = mpsc::channel(1);
            tokio::spawn(async move {
                let mut input = BufReader::new(stdin()).lines();
                while let Ok(Some(line)) = input.next_line().await
                    && sender.send(line).await.is_ok()
                {}
            });
            lines
        });
        loop {
            match lines.recv().await?.trim().to_lowercase().as_str() {
                "y" | "yes" => return Some(Answer::Once),
                "a" | "always" => return Some(Answer::Always),
                "n" | "no" => return None,
                _ => warn("Answer y, n or a."),
            }
        }
    }
}

pub enum Answer {
    Once,
    Always,
}
