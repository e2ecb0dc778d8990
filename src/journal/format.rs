//! The journal's file format: one line of JSON for each record, with a format version and a
//! checksum.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::JournalError;
use crate::roll::{Event, Record, Roll};

/// The newest format that this version reads.
const NEWEST_FORMAT: u64 = 8;
const RECENT_LINES_KEPT: usize = 200;
const LONGEST_QUOTE: usize = 120;

/// The state that is built by applying a journal's events: a roll, or a plan's progress.
pub trait JournalState: Clone + Default {
    type Event: Serialize + DeserializeOwned;

    /// Returns true if this is the kind of event that a journal must begin with.
    fn opens(event: &Self::Event) -> bool;

    /// Returns the oldest format in which this event may be written. An older rollcage refuses a
    /// newer format, so it cannot misread the record.
    fn format_of(&self, event: &Self::Event) -> u64;

    /// Applies the event to the state, and returns a line that describes it to the user.
    fn apply_and_describe(&mut self, record: &Record<Self::Event>) -> Option<String>;
}

impl JournalState for Roll {
    type Event = Event;

    fn opens(event: &Event) -> bool {
        matches!(event, Event::Started { .. })
    }

    fn format_of(&self, event: &Event) -> u64 {
        event.format(self)
    }

    fn apply_and_describe(&mut self, record: &Record) -> Option<String> {
        Roll::apply_and_describe(self, record)
    }
}

/// A journal's text, and the state that is built from its events.
#[derive(Clone, Debug, Default)]
pub struct Log<S = Roll> {
    /// It can be tens of megabytes long, so clones share it.
    text: Arc<String>,
    seq: u64,
    state: Arc<S>,
    recent_lines: VecDeque<(Timestamp, Arc<str>)>,
}

#[derive(Deserialize)]
struct LineFormat {
    format: u64,
}

#[derive(Deserialize)]
struct Line<'a> {
    crc: u32,
    #[serde(borrow)]
    record: &'a RawValue,
}

impl Log {
    pub fn roll(&self) -> &Arc<Roll> {
        &self.state
    }

    pub fn unfinished_roll(&self) -> Option<&Arc<Roll>> {
        (!self.state.is_over()).then_some(&self.state)
    }
}

impl<S: JournalState> Log<S> {
    /// Parses a journal. Returns `None` if it has no complete record.
    pub fn read(origin: &str, bytes: &[u8]) -> Result<Option<Self>, JournalError> {
        Self::read_reusing(None, origin, bytes)
    }

