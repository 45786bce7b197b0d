//! One route: its handler, who may call it, and what the OpenAPI document says of it.

use axum::handler::Handler;
use axum::routing::{MethodRouter, on};
use http::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use shoal_model::account::Role;

use super::state::AppState;

pub(super) const READ: Guard = Guard::Account(Role::Read);
pub(super) const WRITE: Guard = Guard::Account(Role::Write);
pub(super) const CONNECT: Guard = Guard::Account(Role::Connect);
pub(super) const ADMIN: Guard = Guard::Account(Role::Admin);

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

/// What a request must show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Guard {
    Open,
    /// An invitation, whose secret is in the body.
    Invitation,
    /// A borrower's token.
    Loan,
    Account(Role),
}

pub(super) enum Content {
    Json(Describe),
    /// A media type.
    Other(&'static str),
    Upgrade,
}

pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) guard: Guard,
    pub(super) handler: MethodRouter<AppState>,
    pub(super) summary: String,
    pub(super) query: Option<Describe>,
    pub(super) body: Option<Describe>,
    pub(super) replies: Vec<Content>,
    pub(super) creates: bool,
    pub(super) is_tagged: bool,
    pub(super) is_conditional: bool,
    pub(super) is_repeatable: bool,
}

/// Declares a route. `line` is a method and a path, which is under `/api/v1/` unless it begins with
/// a slash.
pub(super) fn route<T: 'static>(
    guard: Guard,
    line: &str,
    handler: impl Handler<T, AppState>,
    summary: impl Into<String>,
) -> Route {
    let (method, path) = line.split_once(' ').expect("a method and a path");
    let method: Method = method.parse().expect("a method");
    Route {
        handler: on(method.clone().try_into().expect("a common method"), handler),
        method,
        path: if path.starts_with('/') { path.into() } else { format!("/api/v1/{path}") },
        guard,
        summary: summary.into(),
        query: None,
        body: None,
        replies: Vec::new(),
        creates: false,
        is_tagged: false,
        is_conditional: false,
        is_repeatable: false,
    }
}

impl Route {
    pub(super) fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub(super) fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub(super) fn returns<T: JsonSchema>(self) -> Self {
        self.sends(Content::Json(SchemaGenerator::subschema_for::<T>))
    }

    /// Marks the route as one that may answer 201, and heeds `Idempotency-Key`.
    pub(super) fn creates<T: JsonSchema>(self) -> Self {
        Self { creates: true, ..self.returns::<T>().repeatable() }
    }

    /// Marks the route as one that heeds `Idempotency-Key`. A borrower's route needs none, since
    /// its path names the VM.
    pub(super) fn repeatable(self) -> Self {
        Self { is_repeatable: matches!(self.guard, Guard::Account(_)), ..self }
    }

    /// Marks the route as one whose reply has an `ETag`.
    pub(super) fn tagged(self) -> Self {
        Self { is_tagged: true, ..self }
    }

    /// Marks the route as one that heeds `If-Match`.
    pub(super) fn conditional(self) -> Self {
        Self { is_conditional: true, ..self }
    }

    pub(super) fn sends(mut self, content: Content) -> Self {
        self.replies.push(content);
        self
    }
}
