# Upgrades k3s: first the servers, one at a time, and then the agents.
#   rollcage --config k3s.yaml
groups:
  k3s:
    selector: kubernetes.io/os=linux
    goal: {kubeletVersion: v1.34.2+k3s1}
    run: [./upgrade-k3s]
    expect: restart
