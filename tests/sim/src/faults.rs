//! Each kind of fault, from its beginning to its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shoal_model::Name;
use shoal_node::NodeError;
use tokio::time::sleep;

use crate::workload::Workload;
use crate::world::process::ProcessState;
use crate::{
    Agent, BackendHealth, HostPlan, MessageFaults, Sim, chance, seconds, sleep_up_to_ms, trace,
};

pub(crate) const PASSING: [&str; 17] = [
    "crash",
    "power cut",
    "freeze",
    "full disk",
    "slow disk",
    "partition",
    "one-way partition",
    "partial partition",
    "lost messages",
    "late messages",
    "repeated messages",
    "dropped mappings",
    "clock skew",
    "slow provider",
    "failing provider",
    "full provider",
    "failing policy",
];
/// Faults that change the membership. All but the last two cost a disk. A run has at most one,
/// since a record on two disks cannot survive the loss of both.
pub(crate) const LASTING: [&str; 6] = [
    "machine destroyed",
    "live host forgotten",
    "directory emptied",
    "directory restored",
    "new member",
    "outbound_only changed",
];

/// Picks an outbound-only victim instead of `agent` if the fault needs NAT, or if it could leave
/// the cluster with no listener.
pub(crate) fn fit_victim(sim: &Sim, kind: &str, agent: Arc<Agent>) -> Arc<Agent> {
    let (outbound, listeners): (Vec<_>, Vec<_>) =
        sim.agents().into_iter().partition(|one| one.is_outbound_only());
    let must_be_outbound =
        kind == "dropped mappings" || (LASTING.contains(&kind) && listeners.len() == 1);
    fastrand::choice(outbound).filter(|_| must_be_outbound).unwrap_or(agent)
}

/// One fault's victim and duration, with the cluster and the workload that it acts on.
pub(crate) struct Fault {
    pub(crate) sim: Sim,
    pub(crate) workload: Workload,
    pub(crate) agent: Arc<Agent>,
    pub(crate) lasts: Duration,
}

impl Fault {
    pub(crate) async fn strike(self, kind: &'static str) {
        let Self { sim, agent, lasts, .. } = &self;
        trace::say("fault", format_args!("{kind} ({}, {lasts:?})", agent.name));
        sim.judge.count(kind);
        let message_faults = |change: fn(&mut MessageFaults) -> &mut u8| {
            let percent = fastrand::u8(2..30);
            move |is_on| {
                let mut message_faults = *sim.network.message_faults.lock();
                *change(&mut message_faults) = if is_on { percent } else { 0 };
                sim.set_message_faults(message_faults);
            }
        };
        let health = |health| {
            move |is_on| agent.set_health(if is_on { health } else { BackendHealth::Well })
        };
        match kind {
            "crash" => self.interrupt(ProcessState::Killed).await,
            "power cut" => self.interrupt(ProcessState::Silenced).await,
            "freeze" => self.interrupt(ProcessState::Frozen).await,
            "full disk" => {
                let disk = agent.disk();
                self.during(|is_on| disk.set_full(is_on)).await;
            }
            "slow disk" => {
                let disk = agent.disk();
                self.during(|is_on| disk.latency.store(if is_on { 300 } else { 2 }, Relaxed)).await;
            }
            "partition" | "one-way partition" | "partial partition" => self.part(kind).await,
            "lost messages" => {
                self.during(message_faults(|message_faults| &mut message_faults.lost)).await
            }
            "late messages" => {
                self.during(message_faults(|message_faults| &mut message_faults.late)).await
            }
            "repeated messages" => {
                self.during(message_faults(|message_faults| &mut message_faults.repeated)).await
            }
            "dropped mappings" => self.during(|_| sim.drop_mappings(&agent.name)).await,
            "clock skew" => agent.set_skew(fastrand::i64(-7_200_000..7_200_000)),
            "slow provider" => self.during(health(BackendHealth::Slow)).await,
            "failing provider" => self.during(health(BackendHealth::Failing)).await,
            "full provider" => self.during(health(BackendHealth::Full)).await,
            "failing policy" => self.during(|is_on| agent.policy_faults.lock().fails = is_on).await,
            "machine destroyed" => {
                sim.destroy(&agent.name);
                sleep(*lasts).await;
                self.forget().await;
            }
            "live host forgotten" => self.forget().await,
            "directory emptied" => {
                self.take_down().await;
                sim.judge.note_disk_loss(&agent.name);
                sim.rejoin(&agent.name).await;
                *agent.is_in_repair.lock() = false;
            }
            "directory restored" => {
                let backup = agent.back_up();
                sleep(*lasts).await;
                self.take_down().await;
                agent.restore(backup);
                *agent.is_in_repair.lock() = false;
                agent.spawn();
            }
            "new member" => {
                drop(sim.add_as("newcomer", vec![HostPlan::slots(3)], chance(30)).await)
            }
            "outbound_only changed" => {
                self.take_down().await;
                agent.set_outbound_only(!agent.is_outbound_only());
                *agent.is_in_repair.lock() = false;
                agent.spawn();
            }
            _ => unreachable!("{kind} is no fault"),
        }
    }

