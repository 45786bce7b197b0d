//! A VM's output from start to end, through its moves from host to host.

use std::time::Duration;

use bytes::Bytes;
use futures::stream::try_unfold;
use futures::{StreamExt, TryStreamExt};
use shoal_model::api::Vm;
use shoal_model::{Timestamp, Uid};
use shoal_node::NodeError;

use super::client::GuestClient;
use super::wire::{LogQuery, Output};

/// How often a follower looks for a VM's host, while it has none.
const PLACEMENT_GAP: Duration = Duration::from_millis(250);

/// The output of a VM that is live or has ended. With `follow`, it ends when the VM does.
pub(crate) async fn read_logs(
    client: GuestClient,
    vm: &Vm,
    wanted: LogQuery,
) -> Result<Output, NodeError> {
    if !wanted.follow || vm.status.ended.is_some() {
        return client.logs_on_host(vm, LogQuery { follow: false, ..wanted }).await;
    }
    let mut follower = Follower { client, uid: vm.uid, wanted, host_output: None, placed_at: None };
    if vm.status.host.is_some() {
        follower.open(vm).await?;
    }
    let next = async |mut follower: Follower| Ok(follower.next().await?.map(|it| (it, follower)));
    Ok(try_unfold(follower, next).boxed())
}

/// Follows one VM from host to host.
struct Follower {
    client: GuestClient,
    uid: Uid,
    wanted: LogQuery,
    host_output: Option<Output>,
    /// When the host that was read last took the VM, which tells that stay on a host from the next.
    placed_at: Option<Timestamp>,
}

impl Follower {
    async fn open(&mut self, vm: &Vm) -> Result<(), NodeError> {
        self.host_output = Some(self.client.logs_on_host(vm, self.wanted).await?);
        self.placed_at = vm.status.scheduled_at;
        Ok(())
    }

    fn is_unread(&self, vm: &Vm) -> bool {
        vm.status.host.is_some() && vm.status.scheduled_at != self.placed_at
    }

    async fn next(&mut self) -> Result<Option<Bytes>, NodeError> {
        if let Some(output) = &mut self.host_output {
            match output.try_next().await {
                Err(NodeError::Gone(_)) => self.host_output = None,
                outcome => return outcome,
            }
        }
        let node = self.client.node.clone();
        match node.queries.vms.by_uid(self.uid).await? {
            Some(vm) if self.is_unread(&vm) => self.open(&vm).await?,
            Some(_) => tokio::time::sleep(PLACEMENT_GAP).await,
            None => match node.queries.ended.by_uid(self.uid).await {
                // A short job may come and go between two looks.
                Some(vm) if self.is_unread(&vm) => self.open(&vm).await?,
                None if self.placed_at.is_none() => {
                    let cause = "the VM is gone, and no agent in sight keeps its logs";
                    return Err(NodeError::Unavailable(cause.into()));
                }
                _ => return Ok(None),
            },
        }
        Ok(Some(Bytes::new()))
    }
}
