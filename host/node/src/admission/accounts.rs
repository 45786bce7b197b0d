//! Issues, rotates and revokes accounts' tokens. An account exists only as its tokens.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{AccountDeletion, Token};
use shoal_cluster::{Body, CreateKey, Marks, Record, Write};
use shoal_model::account::{Account, AccountRequest, AccountStatus, LOCAL_ACCOUNT};
use shoal_model::api::Page;
use shoal_model::document::Invalid;
use shoal_model::{Digest, Name, Subject, Uid};

use super::edit::{Editor, IfMatch};
use super::gate::Gate;
use super::{Outcome, Stored};
use crate::actor::Actor;
use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::replication::{NameRegistry, Replicator};
use crate::runtime::Runtime;
use crate::services::Services;

const KIND: &str = "account";

/// The token that a request issues.
#[derive(Clone)]
pub struct NewToken {
    /// Gives the token's hash, from the uid of its record.
    pub hash_of: Arc<dyn Fn(Uid) -> Digest + Send + Sync>,
    /// The digest of the idempotency key. A repeat with the same value finds the first try's token.
    pub request: Option<Digest>,
}

pub struct Accounts {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    replicator: Arc<Replicator>,
    names: Arc<NameRegistry>,
    gate: Arc<Gate>,
    editor: Arc<Editor>,
    /// Held while tokens are read and revoked, so that two rotations never both replace one token.
    revoking: tokio::sync::Mutex<()>,
}

