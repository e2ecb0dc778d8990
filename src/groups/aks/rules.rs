//! Chooses the upgrade for an AKS pool, and checks it against the pool's upgrade profile and the
//! version skew policy.

use crate::fleet::{Delegation, Node, Pool, PoolRules, PoolState, PoolUpgrade, Version, list};

/// From this minor version on, a pool may be three minor versions behind the control plane. Before
/// it, the limit is two.
const WIDER_SKEW_FROM: u32 = 28;

#[derive(Debug)]
pub struct AksRules;

impl PoolRules for AksRules {
    fn delegation(&self) -> Delegation {
        Delegation::of_format_1()
    }

    fn image_reaches(&self, image: &str, wanted: &str) -> bool {
        let (Some(own), Some(other)) = (NodeImage::of(image), NodeImage::of(wanted)) else {
            return image.eq_ignore_ascii_case(wanted);
        };
        // A security patch counts as missing only if both image names have a patch date.
        let lacks_patch = own.patch.zip(other.patch).is_some_and(|(own, wanted)| own < wanted);
        own.kind.eq_ignore_ascii_case(other.kind)
            && (own.version > other.version || own.version == other.version && !lacks_patch)
    }

    fn choose_upgrade(
        &self,
        pool: &Pool,
        nodes: &[&Node],
        version: Option<Version>,
    ) -> Result<PoolUpgrade, String> {
        let wanted = version.unwrap_or(pool.ordered_version);
        if !wanted.admits(pool.version) {
            return offered(pool, wanted).map(PoolUpgrade::Kubernetes);
        }
        let half_done = matches!(pool.state, PoolState::Broken(_))
            || nodes.iter().any(|node| Pool::mismatched_kubelet(node, pool.version).is_some());
        let image_is_behind = pool
            .latest_node_image
            .as_ref()
            .is_some_and(|new| !self.image_reaches(&pool.node_image, new));
        // To make AKS finish an incomplete upgrade, request the same version again.
        if half_done && !image_is_behind {
            return Ok(PoolUpgrade::Kubernetes(pool.version));
        }
        let latest = pool.latest_node_image.clone().ok_or("its upgrade profile cannot be read")?;
        Ok(PoolUpgrade::NodeImage(latest))
    }
}

fn offered(pool: &Pool, wanted: Version) -> Result<Version, String> {
    let plane = pool.control_plane_version;
    let skew = if plane.minor >= WIDER_SKEW_FROM { 3 } else { 2 };
    if wanted > plane {
        return Err(format!(
            "{wanted} is ahead of the control plane's {plane}; upgrade the control plane first"
        ));
    } else if wanted < pool.version {
        return Err(format!(
            "{wanted} is older than the pool's {}, and AKS cannot downgrade",
            pool.version
        ));
    } else if wanted.minor + skew < plane.minor {
        return Err(format!(
            "{wanted} is behind the control plane's {plane} by more than {skew} minor versions"
        ));
    }
    let fitting =
        pool.upgrades.iter().copied().filter(|each| wanted.admits(*each) && *each <= plane);
    let ordered = (wanted == pool.ordered_version).then_some(wanted);
    fitting.max().or(ordered).ok_or_else(|| match &pool.upgrades[..] {
        _ if pool.latest_node_image.is_none() => "its upgrade profile cannot be read".to_owned(),
        [] => format!("AKS offers no upgrade from {}", pool.version),
        some => format!("AKS does not offer {wanted}, only {}", list(some, 8)),
    })
}

/// A parsed node image name, such as `AKSUbuntu-2204gen2containerd-202410.27.0`. On the
/// SecurityPatch channel, the name ends with a patch date, such as `-2024.12.01`.
struct NodeImage<'a> {
    kind: &'a str,
    version: [u64; 3],
    patch: Option<[u64; 3]>,
}

impl<'a> NodeImage<'a> {
    fn of(name: &'a str) -> Option<Self> {
        let split = |text: &'a str| {
            let (rest, last) = text.rsplit_once('-')?;
            let numbers: Option<Vec<_>> = last.split('.').map(|part| part.parse().ok()).collect();
            Some((rest, <[u64; 3]>::try_from(numbers?).ok()?))
        };
        let (rest, last) = split(name)?;
        Some(match split(rest) {
            Some((kind, version)) => Self { kind, version, patch: Some(last) },
            None => Self { kind: rest, version: last, patch: None },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_held_to_the_profile_and_the_skew() {
        let version = |text: &str| text.parse::<Version>().unwrap();
        let pool = Pool {
            version: version("1.29.4"),
            ordered_version: version("1.29"),
            control_plane_version: version("1.33.2"),
            latest_node_image: Some("new".to_owned()),
            upgrades: ["1.29.9", "1.30.1", "1.30.10", "1.33.2", "1.33.5"].map(version).into(),
            state: PoolState::Succeeded,
            node_image: "old".to_owned(),
            rules: &AksRules,
        };
        let answer = |text| offered(&pool, version(text)).map_or_else(|why| why, String::from);
        assert_eq!(
            [answer("1.30"), answer("v1.30.1"), answer("1.33")],
            ["1.30.10", "1.30.1", "1.33.2"]
        );
        for (asked, words) in [
            ("1.33.5", "ahead of the control plane"),
            ("1.34", "ahead of the control plane"),
            ("1.28", "cannot downgrade"),
            ("1.29.9", "by more than 3 minor versions"),
            ("1.31", "does not offer 1.31, only 1.29.9"),
        ] {
            assert!(answer(asked).contains(words), "{asked}: {}", answer(asked));
        }
    }

    #[test]
    fn node_images_are_compared_by_order_with_or_without_a_security_patch() {
        let name = |rest: &str| format!("AKSUbuntu-2204gen2containerd-{rest}");
        for (image, wanted, reaches) in [
            ("202410.27.0-2024.12.01", "202410.27.0", true),
            ("202410.27.0-2024.12.01", "202410.27.0-2024.12.01", true),
            ("202410.27.0", "202410.27.0-2024.12.01", true),
            ("202410.27.0-2024.11.01", "202410.27.0-2024.12.01", false),
            ("202410.9.0-2024.12.01", "202410.27.0", false),
            ("202411.03.0", "202410.27.0-2024.12.01", true),
            ("2022.10.03", "202410.27.0", false),
        ] {
            assert_eq!(
                AksRules.image_reaches(&name(image), &name(wanted)),
                reaches,
                "{image} {wanted}"
            );
        }
        assert!(!AksRules.image_reaches("AKSUbuntu-1804-202512.01.0", &name("202410.27.0")));
        assert!(
            AksRules.image_reaches("custom", "Custom")
                && !AksRules.image_reaches("custom", "other")
        );
    }
}
