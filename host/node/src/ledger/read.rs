//! Reads records from this agent's own disk. A *bundle* is all the records of one uid.

use std::cmp::Reverse;

use shoal_cluster::kinds::{Intent, PolicySetting};
use shoal_cluster::{
    Body, CreateKey, Database, EventQuery, KnownAttempts, Marks, Record, StoreError, VmEntry,
};
use shoal_model::{Event, Uid};

use super::Ledger;
use crate::error::{NodeError, Result};

impl Ledger {
    /// A uid's records, or the delete mark that covers it.
    pub(crate) async fn bundle(&self, uid: Uid) -> Result<Vec<Record>> {
        self.with_database(move |database| database.bundle(uid)).await
    }

    pub(crate) async fn bundles(&self, uids: Vec<Uid>) -> Result<Vec<Record>> {
        self.with_database(move |database| read_bundles(database, uids)).await
    }

    /// The bundles of `uids`, and of every uid that has this name.
    pub(crate) async fn bundles_named(
        &self,
        kind: String,
        name: String,
        mut uids: Vec<Uid>,
    ) -> Result<Vec<Record>> {
        self.with_database(move |database| {
            uids.extend(database.named(&kind, &name)?);
            read_bundles(database, uids)
        })
        .await
    }

    /// A VM's bundle. A new VM's comes from memory, and so is as recent as the index, not the disk.
    pub(crate) async fn vm_bundle(&self, uid: Uid) -> Result<Vec<Record>> {
        let recent = self.index().recent_records(uid);
        match recent {
            Some(records) => Ok(records),
            None => self.bundle(uid).await,
        }
    }

    /// The record that holds a VM's spec.
    pub(crate) async fn intent(&self, uid: Uid) -> Result<Option<Intent>> {
        Ok(Record::find(&self.bundle(uid).await?))
    }

    /// Whether a delete mark covers the uid. That tells what is gone from what is not heard of yet.
    pub(crate) async fn is_marked(&self, uid: Uid) -> Result<bool> {
        Ok(self.bundle(uid).await?.iter().any(|record| record.kind == Marks::KIND))
    }

    /// What earlier tries of a create have made, as far as this disk knows.
    pub(crate) async fn attempts(&self, key: &CreateKey) -> Result<KnownAttempts> {
        let (key, now) = (key.clone(), self.rt.now());
        self.with_database(move |database| database.attempts(&key, now)).await
    }

    /// Every generation of the policy that is still stored, latest first.
    pub(crate) async fn policy_settings(&self) -> Result<Vec<PolicySetting>> {
        let bundle = self.bundle(PolicySetting::UID).await?;
        let mut settings: Vec<PolicySetting> = bundle.iter().filter_map(Record::read).collect();
        settings.sort_by_key(|setting| Reverse(setting.generation));
        Ok(settings)
    }

    pub async fn list_events(&self, query: EventQuery) -> Result<Vec<Event>> {
        self.with_database(move |database| database.events(&query)).await
    }
}

fn read_bundles(database: &mut Database, mut uids: Vec<Uid>) -> Result<Vec<Record>, StoreError> {
    uids.sort_unstable();
    uids.dedup();
    let bundles = uids.into_iter().map(|uid| database.bundle(uid));
    Ok(bundles.collect::<Result<Vec<_>, _>>()?.concat())
}

/// Refuses a VM that a later release wrote, which must not pass for one that is not there.
pub(crate) fn check_readable(records: &[Record]) -> Result<()> {
    let Some(intent) = records.iter().find(|record| record.kind == Intent::KIND) else {
        return Ok(());
    };
    match intent.read::<Intent>().is_some() && !VmEntry::of(records).is_unread() {
        true => Ok(()),
        false => Err(NodeError::unread("VM", intent.name.as_deref().unwrap_or_default())),
    }
}
