//! Handles `:ctx`, and the keys of the overview that it opens.

use super::{App, Overlay, Reaction};

impl App {
    /// `name` is empty if the user asks for the overview.
    pub(super) fn ask_for_context(&mut self, name: &str) -> Reaction {
        match self.clusters.as_ref().map(|list| list.find(name)) {
            None => self.say("There are no other clusters in a demo, a replay or a plan."),
            Some(_) if name.is_empty() => self.open(Overlay::Clusters),
            Some(Ok(context)) => self.switch_to(context),
            Some(Err(why)) => self.say(&why),
        }
    }

    pub(super) fn move_in_clusters(&mut self, by: isize) -> Reaction {
        if let Some(list) = &mut self.clusters {
            list.cursor =
                list.cursor.saturating_add_signed(by).min(list.rows.len().saturating_sub(1));
        }
        self.open(Overlay::Clusters)
    }

    pub(super) fn switch_to_selected(&mut self) -> Reaction {
        let selected = self.clusters.as_ref().and_then(|list| list.rows.get(list.cursor));
        selected
            .map(|row| row.context.clone())
            .map_or(Reaction::Nothing, |context| self.switch_to(context))
    }

    fn switch_to(&mut self, context: String) -> Reaction {
        match &mut self.clusters {
            Some(list) if list.current.as_ref() == Some(&context) => self.say("That is this cluster."),
            _ if self.snapshot.is_driving() => self.say("You drive a roll here. Finish it or hand it over first, or open a second terminal."),
            list => {
                list.iter_mut().for_each(|list| list.chosen = Some(context.clone()));
                Reaction::Nothing
            }
        }
    }
}
