//! Which upgrade an AKS pool is to get, checked against its upgrade profile and the version skew.

use super::PoolUpgrade;
use crate::fleet::{ClusterView, Group, Pool, PoolState, UpdateCriteria, Version, list};

/// From this minor version on, a pool may trail the control plane by three and not two.
const WIDER_SKEW_FROM: u32 = 28;

/// An error completes "the pool cannot be upgraded: …".
pub fn choose(
    group: &Group,
    pool: &Pool,
    cluster: &ClusterView,
    criteria: &UpdateCriteria,
) -> Result<PoolUpgrade, String> {
    let wanted = criteria.kubernetes_version.unwrap_or(pool.ordered_version);
    if !wanted.admits(pool.version) {
        return offered(pool, wanted).map(PoolUpgrade::Kubernetes);
    }
    let mut nodes = group.members().filter_map(|each| cluster.node_of(&each.id));
    let half_done = matches!(pool.state, PoolState::Broken(_))
        || nodes.any(|node| Pool::kubelet_apart(node, pool.version).is_some());
    let image_is_behind = pool
        .latest_node_image
        .as_ref()
        .is_some_and(|new| !Pool::image_reaches(&pool.node_image, new));
    // Ordering the same version again is how AKS is told to finish an upgrade.
    if half_done && !image_is_behind {
        return Ok(PoolUpgrade::Kubernetes(pool.version));
    }
    let latest = pool.latest_node_image.clone().ok_or("its upgrade profile cannot be read")?;
    Ok(PoolUpgrade::NodeImage(latest))
}

fn offered(pool: &Pool, wanted: Version) -> Result<Version, String> {
    let plane = pool.control_plane_version;
    let skew = if plane.minor >= WIDER_SKEW_FROM { 3 } else { 2 };
    if wanted > plane {
        return Err(format!(
            "{wanted} is ahead of the control plane's {plane}; upgrade the control plane first"
        ));
    } else if wanted < pool.version {
        return Err(format!("{wanted} is older than its {}, and AKS cannot go back", pool.version));
    } else if wanted.minor + skew < plane.minor {
        return Err(format!(
            "{wanted} trails the control plane's {plane} by more than {skew} minor versions"
        ));
    }
    let fitting =
        pool.upgrades.iter().copied().filter(|each| wanted.admits(*each) && *each <= plane);
    let ordered = (wanted == pool.ordered_version).then_some(wanted);
    fitting.max().or(ordered).ok_or_else(|| match &pool.upgrades[..] {
        _ if pool.latest_node_image.is_none() => "its upgrade profile cannot be read".to_owned(),
        [] => format!("AKS offers it no upgrade from {}", pool.version),
        some => format!("AKS does not offer it {wanted}, only {}", list(some, 8)),
    })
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
            ..Pool::default()
        };
        let answer = |text| offered(&pool, version(text)).map_or_else(|why| why, String::from);
        assert_eq!(
            [answer("1.30"), answer("v1.30.1"), answer("1.33")],
            ["1.30.10", "1.30.1", "1.33.2"]
        );
        for (asked, words) in [
            ("1.33.5", "ahead of the control plane"),
            ("1.34", "ahead of the control plane"),
            ("1.28", "cannot go back"),
            ("1.29.9", "by more than 3 minor versions"),
            ("1.31", "does not offer it 1.31, only 1.29.9"),
        ] {
            assert!(answer(asked).contains(words), "{asked}: {}", answer(asked));
        }
    }
}
