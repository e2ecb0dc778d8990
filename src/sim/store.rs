//! Keeps journals in memory, so that the demo leaves no file behind.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use crate::{
    fleet::RollId,
    journal::{JournalError, JournalStore, Lock, ROLLS_KEPT},
};

pub struct MemoryStore {
    state_dir_id: String,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    holder: Weak<String>,
    journals: BTreeMap<RollId, String>,
}

impl MemoryStore {
    pub fn new(state_dir_id: String) -> Self {
        Self { state_dir_id, contents: Mutex::default() }
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl JournalStore for MemoryStore {
    fn lock(&self, holder: &str) -> Result<Lock, JournalError> {
        let mut contents = self.contents();
        if let Some(holder) = contents.holder.upgrade() {
            return Err(JournalError::Locked(holder.to_string()));
        }
        let lock = Arc::new(holder.to_owned());
        contents.holder = Arc::downgrade(&lock);
        Ok(Box::new(lock))
    }

    fn state_dir_id(&self) -> Result<String, JournalError> {
        Ok(self.state_dir_id.clone())
    }

    fn read(&self, age: usize) -> Result<Option<(String, Vec<u8>)>, JournalError> {
        let contents = self.contents();
        let found = contents.journals.iter().rev().nth(age);
        Ok(found.map(|(roll, text)| (roll.to_string(), text.clone().into_bytes())))
    }

    fn write(&self, roll: &RollId, from: usize, text: &str) -> Result<(), JournalError> {
        let mut contents = self.contents();
        let journal = contents.journals.entry(roll.clone()).or_default();
        journal.truncate(from);
        journal.push_str(text);
        Ok(())
    }

    fn mark_superseded(&self, roll: &RollId) -> Result<(), JournalError> {
        self.contents().journals.remove(roll);
        Ok(())
    }

    fn prune(&self) -> Result<(), JournalError> {
        let mut contents = self.contents();
        while contents.journals.len() > ROLLS_KEPT {
            contents.journals.pop_first();
        }
        Ok(())
    }
}
