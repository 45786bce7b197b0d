//! The stand-in takes a provider's reports as the agent does.

use std::cell::RefCell;

use shoal_sdk::agent::context;
use shoal_sdk::provider::State::{Absent, Failed, Running, Starting, Stopped, Stopping};
use shoal_sdk::provider::{Amount, Description, Goal, Owned, Provider, Report, Result, State, Vm};
use shoal_sdk::testing::{Agent, vm};

/// Reports these states in turn, and never asks for another step.
#[derive(serde::Deserialize)]
struct Recital {
    #[serde(skip)]
    states: RefCell<Vec<State>>,
}

impl Provider for Recital {
    fn describe(&self) -> Result<Description> {
        Ok(Description::new("recital"))
    }

    fn validate(&self, _: &Vm) -> Result<Vec<Amount>> {
        Ok(Vec::new())
    }

    fn step(&self, _: &Vm, _: Goal) -> Result<Report> {
        Ok(Report::new(self.states.borrow_mut().remove(0), ""))
    }

    fn list(&self) -> Result<Vec<Owned>> {
        Ok(Vec::new())
    }
}

#[test]
fn a_vm_is_stepped_until_the_agent_would_stop() {
    for (goal, had_run, states, has_run, waited_ms) in [
        (Goal::Running, false, vec![Absent, Starting, Running], true, 750),
        (Goal::Running, false, vec![Starting, Stopped], true, 250),
        (Goal::Running, false, vec![Failed], false, 0),
        (Goal::Running, true, vec![Absent], true, 0),
        (Goal::Stopped, false, vec![Stopped], false, 0),
        (Goal::Stopped, false, vec![Absent], false, 0),
        (Goal::Stopped, false, vec![Running, Stopping, Stopped], true, 750),
        (Goal::Deleted, false, vec![Running, Failed, Absent], false, 750),
    ] {
        let (agent, mut db) = (Agent::new(), vm("db").build());
        let (provider, start_ms) = (Recital { states: states.clone().into() }, context::now_ms());
        db.has_run = had_run;
        let report = agent.settle(&provider, &mut db, goal).unwrap();
        assert_eq!(
            (Some(&report.state), db.has_run, context::now_ms() - start_ms),
            (states.last(), has_run, waited_ms),
            "{goal:?} {states:?}"
        );
    }
}
