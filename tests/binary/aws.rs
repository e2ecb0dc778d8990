//! Tests the AWS backend through the real SDK. It uses moto, and scripted replies for what moto
//! lacks.

use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::{BRISK, Backend, CLUSTER, Cloud, Finished, Reply, xml_values};

pub struct Account {
    pub cloud: Arc<Cloud>,
    pub home: TempDir,
}

impl Account {
    pub async fn new() -> Self {
        let home = TempDir::new().unwrap();
        Self { cloud: Cloud::start(home.path()).await, home }
    }

    pub async fn run(&self, arguments: &str) -> Finished {
        self.cloud
            .rollcage(self.home.path(), &format!("{arguments} --cloudonly --region=eu-west-1"))
            .env("KOPS_CLUSTER_NAME", CLUSTER)
            .run()
            .await
    }

    /// Each group's name, with the status and reason of its first machine.
    pub async fn verdicts(&self) -> Value {
        let status = self.run("status -o json").await.expect(0, &[]).json();
        let groups = status["groups"].as_array().unwrap().iter();
        groups
            .map(|group| {
                (
                    group["name"].as_str().unwrap(),
                    json!([group["instances"][0]["status"], group["instances"][0]["reason"]]),
                )
            })
            .collect()
    }
}

pub fn result(action: &str, content: &str) -> Reply {
    Reply::Body(format!(
        "<{action}Response><{action}Result>{content}</{action}Result></{action}Response>"
    ))
}

pub fn member(id: &str, state: &str, template: &str, version: u32) -> String {
    format!(
        "<member><InstanceId>{id}</InstanceId><LifecycleState>{state}</LifecycleState><InstanceType>t3.large</InstanceType>
         <LaunchTemplate><LaunchTemplateName>{template}</LaunchTemplateName><Version>{version}</Version></LaunchTemplate></member>"
    )
}

pub fn group(name: &str, launches: &str, member: &str) -> String {
    format!(
        "<member><AutoScalingGroupName>{name}</AutoScalingGroupName><DesiredCapacity>1</DesiredCapacity>{launches}<Instances>{member}</Instances>
         <Tags><member><Key>KubernetesCluster</Key><Value>{CLUSTER}</Value></member></Tags></member>"
    )
}

