//! Proves to a guest's SSH server that the agent may log in.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use russh::MethodKind;
use russh::client::{AuthResult, KeyboardInteractiveAuthResponse as Reply};
use russh::keys::ssh_key::private::{EcdsaKeypair, Ed25519Keypair};
use russh::keys::{PrivateKey, PrivateKeyWithHashAlg};
use serde::{Deserialize, Serialize};
use shoal_model::Digest;
use shoal_model::life::Secret;

use super::handshake::Connection;
use crate::Quoted;

#[derive(Serialize, Deserialize)]
pub struct Credentials {
    pub username: String,
    pub password: Option<Secret>,
    /// The seed from which the agent's SSH keys for this VM are derived.
    pub seed: [u8; 32],
}

impl Credentials {
    /// The agent's Ed25519 key and its ECDSA key, as lines of `authorized_keys`.
    pub fn public_keys(&self) -> [Option<String>; 2] {
        self.keys().map(|key| Some(key.public_key().to_openssh().ok()? + " shoal"))
    }

    /// Derives two keys, since a server in FIPS mode refuses Ed25519, and many hardened servers
    /// refuse ECDSA.
    fn keys(&self) -> [PrivateKey; 2] {
        // One digest in four billion is too large for the curve.
        let digests = (0..=u8::MAX).map(|turn| Digest::of_parts(&[b"ecdsa", &self.seed, &[turn]]));
        let mut secrets = digests.filter_map(|digest| p256::SecretKey::from_slice(&digest.0).ok());
        let secret = secrets.next().expect("nearly every digest is a key");
        let ecdsa =
            EcdsaKeypair::NistP256 { public: secret.public_key().into(), private: secret.into() };
        [Ed25519Keypair::from_seed(&self.seed).into(), ecdsa.into()]
    }

    /// Authenticates on `connection`. The password comes before the second key, since a hardened
    /// server may allow only two tries.
    pub(super) async fn present(&self, connection: &mut Connection) -> Result<()> {
        let user = &self.username;
        let [first, second] =
            self.keys().map(|key| PrivateKeyWithHashAlg::new(Arc::new(key), None));
        let AuthResult::Failure { remaining_methods: offered, .. } =
            connection.authenticate_publickey(user, first).await?
        else {
            return Ok(());
        };
        let is_accepted = match &self.password {
            Some(Secret(password)) if offered.contains(&MethodKind::Password) => {
                Some(connection.authenticate_password(user, password).await?.success())
            }
            Some(Secret(password)) if offered.contains(&MethodKind::KeyboardInteractive) => {
                Some(answer_prompts(connection, user, password).await?)
            }
            _ => None,
        };
        let refusal = match (is_accepted, &self.password) {
            (Some(true), _) => return Ok(()),
            (Some(false), _) => {
                format!("SSH refuses the password of {user}; check the VM's `login`")
            }
            (None, Some(_)) => {
                format!("SSH refuses the agent's key for {user}, and takes no password")
            }
            (None, None) => format!(
                "SSH refuses the agent's key for {user}; without cloud-init, give `login.password`"
            ),
        };
        // A server that has had enough tries hangs up here, and the refusal is still the cause.
        let is_accepted = offered.contains(&MethodKind::PublicKey)
            && connection.authenticate_publickey(user, second).await.is_ok_and(|it| it.success());
        ensure!(is_accepted, refusal);
        Ok(())
    }
}

/// Gives the password to the first question that hides its answer, and to no other.
async fn answer_prompts(connection: &mut Connection, user: &str, password: &str) -> Result<bool> {
    let mut password = Some(password.to_owned());
    let mut reply = connection.authenticate_keyboard_interactive_start(user, None).await?;
    while let Reply::InfoRequest { prompts, .. } = reply {
        let mut answers = Vec::new();
        for question in prompts {
            let Some(answer) = password.take_if(|_| !question.echo) else {
                let cause = format!("SSH asks {user} for more than a password");
                bail!(Quoted::after(&cause, format_args!("{:?}", question.prompt.trim())));
            };
            answers.push(answer);
        }
        reply = connection.authenticate_keyboard_interactive_respond(answers).await?;
    }
    Ok(matches!(reply, Reply::Success))
}
