//! Estimates how long each stage takes. A default is used until the stage has been measured.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::Stage;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timings(pub(super) BTreeMap<Stage, SignedDuration>);
