//! Hides passwords, script variables and `user_data`, and puts them back when an entry returns.

use std::collections::BTreeMap;

use crate::document::Invalid;
use crate::image::ImageSpec;
use crate::life::Secret;
use crate::offer::OfferSpec;
use crate::pool::PoolSpec;
use crate::task::TaskSpec;
use crate::{Name, VmSpec};

/// What a reader is shown in place of a secret. Given back, it means "keep it".
pub const REDACTED: &str = "(redacted)";

/// One place in a spec that can contain secrets: a VM's entry, or a pool's template.
pub struct Holder<'a> {
    /// The name of the task's member, if this is one. Its position in the list may change.
    pub(crate) member: Option<Name>,
    /// The task's host, if this is a task's member.
    pub(crate) host: Option<Name>,
    /// The path to its keys.
    pub(crate) within: Vec<String>,
    pub(crate) vm: &'a mut VmSpec,
}

/// A spec that may contain secrets, which can be hidden from readers.
pub trait Secrets: Clone {
    fn holders(&mut self) -> Vec<Holder<'_>> {
        Vec::new()
    }

    fn redact(&mut self) {
        self.hide_custody();
        for Holder { vm, .. } in self.holders() {
            vm.secrets_mut().for_each(|secret| secret.0 = REDACTED.into());
        }
    }

    /// Takes out the record of who gave its secrets, which no user is shown.
    fn hide_custody(&mut self) {
        self.holders().into_iter().for_each(|holder| holder.vm.derived.custody = None);
    }

    fn is_redacted(&mut self) -> bool {
        self.holders().iter().any(|holder| holder.vm.secrets().any(|(_, it)| it.0 == REDACTED))
    }
}

impl VmSpec {
    /// Each secret, with the path to it.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = (Vec<&str>, &Secret)> {
        let password = self.login.iter().flat_map(|login| &login.password);
        let variables = self.startup.iter().flat_map(|startup| &startup.env);
        (password.map(|secret| (vec!["login", "password"], secret)))
            .chain(self.user_data.iter().map(|secret| (vec!["user_data"], secret)))
            .chain(variables.map(|(name, secret)| (vec!["startup", "env", name], secret)))
    }

    /// Each secret, for changing, in the order of [`secrets`](Self::secrets).
    fn secrets_mut(&mut self) -> impl Iterator<Item = &mut Secret> {
        let password = self.login.iter_mut().flat_map(|login| &mut login.password);
        let variables = self.startup.iter_mut().flat_map(|startup| startup.env.values_mut());
        password.chain(&mut self.user_data).chain(variables)
    }

    /// Gives each redacted secret the value that it has in `old`.
    pub(crate) fn fill_redacted(&mut self, old: Option<&Self>) -> Result<(), Invalid> {
        let stored: BTreeMap<_, _> = old.into_iter().flat_map(Self::secrets).collect();
        let find = |(key, _): (Vec<&str>, _)| {
            let cause = "is redacted, and there is no stored value to keep; give the real one";
            stored.get(&key).map(|&secret| secret.clone()).ok_or_else(|| Invalid::at(key, cause))
        };
        let redacted = self.secrets().filter(|(_, secret)| secret.0 == REDACTED);
        let values = redacted.map(find).collect::<Result<Vec<_>, _>>()?;
        let redacted = self.secrets_mut().filter(|secret| secret.0 == REDACTED);
        redacted.zip(values).for_each(|(secret, value)| *secret = value);
        Ok(())
    }
}

impl Secrets for VmSpec {
    fn holders(&mut self) -> Vec<Holder<'_>> {
        vec![Holder { member: None, host: None, within: Vec::new(), vm: self }]
    }
}

impl Secrets for PoolSpec {
    fn holders(&mut self) -> Vec<Holder<'_>> {
        let within = vec!["template".into()];
        vec![Holder { member: None, host: None, within, vm: &mut self.template.0 }]
    }
}

impl Secrets for TaskSpec {
    fn holders(&mut self) -> Vec<Holder<'_>> {
        let vms = self.vm.iter_mut().enumerate();
        let vms = vms.map(|(at, vm)| (vm.name.clone(), vec!["vm".into(), at.to_string()], vm));
        let pools = self.pool.iter_mut().enumerate().map(|(at, pool)| {
            let within = vec!["pool".into(), at.to_string(), "template".into()];
            (pool.name.clone(), within, &mut pool.template.0)
        });
        let host = &self.host;
        let holder = |(name, within, vm)| Holder {
            member: Some(name),
            host: Some(host.clone()),
            within,
            vm,
        };
        vms.chain(pools).map(holder).collect()
    }
}

impl Secrets for ImageSpec {}

impl Secrets for OfferSpec {}
