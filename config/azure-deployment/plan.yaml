# Submits one ARM deployment, then rolls the machines that it made outdated.
# docs/steps.md describes every key.
name: fleet
clusters:
  main: {} # resourceGroup and subscription are found from the Nodes
steps:
  - type: Deployment
    template: workers.json
    version: "2026.12"
    bootedVersion: "2026.12" # the version to assume for machines that have no boot record yet
    budget: {delete: 0}
    parameters:
      cluster: lab.example.com
      imageVersion: "24.04.1"
      subnet: /subscriptions/SUBSCRIPTION/resourceGroups/GROUP/providers/Microsoft.Network/virtualNetworks/main/subnets/nodes
      sshKey: ssh-ed25519 AAAA
    boot:
      - role: node
        parameter: customData
        url: {fromEnv: BOOT_URL}
        key: {fromEnv: BOOT_KEY}
        iv: {fromEnv: BOOT_IV}
        certificates:
          /etc/ssl/certs/cluster-ca.pem: {fromEnv: BOOT_CA}
