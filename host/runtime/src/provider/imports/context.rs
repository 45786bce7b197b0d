//! Settings, secrets and facts on the machine.

use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use shoal_model::Timestamp;

use super::{Fault, Instance, on_disk};
use crate::Secret;
use crate::provider::bindings::shoal::plugin::context::{Host, Machine, Scope};
use crate::provider::delays::RetryAfter;

const RANDOM_BYTES: u32 = 4096;

static VIRTUALIZATION: LazyLock<bool> = LazyLock::new(shoal_os::machine::has_virtualization);

impl Host for Instance {
    async fn settings(&mut self) -> String {
        serde_json::json!(self.imports.config.settings).to_string()
    }

    async fn cluster_id(&mut self) -> String {
        self.imports.cluster_id.clone()
    }

    async fn host_name(&mut self) -> String {
        self.imports.config.host.to_string()
    }

    async fn machine_facts(&mut self) -> Machine {
        use std::env::consts::{ARCH, OS};
        Machine { os: OS.into(), arch: ARCH.into(), virtualization: *VIRTUALIZATION }
    }

    async fn secret(&mut self, name: String) -> Result<Vec<u8>, Fault> {
        let config = &self.imports.config;
        match config.secrets.get(&name).cloned() {
            Some(Secret::File(path)) => {
                on_disk(&format!("the secret {name} at {}", path.display()), move || {
                    std::fs::read(path)
                })
                .await
            }
            Some(Secret::Env(variable)) => {
                std::env::var_os(&variable).map(OsStringExt::into_vec).ok_or_else(|| {
                    Fault::NotFound(format!(
                        "the secret {name} needs the variable {variable}, which the agent lacks"
                    ))
                })
            }
            None => Err(Fault::Denied(format!(
                "the provider has no secret {name}; to give it one, add to {}: secrets.{name:?} = {{ file = \"PATH\" }}",
                config.access.section
            ))),
        }
    }

    async fn now_ms(&mut self) -> u64 {
        Timestamp::from(SystemTime::now()).0.cast_unsigned()
    }

    async fn retry_after(&mut self, scope: Scope, delay_ms: u32) {
        let delay = Duration::from_millis(delay_ms.into());
        self.imports.retry_after = Some(match scope {
            Scope::Vm => RetryAfter::Vm(delay),
            Scope::Backend => RetryAfter::Backend(delay),
        });
    }

    async fn random(&mut self, count: u32) -> Vec<u8> {
        let mut bytes = vec![0; count.min(RANDOM_BYTES) as usize];
        getrandom::fill(&mut bytes).map(|()| bytes).unwrap_or_default()
    }
}
