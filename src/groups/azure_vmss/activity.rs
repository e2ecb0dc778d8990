//! Reads a scale set's entries from the Azure activity log.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::sets::ScaleSets;
use crate::cloud::json::{JsonFields, segment};
use crate::fleet::{Activity, Fault, GroupRef};

const LOOK_BACK: SignedDuration = SignedDuration::from_hours(6);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

impl ScaleSets {
    /// Reads the newest page only.
    pub async fn read_activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault> {
        let Ok(set) = self.address(&group.id).await else {
            return Ok(Vec::new());
        };
        let path = self.azure.arm.path(None, "Microsoft.Insights/eventtypes/management/values");
        let (mut url, now) = (self.azure.arm.url(&path, "2015-04-01"), Timestamp::now());
        // Filter by resource group, because a filter by resource would leave out the set's
        // machines.
        let filter = format!(
            "eventTimestamp ge '{:.0}' and eventTimestamp le '{:.0}' and resourceGroupName eq '{}'",
            now - LOOK_BACK,
            now + CLOCK_SKEW,
            set.resource_group
        );
        url.query_pairs_mut().append_pair("$filter", &filter);
        let is_its_own = |entry: &&Value| {
            let named = |kind| segment(entry.text("/resourceId")?, kind).map(str::to_lowercase);
            let own = set.name.to_lowercase();
            match named("virtualMachineScaleSets") {
                Some(name) => name == own,
                None => named("virtualMachines").is_some_and(|name| name.starts_with(&(own + "_"))),
            }
        };
        Ok(self
            .azure
            .arm
            .get(url)
            .await?
            .items("/value")
            .iter()
            .filter(is_its_own)
            .map(to_activity)
            .collect())
    }
}

fn to_activity(entry: &Value) -> Activity {
    let id = entry.text("/resourceId").unwrap_or_default();
    let names = ["virtualMachineScaleSets", "virtualMachines"].map(|kind| segment(id, kind));
    let name = names.into_iter().flatten().collect::<Vec<_>>().join("_");
    let [status, operation, caller] = ["/status/value", "/operationName/localizedValue", "/caller"]
        .map(|key| entry.text(key).unwrap_or("unknown"));
    Activity {
        at: entry.text("/eventTimestamp").and_then(|time| time.parse().ok()).unwrap_or_default(),
        is_trouble: status == "Failed",
        text: format!("{status}: {operation}: {name}, by {caller}"),
    }
}
