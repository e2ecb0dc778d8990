# One ARM deployment, and the roll that follows from it. docs/provisioning.md has every key.
name: fleet
clusters:
  main: {} # resourceGroup and subscription follow from the Nodes
steps:
  - type: Deployment
    template: workers.json
    version: "2026.12"
    bootedVersion: "2026.12" # what machines with no record yet are taken to run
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
