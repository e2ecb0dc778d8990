//! Rolls that the release left unfinished are resumed, or aborted, to the end.
//!
//! Each fixture is the journal of a whole simulated roll, so its first records are what a crash
//! leaves. A test makes the writes of those records on a new simulated fleet, stores the records as
//! the release did, and starts today's driver. The simulator may name its machines and pods
//! differently now, so the copy of the journal gets today's names.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::fixture;
use crate::{
    clock::Clock,
    cluster::{Cluster, Listing, StateConfigMap, Store},
    driver::{Command, Handle, Purpose, Setup, Snapshot},
    fleet::{ClusterView, InstanceId},
    permit::Permit,
    roll::{Change, DriverSettings, Effect, Mode, Report, Scope},
    sim::Sim,
    yaml,
};

/// The release cuts the cluster's copy into parts of this size, and takes a shorter one as the last.
const PART_BYTES: usize = 32 * 1024;
const SECOND: SignedDuration = SignedDuration::from_secs(1);
/// In simulated time.
const PATIENCE: SignedDuration = SignedDuration::from_hours(2);

fn typed<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn line_of(record: &Value) -> String {
    let crc = crc32fast::hash(record.to_string().as_bytes());
    format!("{{\"format\":1,\"crc\":{crc},\"record\":{record}}}\n")
}

struct Released {
    name: &'static str,
    records: Vec<Value>,
    /// The ID, Node name and Node UID of each machine, in the order of their launch.
    machines: Vec<[Option<String>; 3]>,
}

/// The driver died after `records` records.
#[derive(Clone, Copy, Debug)]
struct Crash {
    records: usize,
    /// Whether the writes that had no outcome yet took effect.
    writes_arrived: bool,
}

impl Released {
    fn read(name: &'static str) -> Self {
        let record = |line| serde_json::from_str::<Value>(line).unwrap()["record"].take();
        let journal = fixture(&format!("rolls/{name}.jsonl"));
        let machines = serde_json::from_str(&fixture(&format!("rolls/{name}.machines.json")));
        Self { name, records: journal.lines().map(record).collect(), machines: machines.unwrap() }
    }

    fn settlement(&self, intent: &Value) -> Option<&Value> {
        self.records.iter().find(|each| each["event"] == "settled" && each["intent"] == *intent)
    }

    /// Around each write to the cloud, in each drain, and whenever AKS has moved on.
    fn crashes(&self) -> Vec<Crash> {
        let mut crashes = Vec::new();
        let mut add = |record: &Value, writes_arrived| {
            crashes.push(Crash { records: typed(&record["seq"]), writes_arrived })
        };
        for record in &self.records {
            if record["effect"]["on"] == "cloud" {
                add(record, false);
                add(record, true);
                add(self.settlement(&record["seq"]).unwrap(), true);
            } else if record["event"] == "pods_listed" || record["event"] == "pool_node_seen" {
                add(record, true);
            }
        }
        crashes
    }
}

struct World<'a> {
    released: &'a Released,
    setup: Setup,
    /// In the order of their launch.
    machines: Vec<InstanceId>,
    /// Today's name for each of the release's.
    names: BTreeMap<String, String>,
    _sim: Sim,
}

impl<'a> World<'a> {
    fn new(released: &'a Released) -> Self {
        let (file, started) = (format!("rolls/{}.yaml", released.name), &released.records[0]);
        let scenario = yaml::parse(&file, fixture(&file).as_bytes()).unwrap().remove(0);
        let sim = Sim::new(scenario, 1, Clock::scaled(typed(&started["at"]), 1.0));
        // The operator gives no flag again, so the roll's options have to come from its journal.
        let driver_settings = DriverSettings {
            driver: "operator".into(),
            mode: Mode::Auto,
            ..DriverSettings::default()
        };
        let setup = sim.setup(Scope::default(), driver_settings);
        Self { released, setup, machines: Vec::new(), names: BTreeMap::new(), _sim: sim }
    }

    fn cluster(&self) -> &dyn Cluster {
        self.setup.cluster.as_deref().unwrap()
    }

    async fn view(&self) -> ClusterView {
        let mut view = ClusterView::default();
        for listing in [Listing::Nodes, Listing::Pods] {
            view.apply(self.cluster().list(listing).await.unwrap());
        }
        view.bind(&self.setup.backends.fleet().await.unwrap());
        view
    }

