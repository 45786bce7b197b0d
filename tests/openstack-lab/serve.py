"""Creates one OpenStack service's database and serves its API. Runs in the lab's folder."""

import importlib
import os
import runpy
import sqlite3
import sys
import time
from typing import Any

SERVICES = ["keystone", "glance", "placement", "neutron", "nova", "cinder"]  # in port order
HOSTS = ["host1", "host2", "host3"]


def url(service: str) -> str:
    return f"http://127.0.0.1:{port(service)}"


def port(service: str) -> int:
    return int(os.environ["LAB_PORT"]) + SERVICES.index(service)


def conf(service: str) -> str:
    return os.path.abspath(f"etc/{service}.conf")


def stay_on_loopback() -> None:
    """Several services guess their address on import by connecting a socket outwards."""
    from oslo_utils import netutils

    netutils.get_my_ipv4 = lambda: "127.0.0.1"
    netutils.get_my_ipv6 = lambda: "::1"


def reuse_short_tokens() -> None:
    """A service renews a token that has two minutes left, so with short ones, at every call."""
    from keystoneauth1.identity.base import BaseIdentityPlugin as Login

    half_life = int(os.environ["LAB_TOKEN_TTL"]) // 2
    Login.MIN_TOKEN_LIFE_SECONDS = min(Login.MIN_TOKEN_LIFE_SECONDS, half_life)


def share_sqlite_between_threads() -> None:
    """Begins a transaction at its first write, where it can wait its turn for the lock.

    oslo.db begins at the first read, and SQLite refuses at once to upgrade such a
    transaction if another has written meanwhile.
    """
    from sqlalchemy import Engine, event

    @event.listens_for(Engine, "before_cursor_execute", retval=True)
    def begin_late(
        _conn: Any, cursor: sqlite3.Cursor, statement: str, parameters: Any, *_: Any
    ) -> tuple[str, Any]:
        if statement == "BEGIN":
            cursor.connection.isolation_level = "IMMEDIATE"
            return "PRAGMA synchronous = OFF", parameters
        if statement.startswith("SAVEPOINT") and not cursor.connection.in_transaction:
            cursor.execute("BEGIN IMMEDIATE")
        return statement, parameters


def create_databases(*names: str) -> None:
    for name in names:
        sqlite3.connect(f"{name}.db").execute("PRAGMA journal_mode = WAL").connection.close()


def manage(service: str, *args: str) -> None:
    """Runs SERVICE-manage in a fork, which inherits the modules that are already loaded."""
    if (pid := os.fork()) == 0:
        sys.argv = [f"{service}-manage", "--config-file", conf(service), *args]
        runpy.run_path(f"{sys.prefix}/bin/{service}-manage", run_name="__main__")
        sys.exit()
    if os.waitpid(pid, 0)[1]:
        sys.exit(f"{service}-manage {' '.join(args)} failed")


def keystone() -> str:
    importlib.import_module("keystone.cmd.manage")
    create_databases("keystone")
    owner = ["--keystone-user", str(os.getuid()), "--keystone-group", str(os.getgid())]
    manage("keystone", "db_sync")
    manage("keystone", "fernet_setup", *owner)
    manage(
        "keystone",
        "bootstrap",
        "--bootstrap-password",
        "admin-password",
        "--bootstrap-region-id",
        "RegionOne",
        "--bootstrap-public-url",
        url("keystone") + "/v3",
        "--bootstrap-internal-url",
        url("keystone") + "/v3",
    )
    return "keystone.wsgi.api"


def glance() -> str:
    create_databases("glance")
    manage("glance", "db_sync")
    os.symlink("glance.conf", "etc/glance-api.conf")
    return "glance.wsgi.api"


def placement() -> str:
    create_databases("placement")
    manage("placement", "db", "sync")
    return "placement.wsgi.api"


def neutron() -> str:
    import sqlalchemy
    from neutron.db.migration.models import head

    # Neutron's migrations are not written for SQLite, so the tables come from its models.
    create_databases("neutron")
    head.get_metadata().create_all(sqlalchemy.create_engine("sqlite:///neutron.db"))
    os.environ["OS_NEUTRON_CONFIG_FILES"] = "neutron.conf"
    return "neutron.wsgi.api"


def nova() -> str:
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"
    importlib.import_module("nova.cmd.manage")
    create_databases("nova", "nova_api", "nova_cell0")
    cell0 = f"sqlite:///{os.getcwd()}/nova_cell0.db?timeout=60"
    manage("nova", "api_db", "sync")
    manage("nova", "cell_v2", "map_cell0", "--database_connection", cell0)
    manage("nova", "db", "sync")
    manage("nova", "cell_v2", "create_cell", "--name", "cell1")
    os.environ["OS_NOVA_CONFIG_FILES"] = f"{sys.prefix}/etc/nova/api-paste.ini;nova.conf"
    return "nova.wsgi.osapi_compute"  # the compute API alone: the metadata API is never loaded


def cinder() -> str:
    os.environ["OS_CINDER_DISABLE_EVENTLET_PATCHING"] = "true"
    importlib.import_module("cinder.monkey_patch").patch()
    importlib.import_module("cinder.cmd.manage")
    create_databases("cinder")
    manage("cinder", "db", "sync")
    sys.argv[1:] = ["--config-file", conf("cinder")]
    return "cinder.wsgi.api"


def start_cinder_workers() -> None:
    """They share the API's process, as Nova's do."""
    from cinder import service

    service.Service.create(binary="cinder-scheduler").start()
    service.Service.create(host="lab@store", service_name="store", binary="cinder-volume").start()


def start_nova_workers() -> None:
    """They share the API's process, because the in-memory transport reaches no further."""
    from nova import context, service
    from nova.compute import rpcapi
    from nova.objects import host_mapping

    while not os.path.exists("catalog-ready"):  # the workers need Placement from their start
        time.sleep(0.1)
    service.Service.create(binary="nova-conductor", topic="conductor").start()
    for host in HOSTS:
        service.Service.create(
            host=host, binary="nova-compute", topic=rpcapi.RPC_TOPIC, topic_alt=rpcapi.RPC_TOPIC_ALT
        ).start()
    host_mapping.discover_hosts(context.get_admin_context())
    service.Service.create(binary="nova-scheduler", topic="scheduler").start()


def main(service: str) -> None:
    from cheroot import wsgi

    os.environ[f"OS_{service.upper()}_CONFIG_DIR"] = os.path.abspath("etc")
    sys.path.append(os.path.abspath("plugins"))
    stay_on_loopback()
    module = globals()[service]()
    reuse_short_tokens()
    share_sqlite_between_threads()
    application = importlib.import_module(module).application
    if service == "nova":
        start_nova_workers()
    elif service == "cinder":
        start_cinder_workers()
    wsgi.Server(
        ("127.0.0.1", port(service)), application, numthreads=16, request_queue_size=128
    ).start()


if __name__ == "__main__":
    main(sys.argv.pop(1))
