# Reboots each Debian or Ubuntu machine that has installed an update which needs it.
#   rollcage --config reboot.yaml
groups:
  machines:
    selector: kubernetes.io/os=linux
    goal:
      probe: [./on-node, test, -e, /var/run/reboot-required]
    run: [./on-node, sudo, systemctl, reboot]
    expect: reboot
