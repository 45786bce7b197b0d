//! `/v1/service-accounts`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use http::HeaderMap;
use serde_json::Value;
use shoal_model::Digest;
use shoal_model::account::{Account, AccountRequest};
use shoal_model::document::Invalid;
use shoal_node::{Access, NewToken, Node, NodeError};
use shoal_orchard::{ServiceAccount, show_account};

use super::extract::{Named, read};
use crate::api::caller::Caller;
use crate::api::extract::check_route;
use crate::api::guard::hash_for;
use crate::api::reply::Reply;
use crate::api::seed::Seed;
use crate::pki::Authority;

fn to_account_request(given: &ServiceAccount) -> Result<AccountRequest, Invalid> {
    Ok(AccountRequest { roles: Some(given.roles()?), ..AccountRequest::default() })
}

fn account_with_token(account: Account, token: String) -> Json<Value> {
    Json(show_account(&Account { token: Some(token), ..account }))
}

pub(super) async fn list(State(node): State<Arc<Node>>) -> Json<Value> {
    Json(node.admission.accounts.list(None, usize::MAX).items.iter().map(show_account).collect())
}

pub(super) async fn get(State(node): State<Arc<Node>>, Named(name): Named) -> Reply<Json<Value>> {
    Ok(Json(show_account(&node.admission.accounts.get(&name).await?)))
}

/// A token that its user chose.
fn user_chosen_token(hash: Digest, request: Option<Digest>) -> NewToken {
    NewToken { hash_of: Arc::new(move |_| hash), request }
}

pub(super) async fn create(
    caller: Caller,
    State(node): State<Arc<Node>>,
    State(authority): State<Arc<Authority>>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Json<Value>> {
    let given = read(body, ServiceAccount::read).await?;
    let (name, request) = (given.name()?, to_account_request(&given)?);
    let seed = Seed::new(&authority, &headers, &format!("create {name}"))?;
    let mut new = seed.new_token(&(&request.roles, &given.token));
    if !given.token.is_empty() {
        given.check_token()?;
        new = user_chosen_token(hash_for(&node, &name, &given.token), new.request);
    }
    let account =
        node.admission.accounts.create(caller.actor(), name, request, new, true).await?.0.value;
    let token = if given.token.is_empty() { seed.token(account.uid) } else { given.token };
    Ok(account_with_token(account, token))
}

pub(super) async fn update(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(name): Named,
    body: Body,
) -> Reply<Json<Value>> {
    let given = read(body, ServiceAccount::read).await?;
    check_route(&given.name()?, &name)?;
    let (mut request, hash) = (to_account_request(&given)?, hash_for(&node, &name, &given.token));
    if given.token.is_empty() {
        return Err(Invalid::at(["token"], "is empty; give the present one, or a new one").into());
    }
    // Writing back an account just as it was read must not add roles or put off its expiry.
    let old = node.admission.accounts.get(&name).await?;
    request.roles.take_if(|_| given.repeats_roles_of(&old));
    match node.controllers.tokens.access(&hash) {
        Access::Unknown => given.check_token()?,
        _ => request.expires_at = old.expires_at,
    }
    Ok(account_with_token(
        node.admission
            .accounts
            .rotate(caller.actor(), name, request, user_chosen_token(hash, None), None)
            .await?
            .value,
        given.token,
    ))
}

pub(super) async fn delete(
    caller: Caller,
    State(node): State<Arc<Node>>,
    Named(name): Named,
) -> Reply<()> {
    match node.admission.accounts.delete(caller.actor(), name, None).await {
        Ok(_) | Err(NodeError::NotFound(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
