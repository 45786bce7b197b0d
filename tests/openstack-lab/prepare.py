"""Writes the services' settings, then fills the running cloud. Runs in the lab's folder."""

import os
import shlex
import socket
import string
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import requests
import yaml
from serve import SERVICES, conf, port, url

HERE = Path(__file__).parent
CATALOG = {
    "glance": ("image", ""),
    "placement": ("placement", ""),
    "neutron": ("network", ""),
    "nova": ("compute", "/v2.1"),
    "cinder": ("block-storage", "/v3"),
}


class Template(string.Template):
    delimiter = "@"


def credentials(name: str) -> dict[str, str]:
    """Each user has a project of the same name."""
    return {
        "username": name,
        "password": f"{name}-password",
        "project_name": name,
        "user_domain_name": "Default",
        "project_domain_name": "Default",
    }


def configure() -> None:
    for service in SERVICES:
        try:
            socket.create_server(("127.0.0.1", port(service))).close()
        except OSError as error:
            sys.exit(f"port {port(service)}: {error.strerror}; set OPENSTACK_LAB_PORT")
        login = {"auth_type": "password", **credentials("service")}
        text = (HERE / "etc/common.conf").read_text() + (HERE / f"etc/{service}.conf").read_text()
        Path(conf(service)).write_text(
            Template(text).substitute(
                lab=os.getcwd(),
                venv=sys.prefix,
                keystone=url("keystone"),
                token_ttl=os.environ["LAB_TOKEN_TTL"],
                service_login="\n".join(f"{key} = {value}" for key, value in login.items()),
            )
        )

    # Neutron finds drivers only through package metadata.
    info = Path("plugins/bind_anywhere-1.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: bind_anywhere\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[neutron.ml2.mechanism_drivers]\nbind_anywhere = bind_anywhere:Driver\n"
    )


def wait_for(what: str, ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 300
    while not ready():
        for service, line in zip(SERVICES, Path("pids").read_text().splitlines(), strict=True):
            if not Path("/proc", line.split()[0], "cwd").exists():
                sys.exit(Path(f"log/{service}.log").read_text()[-2000:] + f"\n{service} exited")
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.2)


def wait_for_service(service: str) -> None:
    def listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port(service))) == 0

    wait_for(service, listening)


def call(
    user: str, method: str, service: str, path: str, body: Any = None, data: bytes | None = None
) -> Any:
    """Logs in for every call, so that a short token life does no harm."""
    scope = {"name": user, "domain": {"id": "default"}}
    login = requests.post(
        url("keystone") + "/v3/auth/tokens",
        timeout=60,
        json={
            "auth": {
                "identity": {
                    "methods": ["password"],
                    "password": {"user": {**scope, "password": f"{user}-password"}},
                },
                "scope": {"project": scope},
            }
        },
    )
    login.raise_for_status()
    headers = {
        "X-Auth-Token": login.headers["X-Subject-Token"],
        "Content-Type": "application/octet-stream" if data else "application/json",
    }
    reply = requests.request(
        method, url(service) + path, headers=headers, json=body, data=data, timeout=60
    )
    if not reply.ok:
        sys.exit(f"{method} {reply.url}: {reply.status_code} {reply.text}")
    return reply.json() if reply.content else None


def create(user: str, service: str, prefix: str, kind: str, **fields: Any) -> str:
    return call(user, "POST", service, f"{prefix}/{kind}s", {kind: fields})[kind]["id"]


def add_user(name: str, *roles: str) -> str:
    project = create("admin", "keystone", "/v3", "project", name=name)
    user = create("admin", "keystone", "/v3", "user", name=name, password=f"{name}-password")
    for role in roles:
        role = call("admin", "GET", "keystone", f"/v3/roles?name={role}")["roles"][0]["id"]
        call("admin", "PUT", "keystone", f"/v3/projects/{project}/users/{user}/roles/{role}")
    return project


