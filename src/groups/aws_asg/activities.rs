//! Reads the scaling activities of an Auto Scaling group.

use aws_sdk_autoscaling::types::{
    self as asg,
    ScalingActivityStatusCode::{Cancelled, Failed},
};
use jiff::Timestamp;

use crate::cloud::aws::{clients::Clients, faults::reading};
use crate::fleet::{Activity, CloudGroupId, Fault, LaunchFailure};

pub async fn read(clients: &Clients, group: &CloudGroupId) -> Result<Vec<asg::Activity>, Fault> {
    let request = clients.read.groups.describe_scaling_activities();
    let reply = request.auto_scaling_group_name(group.as_ref()).max_records(20).send().await;
    Ok(reply
        .map_err(reading("autoscaling:DescribeScalingActivities"))?
        .activities
        .unwrap_or_default())
}

fn began(activity: &asg::Activity) -> Timestamp {
    let time =
        activity.start_time().and_then(|time| Timestamp::from_nanosecond(time.as_nanos()).ok());
    time.unwrap_or_default()
}

fn has_failed(activity: &asg::Activity) -> bool {
    matches!(activity.status_code(), Some(Failed | Cancelled))
}

pub fn to_activity(activity: &asg::Activity) -> Activity {
    let status = activity.status_code().map(|code| code.as_str());
    let parts = [status, activity.description(), activity.status_message()];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    Activity { at: began(activity), is_trouble: has_failed(activity), text: parts.join(": ") }
}

pub fn launch_failure(activities: &[asg::Activity]) -> Option<LaunchFailure> {
    let is_launch = |activity: &&asg::Activity| {
        activity
            .description()
            .is_none_or(|text| text.starts_with("Launching") && !text.contains("into warm pool"))
    };
    let latest = activities.iter().filter(is_launch).max_by_key(|activity| began(activity))?;
    let message = latest.status_message().or(latest.description()).unwrap_or("no reason given");
    has_failed(latest).then(|| LaunchFailure { at: began(latest), message: message.to_owned() })
}
