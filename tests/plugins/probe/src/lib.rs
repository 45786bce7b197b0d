//! Makes the attempt that a VM's options name, and reports the outcome as that VM's message.
//! It exports none of the optional interfaces.

mod attempt;

use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{Fault, http};
use shoal_sdk::provider::{
    Amount, Delay, Description, Error, Goal, Owned, Provider, Report, Result, State, Vm,
};

use attempt::Attempt;

#[derive(Deserialize)]
struct Probe {
    /// What `describe` reports, so that a test can tell which settings are in force.
    backend: Option<String>,
}

fn explain(fault: Fault) -> String {
    match fault {
        Fault::Denied(cause) => format!("denied: {cause}"),
        fault => format!("fault: {fault}"),
    }
}

/// Runs for as long as the URL answers 200. A 409 means that this VM alone must wait.
fn watch(url: String) -> Result<Report> {
    let response = http::Request::get(url).send()?;
    if response.status == 409 {
        return Err(Error::try_again_after(Delay::Vm(Duration::from_secs(3)), "it is busy"));
    }
    let report = Report::new(State::Running, response.error_for_status()?.text());
    Ok(report.again_in(Duration::from_millis(50)))
}

impl Provider for Probe {
    fn describe(&self) -> Result<Description> {
        let backend = self.backend.as_deref().unwrap_or("probe");
        Ok(Description::new(backend).capacity("slots", 100).simulated())
    }

    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>> {
        if let Attempt::InValidate(attempt) = vm.options()?
            && let Err(fault) = attempt.make(vm)
        {
            return Err(Error::invalid("options.in-validate", explain(fault)));
        }
        Ok(vec![Amount::new("slots", 1)])
    }

    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report> {
        if goal != Goal::Running {
            return Ok(Report::new(State::Absent, ""));
        }
        let outcome = match vm.options()? {
            Attempt::Watch(url) => return watch(url),
            attempt => attempt.make(vm),
        };
        Ok(outcome.unwrap_or_else(|fault| Report::new(State::Running, explain(fault))))
    }

    fn list(&self) -> Result<Vec<Owned>> {
        Ok(Vec::new())
    }
}

shoal_sdk::export_provider!(Probe);