    /// Like [`Self::read`], but if `bytes` begin with the text of a `parsed` log, parses only the rest.
    pub fn read_reusing<'a>(
        parsed: impl IntoIterator<Item = &'a Self>,
        origin: &str,
        bytes: &[u8],
    ) -> Result<Option<Self>, JournalError>
    where
        S: 'a,
    {
        let beginnings = parsed.into_iter().filter(|log| bytes.starts_with(log.text.as_bytes()));
        let mut log = beginnings.max_by_key(|log| log.seq).cloned().unwrap_or_default();
        log.catch_up(origin, bytes, |_, _| ())?;
        Ok((log.seq > 0).then_some(log))
    }

    /// Applies the records in `bytes` that this log does not have yet. `bytes` must begin with this
    /// log's text.
    pub fn catch_up(
        &mut self,
        origin: &str,
        bytes: &[u8],
        mut each: impl FnMut(Record<S::Event>, Option<Arc<str>>),
    ) -> Result<(), JournalError> {
        for line in bytes[self.text.len()..].split_inclusive(|byte| *byte == b'\n') {
            match decode::<S>(origin, line, self.seq + 1) {
                Ok((record, text)) => {
                    let description = self.push(&record, text);
                    each(record, description);
                }
                // The newline is written last, so a line without one is from an interrupted write.
                Err(JournalError::Damaged { .. }) if !line.ends_with(b"\n") => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Calls `each` for every record, from the first.
    pub fn replay(
        &self,
        each: impl FnMut(Record<S::Event>, Option<Arc<str>>),
    ) -> Result<(), JournalError> {
        Self::default().catch_up("the journal", self.text.as_bytes(), each)
    }

    /// Appends an event. Returns its record, and the line that describes it to the user.
    pub fn append(
        &mut self,
        event: S::Event,
        at: Timestamp,
    ) -> (Record<S::Event>, Option<Arc<str>>) {
        let format = self.state.format_of(&event);
        let record = Record { seq: self.seq + 1, at, event };
        let json = serde_json::to_string(&record).expect("records have only string keys");
        let line = format!(
            r#"{{"format":{format},"crc":{},"record":{json}}}"#,
            crc32fast::hash(json.as_bytes())
        );
        let description = self.push(&record, &line);
        (record, description)
    }

    fn push(&mut self, record: &Record<S::Event>, line: &str) -> Option<Arc<str>> {
        let description =
            Arc::make_mut(&mut self.state).apply_and_describe(record).map(Arc::<str>::from);
        if let Some(text) = &description {
            if self.recent_lines.len() == RECENT_LINES_KEPT {
                self.recent_lines.pop_front();
            }
            self.recent_lines.push_back((record.at, text.clone()));
        }
        self.seq = record.seq;
        Arc::make_mut(&mut self.text).extend([line, "\n"]);
        description
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn state(&self) -> &Arc<S> {
        &self.state
    }

    /// Returns the descriptions of the most recent events.
    pub fn recent_lines(&self) -> &VecDeque<(Timestamp, Arc<str>)> {
        &self.recent_lines
    }
}

fn decode<'a, S: JournalState>(
    origin: &str,
    bytes: &'a [u8],
    seq: u64,
) -> Result<(Record<S::Event>, &'a str), JournalError> {
    let line = seq as usize;
    let damaged = |why: &dyn ToString| JournalError::Damaged {
        origin: origin.to_owned(),
        line,
        why: why.to_string(),
    };
    let text = str::from_utf8(bytes).map_err(|error| damaged(&error))?.trim_end();
    let LineFormat { format } = serde_json::from_str(text).map_err(|_| damaged(&"not a record"))?;
    if format > NEWEST_FORMAT {
        return Err(JournalError::Newer { origin: origin.to_owned(), line, format });
    }
    let Line { crc, record } = serde_json::from_str(text).map_err(|_| damaged(&"not a record"))?;
    if crc != crc32fast::hash(record.get().as_bytes()) {
        return Err(damaged(&"its checksum does not match"));
    }
    // The checksum matches, so the record is not damaged. If it cannot be parsed, a newer rollcage
    // must have written it.
    let unknown = |what| JournalError::Unknown { origin: origin.to_owned(), line, what };
    let written = record.get();
    let record: Record<S::Event> =
        serde_json::from_str(written).map_err(|error| unknown(first_clause(&error)))?;
    if let Some(field) = ignored_field(written, &record) {
        return Err(unknown(format!("unknown field `{}`", truncate(&field))));
    }
    if record.seq != seq || (seq == 1) != S::opens(&record.event) {
        return Err(damaged(&format!("expected record {seq}, but found record {}", record.seq)));
    }
    Ok((record, text))
}

/// Returns serde's message without the long list of names that it expected.
fn first_clause(error: &serde_json::Error) -> String {
    truncate(error.to_string().split(", expected").next().unwrap_or_default())
}

fn truncate(text: &str) -> String {
    text.chars().take(LONGEST_QUOTE).collect()
}

/// Returns a field of `written` that was dropped when it was parsed into `read`, if there is one.
fn ignored_field(written: &str, read: &impl Serialize) -> Option<String> {
    let again = serde_json::to_string(read).ok().filter(|again| again != written)?;
    lost_key(&serde_json::from_str(written).ok()?, &serde_json::from_str(&again).ok()?)
}

fn lost_key(written: &Value, again: &Value) -> Option<String> {
    match (written, again) {
        (Value::Object(written), Value::Object(again)) => {
            written.iter().find_map(|(key, value)| match again.get(key) {
                Some(kept) => lost_key(value, kept).map(|inner| format!("{key}.{inner}")),
                None => (!value.is_null()).then(|| key.clone()),
            })
        }
        (Value::Array(written), Value::Array(again)) => {
            written.iter().zip(again).find_map(|(value, kept)| lost_key(value, kept))
        }
        _ => None,
    }
}

/// Returns true if a roll's journal has an `ended` event, without parsing every record. Quotes in a
/// JSON string are escaped, so the text of a note or message cannot match by accident.
pub(super) fn has_ended(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains(r#""event":"ended""#)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::roll::Ending;

    const FORMAT_1: &str = include_str!("../../tests/fixtures/journal-format-1.jsonl");

    #[test]
    fn a_format_1_journal_opens_whole() {
        let log = Log::<Roll>::read("fixture", FORMAT_1.as_bytes()).unwrap().unwrap();
        assert_eq!(log.text(), FORMAT_1);
        assert_eq!(log.roll().ended.map(|(ending, _)| ending), Some(Ending::Complete));
        assert_eq!((log.roll().progress().done, log.roll().temporary_changes().len()), (1, 0));
    }

    #[test]
    fn a_known_log_is_used_only_if_the_journal_begins_with_it() {
        let read = |parsed: Option<&Log>, text: &str| {
            Log::read_reusing(parsed, "fixture", text.as_bytes()).unwrap().unwrap()
        };
        let half: String = FORMAT_1.split_inclusive('\n').take(10).collect();
        let (short, whole) = (read(None, &half), read(None, FORMAT_1));
        assert!(Arc::ptr_eq(read(Some(&whole), FORMAT_1).roll(), whole.roll()));
        assert_eq!(
            format!("{:?}", read(Some(&short), FORMAT_1).recent_lines()),
            format!("{:?}", whole.recent_lines())
        );
        assert_eq!((read(Some(&whole), &half).text(), short.roll().seq), (half.as_str(), 10));
    }

    #[test]
    fn a_journal_cut_anywhere_keeps_its_whole_records() {
        for cut in (0..FORMAT_1.len()).step_by(97) {
            let whole = FORMAT_1[..=cut].matches('\n').count() as u64;
            let log = Log::<Roll>::read("fixture", &FORMAT_1.as_bytes()[..cut]).unwrap();
            assert_eq!(log.map_or(0, |log| log.roll().seq), whole, "cut at {cut}");
        }
    }

    /// Replaces the first `from` in the journal with `to`, and recomputes the checksums.
    fn rewritten(journal: &str, from: &str, to: &str) -> String {
        assert!(journal.contains(from), "{from}");
        let changed = journal.replacen(from, to, 1);
        let sealed = changed.lines().map(|line| {
            let record = serde_json::from_str::<Line>(line).unwrap().record.get();
            let crc = crc32fast::hash(record.as_bytes());
            format!("{{\"format\":1,\"crc\":{crc},\"record\":{record}}}\n")
        });
        sealed.collect()
    }

    #[test]
    fn what_is_unknown_under_a_good_checksum_is_from_a_newer_version() {
        for (from, to, named) in [
            ("group_reached", "group_weighed", ":2: the journal was written by a newer rollcage"),
            (r#""slot":"surge""#, r#""slot":"spot""#, "unknown variant `spot`)"),
            (r#""balanced":"#, r#""drains":false,"balanced":"#, "unknown field `drains`"),
            (r#""size":"#, r#""kind":"gce","size":"#, "unknown field `plan.groups.kind`"),
            (r#""force":"#, r#""zone":"a","force":"#, "unknown field `scope.zone`"),
        ] {
            let text = rewritten(FORMAT_1, from, to);
            let error = Log::<Roll>::read("fixture", text.as_bytes()).unwrap_err();
            assert!(matches!(error, JournalError::Unknown { .. }), "{error}");
            assert!(error.to_string().contains(named), "{error}");
        }
    }

    #[test]
    fn a_plans_journal_with_an_unknown_field_is_from_a_newer_version() {
        let journal = include_str!("../../tests/fixtures/plan-journal-format-1.jsonl");
        let read = |text: &str| Log::<crate::plan::Progress>::read("fixture", text.as_bytes());
        assert_eq!(read(journal).unwrap().unwrap().text(), journal);
        let newer = read(&rewritten(journal, r#""seq":2,"#, r#""seq":2,"wave":1,"#));
        assert!(matches!(newer, Err(JournalError::Unknown { line: 2, .. })));
    }

    #[test]
    fn a_missing_line_is_damage() {
        let mut lines: Vec<_> = FORMAT_1.split_inclusive('\n').collect();
        lines.remove(4);
        let error = Log::<Roll>::read("fixture", lines.concat().as_bytes()).unwrap_err();
        assert!(matches!(error, JournalError::Damaged { line: 5, .. }), "{error}");
    }
}
