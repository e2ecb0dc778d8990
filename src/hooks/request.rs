//! What the HTTP requests of the webhook and of Prometheus gates share.

use std::time::Duration;

use reqwest::{Client, Url};

use crate::fleet::root_cause;

/// Returns `None` unless `text` is an HTTP or HTTPS URL.
pub(super) fn http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub(super) fn client(timeout: Duration) -> Result<Client, String> {
    Client::builder().timeout(timeout).build().map_err(describe)
}

/// Returns the cause of a failed request. The URL is left out, because it may be a secret.
pub(super) fn describe(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}
