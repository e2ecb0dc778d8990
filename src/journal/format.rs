//! The journal's text: a JSON line per record, each with its format version and checksum.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::JournalError;
use crate::roll::{Event, Record, Roll};

const FORMAT: u64 = 1;
const LINES_TOLD: usize = 200;

/// What a journal's events add up to: a roll, or a plan's progress.
pub trait Story: Clone + Default {
    type Event: Serialize + DeserializeOwned;

    /// Whether it is the event that a journal begins with.
    fn opens(event: &Self::Event) -> bool;

    /// Takes the event in, and returns the line that tells a person about it.
    fn hear(&mut self, record: &Record<Self::Event>) -> Option<String>;
}

impl Story for Roll {
    type Event = Event;

    fn opens(event: &Event) -> bool {
        matches!(event, Event::Started { .. })
    }

    fn hear(&mut self, record: &Record) -> Option<String> {
        Roll::hear(self, record)
    }
}

/// A journal, and the state that it adds up to.
#[derive(Clone, Debug, Default)]
pub struct Log<S = Roll> {
    text: String,
    seq: u64,
    story: Arc<S>,
    told: VecDeque<(Timestamp, Arc<str>)>,
}

#[derive(Deserialize)]
struct Version {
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
        &self.story
    }
}

impl<S: Story> Log<S> {
    /// `None` if not even the first record is whole.
    pub fn read(origin: &str, bytes: &[u8]) -> Result<Option<Self>, JournalError> {
        let mut log = Self::default();
        log.catch_up(origin, bytes, |_, _| ())?;
        Ok((log.seq > 0).then_some(log))
    }

    /// Reads what follows this log in `bytes`, which must begin with it.
    pub fn catch_up(
        &mut self,
        origin: &str,
        bytes: &[u8],
        mut each: impl FnMut(Record<S::Event>, Option<Arc<str>>),
    ) -> Result<(), JournalError> {
        for line in bytes[self.text.len()..].split_inclusive(|byte| *byte == b'\n') {
            match decode::<S>(origin, line, self.seq + 1) {
                Ok((record, text)) => {
                    let told = self.push(&record, text);
                    each(record, told);
                }
                // A record is written with its newline last, so without one it was torn.
                Err(JournalError::Damaged { .. }) if !line.ends_with(b"\n") => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Goes through its records again, from the first.
    pub fn retell(
        &self,
        each: impl FnMut(Record<S::Event>, Option<Arc<str>>),
    ) -> Result<(), JournalError> {
        Self::default().catch_up("the journal", self.text.as_bytes(), each)
    }

    /// Returns the record, and the line that tells a person about it.
    pub fn append(
        &mut self,
        event: S::Event,
        at: Timestamp,
    ) -> (Record<S::Event>, Option<Arc<str>>) {
        let record = Record { seq: self.seq + 1, at, event };
        let json = serde_json::to_string(&record).expect("records have only string keys");
        let line = format!(
            r#"{{"format":{FORMAT},"crc":{},"record":{json}}}"#,
            crc32fast::hash(json.as_bytes())
        );
        let told = self.push(&record, &line);
        (record, told)
    }

    fn push(&mut self, record: &Record<S::Event>, line: &str) -> Option<Arc<str>> {
        let told = Arc::make_mut(&mut self.story).hear(record).map(Arc::<str>::from);
        if let Some(text) = &told {
            if self.told.len() == LINES_TOLD {
                self.told.pop_front();
            }
            self.told.push_back((record.at, text.clone()));
        }
        self.seq = record.seq;
        self.text.push_str(line);
        self.text.push('\n');
        told
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn story(&self) -> &Arc<S> {
        &self.story
    }

    /// The most recent events, in words.
    pub fn told(&self) -> &VecDeque<(Timestamp, Arc<str>)> {
        &self.told
    }
}

fn decode<'a, S: Story>(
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
    let Version { format } = serde_json::from_str(text).map_err(|_| damaged(&"not a record"))?;
    if format > FORMAT {
        return Err(JournalError::Newer { origin: origin.to_owned(), line, format });
    }
    let Line { crc, record } = serde_json::from_str(text).map_err(|_| damaged(&"not a record"))?;
    if crc != crc32fast::hash(record.get().as_bytes()) {
        return Err(damaged(&"its checksum does not match"));
    }
    let record: Record<S::Event> =
        serde_json::from_str(record.get()).map_err(|error| damaged(&error))?;
    if record.seq != seq || (seq == 1) != S::opens(&record.event) {
        return Err(damaged(&format!("record {} stands where record {seq} belongs", record.seq)));
    }
    Ok((record, text))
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
        assert_eq!((log.roll().progress().done, log.roll().in_place().len()), (1, 0));
    }

    #[test]
    fn a_journal_cut_anywhere_keeps_its_whole_records() {
        for cut in (0..FORMAT_1.len()).step_by(97) {
            let whole = FORMAT_1[..=cut].matches('\n').count() as u64;
            let log = Log::<Roll>::read("fixture", &FORMAT_1.as_bytes()[..cut]).unwrap();
            assert_eq!(log.map_or(0, |log| log.roll().seq), whole, "cut at {cut}");
        }
    }

    #[test]
    fn a_missing_line_is_damage() {
        let mut lines: Vec<_> = FORMAT_1.split_inclusive('\n').collect();
        lines.remove(4);
        let error = Log::<Roll>::read("fixture", lines.concat().as_bytes()).unwrap_err();
        assert!(matches!(error, JournalError::Damaged { line: 5, .. }), "{error}");
    }
}