    /// Turns a fault on in the middle of a request to the victim, and off again after `lasts`.
    async fn during(&self, switch: impl Fn(bool)) {
        self.provoke();
        sleep_up_to_ms(12).await;
        switch(true);
        sleep(self.lasts).await;
        switch(false);
    }

    fn provoke(&self) {
        tokio::spawn(self.workload.clone().act(Some(self.agent.name.clone())));
    }

    /// Kills or freezes the agent at a random await of a request, or of the restart that follows.
    async fn interrupt(&self, fate: ProcessState) {
        let mut lasts = self.lasts;
        loop {
            let Some(process) = self.agent.living() else { return };
            process.set_state_after(fastrand::u32(..80), fate);
            self.provoke();
            sleep(lasts).await;
            if process.state() == ProcessState::Silenced
                && self.agent.living().is_none()
                && chance(50)
            {
                self.agent.reboot();
            }
            process.set_state(ProcessState::Running);
            if *self.agent.is_in_repair.lock() || self.agent.halted().is_some() {
                return;
            }
            self.agent.spawn();
            if fate == ProcessState::Frozen || chance(75) {
                return;
            }
            lasts = seconds(2);
        }
    }

    async fn part(&self, kind: &str) {
        let mut names: Vec<Name> = self.sim.agents().iter().map(|one| one.name.clone()).collect();
        fastrand::shuffle(&mut names);
        names.sort_by_key(|name| *name != self.agent.name);
        let (left, mut right) =
            names.split_at(fastrand::usize(1..=names.len().div_ceil(2).min(names.len() - 1)));
        if kind == "partial partition" && right.len() > 1 {
            right = &right[fastrand::usize(1..right.len())..];
        }
        let directions = [(left, right), (right, left)];
        let cut = match kind {
            "one-way partition" => std::slice::from_ref(fastrand::choice(&directions).unwrap()),
            _ => &directions,
        };
        let switch = |is_on| cut.iter().for_each(|(from, to)| self.sim.set_cut(from, to, is_on));
        let both_sides = async {
            sleep_up_to_ms(8000).await;
            let agents = vec![left[0].clone(), right[0].clone()];
            tokio::join!(
                self.workload.race(agents.clone()),
                crate::editors::edit_at_once(&self.sim, agents)
            );
        };
        tokio::join!(self.during(switch), both_sides);
    }

    async fn take_down(&self) {
        *self.agent.is_in_repair.lock() = true;
        self.agent.kill();
        sleep(self.lasts / 2).await;
    }

    async fn forget(&self) {
        loop {
            let through = fastrand::choice(self.sim.agents()).unwrap().name.clone();
            match self.sim.forget(&through, &self.agent.name, true).await {
                Ok(()) | Err(NodeError::NotFound(_)) => return,
                Err(_) => sleep(seconds(2)).await,
            }
        }
    }
}
