//! Stores one shared copy of values that many pods have in common, such as labels. These values are
//! most of the data that rollcage keeps for a pod.

use std::{
    collections::HashSet,
    hash::Hash,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use crate::fleet::{Labels, SchedulingNeeds};

pub static LABELS: Interner<Labels> = Interner::new();
pub static NEEDS: Interner<SchedulingNeeds> = Interner::new();
pub static STRINGS: Interner<str> = Interner::new();

pub struct Interner<T: ?Sized>(LazyLock<Mutex<HashSet<Arc<T>>>>);

impl<T: ?Sized + Eq + Hash> Interner<T> {
    const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    pub fn intern(&self, value: impl Into<Arc<T>>) -> Arc<T> {
        let (value, mut all) =
            (value.into(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(known) = all.get(&value) {
            return known.clone();
        }
        // Before the set grows, remove the values that no pod uses any more.
        if all.len() == all.capacity() {
            all.retain(|each| Arc::strong_count(each) > 1);
            let kept = all.len();
            all.reserve(kept);
        }
        all.insert(value.clone());
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_is_shared_and_the_rest_is_dropped() {
        let strings = Interner::<str>::new();
        let kept = strings.intern("kept");
        (0..10_000).for_each(|number| drop(strings.intern(number.to_string())));
        assert!(
            Arc::ptr_eq(&kept, &strings.intern("kept")) && strings.0.lock().unwrap().len() < 20
        );
    }
}
