//! Issues, checks and revokes tokens, and knows for whom a request is carried out.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{AccountDeletion, Token};
use shoal_cluster::{Body, CreateKey, Marks, Record, Write};
use shoal_model::account::{Account, AccountRequest, AccountStatus, LOCAL_ACCOUNT, Roles};
use shoal_model::api::Page;
use shoal_model::document::Invalid;
use shoal_model::{Digest, Name, Subject, Timestamp, Uid};

use crate::edit::IfMatch;
use crate::error::{NodeError, Result};
use crate::node::State;
use crate::{Node, Outcome, Stored};

const KIND: &str = "account";
/// The wall clock may be set while a stream waits for its token's expiry.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

tokio::task_local! {
    static ACTING: Option<Name>;
}

/// The events of `work`, and of the changes that it detaches, name this account.
pub fn acting_as<F: Future>(account: Option<Name>, work: F) -> impl Future<Output = F::Output> {
    ACTING.scope(account, work)
}

pub(crate) fn acting() -> Option<Name> {
    ACTING.try_with(Clone::clone).ok().flatten()
}

/// What a token is good for.
#[derive(Clone, Debug)]
pub enum Access {
    Granted { account: Name, roles: Roles },
    Expired { account: Name, at: Timestamp },
    Unknown,
}

/// The token that a request issues.
#[derive(Clone)]
pub struct NewToken {
    /// Its hash, given the uid of its record.
    pub hash_of: Arc<dyn Fn(Uid) -> Digest + Send + Sync>,
    /// A repeat with the same value finds the first one's token.
    pub request: Option<Digest>,
}

impl Node {
    pub fn access(&self, hash: &Digest) -> Access {
        match self.state.lock().index.tokens.with_hash(hash).cloned() {
            Some(Token { account, expires_at: Some(at), .. }) if at <= self.now() => {
                Access::Expired { account, at }
            }
            Some(Token { account, roles, .. }) => Access::Granted { account, roles },
            None => Access::Unknown,
        }
    }

    /// Returns once a token has been revoked, has expired or has other roles.
    pub async fn await_end_of(&self, hash: Digest, roles: Roles) {
        let mut revoked = self.revoked.subscribe();
        loop {
            let token = self.state.lock().index.tokens.with_hash(&hash).cloned();
            let left = token.filter(|token| token.roles == roles).map(|token| {
                token.expires_at.map_or(CLOCK_CHECK, |at| at.since(self.now()).min(CLOCK_CHECK))
            });
            let Some(left) = left.filter(|left| !left.is_zero()) else { return };
            tokio::time::timeout(left, revoked.changed()).await.ok();
        }
    }

    pub fn list_accounts(&self, cursor: Option<(Name, Uid)>, limit: usize) -> Page<Account> {
        let state = self.state.lock();
        let mut all = state.index.tokens.after(cursor).map(|(uid, one)| self.account(uid, one));
        let items: Vec<_> = all.by_ref().take(limit).collect();
        let next = all.next().and(items.last()).map(|last| format!("{}~{}", last.name, last.uid));
        Page { items, next }
    }

    pub async fn get_account(self: &Arc<Self>, name: &Name) -> Result<Account> {
        let (uid, token) = &self.known_tokens_of(name).await?[0];
        Ok(self.account(*uid, token))
    }

    /// Unless it `must_be_new`, an account that is already just so is left with its token.
    pub async fn create_account(
        self: &Arc<Self>,
        name: Name,
        request: AccountRequest,
        new: NewToken,
        must_be_new: bool,
    ) -> Result<(Stored<Account>, Outcome)> {
        if &*name == LOCAL_ACCOUNT {
            let cause = "is what events call an agent's own local.token; choose another name";
            return Err(Invalid::at(["name"], cause).into());
        }
        let node = self.clone();
        self.take_request(async move {
            let taken = || {
                let next =
                    format!("`shoal account rotate {name}` gives it a new token or new roles");
                NodeError::Conflict(format!("the account {name} exists; {next}"))
            };
            let tokens = node.tokens_of(&name).await?;
            if let Some(first) = node.repeat_issue(&name, &new).await? {
                return Ok((first, Outcome::Created));
            } else if let Some((uid, old)) = tokens.first() {
                let is_alike = request.roles.as_ref() == Some(&old.roles)
                    && (request.ttl, request.expires_at) == (None, old.expires_at);
                let stored = Stored { value: node.account(*uid, old), copies: 0 };
                let kept = (is_alike && !must_be_new).then_some((stored, Outcome::Unchanged));
                return kept.ok_or_else(taken);
            }
            node.check_disk().await?;
            let (uid, token) = node.new_token(&name, request, &new, None)?;
            let records = vec![Record::new(uid, &token)];
            let Ok(copies) = node.take_name(records.clone()).await? else {
                let first = node.repeat_issue(&name, &new).await?;
                return first.map(|first| (first, Outcome::Created)).ok_or_else(taken);
            };
            let message = format!("created, with {}", token.roles);
            node.tell(node.event(Subject::of(KIND, &name, uid), "created", message)).await;
            node.tell_everyone(records).await;
            Ok((Stored { value: node.account(uid, &token), copies }, Outcome::Created))
        })
        .await
    }

