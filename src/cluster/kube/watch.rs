//! Paged lists, and watches that report when they break.
//!
//! The kube crate's watcher is not used, because it does not report when a failed watch has
//! recovered. The rules need to know that.

use std::{fmt::Debug, pin::pin, time::Duration};

use futures::{TryStreamExt, future::BoxFuture};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, ObjectList, Request, WatchEvent, WatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::{
    sync::mpsc::UnboundedSender,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    confirmations::Confirmations,
    connection::Connection,
    faults::{self, Direction},
};
use crate::{
    cluster::Feed,
    fleet::{Delta, Fault, FaultKind, Source},
    reader_thread::reader_thread,
};

pub const PAGE: u32 = 500;
/// The server is asked to end each watch after this long. If nothing arrives for much longer
/// (`SILENCE`), the connection is dead.
const WATCH_SECONDS: u32 = 50;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
/// The length of the short watch that answers a confirmation request. If the server ends it on
/// time, every event from before its start has been delivered.
const CONFIRM_SECONDS: u32 = 1;
const CONFIRM_SILENCE: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A watch that breaks after this long starts a new series of failures.
const HEALTHY_AFTER: Duration = Duration::from_secs(WATCH_SECONDS as u64);

/// Describes how to list one kind of object, and how to convert it to rollcage's smaller type.
pub struct Query<'a, K, T> {
    pub connection: &'a Connection,
    pub api: Box<dyn Fn(Client) -> Api<K> + Send + Sync + 'a>,
    pub convert: fn(K) -> T,
    pub filter: ListParams,
    /// Replaces a watch's first list, for a watch that should start with only some of the objects
    /// that `filter` matches.
    pub first_list: Option<FirstList<'a, T>>,
}

/// One page of a list, with its objects not parsed yet.
type Page = ObjectList<Box<RawValue>>;

/// Returns the objects, and the resourceVersion of the list that they came from.
pub type FirstList<'a, T> =
    Box<dyn Fn() -> BoxFuture<'a, Result<(Vec<T>, String), Fault>> + Send + Sync + 'a>;

impl<'a, K, T> Query<'a, K, T>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    T: Send + 'static,
{
    pub fn all(connection: &'a Connection, convert: fn(K) -> T) -> Self {
        Self {
            connection,
            api: Box::new(Api::all),
            convert,
            filter: ListParams::default(),
            first_list: None,
        }
    }

