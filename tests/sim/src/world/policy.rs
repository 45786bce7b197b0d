//! Native policies: `spread`, `binpack`, `random`, and `prefer` and `avoid`, which name a host.
//! `stall` never answers, and can only be a shadow.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use shoal_model::Digest;
use shoal_model::policy::{Candidate, PolicyChoice, Question, Ranking, Verdict};
use shoal_node::{Policies, Policy};

use crate::sleep_up_to_ms;

/// How one agent's policies depart from what was asked.
#[derive(Clone, Default)]
pub(crate) struct PolicyFaults {
    pub(crate) fails: bool,
    /// What its release has built in, under any name.
    pub(crate) runs_instead: Option<&'static str>,
}

pub(crate) struct Loader(pub(crate) Arc<Mutex<PolicyFaults>>);

struct NativePolicy(PolicyChoice, Arc<Mutex<PolicyFaults>>);

#[async_trait]
impl Policies for Loader {
    async fn load(
        &self,
        choice: &PolicyChoice,
        code: Option<&[u8]>,
    ) -> Result<Arc<dyn Policy>, String> {
        assert_eq!(choice.digest, code.map(Digest::of));
        sleep_up_to_ms(20).await;
        Ok(Arc::new(NativePolicy(choice.clone(), self.0.clone())))
    }
}

#[async_trait]
impl Policy for NativePolicy {
    fn digest(&self) -> Digest {
        self.0.digest.unwrap_or_else(|| Digest::of(&*self.0.name))
    }

    async fn rank_aside(&self, question: Question) -> Ranking {
        if *self.0.name == *"stall" {
            std::future::pending().await
        }
        self.rank(question).await
    }

    async fn rank(&self, question: Question) -> Ranking {
        sleep_up_to_ms(1).await;
        let (Self(choice, _), policy_faults) = (self, self.1.lock().clone());
        if policy_faults.fails {
            return Err("the policy ran out of time".into()).into();
        }
        let score = |Candidate { host, load, .. }: &Candidate| {
            if *choice.name == *"avoid"
                && choice.settings["host"] == *host.name
                && question.vm.priority > 0
            {
                return Verdict::Reject("is not for urgent VMs".into());
            }
            Verdict::Score(match policy_faults.runs_instead.unwrap_or(&choice.name) {
                "spread" => -f64::from(load.vms),
                "binpack" => f64::from(load.vms),
                "prefer" => f64::from(choice.settings["host"] == *host.name),
                _ => fastrand::f64(),
            })
        };
        Ok(question.candidates.iter().map(score).collect()).into()
    }
}
