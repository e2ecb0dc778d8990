//! Chooses the proxy for the API server, by kubectl's rules.
//!
//! The kube crate's rules differ. It sends loopback through the proxy, applies `NO_PROXY` to a
//! kubeconfig's own `proxy-url`, leaves subdomains out of `NO_PROXY`, and refuses an empty entry.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

/// `own` is the kubeconfig's `proxy-url`. The error names the setting that is not a URL, and does
/// not quote it, because it may contain a password.
pub fn choose(
    own: Option<&str>,
    server: &Uri,
    env: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, &'static str> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .iter()
            .filter_map(|name| env(name))
            .find(|value| !value.is_empty())
    };
    let is_https = server.scheme_str() == Some("https");
    let name = if is_https { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(if is_https { 443 } else { 80 });
    let exceptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    let is_direct = host == "localhost"
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        || exceptions.split(',').any(|entry| exempts(entry.trim(), &host, port));
    let (source, proxy) = match (own, variable(name)) {
        (Some(own), _) => ("its `proxy-url`", own.to_owned()),
        (None, Some(proxy)) if !is_direct => (name, proxy),
        _ => return Ok(None),
    };
    let proxy = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    proxy.parse().map(Some).map_err(|_| source)
}

fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = entry
        .strip_suffix(&format!(":{port}"))
        .filter(|_| entry.parse::<IpAddr>().is_err())
        .unwrap_or(entry);
    match (address, name.trim_start_matches('*')) {
        (_, "") => entry == "*",
        (Some(address), name) => name.trim_matches(['[', ']']).parse() == Ok(address),
        (None, suffix) if suffix.starts_with('.') => host.ends_with(suffix),
        (None, domain) => host == domain || host.ends_with(&format!(".{domain}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(own: Option<&str>, server: &str, no_proxy: &str) -> Option<String> {
        let env = |name: &str| match name {
            "https_proxy" => Some("secure.example:3128".to_owned()),
            "HTTP_PROXY" => Some("socks5://plain.example".to_owned()),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        choose(own, &server.parse().unwrap(), env).unwrap().map(|proxy| proxy.to_string())
    }

    #[test]
    fn the_proxy_depends_on_the_scheme_and_a_proxy_url_always_applies() {
        assert_eq!(proxy(None, "https://api.example", "").unwrap(), "http://secure.example:3128/");
        assert_eq!(proxy(None, "http://api.example", ",").unwrap(), "socks5://plain.example/");
        assert_eq!(proxy(Some("http://own"), "https://localhost", "*").unwrap(), "http://own/");
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (server, no_proxy, is_direct) in [
            ("127.0.0.1:6443", "", true),
            ("[::1]", "", true),
            ("localhost", "", true),
            ("api.k8s.example", "a,, K8S.example ,", true),
            ("api.k8s.example", "*.example", true),
            ("k8s.example", ".k8s.example", false),
            ("myk8s.example", "k8s.example", false),
            ("k8s.example", "k8s.example:443", true),
            ("k8s.example", "k8s.example:80", false),
            ("10.1.2.3", "10.0.0.0/8", true),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("11.1.2.3", "10.0.0.0/8", false),
            ("[fd00::1]", "fd00::1", true),
            ("k8s.example", "a,*", true),
        ] {
            assert_eq!(
                proxy(None, &format!("https://{server}"), no_proxy).is_none(),
                is_direct,
                "{server} {no_proxy}"
            );
        }
    }
}
