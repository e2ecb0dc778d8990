//! Passes keys, clicks and pasted text to the open overlay, or else to the panes.

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};

use super::{App, Entry, Hit, NOT_IN_A_REPLAY, Overlay, Reaction};
use crate::{
    cockpit::{
        roll::{
            clipboard,
            dialog::{Dialog, KEEP_SERVING_KEY, with_keys},
            pages,
            selectable::{OpenPage, PodText, SelectableItem},
        },
        shell::{
            keys::{self, Action, Seek, distance},
            typing,
        },
    },
    driver::Command,
    roll::{Mode, NodeRequest, Options},
    session::SessionCommand,
};

impl App {
    pub fn handle_event(&mut self, event: Event) -> Reaction {
        match (event, &self.overlay) {
            (Event::Key(key), _) => self.press(key),
            (Event::Mouse(mouse), _) => self.handle_mouse(mouse),
            (Event::Paste(text), Some(Overlay::Typing(..))) => {
                for key in typing::pasted_keys(&text) {
                    self.press(key);
                }
                Reaction::Nothing
            }
            _ => Reaction::Nothing,
        }
    }

    fn press(&mut self, key: KeyEvent) -> Reaction {
        self.flash = None;
        if keys::interrupts(key) {
            return Reaction::Quit;
        }
        let letter = key.code.as_char().filter(|_| !key.modifiers.contains(KeyModifiers::CONTROL));
        let digit = key.code.as_char().and_then(|digit| digit.to_digit(10));
        let action = match keys::action(key, self.keyset()).zip(digit) {
            Some((Action::Jump, tenth)) => Some(Action::Seek(Seek::Tenth(tenth as i32))),
            _ => keys::action(key, self.keyset()),
        };
        match (self.overlay.take(), action) {
            (Some(Overlay::Dialog(dialog)), _)
                if dialog.starts_a_roll() && letter == Some(KEEP_SERVING_KEY) =>
            {
                self.overlay = Some(Overlay::Dialog(dialog));
                Reaction::Send(Command::SetKeepServing(
                    !self.snapshot.driver_settings.options.keep_serving(),
                ))
            }
            (Some(Overlay::Dialog(ref dialog)), _)
                if let Some(request) = dialog.drain()
                    && letter == Some(KEEP_SERVING_KEY) =>
            {
                let options = Options {
                    keep_serving: Some(!request.options.keep_serving()),
                    ..request.options.clone()
                };
                self.ask_for_request(NodeRequest::new(request.scope.clone(), options))
            }
            (Some(Overlay::Dialog(dialog)), _) => self.answer(dialog, key, action),
            (Some(Overlay::Typing(entry, text)), _) => self.type_into(entry, text, key),
            (Some(Overlay::Remedies(offers)), _) => {
                let chosen = with_keys(&offers).find(|(own, _)| Some(*own) == letter);
                match (chosen.map(|(_, offer)| Dialog::remedy(offer)), action) {
                    (Some(dialog), _) => self.ask(dialog),
                    (None, Some(action)) => self.act_in_overlay(Overlay::Remedies(offers), action),
                    (None, None) => self.open(Overlay::Remedies(offers)),
                }
            }
            (Some(overlay), Some(action)) => self.act_in_overlay(overlay, action),
            (None, Some(action)) => self.act(action),
            (overlay, None) => self.open(overlay),
        }
    }

    /// Handles the mouse. It can select, scroll and open pages, but it never changes the roll.
    fn handle_mouse(&mut self, mouse: MouseEvent) -> Reaction {
        let hits = self.hits.borrow().clone();
        let under =
            hits.into_iter().rfind(|(area, _)| area.contains((mouse.column, mouse.row).into()));
        let (under, wheel) = (under.map(|(_, hit)| hit), keys::of_mouse_wheel(mouse));
        let clicks = mouse.kind == MouseEventKind::Down(MouseButton::Left);
        match (self.overlay.take(), wheel, under) {
            (Some(Overlay::Inspect(open_pages)), _, Some(Hit::Link(target))) if clicks => {
                self.inspect(open_pages, target)
            }
            (Some(overlay), Some(action @ (Action::Up | Action::Down)), _) => {
                self.act_in_overlay(overlay, action)
            }
            (None, Some(action), under) => {
                if let Some(Hit::Pane(focus) | Hit::Row(focus, _)) = under {
                    self.focus = focus;
                }
                self.act(action)
            }
            (None, _, Some(Hit::Row(focus, target))) if clicks => {
                let is_again = !self.following
                    && self.focus == focus
                    && self.target().as_ref() == Some(&target);
                self.select(focus, &target);
                if is_again { self.act(Action::Inspect) } else { Reaction::Nothing }
            }
            (None, _, Some(Hit::Link(target))) if clicks => self.inspect(Vec::new(), target),
            (None, _, Some(Hit::Words(words))) if clicks => self.say(&words),
            (overlay, ..) => self.open(overlay),
        }
    }