    /// What a roll changes for a while, and has to put back.
    async fn settings(&self) -> Value {
        let (fleet, view) = (self.setup.backends.fleet().await.unwrap(), self.view().await);
        let groups = fleet.groups.iter().map(|group| {
            json!([group.min, group.target, group.max, group.members().count(), group.suspended])
        });
        let markers: Vec<_> = view.nodes().flat_map(|node| &node.markers).collect();
        json!({"groups": groups.collect::<Vec<_>>(), "marks": markers})
    }

    async fn learn_names(&mut self) {
        let (fleet, view) = (self.setup.backends.fleet().await.unwrap(), self.view().await);
        for machine in fleet.groups.iter().flat_map(|group| &group.instances) {
            if !self.machines.contains(&machine.id) {
                self.machines.push(machine.id.clone());
            }
        }
        for (released, id) in self.released.machines.iter().zip(&self.machines) {
            let node = view.node_of(id);
            let today: [Option<&str>; 3] = [
                Some(id.as_ref()),
                node.map(|node| node.name.as_ref()),
                node.map(|node| node.uid.as_ref()),
            ];
            let pairs = released.iter().zip(today);
            self.names.extend(pairs.filter_map(|(old, new)| Some((old.clone()?, new?.to_owned()))));
        }
    }

    /// `None` if it names a machine or a Node that is not there yet.
    fn renamed(&self, value: &Value) -> Option<Value> {
        let is_name = |text| self.released.machines.iter().flatten().flatten().any(|n| n == text);
        Some(match value {
            Value::String(text) if is_name(text) => json!(self.names.get(text)?),
            Value::Array(items) => items.iter().map(|x| self.renamed(x)).collect::<Option<_>>()?,
            Value::Object(fields) => {
                let field = |(key, field): (&String, _)| Some((key.clone(), self.renamed(field)?));
                Value::Object(fields.iter().map(field).collect::<Option<_>>()?)
            }
            other => other.clone(),
        })
    }

    async fn wait_a_second(&self, since: Timestamp, what: &Value) {
        assert!(self.setup.clock.now() < since + PATIENCE, "the simulator cannot follow {what}");
        self.setup.clock.sleep(SECOND).await;
    }

    /// Returns the operation that the write has begun, if any.
    async fn write(&self, effect: &Value) -> Option<Value> {
        let since = self.setup.clock.now();
        loop {
            let mut effect = effect.clone();
            if effect["change"]["do"] == "evict" {
                let view = self.view().await;
                let node = view.node_of(&typed(&effect["instance"]))?;
                let mut pods = view.pods_on(&node.name);
                effect["change"]["pod"] = json!(pods.find(|pod| !pod.deleting)?.reference());
            }
            let permit = Permit::new(self.setup.clock.clone(), Timestamp::MAX);
            let result = match typed(&effect) {
                Effect::Group { group, change } => {
                    self.setup
                        .backends
                        .get(self.setup.backends.ids()[0])
                        .unwrap()
                        .change(&permit, &group, &change)
                        .await
                }
                Effect::Cluster { change, .. } => self.cluster().change(&permit, &change).await,
            };
            match result {
                Ok(Change::Begun(operation)) => return Some(json!(operation)),
                Ok(_) => return None,
                Err(fault) => self.wait_a_second(since, &json!([effect, fault])).await,
            }
        }
    }

    /// Brings the fleet to where it was at the crash. Returns the journal that the crash left.
    async fn play_until(&mut self, crash: Crash) -> String {
        let (released, mut journal, mut operations) =
            (self.released, String::new(), BTreeMap::new());
        for (index, original) in released.records[..crash.records].iter().enumerate() {
            let at = typed(&original["at"]);
            self.setup.clock.sleep_until(at).await;
            let mut record = loop {
                self.learn_names().await;
                match self.renamed(original) {
                    Some(record) => break record,
                    None => self.wait_a_second(at, original).await,
                }
            };
            if let Some(settled) = released.settlement(&record["seq"]) {
                let is_open = typed::<usize>(&settled["seq"]) > crash.records;
                if settled["outcome"]["failed"].is_null() && (crash.writes_arrived || !is_open) {
                    operations.insert(index + 1, self.write(&record["effect"]).await);
                }
            } else if record["outcome"]["accepted"].is_object() {
                record["outcome"]["accepted"] = json!(operations[&typed(&record["intent"])]);
            } else if record["event"] == "boot_noted" {
                let view = self.view().await;
                record["boot"] = json!(view.node_of(&typed(&record["instance"])).unwrap().boot);
            }
            journal += &line_of(&record);
        }
        journal
    }

    fn part_name(&self, index: usize) -> String {
        let roll: String = typed(&self.released.records[0]["roll"]);
        format!("rollcage-roll-{roll}-{index:05}")
    }

