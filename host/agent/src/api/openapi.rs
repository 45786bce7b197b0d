//! `/api/v1/openapi.json`, made from the table of routes and the types that they carry.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use shoal_model::api::{Problem, READ_ONLY_KEYS};

use super::route::{Content, Guard, Route};

pub(super) fn build_document(routes: Vec<Route>, version: &str) -> Value {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let mut paths = json!({});
    for route in routes {
        paths[&route.path][route.method.as_str().to_lowercase()] =
            describe_operation(&route, &mut generator);
    }
    let mut schemas = Value::from(generator.take_definitions(true));
    for entry in ["VmSpec", "PoolSpec", "TaskSpec", "ImageSpec", "OfferSpec"] {
        for key in READ_ONLY_KEYS {
            schemas[entry]["properties"][key] = json!({ "description": "Ignored." });
        }
    }
    let bearer =
        |description| json!({ "type": "http", "scheme": "bearer", "description": description });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "shoal", "version": version },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "account": bearer("An account's token. Each operation names the role that it needs."),
                "loan": bearer("The token in an offer's ticket."),
            },
        },
    })
}

fn describe_operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let problem =
        json!({ "application/problem+json": { "schema": generator.subschema_for::<Problem>() } });
    let mut responses =
        json!({ "default": { "description": "A refusal or a fault", "content": problem } });
    for reply in &route.replies {
        let (media, schema) = match reply {
            Content::Json(describe) => ("application/json", describe(generator).to_value()),
            Content::Other(media) => (*media, json!({ "type": "string" })),
            Content::Upgrade => {
                responses["101"]["description"] = "The connection is upgraded".into();
                continue;
            }
        };
        for (status, word) in
            [("200", "Done"), ("201", "Created")].iter().take(1 + usize::from(route.creates))
        {
            responses[status]["description"] = (*word).into();
            responses[status]["content"][media]["schema"] = schema.clone();
            if route.is_tagged {
                responses[status]["headers"]["ETag"] = json!({
                    "description": "The object's generation, in quotes",
                    "schema": { "type": "string" },
                });
            }
        }
    }
    if route.is_conditional {
        responses["412"] =
            json!({ "description": "The object is not as If-Match says", "content": problem });
    }
    let words = route.path.trim_start_matches("/api/v1").split(|c: char| !c.is_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let words = if words.is_empty() { vec!["page"] } else { words };
    let mut operation = json!({
        "operationId": format!("{}_{}", route.method.as_str().to_lowercase(), words.join("_")),
        "tags": words[..1],
        "summary": route.summary,
        "parameters": describe_parameters(route, generator),
        "responses": responses,
        "security": match route.guard {
            Guard::Account(role) => json!([{ "account": [role] }]),
            Guard::Loan => json!([{ "loan": [] }]),
            Guard::Open | Guard::Invitation => json!([]),
        },
    });
    if route.guard == Guard::Invitation || words[0] == "page" {
        operation["x-internal"] = true.into();
    }
    if let Some(describe) = route.body {
        operation["requestBody"]["content"]["application/json"]["schema"] =
            describe(generator).into();
    }
    operation
}

fn describe_parameters(route: &Route, generator: &mut SchemaGenerator) -> Vec<Value> {
    let parts = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let text = json!({ "type": "string" });
    let parts =
        parts.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": text }));
    let query = route.query.map(|describe| describe(generator).to_value()).unwrap_or_default();
    let keys = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let required = query["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        json!({ "name": name, "in": "query", "required": required, "schema": schema })
    });
    let header = |(is_heeded, name, description): (bool, &str, &str)| {
        is_heeded.then(
            || json!({ "name": name, "in": "header", "description": description, "schema": text }),
        )
    };
    let headers = [
        (
            route.is_conditional,
            "If-Match",
            "Change it only if it has this generation, as in \"3\". With *, only if it exists.",
        ),
        (
            route.is_repeatable,
            "Idempotency-Key",
            "A repeat with the same key and body, at any agent, returns what the first try made.",
        ),
    ];
    parts.chain(keys).chain(headers.into_iter().filter_map(header)).collect()
}
