//! Where AWS publishes the latest release of each of EKS's images.

use crate::fleet::Version;

/// The SSM parameter for this `amiType`. `None` for Windows, and for a type that is new.
pub fn parameter(image_type: &str, version: Version) -> Option<String> {
    let lower = image_type.to_lowercase().replace("arm_64", "arm64").replace("x86_64", "x86");
    let amazon = |path: &str| {
        format!("/aws/service/eks/optimized-ami/{version}/{path}/recommended/release_version")
    };
    let full = |architecture: &'static str| architecture.replace("x86", "x86_64");
    let known =
        |architecture: &str| ["x86", "arm64"].into_iter().find(|it| *it == architecture).map(full);
    Some(match lower.split('_').collect::<Vec<_>>()[..] {
        ["al2", "x86"] => amazon("amazon-linux-2"),
        ["al2", "x86", "gpu"] => amazon("amazon-linux-2-gpu"),
        ["al2", "arm64"] => amazon("amazon-linux-2-arm64"),
        ["al2023", architecture, variant] => {
            amazon(&format!("amazon-linux-2023/{}/{variant}", known(architecture)?))
        }
        ["bottlerocket", architecture, ref variants @ ..] => {
            let variants: String = variants.iter().map(|it| format!("-{it}")).collect();
            format!(
                "/aws/service/bottlerocket/aws-k8s-{version}{variants}/{}/latest/image_version",
                known(architecture)?
            )
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use aws_sdk_eks::types::AmiTypes;

    use super::*;

    #[test]
    fn every_linux_image_of_the_sdk_has_its_own_parameter() {
        let of = |image_type: &str| parameter(image_type, "1.32".parse().unwrap());
        let (without, linux): (Vec<&str>, Vec<&str>) =
            AmiTypes::values().iter().partition(|it| it.starts_with("WINDOWS") || **it == "CUSTOM");
        assert!(without.iter().all(|it| of(it).is_none()));
        let all: std::collections::BTreeSet<_> = linux.iter().map(|it| of(it).unwrap()).collect();
        assert_eq!(all.len(), linux.len());
        for path in [
            "eks/optimized-ami/1.32/amazon-linux-2023/x86_64/standard/recommended/release_version",
            "eks/optimized-ami/1.32/amazon-linux-2023/arm64/nvidia/recommended/release_version",
            "eks/optimized-ami/1.32/amazon-linux-2-gpu/recommended/release_version",
            "bottlerocket/aws-k8s-1.32/x86_64/latest/image_version",
            "bottlerocket/aws-k8s-1.32-nvidia-fips/arm64/latest/image_version",
        ] {
            assert!(all.contains(&format!("/aws/service/{path}")), "{path}");
        }
    }
}
