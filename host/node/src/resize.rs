//! Decides whether an edit may change a VM's size. `host/resize.rs` carries the change out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shoal_cluster::{Record, Standing, VmEntry};
use shoal_model::document::Invalid;
use shoal_model::{Name, Sizing, VmSpec};

use crate::error::{NodeError, Result};
use crate::peers::{Request, Response};
use crate::{Create, Node};

/// Why a host will not give a VM another size.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ResizeRefusal {
    Invalid {
        field: String,
        cause: String,
    },
    /// Its provider did not say.
    NotNow(String),
}

impl From<Invalid> for ResizeRefusal {
    fn from(Invalid { path, message }: Invalid) -> Self {
        Self::Invalid { field: path.join("."), cause: message }
    }
}

impl Node {
    /// Changes the fields of a VM's size that `change` gives, and no other.
    pub async fn resize_vm(self: &Arc<Self>, name: Name, change: Sizing) -> Result<()> {
        let node = self.clone();
        self.take_request(async move {
            let (records, old) = node.read_live_vm(&name).await?;
            let spec = old.resized(Sizing {
                cpu: change.cpu.or(old.cpu),
                memory: change.memory.or(old.memory),
                disk: change.disk.or(old.disk),
            });
            old.check_update(&spec)?;
            node.rewrite(records, spec.into(), Create::default(), false).await.map(drop)
        })
        .await
    }

    /// Refuses the size in `new`, unless the VM of these records can have it at its next boot.
    ///
    /// The error is `Invalid` where the host has said no, and `Unavailable` where it has not
    /// answered. Except in a dry run, the host holds the room for a few seconds, until the edit
    /// reaches it.
    pub(crate) async fn check_resize(
        self: &Arc<Self>,
        records: &[Record],
        new: &Arc<VmSpec>,
        dry_run: bool,
    ) -> Result<()> {
        let entry = VmEntry::of(records);
        let (Standing::Admitted(..) | Standing::Unanswered(_), Some(target)) =
            (entry.standing(), &entry.target)
        else {
            return Ok(self.try_out(new).await?);
        };
        let (host, uid, sizing) = (&target.host, records[0].uid, new.sizing());
        let is_in_sight = self.sees(&self.state.lock(), target.agent);
        let answer = match is_in_sight {
            true => self.call(target.agent, Request::Resize { uid, sizing, dry_run }).await.ok(),
            false => None,
        };
        match answer {
            Some(Response::Done) => Ok(()),
            Some(Response::NotResized(ResizeRefusal::Invalid { field, cause })) => {
                Err(Invalid::at([&*field], cause).into())
            }
            Some(Response::NotResized(ResizeRefusal::NotNow(cause))) => {
                Err(NodeError::Unavailable(format!(
                    "{} cannot be resized now: {cause}; try again when it is ready",
                    new.name
                )))
            }
            _ => Err(NodeError::Unavailable(format!(
                "{} cannot be resized now: its host, {host}, does not answer; try again when it does",
                new.name
            ))),
        }
    }
}
