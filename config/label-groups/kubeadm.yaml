# Upgrades a kubeadm cluster on Debian or Ubuntu: first the control plane, and then the workers.
#   rollcage --config kubeadm.yaml
groups:
  kubeadm:
    selector: kubernetes.io/os=linux
    goal: {kubeletVersion: v1.34.2}
    run: [./upgrade-kubeadm]
    expect: restart
