//! The measured duration of each stage. The `estimates` module learns and uses these durations.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::Stage;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timings(pub(super) BTreeMap<Stage, SignedDuration>);
