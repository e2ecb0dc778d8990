//! A fake AWS: moto behind a proxy. The proxy logs each call, corrects what moto gets wrong, and
//! can return scripted replies.

use std::{
    collections::BTreeMap,
    fmt,
    path::Path,
    sync::{Arc, Mutex, OnceLock, Weak},
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use futures::future::BoxFuture;
use regex::Regex;
use serde_json::Value;

use super::{
    Backend, CLUSTER, Kube, Rollcage, eventually,
    kubelets::{Host, Kubelets},
    observer::{Observer, is_announced, is_empty},
    process::{Server, free_port},
};

const REGION: &str = "eu-west-1";
const NO_REFRESHES: &str = "<DescribeInstanceRefreshesResponse><DescribeInstanceRefreshesResult><InstanceRefreshes/></DescribeInstanceRefreshesResult></DescribeInstanceRefreshesResponse>";

#[derive(Clone, Debug)]
pub struct Call {
    parameters: BTreeMap<String, String>,
    /// The ID of the access key that signed the call.
    pub key: String,
}

impl Call {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub fn action(&self) -> &str {
        &self.parameters["Action"]
    }

    pub fn is_write(&self) -> bool {
        !self.action().starts_with("Describe")
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.action())?;
        self.parameters
            .iter()
            .filter(|(name, _)| !matches!(name.as_str(), "Action" | "Version"))
            .try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

pub enum Reply {
    Pass,
    Body(String),
    Error(u16, &'static str),
    /// Passes the call to moto, and edits its reply with this function.
    Edit(Box<dyn FnOnce(String) -> String + Send>),
    /// The call takes effect, and no answer ever comes.
    Lose,
    /// Runs this future, and then passes the call to moto.
    After(BoxFuture<'static, ()>),
}

#[derive(Clone, Debug)]
pub struct Group {
    pub sizes: [String; 3],
    pub members: Vec<String>,
    pub suspended: Vec<String>,
}

/// The facts about a machine that never change.
#[derive(Clone)]
struct Machine {
    group: String,
    address: Option<String>,
}

type Script = Box<dyn FnMut(&Call) -> Reply + Send>;

pub struct Cloud {
    moto_port: u16,
    port: u16,
    http: reqwest::Client,
    script: Mutex<Script>,
    calls: Mutex<Vec<Call>>,
    /// The current version of all launch templates, and the version that each machine was launched
    /// from.
    versions: Mutex<(u32, BTreeMap<String, u32>)>,
    /// The current version of each group's template, where that is published by itself.
    own_versions: Mutex<BTreeMap<String, u32>>,
    running: Mutex<BTreeMap<String, String>>,
    machines: Mutex<BTreeMap<String, Machine>>,
    pub kubelets: Kubelets,
    kube: OnceLock<Kube>,
    pub observer: Mutex<Observer>,
    found: Mutex<BTreeMap<String, Group>>,
    /// moto is not safe to call from two threads.
    turn: tokio::sync::Mutex<()>,
    _moto: Server,
}

pub fn xml_values(xml: &str, tag: &str) -> Vec<String> {
    let pieces = xml.split(&format!("<{tag}>")).skip(1).map(String::from).collect::<Vec<_>>();
    pieces
        .iter()
        .map(|piece| piece.split(&format!("</{tag}>")).next().unwrap().to_owned())
        .collect()
}

impl Cloud {
    pub fn script(&self, script: impl FnMut(&Call) -> Reply + Send + 'static) {
        *self.script.lock().unwrap() = Box::new(script);
    }

    /// Each running machine's zone.
    pub fn running(&self) -> BTreeMap<String, String> {
        self.running.lock().unwrap().clone()
    }

    async fn forward(&self, authorization: &str, body: String) -> (StatusCode, String) {
        let request = self
            .http
            .post(format!("http://127.0.0.1:{}/", self.moto_port))
            .header("authorization", authorization);
        let reply = request
            .header("content-type", "application/x-www-form-urlencoded")
            .body(body)
            .send()
            .await
            .unwrap();
        (reply.status(), reply.text().await.unwrap())
    }

    async fn ask(&self, service: &str, query: &str) -> String {
        let version = match service {
            "ec2" => "2016-11-15",
            "autoscaling" => "2011-01-01",
            _ if query.contains("Target") => "2015-12-01",
            _ => "2012-06-01",
        };
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential=lab/20260101/{REGION}/{service}/aws4_request, SignedHeaders=host, Signature=0"
        );
        let query = query.split_whitespace().collect::<Vec<_>>().join("&");
        let (status, body) =
            self.forward(&authorization, format!("{query}&Version={version}")).await;
        assert!(status.is_success(), "{query}: {body}");
        body
    }

    /// Calls moto directly, without scripts or checks. Separate the parameters with white space.
    pub async fn call(&self, service: &str, query: &str) -> String {
        let _turn = self.turn.lock().await;
        let body = self.ask(service, query).await;
        self.take_stock().await;
        body
    }

    async fn take_stock(&self) {
        let xml = self.ask("ec2", "Action=DescribeInstances Filter.1.Name=instance-state-name Filter.1.Value.1=running").await;
        let zone = xml_values(&xml, "availabilityZone").pop().unwrap_or_default();
        let ids = xml_values(&xml, "instanceId");
        for id in &ids {
            if !self.machines.lock().unwrap().contains_key(id) {
                let machine = self.describe(id).await;
                self.machines.lock().unwrap().insert(id.clone(), machine);
            }
        }
        let (current, launched) = &mut *self.versions.lock().unwrap();
        for id in &ids {
            let own = self
                .own_versions
                .lock()
                .unwrap()
                .get(&self.machines.lock().unwrap()[id].group)
                .copied();
            launched.entry(id.clone()).or_insert(own.unwrap_or(*current));
        }
        *self.running.lock().unwrap() = ids.into_iter().map(|id| (id, zone.clone())).collect();
    }

    async fn describe(&self, id: &str) -> Machine {
        let xml = self.ask("ec2", &format!("Action=DescribeInstances InstanceId.1={id}")).await;
        let mut tags = xml_values(&xml, "key").into_iter().zip(xml_values(&xml, "value"));
        let group = tags.find(|(key, _)| key == "aws:autoscaling:groupName");
        Machine {
            group: group.unwrap_or_default().1,
            address: xml_values(&xml, "privateIpAddress").pop(),
        }
    }

    /// The name of a running machine's Node.
    pub fn node_of(&self, id: &str) -> Option<String> {
        self.hosts().into_iter().find(|(_, host)| host.machine == id).map(|(name, _)| name)
    }

    /// Corrects the launch template versions in a reply. moto reports version 1 for every machine.
    fn correct_versions(&self, xml: &str) -> String {
        static VERSION: OnceLock<Regex> = OnceLock::new();
        let (version, launched) = (
            VERSION.get_or_init(|| Regex::new("<Version>[^<]*</Version>").unwrap()),
            &self.versions.lock().unwrap().1,
        );
        let members = xml.split_inclusive("<member>").map(|piece| {
            let (own, rest) = piece.split_at(piece.find("</member>").unwrap_or(0));
            match xml_values(own, "InstanceId").first().and_then(|id| launched.get(id)) {
                Some(number) => format!(
                    "{}{rest}",
                    version.replace(own, format!("<Version>{number}</Version>"))
                ),
                None => piece.to_owned(),
            }
        });
        members.collect()
    }

    /// Adds a group as kOps would create it. Each entry of `more` adds a parameter to the call, or
    /// replaces the parameter with the same name.
    pub async fn add_group(&self, name: &str, role: &str, size: u32, more: &[&str]) {
        let image =
            "LaunchTemplateData.ImageId=ami-12c6146b LaunchTemplateData.InstanceType=t3.large";
        self.call("ec2", &format!("Action=CreateLaunchTemplate LaunchTemplateName={name} {image} LaunchTemplateData.UserData=c2VjcmV0LW9mLXYx")).await;
        let tags = [
            ("KubernetesCluster", CLUSTER),
            ("kops.k8s.io/instancegroup", name),
            (&format!("k8s.io/role/{role}"), "1"),
        ];
        let tags = tags.iter().zip(1..).map(|((key, value), n)| format!(" Tags.member.{n}.Key={key} Tags.member.{n}.Value={value} Tags.member.{n}.PropagateAtLaunch=true"));
        let usual = format!(
            "Action=CreateAutoScalingGroup AutoScalingGroupName={name}.{CLUSTER} MinSize={size} MaxSize={size} DesiredCapacity={size}
             LaunchTemplate.LaunchTemplateName={name} LaunchTemplate.Version=$Latest AvailabilityZones.member.1={REGION}a{}",
            tags.collect::<String>()
        );
        let parameters: BTreeMap<_, _> = usual
            .split_whitespace()
            .chain(more.iter().copied())
            .map(|each| each.split_once('=').unwrap())
            .collect();
        let given = parameters.iter().filter(|(_, value)| !value.is_empty());
        self.call(
            "autoscaling",
            &given.map(|(name, value)| format!("{name}={value} ")).collect::<String>(),
        )
        .await;
    }

    /// Creates a new version of every launch template, with another image and instance type. It has
    /// no user data, because moto cannot launch a later version that has any.
    pub async fn publish(&self) {
        for name in xml_values(
            &self.call("ec2", "Action=DescribeLaunchTemplates").await,
            "launchTemplateName",
        ) {
            let data =
                "LaunchTemplateData.ImageId=ami-1812bb61 LaunchTemplateData.InstanceType=t3.xlarge";
            self.call(
                "ec2",
                &format!("Action=CreateLaunchTemplateVersion LaunchTemplateName={name} {data}"),
            )
            .await;
        }
        self.versions.lock().unwrap().0 += 1;
    }

    /// Like `publish`, for one group.
    pub async fn publish_for(&self, name: &str) {
        let data =
            "LaunchTemplateData.ImageId=ami-1812bb61 LaunchTemplateData.InstanceType=t3.large";
        self.call(
            "ec2",
            &format!("Action=CreateLaunchTemplateVersion LaunchTemplateName={name} {data}"),
        )
        .await;
        *self.own_versions.lock().unwrap().entry(format!("{name}.{CLUSTER}")).or_insert(1) += 1;
    }

    /// The version of the template that the machine was launched from.
    pub fn version_of(&self, id: &str) -> u32 {
        self.versions.lock().unwrap().1[id]
    }

    pub async fn arm(&self) {
        let found = self.groups().await;
        self.observer.lock().unwrap().found =
            found.values().flat_map(|each| each.members.clone()).collect();
        *self.found.lock().unwrap() = found;
    }

    pub fn expect_to_shrink(&self) {
        self.observer.lock().unwrap().unavailable = usize::MAX;
    }

    pub fn assert_no_breach(&self) {
        self.observer.lock().unwrap().assert_no_breach();
    }

    /// Checks the invariants just before a write reaches the cloud.
    async fn judge(&self, kube: &Kube, call: &Call) {
        let check = |holds, breach: &str| {
            self.observer.lock().unwrap().check(holds, format!("{call} {breach}"))
        };
        check(is_announced(kube).await, "is not an open write in the cluster copy");
        if let Some(size) = call.get("DesiredCapacity") {
            let group = &self.groups().await[call.get("AutoScalingGroupName").unwrap()];
            check(size.parse::<usize>().unwrap() >= group.members.len(), "lowers the capacity");
        }
        let victim = call.get("InstanceId").or(call.get("InstanceId.1"));
        if let Some(id) = victim.filter(|_| call.action().starts_with("Terminate")) {
            self.observer.lock().unwrap().destroyed.push(id.to_owned());
            let node = self.node_of(id).unwrap_or(format!("node-{id}"));
            check(is_empty(kube, &node).await, "destroys a workload");
        }
    }

    pub async fn groups(&self) -> BTreeMap<String, Group> {
        let mut groups = BTreeMap::new();
        for name in xml_values(
            &self.call("autoscaling", "Action=DescribeAutoScalingGroups").await,
            "AutoScalingGroupName",
        ) {
            let xml = self
                .call(
                    "autoscaling",
                    &format!(
                        "Action=DescribeAutoScalingGroups AutoScalingGroupNames.member.1={name}"
                    ),
                )
                .await;
            let sizes =
                ["MinSize", "DesiredCapacity", "MaxSize"].map(|tag| xml_values(&xml, tag).concat());
            groups.insert(
                name,
                Group {
                    sizes,
                    members: xml_values(&xml, "InstanceId"),
                    suspended: xml_values(&xml, "ProcessName"),
                },
            );
        }
        groups
    }
}

async fn serve(
    State(cloud): State<Weak<Cloud>>,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let cloud = cloud.upgrade().unwrap();
    let mut parameters = form_urlencoded::parse(body.as_bytes()).into_owned().collect();
    // Only Service Quotas uses JSON. moto has no quotas for EC2.
    let is_json = headers.contains_key("x-amz-target");
    if is_json {
        parameters = [("Action".to_owned(), "DescribeQuota".to_owned())].into();
    }
    let authorization = headers["authorization"].to_str().unwrap();
    // This login has no rights in EKS. The module `eks` has one that does.
    if authorization.contains("/eks/") {
        return (
            StatusCode::FORBIDDEN,
            r#"{"__type":"AccessDeniedException","message":"not authorized"}"#.to_owned(),
        );
    }
    let key = authorization.split(['=', '/']).nth(1).unwrap().to_owned();
    let call = Call { parameters, key };
    let mut reply = (cloud.script.lock().unwrap())(&call);
    if let Reply::After(work) = reply {
        // Use a separate task, so that the work finishes even if the caller disconnects.
        tokio::spawn(work).await.unwrap();
        reply = Reply::Pass;
    }
    let answer = match reply {
        Reply::Pass if call.action() == "DescribeInstanceRefreshes" => {
            Some((StatusCode::OK, NO_REFRESHES.to_owned()))
        }
        Reply::Pass if is_json => Some((
            StatusCode::BAD_REQUEST,
            r#"{"__type":"NoSuchResourceException","message":"No such quota."}"#.to_owned(),
        )),
        Reply::Body(body) => Some((StatusCode::OK, body)),
        Reply::Error(status, code) => {
            let error = format!("<Error><Code>{code}</Code><Message>scripted</Message></Error>");
            let body = match authorization.contains("/ec2/") {
                true => format!("<Response><Errors>{error}</Errors></Response>"),
                false => format!("<ErrorResponse>{error}</ErrorResponse>"),
            };
            Some((StatusCode::from_u16(status).unwrap(), body))
        }
        reply => {
            if let Some(kube) = cloud.kube.get().filter(|_| call.is_write()) {
                cloud.judge(kube, &call).await;
            }
            let _turn = cloud.turn.lock().await;
            let (status, body) = cloud.forward(authorization, body).await;
            if call.is_write() {
                cloud.take_stock().await;
            }
            match (reply, cloud.correct_versions(&body)) {
                (Reply::Lose, _) => None,
                (Reply::Edit(edit), body) => Some((status, edit(body))),
                (_, body) => Some((status, body)),
            }
        }
    };
    cloud.calls.lock().unwrap().push(call);
    drop(cloud);
    match answer {
        Some(answer) => answer,
        None => std::future::pending().await,
    }
}

impl Backend for Cloud {
    async fn start(folder: &Path) -> Arc<Self> {
        let (moto_port, listener) =
            (free_port(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
        let cloud = Arc::new(Self {
            moto_port,
            port: listener.local_addr().unwrap().port(),
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            script: Mutex::new(Box::new(|_| Reply::Pass)),
            calls: Mutex::default(),
            versions: Mutex::new((1, BTreeMap::new())),
            running: Mutex::default(),
            own_versions: Mutex::default(),
            machines: Mutex::default(),
            kubelets: Kubelets::default(),
            kube: OnceLock::new(),
            observer: Mutex::default(),
            found: Mutex::default(),
            turn: tokio::sync::Mutex::new(()),
            _moto: Server::start(folder, &format!("moto_server -H 127.0.0.1 -p {moto_port}")),
        });
        let proxy = Router::new().fallback(serve).with_state(Arc::downgrade(&cloud));
        tokio::spawn(async { axum::serve(listener, proxy).await });
        eventually("moto listens", async || {
            tokio::net::TcpStream::connect(("127.0.0.1", moto_port)).await.is_ok()
        })
        .await;
        cloud.call("ec2", "Action=DescribeInstances").await;
        cloud
    }

    fn rollcage(&self, home: &Path, arguments: &str) -> Rollcage {
        Rollcage::new(home, arguments)
            .env("AWS_ENDPOINT_URL", &format!("http://127.0.0.1:{}", self.port))
            .env("AWS_ACCESS_KEY_ID", "lab")
            .env("AWS_SECRET_ACCESS_KEY", "secret-of-aws")
            .env("AWS_SESSION_TOKEN", "secret-of-the-session")
    }

    fn observe(&self, kube: Kube) {
        self.kube.get_or_init(|| kube);
    }

    fn writes(&self) -> Vec<String> {
        self.calls
            .lock()
            .unwrap()
            .iter()
            .filter(|call| call.is_write())
            .map(ToString::to_string)
            .collect()
    }

    fn hosts(&self) -> BTreeMap<String, Host> {
        let host = |(id, zone): (String, String)| {
            let labels = BTreeMap::from([("topology.kubernetes.io/zone".to_owned(), zone.clone())]);
            let provider_id = format!("aws:///{zone}/{id}");
            let Machine { group, address } = self.machines.lock().unwrap()[&id].clone();
            let (boot, version) = (Some(id.clone()), "v1.34.1".to_owned());
            (
                format!("node-{id}"),
                Host {
                    machine: id,
                    group,
                    address,
                    provider_id,
                    boot,
                    version,
                    labels,
                    patch: None,
                },
            )
        };
        self.kubelets.report(self.running().into_iter().map(host).collect())
    }

    fn sample(&self, nodes: &[Value], pods: &[Value]) {
        self.observer.lock().unwrap().sample(nodes, pods, self.running().len());
    }

    async fn outdate(&self) {
        self.publish().await;
        self.arm().await;
    }

    fn assert_every_machine_replaced_once(&self) {
        self.observer.lock().unwrap().assert_each_destroyed_once();
    }

    async fn assert_as_found(&self) {
        self.assert_no_breach();
        let shape = |groups: &BTreeMap<String, Group>| {
            let shape =
                |each: &Group| (each.sizes.clone(), each.members.len(), each.suspended.clone());
            groups.values().map(shape).collect::<Vec<_>>()
        };
        let now = self.groups().await;
        assert_eq!(shape(&now), shape(&self.found.lock().unwrap()));
        let members: usize = now.values().map(|group| group.members.len()).sum();
        assert_eq!(self.running().len(), members, "a machine is left outside the groups");
    }
}