impl Accounts {
    pub(super) fn new(services: &Services, gate: &Arc<Gate>, editor: &Arc<Editor>) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            replicator: services.replicator.clone(),
            names: services.names.clone(),
            gate: gate.clone(),
            editor: editor.clone(),
            revoking: Default::default(),
        })
    }

    pub fn list(&self, cursor: Option<(Name, Uid)>, limit: usize) -> Page<Account> {
        let index = self.ledger.index();
        let mut all = index.tokens.after(cursor).map(|(uid, token)| self.render(uid, token));
        let items: Vec<_> = all.by_ref().take(limit).collect();
        let next = all.next().and(items.last()).map(|last| format!("{}~{}", last.name, last.uid));
        Page { items, next }
    }

    pub async fn get(&self, name: &Name) -> Result<Account> {
        let (uid, token) = &self.existing_tokens(name).await?[0];
        Ok(self.render(*uid, token))
    }

    /// Issues an account's token. Unless it `must_be_new`, an account that already matches the
    /// request keeps its token.
    pub async fn create(
        self: &Arc<Self>,
        actor: Actor,
        name: Name,
        request: AccountRequest,
        new: NewToken,
        must_be_new: bool,
    ) -> Result<(Stored<Account>, Outcome)> {
        if &*name == LOCAL_ACCOUNT {
            let cause = "is what events call an agent's own local.token; choose another name";
            return Err(Invalid::at(["name"], cause).into());
        }
        let this = self.clone();
        let change = async move {
            let taken = || {
                let next =
                    format!("`shoal account rotate {name}` gives it a new token or new roles");
                NodeError::Conflict(format!("the account {name} exists; {next}"))
            };
            let tokens = this.tokens(&name).await?;
            if let Some(first) = this.find_repeat(&name, &new).await? {
                return Ok((first, Outcome::Created));
            } else if let Some((uid, old)) = tokens.first() {
                let is_alike = request.roles.as_ref() == Some(&old.roles)
                    && (request.ttl, request.expires_at) == (None, old.expires_at);
                let stored = Stored { value: this.render(*uid, old), copies: 0 };
                let kept = (is_alike && !must_be_new).then_some((stored, Outcome::Unchanged));
                return kept.ok_or_else(taken);
            }
            this.ledger.check_disk().await?;
            let (uid, token) = this.new_token(&actor, &name, request, &new, None)?;
            let records = vec![Record::new(uid, &token)];
            let Ok(copies) = this.names.register(records.clone()).await? else {
                let first = this.find_repeat(&name, &new).await?;
                return first.map(|first| (first, Outcome::Created)).ok_or_else(taken);
            };
            let message = format!("created, with {}", token.roles);
            let event = this.rt.event(Subject::of(KIND, &name, uid), "created", message);
            this.replicator.publish_event(event.by(actor.account())).await;
            this.replicator.push_to_everyone(records).await;
            Ok((Stored { value: this.render(uid, &token), copies }, Outcome::Created))
        };
        self.gate.run(change).await
    }

    /// Revokes an account's token and issues another, in one write.
    pub async fn rotate(
        self: &Arc<Self>,
        actor: Actor,
        name: Name,
        request: AccountRequest,
        new: NewToken,
        if_match: Option<IfMatch>,
    ) -> Result<Stored<Account>> {
        let this = self.clone();
        let change = async move {
            let _turn = this.revoking.lock().await;
            let old = this.existing_tokens(&name).await?;
            if let Some(first) = this.find_repeat(&name, &new).await? {
                return Ok(first);
            }
            IfMatch::check(if_match, KIND, &name, Some(old[0].1.generation))?;
            let (uid, token) = this.new_token(&actor, &name, request, &new, Some(&old[0]))?;
            let message = format!("has a new token, with {}", token.roles);
            let event = this.rt.event(Subject::of(KIND, &name, uid), "rotated", message);
            let record = Record::new(uid, &token);
            let first = if new.request.is_some() { record.provisional() } else { record.clone() };
            let write = Write::of([first]).with_event(event.by(actor.account()));
            let copies = this.revoke(&old, if_match, write).await?;
            if new.request.is_some() {
                this.replicator.publish(Write::of([record])).await?;
            }
            Ok(Stored { value: this.render(uid, &token), copies })
        };
        self.gate.run(change).await
    }

    pub async fn delete(
        self: &Arc<Self>,
        actor: Actor,
        name: Name,
        if_match: Option<IfMatch>,
    ) -> Result<Stored<Account>> {
        let this = self.clone();
        let change = async move {
            let _turn = this.revoking.lock().await;
            let old = this.existing_tokens(&name).await?;
            let (uid, token) = &old[0];
            IfMatch::check(if_match, KIND, &name, Some(token.generation))?;
            let event = this.rt.event(Subject::of(KIND, &name, *uid), "deleted", "deleted".into());
            let first_tokens = old.iter().map(|(uid, token)| token.first.unwrap_or(*uid)).collect();
            let deletion = Record::new(this.rt.new_uid(), &AccountDeletion { first_tokens });
            let write = Write::of([deletion]).with_event(event.by(actor.account()));
            let copies = this.revoke(&old, if_match, write).await?;
            Ok(Stored { value: this.render(*uid, token), copies })
        };
        self.gate.run(change).await
    }

    /// Finds the token that an earlier try of this rotation issued, if it is at most `age` old.
    /// That try revoked the token which the client is still using.
    pub async fn find_rotated(
        &self,
        name: &Name,
        new: &NewToken,
        age: Duration,
    ) -> Result<Option<Stored<Account>>> {
        let tokens = self.ledger.index().tokens.named(name);
        let is_it = |(uid, token): &(Uid, Token)| {
            token.hash == (new.hash_of)(*uid) && self.rt.now().since(token.created_at) <= age
        };
        match tokens.into_iter().find(is_it) {
            Some((uid, token)) => self.acknowledge(uid, &token).await.map(Some),
            None => Ok(None),
        }
    }

    /// The token that an earlier try of this request issued, if one did.
    async fn find_repeat(&self, name: &Name, new: &NewToken) -> Result<Option<Stored<Account>>> {
        let Some(request) = new.request else { return Ok(None) };
        let key = CreateKey::new(Token::KIND, name, request);
        let Some(first) = self.replicator.find_attempt(&key).await? else { return Ok(None) };
        let token = Record::find(&self.ledger.bundle(first.uid).await?).ok_or_else(|| {
            NodeError::Conflict(format!(
                "this request gave {name} a token, which has since been revoked; to issue \
                 another, use another Idempotency-Key"
            ))
        })?;
        self.acknowledge(first.uid, &token).await.map(Some)
    }

    async fn acknowledge(&self, uid: Uid, token: &Token) -> Result<Stored<Account>> {
        let copies = self.replicator.acknowledge(&token.account, uid).await?;
        self.replicator.push_to_everyone(self.ledger.bundle(uid).await?).await;
        Ok(Stored { value: self.render(uid, token), copies })
    }

    /// Marks these tokens, together with the rest of `write`, on every agent in sight.
    async fn revoke(
        &self,
        tokens: &[(Uid, Token)],
        if_match: Option<IfMatch>,
        mut write: Write,
    ) -> Result<usize> {
        write.records.splice(..0, tokens.iter().map(|(uid, _)| Marks::of(*uid)));
        let (records, (uid, token)) = (write.records.clone(), &tokens[0]);
        if IfMatch::is_exact(if_match) {
            self.editor
                .store_if_unchanged(&token.account, Record::new(*uid, token), &write)
                .await?;
        }
        let copies = self.replicator.replicate(&token.account, write).await?;
        self.replicator.push_to_everyone(records).await;
        Ok(copies)
    }

    fn new_token(
        &self,
        actor: &Actor,
        name: &Name,
        AccountRequest { roles, ttl, expires_at, .. }: AccountRequest,
        new: &NewToken,
        old: Option<&(Uid, Token)>,
    ) -> Result<(Uid, Token), Invalid> {
        let first = old.map(|(uid, token)| token.first.unwrap_or(*uid));
        let (now, old) = (self.rt.now(), old.map(|(_, token)| token));
        let expires_at = match (ttl, expires_at) {
            (Some(_), Some(_)) => {
                return Err(Invalid::at(["ttl"], "give this or `expires_at`, not both"));
            }
            (_, Some(at)) if at <= now => return Err(Invalid::at(["expires_at"], "has passed")),
            (Some(ttl), _) => Some(now.plus(ttl.0)),
            // A rotated token gets the same lifetime as the token that it replaces.
            _ => expires_at.or_else(|| Some(now.plus(old?.expires_at?.since(old?.created_at)))),
        };
        let roles = roles.or(old.map(|old| old.roles.clone()));
        let cause = "is missing; give one of read, write, connect and admin";
        let roles = roles.ok_or_else(|| Invalid::at(["roles"], cause))?;
        let uid = self.rt.new_uid();
        let token = Token {
            account: name.clone(),
            hash: (new.hash_of)(uid),
            roles,
            generation: old.map_or(0, |old| old.generation) + 1,
            created_at: now,
            created_by: actor.account(),
            expires_at,
            request: new.request,
            writer: new.request.map(|_| self.rt.me),
            first,
        };
        Ok((uid, token))
    }

    /// An account's tokens, as its keepers have them.
    async fn tokens(&self, name: &Name) -> Result<Vec<(Uid, Token)>> {
        self.replicator.refresh(Token::KIND, name, Vec::new()).await?;
        Ok(self.ledger.index().tokens.named(name))
    }

    /// Like [`tokens`](Self::tokens), but an account with none is an error.
    async fn existing_tokens(&self, name: &Name) -> Result<Vec<(Uid, Token)>> {
        Some(self.tokens(name).await?).filter(|tokens| !tokens.is_empty()).ok_or_else(|| {
            NodeError::NotFound(format!(
                "there is no account named {name}; `shoal get accounts` lists them"
            ))
        })
    }

    fn render(&self, uid: Uid, token: &Token) -> Account {
        let Token { account: name, roles, generation, created_at, created_by, expires_at, .. } =
            token.clone();
        let expired = expires_at.is_some_and(|at| at <= self.rt.now());
        let (kind, status) = (KIND.into(), AccountStatus { expired, created_by });
        Account { kind, name, roles, expires_at, uid, generation, created_at, status, token: None }
    }
}
