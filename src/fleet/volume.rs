//! PersistentVolumes, their claims, and their attachments to Nodes.

use super::{NodeChoice, NodeName, ObjectName};

/// A VolumeAttachment.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub name: String,
    pub node: NodeName,
    pub volume: String,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq)]
pub struct VolumeClaim {
    pub name: ObjectName,
    pub volume: Option<String>,
    /// True if its access modes allow several Nodes to mount it at once.
    pub is_shared: bool,
    /// True if it belongs to one pod, as the claim of an ephemeral volume does.
    pub is_ephemeral: bool,
}

/// A PersistentVolume.
#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: String,
    /// The Nodes that can mount the volume. `None` if every Node can.
    pub reach: Option<NodeChoice>,
}
