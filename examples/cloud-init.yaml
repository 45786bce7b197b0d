#cloud-config
# User data that joins a new Debian or Ubuntu machine under its own hostname. Give it to as many as
# the invitation admits: shoal invite --uses 50 --ttl 2h
# Fill in the invitation, the package's URL, and its line of SHA256SUMS.
package_update: true
packages: [curl]
write_files:
  - path: /run/shoal-invitation
    permissions: "0600"
    content: INVITATION
runcmd:
  - |
    set -e
    curl --fail --silent --show-error --location --retry 5 --output /var/cache/shoal.deb https://packages.example/shoal_0.1.0_amd64.deb
    echo 'CHECKSUM  /var/cache/shoal.deb' | sha256sum --check
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --install-recommends /var/cache/shoal.deb
    shoal join --token-file /run/shoal-invitation
    shoal service install
    rm /run/shoal-invitation
