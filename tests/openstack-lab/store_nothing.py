"""A Cinder driver whose volumes exist only in Cinder's database."""

from typing import Any

from cinder.volume import driver

CAPACITY_GIB = 500


class Driver(driver.VolumeDriver):
    def check_for_setup_error(self) -> None:
        pass

    def get_volume_stats(self, refresh: bool = False) -> dict[str, Any]:
        return {
            "volume_backend_name": "lab",
            "vendor_name": "lab",
            "driver_version": "1",
            "storage_protocol": "iSCSI",
            "total_capacity_gb": CAPACITY_GIB,
            "free_capacity_gb": CAPACITY_GIB,
            "reserved_percentage": 0,
        }

    def clone_image(self, *_: Any) -> tuple[None, bool]:
        return None, True

    def initialize_connection(self, *_: Any) -> dict[str, Any]:
        return {"driver_volume_type": "local", "data": {"device_path": "/dev/null"}}

    def _do_nothing(self, *_: Any, **__: Any) -> None:
        pass

    create_volume = delete_volume = extend_volume = _do_nothing
    create_snapshot = delete_snapshot = _do_nothing
    create_export = ensure_export = remove_export = terminate_connection = _do_nothing
