//! The `get --watch` command. It carries on with another agent if the first one stops.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use http::Method;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use shoal_model::{Event, Name};
use tokio::time::{Instant, sleep, timeout};

use super::read::{fetch, tabulate};
use crate::api_client::{ApiClient, is_not_found, is_transient, read};
use crate::args::{Format, Global, Kind};
use crate::output::{note, print, tables};

const GAP: Duration = Duration::from_millis(500);
/// Rest this many times as long as a poll took, so that a long list does not load the agent.
const IDLE_TO_POLL_RATIO: u32 = 9;
/// After this long with no event, check that the agent still answers.
const QUIET: Duration = Duration::from_secs(10);
/// At this many events, the watch lists them afresh and forgets those that the cluster has dropped.
const REMEMBERED_EVENTS: usize = 50_000;

struct Watch {
    api: ApiClient,
    format: Format,
    kind: Kind,
    name: Option<Name>,
    has_begun: bool,
    has_header: bool,
    objects: BTreeMap<String, Value>,
    /// The count at which each event was last printed.
    events: HashMap<String, u64>,
}

pub(super) async fn watch(global: &Global, kind: Kind, name: Option<Name>) -> Result<()> {
    let mut watch = Watch {
        api: ApiClient::connect(global)?,
        format: global.output,
        kind,
        name,
        has_begun: false,
        has_header: false,
        objects: BTreeMap::new(),
        events: HashMap::new(),
    };
    let mut is_lost = false;
    loop {
        let began = Instant::now();
        let outcome = if kind == Kind::Event { watch.stream().await } else { watch.poll().await };
        let was_lost = std::mem::replace(&mut is_lost, outcome.is_err());
        match outcome {
            Err(error) if !watch.has_begun || !is_transient(&error) => return Err(error),
            Err(error) if !was_lost => note(format!("note: {error:#}; trying again")),
            Ok(()) if kind != Kind::Event => sleep(began.elapsed() * IDLE_TO_POLL_RATIO).await,
            _ => {}
        }
        sleep(GAP).await;
    }
}

impl Watch {
    /// Prints what has changed since the last poll.
    async fn poll(&mut self) -> Result<()> {
        let items = match fetch(&self.api, self.kind, self.name.clone(), None).await {
            Err(error) if self.has_begun && is_not_found(&error) => Vec::new(),
            outcome => match outcome? {
                mut page if page["items"].is_array() => {
                    serde_json::from_value(page["items"].take())?
                }
                object => vec![object],
            },
        };
        self.has_begun = true;
        let (mut gone, mut changes) = (std::mem::take(&mut self.objects), Vec::new());
        for (at, item) in items.iter().enumerate() {
            let key = format!("{} {}", item["name"], item["uid"]);
            match gone.remove(&key) {
                None => changes.push(("added", at)),
                Some(old) if without_timestamps(&old) != without_timestamps(item) => {
                    changes.push(("changed", at))
                }
                Some(_) => {}
            }
            self.objects.insert(key, item.clone());
        }
        for object in gone.values() {
            print(match self.format {
                Format::Json => json!({ "type": "deleted", "object": object }).to_string(),
                Format::Table => format!("{} is gone", object["name"].as_str().unwrap_or("it")),
            })?;
        }
        if self.format == Format::Json {
            let line =
                |(word, at): &(_, usize)| print(json!({ "type": word, "object": items[*at] }));
            return changes.iter().try_for_each(line);
        } else if changes.is_empty() {
            return Ok(());
        } else if matches!(self.kind, Kind::Policy | Kind::Cluster) {
            return print(tabulate(self.kind, &items[0])? + "\n");
        }
        // Lay out every row, not just the changed ones, so that the columns keep their widths.
        let table = tabulate(self.kind, &json!({ "items": items }))?;
        self.print_rows(&table, changes.iter().map(|(_, at)| *at))
    }

    fn print_rows(&mut self, table: &str, rows: impl Iterator<Item = usize>) -> Result<()> {
        let lines: Vec<_> = table.lines().collect();
        let header = (!std::mem::replace(&mut self.has_header, true)).then_some(0);
        header
            .into_iter()
            .chain(rows.map(|at| at + 1))
            .filter_map(|at| lines.get(at))
            .try_for_each(print)
    }

    /// Prints events until the stream ends. The stream is opened before past events are listed, so
    /// that no event is missed.
    async fn stream(&mut self) -> Result<()> {
        let about = self.name.as_ref().map(|name| format!("&name={name}")).unwrap_or_default();
        let path = format!("events?watch=true{about}");
        let mut body = self.api.open(Method::GET, &path, None).await?.into_body();
        let agent = self.api.current_url();
        let past = fetch(&self.api, Kind::Event, self.name.clone(), None).await?;
        self.has_begun = true;
        let past: Vec<Event> = read(&past["items"])?;
        let kept: HashSet<_> = past.iter().map(|event| &event.id).collect();
        self.events.retain(|id, _| kept.contains(id));
        self.print_events(past)?;
        let mut text = Vec::new();
        while self.api.current_url() == agent && self.events.len() < REMEMBERED_EVENTS {
            let Ok(frame) = timeout(QUIET, body.frame()).await else {
                self.api.get("info").await?;
                continue;
            };
            let Some(Ok(frame)) = frame else { break };
            text.extend(frame.data_ref().into_iter().flatten());
            let whole = text.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            let events = serde_json::Deserializer::from_slice(&text[..whole]).into_iter();
            self.print_events(events.collect::<Result<_, _>>()?)?;
            text.drain(..whole);
        }
        Ok(())
    }

    fn print_events(&mut self, mut events: Vec<Event>) -> Result<()> {
        events.retain(|event| {
            let printed = self.events.entry(event.id.clone()).or_default();
            std::mem::replace(printed, event.count.max(*printed)) < event.count
        });
        match self.format {
            _ if events.is_empty() => Ok(()),
            Format::Json => events.iter().try_for_each(|event| print(json!(event))),
            Format::Table => self.print_rows(&tables::events(&events), 0..events.len()),
        }
    }
}

/// Returns the object without its conditions' timestamps, which can move when nothing has changed.
fn without_timestamps(object: &Value) -> Value {
    let mut object = object.clone();
    let conditions = object.pointer_mut("/status/conditions").and_then(Value::as_array_mut);
    for condition in conditions.into_iter().flatten().filter_map(Value::as_object_mut) {
        condition.retain(|key, _| !key.ends_with("_at"));
    }
    object
}