    /// Revokes an account's token and issues another, in one write.
    pub async fn rotate_account(
        self: &Arc<Self>,
        name: Name,
        request: AccountRequest,
        new: NewToken,
        if_match: Option<IfMatch>,
    ) -> Result<Stored<Account>> {
        let node = self.clone();
        self.take_request(async move {
            let _turn = node.revoking.lock().await;
            let old = node.known_tokens_of(&name).await?;
            if let Some(first) = node.repeat_issue(&name, &new).await? {
                return Ok(first);
            }
            IfMatch::check(if_match, KIND, &name, Some(old[0].1.generation))?;
            let (uid, token) = node.new_token(&name, request, &new, Some(&old[0]))?;
            let message = format!("has a new token, with {}", token.roles);
            let event = node.event(Subject::of(KIND, &name, uid), "rotated", message);
            let record = Record::new(uid, &token);
            let first = if new.request.is_some() { record.provisional() } else { record.clone() };
            let copies = node.revoke(&old, if_match, Write::of([first]).with_event(event)).await?;
            if new.request.is_some() {
                node.publish(Write::of([record])).await?;
            }
            Ok(Stored { value: node.account(uid, &token), copies })
        })
        .await
    }

    pub async fn delete_account(
        self: &Arc<Self>,
        name: Name,
        if_match: Option<IfMatch>,
    ) -> Result<Stored<Account>> {
        let node = self.clone();
        self.take_request(async move {
            let _turn = node.revoking.lock().await;
            let old = node.known_tokens_of(&name).await?;
            let (uid, token) = &old[0];
            IfMatch::check(if_match, KIND, &name, Some(token.generation))?;
            let event = node.event(Subject::of(KIND, &name, *uid), "deleted", "deleted".into());
            let first_tokens = old.iter().map(|(uid, token)| token.first.unwrap_or(*uid)).collect();
            let deletion = Record::new(node.new_uid(), &AccountDeletion { first_tokens });
            let copies =
                node.revoke(&old, if_match, Write::of([deletion]).with_event(event)).await?;
            Ok(Stored { value: node.account(*uid, token), copies })
        })
        .await
    }

    /// Ends the streams of revoked tokens. A token that outlasted its account is refused already,
    /// and gets a mark so that it does not keep the account's name taken.
    pub(crate) fn review_tokens(self: &Arc<Self>, state: &mut State) {
        self.revoked.send_replace(());
        let leftovers = state.index.tokens.leftovers();
        if !leftovers.is_empty() {
            let (node, write) = (self.clone(), Write::of(leftovers.iter().copied().map(Marks::of)));
            self.spawn(async move { _ = node.publish(write).await });
        }
    }

    /// For a caller whose own rotation has revoked its token: the account, if one of its tokens is
    /// the one that this request issues, and is at most `age` old.
    pub async fn find_rotated(
        self: &Arc<Self>,
        name: &Name,
        new: &NewToken,
        age: Duration,
    ) -> Result<Option<Stored<Account>>> {
        let tokens = self.state.lock().index.tokens.named(name);
        let is_it = |(uid, token): &(Uid, Token)| {
            token.hash == (new.hash_of)(*uid) && self.now().since(token.created_at) <= age
        };
        match tokens.into_iter().find(is_it) {
            Some((uid, token)) => self.acknowledge_token(uid, &token).await.map(Some),
            None => Ok(None),
        }
    }

