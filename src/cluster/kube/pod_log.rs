//! Reads a container's log through the API server.

use futures::{AsyncBufReadExt, AsyncReadExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::LogParams};
use tokio::sync::mpsc::Sender;

use super::{connection::Connection, faults::Direction};
use crate::fleet::{Fault, FaultKind, LogSource};

/// A longer line is split, so that a log with no line ends cannot use up the memory.
const LONGEST_LINE: u64 = 4096;

pub async fn read(
    connection: &Connection,
    source: &LogSource,
    lines: Sender<String>,
) -> Result<(), Fault> {
    let params = LogParams {
        container: Some(source.container.clone()),
        follow: !source.previous,
        previous: source.previous,
        tail_lines: Some(LogSource::FIRST_LINES as i64),
        ..LogParams::default()
    };
    let open = |client| async {
        Api::<Pod>::namespaced(client, &source.pod.namespace)
            .log_stream(&source.pod.name, &params)
            .await
    };
    let mut stream =
        Box::pin(connection.call_keeping_login(Direction::Read, "get pods/log", open).await?);
    loop {
        let mut line = Vec::new();
        let length = (&mut stream).take(LONGEST_LINE).read_until(b'\n', &mut line).await;
        if length.map_err(|error| {
            Fault::new(FaultKind::Unreachable, format!("the log was cut off: {error}"))
        })? == 0
        {
            return Ok(());
        }
        let text = anstream::adapter::strip_str(&String::from_utf8_lossy(&line)).to_string();
        if lines.send(text.trim_end().replace('\t', "    ")).await.is_err() {
            return Ok(());
        }
    }
}
