"""A Neutron ML2 driver that accepts every port, in place of an agent on each host."""

from neutron_lib.plugins.ml2 import api


class Driver(api.MechanismDriver):
    connectivity = "l2"

    def initialize(self) -> None:
        pass

    def bind_port(self, context: api.PortContext) -> None:
        context.set_binding(context.segments_to_bind[0]["id"], "other", {}, status="ACTIVE")