/// Also tests pagination: the groups are returned in two pages.
#[tokio::test]
#[ignore = "needs the lab"]
async fn every_version_form_is_resolved_in_plain_mixed_and_override_templates() {
    let account = Account::new().await;
    account.cloud.add_group("base", "node", 0, &[]).await;
    account.cloud.add_group("other", "node", 0, &[]).await;
    account.cloud.publish().await;
    account.cloud.publish().await;
    let (mut groups, mut expected) = (Vec::new(), json!({}));
    for (form, wanted) in [("$Latest", 3), ("$Default", 1), ("2", 2)] {
        let spec = |template| {
            format!("<LaunchTemplateName>{template}</LaunchTemplateName><Version>{form}</Version>")
        };
        let mixed = |overrides: String| {
            format!(
                "<MixedInstancesPolicy><LaunchTemplate><LaunchTemplateSpecification>{}</LaunchTemplateSpecification>{overrides}</LaunchTemplate></MixedInstancesPolicy>",
                spec("base")
            )
        };
        let own = format!(
            "<Overrides><member><InstanceType>t3.large</InstanceType><LaunchTemplateSpecification>{}</LaunchTemplateSpecification></member></Overrides>",
            spec("other")
        );
        let shapes = [
            ("plain", format!("<LaunchTemplate>{}</LaunchTemplate>", spec("base")), "base"),
            ("mixed", mixed(String::new()), "base"),
            ("override", mixed(own), "other"),
        ];
        for ((shape, launches, template), has) in
            shapes.iter().flat_map(|shape| (1..=3).map(move |has| (shape, has)))
        {
            let name = format!("{shape}-{form}-{has}");
            groups.push(group(
                &name,
                launches,
                &member(&format!("i-{}", groups.len()), "InService", template, has),
            ));
            let label = if *shape == "override" {
                format!("template v{wanted} + template v{wanted}")
            } else {
                format!("template v{wanted}")
            };
            expected[name] = if has == wanted {
                json!(["UpToDate", label])
            } else {
                json!(["NeedsUpdate", format!("template v{has}, group wants v{wanted}")])
            };
        }
    }
    account.cloud.script(move |call| match (call.action(), call.get("NextToken")) {
        (action @ "DescribeAutoScalingGroups", None) => result(
            action,
            &format!(
                "<AutoScalingGroups>{}</AutoScalingGroups><NextToken>2</NextToken>",
                groups[..9].concat()
            ),
        ),
        (action @ "DescribeAutoScalingGroups", Some("2")) => result(
            action,
            &format!("<AutoScalingGroups>{}</AutoScalingGroups>", groups[9..].concat()),
        ),
        _ => Reply::Pass,
    });
    assert_eq!(account.verdicts().await, expected);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn differences_are_shown_field_by_field_and_a_parameter_image_is_followed() {
    let account = Account::new().await;
    account.cloud.add_group("nodes", "node", 1, &[]).await;
    for (now, status) in [("ami-12c6146b", "UpToDate"), ("ami-0new", "NeedsUpdate")] {
        account.cloud.script(move |call| {
            let image = if call.get("ResolveAlias") == Some("true") {
                now
            } else {
                "resolve:ssm:/images/node"
            };
            match call.action() {
                "DescribeLaunchTemplateVersions" => {
                    Reply::Edit(Box::new(move |xml| xml.replace("ami-12c6146b", image)))
                }
                _ => Reply::Pass,
            }
        });
        assert_eq!(account.verdicts().await["nodes"][0], status);
    }

    account.cloud.script(|call| {
        if call.action() == "DescribeInstanceRefreshes" {
            Reply::Body("not XML".to_owned())
        } else {
            Reply::Pass
        }
    });
    account.cloud.publish().await;
    account.cloud.call("autoscaling", "Action=CreateLaunchConfiguration LaunchConfigurationName=lc1 ImageId=ami-12c6146b InstanceType=t3.large").await;
    account
        .cloud
        .add_group(
            "legacy",
            "node",
            1,
            &[
                "LaunchTemplate.LaunchTemplateName=",
                "LaunchTemplate.Version=",
                "LaunchConfigurationName=lc1",
            ],
        )
        .await;
    let status = account
        .run("status -o json")
        .await
        .expect(0, &["Cannot check whether an Instance Refresh is running"]);
    let differences = json!([
        "image ami-12c6146b -> ami-1812bb61",
        "type t3.large -> t3.xlarge",
        "user data changed"
    ]);
    assert_eq!(status.json()["groups"][1]["instances"][0]["differences"], differences);
    assert!(!status.stdout.contains("c2VjcmV0") && !status.stdout.contains("secret-of"));
    assert_eq!(account.verdicts().await["legacy"], json!(["UpToDate", "launch configuration lc1"]));
    let older = |xml: String| {
        xml.split_inclusive("<Instances>")
            .map(|piece| {
                piece.split_once("</Instances>").map_or(piece.to_owned(), |(own, rest)| {
                    format!("{}</Instances>{rest}", own.replace("lc1", "lc0"))
                })
            })
            .collect()
    };
    account.cloud.script(move |call| {
        if call.action() == "DescribeAutoScalingGroups" {
            Reply::Edit(Box::new(older))
        } else {
            Reply::Pass
        }
    });
    assert_eq!(
        account.verdicts().await["legacy"],
        json!(["NeedsUpdate", "launch configuration lc0, group wants launch configuration lc1"])
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn what_belongs_to_others_is_shown_and_left_alone() {
    let account = Account::new().await;
    let cloud = &account.cloud;
    cloud.add_group("foreign", "node", 1, &["Tags.member.1.Value=another"]).await;
    cloud
        .add_group(
            "eks",
            "node",
            1,
            &["Tags.member.1.Key=eks:cluster-name", "Tags.member.2.Key=eks:nodegroup-name"],
        )
        .await;
    cloud.add_group("guarded", "node", 1, &["NewInstancesProtectedFromScaleIn=true"]).await;
    cloud.add_group("refreshing", "master", 1, &[]).await;
    cloud.publish().await;
    cloud.script(|call| match (call.action(), call.get("AutoScalingGroupName")) {
        (action @ "DescribeInstanceRefreshes", Some(name)) if name.starts_with("refreshing") => {
            result(action, "<InstanceRefreshes><member><Status>InProgress</Status></member></InstanceRefreshes>")
        }
        _ => Reply::Pass,
    });
    let left = account.run("roll --yes").await.expect(
        3,
        &["managed by EKS", "protected from scale-in", "managed by a running Instance Refresh"],
    );
    assert!(!left.stderr.contains("foreign"));
    account.run("delete group refreshing --yes").await.expect(1, &["the last control-plane group"]);
    let unnamed = cloud.rollcage(account.home.path(), "status --cloudonly --region=eu-west-1");
    unnamed.run().await.refused(2, &["several clusters match: another, lab.example.com", "--name"]);
    assert_eq!(cloud.writes(), [""; 0]);

    account
        .run(&format!("roll --yes {BRISK} --allow-managed --include-protected --roles=Nodes"))
        .await
        .expect(0, &["No lease is taken"]);
    let verdicts = account.verdicts().await;
    assert_eq!(
        ["eks", "guarded", "refreshing"].map(|name| verdicts[name][0].clone()),
        ["Unknown", "UpToDate", "NeedsUpdate"]
    );

    cloud.add_group("twin", "node", 1, &["LaunchTemplate.LaunchTemplateName=foreign"]).await;
    account
        .run(&format!("delete group twin --yes {BRISK}"))
        .await
        .expect(0, &["delete group twin"]);
    assert!(
        xml_values(
            &cloud.call("ec2", "Action=DescribeLaunchTemplates").await,
            "launchTemplateName"
        )
        .contains(&"foreign".to_owned())
    );
}

/// Also tests a throttled read, and a warm pool that is returned in two pages.
#[tokio::test]
#[ignore = "needs the lab"]
async fn a_failed_launch_holds_in_the_clouds_own_words() {
    let account = Account::new().await;
    account.cloud.add_group("nodes", "node", 0, &[]).await;
    account.cloud.publish().await;
    let (mut terminated, mut throttled) = (Vec::<String>::new(), false);
    account.cloud.script(move |call| {
        let unless_gone = |id: &str, state| if terminated.iter().any(|each| each == id) { String::new() } else { member(id, state, "nodes", 1) };
        let launches = "<LaunchTemplate><LaunchTemplateName>nodes</LaunchTemplateName><Version>$Latest</Version></LaunchTemplate><WarmPoolConfiguration/>";
        match (call.action(), call.get("NextToken")) {
            ("DescribeAutoScalingGroups", _) if !std::mem::replace(&mut throttled, true) => Reply::Error(400, "Throttling"),
            (action @ "DescribeAutoScalingGroups", _) => result(action, &format!("<AutoScalingGroups>{}</AutoScalingGroups>", group("nodes", launches, &unless_gone("i-old", "InService")))),
            (action @ "DescribeWarmPool", None) => result(action, "<Instances/><NextToken>2</NextToken>"),
            (action @ "DescribeWarmPool", _) => result(action, &format!("<Instances>{}</Instances>", unless_gone("i-warm", "Warmed:Stopped"))),
            (action @ "DescribeScalingActivities", _) => result(
                action,
                &format!(
                    "<Activities><member><StatusCode>Failed</StatusCode><StartTime>{:.0}</StartTime>
                     <StatusMessage>You are not authorized to use launch template</StatusMessage></member></Activities>",
                    jiff::Timestamp::now()
                ),
            ),
            (action, _) if action.starts_with("Terminate") => {
                terminated.extend(call.get("InstanceId").or(call.get("InstanceId.1")).map(Into::into));
                result(action, "")
            }
            _ => Reply::Pass,
        }
    });
    account.run(&format!("roll --yes {BRISK} --validation-timeout=5s")).await.expect(
        3,
        &[
            "nodes could not launch a machine",
            "The cloud says: You are not authorized to use launch template",
        ],
    );
    let writes = [
        "TerminateInstances InstanceId.1=i-warm",
        "TerminateInstanceInAutoScalingGroup InstanceId=i-old ShouldDecrementDesiredCapacity=false",
    ];
    assert_eq!(account.cloud.writes(), writes);
}