    async fn store_in_cluster(&self, journal: &str) {
        for (index, part) in journal.as_bytes().chunks(PART_BYTES).enumerate() {
            let entries = [("journal".to_owned(), str::from_utf8(part).unwrap().to_owned())].into();
            let config_map = StateConfigMap {
                name: self.part_name(index),
                entries,
                ..StateConfigMap::default()
            };
            self.cluster().store(Store::ConfigMap(config_map)).await.unwrap();
        }
    }

    /// As the release would read it, since a partner may still run that.
    async fn journal_in_cluster(&self) -> String {
        let (config_maps, mut journal) =
            (self.cluster().config_maps().await.unwrap(), String::new());
        for part in (0..).map_while(|index| config_maps.get(&self.part_name(index))) {
            journal += &part.entries["journal"];
            if part.entries["journal"].len() <= PART_BYTES - char::MAX_LEN_UTF8 {
                break;
            }
        }
        journal
    }
}

async fn until(session: &mut Handle, wanted: impl Fn(&Snapshot) -> bool) -> Arc<Snapshot> {
    let deadline = session.clock.now() + PATIENCE;
    loop {
        let now = session.snapshot();
        if wanted(&now) || now.refusal.is_some() || session.clock.now() > deadline {
            return now;
        }
        session.clock.sleep(SECOND).await;
    }
}

/// Crashes the roll at each point, and checks that `purpose` then ends it and leaves nothing behind.
async fn finish_after_every_crash(name: &'static str, purpose: Purpose) {
    let released = Released::read(name);
    let crashes = released.crashes();
    assert!(crashes.len() > 3, "{crashes:?}");
    for (number, crash) in crashes.into_iter().enumerate() {
        let mut world = World::new(&released);
        let found = world.settings().await;
        let mut journal = world.play_until(crash).await;
        // A long note makes the first copy outgrow its part, and the second begin with two parts.
        if number < 2 {
            let text = "x".repeat(PART_BYTES - journal.len() - 200 + number * 1000);
            let (seq, at) = (crash.records + 1, world.setup.clock.now());
            let note = json!({"seq": seq, "at": at, "event": "noted", "by": "bob", "text": text});
            journal += &line_of(&note);
        }
        world.store_in_cluster(&journal).await;
        // Every other time a partner goes on, who has only the cluster's copy.
        if number % 2 == 0 {
            world.setup.store.write(&typed(&released.records[0]["roll"]), 0, &journal).unwrap();
        }

        let mut session = Handle::spawn(world.setup.clone());
        until(&mut session, |now| now.loaded).await;
        session.send(Command::Drive { purpose, take_over: None });
        let has_stopped =
            |now: &Snapshot| now.roll.as_ref().is_some_and(|r| r.is_over() || r.hold.is_some());
        let last = until(&mut session, has_stopped).await;
        let context = format!("{name}, {crash:?}: {:?} {:#?}", last.refusal, last.log);
        session.stop(typed(&json!("quit"))).await;

        let report = json!(Report::of(last.roll.as_ref().expect(&context), &[]));
        let outcome = if purpose == Purpose::Abort { "aborted" } else { "complete" };
        assert_eq!(report["outcome"], outcome, "{context}");
        assert_eq!(report["inPlace"], json!([]), "{context}");
        let whole = world.journal_in_cluster().await;
        assert!(whole.starts_with(&journal), "{context}");
        assert!(whole.lines().last().unwrap().contains(r#""event":"ended""#), "{context}");

        // Long enough for the Nodes of terminated machines to go.
        world.setup.clock.sleep(SECOND * 90).await;
        assert_eq!(world.settings().await, found, "{context}");
        if purpose != Purpose::Abort {
            let planned = released.records[0]["plan"]["groups"][0]["picks"].as_array().unwrap();
            assert_eq!([&report["done"], &report["total"]], [planned.len(); 2], "{context}");
            let mut next = Handle::spawn(world.setup.clone());
            let preview = until(&mut next, |now| now.loaded).await.preview.clone();
            let selection = json!(preview.expect(&context).expect(&context).selection);
            assert_eq!(
                json!([selection["groups"], selection["left"]]),
                json!([[], []]),
                "{context}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_surge_on_aws_is_resumed() {
    finish_after_every_crash("aws-surge", Purpose::Resume).await;
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_surge_on_aws_is_aborted() {
    finish_after_every_crash("aws-surge", Purpose::Abort).await;
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_reimage_on_azure_is_resumed() {
    finish_after_every_crash("azure-reimage", Purpose::Resume).await;
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_upgrade_of_an_aks_pool_is_resumed() {
    finish_after_every_crash("aks-pool", Purpose::Resume).await;
}