def add_network(
    user: str, name: str, cidr: str, fields: dict[str, Any] | None = None
) -> tuple[str, str]:
    """Its addresses exist only in Neutron's database: nothing answers at them."""
    network = create(user, "neutron", "/v2.0", "network", name=name, **(fields or {}))
    subnet = {"network_id": network, "ip_version": 4, "cidr": cidr, "enable_dhcp": False}
    return network, create(user, "neutron", "/v2.0", "subnet", **subnet)


def boot_one_server(flavor: str, image: str, network: str) -> None:
    server = create(
        "shoal",
        "nova",
        "/v2.1",
        "server",
        name="lab-check",
        flavorRef=flavor,
        imageRef=image,
        networks=[{"uuid": network}],
    )

    def status() -> str | None:
        for found in call("shoal", "GET", "nova", "/v2.1/servers/detail")["servers"]:
            if found["status"] == "ERROR":
                sys.exit(f"the first server failed: {found.get('fault')}")
            return found["status"]
        return None

    wait_for("the first server", lambda: status() == "ACTIVE")
    call("shoal", "DELETE", "nova", f"/v2.1/servers/{server}")
    wait_for("the first server to go", lambda: status() is None)


def populate() -> None:
    wait_for_service("keystone")
    add_user("service", "admin", "service")
    project = add_user("shoal", "member")
    add_user("other", "member")
    for name, (kind, path) in CATALOG.items():
        service = create("admin", "keystone", "/v3", "service", name=name, type=kind)
        for interface in ["public", "internal"]:
            create(
                "admin",
                "keystone",
                "/v3",
                "endpoint",
                service_id=service,
                interface=interface,
                region_id="RegionOne",
                url=url(name) + path,
            )
    wait_for_service("placement")
    Path("catalog-ready").touch()

    wait_for_service("glance")
    image = call(
        "admin",
        "POST",
        "glance",
        "/v2/images",
        {
            "name": "lab-image",
            "visibility": "public",
            "disk_format": "raw",
            "container_format": "bare",
        },
    )["id"]
    call("admin", "PUT", "glance", f"/v2/images/{image}/file", data=bytes(1 << 20))

    wait_for_service("neutron")
    network, subnet = add_network("shoal", "lab-net", "192.0.2.0/24")
    external, _ = add_network("admin", "lab-public", "203.0.113.0/24", {"router:external": True})
    gateway = {"network_id": external}
    router = create("shoal", "neutron", "/v2.0", "router", external_gateway_info=gateway)
    interface = f"/v2.0/routers/{router}/add_router_interface"
    call("shoal", "PUT", "neutron", interface, {"subnet_id": subnet})

    wait_for_service("cinder")
    call("admin", "POST", "cinder", "/v3/types", {"volume_type": {"name": "lab-fast"}})

    wait_for_service("nova")
    small = create("admin", "nova", "/v2.1", "flavor", name="lab.small", vcpus=1, ram=512, disk=1)
    create("admin", "nova", "/v2.1", "flavor", name="lab.large", vcpus=4, ram=4096, disk=10)
    boot_one_server(small, image, network)

    auth = {
        user: {"auth_url": url("keystone") + "/v3", **credentials(user)}
        for user in ["shoal", "other", "admin"]
    }
    clouds = Path("../clouds.yaml").resolve()
    clouds.write_text(
        yaml.safe_dump(
            {
                "clouds": {
                    cloud: {"auth": auth[user], "region_name": "RegionOne", "interface": "public"}
                    for cloud, user in [
                        ("lab", "shoal"),
                        ("lab-other", "other"),
                        ("lab-admin", "admin"),
                    ]
                }
            }
        )
    )
    env = {
        "OS_CLIENT_CONFIG_FILE": clouds,
        "OS_CLOUD": "lab",
        "OS_REGION_NAME": "RegionOne",
        **{f"OS_{key.upper()}": value for key, value in auth["shoal"].items()},
        "LAB_PROJECT_ID": project,
        "LAB_IMAGE_ID": image,
        "LAB_NETWORK_ID": network,
        "LAB_FLAVOR_ID": small,
    }
    Path("env").write_text("".join(f"export {k}={shlex.quote(str(v))}\n" for k, v in env.items()))


if __name__ == "__main__":
    {"configure": configure, "populate": populate}[sys.argv[1]]()