    /// The objects in one namespace that `filter` matches.
    pub fn namespaced(
        connection: &'a Connection,
        namespace: &'a str,
        filter: ListParams,
        convert: fn(K) -> T,
    ) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        Self {
            api: Box::new(move |client| Api::namespaced(client, namespace)),
            filter,
            ..Self::all(connection, convert)
        }
    }

    pub async fn list(&self) -> Result<Vec<T>, Fault> {
        Ok(self.versioned_list().await?.0)
    }

    async fn versioned_list(&self) -> Result<(Vec<T>, String), Fault> {
        let what = format!("list {}", K::plural(&()));
        let convert = self.convert;
        let parse = |texts: Vec<Box<RawValue>>| {
            let what = what.clone();
            async move {
                let objects =
                    texts.iter().map(|text| serde_json::from_str(text.get()).map(convert));
                objects.collect::<Result<Vec<_>, _>>().map_err(|error| {
                    faults::classify(&kube::Error::SerdeError(error), Direction::Read, &what)
                })
            }
        };
        let (mut items, mut page) = (Vec::new(), self.page(&what, None).await?);
        while let Some(token) = page.metadata.continue_.take().filter(|token| !token.is_empty()) {
            // Parsing a page takes about as long as the API server needs for the next one.
            let (parsed, next) =
                tokio::try_join!(reader_thread(parse(page.items)), self.page(&what, Some(token)))?;
            items.extend(parsed);
            page = next;
        }
        items.extend(parse(page.items).await?);
        Ok((items, page.metadata.resource_version.unwrap_or_default()))
    }

    async fn page(&self, what: &str, continue_token: Option<String>) -> Result<Page, Fault> {
        let params = ListParams { continue_token, ..self.filter.clone().limit(PAGE) };
        let request = |client: Client| {
            let request = Request::new((self.api)(client.clone()).resource_url()).list(&params);
            async move { client.request(request.map_err(kube::Error::BuildRequest)?).await }
        };
        self.connection.call(Direction::Read, what, request).await
    }

    pub async fn follow(
        self,
        source: Source,
        feed: &UnboundedSender<Feed>,
        wrap: fn(Delta<T>) -> Feed,
    ) {
        self.follow_and_confirm(source, None, feed, wrap).await;
    }

    /// Watches the objects and answers confirmation requests. After any failure it lists the
    /// objects again, so that those deleted while the watch was broken are removed.
    pub async fn follow_and_confirm(
        self,
        source: Source,
        confirmations: Option<&Confirmations>,
        feed: &UnboundedSender<Feed>,
        wrap: fn(Delta<T>) -> Feed,
    ) {
        let (mut last_pause, never_asked) = (None, Confirmations::default());
        let confirmations = confirmations.unwrap_or(&never_asked);
        loop {
            let emit = |delta| drop(feed.send(wrap(delta)));
            let began = Instant::now();
            let Err(fault) = self.list_and_watch(source, confirmations, emit).await;
            let pause = next_pause(last_pause, began.elapsed());
            let is_optional_and_denied =
                fault.kind == FaultKind::Denied && Source::OPTIONAL.contains(&source);
            let _ = feed.send(Feed::Broken(source, fault));
            sleep(if is_optional_and_denied { SILENCE } else { pause }).await;
            last_pause = Some(pause);
        }
    }

    async fn list_and_watch(
        &self,
        source: Source,
        confirmations: &Confirmations,
        emit: impl Fn(Delta<T>),
    ) -> Result<std::convert::Infallible, Fault> {
        let mut answered = confirmations.latest();
        let (items, mut version) = match &self.first_list {
            Some(list) => list().await?,
            None => self.versioned_list().await?,
        };
        let mut listed = Some(items);
        loop {
            let asked = confirmations.latest();
            let must_confirm = asked > answered;
            // Report the list only once the watch is open, so that a refused watch never looks
            // healthy.
            let opened = || {
                if let Some(items) = listed.take() {
                    emit(Delta::Reset(items));
                    confirmations.answer(source, answered);
                }
            };
            if must_confirm {
                let earliest_end = Instant::now() + Duration::from_secs(CONFIRM_SECONDS.into());
                self.watch(&mut version, CONFIRM_SECONDS, CONFIRM_SILENCE, opened, &emit).await?;
                // The stream also ends with no error if the connection is cut or the server shuts
                // down. So a watch that ended early confirms nothing, and is repeated.
                if Instant::now() < earliest_end {
                    sleep_until(earliest_end).await;
                    continue;
                }

                answered = asked;
                confirmations.answer(source, answered);
            } else {
                tokio::select! {
                    result = self.watch(&mut version, WATCH_SECONDS, SILENCE, opened, &emit) => result?,
                    () = confirmations.asked_after(answered) => {}
                }
            }
        }
    }

    /// Makes one watch request, which starts at `version` and lasts until the server ends it.
    async fn watch(
        &self,
        version: &mut String,
        seconds: u32,
        silence: Duration,
        opened: impl FnOnce(),
        emit: impl Fn(Delta<T>),
    ) -> Result<(), Fault> {
        let what = format!("watch {}", K::plural(&()));
        let params = WatchParams {
            label_selector: self.filter.label_selector.clone(),
            field_selector: self.filter.field_selector.clone(),
            ..WatchParams::default().timeout(seconds)
        };
        let broken = |error: kube::Error| match faults::classify(&error, Direction::Read, &what) {
            fault if fault.kind.is_transient() => Fault { kind: FaultKind::BrokenWatch, ..fault },
            fault => fault,
        };
        let silent = |_| {
            Fault::new(FaultKind::BrokenWatch, format!("{what}: the connection stopped responding"))
        };
        let request = |client| {
            let (api, version) = ((self.api)(client), version.clone());
            async move { api.watch(&params, &version).await }
        };
        let mut events = pin!(self.connection.call(Direction::Read, &what, request).await?);
        opened();
        while let Some(event) =
            timeout(silence, events.try_next()).await.map_err(silent)?.map_err(broken)?
        {
            let (object, delta): (K, fn(T) -> Delta<T>) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, Delta::Put),
                WatchEvent::Deleted(object) => (object, Delta::Remove),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => return Err(broken(kube::Error::Api(status))),
            };
            if let Some(latest) = object.resource_version() {
                *version = latest;
            }
            emit(delta((self.convert)(object)));
        }
        Ok(())
    }
}

/// The pause after a list and watch that `lasted` this long before it failed.
fn next_pause(last_pause: Option<Duration>, lasted: Duration) -> Duration {
    match last_pause {
        Some(last) if lasted < HEALTHY_AFTER => (last * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        _ => Duration::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_until_a_watch_has_been_healthy() {
        let mut last = None;
        let pauses = [0, 0, 1, 0, 0, 0, 0, 3600, 0].map(|seconds| {
            let pause = next_pause(last, Duration::from_secs(seconds));
            last = Some(pause);
            pause.as_millis()
        });
        assert_eq!(pauses, [0, 250, 500, 1000, 2000, 4000, 5000, 0, 250]);
    }
}