    /// The token that an earlier try of this request issued, if one did.
    async fn repeat_issue(
        self: &Arc<Self>,
        name: &Name,
        new: &NewToken,
    ) -> Result<Option<Stored<Account>>> {
        let Some(request) = new.request else { return Ok(None) };
        let key = CreateKey::new(Token::KIND, name, request);
        let Some(first) = self.find_attempt(&key).await? else { return Ok(None) };
        let token = Record::find(&self.bundle(first.uid).await?).ok_or_else(|| {
            NodeError::Conflict(format!(
                "this request gave {name} a token, which has since been revoked; to issue \
                 another, use another Idempotency-Key"
            ))
        })?;
        self.acknowledge_token(first.uid, &token).await.map(Some)
    }

    async fn acknowledge_token(
        self: &Arc<Self>,
        uid: Uid,
        token: &Token,
    ) -> Result<Stored<Account>> {
        let copies = self.acknowledge(&token.account, uid).await?;
        self.tell_everyone(self.bundle(uid).await?).await;
        Ok(Stored { value: self.account(uid, token), copies })
    }

    async fn revoke(
        self: &Arc<Self>,
        tokens: &[(Uid, Token)],
        if_match: Option<IfMatch>,
        mut write: Write,
    ) -> Result<usize> {
        write.records.splice(..0, tokens.iter().map(|(uid, _)| Marks::of(*uid)));
        let (records, (uid, token)) = (write.records.clone(), &tokens[0]);
        if IfMatch::is_exact(if_match) {
            self.store_if_unchanged(&token.account, Record::new(*uid, token), &write).await?;
        }
        let copies = self.replicate(&token.account, write).await?;
        self.tell_everyone(records).await;
        Ok(copies)
    }

    fn new_token(
        &self,
        name: &Name,
        AccountRequest { roles, ttl, expires_at, .. }: AccountRequest,
        new: &NewToken,
        old: Option<&(Uid, Token)>,
    ) -> std::result::Result<(Uid, Token), Invalid> {
        let first = old.map(|(uid, token)| token.first.unwrap_or(*uid));
        let (now, old) = (self.now(), old.map(|(_, token)| token));
        let expires_at = match (ttl, expires_at) {
            (Some(_), Some(_)) => {
                return Err(Invalid::at(["ttl"], "give this or `expires_at`, not both"));
            }
            (_, Some(at)) if at <= now => return Err(Invalid::at(["expires_at"], "has passed")),
            (Some(ttl), _) => Some(now.plus(ttl.0)),
            // It lasts as long as the one that it replaces was to.
            _ => expires_at.or_else(|| Some(now.plus(old?.expires_at?.since(old?.created_at)))),
        };
        let roles = roles.or(old.map(|old| old.roles.clone()));
        let cause = "is missing; give one of read, write, connect and admin";
        let roles = roles.ok_or_else(|| Invalid::at(["roles"], cause))?;
        let uid = self.new_uid();
        let token = Token {
            account: name.clone(),
            hash: (new.hash_of)(uid),
            roles,
            generation: old.map_or(0, |old| old.generation) + 1,
            created_at: now,
            created_by: acting(),
            expires_at,
            request: new.request,
            writer: new.request.map(|_| self.me),
            first,
        };
        Ok((uid, token))
    }

    async fn tokens_of(self: &Arc<Self>, name: &Name) -> Result<Vec<(Uid, Token)>> {
        self.refresh(Token::KIND, name, Vec::new()).await?;
        Ok(self.state.lock().index.tokens.named(name))
    }

    /// Never empty.
    async fn known_tokens_of(self: &Arc<Self>, name: &Name) -> Result<Vec<(Uid, Token)>> {
        let tokens = Some(self.tokens_of(name).await?).filter(|tokens| !tokens.is_empty());
        tokens.ok_or_else(|| {
            NodeError::NotFound(format!(
                "there is no account named {name}; `shoal get accounts` lists them"
            ))
        })
    }

    fn account(&self, uid: Uid, token: &Token) -> Account {
        let Token { account, roles, generation, created_at, created_by, expires_at, .. } =
            token.clone();
        let status =
            AccountStatus { expired: expires_at.is_some_and(|at| at <= self.now()), created_by };
        let kind = KIND.into();
        Account {
            kind,
            name: account,
            roles,
            expires_at,
            uid,
            generation,
            created_at,
            status,
            token: None,
        }
    }
}
