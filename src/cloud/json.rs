//! Helpers that read ARM responses as plain JSON. The SDK's models are not used for this, because
//! they reject a whole page when one field is missing.

use serde_json::Value;

pub trait JsonFields {
    fn text(&self, pointer: &str) -> Option<&str>;

    fn flag(&self, pointer: &str) -> Option<bool>;

    fn number(&self, pointer: &str) -> Option<u32>;

    fn items(&self, pointer: &str) -> &[Value];

    /// Returns true if the text at `pointer` equals `word`. Case is ignored, because ARM's casing
    /// varies from call to call.
    fn has_word(&self, pointer: &str, word: &str) -> bool {
        self.text(pointer).is_some_and(|text| text.eq_ignore_ascii_case(word))
    }

    /// Returns true if the provisioning state shows an operation in progress. Returns false if
    /// there is no provisioning state.
    fn is_provisioning(&self) -> bool {
        self.text(STATE).is_some() && !self.has_word(STATE, "Succeeded") && !self.has_failed()
    }

    fn has_failed(&self) -> bool {
        FAILED_STATES.iter().any(|word| self.has_word(STATE, word))
    }
}

pub const STATE: &str = "/properties/provisioningState";
/// The states of a resource or an operation that has ended without success.
pub const FAILED_STATES: [&str; 3] = ["Failed", "Canceled", "Cancelled"];

impl JsonFields for Value {
    fn text(&self, pointer: &str) -> Option<&str> {
        self.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    fn flag(&self, pointer: &str) -> Option<bool> {
        self.pointer(pointer)?.as_bool()
    }

    fn number(&self, pointer: &str) -> Option<u32> {
        self.pointer(pointer)?.as_u64()?.try_into().ok()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}

/// Returns the segment of a resource ID that follows `key`, such as `resourceGroups`.
pub fn segment<'a>(id: &'a str, key: &str) -> Option<&'a str> {
    let mut parts = id.split('/').skip_while(|part| !part.eq_ignore_ascii_case(key));
    parts.nth(1).filter(|part| !part.is_empty())
}

/// Returns the value of a named capability of a machine size, or of one of that size's zones.
pub fn capability<'a>(sku: &'a Value, name: &str) -> Option<&'a str> {
    sku.items("/capabilities").iter().find(|each| each.has_word("/name", name))?.text("/value")
}

/// Formats an ARM error with all its nested details, because they usually contain the cause.
pub fn describe(error: &Value) -> String {
    let own = [error.text("/code"), error.text("/message")].into_iter().flatten();
    let own = own.collect::<Vec<_>>().join(": ");
    let details = error.items("/details").iter().map(describe);
    [own].into_iter().chain(details).filter(|each| !each.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Returns true if this `upgradePolicy` makes Azure upgrade the scale set's machines automatically.
pub fn upgrades_itself(policy: &Value) -> bool {
    (policy.text("/mode").is_some() && !policy.has_word("/mode", "Manual"))
        || policy.flag("/automaticOSUpgradePolicy/enableAutomaticOSUpgrade") == Some(true)
}
