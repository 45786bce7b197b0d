//! Hides passwords, script variables and `user_data`, and puts them back when an entry returns.

use crate::document::Invalid;
use crate::image::ImageSpec;
use crate::life::Secret;
use crate::offer::OfferSpec;
use crate::pool::PoolSpec;
use crate::task::TaskSpec;
use crate::{Name, VmSpec};

/// What a reader is shown in place of a secret. Given back, it means "keep it".
pub const REDACTED: &str = "(redacted)";

/// One secret of an entry.
pub struct Slot<'a> {
    /// The member of a task that has it, which may move in its list.
    member: Option<Name>,
    /// The path to its VM's keys, and from there to itself.
    within: Vec<String>,
    key: Vec<String>,
    secret: &'a mut Secret,
}

pub trait Secrets: Clone {
    fn slots(&mut self) -> Vec<Slot<'_>> {
        Vec::new()
    }

    fn redact(&mut self) {
        self.slots().into_iter().for_each(|slot| slot.secret.0 = REDACTED.into());
    }

    fn is_redacted(&mut self) -> bool {
        self.slots().iter().any(|slot| slot.secret.0 == REDACTED)
    }

    /// Gives each redacted secret the value that it has in `old`.
    fn keep_secrets(&mut self, old: Option<&Self>) -> Result<(), Invalid> {
        let mut old = old.filter(|_| self.is_redacted()).cloned();
        let known = old.as_mut().map(Self::slots).unwrap_or_default();
        for slot in self.slots().into_iter().filter(|slot| slot.secret.0 == REDACTED) {
            let same =
                known.iter().find(|one| (&one.member, &one.key) == (&slot.member, &slot.key));
            let cause = "is redacted, and there is no stored value to keep; give the real one";
            let fault =
                || Invalid::at(slot.key.iter().map(|key| &**key), cause).under(&slot.within);
            *slot.secret = same.ok_or_else(fault)?.secret.clone();
        }
        Ok(())
    }
}

impl Secrets for VmSpec {
    fn slots(&mut self) -> Vec<Slot<'_>> {
        let slot = |key: &[&str], secret| {
            let key = key.iter().map(ToString::to_string).collect();
            Slot { member: None, within: Vec::new(), key, secret }
        };
        let password = self.login.iter_mut().flat_map(|login| &mut login.password);
        let variables = self.startup.iter_mut().flat_map(|startup| &mut startup.env);
        (password.map(|secret| slot(&["login", "password"], secret)))
            .chain(self.user_data.iter_mut().map(|secret| slot(&["user_data"], secret)))
            .chain(variables.map(|(name, secret)| slot(&["startup", "env", name], secret)))
            .collect()
    }
}

impl Secrets for PoolSpec {
    fn slots(&mut self) -> Vec<Slot<'_>> {
        let slots = self.template.0.slots().into_iter();
        slots.map(|slot| Slot { within: vec!["template".into()], ..slot }).collect()
    }
}

impl Secrets for TaskSpec {
    fn slots(&mut self) -> Vec<Slot<'_>> {
        let vms = self.vm.iter_mut().map(|vm| (vm.name.clone(), vm.slots()));
        let pools = self.pool.iter_mut().map(|pool| (pool.name.clone(), pool.slots()));
        let members = vms.enumerate().map(|one| ("vm", one));
        let mut all = Vec::new();
        for (list, (at, (name, slots))) in members.chain(pools.enumerate().map(|one| ("pool", one)))
        {
            for Slot { within, key, secret, .. } in slots {
                let within = [vec![list.into(), at.to_string()], within].concat();
                all.push(Slot { member: Some(name.clone()), within, key, secret });
            }
        }
        all
    }
}

impl Secrets for ImageSpec {}

impl Secrets for OfferSpec {}