    fn answer(&mut self, dialog: Dialog, key: KeyEvent, action: Option<Action>) -> Reaction {
        match (&dialog.command, action) {
            _ if keys::accepts(key) && dialog.is_current(&self.snapshot) => {
                dialog.command.map_or(Reaction::Quit, Reaction::Send)
            }
            _ if keys::accepts(key) && dialog.node_request().is_some() => {
                self.open(Overlay::Dialog(dialog))
            }
            _ if keys::accepts(key) => {
                self.say("The situation changed while the dialog was open, so nothing was done.")
            }
            (Some(Command::Session(SessionCommand::SetMode(_))), Some(Action::Mode)) => {
                Reaction::Send(Command::Session(SessionCommand::SetMode(Mode::Step)))
            }
            (
                Some(Command::Session(SessionCommand::AnswerRequestForControl { .. })),
                Some(Action::Back),
            ) => Reaction::Send(Command::Session(SessionCommand::AnswerRequestForControl {
                hand_over: false,
            })),
            (
                Some(Command::Session(SessionCommand::AnswerRequestForControl { .. })),
                Some(Action::Next),
            ) => self.open(Overlay::Dialog(dialog)),
            (_, Some(Action::Back | Action::Next | Action::Quit | Action::Inspect)) => {
                Reaction::Nothing
            }
            (_, Some(action)) => self.act_in_overlay(Overlay::Dialog(dialog), action),
            (_, None) => self.open(Overlay::Dialog(dialog)),
        }
    }

    fn type_into(&mut self, entry: Entry, mut text: String, key: KeyEvent) -> Reaction {
        typing::edit(&mut text, key);
        if entry == Entry::Filter {
            self.filter.clone_from(&text);
            self.prefer_match_in_row();
        }
        match (key.code, entry, text.trim()) {
            (KeyCode::Enter | KeyCode::Esc, Entry::Filter, _)
            | (KeyCode::Enter | KeyCode::Esc, _, "") => Reaction::Nothing,
            (KeyCode::Enter, Entry::Note, note) => {
                Reaction::Send(Command::Session(SessionCommand::Note(note.to_owned())))
            }
            (KeyCode::Enter, Entry::Surge(group), amount) => self.change_surge(&group, amount),
            (KeyCode::Enter, Entry::Prompt, "q" | "quit") => self.act(Action::Quit),
            (KeyCode::Enter, Entry::Prompt, line) => {
                match line.split_once(' ').unwrap_or((line, "")) {
                    ("ctx" | "context" | "contexts", name) => self.ask_for_context(name.trim()),
                    _ => self.say("The commands are :ctx, :ctx NAME and :q."),
                }
            }
            (_, entry, _) => self.open(Overlay::Typing(entry, text)),
        }
    }

    fn act_in_overlay(&mut self, overlay: Overlay, action: Action) -> Reaction {
        match (overlay, action, distance(action)) {
            (Overlay::Clusters, _, Some(by)) => self.move_in_clusters(by),
            (Overlay::Clusters, Action::Inspect, _) => self.switch_to_selected(),
            (Overlay::Inspect(open_pages), Action::Log | Action::PreviousLog | Action::Yaml, _) => {
                self.open_pod_text(open_pages, action)
            }
            (Overlay::Inspect(open_pages), _, Some(by))
                if open_pages
                    .last()
                    .is_some_and(|it| matches!(it.page, SelectableItem::PodText { .. })) =>
            {
                self.top_line.set(self.top_line.get().saturating_add_signed(by));
                self.scroll.set(self.top_line.get());
                self.open(Overlay::Inspect(open_pages))
            }
            (Overlay::Inspect(open_pages), _, Some(by)) => self.browse(open_pages, by),
            (Overlay::Inspect(mut open_pages), Action::Back | Action::Left, _) => {
                open_pages.pop();
                self.scroll.set(0);
                self.open(
                    Some(open_pages)
                        .filter(|open_pages| !open_pages.is_empty())
                        .map(Overlay::Inspect),
                )
            }
            (Overlay::Inspect(open_pages), Action::Inspect | Action::Right, _) => {
                match open_pages.last().and_then(|open_page| {
                    open_page.cursor(&pages::of(self, &open_page.page)).cloned()
                }) {
                    Some(target) => self.inspect(open_pages, target),
                    None => self.open(Overlay::Inspect(open_pages)),
                }
            }
            (overlay, _, Some(by)) => {
                self.scroll.set(self.scroll.get().saturating_add_signed(by));
                self.open(overlay)
            }
            // These keys work while an overlay is open. Above all, pause must work.
            (
                overlay,
                Action::Pause
                | Action::Copy
                | Action::CopyAll
                | Action::Slower
                | Action::Faster
                | Action::Seek(_),
                _,
            ) => {
                self.overlay = Some(overlay);
                self.act(action)
            }
            (_, Action::Forecast, _) => self.act(action),
            (dialog @ Overlay::Dialog(_), ..) => self.open(dialog),
            _ => Reaction::Nothing,
        }
    }

