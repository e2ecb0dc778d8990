//! Handles the keys that cordon, drain or replace the selected Node. They work whoever is driving.

use super::{App, Focus, Reaction, SessionKind};
use crate::{
    cockpit::{roll::dialog::Dialog, shell::keys::Action},
    driver::Command,
    roll::{Goal, NodeRequest, Scope},
};

impl App {
    pub(super) fn handle_node_key(&mut self, action: Action) -> Reaction {
        let selected = self
            .target()
            .filter(|_| self.focus != Focus::Groups)
            .and_then(|it| it.subject().instance);
        let snapshot = self.snapshot.clone();
        let mut all = snapshot.groups.iter().flat_map(|group| &group.instances);
        let Some(machine) = all.find(|each| Some(&each.id) == selected.as_ref()) else {
            return self.say("Select a machine first: press tab, then j or k.");
        };
        let goal = match (action, &machine.node) {
            _ if snapshot.driver_settings.cloud_only => {
                return self.say("That needs the cluster, and --cloudonly is on.");
            }
            (Action::Cordon, Some(node)) => return self.ask(Dialog::cordon(node, &machine.health)),
            _ if self.session_kind == SessionKind::Plan => {
                return self.say("During a plan, use `rollcage drain` or `rollcage replace` in another terminal.");
            }
            (Action::Replace, _) => Goal::Replace,
            (_, Some(_)) => Goal::Drain,
            (_, None) => return self.say("That machine has no Node."),
        };
        let name = machine.node.as_ref().map_or(machine.id.to_string(), ToString::to_string);
        self.ask_for_request(NodeRequest::new(
            Scope::of_nodes(goal, vec![name]),
            snapshot.own_options.clone(),
        ))
    }

    /// Opens the dialog of a `drain` or `replace`, and asks for its forecast.
    pub(super) fn ask_for_request(&mut self, mut request: NodeRequest) -> Reaction {
        request.options.forced.drain_and_terminate = Some(true);
        self.ask(Dialog::request(&self.snapshot, request.clone()));
        Reaction::Send(Command::ForecastRequest(Box::new(request)))
    }
}
