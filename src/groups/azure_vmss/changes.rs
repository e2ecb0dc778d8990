//! Makes the ARM call for each `GroupChange`. A machine is only ever deleted or reimaged by a call
//! that names that one machine.

use azure_core::Url;
use azure_mgmt_compute::models::{
    Sku, VirtualMachineReimageParameters, VirtualMachineScaleSetUpdate,
    VirtualMachineScaleSetVmInstanceRequiredIDs, VirtualMachineScaleSetVmReimageParameters,
};
use serde_json::Value;

use super::{address::Address, drift::MODEL_IMAGE, images::Image, sets::ScaleSets};
use crate::cloud::json::JsonFields;
use crate::{
    fleet::{Fault, FaultKind, GroupRef, InstanceId},
    roll::{Change, GroupChange},
};

impl ScaleSets {
    pub async fn make(&self, group: &GroupRef, change: &GroupChange) -> Result<Change, Fault> {
        let at = self.address(&group.id).await?;
        let (arm, subscription) = (&self.azure.arm, &self.azure.arm.subscription);
        let (place, name) = (&at.resource_group, &at.name);
        let (sets, members) = (
            arm.compute.virtual_machine_scale_sets_client(),
            arm.compute.virtual_machine_scale_set_v_ms_client(),
        );
        let resized = || {
            Fault::new(FaultKind::Conflict, format!("{name} has just been resized by someone else"))
        };
        let (answer, resource) = match change {
            GroupChange::Resize { from, to } => {
                let set = self.get_set(&at).await?;
                if set.number("/sku/capacity") != Some(*from) {
                    return Err(resized());
                }
                let sku = Sku { capacity: Some((*to).into()), ..Sku::default() };
                let update = VirtualMachineScaleSetUpdate { sku: Some(sku), ..Default::default() };
                let mut request = sets.update(place, name, update, subscription);
                if let Some(etag) = set.text("/etag") {
                    request = request.if_match(etag);
                }
                (arm.sent(request.send().await, false).await?, self.set_url(&at, ""))
            }
            GroupChange::Terminate { instance, .. } => {
                let (member, url) = self.confirm(&at, instance).await?;
                let answer = match at.is_flexible() {
                    true => {
                        arm.sent(
                            arm.compute
                                .virtual_machines_client()
                                .delete(place, member, subscription)
                                .send()
                                .await,
                            false,
                        )
                        .await
                    }
                    false => {
                        arm.sent(
                            members.delete(place, name, member, subscription).send().await,
                            false,
                        )
                        .await
                    }
                };
                (answer?, url)
            }
            GroupChange::ApplyModel { instance } => {
                let (member, url) = self.confirm(&at, instance).await?;
                let only =
                    VirtualMachineScaleSetVmInstanceRequiredIDs { instance_ids: vec![member] };
                (
                    arm.sent(
                        sets.update_instances(place, name, only, subscription).send().await,
                        false,
                    )
                    .await?,
                    url,
                )
            }
            GroupChange::Reimage { instance } => {
                let exact_version = self.resolve_latest_version(&at).await?;
                let (member, url) = self.confirm(&at, instance).await?;
                let parameters = VirtualMachineScaleSetVmReimageParameters {
                    virtual_machine_reimage_parameters: VirtualMachineReimageParameters {
                        exact_version,
                        ..Default::default()
                    },
                    ..Default::default()
                };
                let request = members
                    .reimage(place, name, member, subscription)
                    .vm_scale_set_vm_reimage_input(parameters);
                (arm.sent(request.send().await, false).await?, url)
            }
            GroupChange::DeleteGroup => {
                if self
                    .get_set(&at)
                    .await?
                    .number("/sku/capacity")
                    .is_some_and(|capacity| capacity > 0)
                {
                    return Err(resized());
                }
                (
                    arm.sent(sets.delete(place, name, subscription).send().await, false).await?,
                    self.set_url(&at, ""),
                )
            }
            _ => {
                return Err(Fault::new(
                    FaultKind::Rejected,
                    "a scale set does not support this change",
                ));
            }
        };
        Ok(answer.into_change(&resource))
    }

    fn set_url(&self, at: &Address, rest: &str) -> Url {
        let set = format!("virtualMachineScaleSets/{}{rest}", at.name);
        self.azure.arm.compute_url(Some(&at.resource_group), &set)
    }

    pub async fn get_set(&self, at: &Address) -> Result<Value, Fault> {
        let sets = self.azure.arm.compute.virtual_machine_scale_sets_client();
        let request = sets.get(&at.resource_group, &at.name, &self.azure.arm.subscription);
        Ok(self.azure.arm.sent(request.send().await, true).await?.body)
    }

    /// Checks that the machine's address still has the expected `vmId`, because ARM reuses instance
    /// numbers. Returns the machine's number or name, and its URL.
    async fn confirm(&self, at: &Address, instance: &InstanceId) -> Result<(String, Url), Fault> {
        let gone = || {
            Fault::new(
                FaultKind::NotFound,
                format!("{instance} is gone, or another machine now has its name"),
            )
        };
        let member = at.members.get(instance).ok_or_else(gone)?;
        let url = match at.is_flexible() {
            true => {
                let machine = format!("virtualMachines/{member}");
                self.azure.arm.compute_url(Some(&at.resource_group), &machine)
            }
            false => self.set_url(at, &format!("/virtualMachines/{member}")),
        };
        let found = self.azure.arm.get(url.clone()).await?;
        let is_it = instance.vm_id().is_some_and(|vm_id| found.has_word("/properties/vmId", vm_id));
        if is_it { Ok((member.clone(), url)) } else { Err(gone()) }
    }

    /// Returns the newest image version if the model uses `latest`. A reimage that names no version
    /// may keep the version that is already on the disk.
    async fn resolve_latest_version(&self, at: &Address) -> Result<Option<String>, Fault> {
        let set = self.get_set(at).await?;
        let reference = set.pointer(MODEL_IMAGE).unwrap_or(&Value::Null);
        let Some(image) = Image::of(reference).filter(|image| image.version.is_none()) else {
            return Ok(None);
        };
        let location = set.text("/location").unwrap_or_default();
        self.latest_images.newest(&self.azure.arm, reference, &image, location).await.map(Some)
    }
}