    pub(super) fn inspect(
        &mut self,
        mut open_pages: Vec<OpenPage>,
        page: SelectableItem,
    ) -> Reaction {
        if let Some(open_page) = open_pages.last_mut() {
            // A key can open a page that no link leads to.
            let has_link = pages::of(self, &open_page.page).links().any(|link| *link == page);
            open_page.link = Some(page.clone()).filter(|_| has_link).or(open_page.link.take());
        }
        let is_log = matches!(page, SelectableItem::PodText { text: PodText::Log { .. }, .. });
        self.scroll.set(if is_log { usize::MAX } else { 0 });
        let link = self.found_pod_on(&page);
        open_pages.push(OpenPage { page, link });
        self.open(Overlay::Inspect(open_pages))
    }

    /// Moves the cursor from link to link. After the last link, it scrolls the page instead.
    fn browse(&mut self, mut open_pages: Vec<OpenPage>, by: isize) -> Reaction {
        if let Some(open_page) = open_pages.last_mut() {
            let page = pages::of(self, &open_page.page);
            let links: Vec<_> = page.links().collect();
            let last = links.len().saturating_sub(1);
            let from =
                links.iter().position(|link| Some(*link) == open_page.cursor(&page)).unwrap_or(0);
            let to = (from + self.scroll.get()).saturating_add_signed(by);
            open_page.link = links.get(to.min(last)).copied().cloned();
            self.scroll.set(to.saturating_sub(last));
        }
        self.open(Overlay::Inspect(open_pages))
    }

    fn act(&mut self, action: Action) -> Reaction {
        if self.overlay.is_none() {
            self.scroll.set(if action == Action::Events { usize::MAX } else { 0 });
        }
        match action {
            _ if keys::controls_work(action) => self.handle_roll_key(action),
            Action::Seek(seek) => Reaction::Seek(seek),
            Action::Slower | Action::Faster => self
                .speed
                .and_then(|now| keys::speed(action, now))
                .map_or(Reaction::Nothing, Reaction::Speed),
            Action::Forecast | Action::Sources | Action::Workloads
                if self.replay_position().is_some() =>
            {
                self.say(NOT_IN_A_REPLAY)
            }
            Action::Sources => self.open(Overlay::Sources),
            Action::Workloads => self.open(Overlay::Workloads),
            Action::AllNodes => self.toggle_all_nodes(),
            Action::Log | Action::PreviousLog | Action::Yaml => {
                self.open_pod_text(Vec::new(), action)
            }
            Action::Forecast => {
                self.overlay = Some(Overlay::Forecast);
                Reaction::Send(Command::Forecast)
            }
            Action::Changes if self.snapshot.unfinished().is_none() => {
                self.say("No roll is running.")
            }
            Action::Changes => self.open(Overlay::Changes),
            Action::Overview => self.say("This roll is not part of a plan."),
            Action::Copy | Action::CopyAll => {
                let text = clipboard::text(self, action == Action::CopyAll);
                self.flash = Some(match text.lines().count() {
                    lines @ 4.. => format!("Copied {lines} lines."),
                    _ => format!("Copied: {text}"),
                });
                Reaction::Copy(text)
            }
            Action::Inspect => match self.target() {
                Some(target) => self.inspect(Vec::new(), target),
                None => self.say("Nothing is selected."),
            },
            Action::Events => self.open(Overlay::Events),
            Action::Help => self.open(Overlay::Help),
            Action::Filter => self.open(Overlay::Typing(Entry::Filter, self.filter.clone())),
            Action::Prompt => self.open(Overlay::Typing(Entry::Prompt, String::new())),
            Action::Back => self.go_back(),
            Action::Sort => {
                self.sort = self.sort.next();
                Reaction::Nothing
            }
            Action::ZoomIn | Action::ZoomOut | Action::Past | Action::Future => {
                self.move_timeline_window(action)
            }
            _ => self.navigate(action),
        }
    }
}
